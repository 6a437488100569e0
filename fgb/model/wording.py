"""A model's columns, times and learners, in the user's terms."""

from datetime import timedelta

import numpy as np

from fgb.data import Schema
from fgb.model.additive import Model
from fgb.model.basis import Basis, Curve
from fgb.model.parametric import Coefficients, Landmarks, Network

_LONGEST_DURATION = 20 * 365 * 86_400e6  # microseconds


def column_names(schema: Schema) -> list[str]:
    """The names as text; an array's columns are x0, x1 and so on."""
    if schema.names is None:
        return [f"x{position}" for position in range(len(schema.fields))]
    return [str(name) for name in schema.names]


def learner_name(part: Model) -> str:
    """What a user would call the learner of one of a model's `parts`, other than trees."""
    predictor = part.terms[0].predictor
    match part.encoder, predictor:
        case Landmarks(), _:
            return "Kernel"
        case Basis(), Network():
            return "MLP"
        case Basis(blocks=blocks), Coefficients():
            return "Splines" if any(isinstance(block, Curve) for block in blocks) else "Linear"
    # The adapter for scikit-learn, which keeps `regressors`, cannot be imported without it.
    return type(getattr(predictor, "regressors", [predictor])[0]).__name__


def time_as_text(microseconds: float) -> str:
    """The last whole microsecond up to this one, in UTC, with no more digits than it needs."""
    if not np.isfinite(microseconds):
        return str(microseconds)
    whole = int(microseconds // 1)
    date = str(np.datetime_as_string(np.datetime64(whole, "us"), unit="auto"))
    # A schema does not tell durations from dates, so a time that could be either is shown as both.
    if abs(whole) < _LONGEST_DURATION:
        return f"{date} [{timedelta(microseconds=whole)}]"
    return date
