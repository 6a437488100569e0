"""Run the bodies of the CUDA kernels on the CPU.

Each thread is a generator that pauses at `syncthreads`. Between two barriers the threads of a block
run one after another in a shuffled order, so a missing barrier shows. Shared memory starts as junk,
and an index out of bounds raises.
"""

import ast
import functools
import inspect
from types import SimpleNamespace

import numpy as np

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
        if "device" not in ast.unparse(node.decorator_list[0]):
            node.body.append(ast.Expr(ast.YieldFrom(ast.Tuple([], ast.Load()))))
        node.decorator_list = []
        return self.generic_visit(node)

    def visit_Call(self, node):
        if ast.unparse(node) == "jit.syncthreads()":
            return ast.Yield(ast.Constant(node.lineno))
        return self.generic_visit(node)


@functools.cache
def compile_functions(source, path):
    module = PauseAtBarriers().visit(ast.parse(source))
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    return compile(ast.fix_missing_locations(module), path, "exec")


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


def enqueue(kernel, grid, n_threads, _, scalars, buffers, edit=str):
    """A stand-in for `launching.enqueue`. `edit` changes the text of the kernel's module."""
    module, rng = inspect.getmodule(kernel.__wrapped__), np.random.default_rng(0)
    jit = SimpleNamespace(
        threadIdx=SimpleNamespace(), gridDim=SimpleNamespace(x=grid[0]), atomic_add=atomic_add
    )
    scope = vars(module) | {"jit": jit}
    exec(compile_functions(edit(inspect.getsource(module)), module.__file__), scope)
    arguments = *map(np.int32, scalars), *(Memory(np.asarray(b).ravel()) for b in buffers)
    with np.errstate(over="ignore"):  # Integers wrap around.
        for x, y in rng.permutation(list(np.ndindex(grid))).tolist():
            jit.blockIdx = SimpleNamespace(x=x, y=y)
            run_block(scope[kernel.__name__], jit, n_threads, arguments, rng)
