"""Every library with its default settings, on real and synthetic sets.

    python -m benchmarks.accuracy --data DIRECTORY [--cache DIRECTORY] [--sets NAME ...]

The error is RMSE or log-loss on test rows, and the time is CPU seconds of `fit` on one thread.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy import special
from sklearn import datasets, ensemble, metrics, model_selection
from threadpoolctl import threadpool_limits

import fgb
from benchmarks import tasks

PEERS = ["CatBoost", "LightGBM", "XGBoost", "scikit-learn"]
MOST_ROWS_FOR_ALL_FOLDS, SYNTHETIC_TEST_ROWS = 15_000, 10_000


def folds(name, objective, X, y):
    """Three folds, or the first of them for a large set."""
    splitter = model_selection.KFold if objective == "squared" else model_selection.StratifiedKFold
    X, parts = pd.DataFrame(X), list(splitter(3, shuffle=True, random_state=0).split(X, y))
    for train, test in parts if len(y) <= MOST_ROWS_FOR_ALL_FOLDS else parts[:1]:
        yield tasks.Task(name, objective, X.iloc[train], y[train], X.iloc[test], y[test])


def real(objective, target, name, directory, without=(), categories=()):
    X, y, _ = tasks.read(directory, name, target)
    X = X.drop(columns=[target, *without] if target else [], errors="ignore")
    return folds(name, objective, X.astype(dict.fromkeys(categories, "category")), y)


def bundled(objective, name, _directory):
    return folds(name, objective, *getattr(datasets, f"load_{name}")(return_X_y=True))


def drawn(objective, draw, n_rows, name, _directory):
    """Three sets from one recipe."""
    for seed in range(3):
        X, y = draw(np.random.default_rng(seed), n_rows + SYNTHETIC_TEST_ROWS)
        X = pd.DataFrame(X)
        yield tasks.Task(name, objective, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def wide(rng, n_rows):
    X = rng.normal(size=(n_rows, 100))
    signal = X[:, :8] @ rng.normal(size=8) / 2 + X[:, 0] * X[:, 1]
    return X, (signal + rng.logistic(size=n_rows) > 0).astype(int)


def friedman(rng, n_rows):
    return datasets.make_friedman1(n_rows, noise=1.0, random_state=rng.integers(2**31))


def many_categories(rng, n_rows):
    X, y = pd.DataFrame(rng.normal(size=(n_rows, 3))).add_prefix("x"), rng.normal(size=n_rows)
    for size, effect in (10, 0.5), (100, 0.5), (1000, 0.5), (200, 0.0):
        shares = 1 / (np.arange(size) + size / 20)
        codes = rng.choice(size, n_rows, p=shares / shares.sum())
        X[f"of_{size}"] = pd.Categorical(codes)
        y += effect * rng.normal(size=size)[codes]
    return X, y + np.sin(2 * X.x0.to_numpy()) + (X.x1 * (X.of_10.cat.codes % 2)).to_numpy()


def rare_class(rng, n_rows):
    X = rng.normal(size=(n_rows, 12))
    signal = X[:, 0] + np.abs(X[:, 1]) + X[:, 2] * (X[:, 3] > 0) + X[:, 4:8].sum(axis=1) / 3
    return X, (rng.random(n_rows) < special.expit(signal - 6.5)).astype(int)


OTHER_LABELS = [f"Class{k}" for k in range(2, 15)]
TUNED_ON = {
    "uci_concrete": partial(real, "squared", None),
    "uci_kin8nm": partial(real, "squared", None),
    "uci_power": partial(real, "squared", None),
    "uci_wine": partial(real, "squared", None),
    "uci_yacht": partial(real, "squared", None),
    "california_housing": partial(real, "squared", None),
    "diabetes": partial(bundled, "squared"),
    "tiny": partial(drawn, "squared", friedman, 100),
    "many_categories": partial(drawn, "squared", many_categories, 5000),
    "adult": partial(real, "log", None),
    "higgs_sample": partial(real, "log", None),
    "mammography": partial(real, "log", None),
    "breast_cancer": partial(bundled, "log"),
    "wide": partial(drawn, "log", wide, 1000),
    "iris": partial(bundled, "log"),
    "digits": partial(bundled, "log"),
    "letter": partial(real, "log", "letter"),
}
LEFT_OUT = {
    "uci_energy": partial(real, "squared", None),
    "uci_naval": partial(real, "squared", None),
    "uci_protein": partial(real, "squared", None),
    "bemtpl97": partial(real, "squared", None, categories=["postcode"]),
    "lightgbm_rank": partial(real, "squared", "relevance", without=["qid"]),
    "support2": partial(real, "log", "event", without=["time"]),
    "yeast_multilabel": partial(real, "log", "Class1", without=OTHER_LABELS),
    "rare_class": partial(drawn, "log", rare_class, 10_000),
    "wine": partial(bundled, "log"),
}
SETS = TUNED_ON | LEFT_OUT


def default_model(library, task):
    """No settings but one thread, silence, and what a library needs to read categories."""
    kind = "Regressor" if task.objective == "squared" else "Classifier"
    if library == "fgb":
        return getattr(fgb, f"FGB{kind}")(n_jobs=1, verbose=False)
    if library == "CatBoost":
        names = list(task.X.select_dtypes("category"))
        quiet = {"verbose": False, "allow_writing_files": False}
        return getattr(catboost, f"CatBoost{kind}")(thread_count=1, cat_features=names, **quiet)
    if library == "LightGBM":
        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1)
    if library == "XGBoost":
        return getattr(xgboost, f"XGB{kind}")(n_jobs=1, enable_categorical=True)
    return getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)


def readable(library, X):
    """CatBoost refuses a missing category, and scikit-learn more than 255 categories."""
    for name, column in X.select_dtypes("category").items():
        is_too_many = library == "scikit-learn" and len(column.cat.categories) > 255
        if library == "CatBoost" or is_too_many:
            X = X.assign(**{name: column.cat.codes})
    return X


def error(model, task, X_test):
    if task.objective == "squared":
        return metrics.root_mean_squared_error(task.y_test, model.predict(X_test))
    return metrics.log_loss(task.y_test, model.predict_proba(X_test))


def measure(library, task):
    model, X = default_model(library, task), readable(library, task.X)
    y = task.y if task.objective == "squared" else task.y.astype(int)
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    return {"error": error(model, task, readable(library, task.X_test)), "seconds": seconds}


def results(library, name, data, cache):
    """One row a split. Only the peers' are cached."""
    path = cache / f"{name}-{library}.json" if cache and library in PEERS else None
    if path and path.exists():
        return json.loads(path.read_text())
    rows = [measure(library, task) for task in SETS[name](name, data)]
    if path:
        path.write_text(json.dumps(rows))
    return rows


