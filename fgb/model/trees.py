"""Trees as data, and how rows find their leaves."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fgb.arrays import Array, Floats
from fgb.cpu.kernels import kernel
from fgb.model.bins import N_CODES

BLOCK = 4096  # rows that are routed at a time
_MAX_MOVES = 255  # Leaves fit a byte, and a longer sweep is slower than a walk.
_SHORTEST_SWEEP = 32  # rows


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
        find_leaves(routes, codes, 0, len(out), np.empty(BLOCK, np.uint8), out)
        return out


class Routes(NamedTuple):
    """Consecutive trees, each prepared for two ways of finding leaves.

    A *sweep* tests every row of a block against every move, 64 rows to an instruction. A *walk*
    follows each row down the tree, which is quicker for large trees and for very few rows.
    """

    splits: Tree  # of all the trees, concatenated
    first: Array  # (trees + 1,) where each tree's splits begin
    moves: Array  # (trees, _MAX_MOVES, 5): source, target, feature, first code, further codes
    n_moves: Array  # (trees,); more than _MAX_MOVES if the tree can only be walked
    nodes: Array  # (splits + leaves, 3): two children and the height; a leaf is its own child
    below: Array  # (leaves,) scratch for planning

    @classmethod
    def allocate(cls, splits: Tree, first: Array) -> Self:
        """Routes for `plan_routes` to fill in."""
        n_trees, n_leaves = len(first) - 1, len(splits.leaf) + len(first) - 1
        return cls(
            splits,
            first,
            moves=np.empty((n_trees, _MAX_MOVES, 5), np.int32),
            n_moves=np.empty(n_trees, np.int64),
            nodes=np.empty((len(splits.leaf) + n_leaves, 3), np.uint32),
            below=np.empty(n_leaves, np.uint32),
        )


class Forest(NamedTuple):
    """A sum of trees with a value in each leaf."""

    routes: Routes
    values: Floats  # (leaves of all the trees, outputs)

    @classmethod
    def of(cls, trees: Sequence[Tree], values: Sequence[Floats]) -> Self:
        sizes = [len(tree.leaf) for tree in trees]
        splits = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        leaves = [own[: size + 1] for own, size in zip(values, sizes, strict=True)]
        routes = Routes.allocate(splits, np.cumsum([0, *sizes]))
        plan_routes(routes)
        return cls(routes, np.concatenate(leaves).reshape(len(splits.leaf) + len(trees), -1))

    def add_to(self, scores: Floats, codes: Array) -> None:
        """Add the trees to `scores` one by one, which rounds as training did."""
        scratch, leaf = np.empty(BLOCK, np.uint8), np.empty(BLOCK, np.uint16)
        _add_trees(self.routes, self.values, codes, scratch, leaf, scores.reshape(len(scores), -1))


@kernel
def is_moved(moved: Array, code: int) -> Array:
    """1 if `code` is in the set `moved`, else 0."""
    return (np.int64(moved[code >> 3]) >> (code & 7)) & 1


@kernel
def plan_routes(routes: Routes) -> None:
    for tree in range(len(routes.n_moves)):
        first, last = routes.first[tree], routes.first[tree + 1]
        routes.n_moves[tree] = _list_moves(routes.splits, first, last, routes.moves[tree])
        _link_nodes(routes.splits.leaf[first:last], routes.nodes[2 * first + tree :], routes.below)


@kernel
def _list_moves(splits: Tree, first: int, last: int, moves: Array) -> int:
    """One move for each run of consecutive codes that a split moves."""
    count = 0
    for split in range(first, last):
        moved, stop = splits.moved[split], np.int64(0)
        while True:
            start = _next_code(moved, stop, 1)
            if start == N_CODES:
                break
            stop = _next_code(moved, start, 0)
            if count == _MAX_MOVES:
                return count + 1
            move = moves[count]
            move[0], move[1] = splits.leaf[split], split - first + 1
            move[2], move[3], move[4] = splits.feature[split], start, stop - start - 1
            count += 1
    return count if last - first <= _MAX_MOVES else _MAX_MOVES + 1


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
def _sweep(moves: Array, codes: Array, start: int, leaf: Array) -> None:
    leaf[:] = 0
    for m in range(len(moves)):
        source, target = np.uint8(moves[m, 0]), np.uint8(moves[m, 1])
        low, width = np.uint8(moves[m, 3]), np.uint8(moves[m, 4])
        column = codes[moves[m, 2], start:]
        for row in range(len(leaf)):
            moves_now = (leaf[row] == source) & (np.uint8(column[row] - low) <= width)
            leaf[row] = max(leaf[row], np.uint8(target * moves_now))  # A target is the newer leaf.


@kernel
def _walk(routes: Routes, tree: int, codes: Array, start: int, node: Array) -> None:
    first, n_splits = routes.first[tree], routes.first[tree + 1] - routes.first[tree]
    nodes = routes.nodes[2 * first + tree :]
    feature, moved = routes.splits.feature[first:], routes.splits.moved[first:]
    node[:] = 0
    for _ in range(nodes[0, 2]):  # Level by level, so that rows overlap their waits for memory.
        for row in range(len(node)):
            split = np.uint64(min(np.int64(node[row]), n_splits - 1))
            code = codes[np.uint32(feature[split]), np.uint64(start + row)]
            node[row] = nodes[node[row], is_moved(moved[split], code)]
    for row in range(len(node)):
        node[row] -= n_splits


@kernel
def _route(routes: Routes, tree: int, codes: Array, start: int, scratch: Array, out: Array) -> None:
    if routes.n_moves[tree] > _MAX_MOVES or len(out) < _SHORTEST_SWEEP:
        _walk(routes, tree, codes, start, out)
    else:
        _sweep(routes.moves[tree, : routes.n_moves[tree]], codes, start, scratch[: len(out)])
        for row in range(len(out)):
            out[row] = scratch[row]


@kernel
def find_leaves(
    routes: Routes, codes: Array, start: int, stop: int, scratch: Array, out: Array
) -> None:
    """Write the first tree's leaves for the rows from `start` to `stop`."""
    for first in range(start, stop, BLOCK):
        _route(routes, 0, codes, first, scratch, out[first : min(first + BLOCK, stop)])


@kernel
def _add_trees(
    routes: Routes, values: Array, codes: Array, scratch: Array, leaf: Array, scores: Array
) -> None:
    for start in range(0, len(scores), BLOCK):
        block = scores[start : start + BLOCK]
        for tree in range(len(routes.n_moves)):
            _route(routes, tree, codes, start, scratch, leaf[: len(block)])
            own_values = values[routes.first[tree] + tree :]
            if values.shape[1] == 1:
                for row in range(len(block)):
                    block[row, 0] += own_values[leaf[row], 0]
                continue
            for row in range(len(block)):
                for output in range(values.shape[1]):
                    block[row, output] += own_values[leaf[row], output]
