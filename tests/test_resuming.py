"""Warm starts and checkpoints give the model that an uninterrupted fit gives."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fgb
from fgb import FGBClassifier, FGBRegressor
from fgb.boosting import training
from fgb.learners import Linear, Trees
from tests.samples import wavy

X, SIGNAL = wavy(400)
Y = SIGNAL + np.random.default_rng(0).normal(size=400) / 3


def scaled(y, z, sigma=fgb.learn(2.0, positive=True)):
    return jnp.log(sigma) + ((y - z) / sigma) ** 2 / 2


def assert_same_fit(model, twin):
    assert_array_equal(model.predict_raw(X), twin.predict_raw(X))
    assert model.initial_risk_ == twin.initial_risk_
    for name, column in twin.history_.items():
        assert_array_equal(model.history_[name], column)


@pytest.mark.parametrize(
    ("kind", "loss", "y"),
    [
        (FGBRegressor, "squared", Y),
        (FGBRegressor, "absolute", Y),  # Its smoothing changes from round to round.
        (FGBRegressor, scaled, Y),
        (FGBClassifier, "log_loss", np.digitize(Y, [-0.5, 0.5])),
    ],
    ids=["squared", "absolute", "learnt", "multiclass"],
)
def test_resuming_gives_the_uninterrupted_model(kind, loss, y, tmp_path):
    settings = {"loss": loss, "learner": Trees(subsample=0.7), "random_state": 3}
    whole = kind(n_estimators=25, **settings).fit(X, y)

    model = kind(n_estimators=11, warm_start=True, **settings).fit(X, y)
    model.save(tmp_path / "part")
    assert_same_fit(model.set_params(n_estimators=25).fit(X, y), whole)
    loaded = kind.load(tmp_path / "part", n_estimators=25, warm_start=True, **settings)
    assert_same_fit(loaded.fit(X, y), whole)
    assert fgb.verify(loaded, X, y).ok


@pytest.mark.parametrize("validation", [{}, {"X_val": X[:80], "y_val": -Y[::-5] / 9 + Y[:80]}])
@pytest.mark.parametrize("loss", ["absolute", fgb.losses.Normal()], ids=["absolute", "normal"])
def test_a_crashed_fit_goes_on_from_its_checkpoint(loss, validation, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_CHECKPOINTS", 0.0)
    path, rounds, on_disk = tmp_path / "checkpoint", [], []

    def crash(state, report):
        rounds.append(len(state.reports))
        if rounds == [*range(1, 8)]:
            on_disk.append(fgb.load(path).n_estimators_)
            raise MemoryError

    def fit():
        model = FGBRegressor(loss, checkpoint=path, warm_start=True, callbacks=[crash])
        return model.fit(X, Y, **validation)

    with pytest.raises(MemoryError):
        fit()
    assert on_disk == [7]
    monkeypatch.undo()
    assert_same_fit(fit(), FGBRegressor(loss).fit(X, Y, **validation))
    assert rounds == [*range(1, len(rounds) + 1)]  # No round was fitted twice.


def test_other_learners_resume():
    model = FGBRegressor(learner=Linear(), n_estimators=5, warm_start=True).fit(X, Y)
    whole = FGBRegressor(learner=Linear(), n_estimators=9).fit(X, Y)
    assert model.set_params(n_estimators=9).fit(X, Y).predict(X) == pytest.approx(whole.predict(X))


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"n_estimators": 3}, (X, Y), "only adds rounds"),
        ({}, (X + 1, Y), "features differ"),
        ({"n_estimators": "auto"}, (X[:99], Y[:99]), "features differ"),
        ({}, (X, Y + 1), "same rows, loss"),
        ({"loss": "absolute"}, (X, Y), "same rows, loss"),
        ({"learner": Linear()}, (X, Y), "kind of learner"),
        ({}, (X, np.c_[Y, Y]), "outputs differs"),
    ],
)
def test_a_warm_start_that_does_not_fit_is_refused_and_loses_nothing(params, data, message):
    model = FGBRegressor(n_estimators=5, warm_start=True).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_estimators": 9, **params}).fit(*data)
    assert_array_equal(model.predict(X), before)
