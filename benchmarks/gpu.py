"""Fit and prediction times on a GPU, beside XGBoost's on the same one, in one run.

    python -m benchmarks.gpu

XGBoost uses its built-in logistic loss. fgb gets a bare JAX function and proves every step. Both
take CuPy arrays and fit 100 rounds at rate 0.1 with 255 bins; `fit` is timed whole, binning
included. Prediction is of raw scores for 1,000,000 rows, from a CuPy array to a NumPy one.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import cupy
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xgboost

import fgb

SHAPES = [(1_000_000, 28), (10_000_000, 28), (1_000_000, 200)]
TEST_ROWS = 1_000_000


def logistic(y, z):
    return jnp.logaddexp(0.0, z) - y * z


def synthetic(n_rows, n_features):
    """Normal features, of which 20 act through 30 random interactions, and noisy binary labels."""
    rng, noise = np.random.default_rng(0), cupy.random.default_rng(0)
    X = noise.standard_normal((n_rows + TEST_ROWS, n_features), dtype=np.float32)
    signal = cupy.zeros(len(X))
    for _ in range(30):
        a, b, c = (X[:, k] for k in rng.integers(20, size=3).tolist())
        size, offset, ripple = rng.normal(size=3).tolist()
        signal += size * cupy.tanh(1.5 * a + offset) * cupy.where(b > offset / 2, 1.0, -0.3)
        signal += ripple / 4 * cupy.sin(2 * c) * a
    signal = 2 * (signal - signal.mean()) / signal.std()
    y = (noise.random(len(X)) < 1 / (1 + cupy.exp(-signal))).astype(np.float32)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:].get()


def contenders(depth):
    rounds = {"n_estimators": 100, "learning_rate": 0.1}
    trees = fgb.learners.Trees(max_depth=depth)
    return {
        "fgb": fgb.FGBClassifier(logistic, learner=trees, device="gpu", verbose=False, **rounds),
        "XGBoost": xgboost.XGBClassifier(max_depth=depth, max_bin=255, device="cuda", **rounds),
    }


def raw_scores(model, X):
    if isinstance(model, fgb.FGBClassifier):
        return model.predict_raw(X)
    return cupy.asnumpy(model.predict(X, output_margin=True))


def timed(function, *arguments):
    gc.collect()
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    result = function(*arguments)
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start, result


def race(X, y, X_test, y_test, depth, repeats):
    """Medians after one turn to warm up. The libraries take turns."""
    runs, models = [], contenders(depth)
    for _ in range(repeats + 1):
        for library, model in models.items():
            fit, _ = timed(model.fit, X, y)
            raw_scores(model, X_test)  # Each library lays a new model out on first use.
            predict, scores = timed(raw_scores, model, X_test)
            loss = np.mean(np.logaddexp(0.0, scores.astype(float)) - y_test * scores)
            runs.append((library, fit, predict, loss))
    table = pd.DataFrame(runs[len(models) :], columns=["library", "fit", "predict", "loss"])
    own, peer = (table.groupby("library").median().loc[library] for library in models)
    history = models["fgb"].history_
    return {
        "data": f"{len(X):,} x {X.shape[1]}",
        "depth": depth,
        "fit, ms": f"{1e3 * own.fit:.0f} / {1e3 * peer.fit:.0f}",
        "fit": f"{peer.fit / own.fit:.2f}x",
        "held-out loss": f"{own.loss / peer.loss - 1:+.3%}",
        "predict, ms": f"{1e3 * own.predict:.1f} / {1e3 * peer.predict:.1f}",
        "predict": f"{peer.predict / own.predict:.2f}x",
        "proved": f"{np.mean(history['proof'] != 'none'):.0%}",
        "bounds held": bool((history["risk"] <= history["bound"]).all()),
    }


def first_fit(library):
    X, y, *_ = synthetic(*SHAPES[0])
    return timed(contenders(6)[library].fit, X, y)[0]


def first_fits():
    """Seconds for the first fit of a new process: with JAX's disk cache empty, then filled."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        turns = {"fgb, empty cache": "fgb", "fgb, warm cache": "fgb", "XGBoost": "XGBoost"}
        return {name: fresh.submit(first_fit, library).result() for name, library in turns.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["warm", "cold"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would leave XGBoost little room.

    if options.only != "cold":
        summary = []
        for shape in SHAPES:
            data = synthetic(*shape)
            for depth in (6, 8):
                summary.append(race(*data, depth, options.repeats))
                print(*summary[-1].values(), sep=" | ", file=sys.stderr, flush=True)
        print(f"\nTimes are fgb / XGBoost.\n{pd.DataFrame(summary).to_string(index=False)}")
    if options.only != "warm":
        print(f"\nFirst fit, s\n{pd.Series(first_fits()).round(2).to_string()}")


if __name__ == "__main__":
    main()
