"""Bin rows and sum trees on a device. This is the one module of the package that needs JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array, Floats, float64
from fgb.model.trees import Forest

_CELLS_AT_ONCE = 2**25  # Bounds the memory that a search's intermediates take.
_TREES_AT_ONCE = 4


@jax.jit
def encode(values: Array, edges: Array) -> Array:
    """What `Bins(edges)` makes of `values` on the host."""
    n_rows, n_features = values.shape
    n_blocks = -(-values.size // _CELLS_AT_ONCE)
    size = -(-n_rows // max(n_blocks, 1))

    def search(column: Array, own_edges: Array) -> Array:
        below = jnp.zeros(size, np.int32)
        for stride in (128, 64, 32, 16, 8, 4, 2, 1):
            below += jnp.where(column > _at(own_edges, below + (stride - 1)), np.int32(stride), 0)
        return jnp.where(jnp.isnan(column), 0, below + 1).astype(np.uint8)

    def add_block(k: Array, codes: Array) -> Array:
        # The last block is moved back until it fits, alike when it is read and when it is written.
        block = lax.optimization_barrier(lax.dynamic_slice_in_dim(values, k * size, size).T)
        own = jax.vmap(search)(block.astype(float), edges)
        return lax.dynamic_update_slice_in_dim(codes, own, k * size, axis=1)

    return lax.fori_loop(0, n_blocks, add_block, jnp.zeros((n_features, n_rows), np.uint8))


class _Nodes(NamedTuple):
    """A `Forest`'s nodes, padded to a few sizes. A *link* is `feature << 32 | node`."""

    roots: Array  # (groups, _TREES_AT_ONCE) links
    children: Array  # (nodes, 2) links; a leaf is its own child
    moved: Array  # uint32 (nodes, 8)
    values: Array  # (nodes,)
    n_groups: int


class DeviceForest(NamedTuple):
    """A model of trees, laid out for a device. It holds host arrays only, so it can be pickled."""

    encoder: Callable[[Array], Array]
    start: float
    nodes: _Nodes
    height: int

    @classmethod
    def of(cls, encoder: Callable[[Array], Array], start: float, forest: Forest) -> Self:
        routes, n_splits = forest.routes, np.diff(forest.routes.first)
        n_trees, n_nodes = len(n_splits), len(routes.nodes)
        roots = 2 * routes.first[:-1] + np.arange(n_trees)
        tree = np.repeat(np.arange(n_trees), 2 * n_splits + 1)
        is_split = np.arange(n_nodes) - roots[tree] < n_splits[tree]
        splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)

        size = 1 << n_nodes.bit_length()  # The spare nodes are leaves with the value zero.
        links, values, moved = np.arange(size), np.zeros(size), np.zeros((size, 32), np.uint8)
        links[splits] += routes.splits.feature.astype(np.int64) << 32
        values[leaves], moved[splits] = forest.values, routes.splits.moved
        children = np.column_stack([links, links])
        children[:n_nodes] = links[routes.nodes[:, :2] + roots[tree, None]]
        starts = np.full(_TREES_AT_ONCE << (n_trees // _TREES_AT_ONCE).bit_length(), links[-1])
        starts[:n_trees] = links[roots]
        groups, n_groups = starts.reshape(-1, _TREES_AT_ONCE), -(-n_trees // _TREES_AT_ONCE)
        nodes = _Nodes(groups, children, moved.view("<u4"), values, n_groups)
        return cls(encoder, start, nodes, int(routes.nodes[roots, 2].max()))

    def predict(self, values: Array, device: Any) -> Floats:
        """`start` plus the trees, added one by one, which rounds as training did."""
        with float64():
            codes = self.encoder(jax.device_put(values, device))
            return np.array(_add_trees(self.nodes, self.start, codes, self.height))


@partial(jax.jit, static_argnames="height")
def _add_trees(forest: _Nodes, start: Array, codes: Array, height: int) -> Array:
    def walk(link: Array, row: Array) -> Array:
        for _ in range(height):
            node, code = link.astype(np.int32), _at(row, (link >> 32).astype(np.int32))
            word = _at(forest.moved, (node, (code >> 5).astype(np.int32)))
            moves = (word >> (code & 31).astype(np.uint32)) & 1
            link = _at(forest.children, (node, moves.astype(np.int32)))
        return _at(forest.values, link.astype(np.int32))

    def add_group(group: Array, scores: Array) -> Array:
        for root in forest.roots[group]:
            scores += jax.vmap(walk, (None, 1))(root, codes)
        return scores

    return lax.fori_loop(0, forest.n_groups, add_group, jnp.full(codes.shape[1], start, float))


def _at(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
