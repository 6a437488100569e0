"""Learners other than trees, against scikit-learn and closed forms."""

import pickle
from dataclasses import dataclass
from functools import cache

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.interpolate import BSpline
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import fgb
from fgb import steps
from fgb.arrays import float64
from fgb.data import Table
from fgb.learners import MLP, BestOf, Kernel, Linear, Splines, Trees, as_learner
from fgb.learners.jax_learner import JaxLearner
from fgb.model.effects import effects, importances
from fgb.model.parts import parts
from tests.samples import (
    absolute,
    assert_descends,
    cauchy,
    labels_for,
    logistic,
    poisson,
    real,
    wavy,
)

X, SIGNAL = wavy(400)
Y = labels_for(cauchy, SIGNAL)
WEIGHTS = np.random.default_rng(2).uniform(0.2, 1.8, len(Y))
WEIGHTS /= WEIGHTS.mean()
LEARNERS = {
    "ridge": Linear(),
    "componentwise": Linear(componentwise=True),
    "splines": Splines(),
    "joint splines": Splines(componentwise=False),
    "kernel": Kernel(60),
    "mlp": MLP((16,), n_steps=60),
    "weighted regressor": DecisionTreeRegressor(max_depth=3),
    "unweighted regressor": KNeighborsRegressor(),
    "best of": BestOf([Trees(max_depth=2), Linear(), Splines()]),
}
BUILT_IN = ["ridge", "componentwise", "splines", "kernel", "mlp"]


def fit(learner, X=X, y=Y, weights=None, loss="squared", rounds=10, rate=0.3, **settings):
    model = fgb.FGBRegressor(
        loss, learner=learner, n_estimators=rounds, learning_rate=rate, **settings
    )
    return model.set_params(n_jobs=1).fit(X, y, weights)


def fit_once(learner, residual, weight, sample_weight=None):
    """The learner's own answer, with no round around it."""
    with float64():
        encoder, features = learner.prepare(Table(X, (0,) * X.shape[1]), sample_weight, 1)
        fitted = learner.fit(features, residual, weight, np.int64(0))
    assert fitted.predictor(encoder(X)) == pytest.approx(fitted.values, abs=1e-9)
    return fitted.values


@pytest.mark.parametrize("loss", [logistic, absolute, cauchy])
@pytest.mark.parametrize("name", LEARNERS)
def test_the_risk_never_exceeds_its_bound(name, loss):
    y = labels_for(loss, SIGNAL)
    model = fit(LEARNERS[name], y=y, weights=WEIGHTS, loss=loss)
    assert_descends(model)
    assert model.history_["risk"][-1] < 0.985 * model.initial_risk_
    assert fgb.verify(model, X, y, WEIGHTS).ok


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("componentwise", [False, True])
@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        (logistic, LogisticRegression(C=np.inf, tol=1e-10)),
        (poisson, PoissonRegressor(alpha=0, tol=1e-10)),
    ],
)
def test_linear_converges_to_the_unpenalised_model(loss, peer, componentwise):
    mixed = X @ (np.eye(5) + 0.3)
    y = labels_for(loss, X[:, 0] - 0.5 * X[:, 1])
    expected = mixed @ peer.fit(mixed, y, WEIGHTS).coef_.ravel() + peer.intercept_
    unscaled = mixed * [1e-6, 1, 1e6, 1, 1] + [0, 0, 0, 1e4, 0]
    model = fit(Linear(componentwise=componentwise), unscaled, y, WEIGHTS, loss, 200, 0.5)
    assert model.history_["risk"][-1] == pytest.approx(
        fgb.risk(loss, y, expected, WEIGHTS), abs=1e-8
    )


def test_one_linear_fit_is_ridge_regression():
    scaled = StandardScaler().fit_transform(X, sample_weight=WEIGHTS)
    expected = Ridge(50).fit(scaled, Y, WEIGHTS).predict(scaled)
    assert fit_once(Linear(50), WEIGHTS * Y, WEIGHTS, WEIGHTS) == pytest.approx(expected)


