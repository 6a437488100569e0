import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pytest import approx  # noqa: PT013
from scipy import special
from sklearn import metrics

import fgb
from fgb import FGBClassifier, FGBRegressor, losses
from tests.samples import absolute, assert_descends, cauchy, labels_for, logistic, squared, wavy
from tests.zoo import SCALAR, huber

rng = np.random.default_rng(0)
Y, Z, BITS = rng.gamma(2, size=50), rng.normal(size=50), rng.integers(2, size=50)
R, M = Y - Z, (2 * BITS - 1) * Z


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        ("squared", Y, metrics.mean_squared_error(Y, Z) / 2),
        ("absolute", Y, metrics.mean_absolute_error(Y, Z)),
        ("mape", Y, metrics.mean_absolute_percentage_error(Y, Z)),
        (losses.quantile.with_params(alpha=0.8), Y, metrics.mean_pinball_loss(Y, Z, alpha=0.8)),
        (losses.expectile.with_params(alpha=0.8), Y, np.abs(0.8 - (R < 0)) * R**2),
        (losses.huber.with_params(delta=0.7), Y, special.huber(0.7, R)),
        (losses.pseudo_huber.with_params(delta=0.7), Y, special.pseudo_huber(0.7, R)),
        ("log_cosh", Y, np.log(np.cosh(R))),
        ("cauchy", Y, np.log(1 + R**2)),
        ("welsch", Y, -np.expm1(-(R**2) / 2)),
        (
            losses.tukey.with_params(scale=2),
            Y,
            np.where(abs(R) < 2, R**2 / 2 - R**4 / 8 + R**6 / 96, 2 / 3),
        ),
        ("log_loss", BITS, metrics.log_loss(BITS, special.expit(Z))),
        ("exponential", BITS, np.exp(-M)),
        ("squared_margin", BITS, (1 - M) ** 2 / 2),
        ("hinge", 2 * BITS - 1, metrics.hinge_loss(BITS, Z)),
        ("focal", BITS, -(special.expit(-M) ** 2) * special.log_expit(M)),
        ("savage", BITS, (1 + np.exp(2 * M)) ** -2),
        ("sigmoid", BITS, 1 / (1 + np.exp(M))),
    ],
)
def test_built_ins_match_their_definitions(loss, y, expected):
    assert fgb.risk(loss, y, Z) == approx(np.mean(expected))


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_likelihoods_are_half_the_deviance(name, power):
    excess = fgb.risk(name, Y, Z) - fgb.risk(name, Y, np.log(Y))
    assert 2 * excess == approx(metrics.mean_tweedie_deviance(Y, np.exp(Z), power=power))


@pytest.mark.parametrize(
    "name", sorted(losses.CATALOGUE.keys() - {"softmax", "listnet", "ranknet"})
)
def test_every_built_in_learns_with_proofs_from_bounds(name):
    X, signal = wavy(600)
    loss = losses.CATALOGUE[name]
    is_binary = loss.of_margin or name == "log_loss"
    y = labels_for(logistic, signal) if is_binary else np.exp(labels_for(squared, signal) / 3)
    model = FGBRegressor(name, n_estimators=40).fit(X, y)
    assert_descends(model)
    assert np.isin(model.history_["proof"], ["lipschitz", "enclosure"]).mean() >= 0.95
    assert np.corrcoef(model.predict_raw(X), signal)[0, 1] > 0.65
    assert fgb.verify(model, X, y).ok


def test_a_declared_link_is_applied_by_predict():
    X, signal = wavy(200)
    loss = fgb.loss(lambda y, z: jnp.exp(z) - y * z, link="log")
    model = FGBRegressor(loss, n_estimators=3).fit(X, np.exp(signal))
    assert (model.predict(X) == np.exp(model.predict_raw(X))).all()
    assert (list(model.staged_predict(X))[-1] == model.predict(X)).all()
    with pytest.raises(ValueError, match="Unknown link 'exp'"):
        fgb.loss(squared, link="exp")


