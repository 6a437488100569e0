"""Grow one tree under `jit`."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.learners.trees.rules import (
    Rules,
    can_split,
    dither,
    gain_from_units,
    is_coarse,
    is_finer,
    is_heavier,
    penalty_in_units,
    rounding_gain,
    units,
)
from fgb.learners.trees.xla.cuda import fastest_histograms
from fgb.learners.trees.xla.histograms import Histograms, Wanted
from fgb.learners.trees.xla.levels import FullTree, Level
from fgb.learners.trees.xla.splitting import Categories, best_gains, choose_cuts, totals
from fgb.rows.fixed_point import tally

# Up to here the fields are as narrow as the Numba engine's, and the two grow the same trees.
# Beyond, a row would be left with too few units, so each field gets the whole of its int32.
MOST_NARROW_ROWS = 2**18 - 1


class _Targets(NamedTuple):
    residual: Array
    weight: Array
    seed: Array
    mean_weight: Array

    def rounded(self, residual_unit: Array, weight_unit: Array) -> Array:
        """Each row's pair."""
        first, second = dither(jnp.arange(len(self.residual)), self.seed)
        residual = jnp.floor(self.residual * (1 / residual_unit) + first).astype(np.int64)
        return (residual << 32) + (self.weight * (1 / weight_unit) + second).astype(np.int64)


class _Nodes(NamedTuple):
    """The nodes of one level, ready to be split."""

    pairs: Array  # (rows,) each in the units of its node
    units: Array  # (2, nodes) of residuals and of weights
    histograms: Array
    gains: Array  # (nodes, features)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class XlaEngine:
    """The binned training rows, on their device."""

    histograms: Histograms
    categories: Categories
    depth: int = field(metadata={"static": True})
    rules: Rules = field(metadata={"static": True})

    @classmethod
    def of(
        cls, codes: Array, n_codes: Array, categorical: Array, depth: int, min_rows: int, l2: float
    ) -> Self:
        n_rows = codes.shape[1]
        rules = Rules.for_rows(n_rows, min_rows, l2)
        if n_rows > MOST_NARROW_ROWS:
            rules = rules._replace(count_bits=31, weight_bits=31, residual_bits=31)
        categories = Categories(np.flatnonzero(categorical), np.where(categorical, n_codes, 0))
        return cls(fastest_histograms(codes, depth), categories, depth, rules)

    @property
    def n_leaves(self) -> int:
        return 2**self.depth

    def grow(self, residual: Array, weight: Array, seed: Array) -> tuple[FullTree, Array]:
        """A tree for these targets, and the leaf of each training row."""
        # The shared rules mix integers, floats and truth values, whatever the user's settings.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            total_weight = weight.sum()
            targets = _Targets(residual, weight, seed, total_weight / len(weight))
            root_units = jnp.array(units(jnp.abs(residual).sum(), total_weight, self.rules))
            pairs = targets.rounded(*root_units)
            nodes = self._scored(
                targets, pairs, root_units[:, None], self.histograms.of_root(pairs)
            )
            node, levels = jnp.zeros(len(pairs), np.uint16), []
            for depth in range(1, self.depth + 1):
                level, smaller = self._split(targets, nodes)
                levels.append(level)
                if depth < self.depth:
                    node, nodes = self._children(targets, nodes, node, level, smaller)
                    nodes = self._refined(targets, nodes, node)
            tree = FullTree(Level(*map(jnp.concatenate, zip(*levels, strict=True))))
            return tree, level.descend(self.histograms.codes, node)

    def _penalty(self, targets: _Targets, node_units: Array) -> Array:
        return penalty_in_units(targets.mean_weight, node_units[1], self.rules)

    def _scored(
        self, targets: _Targets, pairs: Array, node_units: Array, histograms: Array
    ) -> _Nodes:
        penalty = self._penalty(targets, node_units)
        gains = best_gains(histograms, penalty, self.categories, self.rules)
        return _Nodes(pairs, node_units, histograms, gains)

    def _split(self, targets: _Targets, nodes: _Nodes) -> tuple[Level, Wanted]:
        """The level's splits, and the smaller child of each."""
        penalty, sums = self._penalty(targets, nodes.units), totals(nodes.histograms)
        cuts = choose_cuts(nodes.histograms, nodes.gains, penalty, self.categories, self.rules)
        best = nodes.gains.max(axis=1)
        splits = best > rounding_gain(sums, penalty)
        moved = jnp.packbits(cuts.moves & splits[:, None], axis=1, bitorder="little")
        level = Level(cuts.feature, moved, gain_from_units(best, *nodes.units))
        side = is_heavier(cuts.left, sums) | ~splits
        size = jnp.minimum(cuts.left.count, sums.count - cuts.left.count) * splits
        return level, Wanted(side.astype(np.int32), size.astype(np.int32))

    def _children(
        self, targets: _Targets, parents: _Nodes, node: Array, level: Level, smaller: Wanted
    ) -> tuple[Array, _Nodes]:
        """Build the smaller child's histograms; the larger child's are its parent's less those."""
        node, small = self.histograms.of_children(
            parents.pairs, node, level, smaller, len(node) // 2
        )
        is_small = jnp.arange(2)[:, None, None, None] == smaller.side[:, None, None]
        both = jnp.where(is_small, small[:, None], (parents.histograms - small)[:, None])
        histograms = both.reshape(3, -1, *small.shape[2:])
        return node, self._scored(targets, parents.pairs, jnp.tile(parents.units, 2), histograms)

    def _refined(self, targets: _Targets, nodes: _Nodes, node: Array) -> _Nodes:
        """Round the rows of coarse nodes in units of their own, if those are much finer."""
        penalty, sums = self._penalty(targets, nodes.units), totals(nodes.histograms)
        coarse = can_split(sums, self.rules) & is_coarse(sums, nodes.gains.max(axis=1), penalty)

        def round_again(nodes: _Nodes) -> _Nodes:
            sizes = jnp.abs(targets.residual), targets.weight
            own = units(*tally(node, len(coarse), sizes, targets.weight).sums, self.rules)
            again = coarse & is_finer(own, nodes.units)
            node_units = jnp.where(again, jnp.stack(own), nodes.units)
            pairs = targets.rounded(node_units[0][node], node_units[1][node])
            wanted = Wanted(again.astype(np.int32) - 1, (again * sums.count).astype(np.int32))
            _, rebuilt = self.histograms.of_children(
                pairs, node, Level.idle(len(again)), wanted, len(node)
            )
            histograms = jnp.where(again[:, None, None], rebuilt, nodes.histograms)
            return self._scored(targets, pairs, node_units, histograms)

        return lax.cond(coarse.any(), round_again, lambda nodes: nodes, nodes)
