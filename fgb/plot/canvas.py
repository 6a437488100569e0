"""What all the pictures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from fgb.boosting import State
from fgb.fitted import FittedModel

_LONGEST_LABEL = 32


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(6, 4), layout="constrained")[1] if ax is None else ax


def label(name: Any) -> str:
    """A user's text as a label: on one line, of bounded length, and never read as mathematics."""
    text = " ".join(str(name).split())
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return text.replace("$", r"\$")


def as_fitted(fit: Any) -> FittedModel:
    """A fitted estimator or a loaded model as it is, and a `Booster`'s state in their form."""
    if isinstance(fit, State):
        fitted = FittedModel()
        fitted.model_, fitted.history_ = fit.model, fit.history
        fitted.initial_risk_ = fit.initial_risk
        return fitted
    if not isinstance(fit, FittedModel):
        raise TypeError(f"Pass a fitted fgb estimator or a `Booster`'s state, not {fit!r}.")
    if "model_" not in vars(fit):
        raise ValueError(f"This {type(fit).__name__} is not fitted yet. Call `fit` first.")
    return fit
