"""Messy data, one fit on it, and random models that no fit would be likely to give."""

from functools import cache

import numpy as np
import pandas as pd

import fgb
from fgb.data import Schema
from fgb.data.schema import Field
from fgb.model.additive import Model, Term
from fgb.model.bins import N_CODES, Bins
from fgb.model.links import NamedLink
from fgb.model.trees import Tree

ODD_NAME = 'a [b], "c" = é\nd'


def messy(n_rows=1500, seed=0):
    """Every kind of column, each of which matters to the target."""
    rng = np.random.default_rng(seed)
    x = rng.choice([np.nan, np.inf, -np.inf, 0.0], n_rows, p=[0.1, 0.05, 0.05, 0.8])
    X = pd.DataFrame(
        {
            ODD_NAME: x + rng.normal(size=n_rows),
            "day": rng.choice([20180131, 20180132], n_rows),
            "city": rng.choice(["Zürich", "a=b c", "", "None", None], n_rows),
            "raw": pd.Categorical(rng.choice([3, 10, -7], n_rows)),
            "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(9, size=n_rows), "D"),
            "shop": [f"s{k}" for k in rng.integers(400, size=n_rows)],
        }
    )
    y = np.nan_to_num(np.tanh(X[ODD_NAME]), nan=2.0) * (X["day"] - 20180130)
    y += 2 * (X["city"] == "Zürich") + (X["city"] == "") - 2 * X["city"].isna()
    y += (X["raw"] == 10) + 1.0 * (X["when"] > "2024-03-04")
    y += 2.0 * (X["shop"].map(X["shop"].value_counts()) < 3)
    return X, y.to_numpy()


def new_rows():
    """Rows in another column order, with categories and missing values that training never saw."""
    X = messy(seed=1)[0].astype({"day": float, "raw": float})
    X.loc[:20, "city"], X.loc[10:30, "raw"] = "Atlantis", 99
    X.loc[25:50, ["day", "raw", "when", "shop"]] = None
    return X.iloc[:, ::-1]


@cache
def regressor():
    return fgb.FGBRegressor(n_estimators=30, learning_rate=0.3, n_jobs=1).fit(*messy())


@cache
def classifier():
    X, y = messy()
    return fgb.FGBClassifier(n_estimators=10, n_jobs=1).fit(X, np.where(y > 1, "yes", "no"))


def random_model(seed, outputs=(), link="identity", n_splits=(0, 1, 2, 7, 20), chain=False):
    """A model and rows for it. Features repeat on paths, and some leaves have no cover."""
    rng = np.random.default_rng(seed)
    n_values = [2, 5, 255, 3, 40, 300]
    fields = (Field(),) * 3 + tuple(Field(tuple(map(str, range(n)))) for n in n_values[3:])
    edges = np.full((6, N_CODES), np.inf)
    for feature, n in enumerate(n_values):
        edges[feature, : min(n, 255) - 1] = np.arange(min(n, 255) - 1) + 0.5
    terms = []
    for n in n_splits:
        feature = rng.integers(6, size=n, dtype=np.int32)
        cut = rng.integers(np.minimum(n_values, 255)[feature])[:, None]
        moved = np.where(feature[:, None] < 3, np.arange(256) > cut, rng.random((n, 256)) < 0.5)
        moved[:, 0] = rng.random(n) < 0.5
        leaf = np.arange(n) if chain else rng.integers(np.arange(n) + 1)
        moved = np.packbits(moved, axis=1, bitorder="little")
        tree = Tree(leaf.astype(np.int32), feature, moved, np.ones(n))
        cover = rng.random(n + 1) ** 4 * np.append(1, rng.random(n) < 0.8)
        terms.append(Term(tree, rng.normal(size=(n + 1, *outputs)), cover / cover.sum()))
    link = NamedLink(link) if isinstance(link, str | tuple) else link
    start = rng.normal(size=outputs or None)
    X = pd.DataFrame(rng.integers(n_values, size=(300, 6)), columns=list("abcdef"))
    X = X.astype(dict.fromkeys("def", str)).mask(rng.random(X.shape) < 0.15)
    return Model(Schema(tuple("abcdef"), fields), Bins(edges), start, link, tuple(terms)), X
