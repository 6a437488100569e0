"""Refuse, before any training, a loss that cannot be trained on these labels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats
from fgb.bounds import UnsupportedPrimitive, change_bound
from fgb.losses.objective import Objective
from fgb.losses.start import find_start
from fgb.losses.tracing import Program, TracedLoss
from fgb.rows import Row, Rows

NAN_GRADIENT_ADVICE = (
    "The usual cause is `jnp.where(test, a, b)` with a NaN or infinite derivative on the side that "
    "is not selected, which still reaches the gradient. Make that side's input safe too, as in "
    "`jnp.where(z > 0, jnp.log(jnp.where(z > 0, z, 1.0)), 0.0)`. Overflow does the same: write "
    "`jnp.logaddexp(0, z)` for `jnp.log(1 + jnp.exp(z))`."
)
WRONG_GRADIENT = (
    "The loss's gradient points against its values, so no step along it can be proved. Check any "
    "`custom_jvp`, `custom_vjp` or `stop_gradient` in it."
)


def checked_start(objective: Objective, rows: Rows, origin: Array | None = None) -> float:
    """The start value. `origin` gives the row numbers that the user knows, for messages."""
    name, labels = objective.loss.program.loss.name, objective.labels
    score, is_unbounded = find_start(objective, rows)

    def describe_first(bad: Array) -> str:
        row = int(bad.argmax())
        where = f"row {row if origin is None else origin[row]} (y = {labels[row]:g})"
        return f"{where} and {bad.sum() - 1} more, at the start score {score:g}"

    bad_value, bad_slope = _find_undefined(objective, rows, score)
    if bad_value.any():
        raise ValueError(
            f"The loss `{name}` is not finite (NaN or infinite) for {describe_first(bad_value)}, "
            "and no other score that was tried suits all rows. Check that these labels are in the "
            "loss's domain, guard logarithms and divisions, and see that nothing overflows."
        )
    # A derivative that is undefined at one point alone, as that of sqrt(r**2) is, does no harm.
    if bad_slope.any():
        nearby = score + 1e-9 * (abs(score) or np.abs(labels).max() or 1.0)
        if (bad_slope := bad_slope & _find_undefined(objective, rows, nearby)[1]).any():
            raise ValueError(
                f"The loss `{name}` is finite, but its gradient is NaN or infinite for "
                f"{describe_first(bad_slope)}. {NAN_GRADIENT_ADVICE}"
            )
    if is_unbounded:
        raise ValueError(
            f"The loss `{name}` is unbounded below: the risk of a constant score falls without "
            "limit. Check its sign (fgb minimises, so negate a log-likelihood), the order of its "
            "arguments, `(y, z)`, and that the labels are in its domain."
        )
    _require_gradient(objective, rows, score)
    return score


def require_both_classes_matter(loss: TracedLoss, rows: Rows) -> None:
    """A formula in `y * z`, meant for labels -1 and +1, ignores the rows labelled 0."""
    scores = np.array([-8.1, -2.1, -0.6, -0.1, 0.1, 0.6, 2.1, 8.1])
    moves = [bool(slopes(loss, rows, np.full_like(scores, y), scores).any()) for y in (0, 1)]
    if moves[0] != moves[1]:
        raise ValueError(
            f"The loss `{loss.program.loss.name}` has zero gradient for the label "
            f"{moves.index(False)}. The classifier passes labels 0 and 1, not -1 and +1: write "
            "`2 * y - 1` for `y`, or give `fgb.margin_loss` a function of the margin."
        )


def slopes(loss: TracedLoss, rows: Rows, labels: Floats, scores: Floats) -> Floats:
    return rows.map(_slope, loss, labels, scores).kept[0]


def contradicts_values(loss: TracedLoss, rows: Rows, labels: Floats, scores: Floats) -> bool:
    """Whether a tiny move against the gradient raises the loss for many rows, and the reverse."""
    sample = Objective.of(loss, labels, None)
    nudge = 1e-7 * (np.abs(scores).mean() or 1.0) * np.sign(slopes(loss, rows, labels, scores))
    down, here, up = sample.row_losses(rows, scores + np.outer([-1, 0, 1], nudge))
    wrong, right = ((down > here) & (here > up)).sum(), ((down < here) & (here < up)).sum()
    return bool(wrong > 0.25 * (wrong + right))


def unsupported_operation(loss: TracedLoss) -> str | None:
    """The name of an operation in the loss for which no bound is known."""
    return _unsupported_operation(loss.program, tuple(loss.floats))


@functools.lru_cache(maxsize=256)
def _unsupported_operation(program: Program, floats: tuple[str, ...]) -> str | None:
    scalar = np.float64(0)
    try:
        loss = TracedLoss(dict.fromkeys(floats, scalar), program)
        jax.eval_shape(change_bound, loss, scalar, scalar, scalar)
    except UnsupportedPrimitive as error:
        return error.name
    return None


def _require_gradient(objective: Objective, rows: Rows, start: float) -> None:
    labels = objective.sample(32).labels[:, None]
    offsets = np.array([-2.1, -0.3, -1e-3, 0.0, 1e-3, 0.3, 2.1])
    grid = np.hstack(np.broadcast_arrays(start + offsets, labels + offsets * (labels.std() or 1.0)))
    if slopes(objective.loss, rows, np.repeat(labels, grid.shape[1]), grid.ravel()).any():
        return
    if not slopes(
        objective.loss, rows, objective.labels, np.full_like(objective.labels, start)
    ).any():
        raise ValueError(
            f"The loss `{objective.loss.program.loss.name}` has zero gradient on every row at "
            "every score that was tried, so there is nothing to fit. If it levels off, its scale "
            "is far below that of the labels: raise it. If it ignores the score, or passes it "
            "through a step such as a comparison or `round`, use a smooth surrogate."
        )


def _find_undefined(objective: Objective, rows: Rows, score: float) -> tuple[Array, ...]:
    return rows.map(_is_undefined, (objective.loss, score), objective.labels).kept


def _is_undefined(shared: tuple[TracedLoss, Array], y: Array) -> Row:
    loss, score = shared
    results = jax.value_and_grad(loss, 1)(y, jnp.asarray(score, float))
    return Row(kept=tuple(~jnp.isfinite(result) for result in results))


def _slope(loss: TracedLoss, y: Array, z: Array) -> Row:
    return Row(kept=(loss.slope(y, z),))
