"""The data that benchmarks run on. Real sets are Parquet files that the user supplies."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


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


def synthetic(objective: str, n_rows: int = 1_000_000, n_features: int = 28) -> Task:
    """Normal features, 20 of which act through 30 interactions; as many rows again to test."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * n_rows, n_features), dtype=np.float32)
    signal = np.zeros(len(X), np.float32)
    for _ in range(30):
        a, b, c = (X[:, k] for k in rng.integers(min(n_features, 20), size=3))
        size, offset, ripple = rng.normal(size=3)
        signal += size * np.tanh(1.5 * a + offset) * np.where(b > offset / 2, 1.0, -0.3)
        signal += ripple / 4 * np.sin(2 * c) * a
    signal = 2 * (signal - signal.mean()) / signal.std()
    noisy = signal + (rng.logistic if objective == "logistic" else rng.normal)(size=len(X))
    y = (noisy > 0 if objective == "logistic" else noisy).astype(np.float32)
    name = f"{n_rows:,} x {n_features}, {objective}"
    return Task(name, objective, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])
