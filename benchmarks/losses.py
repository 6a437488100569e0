"""Bare JAX losses beside the peers' built-in losses, and beside the peers given autodiff.

    python -m benchmarks.losses --data DIRECTORY [--plot FILE]

Each row is the mean of five random splits: 60% to train, 20% to pick each library's best round,
and 20% to test. All libraries use depth 6, rate 0.1 and the same stopping rule.
"""

import argparse
import time
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy import special

import fgb
from benchmarks import tasks

MAX_ROUNDS, PATIENCE, TIMED_ROUNDS = 1000, 30, 100
PEERS = {"LightGBM": "o", "XGBoost": "s"}
LINKS = {"poisson": np.log, "gamma": np.log, "tweedie": np.log, "binary": special.logit}


@dataclass(frozen=True)
class Case:
    loss_name: str
    data: str
    loss: object
    light: dict | None = None  # `None` gives the peers the loss's autodiff derivatives
    xgb: dict = field(default_factory=dict)
    floor: object = np.zeros_like  # each row's least possible loss, so that ratios mean something


def absolute(data):
    return Case(
        "absolute",
        data,
        lambda y, z: jnp.abs(y - z),
        {"objective": "l1"},
        {"objective": "reg:absoluteerror"},
    )


def quantile(data, alpha):
    return Case(
        f"quantile {alpha}",
        data,
        lambda y, z: jnp.maximum(alpha * (y - z), (alpha - 1) * (y - z)),
        {"objective": "quantile", "alpha": alpha},
        {"objective": "reg:quantileerror", "quantile_alpha": alpha},
    )


def huber(data, delta):
    def loss(y, z):
        size = jnp.abs(y - z)
        return jnp.where(size <= delta, size**2 / 2, delta * (size - delta / 2))

    # XGBoost has only the smooth variant. It is stopped and scored by the true loss, like the rest.
    smooth = {"objective": "reg:pseudohubererror", "huber_slope": delta}
    return Case("Huber", data, loss, {"objective": "huber", "alpha": delta}, smooth)


def poisson(data):
    return Case(
        "Poisson",
        data,
        lambda y, z: jnp.exp(z) - y * z,
        {"objective": "poisson"},
        {"objective": "count:poisson"},
        lambda y: y - y * np.log(np.where(y > 0, y, 1)),
    )


def gamma(data):
    return Case(
        "Gamma",
        data,
        lambda y, z: y * jnp.exp(-z) + z,
        {"objective": "gamma"},
        {"objective": "reg:gamma"},
        lambda y: 1 + np.log(y),
    )


def tweedie(data):
    return Case(
        "Tweedie",
        data,
        lambda y, z: 2 * y * jnp.exp(-z / 2) + 2 * jnp.exp(z / 2),
        {"objective": "tweedie"},
        {"objective": "reg:tweedie"},
        lambda y: 4 * np.sqrt(y),
    )


def log_loss(data):
    return Case(
        "log-loss",
        data,
        lambda y, z: jnp.logaddexp(0.0, z) - y * z,
        {"objective": "binary"},
        {"objective": "binary:logistic"},
    )


def custom(name, data, **params):
    return Case(name, data, fgb.losses.CATALOGUE[name].with_params(**params))


# A typical error of a good model on each set, as the scale of the robust losses.
SCALES = {"california_housing": 30_000.0, "uci_protein": 2.0, "uci_power": 2.0, "uci_kin8nm": 0.1}
REGRESSION = [*SCALES, "uci_concrete", "uci_wine"]
BINARY = ["adult", "mammography", "higgs_sample"]
BUILT_IN = [
    *map(absolute, REGRESSION),
    *(quantile(data, (0.9, 0.1)[k % 2]) for k, data in enumerate(REGRESSION)),
    *(huber(*pair) for pair in SCALES.items()),
    *map(poisson, ["bemtpl97", "uci_wine", "uci_protein"]),
    *map(gamma, ["california_housing", "uci_concrete", "uci_power"]),
    *map(tweedie, ["bemtpl97 amount", "california_housing", "uci_protein"]),
    *map(log_loss, BINARY),
]
AUTODIFF = [
    *(custom("pseudo_huber", data, delta=scale) for data, scale in SCALES.items()),
    *(custom(name, d, scale=s) for name in ("log_cosh", "cauchy") for d, s in SCALES.items()),
    *(custom("welsch", data, scale=2 * scale) for data, scale in SCALES.items()),
    *(custom("tukey", data, scale=4.685 * scale) for data, scale in SCALES.items()),
    *(custom(name, data) for name in ("focal", "savage", "sigmoid") for data in BINARY),
]


