"""Explanations against Shapley's own definition."""

from dataclasses import replace

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance

import fgb
from fgb.model.explanation import explain
from tests.explaining.models import classifier, messy, new_rows, random_model, regressor
from tests.explaining.oracles import brute_force

plt.switch_backend("agg")


def assert_adds_up(explanation, scores):
    assert explanation.base_values.shape == scores.shape
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), scores, atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("outputs", "chain"), [((), False), ((3,), False), ((), True)])
def test_values_are_shapleys_on_random_trees(seed, outputs, chain):
    model, X = random_model(seed, outputs, chain=chain)
    explanation = explain(model, X, 1)
    assert_allclose(explanation.values, brute_force(model, X), atol=1e-12)
    assert_adds_up(explanation, model.predict_raw(X))


def test_values_are_shapleys_on_a_fit_to_messy_data():
    model, X = classifier(), new_rows()[:100]
    explanation = model.explain(X)
    assert_allclose(explanation.values, brute_force(model.model_, X), atol=1e-12)
    assert_adds_up(explanation, model.predict_raw(X))
    assert explanation.feature_names == list(messy()[0])


def test_the_base_value_is_the_weighted_mean_of_the_training_scores():
    (X, y), weight = messy(), np.random.default_rng(0).exponential(size=1500)
    model = fgb.FGBRegressor(n_estimators=5, n_jobs=1).fit(X, y, weight)
    assert_allclose(model.explain(X).base_values, np.average(model.predict_raw(X), weights=weight))


def test_lightgbm_finds_the_same_values_in_the_exported_trees():
    model, X = regressor(), new_rows()[:200]
    booster = lightgbm.Booster(model_str=fgb.export.to_lightgbm(model))
    theirs = booster.predict(fgb.export.encode(model, X), pred_contrib=True, num_threads=1)
    assert_allclose(model.explain(X).values, theirs[:, :-1], atol=1e-5)


def test_a_rows_values_depend_on_neither_threads_nor_other_rows():
    model, X = regressor().model_, new_rows()
    values = explain(model, X, 1).values
    assert_array_equal(explain(model, X, 4).values, values)
    assert_array_equal(explain(model, X[700:701], 1).values, values[700:701])
    assert explain(model, X[:0], 1).values.shape == (0, 6)


def test_a_constant_model_is_all_base_value():
    model, X = random_model(0)
    explanation = explain(replace(model, terms=()), X, 1)
    assert not explanation.values.any()
    assert (explanation.base_values == model.start).all()


def test_shaps_plots_show_names_categories_and_dates():
    explanation = regressor().explain(new_rows()[:200]).to_shap()
    plots = {
        "(missing or unseen) = city": lambda: shap.plots.waterfall(explanation[0], show=False),
        "2024-03-0": lambda: shap.plots.waterfall(explanation[0], show=False),
        "shop": lambda: shap.plots.beeswarm(explanation, show=False),
        "when": lambda: shap.plots.bar(explanation, show=False),
        "Zürich": lambda: shap.plots.scatter(explanation[:, "city"], explanation, show=False),
    }
    for text, draw in plots.items():
        draw()
        ticks = [t for ax in plt.gcf().axes for t in ax.get_xticklabels() + ax.get_yticklabels()]
        assert any(text in tick.get_text() for tick in ticks)
        plt.close("all")


@pytest.mark.parametrize("fit", [regressor, classifier])
def test_scikit_learn_inspects_a_model_of_a_frame_with_categories(fit):
    model, (X, y) = fit(), messy()
    X = X.fillna({"city": "None"}).astype({"city": "category"})[:300]
    predict = model.predict if fit is regressor else lambda X: model.predict_proba(X)[:, 1]
    found = partial_dependence(model, X, ["city"], categorical_features=["city"])
    means = [predict(X.assign(city=city)).mean() for city in found["grid_values"][0]]
    assert_allclose(found["average"][0], means)

    X = X.astype({"day": float})
    display = PartialDependenceDisplay.from_estimator(
        model, X, ["day", "city", "raw"], categorical_features=["city", "raw"]
    )
    assert display.axes_.size == 3
    plt.close("all")

    labels = y if fit is regressor else np.where(y > 1, "yes", "no")
    found = permutation_importance(model, X.assign(idle=1.0), labels[:300], random_state=0)
    assert found.importances_mean[2] > 0.01
    assert found.importances_mean[-1] == 0
