"""Trees as data, and how rows find their leaves."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fgb.arrays import Array, Floats
from fgb.cpu.kernels import inlined, kernel
from fgb.cpu.vectors import BLOCK, MOVE, sweep
from fgb.model.bins import N_CODES

__all__ = ["BLOCK", "Forest", "Routes", "Tree", "find_leaves", "is_moved", "plan_routes"]

_MOST_SWEPT_SPLITS = 255  # Leaves fit a byte.
_MOST_MOVES = 768  # A longer sweep is slower than a walk.
_SHORTEST_SWEEP = 24  # rows
_GROUP = 8  # trees whose values are added in one pass


class Tree(NamedTuple):
    """Splits in the order in which they apply; every array has one entry a split.

    All rows start in leaf 0. Split `s` takes the rows of `leaf[s]` whose code for `feature[s]` is
    in the set `moved[s]` to a new leaf, `s + 1`. A set of codes expresses a threshold, a group of
    categories and the side for missing values alike.
    """

    leaf: Array  # int32
    feature: Array  # int32
    moved: Array  # uint8 (splits, N_CODES // 8); bit `c % 8` of byte `c // 8` is code `c`
    gain: Array  # float64; the fall in the weighted squared error of the tree's targets

    def __call__(self, codes: Array) -> Array:
        """The leaf of each row of `codes` (features, rows), as uint16."""
        routes = Routes.allocate(self, np.array([0, len(self.leaf)]))
        plan_routes(routes)
        out = np.empty(codes.shape[1], np.uint16)
        find_leaves(
            routes, np.ascontiguousarray(codes), 0, len(out), np.empty(BLOCK, np.uint8), out
        )
        return out


class Routes(NamedTuple):
    """Consecutive trees, each prepared for two ways of finding leaves.

    A *sweep* tests every row of a block against every move, 64 rows to an instruction. A *walk*
    follows each row down the tree, which is quicker for large trees and for very few rows.
    """

    splits: Tree  # of all the trees, concatenated
    first: Array  # (trees + 1,) where each tree's splits begin
    moves: Array  # MOVE; a tree that can only be walked has none
    first_move: Array  # (trees + 1,)
    nodes: Array  # (splits + leaves, 3): two children and the height; a leaf is its own child
    below: Array  # (leaves,) scratch for planning

    @classmethod
    def allocate(cls, splits: Tree, first: Array) -> Self:
        """Routes for `plan_routes` to fill in."""
        n_trees, n_leaves = len(first) - 1, len(splits.leaf) + len(first) - 1
        return cls(
            splits,
            first,
            moves=np.empty(min(n_trees * _MOST_MOVES, len(splits.leaf) * N_CODES // 2), MOVE),
            first_move=np.zeros(n_trees + 1, np.int64),
            nodes=np.empty((len(splits.leaf) + n_leaves, 3), np.uint32),
            below=np.empty(n_leaves, np.uint32),
        )


class Forest(NamedTuple):
    """A sum of trees with a value in each leaf."""

    routes: Routes
    values: Floats  # (leaves of all the trees, outputs), output by output in memory

    @classmethod
    def of(cls, trees: Sequence[Tree], values: Sequence[Floats]) -> Self:
        sizes = [len(tree.leaf) for tree in trees]
        splits = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        leaves = [own[: size + 1] for own, size in zip(values, sizes, strict=True)]
        routes = Routes.allocate(splits, np.cumsum([0, *sizes]))
        plan_routes(routes)
        stacked = np.concatenate(leaves).reshape(len(splits.leaf) + len(trees), -1)
        return cls(routes, np.asfortranarray(stacked))

    def add_to(self, scores: Floats, codes: Array) -> None:
        """Add the trees to `scores` one by one, which rounds as training did."""
        if _SHORTEST_SWEEP <= len(scores) < BLOCK:
            codes = np.hstack([codes, np.zeros((len(codes), BLOCK - len(scores)), np.uint8)])
        scratch, leaf = np.empty(BLOCK, np.uint8), np.empty(_GROUP * BLOCK, np.uint32)
        by_output = scores.reshape(len(scores), -1)
        _add_trees(
            self.routes, self.values.T, np.ascontiguousarray(codes), scratch, leaf, by_output
        )


@kernel
def is_moved(moved: Array, code: int) -> Array:
    """1 if `code` is in the set `moved`, else 0."""
    return (np.int64(moved[code >> 3]) >> (code & 7)) & 1


@kernel
def plan_routes(routes: Routes) -> None:
    for tree in range(len(routes.first) - 1):
        first, last, used = routes.first[tree], routes.first[tree + 1], routes.first_move[tree]
        if last - first <= _MOST_SWEPT_SPLITS:
            used += _list_moves(routes.splits, first, last, routes.moves[used:])
        routes.first_move[tree + 1] = used
        _link_nodes(routes.splits.leaf[first:last], routes.nodes[2 * first + tree :], routes.below)


@kernel
def _list_moves(splits: Tree, first: int, last: int, moves: Array) -> int:
    """One move for each run of codes that a split moves; none if that makes too many.

    A run may wrap round from the highest code to `MISSING`, so a threshold is one move.
    """
    count = 0
    for split in range(first, last):
        moved, own = splits.moved[split], count
        start = _next_code(moved, np.int64(0), 1)
        while start < N_CODES:
            stop = _next_code(moved, start, 0)
            if stop == N_CODES and count > own and moves[own].low == 0:
                moves[own].low = start
                moves[own].further += stop - start
            elif count == _MOST_MOVES:
                return 0
            else:
                move = moves[count]
                move.feature, move.low, move.further = (
                    splits.feature[split],
                    start,
                    stop - start - 1,
                )
                move.source, move.target = splits.leaf[split], split - first + 1
                count += 1
            start = _next_code(moved, stop, 1)
    return count


@kernel
def _next_code(moved: Array, code: int, wanted: int) -> int:
    """The first code from `code` on whose bit is `wanted`, or `N_CODES`."""
    while code < N_CODES and is_moved(moved, code) != wanted:
        code = (code | 7) + 1 if moved[code >> 3] == 255 * (1 - wanted) else code + 1
    return code


@kernel
def _link_nodes(leaf: Array, nodes: Array, below: Array) -> None:
    """Number the splits from 0, then the leaves; `below[k]` is where rows in leaf `k` go next."""
    n_splits = len(leaf)
    for k in range(n_splits + 1):
        below[k] = nodes[n_splits + k, 0] = nodes[n_splits + k, 1] = n_splits + k
        nodes[n_splits + k, 2] = 0
    for split in range(n_splits - 1, -1, -1):
        stay, move = below[leaf[split]], below[split + 1]
        nodes[split, 0], nodes[split, 1] = stay, move
        nodes[split, 2] = max(nodes[stay, 2], nodes[move, 2]) + 1
        below[leaf[split]] = split


@kernel
def _walk(routes: Routes, trees: range, codes: Array, rows: range, node: Array) -> None:
    """Write the leaves of `rows` to `node`, a block for each of `trees`.

    Leaves are numbered through the whole forest. All rows and trees go down a level together, so
    that they overlap their waits for memory.
    """
    height = 0
    for k, tree in enumerate(trees):
        height = max(height, routes.nodes[2 * routes.first[tree] + tree, 2])
        for row in range(len(rows)):
            node[np.uint64(k * BLOCK + row)] = 0
    for _ in range(height):
        if len(rows) == 1:  # The same steps, without a loop of one turn inside.
            for k, tree in enumerate(trees):
                _descend(routes, tree, codes, rows.start, node, k * BLOCK)
            continue
        for k, tree in enumerate(trees):
            for row in range(len(rows)):
                _descend(routes, tree, codes, rows.start + row, node, k * BLOCK + row)
    for k, tree in enumerate(trees):
        first, last = routes.first[tree], routes.first[tree + 1]
        for row in range(len(rows)):
            node[np.uint64(k * BLOCK + row)] += first + tree - (last - first)


@inlined
def _descend(routes: Routes, tree: int, codes: Array, row: int, node: Array, place: int) -> None:
    first, last = routes.first[np.uint64(tree)], routes.first[np.uint64(tree + 1)]
    if first < last:
        here = np.int64(node[np.uint64(place)])
        split = np.uint64(min(first + here, last - 1))
        code = codes[np.uint32(routes.splits.feature[split]), np.uint64(row)]
        side = np.uint64(is_moved(routes.splits.moved[split], code))
        node[np.uint64(place)] = routes.nodes[np.uint64(2 * first + tree + here), side]


@kernel
def _route(
    routes: Routes, trees: range, codes: Array, rows: range, scratch: Array, out: Array
) -> None:
    """`_walk`, by a sweep where that is quicker."""
    if len(rows) < _SHORTEST_SWEEP or codes.shape[1] < BLOCK:
        _walk(routes, trees, codes, rows, out)
        return
    start = min(rows.start, codes.shape[1] - BLOCK)  # A sweep reads a whole block.
    for k, tree in enumerate(trees):
        moves = routes.moves[routes.first_move[tree] : routes.first_move[tree + 1]]
        if len(moves) == 0:
            _walk(routes, range(tree, tree + 1), codes, rows, out[k * BLOCK :])
            continue
        sweep(moves, codes, start, scratch)
        swept, leaf = scratch[rows.start - start :], out[k * BLOCK :]
        first_leaf = routes.first[tree] + tree
        for row in range(len(rows)):
            leaf[row] = first_leaf + swept[row]


@kernel
def find_leaves(
    routes: Routes, codes: Array, start: int, stop: int, scratch: Array, out: Array
) -> None:
    """Write the first tree's leaves for the rows from `start` to `stop`."""
    for first in range(start, stop, BLOCK):
        _route(
            routes, range(1), codes, range(first, min(first + BLOCK, stop)), scratch, out[first:]
        )


@kernel
def _add_trees(
    routes: Routes, values: Array, codes: Array, scratch: Array, leaf: Array, scores: Array
) -> None:
    n_trees = len(routes.first) - 1
    for start in range(0, len(scores), BLOCK):
        block = scores[start : start + BLOCK]
        for tree in range(0, n_trees, _GROUP):
            count = min(n_trees - tree, _GROUP)
            rows = range(start, start + len(block))
            _route(routes, range(tree, tree + count), codes, rows, scratch, leaf)
            for output in range(len(values)):
                if count == _GROUP:  # With a constant count, the loop over trees is unrolled.
                    _add_leaves(values[output], leaf, _GROUP, block[:, output])
                else:
                    _add_leaves(values[output], leaf, count, block[:, output])


@inlined
def _add_leaves(values: Array, leaf: Array, n_trees: int, scores: Array) -> None:
    for row in range(len(scores)):
        score = scores[row]
        for k in range(n_trees):
            score += values[leaf[np.uint64(k * BLOCK + row)]]
        scores[row] = score
