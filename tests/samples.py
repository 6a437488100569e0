"""Small data sets and losses that several test files share."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def squared(y, z):
    return (y - z) ** 2 / 2


def logistic(y, z):
    return jnp.logaddexp(0.0, z) - y * z


def poisson(y, z):
    return jnp.exp(z) - y * z


def absolute(y, z):
    return jnp.abs(y - z)


def cauchy(y, z):
    return jnp.log1p((y - z) ** 2)


def real(name):
    if not (path := REAL_DATA / f"{name}.parquet").exists():
        pytest.skip("the real data sets are absent")
    return pd.read_parquet(path)


def line(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(n_rows)
    return x[:, None], x + rng.normal(scale=0.05, size=n_rows)


def two_groups():
    """400 rows of one feature, which is 0 or 1."""
    group = np.repeat([0.0, 1.0], 200)
    return group[:, None], group


def wavy(n_rows=1500, n_features=5, seed=0):
    """Features, and a signal of about unit size with an interaction in it."""
    X = np.random.default_rng(seed).normal(size=(n_rows, n_features))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] * (X[:, 2] > 0)


def labels_for(loss, signal, seed=1):
    rng = np.random.default_rng(seed)
    if loss is logistic:
        return (signal * 2 + rng.logistic(size=len(signal)) > 0) * 1.0
    if loss is poisson:
        return rng.poisson(np.exp(signal)) * 1.0
    return signal + 0.3 * rng.standard_t(3, len(signal))


def assert_descends(model):
    """Each round kept its promise, and the promise was no worse than standing still."""
    risk, bound = model.history_["risk"], model.history_["bound"]
    assert (risk <= bound + 1e-18).all()  # A loss that cancels has rounding errors of its own.
    assert (bound <= np.append(model.initial_risk_, risk[:-1])).all()
