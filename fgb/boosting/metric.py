"""What the learner is asked to fit, and under which weights.

Newton weights, the Hessian's positive part, are best if the Hessian says where each row's minimum
is. With a kink, or a loss that curves on a scale far below that of the errors, it says nothing.
Then the learner fits the loss as averaged over a *radius* around each score: the chord across that
stretch is the slope, and the rise of the slope, the *secant*, is the curvature. Damping stands in
for the rows whose minimum lies further off. Steps are still proved on the loss itself.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats
from fgb.losses.objective import Objective, Point, point_row, weighted
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows
from fgb.steps import Line

DirectionName = Literal["auto", "newton", "gradient"]

_DAMPING = 0.3  # times the mean size of the slope, over the radius
_WIDEST = 0.9  # share of the gradient whose rows have their minimum within the radius
_CURVED_SHARE = 0.3  # of the gradient must lie on rows with curvature, for Newton weights to work


class Smoothing(NamedTuple):
    radius: Array
    damping: Array
    reach: Array  # the share of the gradient that the radius is steered to cover


class Metric(NamedTuple):
    """At most one field is present, from the first round on; with none, all rows weigh alike."""

    floor: Array | None = None  # keeps Newton weights positive
    smoothing: Smoothing | None = None


def initial_metric(
    objective: Objective, rows: Rows, start: float, direction: DirectionName
) -> Metric:
    """Choose the weights, and take their scale from the loss itself."""
    if direction == "gradient":
        return Metric()
    sample = objective.sample(128)
    scores = np.full(len(sample.labels), start)
    point, _ = linearise(rows, sample, Metric(np.float64(0.0)), scores)
    force = np.abs(point.residual)
    radius = _natural_radius(sample, rows, start, np.sign(point.residual))
    stiffness = force.mean() / radius or np.float64(1.0)
    is_curved = point.weight > 0.01 * weighted(sample.weights, stiffness)
    if (
        direction == "newton"
        or force @ is_curved >= _CURVED_SHARE * force.sum()
        or _redescends(sample, rows, start, point.residual, 16 * radius)
    ):
        return Metric(floor=1e-12 * stiffness)
    return Metric(smoothing=Smoothing(radius, _DAMPING * stiffness, np.float64(_WIDEST)))


def linearise(
    rows: Rows,
    objective: Objective,
    metric: Metric,
    scores: Array,
    spent: tuple[Array, ...] = (),
) -> tuple[Point, Metric]:
    """The point at `scores`, and the metric for the point after it."""
    loss, columns = objective.loss, (objective.labels, objective.weights, scores)
    if metric.floor is not None:
        mapped = rows.map(_newton_row, (loss, metric.floor), *columns, spent=spent)
        return Point.collect(scores, mapped, metric.floor), metric
    if metric.smoothing is None:
        return objective.point(rows, scores, spent), metric

    xp, (radius, damping, reach) = rows.xp, metric.smoothing
    mapped = rows.map(_secant_row, (loss, radius, damping), *columns, spent=spent)
    point = Point.collect(scores, mapped, damping)
    force, risen, faded = mapped.summed[-3:]
    covered = xp.maximum(risen, faded)
    # Square roots of bounded ratios steer the radius without making it swing.
    new_radius = radius * xp.sqrt(xp.clip(reach * force / covered, 0.5, 2.0))
    new_damping = _DAMPING * force / len(scores) / new_radius
    is_usable = (new_damping > 0) & (new_damping < xp.inf)
    radius, damping = xp.where(
        is_usable, xp.array([new_radius, new_damping]), xp.array([radius, damping])
    )
    return point, Metric(smoothing=Smoothing(radius, damping, reach))


def adapt(metric: Metric, line: Line) -> Metric:
    """Narrow the smoothing while it drowns the signal: it shifts the minimum of skewed errors."""
    if metric.smoothing is None:
        return metric
    xp, stiffness = line.rows.xp, line.stiffness + line.penalty
    smoothed_slope = -line.proposal * stiffness
    signal, error = (
        xp.where(stiffness > 0, slope**2 / stiffness, 0.0).sum()
        for slope in (smoothed_slope, smoothed_slope - line.slope)
    )
    reach = metric.smoothing.reach * xp.where(signal > 1.5 * error, 1.05, 0.8)
    return Metric(smoothing=metric.smoothing._replace(reach=xp.clip(reach, 1e-3, _WIDEST)))


def _natural_radius(sample: Objective, rows: Rows, start: float, downhill: Floats) -> Array:
    """The shortest move that gains half as much as the best one, with every row going downhill."""
    scale = np.ptp(sample.labels) or np.float64(abs(start) or 1.0)
    radii = scale * 2.0 ** (1.5 * np.arange(-31, 32))  # A link may put the scores on any scale.
    losses = sample.row_losses(rows, start + np.append(0.0, radii)[:, None] * downhill)
    gains = np.nan_to_num(np.fmax(losses[0] - losses[1:], 0.0), posinf=0).sum(axis=1)
    return radii[np.argmax(gains >= gains.max() / 2)] if gains.any() else radii[31]


def _redescends(sample: Objective, rows: Rows, start: float, residual: Floats, far: float) -> bool:
    """Whether the loss levels off uphill, as Cauchy's does and no convex loss can.

    Smoothing would leave such a loss's distant rows behind; long Newton steps collect them.
    """
    here, uphill = sample.row_losses(rows, start - np.outer([0.0, far], np.sign(residual)))
    return bool((uphill - here).sum() < 0.5 * far * np.abs(residual).sum())


def _newton_row(shared: tuple[TracedLoss, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, floor = shared
    value, slope, hessian = loss.taylor(y, z)
    return point_row(weight, z, value, slope, _positive(hessian) + floor)


def _secant_row(shared: tuple[TracedLoss, Array, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, radius, damping = shared
    (left, left_slope), (value, slope), (right, right_slope) = (
        jax.value_and_grad(loss, 1)(y, z + offset) for offset in (-radius, 0.0, radius)
    )
    secant = _positive((right_slope - left_slope) / (2 * radius))
    (residual, curvature), summed = point_row(weight, z, value, slope, secant + damping)
    chord = (right - left) / (2 * radius)
    smoothed = jnp.where(jnp.isfinite(chord), weighted(weight, -chord), residual)

    # A convex loss covers a row by the rise of its slope; any other once the slope has faded.
    has_faded = ~(jnp.where(slope > 0, left_slope, right_slope) / slope > 0.5)
    covered = weighted(weight, secant * radius), has_faded * jnp.abs(residual)
    return Row((smoothed, curvature, residual), (*summed, jnp.abs(residual), *covered))


def _positive(curvature: Array) -> Array:
    return jnp.where((curvature > 0) & (curvature < jnp.inf), curvature, 0.0)
