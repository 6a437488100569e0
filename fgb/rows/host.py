"""Rows as NumPy arrays, worked on in cache-sized blocks by a few threads."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, float64
from fgb.cpu.threads import each, spans
from fgb.rows.leaves import gather, list_rows, merge_tallies, tally_block
from fgb.rows.protocol import Row, Stage, Tally, Value

_ROWS_PER_THREAD = 50_000  # With fewer, handing the GIL over costs what a thread gains.
_XLA_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # Blocks are the unit of sharing.
}


def _block_size(n_rows: int) -> int:
    """One of four sizes, so that a stage compiles at most four times whatever the data."""
    if n_rows <= 256:
        return 256
    return next((size for size in (2048, 16_384) if n_rows <= 6 * size), 65_536)


@functools.cache
def _compiled(stage: Stage) -> Callable[..., tuple[tuple[Array, ...], Array]]:
    def on_block(shared: Any, n_rows: Array, *columns: Array) -> tuple[tuple[Array, ...], Array]:
        kept, summed = jax.vmap(functools.partial(stage, shared))(*columns)
        totals = [jnp.where(jnp.arange(len(term)) < n_rows, term, 0.0).sum() for term in summed]
        return kept, jnp.stack(totals) if totals else None

    return jax.jit(on_block, compiler_options=_XLA_OPTIONS)


@dataclass(frozen=True)
class _Spread:
    """The column `values[leaf]`, made one block at a time."""

    values: Array
    leaf: Array

    def __len__(self) -> int:
        return len(self.leaf)


def _block(column: Array, rows: slice | Array, size: int) -> Array:
    """Some rows of a column, padded with zeros to `size`."""
    if column is None:
        return None
    if isinstance(column, _Spread):
        column, rows = column.values, column.leaf[rows]
    if isinstance(rows, slice) and rows.stop - rows.start == size:
        return column[rows]
    block = np.empty(size, column.dtype)
    block[_length(rows) :] = 0
    if isinstance(rows, slice):
        block[: _length(rows)] = column[rows]
    else:
        gather(column, rows, block)
    return block


def _length(rows: slice | Array) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


@dataclass(frozen=True)
class HostRows:
    """`Rows` on the CPU. Results do not depend on the number of threads."""

    threads: int = 1

    @property
    def xp(self) -> ModuleType:
        return np

    def map(self, stage: Stage, shared: Any, *columns: Array, spent: tuple[Array, ...] = ()) -> Row:
        n_rows = len(columns[0])
        size = _block_size(n_rows)
        out = dict(enumerate(spent))

        def store(rows: slice, kept: tuple[Array, ...], totals: Array) -> Array:
            for k, block in enumerate(kept):
                if k not in out:
                    out.setdefault(k, np.empty(n_rows, block.dtype))
                out[k][rows] = block
            return () if totals is None else np.asarray(totals)

        totals = self._run(stage, shared, columns, spans(n_rows, size), size, store)
        return Row(tuple(out[k] for k in range(len(out))), tuple(sum(totals[1:], totals[0])))

    def spread(self, values: Array, leaf: Array) -> Array:
        return _Spread(values, leaf)

    def tally(self, leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Tally:
        def tally_span(rows: slice) -> Array:
            return tally_block(leaf[rows], n_leaves, tuple(t[rows] for t in terms), ranged[rows])

        return merge_tallies(each(tally_span, spans(len(leaf), 65_536), self.threads))

    def tally_map(
        self, stage: Stage, shared: Any, *columns: Array, leaf: Array, wanted: Array
    ) -> Tally:
        listed = np.empty(len(leaf), np.uint32)
        listed = listed[: list_rows(leaf, wanted, listed)]
        size = _block_size(len(leaf))
        if len(listed) <= 4 * 2048:
            size = min(size, 2048)
        blocks: Sequence[slice | Array] = spans(len(leaf), size)
        if len(listed) < 0.7 * len(leaf):  # Otherwise gathering the rows costs more than it saves.
            blocks = [listed[rows] for rows in spans(len(listed), size)] or [listed]

        def tally_rows(rows: slice | Array, kept: tuple[Array, ...], _: None) -> Array:
            return tally_block(_block(leaf, rows, _length(rows)), len(wanted), kept, kept[-1])

        return merge_tallies(self._run(stage, shared, columns, blocks, size, tally_rows))

    def cond(self, test: Array, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        return yes() if test else no()

    def while_loop(
        self, test: Callable[[Value], Array], body: Callable[[Value], Value], value: Value
    ) -> Value:
        while test(value):
            value = body(value)
        return value

    def _run(
        self,
        stage: Stage,
        shared: Any,
        columns: Sequence[Array],
        blocks: Sequence[Any],
        size: int,
        finish: Callable[..., Array],
    ) -> list[Array]:
        """`finish(rows, kept, totals)` for the stage's output on each block of rows."""
        compiled = _compiled(stage)

        def start(rows: slice | Array) -> tuple[Any, ...]:
            inputs = [_block(column, rows, size) for column in columns]
            return rows, *compiled(shared, _length(rows), *inputs)

        def collect(rows: slice | Array, kept: tuple[Array, ...], totals: Array) -> Array:
            return finish(rows, tuple(np.asarray(k)[: _length(rows)] for k in kept), totals)

        def run_share(share: slice) -> list[Array]:
            # JAX returns at once, so XLA computes one block while this thread collects the last.
            results, running = [], []
            with float64(), jax.default_device(_cpu()):
                for rows in blocks[share]:
                    running.append(start(rows))
                    if len(running) > 1:
                        results.append(collect(*running.pop(0)))
            return [*results, collect(*running.pop())]

        threads = max(min(self.threads, len(blocks) * size // _ROWS_PER_THREAD), 1)
        shares = spans(len(blocks), -(-len(blocks) // threads))
        return [result for share in each(run_share, shares, threads) for result in share]


@functools.cache
def _cpu() -> Any:
    return jax.devices("cpu")[0]