def test_parameters_that_the_loss_branches_on_are_static():
    @fgb.loss
    def odd(y, z, power=2.0, shift=0.0, kind="plain", double=False):
        error = jnp.abs(y + shift - z) if power == 1 else (y + shift - z) ** 2
        return error * (2 if double else 1) * {"plain": 1, "triple": 3}[kind]

    assert fgb.risk(odd, [3], 0) == 9
    assert fgb.risk(odd.with_params(power=1.0, shift=1.0), [3], 0) == 4
    assert fgb.risk(odd.with_params(kind="triple", double=True), [3], 0) == 54
    assert fgb.risk(functools.partial(odd.function, shift=2.0), [3], 0) == 25


def test_a_custom_vjp_trains_by_its_values():
    @jax.custom_vjp
    def square(r):
        return r * r

    square.defvjp(lambda r: (square(r), r), lambda r, g: (2 * r * g,))
    X, y = wavy(300)
    model = FGBRegressor(lambda y, z: square(y - z), n_estimators=10).fit(X, y)
    assert set(model.history_["proof"]) == {"enclosure"}
    assert model.predict(X) == approx(FGBRegressor(n_estimators=10).fit(X, y).predict(X))


def classifier(loss):
    X, signal = wavy(500)
    return FGBClassifier(loss, n_estimators=30).fit(X, labels_for(logistic, signal)), X


@pytest.mark.parametrize(
    ("loss", "inverse"),
    [
        (logistic, special.expit),
        (SCALAR["logistic optax"].loss, special.expit),
        ("exponential", lambda z: special.expit(2 * z)),
        ("savage", lambda z: special.expit(2 * z)),
        ("squared_margin", lambda z: np.clip((1 + z) / 2, 0, 1)),
        (squared, lambda z: np.clip(z, 0, 1)),
        (lambda y, z: (1 + 2 * y) * logistic(y, z), lambda z: special.expit(z - np.log(3))),
    ],
)
def test_probabilities_are_derived_from_the_loss(loss, inverse):
    model, X = classifier(loss)
    probabilities = model.predict_proba(X)
    assert probabilities[:, 1] == approx(inverse(model.predict_raw(X)), abs=1e-5)
    assert (model.predict(X) == probabilities.argmax(axis=1)).all()
    assert ((model.decision_function(X) > 0) == (probabilities[:, 1] > 0.5)).all()


@pytest.mark.parametrize("loss", [losses.hinge, losses.sigmoid])
def test_a_loss_that_holds_no_probabilities_offers_none(loss):
    assert not hasattr(FGBClassifier(loss), "predict_proba")
    assert not hasattr(classifier(loss)[0], "predict_proba")
    model, X = classifier(fgb.loss(loss, link="logit"))
    assert model.predict_proba(X)[:, 1] == approx(special.expit(model.predict_raw(X)))


@pytest.mark.parametrize(
    ("loss", "threshold"),
    [
        (absolute, 0.5),
        (lambda y, z: jnp.maximum(jnp.abs(y - z) - 0.1, 0), 0.5),
        (lambda y, z: losses.hinge(y, z - 3), 3),
    ],
)
def test_without_probabilities_the_label_with_the_lower_loss_wins(loss, threshold):
    model, X = classifier(loss)
    assert model.decision_function(X) == approx(model.predict_raw(X) - threshold)
    assert 0.3 < model.predict(X).mean() < 0.7


def test_a_loss_with_its_classes_reversed_is_refused():
    with pytest.raises(ValueError, match="sign of `z`"):
        classifier(lambda y, z: logistic(y, -z))


@pytest.mark.parametrize(
    ("loss", "kinks", "concave", "proof"),
    [
        (squared, False, False, "lipschitz"),
        ("poisson", False, False, "lipschitz"),
        ("gamma", False, False, "lipschitz"),
        (optax.log_cosh, False, False, "lipschitz"),
        (cauchy, False, True, "lipschitz"),
        (huber, False, False, "enclosure"),
        (absolute, True, False, "enclosure"),
        (lambda y, z: (y - z) ** 2 + (z > y), True, False, "enclosure"),
        (lambda y, z: jnp.log(jax.scipy.special.i0(y - z)), False, False, "evaluation"),
    ],
)
def test_check_loss_describes_the_shape(loss, kinks, concave, proof):
    report = fgb.check_loss(loss, Y)
    assert report.ok
    assert (report.has_kinks, report.has_negative_curvature, report.proof) == (
        kinks,
        concave,
        proof,
    )
