"""Exact Shapley values of trees, where an unknown feature follows both branches by their covers.

Take a leaf of value `v`. For each feature `j` on its path let `z_j` be the product of the shares of
cover at the splits on `j`, and let `o_j` be 1 if the row passes them all and 0 if not. If each
feature is known with probability `t`, the leaf's expected part in the score is

    G(t) = v * prod_j f_j(t),    f_j(t) = t * o_j + (1 - t) * z_j,

and feature `j`'s Shapley value is the integral over [0, 1] of `G(t) * (o_j - z_j) / f_j(t)` (Owen's
formula). That is a polynomial of lower degree than the depth, so Gauss-Legendre quadrature on half
as many points is exact. Each branch credits its feature for the sum of `G` below it, less what the
last branch on that feature credited, so one pass serves all leaves. The pass is the same for every
row, which lets a block of rows share each instruction.
"""

from typing import NamedTuple, Self

import numpy as np

from fgb.arrays import Array, Floats
from fgb.cpu.kernels import inlined, kernel
from fgb.model.nodes import Nodes, share

BLOCK = 128  # rows; their `Path` stays in the cache


class Path(NamedTuple):
    """The branches from the root to the current node, by depth. Depth 0 stands for no branch."""

    node: Array
    feature: Array
    previous: Array  # the depth of the last branch above on the same feature
    fraction: Floats  # z
    passes: Array  # (depths, rows) o
    reach: Floats  # (depths, points, rows) the product of the f
    total: Floats  # (depths, points, rows) the sum of G over the leaves seen so far

    @classmethod
    def allocate(cls, depth: int, n_points: int, n_rows: int) -> Self:
        node, feature, previous = np.zeros((3, depth + 1), np.int64)
        reach, total = np.zeros((2, depth + 1, n_points, n_rows))
        reach[0] = 1.0
        passes = np.ones((depth + 1, n_rows), np.bool_)
        return cls(node, feature, previous, np.ones(depth + 1), passes, reach, total)


class TreeShapley(NamedTuple):
    features: Array  # those that some split tests; `nodes` numbers them in order
    nodes: Nodes
    moved: Array  # the splits' sets of codes, as four words each
    points: Floats
    weights: Floats
    moving: Array  # (pairs, 2) each tree with each output that it changes

    @classmethod
    def of(cls, nodes: Nodes) -> Self:
        features, renumbered = np.unique(nodes.splits.feature.astype(np.intp), return_inverse=True)
        nodes = nodes._replace(splits=nodes.splits._replace(feature=renumbered))
        degree = min(nodes.depth, len(features)) - 1
        points, weights = np.polynomial.legendre.leggauss(max(degree, 0) // 2 + 1)
        moving = np.logical_or.reduceat(nodes.values != 0, nodes.roots)
        moving[np.diff(nodes.first) == 0] = False
        moved, pairs = nodes.splits.moved.view(np.uint64), np.argwhere(moving).copy()
        return cls(features, nodes, moved, (points + 1) / 2, weights / 2, pairs)

    def add_to(self, values: Floats, codes: Array) -> None:
        """Add to `values` (rows, all features, outputs), given the `codes` of `features`."""
        path = Path.allocate(self.nodes.depth, len(self.points), len(values))
        _add_values(self, codes, path, np.zeros((values.shape[2], *codes.shape)), values)


@kernel
def _add_values(game: TreeShapley, codes: Array, path: Path, sums: Array, values: Array) -> None:
    if len(values) == 1:  # In this copy the compiler drops the loops over rows.
        _visit_trees(game, codes, path, sums, 1)
    else:
        _visit_trees(game, codes, path, sums, len(values))
    for row in range(len(values)):
        for k, feature in enumerate(game.features):
            for output in range(len(sums)):
                values[row, feature, output] += sums[output, k, row]


@inlined
def _visit_trees(game: TreeShapley, codes: Array, path: Path, out: Array, n_rows: int) -> None:
    """Depth first. `side` is the current node's next child to visit, or 2 if it has no more."""
    nodes = game.nodes
    for pair in range(len(game.moving)):
        tree, output = game.moving[pair, 0], game.moving[pair, 1]
        first, n_splits = nodes.first[tree], nodes.first[tree + 1] - nodes.first[tree]
        root = 2 * first + tree
        children, cover = nodes.children[root:], nodes.cover[root:]
        depth, side = 0, 0
        while side < 2:
            parent = path.node[depth]
            depth += 1
            node = path.node[depth] = children[parent, side]
            feature = path.feature[depth] = nodes.splits.feature[first + parent]
            _follow(path, depth, codes[feature], game.moved[first + parent], side, n_rows)
            value = nodes.values[root + node, output] if node >= n_splits else 0.0
            _descend(path, depth, game.points, share(cover[node], cover[parent]), value, n_rows)
            side = 0 if node < n_splits else 2
            while side == 2 and depth > 0:
                credit = out[output, path.feature[depth]]
                _ascend(path, depth, game.points, game.weights, credit, n_rows)
                depth -= 1
                side = 1 if path.node[depth + 1] == children[path.node[depth], 0] else 2


@inlined
def _follow(path: Path, depth: int, codes: Array, moved: Array, side: int, n_rows: int) -> None:
    """Find the rows that take this branch and all those above it on the same feature."""
    previous = depth - 1
    while previous > 0 and path.feature[previous] != path.feature[depth]:
        previous -= 1
    path.previous[depth] = previous
    passed, passes = path.passes[previous], path.passes[depth]
    first, second, third, fourth = moved[0], moved[1], moved[2], moved[3]
    for row in range(n_rows):
        code = codes[row]
        # Choosing among registers vectorises, where looking up the byte would not.
        word = (fourth if code & 64 else third) if code & 128 else (second if code & 64 else first)
        passes[row] = passed[row] & (np.int64(word >> np.uint64(code & 63)) & 1 == side)


@inlined
def _descend(path: Path, depth: int, points: Array, part: float, value: float, n_rows: int) -> None:
    """Replace the feature's factor `f` in the product by the one that includes this branch."""
    previous = path.previous[depth]
    old_z = path.fraction[previous]
    z = path.fraction[depth] = old_z * part
    passed, passes = path.passes[previous], path.passes[depth]
    for k in range(len(points)):
        t = points[k]
        undo = 1 / (t + (1 - t) * old_z)
        if_passes, if_fails_here = (t + (1 - t) * z) * undo, (1 - t) * z * undo
        above, reach, total = path.reach[depth - 1, k], path.reach[depth, k], path.total[depth, k]
        for row in range(n_rows):
            if_fails = if_fails_here if passed[row] else part
            product = above[row] * (if_passes if passes[row] else if_fails)
            reach[row], total[row] = product, product * value


@inlined
def _ascend(path: Path, depth: int, points: Array, weights: Array, out: Array, n_rows: int) -> None:
    """Credit the branch's feature for the leaves below it, and hand their sum to the parent."""
    previous = path.previous[depth]
    old_z, z = path.fraction[previous], path.fraction[depth]
    passed, passes = path.passes[previous], path.passes[depth]
    for k in range(len(points)):
        t = points[k]
        credited = (1 - old_z) / (t + (1 - t) * old_z)
        if_passes = weights[k] * ((1 - z) / (t + (1 - t) * z) - credited)
        if_fails_here = weights[k] * (-1 / (1 - t) - credited)
        total, above = path.total[depth, k], path.total[depth - 1, k]
        for row in range(n_rows):
            if_fails, below = if_fails_here if passed[row] else 0.0, total[row]
            out[row] += below * (if_passes if passes[row] else if_fails)
            above[row] += below
