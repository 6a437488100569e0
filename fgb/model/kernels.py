"""CUDA kernels that predict, one row to a thread. XLA would write each step of a search to memory."""

from cupyx import jit
from numpy import float64, int32, int64, uint8, uint16, uint32

from fgb.arrays import Array
from fgb.cuda.compiling import rawkernel
from fgb.model.bins import N_CODES
from fgb.model.device import N_FAVOURITES

THREADS = 256
TILE = 8  # features that a block reads at a time


@rawkernel()
def encode(n_rows: int, values: Array, heaps: Array, codes: Array) -> None:
    """A feature's heap has its middle edge at 1, and below and above edge `k` at `2k` and `2k + 1`."""
    thread, first_row = int32(jit.threadIdx.x), int64(jit.blockIdx.x) * THREADS
    first, n_features = int32(jit.blockIdx.y) * TILE, int32(len(heaps) // N_CODES)
    # Neighbouring threads read neighbouring features, and then search for neighbouring rows.
    tile = jit.shared_memory(float64, THREADS * (TILE + 1))
    for turn in range(TILE):
        line, column = int32(uint32(turn * THREADS + thread) // TILE), thread & (TILE - 1)
        row, feature = min(first_row + line, n_rows - 1), min(first + column, n_features - 1)
        tile[line * (TILE + 1) + column] = float64(values[row * n_features + feature])
    jit.syncthreads()

    if first_row + thread < n_rows:
        for feature in range(first, min(first + TILE, n_features)):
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
    favourites: Array,
    roots: Array,
    children: Array,
    moved: Array,
    values: Array,
    scores: Array,
) -> None:
    """Add the trees, with the fields of `device._Nodes`, to `scores`."""
    thread = int32(jit.threadIdx.x)
    row = int64(jit.blockIdx.x) * THREADS + thread
    kept = jit.shared_memory(uint16, N_FAVOURITES * THREADS)  # Each thread reads only its own.
    if row < n_rows:
        for slot in range(N_FAVOURITES):
            kept[slot * THREADS + thread] = uint16(codes[favourites[slot] * n_rows + row])
        score = scores[row]
        for tree in range(n_trees[0]):
            link = roots[tree]
            for _ in range(height):
                node, slot = int32(link), int32(link >> 32)
                if slot < N_FAVOURITES:
                    code = int32(kept[slot * THREADS + thread])
                else:
                    code = int32(codes[int64(slot - N_FAVOURITES) * n_rows + row])
                moves = int32(moved[8 * node + (code >> 5)] >> uint32(code & 31)) & 1
                link = children[2 * node + moves]
            score += values[int32(link)]
        scores[row] = score
