"""Real jobs: fgb with no glue, beside the peers with whatever glue they need.

    python -m benchmarks.jobs --data DIRECTORY [--job PATTERN] [--library PATTERN]

Test rows are the source's own, or else every fifth. A random fifth of the other rows picks each
library's round count; results are means over a few such draws.
All use one thread, rate 0.1 and their default trees.
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import gammaln
from sklearn import metrics

import fgb
from benchmarks import job_peers as peers
from fgb import losses
from fgb.learners import Trees

LEVELS = [0.1, 0.5, 0.9]
CAUCHY_SCALE = 50_000.0
SURROGATES = ["log_loss", "exponential", "focal", "savage", "sigmoid"]
LARGER_LEAVES = Trees(min_samples_leaf=30)
LABELS = {
    "bemtpl97": ["nclaims", "expo", "amount"],
    "support2": ["time", "event"],
    "california_housing": ["price"],
    "adult": ["label"],
    "mammography": ["label"],
    "lightgbm_rank": ["relevance", "qid"],
}
PROOFS = Counter()


class Part(NamedTuple):
    X: pd.DataFrame
    y: pd.DataFrame


class Split(NamedTuple):
    train: Part
    validation: Part
    test: Part


class Job(NamedTuple):
    data: str
    measure: Callable  # of the test labels and a library's predictions
    libraries: dict[str, Callable]
    corrupt: Callable = lambda y, rng: y  # all labels but the test rows'
    n_splits: int = 3  # more where the draw matters as much as the library


def read(directory, job, seed):
    names = {"median_house_value": "price", "y": "label"}
    frame = pd.read_parquet(directory / f"{job.data}.parquet").rename(columns=names)
    if job.data == "adult":
        frame["label"] = frame.pop("income").cat.codes
    test = frame.pop("is_test").to_numpy() if "is_test" in frame else frame.index % 5 == 0
    X, y = frame.drop(columns=LABELS[job.data]), frame[LABELS[job.data]]
    rng = np.random.default_rng(seed)
    unit = pd.factorize(y.get("qid", y.index))[0]
    held = rng.permutation(unit.max() + 1)[unit] % 5 == 0
    seen = job.corrupt(y, rng)
    parts = (Part(X[rows], seen[rows]) for rows in (~test & ~held, ~test & held))
    return Split(*parts, Part(X[test], y[test]))


def with_outliers(y, rng):
    return y.assign(price=y.price * np.where(rng.random(len(y)) < 0.1, 10, 1))


def with_flips(y, rng):
    return y.assign(label=y.label ^ (rng.random(len(y)) < 0.2))


# Measures


def deviance(y, rate):
    return {"Poisson deviance": metrics.mean_poisson_deviance(y.nclaims, y.expo * rate)}


def concordance(y, risk):
    time, died = y.time.to_numpy(), y.event.to_numpy() == 1
    comparable = died[:, None] & (time[:, None] < time)
    return {"concordance": np.mean((1 + np.sign(risk[:, None] - risk))[comparable]) / 2}


def censored_fit(y, found):
    return {"NLL": peers.censored_nll(y, *found).mean(), **concordance(y, -found[0])}


def cost(y, found):
    return {"mean cost": 4 * metrics.mean_pinball_loss(y.price, found, alpha=0.75)}


def pinball(y, found):
    each = [
        metrics.mean_pinball_loss(y.price, q, alpha=a) for a, q in zip(LEVELS, found.T, strict=True)
    ]
    return {"pinball": np.mean(each), "share crossing": (np.diff(found) < 0).any(axis=1).mean()}


def nll(y, log_density):
    return {"NLL": -log_density(y.price).mean()}


def ndcg(y, found):
    """Gains are 2^relevance - 1. A query with nothing to order counts as perfect."""
    scores = [
        metrics.ndcg_score([2.0**query.relevance - 1], [query.found], k=5)
        if query.relevance.nunique() > 1
        else 1.0
        for _, query in y.assign(found=found).groupby("qid")
    ]
    return {"NDCG@5": np.mean(scores)}


# fgb


def fit(split, loss, label=slice(None), estimator=fgb.FGBRegressor, **settings):
    (X, y), (X_val, y_val) = split.train, split.validation
    model = estimator(loss=loss, learning_rate=peers.RATE, n_jobs=1, verbose=False, **settings)
    model.fit(X, y.loc[:, label], X_val=X_val, y_val=y_val.loc[:, label])
    PROOFS.update(model.history_["proof"].tolist())
    return model


def predict(split, *arguments, **settings):
    return fit(split, *arguments, **settings).predict(split.test.X)


def density(split, loss):
    return fit(split, loss, "price").predict_distribution(split.test.X).log_density


@fgb.loss(target="nclaims", link="log")
def claims(y, z):
    return y["expo"] * jnp.exp(z) - y["nclaims"] * z


@fgb.loss(target="nclaims", link="log")
def dispersed_claims(y, z, theta: float = fgb.learn(1.0, positive=True)):
    count, odds = y["nclaims"], y["expo"] * jnp.exp(z) / theta
    ways = gammaln(count + theta) - gammaln(theta)
    return (count + theta) * jnp.log1p(odds) - count * jnp.log(odds) - ways


def fgb_negative_binomial(split):
    model = fit(split, dispersed_claims)
    return model.predict(split.test.X), model.parameters_["theta"]


def dearer_below(y, z):
    return jnp.where(y > z, 3 * (y - z), z - y)


def cauchy(y, z):
    return jnp.log1p(((y - z) / CAUCHY_SCALE) ** 2)


def best_surrogate(split, metric, **settings):
    """The scores of the loss that does best on the noisy validation rows."""
    X, y = split.validation
    models = (fit(split, loss, "label", fgb.FGBClassifier, **settings) for loss in SURROGATES)
    best = max(models, key=lambda model: metric(y.label, model.decision_function(X)))
    return best.decision_function(split.test.X)


def accuracy(y, scores):
    return np.mean(y == (scores > 0))


def flipped(data, name, measure, metric):
    libraries = {
        "fgb": partial(best_surrogate, metric=metric),
        "fgb, larger leaves": partial(best_surrogate, metric=metric, learner=LARGER_LEAVES),
        "LightGBM": partial(peers.light, label="label", objective="binary"),
        "XGBoost": partial(peers.xgb, label="label", objective="binary:logistic"),
        "CatBoost": partial(peers.cat, label="label", loss="Logloss"),
    }
    return Job(data, lambda y, found: {name: measure(y.label, found)}, libraries, with_flips, 10)


def light_quantile(split, alpha):
    return peers.light(split, "price", objective="quantile", alpha=alpha)


def xgb_quantile(split, alpha):
    return peers.xgb(split, "price", objective="reg:quantileerror", quantile_alpha=alpha)


def light_ranker(objective):
    return partial(peers.light, label="relevance", objective=objective, eval_at=5)


def fgb_ranker(loss):
    return partial(predict, loss=loss, estimator=fgb.FGBRanker)


JOBS = {
    "claims, Poisson": Job(
        "bemtpl97",
        deviance,
        {
            "fgb": lambda s: predict(s, claims, learner=Trees(monotone={"bm": 1})),
            "LightGBM": peers.light_poisson,
            "XGBoost": peers.xgb_poisson,
        },
    ),
    "claims, negative binomial": Job(
        "bemtpl97",
        lambda y, found: {"NLL": peers.negative_binomial_nll(y, *found).mean()},
        {"fgb": fgb_negative_binomial, "LightGBM by hand": peers.light_negative_binomial},
    ),
    "censored log-normal": Job(
        "support2",
        censored_fit,
        {
            "fgb": lambda s: predict(s, losses.CensoredLogNormal(time="time", event="event")).T,
            "LightGBM by hand": peers.light_censored,
        },
    ),
    "Cox": Job(
        "support2",
        concordance,
        {
            "fgb": lambda s: predict(s, losses.Cox(time="time", event="event")),
            "XGBoost": peers.xgb_cox,
        },
    ),
    "asymmetric cost": Job(
        "california_housing",
        cost,
        {
            "fgb": lambda s: predict(s, dearer_below, "price"),
            "LightGBM": partial(light_quantile, alpha=0.75),
            "XGBoost": partial(xgb_quantile, alpha=0.75),
            "CatBoost": partial(peers.cat, label="price", loss="Quantile:alpha=0.75"),
        },
        n_splits=10,
    ),
    "quantiles": Job(
        "california_housing",
        pinball,
        {
            "fgb": lambda s: predict(s, losses.Quantiles(LEVELS), "price"),
            "LightGBM": lambda s: np.column_stack([light_quantile(s, a) for a in LEVELS]),
            "XGBoost": partial(xgb_quantile, alpha=LEVELS),
            "CatBoost": partial(peers.cat, label="price", loss="MultiQuantile:alpha=0.1,0.5,0.9"),
        },
    ),
    "Cauchy": Job(
        "california_housing",
        lambda y, found: {"clean MAE": metrics.mean_absolute_error(y.price, found)},
        {
            "fgb": lambda s: predict(s, cauchy, "price"),
            "LightGBM by hand": partial(peers.light_cauchy, scale=CAUCHY_SCALE),
        },
        with_outliers,
    ),
    "Normal": Job(
        "california_housing",
        nll,
        {
            "fgb": lambda s: density(s, losses.Normal()),
            "LightGBM by hand": partial(peers.light_student, df=np.inf),
            "CatBoost": peers.cat_normal,
            "NGBoost": peers.ngboost_normal,
        },
    ),
    "Student-t": Job(
        "california_housing",
        nll,
        {
            "fgb": lambda s: density(s, losses.StudentT()),
            "LightGBM by hand": partial(peers.light_student, df=3.0),
        },
    ),
    "flipped labels, adult": flipped("adult", "error", lambda y, z: 1 - accuracy(y, z), accuracy),
    "flipped labels, mammography": flipped(
        "mammography", "AUC", metrics.roc_auc_score, metrics.roc_auc_score
    ),
    "ranking": Job(
        "lightgbm_rank",
        ndcg,
        {
            "fgb listwise": fgb_ranker("listnet"),
            "fgb pairwise": fgb_ranker("ranknet"),
            "LightGBM lambdarank": light_ranker("lambdarank"),
            "LightGBM xendcg": light_ranker("rank_xendcg"),
            "XGBoost": partial(
                peers.xgb, label="relevance", objective="rank:ndcg", eval_metric="ndcg@5"
            ),
            "CatBoost": partial(peers.cat, label="relevance", loss="QuerySoftMax"),
        },
        n_splits=10,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--job", default="", help="run the jobs whose names match this pattern")
    parser.add_argument("--library", default="", help="likewise for the libraries")
    arguments = parser.parse_args()
    for name in filter(re.compile(arguments.job).search, JOBS):
        job = JOBS[name]
        splits = [read(arguments.data, job, seed) for seed in range(job.n_splits)]
        for library in filter(re.compile(arguments.library).search, job.libraries):
            PROOFS.clear()
            results = []
            for split in splits:
                began = time.process_time()
                found = job.libraries[library](split)
                seconds = time.process_time() - began
                results.append({**job.measure(split.test.y, found), "CPU seconds": seconds})
            means = ", ".join(f"{k} {v:.5g}" for k, v in pd.DataFrame(results).mean().items())
            print(f"{name:28}{library:20}{means} {dict(PROOFS) or ''}", flush=True)


if __name__ == "__main__":
    main()
