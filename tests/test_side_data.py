"""Losses that need more than a label: side data, groups, and parameters that all rows share."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fgb
from fgb import FGBClassifier, FGBRanker, FGBRegressor
from fgb.data import Roles
from fgb.data.dataset import read_dataset
from fgb.data.splitting import choose_held_out
from fgb.learners import Linear, Trees
from tests.samples import assert_descends, wavy

RNG = np.random.default_rng(0)
X, SIGNAL = wavy(1500)
IS_HIGH = X[:, :1] > 0
EXPOSURE = RNG.uniform(0.05, 1, 1500)
COUNTS = RNG.poisson(EXPOSURE * np.where(IS_HIGH[:, 0], 12, 4) * RNG.gamma(3, 1 / 3, 1500))
CLAIMS = pd.DataFrame({"exposure": EXPOSURE, "claims": COUNTS})
# Queries of very different sizes, in no order.
QUERIES = pd.DataFrame(
    {
        "query": [f"q{k}" for k in RNG.geometric(0.04, 1500)],
        "relevance": np.digitize(SIGNAL + RNG.normal(size=1500) / 4, [0, 0.7, 1.2]),
    }
)


@fgb.loss(target="claims", link="log")
def poisson(y, z):
    return y["exposure"] * jnp.exp(z) - y.claims * z


@fgb.loss(target="claims", link="log")
def negative_binomial(y, z, theta=fgb.learn(1.0, positive=True)):
    mean = y["exposure"] * jnp.exp(z)
    return -jax.scipy.stats.nbinom.logpmf(y["claims"], theta, theta / (theta + mean))


@fgb.loss(group="query")
def listnet(y, z, mask):
    wanted = jax.nn.softmax(y["relevance"], where=mask)
    return jax.nn.logsumexp(z, where=mask) - jnp.sum(wanted * z, where=mask)


def test_an_exposure_gives_rates_from_any_container():
    model = FGBRegressor(poisson, n_estimators=100).fit(IS_HIGH, CLAIMS)
    totals = CLAIMS.groupby(IS_HIGH[:, 0]).sum()
    rates = model.predict([[0], [1]])
    assert_allclose(rates, totals["claims"] / totals["exposure"], rtol=1e-3)
    assert model.score(IS_HIGH, CLAIMS.iloc[:, ::-1]) == approx(-model.history_["risk"][-1])
    assert fgb.verify(model, IS_HIGH, CLAIMS).ok
    columns = CLAIMS.to_dict("list")
    for y in pl.DataFrame(columns), pa.table(columns), CLAIMS.to_records(index=False), columns:
        assert_array_equal(model.fit(IS_HIGH, y).predict([[0], [1]]), rates)

    by_place = fgb.loss(lambda y, z: y[0] * jnp.exp(z) - y[1] * z, link="log")
    for y in CLAIMS.to_numpy(), CLAIMS:
        model = FGBRegressor(by_place, n_estimators=100).fit(IS_HIGH, y)
        assert_allclose(model.predict([[0], [1]]), rates, rtol=1e-3)
    assert model.score(IS_HIGH, CLAIMS.iloc[:, ::-1]) == approx(-model.history_["risk"][-1])


def test_side_data_follows_its_rows_through_pipelines_and_cross_validation():
    pipeline = make_pipeline(StandardScaler(), FGBRegressor(poisson, n_estimators=20))
    folds = list(KFold(3, shuffle=True, random_state=0).split(X))
    deviance = fgb.scorer(metrics.mean_poisson_deviance, exposure="exposure")
    own = cross_val_score(pipeline, X, CLAIMS, cv=folds)
    deviances = cross_val_score(pipeline, X, CLAIMS, cv=folds, scoring=deviance)
    errors = cross_val_score(pipeline, X, CLAIMS, cv=folds, scoring=fgb.scorer("r2"))
    for k, (train, test) in enumerate(folds):
        rates = pipeline.fit(X[train], CLAIMS.iloc[train]).predict(X[test])
        means = rates * EXPOSURE[test]
        assert own[k] == approx(-np.mean(means - COUNTS[test] * np.log(rates)))
        assert deviances[k] == approx(-metrics.mean_poisson_deviance(COUNTS[test], means))
        assert errors[k] == approx(metrics.r2_score(COUNTS[test], rates))


def test_early_stopping_matches_side_data_by_name():
    held_out = {"X_val": X[1000:], "y_val": CLAIMS.iloc[1000:, ::-1]}
    model = FGBRegressor(poisson).fit(X[:1000], CLAIMS[:1000], **held_out)
    assert model.history_["validation"][-1] == approx(-model.score(X[1000:], CLAIMS[1000:]))


def test_a_classifier_takes_a_cost_beside_its_labels():
    @fgb.loss(target="fraud", link="logit")
    def costly(y, z):
        return y["cost"] * (jnp.logaddexp(0.0, z) - y["fraud"] * z)

    y = pd.DataFrame({"cost": EXPOSURE, "fraud": np.where(COUNTS > 3, "yes", "no")})
    model = FGBClassifier(costly, n_estimators=100).fit(IS_HIGH, y)
    expected = np.average(COUNTS > 3, weights=EXPOSURE * IS_HIGH[:, 0])
    assert model.predict_proba([[1]])[0, 1] == approx(expected, abs=1e-3)
    assert model.score(IS_HIGH, y) == approx(-model.history_["risk"][-1])
    accuracy = np.mean(model.predict(IS_HIGH) == y["fraud"])
    assert fgb.scorer("accuracy")(model, IS_HIGH, y) == accuracy
    assert fgb.verify(model, IS_HIGH, y).ok


def test_a_dispersion_reaches_its_maximum_likelihood():
    model = FGBRegressor(negative_binomial, n_estimators=80).fit(IS_HIGH, CLAIMS)

    def risk(logs):
        theta, mean = np.exp(logs[2]), EXPOSURE * np.exp(logs[IS_HIGH[:, 0] * 1])
        return -stats.nbinom.logpmf(COUNTS, theta, theta / (theta + mean)).mean()

    best = optimize.minimize(risk, [1, 2, 1])
    assert model.parameters_["theta"] == approx(np.exp(best.x[2]), rel=0.01)
    assert -model.score(IS_HIGH, CLAIMS) == approx(best.fun) == model.history_["risk"][-1]
    assert set(model.history_["parameter_proof"]) == {"lipschitz", "none"}
    assert_descends(model)
    assert fgb.verify(pickle.loads(pickle.dumps(model)), IS_HIGH, CLAIMS).ok


def test_ordinal_cut_points_are_recovered():
    X, _ = wavy(4000)
    ranks = np.digitize(1.5 * X[:, 0] + RNG.logistic(size=4000), [-1, 0, 2.5])
    y = np.array([1, 2, 5, 10])[ranks]
    model = FGBClassifier(fgb.losses.Ordinal(4), learner=Linear(), n_estimators=100).fit(X, y)
    assert np.diff(model.parameters_["cuts"]) == approx([1, 2.5], abs=0.15)
    assert model.history_["risk"][-1] == approx(metrics.log_loss(y, model.predict_proba(X)))
    assert list(model.predict([[-3, 0, 0, 0, 0], [4, 0, 0, 0, 0]])) == [1, 10]


@pytest.mark.parametrize("learner", [Trees(), Linear()], ids=["trees", "linear"])
def test_a_group_loss_is_its_mean_over_groups_and_each_step_is_proved(learner):
    weights = QUERIES["query"].str.len()
    model = FGBRanker(listnet, learner=learner, n_estimators=15).fit(X, QUERIES, weights)
    scores, groups = model.predict(X), QUERIES.groupby("query").indices
    losses = [
        -special.softmax(QUERIES["relevance"][rows]) @ special.log_softmax(scores[rows])
        for rows in groups.values()
    ]
    expected = np.average(losses, weights=[len(name) for name in groups])
    assert model.history_["risk"][-1] == approx(expected)
    assert expected < model.initial_risk_
    assert set(model.history_["proof"]) == {"lipschitz"}
    assert_descends(model)
    assert fgb.verify(model, X, QUERIES, weights).ok


def test_a_loss_that_expects_zeros_as_padding_gets_them():
    @fgb.loss(group="query")
    def shares(y, z, mask):
        wanted = y["relevance"] / (y["relevance"].sum() + 1)
        return -jnp.sum(wanted * jax.nn.log_softmax(z, where=mask), where=mask)

    groups = QUERIES.groupby("query")["relevance"]
    expected = (groups.sum() / (groups.sum() + 1) * np.log(groups.size())).mean()
    assert fgb.risk(shares, QUERIES, 0.0) == approx(expected)


def test_ndcg_matches_scikit_learns_with_ties():
    model = FGBRanker(listnet, learner=Trees(max_depth=2), n_estimators=3).fit(X, QUERIES)
    scores, gains = model.predict(X), 2.0 ** QUERIES["relevance"].to_numpy() - 1
    expected = np.mean(
        [
            metrics.ndcg_score([gains[rows]], [scores[rows]], k=5)
            if gains[rows].any() and len(rows) > 1
            else 1.0
            for rows in QUERIES.groupby("query").indices.values()
        ]
    )
    assert model.score(X, QUERIES, k=5) == approx(expected)
    assert fgb.scorer("ndcg@5")(model, X, QUERIES) == approx(expected)


def test_a_ranker_cross_validates_and_keeps_groups_whole():
    model = FGBRanker(listnet)
    scores = cross_val_score(model, X, QUERIES, groups=QUERIES["query"], cv=GroupKFold(2))
    assert scores.min() > 0.9
    is_held = choose_held_out(read_dataset(Roles(group="query"), X, QUERIES), seed=0)
    assert 0 < is_held.mean() < 0.5
    assert not set(QUERIES["query"][is_held]) & set(QUERIES["query"][~is_held])


def test_the_whole_sample_can_be_one_group():
    @fgb.loss(group=fgb.ALL)
    def variance(y, z, mask):
        return jnp.var(y - z, where=mask)

    model = FGBRegressor(variance, n_estimators=60).fit(IS_HIGH, SIGNAL)
    gap = SIGNAL[IS_HIGH[:, 0]].mean() - SIGNAL[~IS_HIGH[:, 0]].mean()
    assert np.diff(model.predict([[0], [1]])) == approx(gap, rel=0.01)
    assert model.history_["risk"][-1] == approx(np.var(SIGNAL - model.predict(IS_HIGH)))
    assert_descends(model)


@pytest.mark.parametrize(
    ("model", "y", "weights", "message"),
    [
        (FGBRegressor(poisson), COUNTS, None, "column 'claims', so y must be a frame"),
        (FGBRegressor(poisson), CLAIMS[["claims"]], None, "reads 'exposure'"),
        (FGBRegressor(poisson), CLAIMS.assign(exposure=np.nan), None, r"y\['exposure'\].*row 0"),
        (FGBRegressor(poisson), CLAIMS.assign(note="a"), None, r"y\['note'\].*text"),
        (FGBRegressor(fgb.losses.Normal()), CLAIMS, None, "one label a row"),
        (FGBClassifier(fgb.losses.Ordinal(2)), np.where(COUNTS, "some", "none"), None, "ranks"),
        (
            FGBClassifier(fgb.loss(lambda y, z: y[0] * jnp.exp(-y[1] * z), target=1)),
            np.c_[EXPOSURE, COUNTS > 3],
            None,
            r"-1 and \+1",
        ),
        (FGBRanker(listnet), CLAIMS, None, "lacks the column 'query'"),
        (FGBRanker(listnet), QUERIES, EXPOSURE, "one weight a group"),
        (FGBRanker("squared"), QUERIES, None, "needs a loss with a column of groups"),
        (
            FGBRanker(fgb.loss(lambda y, z, mask: jnp.sum((y - z + 1) ** 2), group="query")),
            QUERIES,
            None,
            "changes when a group is padded",
        ),
    ],
    ids=range(11),
)
def test_mistakes_are_named(model, y, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)


def test_an_initial_value_must_satisfy_its_constraint():
    with pytest.raises(ValueError, match="finite and increasing"):
        fgb.learn([1, 0], increasing=True)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_learnt_scale_needs_no_good_initial_value(unit):
    def normal(y, z, sigma=fgb.learn(1.0, positive=True)):
        return jnp.log(sigma) + ((y - z) / sigma) ** 2 / 2

    model = FGBRegressor(normal, n_estimators=60).fit(IS_HIGH, unit * SIGNAL)
    errors = SIGNAL - pd.Series(SIGNAL).groupby(IS_HIGH[:, 0]).transform("mean")
    assert model.parameters_["sigma"] == approx(unit * np.std(errors), rel=1e-3)
    assert model.initial_risk_ == approx(np.log(unit * SIGNAL.std()) + 0.5)
    assert fgb.verify(model, IS_HIGH, unit * SIGNAL).ok


def test_a_constant_target_beside_side_data_gives_the_constant_model():
    model = FGBRegressor(poisson, n_estimators=3).fit(X, CLAIMS.assign(claims=0))
    assert model.predict(X).max() < 1e-6


def test_probabilities_follow_a_learnt_temperature():
    def tempered(y, z, scale=fgb.learn(1.0, positive=True)):
        return jnp.logaddexp(0.0, scale * z) - y * scale * z

    model = FGBClassifier(tempered, n_estimators=10).fit(X, COUNTS > 3)
    assert model.parameters_["scale"] != approx(1, rel=0.1)
    expected = special.expit(model.parameters_["scale"] * model.predict_raw(X))
    assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-4)
