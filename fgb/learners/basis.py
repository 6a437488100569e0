"""Choose the numeric columns that learners other than trees see in a table."""

from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.devices import to_host
from fgb.model.basis import Basis, Curve, Design, Indicators, Lines

MOST_LEVELS = 255  # of a category have a column each
_N_QUANTILES = 128
_ROWS_FOR_QUANTILES = 20_000


def find_basis(
    table: Table, sample_weight: Floats | None, n_knots: int | None = None
) -> tuple[Basis, Design]:
    """Standardised lines, or splines with `n_knots` inner knots; and the training rows in them."""
    if issparse(table.values):
        raise TypeError(
            "Only `Trees` take a sparse matrix. Pass `X.toarray()` if that fits in memory."
        )
    values = to_host(table.values)
    weights = np.ones(len(values)) if sample_weight is None else sample_weight
    numeric = np.flatnonzero(np.array(table.n_categories) == 0)
    lines = _standardise(values, numeric, weights)
    blocks: list[Curve | Indicators] = [
        Indicators(feature, min(n_levels, MOST_LEVELS))
        for feature, n_levels in enumerate(table.n_categories)
        if n_levels or np.isnan(values[:, feature]).any()
    ]
    if n_knots is not None:
        blocks += [
            _curve(int(feature), values[:, feature].astype(float), weights, n_knots)
            for feature in numeric[lines.low < lines.high]
        ]
        lines = Lines(*(field[:0] for field in lines))

    basis = Basis(lines, tuple(blocks), np.empty(0), _quantiles(values, weights))
    design = basis(values)
    sums = weights @ design.dense, weights @ design.sparse_part(len(basis.owner))
    return replace(basis, mean=np.concatenate(sums) / weights.sum()), design


def _standardise(values: Floats, numeric: Array, weights: Floats) -> Lines:
    """Mean 0 and variance 1, with infinities at the ends of the finite values."""
    x = values[:, numeric].astype(float, copy=False)
    is_finite, is_known = np.isfinite(x), ~np.isnan(x)
    low, high = (
        x.min(0, where=is_finite, initial=np.inf),
        x.max(0, where=is_finite, initial=-np.inf),
    )
    low, high = np.where(low <= high, [low, high], 0.0)
    varies = low < high
    unit = np.where(varies, np.maximum(-low, high), 1.0)  # Squares in it cannot overflow.
    if not is_finite.all():
        x = np.where(is_known, x.clip(low, high), 0.0)
    x /= unit
    total = np.einsum("r,rc->c", weights, is_known).clip(min=np.finfo(float).tiny)
    mean = weights @ x / total
    x -= mean
    x *= is_known
    spread = np.sqrt(np.einsum("r,rc,rc->c", weights, x, x) / total)
    centre = np.where(varies, mean * unit, low)
    # An infinite scale makes a constant column zero, whatever it holds later.
    return Lines(numeric, centre, low, high, centre, np.where(varies, spread * unit, np.inf))


def _curve(feature: int, column: Floats, weights: Floats, n_knots: int) -> Curve:
    """Knots at quantiles, so that a long tail does not take them all."""
    is_finite = np.isfinite(column)
    x, levels = column[is_finite], np.append(np.linspace(0, 1, n_knots + 2)[1:-1], 0.5)
    *inner, median = _weighted_quantiles(x, weights[is_finite], levels)
    return Curve(feature, float(median), np.unique([x.min(), *inner, x.max()]))


def _quantiles(values: Floats, weights: Floats) -> Floats:
    rows = np.random.default_rng(0).permutation(len(values))[:_ROWS_FOR_QUANTILES]
    levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    columns = (_weighted_quantiles(column, weights[rows], levels) for column in values[rows].T)
    return np.column_stack(list(columns)).astype(float)


def _weighted_quantiles(column: Floats, weights: Floats, levels: Floats) -> Floats:
    """NaN counts as the largest value, where `np.quantile` would answer NaN at every level."""
    order = np.argsort(column)
    below = np.cumsum(weights[order])
    return column[order[np.searchsorted(below, levels * below[-1])]]
