"""The data that benchmarks run on. Real sets are Parquet files that the user supplies."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse


@dataclass(frozen=True)
class Task:
    name: str
    objective: str
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray


# Target, and the columns that are neither target nor feature.
TARGETS = {
    "adult": ("income", ["is_test"]),
    "bemtpl97": ("nclaims", ["amount"]),
    "california_housing": ("median_house_value", []),
}


def read(directory: Path, name: str, target: str | None = None):
    """A real set's features and labels; two classes become 0 and 1."""
    frame = pd.read_parquet(directory / f"{name}.parquet")
    usual, others = TARGETS.get(name, ("y", ["is_test"]))
    labels = frame[target or usual]
    labels = labels.cat.codes if labels.dtype == "category" else labels
    return frame.drop(columns=[usual, *others], errors="ignore"), labels.to_numpy(float), frame


def real(directory: Path, name: str, objective: str) -> Task:
    """Test rows are the source's own, or else every fifth."""
    X, y, frame = read(directory, name)
    test = frame["is_test"].to_numpy() if "is_test" in frame else np.arange(len(y)) % 5 == 0
    return Task(name, objective, X[~test], y[~test], X[test], y[test])


def synthetic(
    objective: str, n_rows: int = 1_000_000, n_features: int = 28, n_test: int | None = None
) -> Task:
    """Normal features, 20 of which act through 30 interactions. As many rows test, by default."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + (n_test or n_rows), n_features), dtype=np.float32)
    signals = [_signal(rng, X) for _ in range(10 if objective == "multiclass" else 1)]
    return _task(
        f"{n_rows:,} x {n_features:,}", objective, X, _labels(rng, objective, signals), n_rows
    )


def categorical(n_rows: int = 100_000) -> Task:
    """Twenty categories of 3 to 200 levels, and four numbers."""
    rng, sizes = np.random.default_rng(0), np.geomspace(3, 200, 20).astype(int)
    codes = [rng.integers(size, size=2 * n_rows) for size in sizes]
    hidden = np.column_stack([rng.normal(size=own.max() + 1)[own] for own in codes])
    X = pd.DataFrame({f"c{k}": pd.Categorical(own) for k, own in enumerate(codes)})
    X[list("wxyz")] = hidden[:, :4] + rng.normal(size=(len(X), 4))
    y = _labels(rng, "logistic", [_signal(rng, hidden)])
    return _task(f"{n_rows:,} x 24, mostly categories", "logistic", X, y, n_rows)


def sparse(n_rows: int = 50_000, n_features: int = 1000) -> Task:
    """One entry in a hundred is not zero, and a fifth of the columns matter."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(2 * n_rows, n_features, 0.01, "csr", np.float32, rng)
    signal = X @ (rng.normal(size=n_features) * (rng.random(n_features) < 0.2))
    y = _labels(rng, "logistic", [2 * signal / signal.std()])
    return _task(f"{n_rows:,} x {n_features:,}, 1% dense", "logistic", X, y, n_rows)


def _task(name, objective, X, y, n_rows):
    return Task(f"{name}, {objective}", objective, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _signal(rng, X):
    signal = np.zeros(len(X), np.float32)
    for _ in range(30):
        a, b, c = (X[:, k] for k in rng.integers(min(X.shape[1], 20), size=3))
        size, offset, ripple = rng.normal(size=3)
        signal += size * np.tanh(1.5 * a + offset) * np.where(b > offset / 2, 1.0, -0.3)
        signal += ripple / 4 * np.sin(2 * c) * a
    return 2 * (signal - signal.mean()) / signal.std()


def _labels(rng, objective, signals):
    signal, n_rows = signals[0], len(signals[0])
    match objective:
        case "logistic":
            return (signal + rng.logistic(size=n_rows) > 0).astype(np.float32)
        case "multiclass":
            return (signals + rng.gumbel(size=np.shape(signals))).argmax(axis=0)
        case "poisson":
            return rng.poisson(np.exp(signal / 3)).astype(np.float32)
        case "gamma":
            return rng.gamma(2, np.exp(signal / 3) / 2)
        case "tweedie":
            return rng.gamma(rng.poisson(np.exp(signal / 3)))
        case "ranking":
            relevance = np.digitize(signal + rng.normal(size=n_rows), [1, 2, 3, 4])
            return pd.DataFrame({"relevance": relevance, "qid": np.arange(n_rows) // 50})
        case "survival":
            death, end = rng.exponential(np.exp(-signal / 3)), rng.exponential(3, n_rows)
            return pd.DataFrame({"time": np.minimum(death, end), "event": 1 * (death < end)})
    return (signal + rng.normal(size=n_rows)).astype(np.float32)
