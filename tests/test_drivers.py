"""The same round under a Python loop and compiled into one."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import fgb
from fgb import steps
from fgb.learners import Fitted, Partition, Prepared
from tests.samples import absolute, cauchy, labels_for, logistic, wavy


def quartile(column, features):
    return jnp.digitize(features[:, column], jnp.array([-0.7, 0.0, 0.7])).astype(jnp.uint8)


@dataclass(frozen=True)
class Quartiles:
    """Four leaves on each feature in turn."""

    traceable: bool

    def prepare(self, table, sample_weight, threads):
        return Prepared(np.asarray, table.values)

    def fit(self, features, residual, weight, seed):
        predictor = Partial(quartile, seed % 3)
        return Partition(predictor, predictor(features), n_leaves=4, l2=1.0)


def linear(coefficients, features):
    return features @ coefficients


@dataclass(frozen=True)
class LeastSquares:
    traceable: bool

    def prepare(self, table, sample_weight, threads):
        return Prepared(np.sin, np.sin(table.values))

    def fit(self, features, residual, weight, seed):
        coefficients = jnp.linalg.solve(features.T * weight @ features, features.T @ residual)
        return Fitted(Partial(linear, coefficients), features @ coefficients)


@pytest.mark.parametrize(
    ("learner", "loss", "rule"),
    [
        (Quartiles, logistic, steps.Certified()),
        (Quartiles, absolute, steps.Certified()),
        (LeastSquares, cauchy, steps.Certified()),
        (LeastSquares, logistic, steps.DescentLemma()),
        (Quartiles, cauchy, steps.LineSearch()),
    ],
)
def test_both_drivers_give_the_same_history(learner, loss, rule):
    X, signal = wavy(600)
    y, weights = labels_for(loss, signal), np.linspace(1, 2, 500)

    def fit(traceable):
        booster = fgb.Booster(loss, learner=learner(traceable), step=rule)
        return booster.run(booster.init(X[:500], y[:500], weights, X_val=X[500:], y_val=y[500:]), 9)

    looped, scanned = fit(False), fit(True)
    assert looped.risk < 0.99 * looped.initial_risk
    for name, column in looped.history.items():
        expected = list(column) if column.dtype.kind == "U" else pytest.approx(column, rel=1e-8)
        assert list(scanned.history[name]) == expected
    assert scanned.model.predict(X) == pytest.approx(looped.model.predict(X))
    assert scanned.model.predict(X[:500]) == pytest.approx(scanned.scores)


@pytest.mark.parametrize("traceable", [False, True])
@pytest.mark.parametrize("factor", [-1.0, np.nan])
def test_a_misaligned_or_undefined_direction_takes_no_step(traceable, factor):
    @dataclass(frozen=True)
    class Broken(LeastSquares):
        def fit(self, features, residual, weight, seed):
            return super().fit(features, factor * residual, weight, seed)

    X, y = wavy(300)
    booster = fgb.Booster("squared", learner=Broken(traceable))
    state, report = booster.step(booster.init(X, y))
    assert (report.step, report.proof) == (0, "none")
    assert report.risk == report.bound == pytest.approx(state.initial_risk)
    assert state.model.predict(X) == pytest.approx(y.mean())
