"""Say why a fit went nowhere."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from fgb.boosting.booster import State
from fgb.losses.checks import NAN_GRADIENT_ADVICE


def warn_of_trouble(state: State) -> None:
    if n_undefined := int(state.carry.point.n_undefined):
        message = f"The loss's gradient is NaN or infinite for {n_undefined} rows, which no longer"
        warnings.warn(f"{message} steer the fit. {NAN_GRADIENT_ADVICE}", ConvergenceWarning, 2)
