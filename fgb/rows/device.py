"""Rows as whole JAX arrays, for rounds that run under `jit`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from fgb.arrays import Array
from fgb.rows.protocol import Row, Stage, Tally, Value


@dataclass(frozen=True)
class DeviceRows:
    """`Rows` in traceable JAX."""

    @property
    def xp(self) -> ModuleType:
        return jnp

    def map(self, stage: Stage, shared: Any, *columns: Array, spent: tuple[Array, ...] = ()) -> Row:
        kept, summed = jax.vmap(partial(stage, shared))(*columns)
        return Row(kept, tuple(term.sum() for term in summed))

    def spread(self, values: Array, leaf: Array) -> Array:
        return values[leaf]

    def add(self, column: Array, other: Array) -> Array:
        return column + other

    def tally(self, leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Tally:
        total = partial(jax.ops.segment_sum, segment_ids=leaf, num_segments=n_leaves)
        return Tally(
            count=total(jnp.ones_like(ranged)),
            sums=tuple(map(total, terms)),
            low=jax.ops.segment_min(ranged, leaf, n_leaves),
            high=jax.ops.segment_max(ranged, leaf, n_leaves),
        )

    def tally_map(
        self, stage: Stage, shared: Any, *columns: Array, leaf: Array, wanted: Array
    ) -> Tally:
        terms = self.map(stage, shared, *columns).kept
        return self.tally(leaf, len(wanted), terms, terms[-1])

    def cond(self, test: Array, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        return lax.cond(test, yes, no)

    def while_loop(
        self, test: Callable[[Value], Array], body: Callable[[Value], Value], value: Value
    ) -> Value:
        return lax.while_loop(test, body, value)
