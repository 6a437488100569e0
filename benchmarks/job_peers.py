"""What the other libraries need for the jobs: built-in losses where they have them, else glue.

Each function takes a `Split` and returns predictions for its test rows.
"""

import catboost
import lightgbm
import ngboost
import numpy as np
import pandas as pd
import xgboost
from ngboost import distns
from scipy import optimize, special, stats
from sklearn.tree import DecisionTreeRegressor

RATE, MAX_ROUNDS, PATIENCE = 0.1, 2000, 30


def light(split, label, offset=None, evaluate=None, **params):
    """Raw scores, less any offset."""

    def dataset(part, **others):
        sizes = part.y.groupby("qid", sort=False).size() if "qid" in part.y else None
        start = offset(part.y) if offset else None
        return lightgbm.Dataset(part.X, part.y[label], group=sizes, init_score=start, **others)

    train = dataset(split.train)
    booster = lightgbm.train(
        {"learning_rate": RATE, "num_threads": 1, "verbose": -1, **params},
        train,
        MAX_ROUNDS,
        valid_sets=[dataset(split.validation, reference=train)],
        feval=evaluate,
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return booster.predict(split.test.X, raw_score=True)


def xgb(split, label, offset=None, **params):
    """Raw scores, less any offset."""

    def matrix(part, shift=offset):
        margin = shift(part.y) if shift else None
        queries = part.y.get("qid")
        y = label(part.y) if callable(label) else part.y[label]
        return xgboost.DMatrix(part.X, y, base_margin=margin, qid=queries, enable_categorical=True)

    booster = xgboost.train(
        {"eta": RATE, "nthread": 1, **params},
        matrix(split.train),
        MAX_ROUNDS,
        evals=[(matrix(split.validation), "validation")],
        callbacks=[xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)],
        verbose_eval=False,
    )
    test = matrix(split.test, offset and (lambda y: np.zeros(len(y))))
    return booster.predict(test, output_margin=True).astype(float)


def cat(split, label, loss):
    def pool(part):
        names = list(part.X.select_dtypes("category"))
        X = part.X.assign(**{name: part.X[name].cat.codes for name in names})
        return catboost.Pool(X, part.y[label], cat_features=names, group_id=part.y.get("qid"))

    settings = {"learning_rate": RATE, "iterations": MAX_ROUNDS, "thread_count": 1}
    model = catboost.CatBoost({"loss_function": loss, "allow_writing_files": False, **settings})
    model.fit(
        pool(split.train),
        eval_set=pool(split.validation),
        early_stopping_rounds=PATIENCE,
        verbose=False,
    )
    return model.predict(pool(split.test), prediction_type="RawFormulaVal")


def light_by_hand(split, label, start, nll, derivatives):
    """`derivatives(y, *scores)` gives a gradient and a positive curvature for each score."""
    start = np.atleast_1d(start)

    def evaluate(z, _):
        return "nll", np.mean(nll(split.validation.y, *z.reshape(-1, len(start)).T)), False

    def objective(z, _):
        n_rows, results = len(z), derivatives(split.train.y, *z.reshape(len(z), -1).T)
        columns = (np.column_stack([np.broadcast_to(c, n_rows) for c in r]) for r in results)
        return tuple(column.reshape(z.shape) for column in columns)

    def offset(y):
        return np.tile(start, (len(y), 1)).squeeze()

    settings = {"objective": objective, "num_class": len(start), "metric": "None"}
    return light(split, label, offset, evaluate, **settings) + start.squeeze()


# Claim counts


def _log_exposure(split):
    rate = split.train.y.nclaims.sum() / split.train.y.expo.sum()
    return np.log(rate), lambda y: np.log(rate * y.expo)


def _rising_in_bm(split):
    return tuple(int(name == "bm") for name in split.train.X)


def light_poisson(split):
    start, offset = _log_exposure(split)
    settings = {"objective": "poisson", "monotone_constraints": _rising_in_bm(split)}
    return np.exp(start + light(split, "nclaims", offset, **settings))


def xgb_poisson(split):
    start, offset = _log_exposure(split)
    settings = {"objective": "count:poisson", "monotone_constraints": _rising_in_bm(split)}
    return np.exp(start + xgb(split, "nclaims", offset, **settings))


