"""The two bounds on one row's loss. Both are meant for `jit(vmap(...))`, with float64 enabled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fgb.bounds import rewrites
from fgb.bounds.enclosure import Enclosure
from fgb.bounds.graph import Node
from fgb.bounds.interpreter import interpret
from fgb.bounds.intervals import EPSILON, ZERO, Interval, point, span, where
from fgb.bounds.jets import Jet
from fgb.bounds.slopes import Slope
from fgb.bounds.tracing import Inliner

RowLoss = Callable[[Any, Array], Array]
E = TypeVar("E", bound=Enclosure)


def hessian_range(
    loss: RowLoss, label: Any, scores: Interval, direction: ArrayLike = 1.0
) -> Interval:
    """Enclose d²/dt² loss(y, z + t * direction) for every z in the closed box `scores`.

    `label` is one label, or an `Interval` to cover every y in it; either may be a pytree.

    A finite result also means that the loss is smooth on the box and that `jax.grad`, unless it
    is NaN or infinite, gives its true derivative there. The result is (-inf, inf), never NaN, if
    a branch on the score may switch, a function may leave its domain or overflow, or the score
    passes through a custom derivative rule that is not JAX's own or a `stop_gradient` that does
    not cancel.

    Raises `UnsupportedPrimitive` while tracing if the score meets an operation with no rule.
    """
    box = Interval(*jnp.broadcast_arrays(*scores)).map(lambda end: end.astype(float))
    shape = box.low.shape
    if shape or not isinstance(direction, float):
        direction = jnp.broadcast_to(jnp.asarray(direction, float), shape)
    inliner = Inliner()
    root, inputs = _trace(inliner, loss, label, Jet(box, point(direction), ZERO))
    everything = Interval(jnp.asarray(-jnp.inf, float), jnp.asarray(jnp.inf, float))
    if inliner.met_custom_derivative:
        return everything
    hessian = interpret(rewrites.simplify(root), Jet, inputs).second
    return where(hessian.is_finite(), hessian, everything)


def change_bound(loss: RowLoss, label: Any, score: ArrayLike, move: ArrayLike) -> Array:
    """A number b with loss(y, z + t * move) - loss(y, z) <= max(b, b * t) for all t in (0, 1].

    At t = 1 the loss changes by at most b. This holds across kinks and jumps, and is read from
    the loss's values alone, never from a derivative rule. The result is +inf, never NaN, if a
    function may leave its domain or overflow on the way.

    Raises `UnsupportedPrimitive` while tracing if the score meets an operation with no rule.
    """
    start, step = jnp.broadcast_arrays(jnp.asarray(score, float), jnp.asarray(move, float))
    # Bound the step that is really taken: a large score absorbs some or all of a small move.
    end = start + step
    line = Slope(span(start, end), point(start), point(end - start))
    root, inputs = _trace(Inliner(), loss, label, line)
    path = interpret(rewrites.confine_branches(rewrites.simplify(root)), Slope, inputs)
    # Chords are steep just after an early jump, where the range of values still says something.
    highest, origin = path.value.high, path.start.low
    rise = highest - origin + 4 * EPSILON * (abs(highest) + abs(origin))
    defined = path.value.is_finite() & jnp.isfinite(origin)
    return jnp.where(defined, jnp.fmin(path.chord.high, rise), jnp.inf)


def _trace(
    inliner: Inliner, loss: RowLoss, label: Any, score: E
) -> tuple[Node, dict[Node, E | Array]]:
    """The graph of the loss, and what each of its inputs stands for."""
    if isinstance(label, Interval):
        label = jax.tree.map(Interval, *label)
    leaves, structure = jax.tree.flatten(label, is_leaf=lambda x: isinstance(x, Interval))
    inputs: dict[Node, E | Array] = {_input("score", score.value.low): score}
    for leaf in leaves:
        if isinstance(leaf, Interval):
            ends = leaf.map(lambda end: jnp.asarray(end, float))
            inputs[_input("label", leaf.low)] = score.constant(ends)
        else:
            inputs[_input("label", leaf)] = jnp.asarray(leaf)

    def flat_loss(z: Array, *arrays: Array) -> Array:
        return jnp.reshape(loss(jax.tree.unflatten(structure, arrays), z), ())

    return inliner.call(flat_loss, *inputs), inputs


def _input(name: str, example: ArrayLike) -> Node:
    return Node(name, (), jnp.shape(example), jnp.result_type(example))
