"""Which features each node of a level may be split on."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from fgb.arrays import Array
from fgb.learners.trees.limits import Limits
from fgb.learners.trees.rules import child_key, is_offered, lot


class Branches(NamedTuple):
    """One entry a node."""

    key: Array  # seeds its draw of features
    in_group: Array  # bool (nodes, groups): whether the group holds every feature on the branch
    is_allowed: Array  # bool (nodes, features)

    @classmethod
    def of_root(cls, limits: Limits, seed: Array) -> Self:
        key = jnp.full(1, child_key(seed, 0), int)
        return cls(key, *(jnp.ones((1, n), bool) for n in limits.groups.shape))

    def open_features(self, colsample: float) -> Array:
        """bool (nodes, features): what each node may be split on."""
        lots = lot(jnp.arange(self.is_allowed.shape[1]), self.key[:, None])
        lowest = jnp.where(self.is_allowed, lots, 1.0).min(axis=1, keepdims=True)
        return self.is_allowed & is_offered(lots, lowest, colsample)

    def children(self, groups: Array, splits: Array, feature: Array) -> Self:
        """The next level. A node that is not split stays as it is, and so is never split."""
        in_group = self.in_group & groups.T[feature]
        is_allowed = (in_group[:, :, None] & groups).any(axis=1)
        is_allowed |= feature[:, None] == jnp.arange(groups.shape[1])
        stay, move = (Branches(child_key(self.key, side), in_group, is_allowed) for side in (0, 1))

        def join(parent: Array, stay: Array, move: Array) -> Array:
            return jnp.concatenate([jnp.where(splits, stay.T, parent.T).T, move])

        return jax.tree.map(join, self, stay, move)
