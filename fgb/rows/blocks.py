"""Run a stage on one block of rows with XLA."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array, Floats
from fgb.rows.protocol import Row, Stage

# Block sizes, and the rows in a chunk of each. A stage compiles once for each size that it meets.
_CHUNK_OF = {256: 4, 16_384: 512, 65_536: 1024}
_SIZES = list(_CHUNK_OF)

_XLA_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # Threads share blocks instead.
}


def block_size(n_rows: int) -> int:
    return _SIZES[bisect.bisect_left(_SIZES, n_rows, hi=len(_SIZES) - 1)]


def new_column(n_rows: int) -> Floats:
    """Room for a column whose blocks XLA can read in place: aligned, with slack at the end."""
    room = np.empty(n_rows + -n_rows % block_size(n_rows) + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + n_rows]


def as_column(values: Array) -> Floats:
    column = new_column(len(values))
    column[:] = values
    return column


def padded(column: Array, rows: slice, size: int) -> Array:
    """A block that starts with `column[rows]`. What follows them is arbitrary."""
    part, room = column[rows], column.base
    if len(part) == size:
        return part
    if size > 256 and isinstance(room, np.ndarray) and room.strides == part.strides == (8,):
        start = (part.ctypes.data - room.ctypes.data) // 8
        if start + size <= len(room) and room.dtype == part.dtype:
            return room[start : start + size]
    block = np.empty(size)
    block[: len(part)] = part
    return block


@functools.cache
def compile_stage(stage: Stage) -> Callable[..., tuple[list[Array], Array | None]]:
    """A function of `(shared, n_rows, *columns)` that returns the kept columns and the totals.

    XLA makes one pass over its arrays for each result and each costly intermediate. Looping over
    chunks keeps those passes in the first-level cache, and stops at `n_rows`, so padding is free.
    """

    def on_block(shared: Any, n_rows: Array, *columns: Array) -> tuple[list[Array], Array | None]:
        size = len(columns[0])
        chunk = _CHUNK_OF[size]

        def on_chunk(start: Array) -> Row:
            inputs = jax.tree.map(lambda c: lax.dynamic_slice_in_dim(c, start, chunk), columns)
            return jax.vmap(functools.partial(stage, shared))(*inputs)

        def add_chunk(k: Array, so_far: Row) -> Row:
            start = (k * chunk).astype("uint32")
            kept, summed = traced(start)
            is_row = start + jnp.arange(chunk) < n_rows
            return Row(
                tuple(
                    lax.dynamic_update_slice(o, c, [start])
                    for o, c in zip(so_far.kept, kept, strict=True)
                ),
                tuple(
                    t + jnp.where(is_row, c, 0.0)
                    for t, c in zip(so_far.summed, summed, strict=True)
                ),
            )

        traced = jax.jit(on_chunk)
        shapes = traced.eval_shape(jnp.uint32(0))
        empty = Row(
            tuple(lax.empty((size,), column.dtype) for column in shapes.kept),
            tuple(jnp.zeros(chunk) for _ in shapes.summed),
        )
        kept, summed = lax.fori_loop(0, lax.div(n_rows + chunk - 1, chunk), add_chunk, empty)
        return list(kept), jnp.stack(summed) if summed else None

    on_cpu = jax.device_put(0, jax.devices("cpu")[0]).sharding
    return jax.jit(on_block, out_shardings=on_cpu, compiler_options=_XLA_OPTIONS)
