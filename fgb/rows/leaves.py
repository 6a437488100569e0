"""Kernels that move values between rows and their leaves."""

from collections.abc import Sequence

import numpy as np

from fgb.arrays import Array
from fgb.cpu.kernels import kernel
from fgb.rows.protocol import Tally

# Neighbouring rows add to different copies of a leaf's sums, or each would wait for the last.
_COPIES = 4
_LOW, _HIGH, _COUNT, _SUMS = range(4)


def tally_block(leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Array:
    """A table of one block's statistics, for `merge_tallies`."""
    cells = np.empty((n_leaves, _COPIES, _SUMS + len(terms)))
    table = np.empty((_SUMS + len(terms), n_leaves))
    _tally(leaf, terms, ranged, cells.ravel(), table)
    return table


def merge_tallies(tables: Sequence[Array]) -> Tally:
    """Add up blocks in their order, so that the number of threads changes nothing."""
    total = tables[0]
    for table in tables[1:]:
        np.minimum(total[_LOW], table[_LOW], out=total[_LOW])
        np.maximum(total[_HIGH], table[_HIGH], out=total[_HIGH])
        total[_COUNT:] += table[_COUNT:]
    return Tally(total[_COUNT], tuple(total[_SUMS:]), total[_LOW], total[_HIGH])


@kernel
def _tally(leaf: Array, terms: Array, ranged: Array, cells: Array, table: Array) -> None:
    width = _SUMS + len(terms)
    cells[:] = 0.0
    cells[_LOW::width] = np.inf
    cells[_HIGH::width] = -np.inf
    for row in range(len(leaf)):
        cell = cells[(np.int64(leaf[row]) * _COPIES + row % _COPIES) * width :]
        value = ranged[row]
        if value < cell[_LOW]:
            cell[_LOW] = value
        if value > cell[_HIGH]:
            cell[_HIGH] = value
        cell[_COUNT] += 1.0
        for k in range(len(terms)):
            cell[_SUMS + k] += terms[k][row]

    table[:] = 0.0
    table[_LOW] = np.inf
    table[_HIGH] = -np.inf
    for copy in range(table.shape[1] * _COPIES):
        cell, own = cells[copy * width :], table[:, copy // _COPIES]
        own[_LOW] = min(own[_LOW], cell[_LOW])
        own[_HIGH] = max(own[_HIGH], cell[_HIGH])
        for k in range(_COUNT, width):
            own[k] += cell[k]


@kernel
def gather(values: Array, index: Array, out: Array) -> None:
    """`out[:] = values[index]` for unsigned indices, at a third of NumPy's cost."""
    for row in range(len(index)):
        out[row] = values[index[row]]


@kernel
def list_rows(leaf: Array, wanted: Array, out: Array) -> int:
    """Write the rows of the wanted leaves to the front of `out`; return how many there are."""
    count = np.uint64(0)
    for row in range(len(leaf)):
        out[count] = row
        count += np.uint64(wanted[leaf[row]])
    return int(count)
