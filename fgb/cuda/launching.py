"""The one place that joins XLA to CuPy, through interfaces that both call experimental."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fgb.arrays import Array

# For `jit`: record a whole program as one CUDA graph. Otherwise the GPU waits for the host at each
# launch of a kernel and at each test of a loop.
AS_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}


def launch(
    kernel: Any,
    *,
    grid: tuple[int, int],
    threads: int,
    scalars: Sequence[int] = (),
    reads: Sequence[Array] = (),
    updates: Sequence[Array] = (),
    writes: Sequence[tuple[tuple[int, ...], Any]] = (),
) -> list[Array]:
    """Run `kernel(*scalars, *reads, *updates, *writes)`, and return the last two groups.

    `writes` gives the shapes and types of new arrays, which start with arbitrary contents.
    """
    from jax.experimental.buffer_callback import buffer_callback

    def callback(context: Any, results: list[Any], *inputs: Any) -> None:
        enqueue(kernel, grid, threads, context, scalars, [*inputs[: len(reads)], *results])

    shapes = [*((array.shape, array.dtype) for array in updates), *writes]
    return buffer_callback(
        callback,
        [jax.ShapeDtypeStruct(*shape) for shape in shapes],
        input_output_aliases={len(reads) + k: k for k in range(len(updates))},
        command_buffer_compatible=True,
    )(*reads, *updates)


def enqueue(
    kernel: Any,
    grid: tuple[int, int],
    threads: int,
    context: Any,
    scalars: Sequence[int],
    buffers: Sequence[Any],
) -> None:
    """XLA records this call in a CUDA graph and replays it, so it must not allocate or wait."""
    import cupy

    with cupy.cuda.Stream.from_external(_Stream(context.stream)):
        arrays = [cupy.asarray(buffer).ravel() for buffer in buffers]
        kernel(grid, (threads,), (*map(np.int32, scalars), *arrays))


def download(array: Array) -> Array:
    """A NumPy copy of a JAX array on a card that `can_launch`, at a third of `np.array`'s cost."""
    import cupy

    with cupy.cuda.Device(array.device.local_hardware_id):
        return cupy.from_dlpack(array.block_until_ready()).get()


class _Stream(NamedTuple):
    """A raw handle under the CUDA stream protocol."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.cache
def can_launch(device: Any) -> bool:
    """Whether a trial kernel runs on this JAX device. A GPU that fails is reported, once."""
    if device.platform != "gpu":
        return False
    try:
        from fgb.cuda.compiling import count_threads

        trial = jax.jit(lambda n: launch(count_threads, grid=(2, 1), threads=512, updates=[n])[0])
        if np.asarray(trial(jax.device_put(np.zeros(1, np.int32), device))).item() == 1024:
            return True
        cause = "a trial gave a wrong sum"
    except Exception as error:  # The driver, NVRTC, CuPy and JAX each have errors of their own.
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(
        f"fgb cannot use its CUDA kernels ({cause}). Plain JAX will give the same results, more "
        'slowly. On an NVIDIA card, `pip install "fgb[gpu]"` adds what the kernels need.',
        stacklevel=2,
    )
    return False
