"""The two CUDA kernels, in the subset of Python that CuPy compiles. Arrays arrive flat.

`route` takes rows to their children and lists those of the wanted children, node by node.
`sum_rows` adds the listed rows to histograms in shared memory. The list is cut into *runs* of equal
length, one for each block of threads, and every node starts a new run.
"""

import warnings
from collections.abc import Callable
from typing import Any

from cupyx import jit
from numpy import int32, int64, uint16, uint32

from fgb.arrays import Array
from fgb.model.bins import N_CODES

MAX_NODES = 2048  # on a level that is routed
ROUTE_THREADS = 512
ROUTE_ROWS = 4 * ROUTE_THREADS  # for each block

# A block sums three fields for a group of features, which fills the 48 KB that it can have:
# first a line for each code with the group's residuals and weights, then one with its counts.
GROUP = 16
COLUMNS = 3 * GROUP
COUNTS = 2 * GROUP * N_CODES
STRETCH = 32  # codes that one thread accumulates
SUM_THREADS = COLUMNS * N_CODES // STRETCH


def _rawkernel(*, device: bool = False) -> Callable[[Callable[..., Any]], Any]:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(device=device)


@_rawkernel()
def route(
    codes: Array,
    node: Array,
    feature: Array,
    moved: Array,
    side: Array,
    cursor: Array,
    child: Array,
    listed: Array,
) -> None:
    """Write each row's `child`; append those on the wanted `side` to `listed` at their `cursor`."""
    thread, first = int32(jit.threadIdx.x), int32(jit.blockIdx.x) * ROUTE_ROWS
    n_nodes, n_rows = int32(len(feature)), int32(min(len(node) - first, ROUTE_ROWS))
    places = jit.shared_memory(int32, MAX_NODES)
    tickets = jit.shared_memory(int32, ROUTE_ROWS)
    for k in range(thread, n_nodes, ROUTE_THREADS):
        places[k] = 0
    jit.syncthreads()

    for k in range(thread, n_rows, ROUTE_THREADS):
        parent = int32(node[first + k])
        code = int32(codes[int64(feature[parent]) * len(node) + first + k])
        moves = (int32(moved[parent * (N_CODES // 8) + (code >> 3)]) >> (code & 7)) & 1
        child[first + k] = uint16(parent + moves * n_nodes)
        tickets[k] = -1
        if moves == side[parent]:
            tickets[k] = jit.atomic_add(places, parent, 1) * MAX_NODES + parent
    jit.syncthreads()

    # The block claims room for all its rows of a node at once, so few threads meet at a cursor.
    for k in range(thread, n_nodes, ROUTE_THREADS):
        if places[k] > 0:
            places[k] = jit.atomic_add(cursor, k, places[k])
    jit.syncthreads()

    for k in range(thread, n_rows, ROUTE_THREADS):
        if tickets[k] >= 0:
            ticket = uint32(tickets[k])
            listed[places[ticket & (MAX_NODES - 1)] + int32(ticket // MAX_NODES)] = first + k


@_rawkernel(device=True)
def _load_row(words: Array, pairs: Array, listed: Array, position: int) -> tuple[int, int]:
    """This thread's four codes of a listed row, and the row's pair."""
    row = listed[position] if len(listed) > 1 else position
    group = int64(row) * int64(jit.gridDim.x) + int64(jit.blockIdx.x)
    return words[group * (GROUP // 4) + int64(jit.threadIdx.x & 3)], pairs[row]


@_rawkernel(device=True)
def _add_row(cells: Array, word: int, pair: int) -> None:
    """Add a row to four features' cells.

    A warp holds eight rows. Each takes the features in its own order, and half of them take the
    weight before the residual, so that the warp's 32 additions fall in 32 different banks.
    """
    thread = int32(jit.threadIdx.x)
    residual, weight, swap = int32(pair >> 32), int32(pair), thread & GROUP
    first, second = (weight if swap else residual), (residual if swap else weight)
    for turn in range(4):
        byte = ((thread >> 2) + turn) & 3
        code, feature = int32((word >> uint32(8 * byte)) & 255), 4 * (thread & 3) + byte
        cell = code * (2 * GROUP) + swap + feature
        jit.atomic_add(cells, cell, first)
        jit.atomic_add(cells, cell ^ GROUP, second)
        jit.atomic_add(cells, COUNTS + code * GROUP + feature, 1)


@_rawkernel(device=True)
def _owner(starts: Array, position: int) -> int:
    """The last node that starts at or before `position`. The number of nodes is a power of two."""
    node, stride = 0, int32(len(starts) >> 1)
    while stride > 0:
        if starts[node + stride] <= position:
            node += stride
        stride >>= 1
    return node


@_rawkernel()
def sum_rows(
    run: int, words: Array, pairs: Array, listed: Array, starts: Array, sizes: Array, out: Array
) -> None:
    """Add run `blockIdx.y` to its node's cumulative histograms for the group `blockIdx.x`.

    `words` has the codes row by row, four to a word. A list of one entry stands for all the rows.
    """
    thread, begin = int32(jit.threadIdx.x), int32(jit.blockIdx.y) * run
    node = _owner(starts, begin)
    end = min(begin + run, starts[node] + sizes[node])
    if begin >= end:
        return
    cells = jit.shared_memory(int32, COLUMNS * N_CODES)
    for k in range(STRETCH):
        cells[k * SUM_THREADS + thread] = 0
    jit.syncthreads()

    # Four threads share a row. Each loads two rows before it adds either, to overlap the waits.
    for position in range(begin + (thread >> 2), end, SUM_THREADS // 2):
        later = position + SUM_THREADS // 4
        word, pair = _load_row(words, pairs, listed, position)
        later_word, later_pair = _load_row(words, pairs, listed, min(later, end - 1))
        _add_row(cells, word, pair)
        if later < end:
            _add_row(cells, later_word, later_pair)
    jit.syncthreads()

    column, first_code = thread % COLUMNS, thread // COLUMNS * STRETCH
    top = column if column < 2 * GROUP else COUNTS + column - 2 * GROUP
    line = 2 * GROUP if column < 2 * GROUP else GROUP
    total = 0
    for k in range(STRETCH):
        total += cells[top + (first_code + k) * line]
        cells[top + (first_code + k) * line] = total
    jit.syncthreads()

    total = 0
    for code in range(STRETCH - 1, first_code, STRETCH):
        total += cells[top + code * line]
    n_features = int64(jit.gridDim.x) * GROUP
    feature = int32(jit.blockIdx.x) * GROUP + column % GROUP
    target = ((column // GROUP * len(starts) + node) * N_CODES + first_code) * n_features + feature
    for k in range(STRETCH):
        jit.atomic_add(out, target + k * n_features, total + cells[top + (first_code + k) * line])
