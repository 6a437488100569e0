"""The risk along a direction, leaf by leaf."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from fgb.arrays import Array
from fgb.bounds import Interval, UnsupportedPrimitive, change_bound
from fgb.losses.objective import Objective, Point, enclose_hessian, weighted
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows, Stage, Tally


class Survey(NamedTuple):
    lipschitz: Array  # bounds the Hessian's size along the steps; loose where it varies in a leaf
    looks_quadratic: Array  # a guess from extreme rows: the Hessian holds over `reach` steps


@dataclass(frozen=True)
class Line:
    """The risk as each row's score moves by `steps[leaf] * basis`.

    A tree has many leaves and the basis 1. Any other direction is the basis of a single leaf.
    Leaves share no rows, so the change in risk is the sum of their changes. Every array here that
    is not a column has one entry a leaf and is a share of a mean over all rows.

    A method that takes `wanted` works on those leaves only; its other entries mean nothing.
    """

    rows: Rows
    objective: Objective
    point: Point
    leaf: Array  # (rows,)
    basis: Array | None  # (rows,)

    slope: Array  # of the risk, at a step of zero
    stiffness: Array  # the curvature that the learner assumed
    penalty: Array  # the learner's ridge, added to that curvature
    sq_norm: Array  # of the basis
    proposal: Array  # the learner's own steps
    scores: Interval  # the range of each leaf's scores

    @classmethod
    def through_leaves(
        cls, rows: Rows, objective: Objective, point: Point, leaf: Array, n_leaves: int, l2: float
    ) -> Self:
        """Each leaf proposes its penalised Newton step."""
        # The true residuals and the sample weights are often absent.
        columns = point.residual, point.weight, point.true_residual, objective.weights
        present = tuple(column for column in columns if column is not None)
        count, sums, *scores = rows.tally(leaf, n_leaves, present[:3], point.scores)
        if present[3:]:
            sums += rows.tally(leaf, n_leaves, present[3:], point.scores).sums
        residual, stiffness, *others = (total / len(leaf) for total in sums)
        slope = -(others[0] if point.is_smoothed else residual)
        sq_norm = count / len(leaf) if objective.weights is None else others[-1]
        penalty = stiffness.sum() * (l2 / len(leaf))
        proposal = rows.xp.where(stiffness > 0, residual / (stiffness + penalty), 0.0)
        leaves = slope, stiffness, penalty, sq_norm, proposal, Interval(*scores)
        return cls(rows, objective, point, leaf, None, *leaves)

    @classmethod
    def along(cls, rows: Rows, objective: Objective, point: Point, direction: Array) -> Self:
        """A single leaf, which proposes the step 1."""
        xp, n_rows = rows.xp, len(direction)
        leaf, squares = xp.zeros(n_rows, "uint16"), direction * direction
        residual = point.residual if point.true_residual is None else point.true_residual
        terms = -residual * direction, point.weight * squares
        _, sums, *scores = rows.tally(
            leaf, 1, (*terms, weighted(objective.weights, squares)), point.scores
        )
        slope, stiffness, sq_norm = (total / n_rows for total in sums)
        leaves = slope, stiffness, xp.zeros(()), sq_norm, xp.ones(1), Interval(*scores)
        return cls(rows, objective, point, leaf, direction, *leaves)

    def moves(self, steps: Array) -> Array:
        """The change in each row's score, as a column."""
        if self.basis is None:
            return self.rows.spread(steps, self.leaf)
        return self.rows.xp.where(steps[0] == 0, 0.0, steps[0] * self.basis)

    def evaluate(self, steps: Array, wanted: Array) -> tuple[Array, Array]:
        """The change in risk, and its derivative with respect to a factor on the steps."""
        change, slope = self._tally(_evaluate, steps, wanted).sums
        return change / len(self.leaf), slope / len(self.leaf)

    def survey(self, steps: Array, reach: Array = 1.0) -> Survey:
        """What each leaf's ranges of scores and labels show, with no pass over the rows."""
        xp, hessian = self.rows.xp, self.objective.hessian
        if hessian is not None:
            return Survey(xp.full(len(steps), hessian), xp.full(len(steps), self.basis is None))
        # A basis varies within its leaf, and a loss is smoothed when its Hessian says nothing.
        if self.basis is not None or self.point.is_smoothed:
            return Survey(xp.full(len(steps), xp.inf), xp.zeros(len(steps), bool))
        shared = self.objective.loss, xp.array([*self.objective.label_range, reach])
        return Survey(*self.rows.map(_survey, shared, *self.scores, steps).kept)

    def row_lipschitz(self, steps: Array, wanted: Array) -> tuple[Array, Array]:
        """Bounds on the Hessian's size along the rows' moves: their mean by `w h²`, and largest."""
        tally = self._tally(_row_lipschitz, steps, wanted)
        mean = tally.sums[0] / len(self.leaf) / (self.sq_norm * steps * steps)
        return self.rows.xp.fmin(mean, tally.high), tally.high

    def enclose(self, steps: Array, wanted: Array) -> Array:
        """An upper bound on the change in risk that holds across kinks and jumps."""
        return self._tally(_enclose, steps, wanted).sums[0] / len(self.leaf)

    def bound_whole(self, steps: Array) -> tuple[Array, Array]:
        """Means over all rows of the Hessian's bound times the squared move, and of `enclose`."""
        bend, change = self.rows.map(_bound_both, self.objective.loss, *self._columns(steps)).summed
        return bend / len(self.leaf), change / len(self.leaf)

    def _tally(self, stage: Stage, steps: Array, wanted: Array) -> Tally:
        loss, columns = self.objective.loss, self._columns(steps)
        return self.rows.tally_map(stage, loss, *columns, leaf=self.leaf, wanted=wanted)

    def _columns(self, steps: Array) -> tuple[Array, ...]:
        return self.objective.labels, self.objective.weights, self.point.scores, self.moves(steps)


