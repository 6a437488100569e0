"""Fit time, prediction time and memory beside other libraries, in one run.

    python -m benchmarks.speed [--data DIRECTORY]

The peers use their built-in losses. fgb gets a bare JAX function and proves every step. All use
every core, depth 6, 100 rounds and rate 0.1, and `fit` is timed whole, binning included.
"""

import argparse
import ctypes
import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import catboost
import jax.numpy as jnp
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, metrics

import fgb
from benchmarks import tasks

LOSSES = {
    "logistic": lambda y, z: jnp.logaddexp(0.0, z) - y * z,
    "squared": lambda y, z: (y - z) ** 2 / 2,
    "poisson": fgb.loss(lambda y, z: jnp.exp(z) - y * z, link="log"),
}
METRICS = {
    "logistic": metrics.log_loss,
    "squared": metrics.mean_squared_error,
    "poisson": metrics.mean_poisson_deviance,
}


def contenders(task, seed=0):
    """A fresh estimator from each library."""
    k = list(LOSSES).index(task.objective)
    kind = "Classifier" if task.objective == "logistic" else "Regressor"
    rounds = {"n_estimators": 100, "learning_rate": 0.1}
    light = rounds | {"objective": ["binary", "l2", "poisson"][k], "verbose": -1}
    light |= {"max_depth": 6, "num_leaves": 64}
    return {
        "fgb": getattr(fgb, f"FGB{kind}")(
            LOSSES[task.objective],
            learner=fgb.learners.Trees(max_depth=6),
            verbose=False,
            random_state=seed,
            **rounds,
        ),
        "LightGBM": getattr(lightgbm, f"LGBM{kind}")(**light),
        "LightGBM quantised": getattr(lightgbm, f"LGBM{kind}")(**light, use_quantized_grad=True),
        "XGBoost": getattr(xgboost, f"XGB{kind}")(
            objective=["binary:logistic", "reg:squarederror", "count:poisson"][k],
            max_depth=6,
            enable_categorical=True,
            **rounds,
        ),
        "CatBoost": getattr(catboost, f"CatBoost{kind}")(
            loss_function=["Logloss", "RMSE", "Poisson"][k],
            depth=6,
            cat_features=categorical(task.X),
            verbose=False,
            allow_writing_files=False,
            **rounds,
        ),
        "scikit-learn": getattr(ensemble, f"HistGradientBoosting{kind}")(
            loss=["log_loss", "squared_error", "poisson"][k],
            max_iter=100,
            learning_rate=0.1,
            max_depth=6,
            max_leaf_nodes=64,
            early_stopping=False,
        ),
    }


def categorical(X):
    return list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else []


def features_for(library, X):
    """CatBoost refuses a missing category. Filling it in is not counted against it."""
    if library != "CatBoost" or not categorical(X):
        return X
    return X.assign(**{c: X[c].cat.add_categories("?").fillna("?") for c in categorical(X)})


def timed(function, *arguments):
    gc.collect()
    time.sleep(0.05)  # OpenMP's threads spin for a while after the last library's turn.
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def race(task, repeats):
    """Medians. The libraries take turns, so that noise slows them alike; fgb's seed varies."""
    runs = []
    for turn in range(repeats + 1):
        for library, model in contenders(task, turn).items():
            fit, _ = timed(model.fit, features_for(library, task.X), task.y)
            is_binary = task.objective == "logistic"
            method = model.predict_proba if is_binary else model.predict
            predict, predictions = timed(method, features_for(library, task.X_test))
            loss = METRICS[task.objective](task.y_test, predictions)
            runs.append((library, turn, fit, predict, loss))
            if library == "fgb":
                ours = model
    runs = pd.DataFrame(runs, columns=["library", "turn", "fit, s", "predict, s", "held-out loss"])
    table = runs[runs.turn > 0].drop(columns="turn").groupby("library", sort=False).median()
    table.insert(1, "first fit, s", runs[runs.turn == 0].set_index("library")["fit, s"])
    print(f"\n{task.name}\n{table.to_string(float_format='{:.5g}'.format)}", flush=True)

    own, peers = table.loc["fgb"], table.drop("fgb")
    risks = np.append(ours.initial_risk_, ours.history_["risk"])
    light_loss = peers["held-out loss"]["LightGBM"]
    return {
        "task": task.name,
        "fastest peer": peers["fit, s"].idxmin(),
        "fit": f"{peers['fit, s'].min() / own['fit, s']:.2f}x",
        "loss vs LightGBM": f"{own['held-out loss'] / light_loss - 1:+.2%}",
        "predict vs XGBoost": f"{peers['predict, s']['XGBoost'] / own['predict, s']:.1f}x",
        "lipschitz rounds": f"{np.mean(ours.history_['proof'] == 'lipschitz'):.0%}",
        "risk rose": bool((np.diff(risks) > 0).any()),
        "compiling, s": f"{max(own['first fit, s'] - own['fit, s'], 0):.1f}",
    }


def peak_megabytes(library, is_compiled):
    """The peak resident memory of a large fit, above the input and the imports. Linux only."""

    def megabytes(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))

    task = tasks.synthetic("logistic")
    if is_compiled:
        contenders(task)[library].fit(task.X[:20_000], task.y[:20_000])
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the fit could hide in memory freed earlier.
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    contenders(task)[library].fit(task.X, task.y)
    return round(megabytes("VmHWM") - before)


def memory_table():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        return pd.DataFrame(
            {
                column: {
                    library: fresh.submit(peak_megabytes, library, is_compiled).result()
                    for library in ("fgb", "LightGBM", "XGBoost")
                }
                for column, is_compiled in (("after a small fit", True), ("first fit", False))
            }
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="holds adult, bemtpl97 and uci_protein.parquet")
    parser.add_argument("--only", choices=["real", "synthetic", "memory"])
    options = parser.parse_args()

    summary = []
    if options.data and options.only in (None, "real"):
        objectives = {"bemtpl97": "poisson", "adult": "logistic", "uci_protein": "squared"}
        summary += [race(tasks.real(options.data, *pair), 9) for pair in objectives.items()]
    if options.only in (None, "synthetic"):
        summary += [race(tasks.synthetic(objective), 3) for objective in ("logistic", "squared")]
    if summary:
        print(f"\n{pd.DataFrame(summary).to_string(index=False)}")
    if options.only in (None, "memory"):
        print(f"\nPeak memory, MB, 1,000,000 x 28\n{memory_table()}")


if __name__ == "__main__":
    main()
