"""Functions that jump: comparisons, signs and roundings."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Stairs:
    """A function that never decreases, takes whole values, and is flat between its jumps."""

    at: Function
    clearance: Function  # the distance to the nearest jump


def _distance_to_whole(x: Array) -> Array:
    return abs(x - jnp.round(x))


def rounding(at: Function) -> Stairs:
    """Rounding to the nearest whole number, with `at` deciding the halves."""
    return Stairs(at, lambda x: 0.5 - _distance_to_whole(x))


POSITIVE = Stairs(lambda x: jnp.where(x > 0, 1.0, jnp.where(x <= 0, 0.0, jnp.nan)), abs)
STAIRS: dict[str, Stairs] = {
    "sign": Stairs(jnp.sign, abs),
    "floor": Stairs(jnp.floor, _distance_to_whole),
    "ceil": Stairs(jnp.ceil, _distance_to_whole),
    "trunc": Stairs(jnp.trunc, _distance_to_whole),
}