def test_a_fit_follows_weights_that_it_was_not_factorised_for():
    weight = np.exp(2 * X[:, 0])
    best = LinearRegression().fit(X, Y, weight).predict(X)
    shortfall = weight @ (fit_once(Linear(0), weight * Y, weight) - best) ** 2
    assert shortfall < 0.1 * weight @ best**2


def test_componentwise_rounds_select_the_features_that_matter():
    y = 2 * X[:, 1] - X[:, 3] + 0.1 * Y
    shares = importances(fit(Linear(componentwise=True), y=y, rounds=6).model_)
    assert list(np.flatnonzero(shares)) == [1, 3]


def test_a_spline_is_found_behind_many_constant_features():
    padded = np.column_stack([np.zeros((len(X), 100)), X[:, 0]])
    assert fit(Splines(), padded, X[:, 0]).score(padded, X[:, 0]) > 0.9


def test_one_spline_fit_is_the_best_p_spline_with_its_degrees_of_freedom():
    x, y = X[:, 0], Y - Y.mean()
    knots = np.quantile(x, np.linspace(0, 1, 22), method="nearest")
    B = BSpline.design_matrix(x, np.pad(knots, 3, "edge"), 3).toarray()
    D = np.diff(np.eye(24), 2, axis=0)

    def hat(penalty):
        return B @ np.linalg.solve(B.T @ B + penalty * D.T @ D, B.T)

    smooth = hat(optimize.brentq(lambda penalty: hat(penalty).trace() - 4, 1, 1e6)) @ y
    stretched = smooth * (smooth @ y) / (smooth @ smooth)
    assert fit_once(Splines(), y, np.ones(len(y))) == pytest.approx(stretched, abs=1e-6)


def test_with_every_row_a_landmark_the_kernel_fit_is_kernel_ridge():
    # A large constant in the kernel stands for the unpenalised intercept.
    K = rbf_kernel(StandardScaler().fit_transform(X), gamma=0.3) + 1e5
    expected = KernelRidge(alpha=2, kernel="precomputed").fit(K, Y).predict(K)
    values = fit_once(Kernel(1000, gamma=0.3, l2=2), Y, np.ones(len(Y)))
    assert values == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", [*BUILT_IN, "weighted regressor"])
def test_each_output_is_its_own_problem(name):
    targets = np.column_stack([X[:, 0], 1e4 * X[:, 1]])
    weight = np.column_stack([WEIGHTS, 1e-3 / WEIGHTS])
    values = fit_once(as_learner(LEARNERS[name]), weight * targets, weight)
    assert ((values - targets).std(axis=0) < 0.3 * targets.std(axis=0)).all()


def test_linear_converges_to_multinomial_regression():
    y = (X[:, :3] + np.random.default_rng(0).gumbel(size=(len(X), 3))).argmax(axis=1)
    model = fgb.FGBClassifier(learner=Linear(), n_estimators=60, learning_rate=0.5).fit(X, y)
    # Huge weights leave the peer's penalty no say.
    peer = LogisticRegression(tol=1e-10).fit(X, y, np.full(len(y), 1e9))
    assert_descends(model)
    assert model.predict_proba(X) == pytest.approx(peer.predict_proba(X), abs=1e-4)


