"""Run the CUDA kernels from inside an XLA program, where CuPy and the card allow it."""

import functools
import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.learners.trees.xla.histograms import Histograms, Scatters, Wanted
from fgb.learners.trees.xla.levels import Level
from fgb.model.bins import N_CODES

_MAX_ROWS = 2**29  # Positions in the list of rows, gaps included, are int32.
_BLOCKS = 528  # About as many as a large card runs at once.
_SHORTEST_RUN = 2048  # rows; a shorter one costs less than adding its histograms to the total


def fastest_histograms(codes: Array, depth: int) -> Histograms:
    """The kernels if they can grow these trees on the device that holds `codes`; else scatters."""
    if (
        codes.device.platform == "gpu"
        and _can_launch(codes.device)
        and 2 ** (depth - 1) <= _kernels().MAX_NODES
        and codes.shape[1] <= _MAX_ROWS
    ):
        return Kernels.of(codes)
    return Scatters(codes)


class Kernels(NamedTuple):
    """`Histograms` for NVIDIA cards."""

    codes: Array
    words: Array  # uint32 (rows, features // 4): the codes again, padded to whole groups

    @classmethod
    def of(cls, codes: Array) -> Self:
        return cls(codes, _as_words(codes))

    def of_root(self, pairs: Array) -> Array:
        zero, size = jnp.zeros(1, np.int32), jnp.full(1, len(pairs), np.int32)
        run = self._run_length(len(pairs))
        return self._sum(pairs, zero, zero, size, run, -(-len(pairs) // run))

    def of_children(
        self, pairs: Array, node: Array, level: Level, wanted: Wanted, most_rows: int
    ) -> tuple[Array, Array]:
        kernels, run, n_nodes = _kernels(), self._run_length(most_rows), len(wanted.size)
        n_runs = most_rows // run + n_nodes
        # One small product: XLA would make several launches of a cumulative sum.
        earlier = jnp.tri(n_nodes, k=-1, dtype=np.int32)
        starts = (earlier * ((wanted.size + run - 1) // run * run)[None]).sum(1, np.int32)
        _, child, listed = launch(
            kernels.route,
            grid=(-(-len(node) // kernels.ROUTE_ROWS), 1),
            threads=kernels.ROUTE_THREADS,
            reads=[self.codes, node, level.feature, level.moved, wanted.side],
            updates=starts,
            writes=[(node.shape, np.uint16), ((n_runs * run,), np.int32)],
        )
        return child, self._sum(pairs, listed, starts, wanted.size, run, n_runs)

    @property
    def _n_groups(self) -> int:
        return 4 * self.words.shape[1] // _kernels().GROUP

    def _run_length(self, n_rows: int) -> int:
        length = max(n_rows // max(_BLOCKS // self._n_groups, 1), _SHORTEST_RUN)
        return length + -length % 8

    def _sum(
        self, pairs: Array, listed: Array, starts: Array, sizes: Array, run: int, n_runs: int
    ) -> Array:
        (histograms,) = launch(
            _kernels().sum_rows,
            grid=(self._n_groups, n_runs),
            threads=_kernels().SUM_THREADS,
            scalars=[run],
            reads=[self.words, pairs, listed, starts, sizes],
            updates=jnp.zeros((3, len(sizes), N_CODES, 4 * self.words.shape[1]), np.int32),
        )
        return histograms


def launch(
    kernel: Any,
    *,
    grid: tuple[int, int],
    threads: int,
    scalars: Sequence[int] = (),
    reads: Sequence[Array],
    updates: Array,
    writes: Sequence[tuple[tuple[int, ...], Any]] = (),
) -> list[Array]:
    """Run `kernel(*scalars, *reads, updates, *writes)` on XLA's stream; return what it changed.

    `writes` gives the shapes and types of new arrays, which start with arbitrary contents.
    """
    import cupy
    from jax.experimental.buffer_callback import buffer_callback

    # XLA records this call in a CUDA graph and replays it, so it must not allocate or wait.
    def enqueue(context: Any, results: list[Any], *arguments: Any) -> None:
        with cupy.cuda.Stream.from_external(_Stream(context.stream)):
            arrays = [cupy.asarray(buffer).ravel() for buffer in (*arguments[:-1], *results)]
            kernel(grid, (threads,), (*map(np.int32, scalars), *arrays))

    results = [jax.ShapeDtypeStruct(*result) for result in [(updates.shape, updates.dtype), *writes]]
    return buffer_callback(
        enqueue, results, input_output_aliases={len(reads): 0}, command_buffer_compatible=True
    )(*reads, updates)


class _Stream(NamedTuple):
    """A raw handle under the CUDA stream protocol."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _kernels() -> ModuleType:
    """CuPy is optional, and slow to import."""
    return importlib.import_module("fgb.learners.trees.xla.kernels")


@jax.jit
def _as_words(codes: Array) -> Array:
    padded = jnp.pad(codes, [(0, -len(codes) % _kernels().GROUP), (0, 0)])
    return lax.bitcast_convert_type(padded.T.reshape(codes.shape[1], -1, 4), np.uint32)


@functools.cache
def _can_launch(device: Any) -> bool:
    """Try both kernels on three rows, and warn once if they cannot be used."""

    @jax.jit
    def count_moved(codes: Array) -> Array:
        level = Level.idle(1)._replace(moved=jnp.full((1, N_CODES // 8), 0b10, np.uint8))
        wanted = Wanted(jnp.ones(1, np.int32), jnp.full(1, 2, np.int32))
        pairs, node = jnp.zeros(3, np.int64), jnp.zeros(3, np.uint16)
        return Kernels.of(codes).of_children(pairs, node, level, wanted, 3)[1][2, 0, -1, 0]

    try:
        if int(count_moved(jax.device_put(np.array([[1, 2, 1]], np.uint8), device))) == 2:
            return True
        cause = "they gave a wrong sum"
    except Exception as error:  # The driver, NVRTC, CuPy and JAX each have errors of their own.
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"fgb cannot use its CUDA kernels ({cause}). It will grow the same trees in plain JAX, "
        'which is slower. On an NVIDIA card, `pip install "fgb[gpu]"` adds what they need.',
        stacklevel=2,
    )
    return False
