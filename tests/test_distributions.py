"""The built-in families against SciPy, and what their fitted models predict."""

import pickle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import fgb
from fgb import losses
from fgb.model.distributions import Distribution

GROUP = np.arange(6000) % 2
X, BOTH = GROUP[:, None], np.array([[0], [1]])


class Family(NamedTuple):
    loss: losses.Loss
    truth: list  # what `predict` should return for each of two groups
    law: object  # of those parameters


def inflated(rate, inflation):
    counts = np.arange(100)
    chances = inflation * (counts == 0) + (1 - inflation) * stats.poisson.pmf(counts, rate)
    return stats.rv_discrete(values=(counts, chances))


def mixed(*parameters):
    weights, mu, sigma = np.split(np.array(parameters), 3)

    class Mixed(stats.rv_continuous):
        def _cdf(self, y):
            return special.ndtr(np.subtract.outer(y, mu) / sigma) @ weights

        def _munp(self, n):
            return weights @ [stats.norm(*part).moment(n) for part in zip(mu, sigma, strict=True)]

        def _rvs(self, size, random_state):
            chosen = random_state.choice(len(weights), size, p=weights)
            return random_state.normal(mu[chosen], sigma[chosen])

    return Mixed(a=-30, b=30)


FAMILIES = {
    "normal": Family(losses.Normal(), [[2e5, 3e4], [3e5, 9e4]], stats.norm),
    "student_t": Family(losses.StudentT(), [[2e-5, 1e-6], [3e-5, 4e-6]], lambda *p: stats.t(3, *p)),
    "log_normal": Family(
        losses.LogNormal(), [[9, 0.3], [7, 0.8]], lambda mu, s: stats.lognorm(s, scale=np.exp(mu))
    ),
    "gamma": Family(
        losses.Gamma(), [[5e3, 0.7], [2e3, 200]], lambda mean, k: stats.gamma(k, scale=mean / k)
    ),
    "beta": Family(
        losses.Beta(), [[0.1, 300], [0.6, 3]], lambda p, k: stats.beta(p * k, (1 - p) * k)
    ),
    "negative_binomial": Family(
        losses.NegativeBinomial(), [[2, 1], [300, 10]], lambda m, k: stats.nbinom(k, k / (k + m))
    ),
    "zero_inflated_poisson": Family(losses.ZeroInflatedPoisson(), [[3, 0.6], [20, 0.3]], inflated),
    "normal_mixture": Family(
        losses.NormalMixture(2), [[0.3, 0.7, 2, 8, 0.5, 1], [0.6, 0.4, 3, 10, 1, 0.5]], mixed
    ),
}


@pytest.fixture(scope="module", params=FAMILIES)
def fitted(request):
    family, y = FAMILIES[request.param], np.empty(len(X))
    for group, truth in enumerate(family.truth):
        y[group == GROUP] = family.law(*truth).rvs(size=len(X) // 2, random_state=group)
    return family, fgb.FGBRegressor(loss=family.loss, n_estimators=120).fit(X, y), y


def test_known_parameters_are_recovered_by_proved_steps(fitted):
    family, model, _ = fitted
    np.testing.assert_allclose(model.predict(BOTH), family.truth, rtol=0.08)
    assert model.parameters_.get("df", 3) == pytest.approx(3, rel=0.1)
    assert set(model.history_["proof"][:50]) <= {"lipschitz", "enclosure"}


def test_the_loss_is_minus_the_mean_log_density(fitted):
    _, model, y = fitted
    nll = -model.predict_distribution(X).log_density(y).mean()
    assert model.history_["risk"][-1] == pytest.approx(nll, rel=1e-10)


def test_the_distribution_agrees_with_an_independent_one(fitted):
    family, model, y = fitted
    predicted, levels = model.predict_distribution(BOTH), [0.05, 0.5, 0.95]
    learnt = model.parameters_
    for row, parameters in enumerate(model.predict(BOTH)):
        law = stats.t(learnt["df"], *parameters) if learnt else family.law(*parameters)
        pairs = [
            (predicted.mean(), law.mean()),
            (predicted.std(), law.std()),
            (predicted.quantile(levels), law.ppf(levels)),
            (np.transpose(predicted.interval(0.9)), law.ppf(levels[::2])),
            (predicted.cdf(y[:2]), law.cdf(y[row])),
            (predicted.survival([y[:3]]), law.sf(y[:3])),
        ]
        for found, expected in pairs:
            np.testing.assert_allclose(found[row], expected, rtol=1e-6, atol=1e-12)


def test_a_family_survives_a_pickle_and_a_file(fitted, tmp_path):
    _, model, _ = fitted
    model.save(tmp_path / "model")
    expected = model.predict_distribution(BOTH).quantile(0.9)
    for copy in (pickle.loads(pickle.dumps(model)), fgb.load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.predict_distribution(BOTH).quantile(0.9), expected)


def test_huge_shapes_keep_their_digits():
    log_shape = 30.0
    with jax.enable_x64(True):
        counted = losses.NegativeBinomial()(3.0, jnp.array([1.0, log_shape]))
        peaked = losses.Gamma()(1.0, jnp.array([0.0, log_shape]))
        squeezed = losses.Beta()(0.5, jnp.array([0.0, 20.0]))
    assert float(counted) == pytest.approx(-stats.poisson.logpmf(3, np.e), abs=1e-11)
    assert float(peaked) == pytest.approx(-stats.norm.logpdf(0, 0, np.exp(-15)), abs=1e-11)
    assert float(squeezed) == pytest.approx(-stats.norm.logpdf(0, 0, np.exp(-10) / 2), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "label", "demand"),
    [
        ("log_normal", 0, "positive"),
        ("gamma", -1, "positive"),
        ("beta", 1, "between 0 and 1"),
        ("negative_binomial", 0.5, "counts"),
        ("zero_inflated_poisson", -1, "counts"),
    ],
)
def test_a_label_outside_the_family_is_named_with_its_row(name, label, demand):
    y = np.full(100, 0.5 if name == "beta" else 1.0)
    y[37] = label
    with pytest.raises(ValueError, match=f"{demand}.*row 37"):
        fgb.FGBRegressor(loss=FAMILIES[name].loss).fit(X[:100], y)


