"""`fgb.compare` and `fgb.plot`, read back from the numbers that they hold and draw."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import fgb
from fgb.learners import Linear, Splines
from tests.samples import absolute, cauchy, labels_for, logistic, wavy

ROOT = Path(__file__).parents[1]
X, SIGNAL = wavy(400)
Y, CLASSES = labels_for(cauchy, SIGNAL), np.where(labels_for(logistic, SIGNAL), "yes", "no")
QUICK = {"n_estimators": 10, "learning_rate": 0.3, "n_jobs": 1}


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    ax.figure.canvas.draw()
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def test_a_comparison_agrees_with_cross_validation(capsys):
    estimator, folds = fgb.FGBRegressor(**QUICK), KFold(4, shuffle=True, random_state=0)
    result = fgb.compare(["squared", absolute], X, Y, estimator=estimator, cv=4)
    first, second = (
        -cross_val_score(
            estimator.set_params(loss=loss), X, Y, cv=folds, scoring="neg_root_mean_squared_error"
        )
        for loss in ("squared", absolute)
    )
    row = pd.DataFrame(result.table).set_index("loss").loc["absolute"]
    gap = second - first
    expected = [0, second.mean(), second.std(ddof=1) / 2, gap.mean(), gap.std(ddof=1) / 2]
    assert list(row) == pytest.approx(expected)
    assert list(pd.DataFrame(result.runs).query("loss == 'squared'").score) == pytest.approx(first)
    assert drawn(result.plot()).popitem()[1].shape == (2, 2)
    assert "8/8" in capsys.readouterr().err


def test_text_labels_in_any_frame_make_it_a_classification():
    result = fgb.compare([logistic], pl.DataFrame(X), pl.Series(CLASSES), cv=2, verbose=False)
    assert result.metric == "accuracy"
    assert result.table["mean"][0] > 0.65


def test_label_noise_changes_that_share_of_the_training_labels_alone():
    y = np.repeat(["a", "b", "c"], [3000, 10, 10])

    def share_of_b(model, X, y):
        assert (y == "a").sum() == 1500
        return model.class_prior_[1]

    result = fgb.compare(
        [DummyClassifier()],
        np.zeros((len(y), 1)),
        y,
        scoring=share_of_b,
        cv=2,
        n_seeds=3,
        label_noise=[0, 0.4],
    )
    assert result.table["mean"] == pytest.approx([0.003, 0.2], abs=0.015)
    assert len(set(result.scores[0, 1, :, 0])) == 3


def test_weights_and_groups_reach_the_folds():
    y, groups = np.tile([0.0, 10.0], 50), np.arange(100) // 10
    settings = {"cv": GroupKFold(2), "groups": groups}
    assert fgb.compare([DummyRegressor()], y[:, None], y, **settings).table["mean"] == [5]
    assert fgb.compare([DummyRegressor()], y[:, None], y, y, **settings).table["mean"] == [0]


@pytest.mark.parametrize(
    ("losses", "settings", "message"),
    [
        ("squared", {}, "list or dict"),
        (["squared", "sqaured"], {}, "Unknown loss"),
        ([lambda y, z: z, lambda y, z: y], {}, "share a name"),
        (["squared"], {"label_noise": 20}, "from 0 to 1"),
        (["squared"], {"groups": Y}, "GroupKFold"),
        (["squared"], {"scoring": ["r2"]}, "one scorer"),
    ],
)
def test_a_wrong_comparison_is_refused(losses, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fgb.compare(losses, X, Y, **settings)


def test_a_loss_is_drawn_with_its_derivatives():
    curves = drawn(fgb.plot.loss("poisson", y=2.0))
    z, value = curves["loss"]
    assert value == pytest.approx(np.exp(z) - 2 * z)
    assert curves["slope"][1] == pytest.approx(np.exp(z) - 2)
    assert curves["curvature"][1] == pytest.approx(np.exp(z))


def test_a_step_is_drawn_under_its_parabola():
    model = fgb.FGBClassifier(logistic, **QUICK).fit(X, CLASSES)
    true, bound, taken = list(drawn(fgb.plot.step(model, X, CLASSES, index=2)).values())[1:]
    assert true[1, 0] == pytest.approx(model.history_["risk"][1])
    assert taken.ravel() == pytest.approx([0.3, model.history_["risk"][2]])
    assert (true[1, 1:] < bound[1, 1:]).all()
    assert np.polyfit(*bound, 2)[1] == pytest.approx(-model.history_["alignment"][2])


def test_a_kinked_loss_is_drawn_under_its_enclosure():
    steps, bounds = drawn(fgb.plot.line(absolute, Y, 0.0, SIGNAL, 0.1))["bound, by enclosure"]
    assert len(steps) > 10
    assert (bounds >= [np.abs(Y - step * SIGNAL).mean() for step in steps]).all()


def test_a_states_history_is_drawn_on_the_given_axes():
    booster, (_, ax) = fgb.Booster(absolute, n_jobs=1), plt.subplots()
    state = booster.run(booster.init(X, Y), 5)
    assert fgb.plot.history(state, ax=ax) is ax
    assert list(drawn(ax)["training risk"][1]) == [state.initial_risk, *state.history["risk"]]
    assert list(drawn(ax)["bound, by enclosure"][1]) == list(state.history["bound"])


def test_shapes_recover_the_truth_under_any_names():
    frame = pd.DataFrame({"$x^$": X[:, 0], "kind": np.where(X[:, 1] > 0, r"$\up$", "down")})
    y = np.sin(X[:, 0]) + 3 * (X[:, 1] > 0)
    model = fgb.FGBRegressor(learner=Splines(), n_estimators=100, learning_rate=1.0).fit(frame, y)
    levels, curve = fgb.plot.shapes(model)
    x, effect = list(drawn(curve).values())[1]
    assert effect == pytest.approx(np.sin(x) - np.sin(X[:, 0]).mean(), abs=0.1)
    assert np.ptp(list(drawn(levels).values())[1][1]) == pytest.approx(3, abs=0.02)
    ax = fgb.plot.importances(model)
    drawn(ax)
    assert [bar.get_width() for bar in ax.patches] == list(model.feature_importances_)


def test_a_wrong_picture_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        fgb.plot.history(fgb.FGBRegressor())
    with pytest.raises(ValueError, match="`Linear` and `Splines`"):
        fgb.plot.shapes(fgb.FGBRegressor(**QUICK).fit(X, Y))
    with pytest.raises(ValueError, match="no feature 'age'"):
        fgb.plot.shapes(fgb.FGBRegressor(learner=Linear(), **QUICK).fit(X, Y), "age")


def test_the_paper_reaches_the_result_that_it_states():
    trap, digits = runpy.run_path(f"{ROOT}/examples/label_noise.py")["results"].values()
    assert (trap.table["difference"][[3, 5]] > 0.2).all()
    assert np.abs(digits.table["difference"]).max() < 0.02