@cache
def untidy():
    """A frame with everything that trees accept, and a signal that each kind of column carries."""
    rng, n_rows = np.random.default_rng(0), 1500
    x, colour = rng.normal(size=n_rows), rng.choice(["red", "green", "blue", None], n_rows)
    is_missing = rng.random(n_rows) < 0.3
    frame = pd.DataFrame(
        {
            "huge": 1e200 * x,
            "colour": colour,
            "gappy": np.where(is_missing, np.nan, rng.normal(size=n_rows)),
            "infinite": rng.choice([-np.inf, 0, 1, np.inf], n_rows),
            "constant": 7.0,
            "empty": np.nan,
            "name": pd.Categorical(rng.permutation(n_rows) // 2),
        }
    )
    return frame, x + 2 * (colour == "red") - 2 * is_missing


@pytest.mark.parametrize("name", BUILT_IN)
def test_learners_take_the_frames_that_trees_take(name, tmp_path):
    frame, y = untidy()
    model = fit(LEARNERS[name], frame[:1000], y[:1000], rounds=20)
    assert model.score(frame[1000:], y[1000:]) > 0.95
    assert importances(model.model_)[:3].sum() > 0.97

    strange = frame[:3].assign(colour="mauve", huge=[np.nan, np.inf, 0], constant=1e300, empty=1.0)
    assert np.abs(model.predict(strange)).max() < 2 * np.abs(y).max()
    assert model.predict(frame[:0]).shape == (0,)
    model.save(tmp_path / "model")
    assert (fgb.load(tmp_path / "model").predict(frame) == model.predict(frame)).all()


def test_a_regressor_takes_those_frames_too():
    frame, y = untidy()
    model = fit(make_pipeline(StandardScaler(), Ridge()), frame.eval("huge = huge / 1e200"), y)
    assert model.history_["risk"][-1] < 0.01 * model.initial_risk_


@pytest.mark.parametrize("name", ["ridge", "splines"])
def test_an_additive_models_effects_add_up(name):
    frame, y = untidy()
    model = fit(LEARNERS[name], frame[:1000], y[:1000], rounds=20).model_
    base, by_feature = effects(model, model.schema.read(frame[:1000]))
    assert base + by_feature.sum(axis=1) == pytest.approx(model.predict_raw(frame[:1000]))
    assert by_feature.mean(axis=0) == pytest.approx(0, abs=1e-9)
    is_red = (frame["colour"][:1000] == "red").to_numpy()
    assert by_feature[is_red, 1].mean() - by_feature[~is_red, 1].mean() == pytest.approx(2, abs=0.3)
    assert [len(part.terms) for part in parts(model)] == [1]


@pytest.mark.parametrize("name", ["ridge", "mlp", "best of"])
def test_importances_are_shares_of_variance(name):
    model = fit(LEARNERS[name], y=2 * X[:, 0] + X[:, 3], rounds=20).model_
    assert importances(model) == pytest.approx([0.8, 0, 0, 0.2, 0], abs=0.05)


@pytest.mark.parametrize("name", BUILT_IN)
def test_units_do_not_matter(name):
    usual = fit(LEARNERS[name], weights=WEIGHTS).predict(X)
    moved = 1e-9 * (X + 5)
    scaled = fit(LEARNERS[name], moved, 1e12 * Y, 1e-6 * WEIGHTS).predict(moved)
    assert scaled / 1e12 == pytest.approx(usual, abs=1e-3 if name == "mlp" else 1e-6)


@pytest.mark.parametrize("name", ["ridge", "mlp"])
def test_the_compiled_loop_gives_the_same_model(name, monkeypatch):
    def run():
        booster = fgb.Booster("squared", learner=LEARNERS[name], step=steps.Fixed())
        return booster.run(booster.init(X, Y, X_val=X[:50], y_val=Y[:50]), 3)

    looped = run()
    monkeypatch.setattr(JaxLearner, "traceable", True)
    compiled = run()
    assert compiled.placement.device is not None
    assert compiled.history["validation"] == pytest.approx(looped.history["validation"], rel=1e-4)
    assert compiled.model.predict(X) == pytest.approx(compiled.scores)


def test_any_optimiser_trains_the_network_and_survives_a_pickle():
    model = fit(MLP([16], optax.sgd(0.05, momentum=0.9), n_steps=60))
    assert model.history_["risk"][-1] < 0.7 * model.initial_risk_
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()
    assert clone(model).learner == model.learner


def test_a_learning_rate_may_be_an_optax_schedule():
    model = fit(Linear(), rate=optax.linear_schedule(0.5, 0.1, 4), rounds=6)
    assert model.history_["step"] == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])


def test_boosting_a_decision_tree_is_classic_gradient_boosting():
    peer = GradientBoostingRegressor(n_estimators=10, learning_rate=0.3).fit(X, Y, WEIGHTS)
    model = fit(DecisionTreeRegressor(max_depth=3), weights=WEIGHTS)
    assert model.predict(X) == pytest.approx(peer.predict(X))


