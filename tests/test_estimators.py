import _thread
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import fgb
from fgb import FGBClassifier, FGBRegressor
from fgb.learners import Trees
from tests.samples import labels_for, logistic, real, squared, wavy

UNREGULARISED = Trees(l2=0.0, min_samples_leaf=1)


def expected_failures(estimator):
    if estimator.learner == UNREGULARISED:
        return {"check_class_weight_classifiers": "Leaves of one row ignore its weight."}
    reason = (
        "The penalty and the leaf minimum count rows, so that the scale of the weights does not "
        "matter; repeating a row therefore differs from weighting it."
    )
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [
        FGBRegressor(),
        FGBClassifier(),
        FGBRegressor(learner=UNREGULARISED, n_estimators=20),
        FGBClassifier(learner=UNREGULARISED, n_estimators=20),
    ],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_scikit_learns_contract(estimator, check):
    check(estimator)


def test_the_classifier_matches_a_peer_on_real_categories_and_missing_values():
    frame = real("adult")
    test, y = frame.pop("is_test"), frame.pop("income")
    peer = HistGradientBoostingClassifier(max_depth=6, max_leaf_nodes=64, early_stopping=False)
    ours, theirs = (
        log_loss(y[test], model.fit(frame[~test], y[~test]).predict_proba(frame[test]))
        for model in (FGBClassifier(logistic, n_estimators=100), peer)
    )
    assert ours < 1.01 * theirs


def test_validation_rows_pick_the_best_round():
    X, signal = wavy(900)
    y = signal + np.random.default_rng(1).normal(size=900)
    data = {"X": X[:600], "y": y[:600], "X_val": X[600:], "y_val": y[600:]}
    stopped = FGBRegressor().fit(**data)
    long = FGBRegressor(n_estimators=150, learner=stopped.learner_).fit(**data)
    curve = [fgb.risk(squared, y[600:], scores) for scores in long.staged_predict(X[600:])]
    assert long.history_["validation"] == approx(curve)
    assert stopped.n_estimators_ == len(stopped.history_["risk"]) == np.argmin(curve) + 1 < 100
    assert fgb.risk(squared, y[600:], stopped.predict(X[600:])) == approx(min(curve))


def test_without_validation_rows_the_chosen_count_is_fitted_to_all_rows():
    X, signal = wavy()
    y = labels_for(squared, signal)
    auto = FGBRegressor().fit(X, y)
    assert np.isfinite(auto.history_["validation"]).all()
    chosen = {"learner": auto.learner_, "learning_rate": auto.learning_rate_}
    again = FGBRegressor(n_estimators=auto.n_estimators_, **chosen).fit(X, y)
    assert (auto.predict(X) == again.predict(X)).all()
    noise = np.random.default_rng(2).normal(size=len(y))
    assert FGBRegressor().fit(X, noise).n_estimators_ < 10 < auto.n_estimators_


@pytest.mark.parametrize(
    "labels",
    [np.array(["no", "yes"]), np.array([-1, 1]), np.array([False, True]), np.array([0.5, 2.0])],
)
@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, pd.Categorical])
def test_labels_come_back_as_they_went_in(labels, container):
    X, _ = wavy(200)
    y = labels[(X[:, 0] > 0).astype(int)]
    predicted = FGBClassifier(n_estimators=10).fit(X, container(y)).predict(X)
    assert [(v, type(v)) for v in predicted.tolist()] == [(v, type(v)) for v in y.tolist()]


def test_nested_parameters_are_searched_and_typos_raise():
    def shifted(y, z, shift=0.0):
        return (y + shift - z) ** 2

    grid = {"loss__shift": [-1.0, 0.0, 1.0], "learner__max_depth": [1, 4]}
    model = FGBRegressor(shifted, n_estimators=20)
    search = GridSearchCV(model, grid, cv=2).fit(*wavy(600))
    assert search.best_params_ == {"loss__shift": 0.0, "learner__max_depth": 4}
    assert clone(search.best_estimator_).get_params()["learner__max_depth"] == 4
    for typo in ("loss__shfit", "learner__depth", "step__size", "loos"):
        with pytest.raises(ValueError, match=typo.split("__")[-1]):
            model.set_params(**{typo: 1})


