"""Explaining and exporting loaded models, and those of other learners."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import fgb
from fgb.export import to_lightgbm, to_onnx, to_text
from fgb.learners import MLP, Kernel, Linear, Splines, as_learner
from tests.explaining.models import classifier, messy, new_rows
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
    model = fit(as_learner(learner), X, y, 1)
    for call in (lambda model: model.explain(X), to_text, to_onnx, to_lightgbm):
        with pytest.raises(ValueError, match=f"rounds of {type(learner).__name__}"):
            call(model)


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