def negative_binomial_nll(y, rate, theta):
    return -stats.nbinom.logpmf(y.nclaims, theta, theta / (theta + rate * y.expo))


def light_negative_binomial(split):
    """The dispersion is fitted on the validation rows, to a Poisson model's means."""
    y = split.validation.y
    rate = light_poisson(split._replace(test=split.validation))
    theta = optimize.minimize_scalar(
        lambda theta: negative_binomial_nll(y, rate, theta).mean(), bounds=(0.1, 100)
    ).x

    def derivatives(y, z):
        mean = y.expo * np.exp(z)
        return [theta * (mean - y.nclaims) / (theta + mean)], [theta * mean / (theta + mean)]

    def nll(y, z):
        return negative_binomial_nll(y, np.exp(z), theta)

    scores = light_by_hand(split, "nclaims", _log_exposure(split)[0], nll, derivatives)
    return np.exp(scores), theta


# Survival


def censored_nll(y, mu, sigma):
    law = stats.lognorm(sigma, scale=np.exp(mu))
    return -np.where(y.event, law.logpdf(y.time), law.logsf(y.time))


def light_censored(split):
    def derivatives(y, mu, log_sigma):
        sigma = np.exp(log_sigma)
        r = (np.log(y.time) - mu) / sigma
        pull = np.where(y.event, r, np.exp(stats.norm.logpdf(r) - special.log_ndtr(-r)))
        return [-pull / sigma, y.event - pull * r], [sigma**-2, 2.0]

    def nll(y, mu, log_sigma):
        return censored_nll(y, mu, np.exp(log_sigma))

    start = optimize.minimize(lambda z: nll(split.train.y, *z).mean(), [5.0, 1.0]).x
    mu, log_sigma = light_by_hand(split, "time", start, nll, derivatives).T
    return mu, np.exp(log_sigma)


def xgb_cox(split):
    return xgb(split, lambda y: np.where(y.event, y.time, -y.time), objective="survival:cox")


# House prices, which the glue standardises


def light_cauchy(split, scale):
    """Reweighted least squares."""

    def derivatives(y, z):
        r = z - y.price / scale
        return [r / (1 + r**2)], [1 / (1 + r**2)]

    def nll(y, z):
        return np.log1p((z - y.price / scale) ** 2)

    start = split.train.y.price.median() / scale
    return scale * light_by_hand(split, "price", start, nll, derivatives)


def light_student(split, df):
    """By the Fisher metric. An infinite `df` is the Normal distribution."""
    centre, unit = split.train.y.price.mean(), split.train.y.price.std()

    def derivatives(y, mu, log_sigma):
        sigma = np.exp(log_sigma)
        r = ((y.price - centre) / unit - mu) / sigma
        pull = r * (1 + 1 / df) / (1 + r**2 / df)
        fisher = [(1 + 1 / df) / (1 + 3 / df) / sigma**2, 2 / (1 + 3 / df)]
        return [-pull / sigma, 1 - pull * r], fisher

    def nll(y, mu, log_sigma):
        return -stats.t.logpdf((y.price - centre) / unit, df, mu, np.exp(log_sigma))

    mu, log_sigma = light_by_hand(split, "price", [0.0, 0.0], nll, derivatives).T
    return stats.t(df, centre + unit * mu, unit * np.exp(log_sigma)).logpdf


def cat_normal(split):
    mu, log_sigma = cat(split, "price", "RMSEWithUncertainty").T
    return stats.norm(mu, np.exp(log_sigma)).logpdf


def ngboost_normal(split):
    def filled(part):
        return pd.get_dummies(part.X).fillna(-1).to_numpy(float)

    unit = split.train.y.price.std()
    model = ngboost.NGBRegressor(
        distns.Normal,
        Base=DecisionTreeRegressor(max_depth=6, min_samples_leaf=20, random_state=0),
        n_estimators=MAX_ROUNDS,
        learning_rate=RATE,
        verbose=False,
    ).fit(
        filled(split.train),
        split.train.y.price / unit,
        filled(split.validation),
        split.validation.y.price / unit,
        early_stopping_rounds=PATIENCE,
    )
    found = model.pred_dist(filled(split.test), max_iter=model.best_val_loss_itr + 1).params
    return stats.norm(unit * found["loc"], unit * found["scale"]).logpdf