def autodiff(loss):
    """Gradients and clipped Hessians, as a careful user would hand them to a peer."""
    both = jax.jit(jax.vmap(lambda y, z: (jax.grad(loss, 1)(y, z), jax.hessian(loss, 1)(y, z))))

    def derivatives(y, z):
        with jax.enable_x64(True):
            gradient, hessian = map(np.asarray, both(y, np.asarray(z, float)))
        return gradient, np.maximum(hessian, 0)

    return derivatives


def best_round(case, y_val, one_round):
    """Call `one_round(count)` for validation scores until they stop improving, as fgb does."""
    mean_loss = jax.jit(lambda scores: jax.vmap(case.loss)(y_val, scores).mean())
    best, best_risk = 1, np.inf
    for count in range(1, MAX_ROUNDS + 1):
        with jax.enable_x64(True):
            risk = float(mean_loss(np.asarray(one_round(count), float)))
        if risk < best_risk:
            best, best_risk = count, risk
        if count - best >= PATIENCE:
            break
    return best


def objective(case, y, start):
    """`None` and no offset for a built-in loss; otherwise autodiff, from fgb's start value."""
    if case.light is not None:
        return None, 0.0
    derivatives = autodiff(case.loss)
    return lambda scores, _: derivatives(y, np.asarray(scores, float) + start), start


def light_settings(case):
    return {"max_depth": 6, "num_leaves": 64, "verbose": -1} | (case.light or {"objective": "none"})


def light_scores(case, train, val, X_test, start):
    custom, offset = objective(case, train[1], start)
    data = lightgbm.Dataset(*train, params=light_settings(case))
    booster = lightgbm.Booster(light_settings(case) | {"metric": "none"}, data)
    booster.add_valid(lightgbm.Dataset(*val, reference=data), "val")
    to_scores = LINKS.get(light_settings(case)["objective"], np.asarray)

    def one_round(_):
        booster.update(fobj=custom)
        (result,) = booster.eval_valid(lambda predictions, _: ("", predictions, False))
        return to_scores(result[2]) + offset

    count = best_round(case, val[1], one_round)
    return booster.predict(X_test, num_iteration=count, raw_score=True) + offset


def xgb_scores(case, train, val, X_test, start):
    custom, offset = objective(case, train[1], start)
    data, held_out, test = (
        xgboost.DMatrix(*part, enable_categorical=True) for part in (train, val, [X_test])
    )
    settings = {"max_depth": 6, "eta": 0.1} | (case.xgb or {"base_score": 0.0})
    booster = xgboost.Booster(settings, [data, held_out])

    def one_round(count):
        booster.update(data, count - 1, custom)
        return booster.predict(held_out, output_margin=True).astype(float) + offset

    rounds = (0, best_round(case, val[1], one_round))
    return booster.predict(test, output_margin=True, iteration_range=rounds).astype(float) + offset


def splits(directory, case, n_splits):
    X, y, _ = tasks.read(directory, *case.data.split())
    for seed in range(n_splits):
        part = np.random.default_rng(seed).permutation(len(y)) % 5
        yield [(X[rows], y[rows]) for rows in (part > 1, part == 1, part == 0)]


def excess(case, y, scores):
    return fgb.risk(case.loss, y, scores) - case.floor(y).mean()