@pytest.mark.parametrize(
    "setting",
    [
        {"n_estimators": 0},
        {"n_estimators": 2.5},
        {"learning_rate": -1},
        {"learning_rate": "fast"},
        {"direction": "up"},
        {"device": "tpu"},
        {"n_jobs": 0},
        {"random_state": -1},
        {"loss": "sqared"},
        {"loss": 3},
        {"learner": Trees},
        {"step": 0.1},
        {"callbacks": print},
        {"learner__max_depth": 16},
        {"learner__min_samples_leaf": 0},
        {"learner__l2": np.nan},
        {"learner__engine": "gpu"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_and_the_old_model_is_kept(setting):
    X, y = wavy(100)
    model = FGBRegressor(n_estimators=2).fit(X, y)
    before = model.model_
    with pytest.raises((TypeError, ValueError), match=next(iter(setting)).split("__")[-1]):
        model.set_params(**setting).fit(X, y)
    assert model.model_ is before


def test_importances_single_out_the_features_that_matter():
    importances = FGBRegressor(n_estimators=30).fit(*wavy()).feature_importances_
    assert importances.sum() == approx(1)
    assert importances[3:].max() < 0.01 < 0.05 < importances[:3].min()


def test_a_callback_sees_each_round_and_can_stop():
    seen = []

    def stop_at_three(state, report):
        seen.append(report.risk)
        return len(state.reports) == 3

    model = FGBRegressor(n_estimators=50, callbacks=[stop_at_three]).fit(*wavy(200))
    assert seen == list(model.history_["risk"])
    assert len(seen) == 3


@pytest.mark.parametrize("n_estimators", [100, "auto"])
def test_ctrl_c_keeps_the_finished_rounds(n_estimators):
    @dataclass(frozen=True)
    class Interrupted(Trees):
        def fit(self, features, residual, weight, seed):
            if seed == 25:
                _thread.interrupt_main()
            return super().fit(features, residual, weight, seed)

    X, y = wavy()
    model = FGBRegressor(learner=Interrupted(), n_estimators=n_estimators)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert 20 <= model.n_estimators_ <= 25
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(("verbose", "shown"), [(True, True), (None, False), (False, False)])
def test_progress_is_shown_on_request(verbose, shown, capsys):
    FGBRegressor(n_estimators=1, verbose=False).fit(*wavy(300))
    FGBRegressor(n_estimators=12, verbose=verbose).fit(*wavy(300))
    assert ("12/12" in capsys.readouterr().err) == shown


def test_progress_appears_by_itself_on_a_long_fit(capsys, monkeypatch):
    monkeypatch.setattr("fgb.boosting.training._SECONDS_BEFORE_PROGRESS", 0.0)
    FGBRegressor(n_estimators=12).fit(*wavy(300))
    assert "/12" in capsys.readouterr().err


@pytest.mark.parametrize("loss", [lambda y, z: jnp.abs(y - z), fgb.losses.huber, fgb.loss(squared)])
def test_a_pickle_predicts_and_refits_in_a_new_process(loss):
    X, y = wavy(200)
    model = FGBRegressor(loss, n_estimators=5).fit(X, y)
    program = """
import pickle, sys
model, X, y, expected = pickle.load(sys.stdin.buffer)
assert (model.predict(X) == expected).all() and (model.fit(X, y).predict(X) == expected).all()
"""
    message = pickle.dumps((model, X, y, model.predict(X)))
    subprocess.run([sys.executable, "-c", program], input=message, check=True)


def test_fits_in_several_threads_agree():
    X, y = wavy(20_000)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(
            lambda _: FGBRegressor(n_estimators=9).fit(X, y).predict(X), "abc"
        )
    assert all((other == first).all() for other in others)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_predicts_and_refuses_to_fit():
    X, y = wavy(20_000)
    model = FGBRegressor(n_estimators=3).fit(X, y)
    expected = model.predict(X)

    def child():
        assert (model.predict(X) == expected).all()
        with pytest.raises(RuntimeError, match="spawn"):
            model.fit(X, y)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
