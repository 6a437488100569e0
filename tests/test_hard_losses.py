"""Losses and steps on which boosting libraries diverge, stall or depend on units."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

import fgb
from fgb import FGBClassifier, FGBRegressor, losses
from fgb.learners import Trees
from tests.samples import (
    absolute,
    assert_descends,
    cauchy,
    line,
    logistic,
    poisson,
    real,
    squared,
    two_groups,
)
from tests.zoo import huber

BOTH_GROUPS = [[0], [1]]
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def fit(loss, X, y, sample_weight=None, **settings):
    model = FGBRegressor(loss, **settings).fit(X, y, sample_weight)
    assert_descends(model)
    return model


def noise(size, scale=1.0):
    return np.random.default_rng(5).normal(scale=scale, size=size)


@pytest.mark.parametrize("loss", [lambda y, z: y * jnp.exp(-z) + z, "gamma"])
def test_gamma_over_many_orders_of_magnitude(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = rng.exponential(np.exp(2 * X.sum(1)))
    assert fit(loss, X, y).history_["risk"][-1] <= fgb.risk(loss, y, 2 * X.sum(1)) + 0.05


@pytest.mark.parametrize("loss", [poisson, "poisson"])
def test_poisson_with_a_few_huge_counts(loss):
    x = np.repeat([0.0, 1.0], [9970, 30])
    low, high = np.exp(fit(loss, x[:, None], 1e4 * x).predict_raw(BOTH_GROUPS))
    assert (low, high) == (approx(0, abs=1), approx(1e4, rel=0.05))


@pytest.mark.parametrize("loss", [poisson, "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_poisson_with_wild_weights(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 3))
    y = rng.poisson(np.exp(X[:, 0] - 2))
    model = fit(loss, X, y, 10 ** rng.uniform(0, 9, 3000))
    assert model.history_["risk"][-1] < model.initial_risk_
    assert np.exp(model.predict_raw(X)).max() <= 2 * y.max()


def test_an_offset_inside_the_loss():
    X, group = two_groups()
    y = np.where(group, np.arange(400) % 4 > 0, np.arange(400) % 4 == 0)
    model = FGBClassifier(lambda y, z: logistic(y, z - 10)).fit(X, y)
    assert model.predict_proba(BOTH_GROUPS)[:, 1] == approx([0.25, 0.75], abs=0.02)
    assert list(model.predict(BOTH_GROUPS)) == [False, True]


@pytest.mark.parametrize("loss", [logistic, "log_loss"])
@pytest.mark.parametrize(
    "settings", [{}, {"learning_rate": 1, "learner": Trees(min_samples_leaf=1, l2=0)}]
)
def test_a_rare_class_never_raises_the_risk(loss, settings):
    model = fit(loss, noise((10_000, 5)), np.arange(10_000) < 10, n_estimators=100, **settings)
    assert model.history_["risk"][-1] < 0.1 * model.initial_risk_


@pytest.mark.parametrize("loss", [absolute, "absolute"])
def test_absolute_error_on_a_large_scale(loss):
    X, _ = line()
    assert fit(loss, X, 1000 * X[:, 0] + noise(500)).history_["risk"][-1] <= 10


@pytest.mark.parametrize("loss", [lambda y, z: jnp.abs(y - z) / y, "mape"])
def test_percentage_error(loss):
    y = np.arange(1.0, 1001)
    assert fit(loss, y[:, None], y).history_["risk"][-1] <= 0.15


@pytest.mark.parametrize(
    "loss", [lambda y, z: huber(y, z, 1e-5), losses.huber.with_params(delta=1e-5)]
)
def test_huber_with_a_tiny_delta(loss):
    X, group = two_groups()
    assert fit(loss, X, 10 * group + noise(400, 0.1)).predict(BOTH_GROUPS) == approx(
        [0, 10], abs=0.1
    )


@pytest.mark.parametrize("loss", [cauchy, "cauchy"])
def test_cauchy_crosses_its_concave_tail(loss):
    X, group = two_groups()
    y = 10 * group - 5 + noise(400, 0.1)
    assert fit(loss, X, y).predict(BOTH_GROUPS) == approx([-5, 5], abs=0.1)


@pytest.mark.parametrize("loss", [squared, "squared"])
def test_a_large_offset_in_the_labels(loss):
    X, group = two_groups()
    model = fit(loss, X, 1e6 + 10 * group, n_estimators=10, learning_rate=0.3)
    assert model.predict(BOTH_GROUPS) == approx([1e6, 1e6 + 10], abs=0.5, rel=0)


@pytest.mark.parametrize("loss", [squared, absolute, cauchy, lambda y, z: huber(y, z, 0.02)])
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_no_scale_matters(loss, factor):
    X, y = line()
    expected = fit(loss, X, y).predict(X)
    scaled = fgb.loss(lambda y, z, a=1.0, b=1.0: a * loss(y / b, z / b))
    for predicted in (
        fit(scaled.with_params(a=factor), X, y).predict(X),
        fit(loss, X, y, np.full(500, factor)).predict(X),
        fit(scaled.with_params(b=factor), X, y * factor).predict(X) / factor,
    ):
        assert math.sqrt(np.mean((predicted - expected) ** 2)) <= 0.01


@pytest.mark.parametrize("loss", [squared, "squared"])
def test_weights_reach_a_bare_loss(loss):
    X, group = two_groups()
    bit = np.arange(400) % 2
    model = fit(loss, X, 10 * group + bit, 1 + 8 * bit)
    assert model.predict(BOTH_GROUPS) == approx([0.9, 10.9], abs=0.05)


@pytest.mark.parametrize("loss", [fgb.margin_loss(lambda m: 1 / (1 + jnp.exp(m))), "sigmoid"])
def test_a_loss_with_no_curvature_at_the_start(loss):
    frame = real("adult")
    test, y = frame.pop("is_test"), frame.pop("income") == ">50K"
    model = FGBClassifier(loss).fit(frame[~test], y[~test])
    assert roc_auc_score(y[test], model.decision_function(frame[test])) >= 0.90


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_smoothing_does_not_shift_the_quantiles_of_skewed_errors(alpha):
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=8000)
    y, X = (1 + group) * rng.exponential(size=8000), group[:, None]
    is_below = y < fit(losses.quantile.with_params(alpha=alpha), X, y).predict(X)
    assert np.bincount(group, is_below) / np.bincount(group) == approx(alpha, abs=0.02)


def test_tied_labels_do_not_stall_a_kinked_loss():
    X, _ = line()
    grades = np.round(4 * X[:, 0])
    assert fit(absolute, X, grades).history_["risk"][-1] < 0.02
    assert fit(lambda y, z: jnp.sqrt((y - z) ** 2), X, grades).history_["risk"][-1] < 0.02


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, z: jnp.array([y - z, z]), r"returned \(2,\).*jnp.sum"),
        (lambda y, z: (jnp.log(y) - z) ** 2, r"not finite.*row 3 \(y = -1\)"),
        (lambda y, z: (y > z) * 1.0, "zero gradient on every row.*surrogate"),
        (lambda y, z: y * y, "zero gradient on every row"),
        (lambda y, z: -((y - z) ** 2), "unbounded below.*sign"),
        (lambda y, z: y - z, "unbounded below"),
        (lambda y, z: y * z - jnp.exp(z), "unbounded below"),
        (lambda y, z: np.exp(z) - y * z, "NumPy.*jax.numpy"),
        (lambda y, z: math.exp(z) - y * z, "`math`.*jax.numpy"),
        (lambda y, z: y - z if y > z else z - y, "`if`.*jnp.where"),
        (lambda y, z: jnp.where(y > 0, (jnp.sqrt(y) * z - 1) ** 2, z * z), "row 3.*not selected"),
        (lambda r: r**2, r"loss\(y, z\)"),
    ],
)
def test_a_broken_loss_is_explained(loss, message):
    X, y = line()
    y = np.where(np.arange(500) == 3, -1, y + 1)
    with pytest.raises((TypeError, ValueError), match=message):
        FGBRegressor(loss).fit(X, y)
    report = fgb.check_loss(loss, y)
    assert not report.ok
    assert message.split(".*")[0].split("\\")[0] in str(report)


@pytest.mark.parametrize(
    "loss", [lambda y, z: jnp.exp(-y * z), lambda y, z: jax.nn.relu(1 - y * z)]
)
def test_a_formula_for_signed_labels_is_explained(loss):
    with pytest.raises(ValueError, match=r"labels 0 and 1.*2 \* y - 1"):
        FGBClassifier(loss).fit(*two_groups())


@pytest.mark.parametrize("rate", [0.1, 1.0])
def test_training_stays_inside_the_domain(rate):
    X, group = two_groups()
    y = np.where(group, 50, np.arange(400) % 10 == 0)
    model = fit(lambda y, z: z - y * jnp.log(z), X, y, learning_rate=rate, n_estimators=150)
    assert model.predict(BOTH_GROUPS) == approx([0.1, 50], rel=0.01)


@jax.custom_jvp
def lying_square(r):
    return r * r


lying_square.defjvp(lambda r, dr: (r[0] * r[0], -2 * r[0] * dr[0]))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"loss": lambda y, z: lying_square(y - z)}, "points against its values"),
        ({"loss": losses.tukey.with_params(scale=1e-3)}, "the loss is flat"),
        ({"loss": absolute, "step": fgb.steps.DescentLemma()}, "kinks"),
        (
            {"loss": lambda y, z: squared(y, z) + jnp.where(z < 0.6, 1e-9 * jnp.sqrt(0.6 - z), 0)},
            "NaN or infinite.*not selected",
        ),
    ],
)
def test_a_stalled_fit_says_why(settings, reason):
    with pytest.warns(ConvergenceWarning, match=reason):
        model = FGBRegressor(n_estimators=30, **settings).fit(*line())
    assert_descends(model)


def test_an_unknown_operation_is_named_once_and_only_evaluated():
    with pytest.warns(UserWarning, match="bessel_i0e") as caught:
        model = FGBRegressor(lambda y, z: jnp.log(jax.scipy.special.i0(y - z))).fit(*line())
    assert len(caught) == 1
    assert set(model.history_["proof"]) == {"evaluation"}
    assert_descends(model)
    assert model.score(*line()) > 0.95


@pytest.mark.parametrize(
    ("loss", "n_far"),
    [
        (losses.quantile.with_params(alpha=0.9), 200),
        (absolute, 40),
        (cauchy, 200),
        (losses.huber, 40),
        (losses.huber.with_params(delta=1e-5), 160),
    ],
)
@pytest.mark.parametrize("scale", [0.0, 0.1])
def test_a_distant_group_is_reached_after_the_rest_has_converged(loss, n_far, scale):
    group = 1.0 * (np.arange(400) < n_far)
    model = fit(loss, group[:, None], 1000 * group + noise(400, scale))
    assert model.predict(BOTH_GROUPS) == approx([0, 1000], abs=0.3)


def test_the_ridge_does_not_freeze_rows_of_low_curvature():
    X, signal = line()
    y = np.exp(12 * signal)
    model = fit(lambda y, z: (jnp.log1p(y) - jnp.log1p(z)) ** 2, X, y)
    assert model.history_["risk"][-1] < np.var(12 * (signal - X[:, 0]))


def test_a_plateau_is_no_place_to_start():
    X, y = line()
    ramp = FGBClassifier(fgb.margin_loss(lambda m: jnp.clip(1 - m, 0, 2))).fit(X, y > 0.4)
    assert ramp.score(X, y > 0.4) > 0.9
    capped = np.clip(2 * y, 0, 0.8)
    clipped = fit(lambda y, z: jnp.abs(y - jnp.clip(z, 0, 0.8)), X, capped)
    assert clipped.history_["risk"][-1] < 0.05


@pytest.mark.parametrize("name", ["pseudo_huber", "log_cosh", "welsch", "tukey"])
def test_built_ins_keep_their_digits_on_tiny_errors(name):
    X, y = line()
    model = fit(name, X, 1e-9 * y)
    assert model.score(X, 1e-9 * y) > 0.95
    assert fgb.verify(model, X, 1e-9 * y).ok


def test_a_loss_that_cancels_is_still_verified():
    X, y = line()
    model = FGBRegressor(lambda y, z: jnp.sqrt(1 + (y - z) ** 2) - 1).fit(X, 1e-5 * y)
    assert fgb.verify(model, X, 1e-5 * y).ok
