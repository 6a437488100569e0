"""Vector scores: many classes, many labels, many outputs, and a distribution's parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import special, stats
from sklearn.metrics import log_loss

import fgb
from fgb import FGBClassifier, FGBRegressor, steps
from fgb.arrays import float64
from fgb.data import Layout
from fgb.learners import Trees
from fgb.losses.curvature import second_order
from fgb.losses.tracing import trace
from tests.samples import assert_descends, real, two_groups, wavy

X, SIGNAL = wavy(900)
NOISE = np.random.default_rng(1).normal(size=(900, 9))
THREE = (X[:, :3] + NOISE[:, :3] / 2).argmax(axis=1)
NINE = (X @ NOISE[:5] + NOISE).argmax(axis=1)


@fgb.loss(outputs=("mu", "log_sigma"))
def gaussian(y, z):
    return z.log_sigma + 0.5 * ((y - z.mu) / jnp.exp(z.log_sigma)) ** 2


def assert_proved(model, X, y):
    assert_descends(model)
    assert np.isin(model.history_["proof"], ["lipschitz", "enclosure"]).all()
    assert fgb.verify(model, X, y).ok


@pytest.mark.parametrize("y", [THREE, NINE], ids=["few", "many"])
def test_class_probabilities_reach_each_groups_frequencies(y):
    group = (X[:, :1] > 0) * 1.0
    names = np.array(list("ihgfedcba"))[y]
    model = FGBClassifier(n_estimators=60, learning_rate=0.3).fit(group, names)
    frequencies = pd.crosstab(group[:, 0], names, normalize="index")
    assert list(model.classes_) == list(frequencies.columns)
    assert_allclose(model.predict_proba([[0], [1]]), frequencies, atol=2e-3)
    assert list(model.predict([[0], [1]])) == list(frequencies.idxmax(axis=1))
    assert model.history_["risk"][-1] == approx(log_loss(names, model.predict_proba(group)))
    assert model.initial_risk_ == approx(stats.entropy(np.bincount(y)), rel=1e-4)
    assert fgb.verify(model, group, names).ok


def test_a_leaf_takes_the_newton_step_of_its_whole_hessian():
    group = (X[:, :1] > 0) * 1.0
    learner = Trees(l2=0.0, leaves="vector")
    settings = {"learner": learner, "step": steps.Fixed(), "learning_rate": 1.0, "n_estimators": 1}
    model = FGBClassifier(**settings).fit(group, THREE)
    p = special.softmax(model.model_.start)
    frequencies = np.bincount(THREE[group[:, 0] == 1]) / group.sum()
    move = model.predict_raw([[1]])[0] - model.model_.start
    assert (np.diag(p) - np.outer(p, p)) @ move == approx(frequencies - p)


def test_random_signs_estimate_the_diagonal_of_a_large_hessian():
    z = np.random.default_rng(0).normal(size=20) + 1e-4 * NOISE.reshape(-1, 20)[:400]
    with float64():
        loss = trace(fgb.losses.softmax, Layout(n_classes=20))
        diagonals = np.array(jax.vmap(lambda z: second_order(loss, jnp.ones(()), z)[2])(z))
    p = special.softmax(z[0])
    assert diagonals.min() > -1e-15
    assert_allclose(diagonals.mean(axis=0), p * (1 - p), rtol=0.05)


@pytest.mark.parametrize("leaves", ["vector", "scalar"])
def test_a_very_rare_class_never_raises_the_risk(leaves):
    """Hard case 6."""
    X, _ = wavy(4000)
    y = np.where(np.arange(4000) < 3, 2, X[:, 0] + NOISE.ravel()[:4000] > 0)
    learner = Trees(min_samples_leaf=1, l2=0.0, leaves=leaves)
    model = FGBClassifier(learner=learner, learning_rate=0.3, n_estimators=120).fit(X, y)
    assert_descends(model)
    assert model.history_["risk"][-1] < 0.7 * model.initial_risk_


def test_scalar_leaves_move_one_output_a_round():
    model = FGBClassifier(learner=Trees(leaves="scalar"), n_estimators=6).fit(X, THREE)
    moved = [np.flatnonzero(term.steps.any(axis=0)).tolist() for term in model.model_.terms]
    assert moved == [[0], [1], [2]] * 2
    assert_proved(model, X, THREE)


def test_a_custom_multiclass_loss_declares_its_link():
    def brier(y, z):
        return jnp.sum((jax.nn.softmax(z) - jax.nn.one_hot(y, len(z))) ** 2)

    bare = FGBClassifier(brier, n_estimators=30).fit(X, THREE)
    assert not hasattr(bare, "predict_proba")
    assert bare.score(X, THREE) > 0.8
    assert_descends(bare)
    linked = FGBClassifier(fgb.loss(brier, link="softmax"), n_estimators=30).fit(X, THREE)
    assert_array_equal(linked.predict_proba(X).argmax(axis=1), bare.predict(X))


def test_several_labels_a_row():
    y = pd.DataFrame(X[:, :3] + NOISE[:, :3] / 3 > 0, columns=list("abc"))
    model = FGBClassifier(n_estimators=40).fit(X, y)
    probabilities = model.predict_proba(X)
    assert_array_equal(model.predict(X), probabilities > 0.5)
    assert (model.predict(X) == y).mean(axis=None) > 0.9
    total = sum(log_loss(y[name], probabilities[:, k]) for k, name in enumerate(y))
    assert model.history_["risk"][-1] == approx(total)
    assert_proved(model, X, y)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_outputs_on_very_different_scales_are_all_learnt(loss):
    features, group = two_groups()
    scales = np.logspace(-3, 5, 9)
    y = (10 * group[:, None] + NOISE[:400] / 10) * scales
    model = FGBRegressor(loss, n_estimators=200).fit(features, y)
    assert_allclose(model.predict([[0], [1]]) / scales, [[0] * 9, [10] * 9], atol=0.1)
    assert model.score(features, y) > 0.99
    assert_descends(model)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_log_scale_does_not_collapse_on_the_training_rows(unit):
    X, signal = wavy(3000)
    sigma = 0.3 * np.exp(X[:, 3] / 2)
    y = unit * (signal + sigma * np.random.default_rng(2).normal(size=3000))
    model = FGBRegressor(gaussian).fit(X[:1000], y[:1000])
    mu, log_sigma = model.predict(X[1000:]).T
    assert 0.75 < np.std((y[1000:] - mu) / np.exp(log_sigma)) < 1.25
    assert np.corrcoef(log_sigma, np.log(sigma[1000:]))[0, 1] > 0.5
    assert np.std(mu / unit - signal[1000:]) < 0.25
    assert_proved(model, X[:1000], y[:1000])


@pytest.mark.parametrize("rule", [steps.LineSearch(), steps.DescentLemma()], ids=repr)
def test_other_step_rules_take_vectors(rule):
    model = FGBClassifier(step=rule, n_estimators=20, learning_rate=0.3).fit(X, THREE)
    assert model.history_["risk"][-1] < 0.7 * model.initial_risk_
    assert_proved(model, X, THREE)


def test_a_scale_is_learnt_beside_a_location_that_has_a_kink():
    @fgb.loss(outputs=("mu", "log_scale"), link=("identity", "log"))
    def laplace(y, z):
        return z.log_scale + jnp.abs(y - z.mu) * jnp.exp(-z.log_scale)

    features, group = two_groups()
    y = 1e4 * (20 * group + (1 + 2 * group) * np.random.default_rng(0).laplace(size=400))
    medians = np.median(y.reshape(2, 200), axis=1)
    scales = np.abs(y.reshape(2, 200) - medians[:, None]).mean(axis=1)
    model = FGBRegressor(laplace, n_estimators=100).fit(features, y)
    assert_allclose(model.predict([[0], [1]]), np.c_[medians, scales], rtol=0.02, atol=100)
    assert_descends(model)


def test_a_monotone_constraint_leaves_a_scale_free():
    x = X[:, :1].clip(-2, 2)
    y = 2 * x[:, 0] + np.exp(-x[:, 0] / 2) * NOISE[:, 0]
    model = FGBRegressor(gaussian, learner=Trees(monotone=[1]), n_estimators=40).fit(x, y)
    mu, log_sigma = model.predict(np.linspace(-1.5, 1.5, 50)[:, None]).T
    assert np.diff(mu).min() >= 0
    assert log_sigma[0] - log_sigma[-1] > 1


def test_the_history_of_vector_rounds_can_be_recomputed():
    weights = np.exp(NOISE[:, 0])
    model = FGBClassifier(n_estimators=5).fit(X, NINE, weights)
    history, before = model.history_, np.broadcast_to(model.model_.start, (900, 9))
    for k, after in enumerate(model.model_.staged_predict_raw(X)):
        h = (after - before) / history["step"][k]
        residuals = np.eye(9)[NINE] - special.softmax(before, axis=1)
        assert history["alignment"][k] == approx(np.average((residuals * h).sum(1), None, weights))
        assert history["sq_norm"][k] == approx(np.average((h * h).sum(1), None, weights))
        for share in np.linspace(0, 1, 5):
            p = special.softmax(before + share * (after - before), axis=1)
            bend = np.average((p * h * h).sum(1) - (p * h).sum(1) ** 2, None, weights)
            assert bend <= history["curvature"][k] * history["sq_norm"][k]
        before = after


def test_certify_takes_vector_scores():
    scores, direction = NOISE[:, :2] / 10, fgb.residuals(gaussian, SIGNAL, NOISE[:, :2] / 10)
    assert direction[:, 0] == approx((SIGNAL - scores[:, 0]) * np.exp(-2 * scores[:, 1]))
    certificate = fgb.certify(gaussian, SIGNAL, scores, direction, 0.01)
    assert certificate.proof == "lipschitz"
    after = fgb.risk(gaussian, SIGNAL, scores + 0.01 * direction)
    assert after <= certificate.bound < certificate.risk


def test_the_engines_agree_on_a_distribution():
    def fit(engine):
        model = FGBRegressor(gaussian, learner=Trees(max_depth=2, engine=engine), n_estimators=8)
        return model.fit(X, SIGNAL + NOISE[:, 0] / 3)

    assert_allclose(fit("xla").predict(X), fit("numba").predict(X), atol=1e-8)


def test_the_thread_count_changes_nothing():
    X, _ = wavy(6000)
    y = X @ NOISE.reshape(5, -1)[:, :70]
    one, two = (FGBRegressor(n_estimators=3, n_jobs=n).fit(X, y).predict(X) for n in (1, 2))
    assert_array_equal(one, two)


def test_class_weights_are_sample_weights():
    names = np.array(list("abc"))[THREE]
    for class_weight, weights in (({"b": 3}, [1, 3, 1]), ("balanced", 1 / np.bincount(THREE))):
        model = FGBClassifier(class_weight=class_weight, n_estimators=5).fit(X, names)
        twin = FGBClassifier(n_estimators=5).fit(X, names, np.take(weights, THREE))
        assert_allclose(model.predict_proba(X), twin.predict_proba(X))
        assert fgb.verify(model, X, names).ok


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (FGBClassifier("hinge"), THREE, "one score a class"),
        (FGBClassifier(fgb.loss(fgb.losses.softmax, outputs=4)), THREE, "each of the 3 classes"),
        (FGBClassifier(lambda y, z: jax.nn.logsumexp(-z) + z[y]), THREE, "sign of `z`"),
        (FGBClassifier(learner=Trees(monotone={0: 1})), THREE, "several classes"),
        (FGBClassifier(class_weight={7: 2}), THREE, r"names \[7\]"),
        (FGBClassifier(fgb.losses.Ordinal(4)), THREE, "with 2 entries"),
        (FGBRegressor(fgb.loss(fgb.losses.softmax, outputs=2)), THREE, "from 0 to 1.*row"),
        (FGBRegressor(lambda y, z: jnp.sum((y - z) ** 2)), X, "outputs=5"),
        (FGBRegressor(fgb.loss(gaussian, link=["log"] * 3)), SIGNAL, "3 links but 2 outputs"),
        (FGBRegressor(lambda y, z: (y - z[0]) ** 2), SIGNAL, r"outputs=\.\.\."),
        (FGBRegressor(fgb.loss(lambda y, z: (y * z).sum(), outputs=2)), X[:, 0] + 3, "unbounded"),
    ],
    ids=range(11),
)
def test_mistakes_are_named(model, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, y)


def test_check_loss_examines_each_output():
    assert fgb.check_loss(gaussian, SIGNAL).start == approx(
        [SIGNAL.mean(), np.log(SIGNAL.std())], abs=1e-3
    )
    report = fgb.check_loss(fgb.losses.Quantiles([0.1, 0.9]), SIGNAL)
    assert (report.has_kinks, report.proof) == (True, "enclosure")


def test_letters_are_told_apart():
    frame = real("letter")
    is_test, y = frame.pop("is_test"), frame.pop("letter")
    model = FGBClassifier(n_estimators=200).fit(frame[~is_test], y[~is_test])
    assert log_loss(y[is_test], model.predict_proba(frame[is_test])) < 0.146
