"""The CUDA kernels, without a GPU: emulated, compiled by NVRTC, and lowered inside the round."""

import inspect
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import fgb
from fgb.arrays import float64
from fgb.boosting.drivers import CHUNK, scan_chunk
from fgb.learners import Trees
from fgb.learners.trees.xla import cuda, engine
from fgb.learners.trees.xla.histograms import Scatters
from tests.gpu.passes import assert_passes_match_numpy
from tests.samples import labels_for, logistic, wavy

cupy = pytest.importorskip("cupy")

from fgb.learners.trees.xla import kernels  # noqa: E402
from tests.gpu.emulator import launcher  # noqa: E402


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_scatters_sum_as_numpy_does():
    assert_passes_match_numpy(Scatters, n_rows=70_001, n_features=5, n_nodes=4)


def test_emulated_kernels_sum_as_numpy_does(monkeypatch, on_cpu):
    monkeypatch.setattr(cuda, "launch", launcher())
    monkeypatch.setattr(cuda, "_SHORTEST_RUN", 800)
    assert_passes_match_numpy(cuda.Kernels.of, kernels.ROUTE_ROWS + 77, n_features=19, n_nodes=4)


@pytest.mark.parametrize("barrier", range(6))
def test_the_emulator_misses_no_dropped_barrier(monkeypatch, on_cpu, barrier):
    pieces = inspect.getsource(kernels).split("jit.syncthreads()")
    assert len(pieces) == 7
    check = partial(assert_passes_match_numpy, cuda.Kernels.of, 300, n_features=2, n_nodes=1)
    monkeypatch.setattr(cuda, "launch", launcher())
    check()
    pieces[barrier : barrier + 2] = ["pass".join(pieces[barrier : barrier + 2])]
    monkeypatch.setattr(cuda, "launch", launcher("jit.syncthreads()".join(pieces)))
    with pytest.raises((AssertionError, jax.errors.JaxRuntimeError)):
        check()


def test_emulated_kernels_grow_the_trees_of_the_numba_engine(monkeypatch, on_cpu):
    monkeypatch.setattr(cuda, "launch", launcher())
    monkeypatch.setattr(engine, "fastest_histograms", lambda codes, _: cuda.Kernels.of(codes))
    X, y = wavy(600)
    y[0] = 1e9  # The other rows must be rounded again.

    def fit(name):
        learner = Trees(max_depth=3, min_samples_leaf=1, l2=0, engine=name)
        return fgb.FGBRegressor(learner=learner, n_estimators=1, device="cpu").fit(X, y).model_

    (emulated,), (expected,) = fit("xla").trees, fit("numba").trees
    assert len(expected.leaf) >= 3
    for column, other in zip(emulated[:3], expected[:3], strict=True):
        np.testing.assert_array_equal(column, other)


def test_the_round_lowers_for_cuda_with_kernels_that_nvrtc_compiles(monkeypatch):
    launches, launch = {}, cuda.launch

    def record(kernel, *, scalars=(), reads, updates, writes=(), **sizes):
        dtypes = [array.dtype for array in (*reads, updates)] + [np.dtype(t) for _, t in writes]
        launches.setdefault(kernel, set()).add((len(scalars), *dtypes))
        return launch(kernel, scalars=scalars, reads=reads, updates=updates, writes=writes, **sizes)

    monkeypatch.setattr(cuda, "launch", record)
    monkeypatch.setattr(engine, "fastest_histograms", lambda codes, _: cuda.Kernels.of(codes))
    X, signal = wavy(600)
    y = labels_for(logistic, signal)
    booster = fgb.Booster(logistic, learner=Trees(max_depth=2, engine="xla"))
    state = booster.init(X, y, X_val=X[:50], y_val=y[:50])
    with float64():
        settings = np.ones(CHUNK), np.arange(CHUNK), 1
        traced = scan_chunk.trace(state.placement.method, state.problem, state.carry, *settings)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()

    assert "xla_buffer_python_gpu_callback" in text
    assert set(launches) == {kernels.route, kernels.sum_rows}
    for kernel, ((n_scalars, *dtypes),) in launches.items():
        assert compile_for_hopper(kernel, n_scalars, dtypes).startswith(b"\x7fELF")


def compile_for_hopper(kernel, n_scalars, dtypes):
    """CuPy has no public way to compile without a card, so this borrows its transpiler."""
    from cuda.core import Program, ProgramOptions
    from cuda.pathfinder import find_nvidia_header_directory
    from cupyx.jit import _compile, _cuda_types

    types = [_cuda_types.int32] * n_scalars + [_cuda_types.CArray(t, 1, True, True) for t in dtypes]
    qualifiers = ['extern "C"', "__global__"]
    code = _compile.transpile(kernel.__wrapped__, qualifiers, "cuda", types, _cuda_types.void).code
    headers = Path(cupy.__file__).parent / "_core" / "include"
    folders = [headers, *(headers / "cupy" / "_cccl").iterdir()]
    options = ProgramOptions(
        arch="sm_90",
        std="c++17",
        include_path=[*map(str, folders), find_nvidia_header_directory("cudart")],
        define_macro="CUPY_JIT_MODE",
        device_as_default_execution_space=True,
    )
    return Program(f"#include <cupy/carray.cuh>\n{code}", "c++", options).compile("cubin").code
