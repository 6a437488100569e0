"""Prediction beside other libraries: one row, a new process, and large batches.

    python -m benchmarks.serving [--only row|start|batch] [--models DIRECTORY]

Every library fits depth 6 at rate 0.1 to the same rows. Fitting takes far longer than timing,
so `--models` keeps the fitted models between runs.
"""

import argparse
import functools
import gc
import subprocess
import sys
import tempfile
from pathlib import Path

import catboost
import jax.numpy as jnp
import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost

import fgb
from benchmarks import tasks
from benchmarks.contenders import categorical
from benchmarks.speed import timed

N_TRAINING_ROWS, N_ROWS, N_OUTPUTS = 20_000, 200_000, 10
LIBRARIES = ("fgb", "LightGBM", "XGBoost", "CatBoost")
SCRIPTS = {
    "fgb": "import fgb; model = fgb.load(path)",
    "LightGBM": "import lightgbm; model = lightgbm.Booster(model_file=path)",
}


@functools.cache
def data(kind):
    """Features and labels. "mixed" has float64, integer and categorical columns."""
    task = tasks.synthetic("squared", N_ROWS)
    X, y = task.X, task.y
    if kind == "vector":
        return X, y[:, None] * np.tanh(X[:, :N_OUTPUTS] + 1)
    if kind == "mixed":
        X = pd.DataFrame(X.astype(float)).add_prefix("x")
        for name in X.columns[:4]:
            X[name] = pd.cut(X[name], 12, labels=list("abcdefghijkl"), ordered=False)
        X[X.columns[4:8]] = (100 * X[X.columns[4:8]]).astype(int)
    return X, y


def fit(library, kind, n_trees):
    X, y = (part[:N_TRAINING_ROWS] for part in data(kind))
    rounds = {"n_estimators": n_trees, "learning_rate": 0.1}
    if library == "fgb":
        vector = (
            fgb.loss(lambda y, z: jnp.sum((y - z) ** 2), outputs=N_OUTPUTS) if y.ndim > 1 else None
        )
        return fgb.FGBRegressor(vector, verbose=False, **rounds).fit(X, y)
    if library == "LightGBM":
        model = lightgbm.LGBMRegressor(max_depth=6, num_leaves=64, verbose=-1, **rounds)
        return model.fit(X, y).booster_
    if library == "XGBoost":
        strategy = "multi_output_tree" if y.ndim > 1 else None
        model = xgboost.XGBRegressor(enable_categorical=True, multi_strategy=strategy, **rounds)
        return model.fit(X, y)
    model = catboost.CatBoostRegressor(
        loss_function="MultiRMSE" if y.ndim > 1 else "RMSE",
        cat_features=categorical(X),
        allow_writing_files=False,
        **rounds,
    )
    return model.fit(X, y, verbose=False)


def medians(calls, turns):
    """Seconds a call. The libraries take turns, after one that warms them up."""
    seconds = [{name: timed(call)[0] for name, call in calls.items()} for _ in range(turns + 1)]
    return pd.DataFrame(seconds[1:]).median()


def one_row(fitted):
    """Microseconds a call, for 1,000 different rows."""
    X, y = (part[:N_TRAINING_ROWS] for part in data("numbers"))
    cases = {
        f"{n} trees": [fitted(library, "numbers", n).predict for library in LIBRARIES[:2]]
        for n in (100, 1000)
    }
    light = lightgbm.LGBMClassifier(max_depth=6, num_leaves=64, verbose=-1)
    cases["100 trees, probabilities"] = [
        fgb.FGBClassifier(n_estimators=100, verbose=False).fit(X, y > 0).predict_proba,
        light.fit(X, y > 0).booster_.predict,
    ]
    rows, table = data("numbers")[0][-1000:, None].astype(float), {}
    for case, methods in cases.items():
        pairs = zip(LIBRARIES, methods, strict=False)
        calls = {name: lambda f=f: [f(row) for row in rows] for name, f in pairs}
        table[case] = medians(calls, 5) * 1e6 / len(rows)
    return pd.DataFrame(table)


def new_process(fitted, directory):
    """Seconds to start Python, import, load and predict one row."""
    table = {}
    for n_trees in (100, 1000):
        fitted("fgb", "numbers", n_trees).save(directory / "fgb")
        fitted("LightGBM", "numbers", n_trees).save_model(directory / "LightGBM")
        calls = {}
        for name, script in SCRIPTS.items():
            script = f"import sys; path = sys.argv[1]; {script}; model.predict([[0.0] * 28])"
            calls[name] = functools.partial(
                subprocess.check_call, [sys.executable, "-c", script, directory / name]
            )
        table[f"{n_trees} trees"] = medians(calls, 3)
    return pd.DataFrame(table)


def batches(fitted):
    """Milliseconds for all the rows."""
    X = data("numbers")[0]
    cases = {
        "float32 array": ("numbers", X),
        "float64 array": ("numbers", X.astype(float)),
        "polars, float32": ("numbers", pl.DataFrame(X)),
        "pandas, mixed": ("mixed", data("mixed")[0]),
        f"{N_OUTPUTS} outputs": ("vector", X),
    }
    table = {}
    for name, (kind, rows) in cases.items():
        for n_trees in (100,) if kind == "vector" else (100, 1000):
            calls = {
                library: functools.partial(fitted(library, kind, n_trees).predict, rows)
                for library in LIBRARIES
                if library != "LightGBM"
            }
            table[name, n_trees] = medians(calls, 3) * 1e3
    table = pd.DataFrame(table).T
    return table.join(table.drop(columns="fgb").div(table["fgb"], axis=0), rsuffix=" / fgb")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["row", "start", "batch"])
    parser.add_argument("--models", type=Path)
    options = parser.parse_args()

    gc.freeze()  # `timed` collects garbage, which is slow among so many modules.
    with tempfile.TemporaryDirectory() as scratch:
        fitted = joblib.Memory(options.models or scratch, verbose=0).cache(fit)
        parts = {
            "row": one_row,
            "start": functools.partial(new_process, directory=Path(scratch)),
            "batch": batches,
        }
        for name, measure in parts.items():
            if options.only in (None, name):
                print(f"\n{name}\n{measure(fitted).round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
