"""The classic step rules."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.optimize import minimize_scalar
from sklearn.ensemble import GradientBoostingRegressor

import fgb
from fgb import FGBRegressor
from fgb.learners import Trees
from fgb.steps import Certified, DescentLemma, Fixed, LineSearch
from tests.samples import (
    absolute,
    assert_descends,
    cauchy,
    labels_for,
    logistic,
    poisson,
    squared,
    wavy,
)


@pytest.mark.parametrize("rule", [Certified(), DescentLemma(), LineSearch(), Fixed()], ids=repr)
def test_gradient_boosting_agrees_with_scikit_learn(rule):
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(800, 4)).astype(float)
    y = np.sin(X[:, 0]) * X[:, 1] + rng.normal(size=800)
    learner = Trees(max_depth=3, min_samples_leaf=1)
    ours = FGBRegressor(squared, learner=learner, step=rule, direction="gradient", n_estimators=50)
    theirs = GradientBoostingRegressor(n_estimators=50).fit(X, y)
    assert ours.fit(X, y).predict(X) == approx(theirs.predict(X), abs=1e-9)


def first_round(loss, rule, rate):
    X, signal = wavy(500)
    y = labels_for(loss, signal)
    booster = fgb.Booster(loss, step=rule, direction="gradient", learning_rate=rate)
    start = booster.init(X, y)
    state, report = booster.step(start)
    return y, start.scores, (state.scores - start.scores) / report.step, report


@pytest.mark.parametrize("loss", [logistic, poisson, cauchy])
@pytest.mark.parametrize("rate", [0.1, 1.0])
def test_the_descent_lemma_minimises_its_own_bound(loss, rate):
    y, scores, h, report = first_round(loss, DescentLemma(), rate)
    assert report.proof == "lipschitz"
    assert report.step == approx(rate * report.alignment / (report.lipschitz * report.sq_norm))
    needed = fgb.certify(loss, y, scores, h, report.step).lipschitz
    assert needed <= report.lipschitz * (1 + 1e-12) <= 1.5 * needed


@pytest.mark.parametrize("loss", [logistic, poisson, cauchy, absolute])
def test_the_line_search_finds_the_minimum_and_shrinks_it(loss):
    y, scores, h, report = first_round(loss, LineSearch(), 0.1)
    best = minimize_scalar(lambda step: fgb.risk(loss, y, scores + step * h), (0, 1))
    assert report.step == approx(0.1 * best.x, rel=1e-3)
    assert h == approx(first_round(loss, Fixed(), 0.1)[2])


@pytest.mark.parametrize("rule", [Certified(), LineSearch()], ids=repr)
@pytest.mark.parametrize("direction", ["auto", "newton", "gradient"])
@pytest.mark.parametrize("loss", [poisson, absolute, cauchy])
def test_every_rule_and_direction_learns_on_a_large_scale(rule, direction, loss):
    X, signal = wavy(500)
    y = {poisson: 1e4 * np.exp(signal), absolute: 1e4 * signal, cauchy: 3 * signal}[loss]
    model = FGBRegressor(loss, step=rule, direction=direction, n_estimators=50).fit(X, y)
    assert_descends(model)
    best = np.log(y) if loss is poisson else y
    assert np.std(model.predict(X) - best) < 0.45 * np.std(best)


def test_a_fixed_step_can_diverge_and_claims_nothing():
    X, y = wavy(300)
    fixed = FGBRegressor(step=Fixed(), learning_rate=3, n_estimators=5).fit(X, y)
    assert fixed.history_["risk"][-1] > fixed.initial_risk_
    assert set(fixed.history_["proof"]) == {"none"}
    assert np.isinf(fixed.history_["bound"]).all()
    certified = FGBRegressor(learning_rate=3, n_estimators=5).fit(X, y)
    assert_descends(certified)
    assert certified.history_["risk"][-1] < certified.initial_risk_ / 2
