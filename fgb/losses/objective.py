"""The risk on a set of rows, and its linearisation at some scores."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats
from fgb.bounds import Interval, UnsupportedPrimitive, hessian_range
from fgb.devices import every
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows, as_column

_ROUNDING = 16 * np.finfo(np.float64).eps


class Objective(NamedTuple):
    """The risk R(F): the weighted mean of `loss(label, score)`."""

    loss: TracedLoss
    labels: Array
    weights: Array | None  # with mean 1
    label_range: Interval
    hessian: Array | None = None  # known if the loss is a convex parabola in the score

    @classmethod
    def of(cls, loss: TracedLoss, labels: Array, weights: Floats | None) -> Self:
        labels, weights = as_column(labels), None if weights is None else as_column(weights)
        return cls(loss, labels, weights, Interval(labels.min(), labels.max()))

    def with_hessian(self, rows: Rows) -> Self:
        """Find out whether the Hessian is the same everywhere, which spares each round a search."""
        ends = (np.array([end]) for end in self.label_range)
        (low,), (high,) = rows.map(_whole_hessian_range, self.loss, *ends).kept
        return self._replace(hessian=high) if 0 < low == high < np.inf else self

    def risk(self, rows: Rows, scores: Array) -> Array:
        (total,) = rows.map(_total_loss, self.loss, self.labels, self.weights, scores).summed
        return total / len(self.labels)

    def point(self, rows: Rows, scores: Array, spent: tuple[Array, ...] = ()) -> "Point":
        """The linearisation at `scores`, with the sample weights as its weights."""
        columns = self.labels, self.weights, scores
        return Point.collect(scores, rows.map(_first_order, self.loss, *columns, spent=spent))

    def sample(self, n_rows: int) -> Self:
        """About `n_rows` rows spread evenly over the sorted labels and their weights."""
        if len(self.labels) <= n_rows:
            return self
        if self.weights is None:
            labels = np.sort(every(self.labels, max(len(self.labels) // (64 * n_rows), 1)))
            positions = (np.arange(n_rows) + 0.5) * len(labels) / n_rows
            return self._replace(labels=labels[positions.astype(int)])
        quantiles = (np.arange(n_rows) + 0.5) / n_rows
        labels = np.quantile(self.labels, quantiles, weights=self.weights, method="inverted_cdf")
        return self._replace(labels=labels, weights=None)

    def row_losses(self, rows: Rows, scores: Floats) -> Floats:
        """The weighted losses (candidates, rows) at `scores`, which broadcast to that shape."""
        shape = np.broadcast_shapes(scores.shape, (1, len(self.labels)))
        labels, scores = (np.broadcast_to(c, shape).flatten() for c in (self.labels, scores))
        (losses,) = rows.map(_loss, self.loss, labels, scores).kept
        return weighted(self.weights, losses.reshape(shape))


class Point(NamedTuple):
    """The risk at some scores, and what a learner is to fit there."""

    residual: Array  # (rows,) sample weight times -dloss/dz, or a smoothed version of that
    weight: Array  # (rows,) sample weight times a positive stand-in for the Hessian
    scores: Array  # (rows,)
    risk: Array
    rounding: Array  # an allowance for the floating-point error of `risk`
    n_undefined: Array  # rows whose derivative is not finite; their residual is 0
    true_residual: Array | None  # (rows,) if `residual` is smoothed
    damping: Array | None = None  # the part of each weight that is not curvature, if any part is

    @property
    def is_first_order(self) -> bool:
        """Whether the weights say nothing of the loss, so that a fit to them has no scale."""
        return self.damping is None

    @property
    def is_smoothed(self) -> bool:
        return self.true_residual is not None

    @classmethod
    def collect(cls, scores: Array, mapped: Row, damping: Array | None = None) -> Self:
        """From the result of mapping `point_row`."""
        loss, size, n_undefined = mapped.summed[:3]
        residual, weight, true_residual = (*mapped.kept, None)[:3]
        risk, rounding = loss / len(scores), _ROUNDING * size / len(scores)
        return cls(residual, weight, scores, risk, rounding, n_undefined, true_residual, damping)


def point_row(sample_weight: Array, z: Array, value: Array, slope: Array, weight: Array) -> Row:
    """One row's share of a `Point`."""
    defined = jnp.isfinite(slope)
    slope = jnp.where(defined, slope, 0.0)
    size = jnp.abs(value) + jnp.abs(slope * z)  # The score is rounded as well as the loss.
    return Row(
        kept=(weighted(sample_weight, -slope), weighted(sample_weight, weight)),
        summed=(weighted(sample_weight, value), weighted(sample_weight, size), 1.0 - defined),
    )


def weighted(weight: Array | None, value: Array) -> Array:
    return value if weight is None else weight * value


def enclose_hessian(loss: TracedLoss, label: Array | Interval, scores: Interval) -> Interval:
    try:
        return hessian_range(loss, label, scores)
    except UnsupportedPrimitive:
        return Interval(jnp.asarray(-jnp.inf), jnp.asarray(jnp.inf))


def _whole_hessian_range(loss: TracedLoss, low: Array, high: Array) -> Row:
    # Past 1e150 a square overflows, and a round whose risk is not finite is never kept.
    scores = Interval(jnp.asarray(-1e150), jnp.asarray(1e150))
    return Row(kept=tuple(enclose_hessian(loss, Interval(low, high), scores)))


def _first_order(loss: TracedLoss, y: Array, weight: Array, z: Array) -> Row:
    return point_row(weight, z, *jax.value_and_grad(loss, 1)(y, z), 1.0)


def _loss(loss: TracedLoss, y: Array, z: Array) -> Row:
    return Row(kept=(loss(y, z),))


def _total_loss(loss: TracedLoss, y: Array, weight: Array, z: Array) -> Row:
    return Row(summed=(weighted(weight, loss(y, z)),))
