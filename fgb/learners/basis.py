"""Choose the numeric columns that learners other than trees see in a table."""

from dataclasses import replace

import numpy as np

from fgb.arrays import Array, Floats, Sparse
from fgb.data import Table
from fgb.devices import to_host
from fgb.model.basis import Basis, Curve, Design, Indicators, Lines

MOST_LEVELS = 255  # of a category have a column each
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill [0, 1) evenly, and in step with no pattern of rows.
_N_QUANTILES = 128
_MOST_ROWS_PER_QUANTILE = 32


def find_basis(
    table: Table, sample_weight: Floats | None, n_knots: int | None = None
) -> tuple[Basis, Design]:
    """Standardised lines, or splines with `n_knots` inner knots; and the training rows in them."""
    if isinstance(table.values, Sparse):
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
            _curve(int(feature), values[:, feature], float(fill), n_knots)
            for feature, fill, low, high, *_ in zip(*lines, strict=True)
            if low < high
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


def _curve(feature: int, column: Floats, fill: float, n_knots: int) -> Curve:
    """Knots at quantiles of the distinct values, so that no long tail or tie takes them all."""
    distinct = np.unique(column[np.isfinite(column)]).astype(float)
    positions = np.linspace(0, len(distinct) - 1, n_knots + 2).round().astype(int)
    return Curve(feature, fill, distinct[np.unique(positions)])


def _quantiles(values: Floats, weights: Floats) -> Floats:
    """Of a weighted sample. NaN sorts last, where `np.quantile` would answer NaN at every level."""
    stride = min(len(values) // 32 + 1, _MOST_ROWS_PER_QUANTILE)
    reached, draws = np.cumsum(weights), np.arange(_N_QUANTILES * stride) * _GOLDEN % 1
    rows = np.searchsorted(reached, reached[-1] * draws)
    return np.sort(values[rows], axis=0)[stride // 2 :: stride].astype(float)
