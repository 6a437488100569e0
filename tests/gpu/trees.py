"""Awkward data, and what it means for two fits to have grown the same trees."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal


def messy(n_rows):
    """Missing values, common and rare categories, ties, and two labels that dwarf the rest."""
    rng = np.random.default_rng(0)
    x, town = rng.normal(size=(2, n_rows)), np.minimum(rng.geometric(0.02, n_rows), 400)
    is_missing = rng.random(n_rows) < 0.2
    y = np.where(is_missing, 1.0, np.sin(2 * x[0])) + np.cos(town) + rng.normal(size=n_rows)
    weights, ends = rng.lognormal(size=n_rows), [x[1].argmin(), x[1].argmax()]
    y[ends], weights[ends] = [-1e9, 1e9], 1.0
    X = {
        "gappy": np.where(is_missing, np.nan, x[0]),
        "plain": x[1],
        "twin": x[1],
        "town": pd.Categorical(town).remove_categories(3),
        "empty": np.nan,
    }
    return pd.DataFrame(X), y, weights


def assert_same_trees(fit, other):
    assert_array_equal(fit.model_.encoder.edges, other.model_.encoder.edges)
    for term, twin_term in zip(fit.model_.terms, other.model_.terms, strict=True):
        (tree, steps), (twin, twin_steps) = term[:2], twin_term[:2]
        assert len(tree.leaf) > 0
        assert_array_equal(tree.leaf, twin.leaf)
        assert_array_equal(tree.feature, twin.feature)
        assert_array_equal(tree.moved, twin.moved)
        assert_allclose(tree.gain, twin.gain, rtol=1e-6)
        assert_allclose(steps[: len(tree.leaf) + 1], twin_steps[: len(tree.leaf) + 1], rtol=1e-6)
    assert_allclose(fit.history_["risk"], other.history_["risk"], rtol=1e-9)
