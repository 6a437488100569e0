"""What each feature does in a model that is not made of trees alone."""

from typing import Any

import numpy as np

from fgb.arrays import Array, Floats, float64
from fgb.model.additive import Model
from fgb.model.basis import Basis
from fgb.model.parametric import Coefficients
from fgb.model.parts import Encoders, parts

_SHUFFLES = 4  # of the quantiles, to make the rows that importances are measured on


def is_additive(model: Model) -> bool:
    """Whether the raw score is a sum of one function a feature, from `Linear` or `Splines`."""
    return all(
        isinstance(part.encoder, Basis) and isinstance(part.terms[0].predictor, Coefficients)
        for part in parts(model)
    )


def effects(model: Model, values: Array) -> tuple[Floats, Floats]:
    """An additive model's mean training score, and each feature's effect, which add up to scores.

    The effects are (rows, features) or (rows, features, outputs).
    """
    base, total = np.asarray(model.start), np.zeros((*values.shape, *np.shape(model.start)))
    for part in parts(model):
        (term,) = part.terms
        assert isinstance(part.encoder, Basis)
        assert isinstance(term.predictor, Coefficients)
        mean, own = part.encoder.effects(term.predictor.values, values)
        base, total = base + mean, total + own
    return base, total


def quantiles(encoder: Any) -> Floats | None:
    """Evenly spaced quantiles of the training values. Trees and users' learners keep none."""
    if isinstance(encoder, Encoders):
        return next((q for q in map(quantiles, encoder.members) if q is not None), None)
    return getattr(encoder, "quantiles", None)


def importances(model: Model) -> Floats | None:
    """Each feature's share of the scores' variance, interactions included; `None` for trees.

    These are Sobol's total effects, with the features drawn independently from their quantiles.
    """
    if (grid := quantiles(model.encoder)) is None:
        return None
    if is_additive(model):
        variances = effects(model, grid)[1].var(axis=0).reshape(grid.shape[1], -1).sum(axis=1)
    else:
        variances = _total_effects(parts(model), grid)
    return variances / (variances.sum() or 1.0)


def _total_effects(models: list[Model], grid: Floats) -> Floats:
    def scores(values: Floats) -> Floats:
        encoded = [(model.terms, model.encoder(values)) for model in models]
        return sum(np.asarray(term(features)) for terms, features in encoded for term in terms)  # type: ignore[return-value]

    rng, stacked = np.random.default_rng(0), np.tile(grid, (_SHUFFLES, 1))
    rows, others = rng.permuted(stacked, axis=0), rng.permuted(stacked, axis=0)
    features = np.arange(grid.shape[1])
    with float64():
        usual = scores(rows)
        changes = (scores(np.where(features == k, others, rows)) - usual for k in features)
        return np.array([(change**2).sum() for change in changes])