def test_a_pipeline_passes_the_weights_on():
    learner = as_learner(make_pipeline(StandardScaler(), LinearRegression(copy_X=False)))
    expected = LinearRegression().fit(X, Y, WEIGHTS).predict(X)
    assert fit_once(learner, WEIGHTS * Y, WEIGHTS) == pytest.approx(expected)


def test_an_unseeded_regressor_follows_the_boosters_seed():
    forest = RandomForestRegressor(2, max_depth=2)
    first, again, other = (fit(forest, rounds=2, random_state=s).predict(X) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@dataclass(frozen=True)
class Broken:
    """`Linear`, with the residuals multiplied by a factor."""

    factor: float
    traceable = False
    prepare = Linear().prepare

    def fit(self, features, residual, weight, seed):
        fitted = Linear().fit(features, residual, weight, seed)
        return fitted._replace(values=self.factor * fitted.values)


@pytest.mark.parametrize(("factor", "reason"), [(-1.0, "misaligned"), (np.nan, "not finite")])
def test_the_history_says_why_a_round_took_no_step(factor, reason):
    booster = fgb.Booster("squared", learner=Broken(factor))
    state = booster.run(booster.init(X, Y), 2)
    assert list(state.history["skipped"]) == [reason] * 2
    assert state.model.predict(X) == pytest.approx(Y.mean())


def test_best_of_keeps_the_largest_proved_decrease():
    members = {"broken": Broken(np.nan), "stump": Trees(max_depth=1), "line": Linear()}
    y, winners = X @ np.arange(5.0) / 5 + 2 * (X[:, 0] > 0), []
    booster = fgb.Booster("squared", learner=BestOf(members), learning_rate=0.5)
    state = booster.init(X, y)
    for _ in range(4):
        # Under the squared loss, what is left to fit is a problem of its own.
        left = y - state.scores
        alone = {
            name: fgb.Booster("squared", learner=learner, learning_rate=0.5)
            for name, learner in members.items()
        }
        bounds = {name: b.step(b.init(X, left))[1].bound for name, b in alone.items()}
        state, report = booster.step(state)
        assert report.bound == pytest.approx(min(bounds.values()), rel=1e-3)
        winners.append(min(bounds, key=bounds.get))
    assert list(state.history["learner"]) == winners
    assert set(winners) == {"stump", "line"}
    assert state.model.predict(X) == pytest.approx(state.scores)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Linear, r"Call it: `Linear\(\)`"),
        (LogisticRegression(), "real-valued residuals"),
        ("linear", "scikit-learn regressor"),
        (BestOf([]), "list or dict"),
        (BestOf([BestOf([Linear()])]), "cannot hold another"),
        (Linear(l2=-1), "`l2`"),
        (Splines(df=2), "`df` must exceed 2"),
        (Kernel(0), "`n_landmarks`"),
        (MLP(32), "`hidden`"),
        (MLP(optimizer=optax.adam), "`optimizer`"),
    ],
)
def test_a_wrong_learner_is_named(learner, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(learner)


def test_what_is_too_large_is_refused_at_once():
    with pytest.raises(ValueError, match="componentwise=True"):
        fit(Linear(), np.tile(X[:10], 2000), Y[:10])
    with pytest.raises(ValueError, match="n_landmarks=5368"):
        fit(Kernel(8000), np.zeros((200_000, 1)), np.arange(200_000))
    with pytest.raises(TypeError, match="sparse"):
        fit(Linear(), sparse.csr_array(X))


def test_a_network_beats_trees_on_a_smooth_function():
    frame = real("uci_kin8nm")
    features, y, is_test = frame.drop(columns="y"), frame["y"], np.arange(len(frame)) % 5 == 0
    model = fit(MLP(), features[~is_test], y[~is_test], rounds=40)
    assert np.sqrt(np.mean((model.predict(features[is_test]) - y[is_test]) ** 2)) < 0.09
