"""Explaining and exporting loaded models, and those of other learners."""

import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array
from sklearn.linear_model import Ridge

import fgb
from fgb.export import to_lightgbm, to_onnx, to_text
from fgb.learners import MLP, BestOf, Kernel, Linear, Splines, Trees
from tests.explaining.models import classifier, messy, new_rows
from tests.explaining.oracles import assert_same, brute_force, in_lightgbm, in_onnx
from tests.samples import wavy


def fit(learner, X, y, n_estimators=3):
    return fgb.FGBRegressor(learner=learner, n_estimators=n_estimators, n_jobs=1).fit(X, y)


@pytest.mark.parametrize("learner", [Linear(), Splines()], ids=["Linear", "Splines"])
def test_an_additive_term_is_what_the_score_loses_to_the_training_rows_values(learner):
    X, y = messy()
    model, row = fit(learner, X, y), X.iloc[[7] * len(X)].reset_index(drop=True)
    score = model.predict_raw(row[:1])
    terms = [score - model.predict_raw(row.assign(**{name: X[name]})).mean() for name in X]
    explanation = model.explain(row[:1])
    assert_allclose(explanation.values, np.transpose(terms), atol=1e-10)
    assert_allclose(explanation.base_values + explanation.values.sum(), score)
    with pytest.raises(ValueError, match=f"rounds of {type(learner).__name__}"):
        to_onnx(model)


@pytest.mark.parametrize("learner", [Kernel(), MLP(), Ridge()], ids=["Kernel", "MLP", "Ridge"])
def test_other_learners_are_refused_by_name(learner):
    X, y = wavy()
    model = fit(learner, X, y, 1)
    for call in (lambda model: model.explain(X), to_text, to_onnx, to_lightgbm):
        with pytest.raises(ValueError, match=f"rounds of {type(learner).__name__}"):
            call(model)


def test_best_of_adds_the_values_of_its_trees_to_those_of_its_lines():
    X, _ = wavy()
    model = fit(BestOf([Trees(max_depth=1), Linear()]), X, X[:, 0] + 3 * (X[:, 1] > 1), 20)
    assert set(model.history_["learner"]) == {"Trees", "Linear"}
    explanation, scores = model.explain(X), model.predict_raw(X)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), scores, atol=1e-12)
    for k in range(X.shape[1]):  # Stumps are additive too.
        replaced = np.where(np.arange(X.shape[1]) == k, X, X[0])
        assert_allclose(explanation.values[0, k], scores[0] - model.predict_raw(replaced).mean())
    assert "cover" in to_text(model, list(model.history_["learner"]).index("Trees"))
    with pytest.raises(ValueError, match="rounds of Linear"):
        to_lightgbm(model)


def test_a_fit_with_named_outputs():
    @fgb.loss(outputs=("mu", "log_sigma"), link=("identity", "log"))
    def normal(y, z):
        return z.log_sigma + ((y - z.mu) / jnp.exp(z.log_sigma)) ** 2 / 2

    X, y = wavy()
    model = fgb.FGBRegressor(normal, n_estimators=4, n_jobs=1).fit(X, y)
    explanation, scores = model.explain(X), model.predict_raw(X)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), scores, atol=1e-12)
    assert_allclose(explanation.base_values[0], scores.mean(axis=0))
    assert_array_equal(explanation.to_shap()[:, :, "mu"].values, explanation.values[:, :, 0])
    assert_same(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X, raw=True), scores)
    assert ", log_sigma=" in to_text(model)


def test_a_fit_to_three_classes():
    X, y = messy()
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [0, 2])]
    model, X = fgb.FGBClassifier(n_estimators=4, n_jobs=1).fit(X, labels), new_rows()[:100]
    assert_allclose(model.explain(X).values, brute_force(model.model_, X), atol=1e-12)
    assert_array_equal(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict_proba(X))


@pytest.mark.filterwarnings("error")
def test_a_sparse_matrix_is_as_its_dense_array():
    X, y = wavy()
    X = np.where(X > 0, X, 0)
    trees, lines, sparse = fit(None, X, y), fit(Linear(), X, y), csc_array(X)
    for model in (trees, lines):
        assert_array_equal(model.explain(sparse).values, model.explain(X).values)
    assert_array_equal(trees.explain(sparse).to_shap().data, X)
    assert_same(in_onnx(trees, sparse)[0], trees.predict(X))
    assert_same(in_lightgbm(trees, sparse), trees.predict(X))


LOADED = """
import os, sys, numpy, pandas, fgb
os.chdir(sys.argv[1])
model = fgb.load("model.fgb")
numpy.save("values.npy", model.explain(pandas.read_pickle("rows.pkl")).values)
fgb.export.to_text(model), fgb.export.to_lightgbm(model, "model.txt")
assert not {"jax", "lightgbm", "onnx", "shap", "sklearn"} & set(sys.modules)
fgb.export.to_onnx(model, "model.onnx")
"""


def test_a_loaded_model_explains_and_exports_alike_without_jax(tmp_path):
    model, X = classifier(), new_rows()
    model.save(tmp_path / "model.fgb")
    X.to_pickle(tmp_path / "rows.pkl")
    subprocess.run(
        [sys.executable, "-c", LOADED, tmp_path], cwd=Path(__file__).parents[2], check=True
    )
    assert (np.load(tmp_path / "values.npy") == model.explain(X).values).all()
    assert (tmp_path / "model.txt").read_bytes() == to_lightgbm(model).encode()
    assert (tmp_path / "model.onnx").read_bytes() == to_onnx(model).SerializeToString()
