"""The weights under which a learner fits the residuals.

Newton weights, the Hessian's positive part, are best while the Hessian describes the loss over the
length of a step. At a kink, or when the loss curves on a scale far below that length, it does not.
Then each row is weighted by the rise of its slope across a typical step, its *secant*, and a
damping term stands in for the curvature that those weights miss.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array
from fgb.losses.checks import slopes
from fgb.losses.objective import Objective, Point, point_row, weighted
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows, Stage
from fgb.steps import Line

DirectionName = Literal["auto", "newton", "gradient"]


class Metric(NamedTuple):
    is_newton: Array
    radius: Array  # the root mean square of the last step, before shrinkage
    damping: Array  # added to every secant weight
    floor: Array  # added to every weight, to keep it positive


def initial_metric(
    objective: Objective, rows: Rows, start: float, direction: DirectionName
) -> Metric:
    """Take the first radius from the loss itself, so that no scale is assumed."""
    sample = objective.sample(128)
    scores = np.full(len(sample.labels), start)
    slope = np.nan_to_num(slopes(sample.loss, rows, sample.labels, scores), posinf=0, neginf=0)
    # The shortest move that gains half as much as the best one, with every row going downhill.
    radii = (np.ptp(sample.labels) or abs(start) or 1.0) * 2.0 ** np.arange(-47, 16)
    if not 1e-6 < radii[47] < 1e6:  # A link may put the scores on a scale of their own.
        radii = np.sort([*radii, *2.0 ** np.arange(-8, 8)])
    losses = sample.row_losses(rows, start - np.append(0.0, radii)[:, None] * np.sign(slope))
    gains = np.nan_to_num(np.fmax(losses[0] - losses[1:], 0.0), posinf=0).sum(axis=1)
    radius = radii[np.argmax(gains >= gains.max() / 2)] if gains.any() else radii[47]
    stiffness = weighted(sample.weights, np.abs(slope)).mean() / radius or np.float64(1.0)

    newton = Metric(np.True_, radius, np.float64(0.0), 1e-12 * stiffness)
    point, _ = linearise(rows, sample, newton, direction, scores)
    if direction == "gradient" or (direction == "auto" and point.weight.mean() < FLAT * stiffness):
        return newton._replace(is_newton=np.False_, damping=stiffness)
    return newton


def linearise(
    rows: Rows,
    objective: Objective,
    metric: Metric,
    direction: DirectionName,
    scores: Array,
    spent: tuple[Array, ...] = (),
) -> tuple[Point, Metric]:
    """The point at `scores`. Returns to Newton weights once the secants agree with them."""
    loss, labels, weights, *_ = objective

    def over_rows(stage: Stage, *settings: Array) -> Row:
        return rows.map(stage, (loss, *settings), labels, weights, scores, spent=spent)

    def newton() -> tuple[Point, Metric]:
        return Point.collect(scores, over_rows(_newton_row, metric.floor)), metric

    def secant() -> tuple[Point, Metric]:
        mapped = over_rows(_secant_row, metric.radius, metric.damping + metric.floor)
        mismatch, curvature = mapped.summed[-2:]
        return Point.collect(scores, mapped), metric._replace(is_newton=mismatch < 0.1 * curvature)

    if direction == "gradient":
        return objective.point(rows, scores, spent), metric
    return newton() if direction == "newton" else rows.cond(metric.is_newton, newton, secant)


def adapt(metric: Metric, line: Line, steps: Array) -> Metric:
    """Learn from the unshrunk `steps` that the search found where the weights proposed others."""
    is_unchanged = metric.is_newton & (steps == line.proposal).all()
    return line.rows.cond(is_unchanged, lambda: metric, lambda: _adapted(metric, line, steps))


def _adapted(metric: Metric, line: Line, steps: Array) -> Metric:
    xp, moves = line.rows.xp, steps != 0

    def total(by_leaf: Array) -> Array:
        return xp.where(moves, by_leaf, 0.0).sum()

    decrease, sq_length = total(-steps * line.slope), total(steps * steps * line.sq_norm)
    proposed = xp.maximum(-line.proposal * line.slope, 0.0).sum()
    # At a minimum along the step, the curvature that was met is the decrease over the length².
    missed = (decrease - total(steps * steps * (line.stiffness + line.penalty))) / sq_length
    damping = xp.where(metric.is_newton, 0.0, metric.damping)
    return Metric(
        is_newton=metric.is_newton & ~(decrease < proposed / 2),
        radius=xp.where(sq_length > 0, xp.sqrt(sq_length), metric.radius),
        damping=xp.fmax(damping + missed, damping / 2),
        floor=metric.floor,
    )


def _newton_row(shared: tuple[TracedLoss, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, floor = shared
    value, slope, hessian = loss.taylor(y, z)
    return point_row(weight, z, value, slope, _positive(hessian) + floor)


def _secant_row(shared: tuple[TracedLoss, Array, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, radius, damping = shared
    value, slope, hessian = loss.taylor(y, z)
    secant = (loss.slope(y, z + radius) - loss.slope(y, z - radius)) / (2 * radius)
    secant = _positive(jnp.where(jnp.isfinite(secant), secant, hessian)) + damping
    kept, summed = point_row(weight, z, value, slope, secant)
    agreement = jnp.abs(secant - _positive(hessian)), _positive(hessian)
    return Row(kept, (*summed, *(weighted(weight, term) for term in agreement)))


def _positive(curvature: Array) -> Array:
    return jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, 0.0)


FLAT = 1e-3