def fit_ours(case, train, val):
    limit = [lambda state, _: len(state.reports) == MAX_ROUNDS]
    trees = fgb.learners.Trees(max_depth=6, min_samples_leaf=10, l2=3.0, split_noise=0.0)
    model = fgb.FGBRegressor(case.loss, learner=trees, verbose=False, callbacks=limit)
    return model.fit(*train, X_val=val[0], y_val=val[1])


def seconds(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def time_ratio(case, X, y):
    """fgb's time over that of LightGBM's built-in loss, for the same number of rounds."""
    ours = fgb.FGBRegressor(case.loss, n_estimators=TIMED_ROUNDS, verbose=False)
    theirs = lightgbm.LGBMRegressor(n_estimators=TIMED_ROUNDS, **light_settings(case))
    times = np.median([[seconds(m, X, y) for m in (ours, theirs)] for _ in range(5)], axis=0)
    return times[0] / times[1]


def compare(directory, case, n_splits):
    losses, proofs = [], []
    for train, val, (X_test, y_test) in splits(directory, case, n_splits):
        model = fit_ours(case, train, val)
        arguments = case, train, val, X_test, model.model_.start
        scores = model.predict_raw(X_test), light_scores(*arguments), xgb_scores(*arguments)
        losses.append([excess(case, y_test, s) for s in scores])
        proofs.extend(model.history_["proof"])
    ours, light, xgb = np.mean(losses, axis=0)
    row = {
        "loss": case.loss_name,
        "data": case.data,
        "fgb": ours,
        "LightGBM": light,
        "XGBoost": xgb,
    }
    row |= {"gap, %": 100 * (ours / min(light, xgb) - 1), "rounds": len(proofs)}
    row["proved"] = np.isin(proofs, ["lipschitz", "enclosure"]).sum()
    return row


def time_table(directory):
    rows = []
    for case in BUILT_IN:
        (X, y), *_ = next(splits(directory, case, 1))
        rows.append(
            (case.loss_name.split()[0], len(y), case.data.split()[0], time_ratio(case, X, y))
        )
    table = pd.DataFrame(rows, columns=["loss", "rows", "data", "ratio"])
    return table.pivot_table("ratio", ["rows", "data"], "loss")


def report(title, table):
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}")
    table = table.assign(**{f"vs {p}, %": 100 * (table.fgb / table[p] - 1) for p in PEERS})
    groups = table.groupby(table.loss.str.split().str[0], sort=False)
    summary = groups[[f"vs {peer}, %" for peer in PEERS]].mean()
    summary["mean gap, %"], summary["worst gap, %"] = (
        groups["gap, %"].mean(),
        groups["gap, %"].max(),
    )
    summary["proved, %"] = 100 * groups.proved.sum() / groups.rounds.sum()
    print(f"\n{summary.round(2).to_string()}", flush=True)


def plot(table, path):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(7, 6.5), layout="constrained")
    for peer, marker in PEERS.items():
        ratio = (table[peer] / table.fgb).clip(upper=5)
        ax.plot(ratio, table.loss + ", " + table.data, marker, label=peer, alpha=0.7)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="the peer's held-out loss over fgb's")
    ax.set_xticks([1, 1.2, 1.5, 2, 3, 5], ["1", "1.2", "1.5", "2", "3", "5 or more"])
    ax.set_title("Peers given the same autodiff derivatives")
    ax.tick_params(axis="y", labelsize=8)
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="a directory of Parquet files")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--only", choices=["accuracy", "time"])
    options = parser.parse_args()

    if options.only != "accuracy":
        print(f"Fit time over LightGBM's\n{time_table(options.data).round(2).to_string()}")
    if options.only == "time":
        return
    for title, cases in (("Peers' built-in losses", BUILT_IN), ("Peers given autodiff", AUTODIFF)):
        table = pd.DataFrame(compare(options.data, case, options.splits) for case in cases)
        report(title, table)
    if options.plot:
        plot(table, options.plot)


if __name__ == "__main__":
    main()
