"""Exports, run in the real onnxruntime and LightGBM."""

import json
from dataclasses import replace

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import fgb
from fgb.data import Schema
from fgb.data.schema import Field
from fgb.export import encode, onnx_links, to_lightgbm, to_onnx, to_text
from fgb.fitted import FittedClassifier
from fgb.model import links
from fgb.model.bins import Bins
from fgb.model.links import TabulatedLink
from tests.explaining.models import ODD_NAME, classifier, messy, new_rows, random_model, regressor
from tests.explaining.oracles import assert_same, in_lightgbm, in_onnx, session

KNOTS = np.sinh(np.linspace(-1.5, 1.5, 100))
TABLE = TabulatedLink(KNOTS, 0.5 + 0.6 * np.tanh(KNOTS))


def as_classifier(model, classes, threshold=0.0, has_probabilities=True, is_multilabel=False):
    fitted = FittedClassifier()
    fitted.model_, fitted.classes_, fitted.threshold_ = model, np.array(classes), threshold
    fitted.has_probabilities_, fitted.is_multilabel_ = has_probabilities, is_multilabel
    return fitted


def test_a_regressor_on_messy_data():
    model, X = regressor(), new_rows()
    assert_same(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict(X))
    assert "day <= 20180131.5" in "".join(to_text(model, k) for k in range(5))


def test_a_classifier_on_messy_data():
    model, X = classifier(), new_rows()
    label, probabilities, raw = in_onnx(model, X)
    assert_array_equal(label, model.predict(X))
    assert_same(probabilities, model.predict_proba(X))
    assert_same(raw, model.predict_raw(X))
    assert_same(in_lightgbm(model, X), model.predict_proba(X)[:, 1])


def test_both_runtimes_take_a_frame_without_fgbs_help(tmp_path):
    model, X = regressor(), new_rows()[list(messy()[0])]
    expected = model.predict(X)
    X["when"] = (X["when"] - pd.Timestamp(0)) / pd.Timedelta(microseconds=1)

    to_lightgbm(model, tmp_path / "model.txt")
    frame = X.astype(dict.fromkeys(["city", "raw", "shop"], "category"))
    assert_same(lightgbm.Booster(model_file=tmp_path / "model.txt").predict(frame), expected)

    to_onnx(model, tmp_path / "model.onnx")
    inputs = {name: X[name].to_numpy() for name in X}
    inputs |= {name: X[name].fillna("?").to_numpy(object) for name in ("city", "shop")}
    runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_same(runtime.run(["prediction"], inputs)[0], expected)


def test_odd_column_names_survive():
    model, names = regressor(), list(messy()[0])
    runtime = session(model)
    assert [column.name for column in runtime.get_inputs()] == names
    assert [output.name for output in runtime.get_outputs()] == ["prediction", "raw_"]
    text = to_lightgbm(model)
    assert lightgbm.Booster(model_str=text).feature_name() == ['a_[b],_"c"_=_é_d', *names[1:]]
    assert json.loads(text.split("\ncolumn_names:")[1].split("\n")[0]) == names
    assert repr(ODD_NAME) in to_text(model)


def test_names_that_would_collide_or_vanish_are_kept_apart():
    model, X = random_model(0)
    X.columns = ["", "a b", "a_b", 1, "1", "constant0"]
    model = replace(model, schema=replace(model.schema, names=tuple(X)))
    X = X.to_numpy(object)
    assert_same(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict(X))


LINKS = [((), name) for name in ("identity", "log", "logit", "softplus")]
LINKS += [((3,), name) for name in ("identity", "logit", "softmax", ("logit",) * 3)]
OTHER_LINKS = [((), TABLE), ((3,), "log"), ((3,), "sorted")]
OTHER_LINKS += [((5,), ("softmax", "sorted", "softplus", "softmax", "sorted"))]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("outputs", "link"), LINKS + OTHER_LINKS)
def test_random_trees_with_each_link(seed, outputs, link):
    model, X = random_model(seed, outputs, link)
    prediction, raw = in_onnx(model, X)
    assert_same(prediction, model.predict(X))
    assert_same(raw, model.predict_raw(X))
    assert_same(in_lightgbm(model, X, raw=True), model.predict_raw(X))
    if (outputs, link) in LINKS:
        assert_same(in_lightgbm(model, X), model.predict(X))
    else:
        with pytest.raises(ValueError, match=r"link is .*(tabulated|log|sorted).*raw=True"):
            to_lightgbm(model)


def test_onnx_has_every_link():
    assert onnx_links._INVERSES.keys() == links._INVERSES.keys()


@pytest.mark.parametrize("link", ["logit", "softplus"])
@pytest.mark.parametrize("start", [-300.0, -30.0, 800.0])
def test_onnx_links_keep_their_digits_far_from_zero(link, start):
    model, X = random_model(0, link=link)
    model = replace(model, start=start)
    assert_allclose(in_onnx(model, X)[0], model.predict(X), rtol=1e-12)


