"""What is saved comes back."""

import enum
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor

import fgb
from fgb.fitted import FittedClassifier, FittedRegressor
from fgb.learners import MLP, BestOf, Kernel, Linear, Splines, Trees
from tests.samples import line
from tests.saving.specimens import CATEGORIES, categorical


def fit(X, y):
    return fgb.FGBRegressor(n_estimators=30, learning_rate=0.5, n_jobs=1).fit(X, y)


def reloaded(model, directory):
    model.save(directory / "model.fgb")
    return fgb.load(directory / "model.fgb")


@pytest.fixture(scope="module")
def regressor():
    return fit(*line())


def test_a_regressor_comes_back_whole(regressor, tmp_path):
    X, loaded = line(seed=1)[0], reloaded(regressor, tmp_path)
    assert type(loaded) is FittedRegressor
    assert (loaded.predict(X) == regressor.predict(X)).all()
    assert np.array_equal(list(loaded.staged_predict(X)), list(regressor.staged_predict(X)))
    assert loaded.initial_risk_ == regressor.initial_risk_
    np.testing.assert_equal(loaded.history_, regressor.history_)
    np.testing.assert_equal(loaded.model_.terms, regressor.model_.terms)
    loaded.save(tmp_path / "again.fgb")
    assert (tmp_path / "again.fgb").read_bytes() == (tmp_path / "model.fgb").read_bytes()


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [-1, 1], [False, True], [0.5, 2.0], ["a", "b", "c"]]
)
def test_a_classifier_gives_the_same_labels_back(labels, tmp_path):
    X, y = line()
    model = fgb.FGBClassifier(n_estimators=3, n_jobs=1).fit(
        X, np.take(labels, (y.clip(0, 0.99) * len(labels)).astype(int))
    )
    loaded = reloaded(model, tmp_path)
    assert type(loaded) is FittedClassifier
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()


@pytest.mark.parametrize(
    "learner",
    [Linear(), Splines(), Kernel(), MLP(), BestOf([Trees(), Linear()])],
    ids=lambda learner: type(learner).__name__,
)
def test_every_learner_comes_back(learner, tmp_path):
    x, y = line()
    X = pd.DataFrame({"x": x[:, 0], "gaps": np.where(y > 0.3, y, np.nan), "c": list("abcde") * 100})
    model = fgb.FGBRegressor(learner=learner, n_estimators=3, n_jobs=1).fit(X, y)
    loaded = reloaded(model, tmp_path)
    assert (loaded.predict(X) == model.predict(X)).all()
    assert loaded.predict(X) == pytest.approx(list(model.staged_predict(X))[-1])
    assert (loaded.feature_importances_ == model.feature_importances_).all()


def test_a_foreign_learner_is_refused_by_name(tmp_path):
    model = fgb.FGBRegressor(learner=KNeighborsRegressor(), n_estimators=1).fit(*line())
    with pytest.raises(TypeError, match=r"`KNeighborsRegressor`.*pickle"):
        model.save(tmp_path / "model.fgb")


def test_infinity_is_still_a_large_value(tmp_path):
    X = np.tile([0, 1, np.inf, np.nan, np.nan], 40)[:, None]
    loaded = reloaded(fit(X, [0, 0, 0, 1, 1] * 40), tmp_path)
    assert loaded.predict(X[:5]) == pytest.approx([0, 0, 0, 1, 1], abs=1e-6)


@pytest.mark.parametrize("kind", CATEGORIES)
def test_categories_keep_their_types(kind, tmp_path):
    X = pd.DataFrame({"c": categorical(CATEGORIES[kind])})
    model = fit(X, y := X["c"].cat.codes)
    loaded = reloaded(model, tmp_path)
    assert loaded.model_.schema == model.model_.schema
    assert set(map(type, loaded.model_.schema.fields[0].categories)) == set(
        map(type, CATEGORIES[kind])
    )
    assert loaded.predict(X) == pytest.approx(y, abs=1e-4)


@pytest.mark.parametrize(
    "names",
    [
        ["a[0]", 'b,"c"', "é\n\\", "{}"],
        [3, 1, 2, 0],
        ["1", 1, 1.5, pd.Timestamp("2024-01-01")],
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    ],
    ids=["text", "integers", "mixed", "two levels"],
)
def test_column_names_are_kept_intact(names, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((200, 4)), columns=names)
    model = fit(X, X.to_numpy() @ [1, 2, 3, 4])
    loaded = reloaded(model, tmp_path)
    assert loaded.model_.schema.names == tuple(names)
    assert (loaded.predict(X.iloc[:, ::-1]) == model.predict(X)).all()


def test_any_history_and_the_means_to_resume_are_kept(regressor, tmp_path):
    loaded = reloaded(regressor, tmp_path)
    assert loaded.resume_ == regressor.resume_
    loaded.history_ = {"é/": np.full((30, 2), np.nan), "by": np.array(["a", "bé"] * 15, object)}
    loaded.resume_ = {
        "best": np.inf,
        "seed": np.int64(3),
        "rates": [0.1, None],
        "float": {"a": True},
    }
    again = reloaded(loaded, tmp_path)
    np.testing.assert_equal(again.history_, loaded.history_)
    assert again.resume_ == loaded.resume_


def test_loading_starts_neither_jax_nor_scikit_learn(regressor, tmp_path):
    regressor.save(tmp_path / "model.fgb")
    script = (
        "import sys, fgb; model = fgb.load(sys.argv[1]); list(model.staged_predict([[0]])); "
        "print(model.predict([[0.5]])[0], "
        "sorted({'jax', 'sklearn', 'pandas'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.fgb"])
    assert output.decode().strip() == f"{regressor.predict([[0.5]])[0]} []"


def test_a_failed_save_leaves_the_old_file(regressor, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model.fgb").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        regressor.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_saving_follows_links_and_keeps_permissions(regressor, tmp_path):
    (target := tmp_path / "model.fgb").touch(0o600)
    (link := tmp_path / "latest").symlink_to(target)
    regressor.save(str(link))
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert fgb.load(target).n_estimators_ == 30


def test_what_cannot_be_saved_is_named(regressor, tmp_path):
    with pytest.raises(NotFittedError):
        fgb.FGBRegressor().save(tmp_path / "model.fgb")
    with pytest.raises(FileNotFoundError, match=r"absent.*directory"):
        regressor.save(tmp_path / "absent" / "model.fgb")
    with pytest.raises(OSError, match="is a directory"):
        regressor.save(tmp_path)
    X = pd.DataFrame({"c": categorical(list(enum.Enum("Colour", "RED BLUE")))})
    with pytest.raises(TypeError, match=r"`Colour`.*pickle"):
        fit(X, X["c"].cat.codes).save(tmp_path / "model.fgb")
    assert not list(tmp_path.iterdir())
    broken = reloaded(regressor, tmp_path)
    broken.model_ = replace(broken.model_, start=np.nan)
    with pytest.raises(ValueError, match=r"Cannot save.*start.*finite"):
        broken.save(tmp_path / "model.fgb")
