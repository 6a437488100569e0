"""One proved step on the loss's learnt parameters, with the scores held still."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fgb.arrays import Array
from fgb.bounds import Interval
from fgb.losses.objective import Objective, enclose_hessian, weighted
from fgb.losses.tracing import TracedLoss
from fgb.rows import Row, Rows
from fgb.steps.proof import Kind, Proof

# With no momentum a proposal never points uphill, and with no epsilon it has no scale.
_OPTIMISER = optax.scale_by_rms(decay=0.8, eps=1e-290)
_precondition = jax.jit(_OPTIMISER.update)
_REST = 4.0


class Learning(NamedTuple):
    values: Array  # unconstrained
    stride: Array  # how far the next step may go, in the optimiser's units
    state: Any  # the optimiser's
    rest: Array  # rounds to sit out

    @classmethod
    def of(cls, loss: TracedLoss) -> Self | None:
        if loss.learnt is None:
            return None
        state = jax.tree.map(np.asarray, _OPTIMISER.init(loss.learnt))
        return cls(loss.learnt, np.float64(0.1), state, np.float64(0))


def at(objective: Objective, learning: Learning | None) -> Objective:
    """The objective, with the parameters as they now are."""
    if learning is None:
        return objective
    return objective._replace(loss=replace(objective.loss, learnt=learning.values))


def learn(
    rows: Rows,
    objective: Objective,
    scores: Array,
    learning: Learning,
    rounding: Array,
    by_scores: Proof,
) -> tuple[Learning, Array]:
    """The parameters after a round, and the `Kind` of their step's proof."""
    resting = learning._replace(rest=learning.rest - 1), rows.xp.asarray(Kind.NONE.value)
    step = partial(_step, rows, objective, scores, learning, rounding, by_scores.change.sum())
    return rows.cond(learning.rest > 0, lambda: resting, step)


def _step(
    rows: Rows,
    objective: Objective,
    scores: Array,
    learning: Learning,
    rounding: Array,
    rival: Array,
) -> tuple[Learning, Array]:
    """Take the share of optax's proposal that minimises the theorem's bound."""
    xp, objective = rows.xp, at(objective, learning)
    gradient = _find_gradient(rows, objective, scores)
    direction, state = jax.tree.map(xp.asarray, _precondition(gradient, learning.state))
    move = -learning.stride * direction
    share, change, kind = _bound_change(rows, objective, scores, gradient, move)
    is_taken = change < -2 * rounding
    # The bound loosens with the stride, so the stride follows the steps that it allows.
    growth = xp.where(is_taken, xp.clip(2 * share, 0.25, 2.0), xp.where(share < 1, 0.25, 1.0))
    values = xp.where(is_taken, learning.values + share * move, learning.values)
    # A step costs several rounds' time, so one that gains far less than the scores did is rare.
    rest = xp.where((change > 0.1 * rival) & (share < 1), _REST, 0.0)
    learnt = Learning(values, xp.clip(learning.stride * growth, 1e-8, 1e100), state, rest)
    return learnt, xp.where(is_taken, kind, Kind.NONE.value)


def descends(
    rows: Rows, objective: Objective, scores: Array, values: Array, rounding: Array
) -> bool:
    """Whether moving the parameters to `values` is shown not to raise the risk."""
    move, gradient = values - objective.loss.learnt, _find_gradient(rows, objective, scores)
    share, change, _ = _bound_change(rows, objective, scores, gradient, move)
    # The bound is a parabola, which stays below zero up to twice its minimiser.
    return bool(change <= rounding and (share > 0.5 or abs(gradient @ move) <= rounding))


def _find_gradient(rows: Rows, objective: Objective, scores: Array) -> Array:
    (total,) = objective.map(rows, _gradient, objective.loss, scores).summed
    # The theorem needs the true slope, so one undefined entry stops them all.
    return rows.xp.where(rows.xp.isfinite(total).all(), total / len(scores), 0.0)


def _bound_change(
    rows: Rows, objective: Objective, scores: Array, gradient: Array, move: Array
) -> tuple[Array, Array, Array]:
    """The best share of `move`, a bound on the change in risk there, and what that rests on."""
    xp, shared, slope = rows.xp, (objective.loss, move), gradient @ move

    def by_theorem() -> tuple[Array, Array, Array]:
        share = xp.where(bend > -slope, -slope / bend, 1.0)
        return share, share * slope + share**2 * bend / 2, xp.asarray(Kind.LIPSCHITZ.value)

    def by_evaluation() -> tuple[Array, Array, Array]:
        change = objective.map(rows, _change, shared, scores).summed[0] / len(scores)
        return xp.where(change < 0, 1.0, 0.0), change, xp.asarray(Kind.EVALUATION.value)

    bend = objective.map(rows, _bend, shared, scores).summed[0] / len(scores)
    return rows.cond(bend < xp.inf, by_theorem, by_evaluation)


def _loss_at(loss: TracedLoss, values: Array, y: Array, z: Array) -> Array:
    return replace(loss, learnt=values)(y, z)


def _gradient(loss: TracedLoss, y: Array, weight: Array, z: Array) -> Row:
    return Row(summed=(weighted(weight, jax.grad(_loss_at, 1)(loss, loss.learnt, y, z)),))


def _bend(shared: tuple[TracedLoss, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, move = shared
    swept = Interval(loss.learnt + jnp.minimum(move, 0.0), loss.learnt + jnp.maximum(move, 0.0))
    bend = enclose_hessian(lambda row, values: _loss_at(loss, values, *row), (y, z), swept, move)
    return Row(summed=(weighted(weight, bend.high),))


def _change(shared: tuple[TracedLoss, Array], y: Array, weight: Array, z: Array) -> Row:
    loss, move = shared
    return Row(summed=(weighted(weight, _loss_at(loss, loss.learnt + move, y, z) - loss(y, z)),))
