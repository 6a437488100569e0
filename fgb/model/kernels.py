"""CUDA kernels that predict, one row to a thread. XLA would write each step of a search to memory."""

from cupyx import jit
from numpy import float64, int32, int64, uint8, uint32

from fgb.arrays import Array
from fgb.cuda.compiling import rawkernel
from fgb.model.bins import N_CODES

THREADS = 256


@rawkernel()
def encode(n_rows: int, values: Array, edges: Array, codes: Array) -> None:
    row, n_features = int64(jit.blockIdx.x) * THREADS + jit.threadIdx.x, len(edges) // N_CODES
    if row < n_rows:
        for feature in range(n_features):
            value, first = float64(values[row * n_features + feature]), int32(feature) * N_CODES
            below = 0
            for level in range(8):
                if value > edges[first + below + (128 >> level) - 1]:
                    below += 128 >> level
            codes[feature * int64(n_rows) + row] = uint8(below + int32(value == value))


@rawkernel()
def add_trees(
    height: int,
    codes: Array,
    n_trees: Array,
    roots: Array,
    children: Array,
    moved: Array,
    values: Array,
    scores: Array,
) -> None:
    row = int64(jit.blockIdx.x) * THREADS + jit.threadIdx.x
    if row < len(scores):
        score = scores[row]
        for tree in range(n_trees[0]):
            link = roots[tree]
            for _ in range(height):
                node, code = int32(link), int32(codes[(link >> 32) * len(scores) + row])
                moves = int32(moved[8 * node + (code >> 5)] >> uint32(code & 31)) & 1
                link = children[2 * node + moves]
            score += values[int32(link)]
        scores[row] = score