def _evaluate(loss: TracedLoss, y: Array, weight: Array, z: Array, move: Array) -> Row:
    value, slope = jax.value_and_grad(loss, 1)(y, z + move)
    slope = jnp.where(jnp.isfinite(slope), slope, 0.0)
    return Row(kept=(weighted(weight, value - loss(y, z)), weighted(weight, slope * move)))


def _survey(shared: tuple[TracedLoss, Array], low: Array, high: Array, step: Array) -> Row:
    loss, (*ends, reach) = shared
    labels, far = Interval(*ends), reach * step

    def hessian_holds(y: Array, z: Array) -> Array:
        _, slope, hessian = loss.taylor(y, z)
        ratio = (loss.slope(y, z + far) - slope) / (hessian * far)
        return (hessian > 0) & (ratio > 0.4) & (ratio < 1.8)

    # Robust losses curve most where the label equals the score, and not at all far from there.
    corners = [(y, z) for z in (low, high) for y in (*labels, jnp.clip(z, *labels))]
    looks_quadratic = functools.reduce(jnp.logical_and, [hessian_holds(*c) for c in corners])
    swept = Interval(low + jnp.minimum(step, 0.0), high + jnp.maximum(step, 0.0))
    return Row(kept=(_hessian_size(loss, labels, swept), looks_quadratic))


def _row_lipschitz(loss: TracedLoss, y: Array, weight: Array, z: Array, move: Array) -> Row:
    swept = Interval(z + jnp.minimum(move, 0.0), z + jnp.maximum(move, 0.0))
    size = jnp.where(move == 0, 0.0, _hessian_size(loss, y, swept))
    return Row(kept=(weighted(weight, size * move * move), size))


def _hessian_size(loss: TracedLoss, label: Any, scores: Interval) -> Array:
    low, high = enclose_hessian(loss, label, scores)
    return jnp.maximum(-low, high)


def _enclose(loss: TracedLoss, y: Array, weight: Array, z: Array, move: Array) -> Row:
    try:
        bound = change_bound(loss, y, z, move)
    except UnsupportedPrimitive:
        bound = jnp.asarray(jnp.inf)
    return Row(kept=(weighted(weight, jnp.where(move == 0, 0.0, bound)),))


def _bound_both(loss: TracedLoss, *row: Array) -> Row:
    return Row(summed=(_row_lipschitz(loss, *row).kept[0], *_enclose(loss, *row).kept))
