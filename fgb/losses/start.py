"""The constant score that boosting starts from, found for any loss."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats
from fgb.losses.objective import Objective, weighted
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows

_TOLERANCE = 1e-12  # The search ends when it promises less than this share of the risk.


class Start(NamedTuple):
    score: float
    is_unbounded: bool = False  # the risk of constants falls without limit


class _Probe(NamedTuple):
    score: float
    risk: float
    size: float  # the mean absolute loss
    slope: float
    curvature: float
    active: float  # the share of rows that have a gradient


def find_start(objective: Objective, rows: Rows) -> Start:
    """Minimise the risk over constants. If it is finite nowhere, return the least bad score.

    The search is local on purpose, from the best of a few guesses: a wide scan finds false minima
    where the loss has lost all its precision.
    """

    def probe(score: float) -> _Probe:
        shared = (objective.loss, score)
        totals = rows.map(_constant_row, shared, objective.labels, objective.weights).summed
        return _Probe(score, *(float(total) / len(objective.labels) for total in totals))

    sample = objective.sample(512)
    guesses = _rank_guesses(sample, rows)
    first = next((p for p in map(probe, guesses) if math.isfinite(p.risk)), None)
    if first is None:
        return Start(guesses[0])

    spread = float(np.ptp(sample.labels)) / 8 or 1.0
    best, n_expansions = _descend(probe, first, spread)
    low, high = objective.label_range
    if n_expansions >= 60 or best.risk < -1e100 * max(first.size, 1.0):
        return Start(first.score, is_unbounded=bool(low < high))
    if low == high:
        return Start(best.score)
    if n_expansions > 2:
        beyond = probe(2 * best.score - first.score)
        if beyond.risk <= best.risk + _TOLERANCE * first.size:
            best = first  # The infimum lies at infinity, where the loss is flat.
    if best.active == 0:  # Nothing could be learnt on a plateau, however low it is.
        usable = (p for p in map(probe, guesses) if p.active > 0.5 and math.isfinite(p.risk))
        best = next(usable, best)
    return Start(best.score)


def _rank_guesses(sample: Objective, rows: Rows) -> list[float]:
    """Zero, and scores near the labels on a linear and a logarithmic scale; the best first."""
    mean, size = (
        np.average(v, weights=sample.weights) for v in (sample.labels, abs(sample.labels))
    )
    quantiles = np.sort(sample.labels)[np.linspace(0, len(sample.labels) - 1, 17).astype(int)]
    guesses: Floats = np.array([0.0, mean, np.log(size or 1.0), 1.0, -1.0, *np.unique(quantiles)])
    losses = sample.row_losses(rows, guesses[:, None])
    return guesses[np.lexsort([losses.sum(axis=1), (~np.isfinite(losses)).sum(axis=1)])].tolist()


def _descend(probe: Callable[[float], _Probe], best: _Probe, spread: float) -> tuple[_Probe, int]:
    """Take Newton steps while they shrink fast; else double the stride, or halve the bracket."""
    negligible = _TOLERANCE * best.size
    wall = None  # The minimum lies between `best` and here.
    last, n_expansions = math.inf, 0
    for _ in range(200):
        newton = abs(best.slope) / best.curvature if best.curvature > 0 else math.inf
        room = 4 * max(spread, abs(best.score), 1.0) if wall is None else abs(wall - best.score)
        if is_newton := newton < min(room, last / 2):
            stride = newton
        elif wall is None:
            stride, n_expansions = (spread if last == math.inf else 2 * last), n_expansions + 1
        else:
            stride = room / 2
        score = best.score - math.copysign(stride, best.slope)
        if not abs(best.slope) * stride > negligible or n_expansions >= 60:
            return best._replace(score=score) if is_newton else best, n_expansions
        trial, last = probe(score), stride
        if not (math.isfinite(trial.risk) and trial.risk <= best.risk):
            wall = score
        else:
            wall, best = (best.score if trial.slope * best.slope < 0 else wall), trial
    return best, n_expansions


def _constant_row(shared: tuple[TracedLoss, Array], y: Array, weight: Array) -> Row:
    loss, score = shared
    value, *derivatives = loss.taylor(y, jnp.asarray(score, float))
    slope, curvature = (jnp.where(jnp.isfinite(d), d, 0.0) for d in derivatives)
    terms = value, jnp.abs(value), slope, curvature, 1.0 * (slope != 0)
    return Row(summed=tuple(weighted(weight, term) for term in terms))
