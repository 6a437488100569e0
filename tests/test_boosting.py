import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pytest import approx  # noqa: PT013

import fgb
from fgb.learners import Trees
from tests.samples import (
    absolute,
    assert_descends,
    cauchy,
    labels_for,
    logistic,
    poisson,
    real,
    squared,
    two_groups,
    wavy,
)


@pytest.mark.parametrize("loss", [squared, logistic, poisson, cauchy, absolute])
@pytest.mark.parametrize("rate", [0.1, 1.0])
def test_each_report_describes_the_update_that_was_applied(loss, rate):
    X, signal = wavy(400)
    y, w = labels_for(loss, signal), np.random.default_rng(0).uniform(0.1, 3, 400)
    booster = fgb.Booster(loss, learning_rate=rate)
    state = booster.init(X, y, w)
    with jax.enable_x64(True):
        hessian = jax.jit(jnp.vectorize(jax.hessian(loss, 1)))
    for _ in range(12):
        before = state.model.predict_raw(X)
        state, report = booster.step(state)
        after = state.model.predict_raw(X)
        h, start = (after - before) / report.step, fgb.risk(loss, y, before, w)
        assert report.risk == approx(fgb.risk(loss, y, after, w), rel=1e-12)
        assert report.risk <= report.bound < start
        assert report.alignment == approx(np.average(fgb.residuals(loss, y, before) * h, weights=w))
        assert report.sq_norm == approx(np.average(h * h, weights=w))
        with jax.enable_x64(True):
            sizes = np.abs(np.asarray(hessian(y, np.linspace(before, after, 50)))).max(axis=0)
        assert sizes[h != 0].max() <= report.lipschitz * (1 + 1e-9)
        assert np.average(sizes, weights=w * h * h) <= report.curvature * (1 + 1e-9)
        if report.proof == "lipschitz":
            terms = {name: getattr(report, name) for name in ("alignment", "sq_norm", "step")}
            redone = fgb.descent_bound(risk=start, lipschitz=report.curvature, **terms)
            assert report.bound == approx(redone, rel=1e-12)


def test_a_benign_loss_takes_the_plain_newton_step():
    X, group = two_groups()
    y = np.where(group, np.arange(400) % 4 > 0, np.arange(400) % 4 == 0)
    model = fgb.FGBRegressor(logistic, learner=Trees(l2=2.0), n_estimators=1).fit(X, y)
    newton = 200 * 0.25 / (200 * 0.25 + 2 * 0.25)
    assert model.predict([[0], [1]]) == approx([-0.1 * newton, 0.1 * newton])


@pytest.mark.parametrize(
    ("loss", "closed_form"),
    [
        (squared, lambda y: y.mean()),
        (poisson, lambda y: np.log(y.mean())),
        (absolute, np.median),
        ("gamma", lambda y: np.log(y.mean())),
        (fgb.losses.quantile.with_params(alpha=0.9), lambda y: np.sort(y)[900]),
        (lambda y, z: z - y * jnp.log(z), lambda y: y.mean()),
    ],
)
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_the_start_minimises_the_risk_of_constants(loss, closed_form, scale):
    y = scale * np.random.default_rng(0).lognormal(size=1001)
    start = fgb.Booster(loss).init(np.zeros((1001, 1)), y).model.start
    assert start == approx(closed_form(y), rel=1e-6, abs=0)


def test_the_start_of_a_rare_class():
    y = np.arange(20_000) == 7
    assert fgb.Booster(logistic).init(y[:, None], y).model.start == approx(-np.log(19_999))


def test_stepping_leaves_the_old_state_usable():
    X, y = wavy(70_000)
    booster = fgb.Booster(squared)
    state, _ = booster.step(booster.init(X, y))
    assert booster.step(state)[1][:-1] == booster.step(state)[1][:-1]
    assert (booster.run(state, 2).scores == booster.run(booster.init(X, y), 3).scores).all()


def test_training_past_convergence_never_raises_the_risk():
    X, group = two_groups()
    model = fgb.FGBRegressor(n_estimators=80, learning_rate=0.9).fit(X, 1e6 + group / 3)
    assert_descends(model)
    assert model.history_["proof"][-1] == "none"
    assert model.predict(X) == approx(1e6 + group / 3, rel=1e-13)


def test_a_schedule_sets_each_step():
    schedule = optax.linear_schedule(0.5, 0.1, 4)
    model = fgb.FGBRegressor(n_estimators=5, learning_rate=schedule).fit(*wavy(200))
    assert model.history_["step"] == approx([0.5, 0.4, 0.3, 0.2, 0.1])


def test_new_folds_rates_depths_and_parameters_compile_nothing():
    compilations = []

    def listen(event, _, **__):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    def scaled(y, z, scale=1.0):
        return scale * jnp.exp(z) - y * z

    X, signal = wavy(3000)
    y = labels_for(poisson, signal)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fgb.FGBRegressor(scaled, n_estimators=3).fit(X[:2000], y[:2000])
        assert compilations
        compilations.clear()
        model = fgb.FGBRegressor(scaled, n_estimators=6, learning_rate=0.05)
        model.set_params(loss__scale=1.5, learner__max_depth=4).fit(X[500:], y[500:])
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compilations


def test_a_loss_that_reads_a_changed_variable_is_compiled_again():
    def shifted(y, z):
        return (y + shift - z) ** 2

    X, y = wavy(100)
    for shift in (1.0, 5.0):
        assert fgb.Booster(shifted).init(X, y).model.start == approx(y.mean() + shift)


def test_jax_is_left_as_it_was():
    model = fgb.FGBRegressor(n_estimators=2).fit(*wavy(100))
    assert jnp.zeros(1).dtype == np.float32
    assert type(model.predict(wavy(100)[0])) is np.ndarray


@pytest.mark.parametrize(
    ("name", "target", "others", "loss"),
    [("bemtpl97", "nclaims", ["amount"], poisson), ("uci_protein", "y", [], squared)],
)
def test_real_data_is_proved_by_the_theorem(name, target, others, loss):
    frame = real(name)
    X = frame.drop(columns=[target, *others])
    model = fgb.FGBRegressor(loss, n_estimators=100).fit(X, frame[target])
    assert_descends(model)
    assert (model.history_["proof"] == "lipschitz").all()