def report(title, errors, seconds):
    behind = errors["fgb"] / errors[PEERS].min(axis=1) - 1
    table = errors.assign(behind=behind.map("{:+.1%}".format))
    table = table.assign(fgb_s=seconds["fgb"].round(1), CatBoost_s=seconds["CatBoost"].round(1))
    print(f"\n{title}\n{table.to_string(float_format='{:.5g}'.format)}")
    summary = {"mean rank": errors.rank(axis=1).mean(), "seconds": seconds.sum()}
    print(pd.DataFrame(summary).T.round(2).to_string())
    print(f"Within 1% of the best peer, or better: {(behind <= 0.01).sum()} of {len(behind)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="holds the Parquet files")
    parser.add_argument("--cache", type=Path, help="a directory for the peers' results")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS), metavar="NAME")
    options = parser.parse_args()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    rows = [
        {"set": name, "library": library, **row}
        for name in options.sets
        for library in ["fgb", *PEERS]
        for row in results(library, name, options.data, options.cache)
    ]
    means = pd.DataFrame(rows).pivot_table(index="set", columns="library", sort=False)
    for title, names in ("Tuned on", TUNED_ON), ("Left out", LEFT_OUT):
        if len(part := means[means.index.isin(list(names))]):
            report(title, part["error"], part["seconds"])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
