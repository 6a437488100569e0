"""Make a tree's leaf values monotone, in arithmetic that NumPy and JAX share.

A tree is monotone if, at each split that orders a constrained feature, no leaf on the low side
exceeds any leaf on the high side. The weighted least-squares fit under those conditions is found
exactly, from the deepest splits up: once both sides of a split are fitted, the best fit of the
whole clips them at one common level.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array
from fgb.learners.trees.rules import ordering
from fgb.learners.trees.xla.levels import FullTree
from fgb.model.trees import Tree


class Order(NamedTuple):
    """A tree's conditions, with its leaves in the *slots* that they have in a `FullTree`."""

    slot: Array  # (leaves,)
    leaf: Array  # (slots,); any leaf where there is none
    is_leaf: Array  # bool (slots,)
    levels: list[Array]  # from the root, each (nodes,): 1 if what moves must be higher, -1 lower

    @classmethod
    def of(cls, tree: Tree | FullTree, signs: Array) -> Self:
        return cls._of_tree(tree, signs) if isinstance(tree, Tree) else cls._of_full(tree, signs)

    @classmethod
    def _of_full(cls, tree: FullTree, signs: Array) -> Self:
        feature, moved, _ = tree.splits
        is_split, slot = moved.any(axis=1), jnp.arange(len(feature) + 1)
        by_node = jnp.where(is_split, ordering(signs[feature], (moved[:, 0] & 2) == 0), 0)
        levels = [by_node[2**d - 1 : 2 ** (d + 1) - 1] for d in range(len(feature).bit_length())]
        return cls(slot, slot, jnp.append(True, is_split), levels)

    @classmethod
    def _of_tree(cls, tree: Tree, signs: Array) -> Self:
        slots, widths = [0], [1]  # of each leaf, and of the level that it is on
        for source in tree.leaf.tolist():
            slots.append(slots[source] + widths[source])
            widths[source] *= 2
            widths.append(widths[source])
        slot, n_slots = np.array(slots), max(widths)
        leaf, by_node = np.full(n_slots, -1), np.zeros(n_slots, int)
        leaf[slot] = np.arange(len(slot))
        by_node[slot[1:]] = ordering(signs[tree.feature], (tree.moved[:, 0] & 2) == 0)
        levels = [by_node[2**d : 2 ** (d + 1)] for d in range(n_slots.bit_length() - 1)]
        return cls(slot, leaf, leaf >= 0, [level for level in levels if level.any()])

    def project(self, values: Array, weights: Array) -> Array:
        """The nearest `values` that meet the conditions, which they do exactly."""
        xp = values.__array_namespace__()
        values, weights = values[self.leaf], weights[self.leaf]
        for level in reversed(self.levels):
            shape = -1, len(level)  # A column holds the slots below one node.
            side = xp.tile(xp.stack([-level, level]), (len(values) // (2 * len(level)), 1))
            side = xp.where(self.is_leaf.reshape(shape), side, 0)
            values = _separate(values.reshape(shape), weights.reshape(shape), side).ravel()
        return values[self.slot]


def _separate(values: Array, weights: Array, side: Array) -> Array:
    """Clip each column's low (-1) and high (1) sides where they lose and gain equal amounts."""
    xp = values.__array_namespace__()
    ascending = xp.argsort(values, axis=0), xp.arange(values.shape[1])[None]
    value, weight, own_side = values[ascending], weights[ascending], side[ascending]
    low, high = xp.where(own_side < 0, weight, 0.0), xp.where(own_side > 0, weight, 0.0)

    # If the level were at some value, the low leaves above it and the high ones below would move.
    def sum_of_moving(low: Array, high: Array) -> Array:
        return xp.cumsum(low[::-1], axis=0)[::-1] + xp.cumsum(high, axis=0)

    is_below = sum_of_moving(low * value, high * value) > value * sum_of_moving(low, high)
    moving = xp.where(is_below, high, low)
    level = (moving * value).sum(axis=0) / moving.sum(axis=0)
    # Sides that are in order already stay exactly as they are.
    level = xp.fmax(level, xp.where(side > 0, values, xp.inf).min(axis=0))
    level = xp.fmin(level, xp.where(side < 0, values, -xp.inf).max(axis=0))[None]
    return xp.where(
        xp.where(side < 0, values > level, (side > 0) & (values < level)), level, values
    )
