"""Losses that predict a whole distribution: negative log-likelihoods, constants included."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import softplus
from jax.scipy.special import gammaln

from fgb.arrays import Array, Floats
from fgb.bounds import stirling_error
from fgb.losses.definition import MAX_OUTPUTS, Loss, loss
from fgb.losses.parameters import learn
from fgb.settings import require_integer

MAX_COMPONENTS = 32

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_LOCATION_AND_SCALE = {"outputs": ("mu", "log_sigma"), "link": ("identity", "log")}


def _positive(y: Array) -> dict[str, Array]:
    return {"positive labels": y > 0}


def _counts(y: Array) -> dict[str, Array]:
    return {"counts (0, 1, 2, ...) as labels": (y >= 0) & (y % 1 == 0)}


def _fractions(y: Array) -> dict[str, Array]:
    return {"labels strictly between 0 and 1": (y > 0) & (y < 1)}


def _normal(y: Array, mu: Array, log_sigma: Array) -> Array:
    return _HALF_LOG_TWO_PI + log_sigma + ((y - mu) * jnp.exp(-log_sigma)) ** 2 / 2


@loss(distribution="normal", **_LOCATION_AND_SCALE)
def normal(y: Array, z: Any) -> Array:
    return _normal(y, z.mu, z.log_sigma)


@loss(distribution="log_normal", domain=_positive, **_LOCATION_AND_SCALE)
def log_normal(y: Array, z: Any) -> Array:
    return _normal(jnp.log(y), z.mu, z.log_sigma) + jnp.log(y)


@loss(distribution="student_t", **_LOCATION_AND_SCALE)
def student_t(y: Array, z: Any, df: float = learn(5.0, positive=True)) -> Array:
    error = (y - z.mu) * jnp.exp(-z.log_sigma)
    gammas = (
        stirling_error(df / 2) - stirling_error((df + 1) / 2) + (1 - df * jnp.log1p(1 / df)) / 2
    )
    return _HALF_LOG_TWO_PI + gammas + z.log_sigma + (df + 1) / 2 * jnp.log1p(error**2 / df)


@loss(outputs=("log_mean", "log_shape"), link="log", distribution="gamma", domain=_positive)
def gamma(y: Array, z: Any) -> Array:
    shape, error = jnp.exp(z.log_shape), jnp.log(y) - z.log_mean
    spread = _HALF_LOG_TWO_PI + stirling_error(shape) - z.log_shape / 2
    return shape * (jnp.expm1(error) - error) + spread + jnp.log(y)


@loss(
    outputs=("logit_mean", "log_precision"),
    link=("logit", "log"),
    distribution="beta",
    domain=_fractions,
)
def beta(y: Array, z: Any) -> Array:
    def side(log_mean: Array, log_y: Array) -> Array:
        shape = jnp.exp(z.log_precision + log_mean)
        return shape * (log_mean - log_y) + stirling_error(shape) - log_mean / 2 + log_y

    spread = _HALF_LOG_TWO_PI - stirling_error(jnp.exp(z.log_precision)) - z.log_precision / 2
    successes = side(-softplus(-z.logit_mean), jnp.log(y))
    return successes + side(-softplus(z.logit_mean), jnp.log1p(-y)) + spread


@loss(
    outputs=("log_mean", "log_theta"), link="log", distribution="negative_binomial", domain=_counts
)
def negative_binomial(y: Array, z: Any) -> Array:
    theta, log_y = jnp.exp(z.log_theta), jnp.log(jnp.maximum(y, 1))
    fitted, seen = z.log_mean - z.log_theta, log_y - z.log_theta  # as log-odds
    growth = jnp.where(y > 0, softplus(seen), 0.0)
    deviance = theta * (softplus(fitted) - growth) + y * (softplus(-fitted) - softplus(-seen))
    gammas = stirling_error(theta) - stirling_error(theta + y) + growth / 2
    return deviance + gammas + (gammaln(y + 1) - y * log_y + y)


@loss(
    outputs=("log_rate", "logit_inflation"),
    link=("log", "logit"),
    distribution="zero_inflated_poisson",
    domain=_counts,
)
def zero_inflated_poisson(y: Array, z: Any) -> Array:
    rate = jnp.exp(z.log_rate)
    counted = y * z.log_rate - rate - gammaln(y + 1)
    either = jnp.logaddexp(z.logit_inflation, -rate)
    return softplus(z.logit_inflation) - jnp.where(y == 0, either, counted)


def normal_mixture(y: Array, z: Array) -> Array:
    logit, mu, log_sigma = jnp.split(z, 3)
    return jax.nn.logsumexp(logit) - jax.nn.logsumexp(logit - _normal(y, mu, log_sigma))


def _components_apart(count: int, y: Floats) -> Floats:
    mu = np.quantile(y, (np.arange(count) + 0.5) / count)
    log_sigma = np.log(y.std() or 1.0) - np.linspace(0.5, 1, count)
    return np.concatenate([np.zeros(count), mu, log_sigma])


def quantiles(y: Array, z: Array, levels: tuple[float, ...] = (0.5,)) -> Array:
    if jnp.ndim(y):
        raise ValueError("Quantiles take one label a row. Name it with `fgb.loss(..., target=)`.")
    level = jnp.array(levels)
    return jnp.maximum(level * (y - z), (level - 1) * (y - z)).mean()


def Normal() -> Loss:
    """Predicts (mu, sigma)."""
    return normal


def StudentT() -> Loss:
    """Predicts (mu, sigma). All rows share the degrees of freedom, `parameters_["df"]`."""
    return student_t


def LogNormal() -> Loss:
    """Predicts the (mu, sigma) of log y."""
    return log_normal


def Gamma() -> Loss:
    """Predicts (mean, shape). The variance is mean² / shape."""
    return gamma


def Beta() -> Loss:
    """Predicts (mean, precision). The variance is mean (1 - mean) / (1 + precision)."""
    return beta


def NegativeBinomial() -> Loss:
    """Predicts (mean, theta). The variance is mean + mean² / theta."""
    return negative_binomial


def ZeroInflatedPoisson() -> Loss:
    """Predicts (rate, inflation): zero with the chance `inflation`, and otherwise Poisson."""
    return zero_inflated_poisson


def NormalMixture(components: int = 2) -> Loss:
    """Predicts all the components' weights, then their means, then their sigmas."""
    require_integer("components", components, 2, MAX_COMPONENTS)
    return loss(
        normal_mixture,
        outputs=3 * components,
        link=[name for name in ("softmax", "identity", "log") for _ in range(components)],
        start=partial(_components_apart, components),
        distribution="normal_mixture",
    )


def Quantiles(levels: Sequence[float]) -> Loss:
    """The mean pinball loss. Predicts one column a level, sorted so that they never cross."""
    given = np.asarray(levels, float)
    if (
        given.ndim != 1
        or not 1 < given.size <= MAX_OUTPUTS
        or not (np.diff([0, *given, 1]) > 0).all()
    ):
        raise ValueError(
            f"`levels` must be two or more increasing numbers between 0 and 1, not {levels!r}. "
            'For one level, use the loss "quantile".'
        )
    declared = loss(quantiles, outputs=len(given), link="sorted")
    return declared.with_params(levels=tuple(given.tolist()))