def test_bad_requests_are_explained():
    predicted = Distribution("normal", {"mu": np.zeros(2), "sigma": np.ones(2)})
    with pytest.raises(ValueError, match="`coverage` must be from 0 to 1"):
        predicted.interval(90)
    with pytest.raises(ValueError, match="there are 2 rows"):
        predicted.cdf([1, 2, 3])
    with pytest.raises(ValueError, match="likelihood of a known family"):
        fgb.FGBRegressor(n_estimators=1).fit(X, GROUP).predict_distribution(X)
    with pytest.raises(TypeError, match=r"call it: `loss=Normal\(\)`"):
        fgb.FGBRegressor(loss=losses.Normal).fit(X, GROUP)
    for levels in ([0.9, 0.1], [0.5], [0.5, 1.0], 0.5):
        with pytest.raises(ValueError, match="increasing numbers between 0 and 1"):
            losses.Quantiles(levels)


def test_a_zero_inflated_quantile_is_zero_up_to_the_chance_of_a_zero():
    parameters = {"rate": np.array([50.0, 50.0]), "inflation": np.array([0.4, 1.0])}
    found = Distribution("zero_inflated_poisson", parameters).quantile([0, 0.4, 0.7])
    np.testing.assert_array_equal(found, [[0, 0, 50], [0, 0, 0]])


@fgb.loss(outputs=("mu", "log_sigma"), link=("identity", "log"))
def bare_normal(y, z):
    return z.log_sigma + 0.5 * ((y - z.mu) / jnp.exp(z.log_sigma)) ** 2


@pytest.mark.parametrize("loss", [losses.Normal(), bare_normal], ids=["built-in", "bare"])
def test_a_constant_group_gets_a_small_finite_sigma(loss):
    noise = stats.zscore(np.random.default_rng(0).normal(size=200)).repeat(2)
    model = fgb.FGBRegressor(loss=loss).fit(X[:400], np.where(GROUP[:400], noise, 3.0))
    mu, sigma = model.predict(BOTH).T
    np.testing.assert_allclose(mu, [3, 0], atol=0.05)
    assert 0 < sigma[0] < 0.1
    assert sigma[1] == pytest.approx(1, abs=0.1)


LEVELS = np.array([0.05, 0.5, 0.6])


@fgb.loss(outputs=3, link="sorted")
def bare_quantiles(y, z):
    return jnp.sum((y - z) * (LEVELS - (y < z)))


@pytest.mark.parametrize(
    "loss", [losses.Quantiles(LEVELS), bare_quantiles], ids=["built-in", "bare"]
)
def test_quantiles_follow_the_data_and_never_cross(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (100, 1))
    y = (x * np.sin(x))[:, 0] + rng.normal(size=100)
    model = fgb.FGBRegressor(loss=loss).fit(x, y)
    assert (np.diff(model.predict(np.linspace(-1, 11, 2000)[:, None])) >= 0).all()
    np.testing.assert_allclose((y[:, None] < model.predict(x)).mean(axis=0), LEVELS, atol=0.1)
    assert np.abs(model.predict(x)[:, 1] - y).mean() < 1.2
    assert "evaluation" not in model.history_["proof"]
