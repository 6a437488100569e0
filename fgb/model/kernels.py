"""CUDA kernels that predict, one row to a thread. XLA would store every step of their searches."""

from cupyx import jit
from numpy import float64, int32, int64, uint8, uint32

from fgb.arrays import Array
from fgb.cuda.compiling import rawkernel
from fgb.model.bins import N_CODES

THREADS = 256
TILE = 8  # features that a block reads at a time


@rawkernel()
def encode(
    n_rows: int, width: int, values: Array, columns: Array, heaps: Array, codes: Array
) -> None:
    """Bin some `columns`. A heap has the middle edge at 1, and after `k` comes `2k` or `2k + 1`."""
    thread, first_row = int32(jit.threadIdx.x), int64(jit.blockIdx.x) * THREADS
    first, n_columns = int32(jit.blockIdx.y) * TILE, int32(len(columns))
    # Neighbouring threads read neighbouring columns, and then search for neighbouring rows.
    tile = jit.shared_memory(float64, THREADS * (TILE + 1))
    place = thread & (TILE - 1)
    column = columns[min(first + place, n_columns - 1)]
    for turn in range(TILE):
        line = int32(uint32(turn * THREADS + thread) // TILE)
        row = min(first_row + line, n_rows - 1)
        tile[line * (TILE + 1) + place] = float64(values[row * width + column])
    jit.syncthreads()

    if first_row + thread < n_rows:
        for feature in range(first, min(first + TILE, n_columns)):
            value, edge = tile[thread * (TILE + 1) + feature - first], 1
            for _ in range(8):
                edge = 2 * edge + int32(value > heaps[feature * N_CODES + edge])
            code = edge - N_CODES + int32(value == value)
            codes[feature * int64(n_rows) + first_row + thread] = uint8(code)


@rawkernel()
def add_trees(
    n_rows: int,
    height: int,
    codes: Array,
    n_trees: Array,
    roots: Array,
    children: Array,
    moved: Array,
    values: Array,
    scores: Array,
) -> None:
    """Add the trees, with the fields and links of `device._Nodes`, to `scores`."""
    row = int64(jit.blockIdx.x) * THREADS + int32(jit.threadIdx.x)
    if row < n_rows:
        score = scores[row]
        for tree in range(n_trees[0]):
            link = roots[tree]
            for _ in range(height):
                node, test = int32(link), int32(link >> 32)
                code = int32(codes[int64(test >> 16) * n_rows + row])
                moves = int32(((code - test) & 255) < ((test >> 8) & 255))
                if test & 0xFF00 == 0:
                    moves = int32(moved[8 * node + (code >> 5)] >> uint32(code & 31)) & 1
                link = children[2 * node + moves]
            score += values[int32(link)]
        scores[row] = score
