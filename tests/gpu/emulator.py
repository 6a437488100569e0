"""Run the bodies of the CUDA kernels on the CPU.

Each thread is a generator that pauses at `syncthreads`. Between two barriers the threads of a block
run one after another in a shuffled order, so a missing barrier shows. New memory holds junk, and an
index out of bounds raises.
"""

import ast
import functools
import inspect
from types import SimpleNamespace

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fgb.learners.trees.xla import kernels

JUNK = 12_345


class Memory:
    """A flat array that refuses negative indices too."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        assert index >= 0
        return self.array[index]

    def __setitem__(self, index, value):
        assert index >= 0
        self.array[index] = value


def atomic_add(memory, index, value):
    old = memory[index]
    memory[index] = old + value
    return old


class PauseAtBarriers(ast.NodeTransformer):
    def visit_FunctionDef(self, node):
        node.decorator_list = []
        return self.generic_visit(node)

    def visit_Call(self, node):
        if ast.unparse(node) == "jit.syncthreads()":
            return ast.Yield(ast.Constant(node.lineno))
        return self.generic_visit(node)


@functools.cache
def compile_functions(source):
    module = PauseAtBarriers().visit(ast.parse(source))
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    return compile(ast.fix_missing_locations(module), kernels.__file__, "exec")


def run_block(function, jit, n_threads, arguments, rng):
    shared = {}

    def shared_memory(dtype, size):
        line = inspect.currentframe().f_back.f_lineno
        if line not in shared:
            shared[line] = Memory(np.full(size, JUNK, dtype))
        return shared[line]

    jit.shared_memory = shared_memory
    threads = [function(*arguments) for _ in range(n_threads)]
    while True:
        barriers = set()
        for jit.threadIdx.x in rng.permutation(n_threads).tolist():
            barriers.add(next(threads[jit.threadIdx.x], None))
        assert len(barriers) == 1, "the threads of a block wait at different barriers"
        if barriers == {None}:
            return


def run_grid(source, name, grid, n_threads, arguments):
    jit = SimpleNamespace(
        threadIdx=SimpleNamespace(), gridDim=SimpleNamespace(x=grid[0]), atomic_add=atomic_add
    )
    scope, rng = vars(kernels) | {"jit": jit}, np.random.default_rng(0)
    exec(compile_functions(source), scope)
    for x, y in rng.permutation(list(np.ndindex(grid))).tolist():
        jit.blockIdx = SimpleNamespace(x=x, y=y)
        run_block(scope[name], jit, n_threads, arguments, rng)


def launcher(source=None):
    """A stand-in for `cuda.launch`. `source` replaces the text of the kernels' module."""
    source = source or inspect.getsource(kernels)

    def launch(kernel, *, grid, threads, scalars=(), reads, updates, writes=()):
        def run(_, results, *inputs):
            arrays = [np.asarray(buffer).ravel() for buffer in (*inputs[:-1], *results)]
            for new in arrays[len(inputs) :]:
                new[:] = JUNK
            arguments = (*map(np.int32, scalars), *map(Memory, arrays))
            run_grid(source, kernel.__name__, grid, threads, arguments)

        shapes = [jax.ShapeDtypeStruct(*one) for one in [(updates.shape, updates.dtype), *writes]]
        return buffer_callback(run, shapes, input_output_aliases={len(reads): 0})(*reads, updates)

    return launch
