"""Each library's estimator for each objective. fgb's losses are bare functions, as a user's are."""

from typing import NamedTuple

import catboost
import jax
import jax.numpy as jnp
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble

import fgb
from fgb.estimators.ranker import mean_ndcg


class Objective(NamedTuple):
    loss: object
    lightgbm: dict | None
    xgboost: dict | None
    catboost: str | None = None
    sklearn: str | None = None
    floor: object = None  # the labels' own least risk, so that likelihoods compare as deviances


def _pinball(y, z):
    return jnp.maximum(0.9 * (y - z), -0.1 * (y - z))


def _huber(y, z):
    return jnp.where(jnp.abs(y - z) < 1, (y - z) ** 2 / 2, jnp.abs(y - z) - 0.5)


def _logarithm(y):
    return np.log(np.maximum(y, 1e-30))


OBJECTIVES = {
    "logistic": Objective(
        lambda y, z: jnp.logaddexp(0.0, z) - y * z,
        {"objective": "binary"},
        {"objective": "binary:logistic"},
        "Logloss",
        "log_loss",
    ),
    "squared": Objective(
        lambda y, z: (y - z) ** 2 / 2,
        {"objective": "l2"},
        {"objective": "reg:squarederror"},
        "RMSE",
        "squared_error",
    ),
    "absolute": Objective(
        lambda y, z: jnp.abs(y - z), {"objective": "l1"}, {"objective": "reg:absoluteerror"}, "MAE"
    ),
    "quantile": Objective(
        _pinball,
        {"objective": "quantile", "alpha": 0.9},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    ),
    "huber": Objective(_huber, {"objective": "huber", "alpha": 1.0}, None, "Huber:delta=1"),
    "poisson": Objective(
        lambda y, z: jnp.exp(z) - y * z,
        {"objective": "poisson"},
        {"objective": "count:poisson"},
        "Poisson",
        floor=_logarithm,
    ),
    "gamma": Objective(
        lambda y, z: y * jnp.exp(-z) + z,
        {"objective": "gamma"},
        {"objective": "reg:gamma"},
        floor=_logarithm,
    ),
    "tweedie": Objective(
        lambda y, z: 2 * jnp.exp(z / 2) + 2 * y * jnp.exp(-z / 2),
        {"objective": "tweedie"},
        {"objective": "reg:tweedie"},
        floor=_logarithm,
    ),
    "multiclass": Objective(
        fgb.loss(lambda y, z: jax.nn.logsumexp(z) - z[y], link="softmax"),
        {"objective": "multiclass"},
        {"objective": "multi:softprob"},
        "MultiClass",
    ),
    "ranking": Objective(
        fgb.losses.ListNet(), {"objective": "rank_xendcg"}, {"objective": "rank:ndcg"}
    ),
    "survival": Objective(fgb.losses.Cox(), None, {"objective": "survival:cox"}),
}
_KINDS = {"logistic": "Classifier", "multiclass": "Classifier", "ranking": "Ranker"}


def ours(task, depth=6, n_rounds=100, **settings):
    estimator = getattr(fgb, f"FGB{_KINDS.get(task.objective, 'Regressor')}")
    learner, loss = fgb.learners.Trees(max_depth=depth), OBJECTIVES[task.objective].loss
    settings |= {"n_estimators": n_rounds, "learning_rate": 0.1, "verbose": False}
    return estimator(loss, learner=learner, **settings)


def peers(task, depth=6):
    """The libraries that have the objective built in."""
    objective, kind = OBJECTIVES[task.objective], _KINDS.get(task.objective, "Regressor")
    shared, found = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": depth}, {}
    if objective.lightgbm:
        settings = objective.lightgbm | shared | {"num_leaves": 2**depth, "verbose": -1}
        found["LightGBM"] = getattr(lightgbm, f"LGBM{kind}")(**settings)
        if task.objective in ("logistic", "squared"):
            quantised = getattr(lightgbm, f"LGBM{kind}")(**settings, use_quantized_grad=True)
            found["LightGBM quantised"] = quantised
    if objective.xgboost:
        settings = objective.xgboost | shared | {"enable_categorical": True}
        found["XGBoost"] = getattr(xgboost, f"XGB{kind}")(**settings)
    if objective.catboost:
        settings = shared | {"verbose": False, "allow_writing_files": False}
        settings |= {"loss_function": objective.catboost, "cat_features": categorical(task.X)}
        found["CatBoost"] = getattr(catboost, f"CatBoost{kind}")(**settings)
    if objective.sklearn and isinstance(task.X, np.ndarray | pd.DataFrame):
        settings = {"max_depth": depth, "max_leaf_nodes": 2**depth, "early_stopping": False}
        estimator = getattr(ensemble, f"HistGradientBoosting{kind}")
        found["scikit-learn"] = estimator(objective.sklearn, **settings)
    return found


def categorical(X):
    return list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else []


def fit_arguments(library, task):
    """The task as the library wants it. Converting it is not counted against anyone."""
    if task.objective == "survival":
        return (task.X, task.y["time"] * (2 * task.y["event"] - 1)), {}
    if task.objective == "ranking":
        sizes = task.y.groupby("qid").size()
        groups = {"qid": task.y["qid"]} if library == "XGBoost" else {"group": sizes}
        return (task.X, task.y["relevance"]), groups
    return (task.X, task.y), {}


def raw_scores(library, model, X):
    if library == "scikit-learn":
        return getattr(model, "decision_function", model.predict)(X)
    options = {
        "LightGBM": {"raw_score": True},
        "XGBoost": {"output_margin": True},
        "CatBoost": {"prediction_type": "RawFormulaVal"},
    }
    return model.predict(X, **options[library.split()[0]])


def held_out_loss(task, scores):
    """The objective itself, less any floor; for ranking, one minus NDCG."""
    objective = OBJECTIVES[task.objective]
    if task.objective == "ranking":
        return 1 - mean_ndcg(objective.loss, scores, task.y_test, None, 10)
    floor = objective.floor and fgb.risk(objective.loss, task.y_test, objective.floor(task.y_test))
    return fgb.risk(objective.loss, task.y_test, scores) - (floor or 0.0)
