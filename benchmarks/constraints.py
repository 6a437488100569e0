"""What monotone constraints cost in accuracy, beside LightGBM's, and what subsampling gains.

    python -m benchmarks.constraints --data DIRECTORY

Each figure is the mean of five random splits: 60% to train, 20% to pick the best round, and 20% to
test. Both libraries use depth 6, rate 0.1, 10 rows a leaf and the same penalty and stopping rule.
"""

import argparse
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance, root_mean_squared_error

import fgb
from benchmarks import tasks


def claims(directory):
    X, counts, frame = tasks.read(directory, "bemtpl97")
    exposure = frame["expo"].to_numpy()
    return X.drop(columns="expo"), counts / exposure, exposure, "poisson", {"bm": 1}


def houses(directory):
    X, y, _ = tasks.read(directory, "california_housing")
    return X, y / 1000, np.ones(len(y)), "squared", {"median_income": 1, "housing_median_age": 1}


def fit_fgb(train, validation, loss, **settings):
    model = fgb.FGBRegressor(loss, learner=fgb.learners.Trees(**settings), n_jobs=1, verbose=False)
    X, y, weights = validation
    return model.fit(*train, X_val=X, y_val=y, sample_weight_val=weights)


def fit_lightgbm(train, validation, loss, **settings):
    # The penalty is three average rows. LightGBM inflates the Poisson Hessian by exp(0.7).
    hessian = np.average(train[1], weights=train[2]) * np.exp(0.7) if loss == "poisson" else 1
    settings |= {"objective": {"squared": "l2"}.get(loss, loss), "lambda_l2": 3 * hessian}
    settings |= {"max_depth": 6, "num_leaves": 64, "min_data_in_leaf": 10}
    train, validation = (lightgbm.Dataset(X, y, weight=w) for X, y, w in (train, validation))
    stopping = [lightgbm.early_stopping(30, verbose=False)]
    settings |= {"num_threads": 1, "verbose": -1}
    return lightgbm.train(settings, train, 2000, [validation], callbacks=stopping)


def errors(X, y, weights, loss, monotone, seed):
    order = np.random.default_rng(seed).permutation(len(y))
    parts = np.split(order, [len(y) * 6 // 10, len(y) * 8 // 10])
    *rows, (X, y, weights) = ((X.iloc[part], y[part], weights[part]) for part in parts)
    signs = [monotone.get(name, 0) for name in X]
    models = {
        "fgb": fit_fgb(*rows, loss),
        "fgb, monotone": fit_fgb(*rows, loss, monotone=monotone),
        "fgb, subsample=0.5": fit_fgb(*rows, loss, subsample=0.5),
        "fgb, colsample=0.5": fit_fgb(*rows, loss, colsample=0.5),
        "LightGBM": fit_lightgbm(*rows, loss),
    }
    for method in "basic", "advanced":
        models[f"LightGBM, monotone {method}"] = fit_lightgbm(
            *rows, loss, monotone_constraints=signs, monotone_constraints_method=method
        )
    error = mean_poisson_deviance if loss == "poisson" else root_mean_squared_error
    return {name: error(y, fit.predict(X), sample_weight=weights) for name, fit in models.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="a directory of Parquet files")
    directory = parser.parse_args().data
    for task in claims, houses:
        table = pd.DataFrame(errors(*task(directory), seed) for seed in range(5))
        summary = {"error": table.mean(), "± beside fgb": table.sub(table["fgb"], axis=0).sem()}
        print(task.__name__, pd.DataFrame(summary).round(4), sep="\n")


if __name__ == "__main__":
    main()