def ordinal():
    model = random_model(0, link="ordinal")[0]
    last = model.terms[-1]._replace(parameters={"cuts": np.array([-1.0, 1.5])})
    return replace(model, terms=(*model.terms[:-1], last))


CLASSIFIERS = {
    "tabulated": as_classifier(random_model(0, link=TABLE)[0], [False, True]),
    "clipped": as_classifier(random_model(0)[0], [-1, 1], threshold=0.5),
    "hinge": as_classifier(random_model(0)[0], [0.5, 2.0], 0.25, has_probabilities=False),
    "two scores": as_classifier(random_model(0, (2,), "softmax")[0], ["no", "yes"]),
    "multiclass": as_classifier(random_model(0, (3,), "softmax")[0], ["a", "é", "c"]),
    "multilabel": as_classifier(random_model(0, (3,), "logit")[0], [0, 1, 2], is_multilabel=True),
    "ordinal": as_classifier(ordinal(), [1, 2, 3]),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_kind_of_classifier_in_onnx(name):
    model, X = CLASSIFIERS[name], random_model(0)[1]
    label, *probabilities, _ = in_onnx(model, X)
    assert_array_equal(label, model.predict(X))
    assert len(np.unique(label)) > 1
    assert len(probabilities) == model.has_probabilities_
    if probabilities:
        assert_same(probabilities[0], model.predict_proba(X))


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_a_constant_model(outputs):
    model, X = random_model(0, outputs, n_splits=())
    assert_same(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict(X))
    with pytest.raises(ValueError, match="no tree"):
        to_text(model)


def test_neighbouring_floats_and_infinities_part_as_in_training():
    levels = [-np.inf, -1e308, -1.0, 1.0, np.nextafter(1.0, 2), 2.0**53, 1.7e308, np.inf, np.nan]
    X, y = np.resize(levels, (1500, 1)), np.resize([3.0, 0, 4, 1, 5, 2, 6, -1, 9], 1500)
    model = fgb.FGBRegressor(n_estimators=5, n_jobs=1).fit(X, y)
    assert len(np.unique(model.predict(X))) == len(levels)
    assert_same(session(model).run(["prediction"], {"X": X})[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict(X))


def test_categories_of_other_types():
    model, X = random_model(0)
    kinds = {"d": lambda k: pd.Interval(k, k + 1), "e": lambda k: 2**60 + k, "f": lambda k: k / 3}
    fields = list(model.schema.fields)
    for position, (name, kind) in enumerate(kinds.items(), 3):
        levels = {level: kind(int(level)) for level in fields[position].categories}
        fields[position] = Field(tuple(levels.values()))
        X[name] = X[name].astype("category").cat.rename_categories(levels)
    model = replace(model, schema=Schema(model.schema.names, tuple(fields)))
    assert not np.isnan(encode(model, X.dropna())).any()
    assert_same(in_onnx(model, X)[0], model.predict(X))
    assert_same(in_lightgbm(model, X), model.predict(X))
    with pytest.raises(ValueError, match="do not match"):
        lightgbm.Booster(model_str=to_lightgbm(model)).predict(X)


def test_lightgbm_is_refused_what_it_would_get_wrong():
    model = random_model(0)[0]
    with pytest.raises(ValueError, match=r"column '[abc]' is split at .*e-\d\d"):
        to_lightgbm(replace(model, encoder=Bins(model.encoder.edges * 1e-40)))
    with pytest.raises(ValueError, match="link is 'identity'"):
        to_lightgbm(CLASSIFIERS["clipped"])


@pytest.mark.parametrize("export", [to_text, to_onnx, to_lightgbm])
def test_only_fitted_models_are_exported(export):
    with pytest.raises(NotFittedError):
        export(fgb.FGBRegressor())
    with pytest.raises(TypeError, match="not a Pipeline"):
        export(make_pipeline(regressor()))


def test_a_printed_tree():
    days = pd.to_datetime(["2024-03-01", "2024-03-03", "2024-03-01", "2024-03-01", "2024-03-01"])
    X = pd.DataFrame({"city": list("aabbb"), "when": days, "x": [1, 1, 1, 1, np.nan]})
    rows = np.repeat(np.arange(5), [450, 150, 300, 300, 300])
    y = np.array([0.0, 1, 10, 10, 14])[rows]
    trees = fgb.learners.Trees(max_depth=2, l2=0)
    model = fgb.FGBRegressor(learner=trees, n_estimators=1, learning_rate=1, n_jobs=1)
    assert to_text(model.fit(X.iloc[rows], y), -1).splitlines() == [
        "tree 0 of 1: cover 100%",
        "|- city in {'a'}: cover 40%",
        "|  |- when <= 2024-03-02 or missing: cover 30%, value -6.9",
        "|  `- when > 2024-03-02: cover 10%, value -5.9",
        "`- city not in {'a'} or missing: cover 60%",
        "   |- x is present: cover 40%, value +3.1",
        "   `- x is missing: cover 20%, value +7.1",
    ]
    with pytest.raises(ValueError, match="`tree` must be an integer from -1 to 0"):
        to_text(model, 1)
