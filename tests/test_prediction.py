"""The quick ways to bin rows and to sum trees, against their definitions."""

import numpy as np
import pytest

from fgb.model.bins import N_CODES, Bins
from fgb.model.forest import BinnedForest
from fgb.model.trees import BLOCK, Tree

N_FEATURES = 6


def random_bins(rng):
    edges = np.full((N_FEATURES, N_CODES), np.inf)
    for own, count in zip(edges, [0, 1, 15, 16, 17, 254], strict=True):
        own[:count] = np.sort(rng.normal(size=count))
    edges[2, 0] = -np.inf
    return Bins(edges)


def random_tree(rng, n_splits, scatter):
    """Its sets of codes change sides `scatter` times on average, and never test feature 1."""
    is_moved = np.cumsum(rng.random((n_splits, N_CODES)) < scatter / N_CODES, axis=1) % 2
    is_moved ^= rng.integers(2, size=(n_splits, 1))
    leaf = rng.integers(np.arange(1, n_splits + 1), dtype=np.int32)
    feature = rng.choice(np.int32([0, 2, 3, 4, 5]), n_splits)
    return Tree(leaf, feature, np.packbits(is_moved, 1, "little"), np.ones(n_splits))


@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize("n_rows", [1, 2, 30, BLOCK, BLOCK + 5, 10 * BLOCK - 1])
def test_a_forest_adds_what_its_definition_says(n_rows, outputs):
    rng = np.random.default_rng(n_rows)
    bins, shapes = random_bins(rng), [(0, 1), (1, 0), (40, 2), (255, 2), (256, 2), (30, 100)]
    trees = [random_tree(rng, *shape) for shape in shapes * 2]
    steps = [rng.normal(size=(len(tree.leaf) + 1, *outputs)) for tree in trees]
    X = rng.choice([*bins.edges[-1], *bins.edges[2, :15], np.nan], (n_rows, N_FEATURES))
    codes = np.where(np.isnan(X), 0, 1 + (X[..., None] > bins.edges).sum(axis=2)).T
    assert (bins(X) == codes).all()

    expected, scores = np.zeros((2, n_rows, *outputs))
    for tree, values in zip(trees, steps, strict=True):
        leaf, is_moved = np.zeros(n_rows, int), np.unpackbits(tree.moved, 1, bitorder="little") > 0
        for split, feature in enumerate(tree.feature):
            leaf[(leaf == tree.leaf[split]) & is_moved[split, codes[feature]]] = split + 1
        expected += values[leaf]
    BinnedForest.of(bins, trees, steps).add_to(scores, X, threads=2)
    assert (scores == expected).all()
