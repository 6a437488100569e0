"""Losses spelled the ways people spell them, each with labels that suit it."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy import special, stats

N_CLASSES = 5


@dataclass(frozen=True)
class Specimen:
    loss: Callable  # (label, score) -> scalar, for one row
    labels: Callable  # (rng, n_rows) -> float64 labels
    shape: tuple[int, ...] = ()  # of one row's score
    smooth: bool = True  # whether it is spelled with no branch on the score


def reals(rng, n):
    return rng.normal(scale=2, size=n)


def bits(rng, n):
    return rng.integers(2, size=n).astype(float)


def counts(rng, n):
    return rng.poisson(3, n).astype(float)


def positives(rng, n):
    return rng.gamma(2, size=n)


def fractions(rng, n):
    return rng.beta(2, 3, n)


def classes(rng, n):
    return rng.integers(N_CLASSES, size=n).astype(float)


def censored_reals(rng, n):
    return np.stack([reals(rng, n), bits(rng, n)], axis=1)


def margin(y, z):
    return (2 * y - 1) * z


def cross_entropy(y, p):
    return -y * jnp.log(p) - (1 - y) * jnp.log(1 - p)


def huber(y, z, delta=1.0):
    r = y - z
    return jnp.where(jnp.abs(r) <= delta, 0.5 * r * r, delta * (jnp.abs(r) - delta / 2))


def tukey(y, z, c=4.685):
    r = y - z
    return c**2 / 6 * jnp.where(jnp.abs(r) <= c, 1 - (1 - (r / c) ** 2) ** 3, 1.0)


def focal(y, z):
    p = jax.nn.sigmoid(z)
    right = y * p + (1 - y) * (1 - p)
    return -((1 - right) ** 2) * jnp.log(right)


def negative_binomial(y, z):
    mean, size = jnp.exp(z[0]), jnp.exp(z[1])
    ways = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
    return -ways - size * jnp.log(size / (size + mean)) - y * jnp.log(mean / (size + mean))


def beta(y, z):
    mean, precision = jax.nn.sigmoid(z[0]), jnp.exp(z[1])
    a, b = mean * precision, (1 - mean) * precision
    normaliser = special.gammaln(a) + special.gammaln(b) - special.gammaln(precision)
    return normaliser - (a - 1) * jnp.log(y) - (b - 1) * jnp.log1p(-y)


def censored_normal(y, z):
    time, observed = y
    u = (time - z[0]) * jnp.exp(-z[1])
    return jnp.where(observed > 0, 0.5 * u**2 + z[1], -special.log_ndtr(-u))


def mixture(y, z):
    components = stats.norm.logpdf(y, z[2:4], jnp.exp(z[4:]))
    return -special.logsumexp(jax.nn.log_softmax(z[:2]) + components)


def _kinked(loss, labels):
    return Specimen(loss, labels, smooth=False)


def _multiclass(loss):
    return Specimen(lambda y, z: loss(y.astype(int), z), classes, (N_CLASSES,))


SCALAR = {
    "squared": Specimen(lambda y, z: 0.5 * (y - z) ** 2, reals),
    "squared product": Specimen(lambda y, z: (y - z) * (y - z), reals),
    "logistic logaddexp": Specimen(lambda y, z: jnp.logaddexp(0.0, z) - y * z, bits),
    "logistic softplus": Specimen(lambda y, z: jax.nn.softplus(-margin(y, z)), bits),
    "logistic log_sigmoid": Specimen(
        lambda y, z: -y * jax.nn.log_sigmoid(z) - (1 - y) * jax.nn.log_sigmoid(-z), bits
    ),
    "logistic optax": Specimen(lambda y, z: optax.sigmoid_binary_cross_entropy(z, y), bits),
    "logistic log exp": Specimen(lambda y, z: jnp.log(1 + jnp.exp(z)) - y * z, bits),
    "logistic log sigmoid": Specimen(lambda y, z: cross_entropy(y, jax.nn.sigmoid(z)), bits),
    "logistic log reciprocal": Specimen(lambda y, z: cross_entropy(y, 1 / (1 + jnp.exp(-z))), bits),
    "logistic clipped": _kinked(
        lambda y, z: cross_entropy(y, jnp.clip(jax.nn.sigmoid(z), 1e-7, 1 - 1e-7)), bits
    ),
    "logistic max abs": _kinked(
        lambda y, z: jnp.maximum(z, 0) - y * z + jnp.log1p(jnp.exp(-jnp.abs(z))), bits
    ),
    "exponential": Specimen(lambda y, z: jnp.exp(-margin(y, z)), bits),
    "poisson": Specimen(lambda y, z: jnp.exp(z) - y * z, counts),
    "poisson logpmf": Specimen(lambda y, z: -stats.poisson.logpmf(y, jnp.exp(z)), counts),
    "gamma": Specimen(lambda y, z: y * jnp.exp(-z) + z, positives),
    "gamma quotient": Specimen(lambda y, z: y / jnp.exp(z) + jnp.log(jnp.exp(z)), positives),
    "tweedie": Specimen(lambda y, z: 2 * y * jnp.exp(z) ** -0.5 + 2 * jnp.exp(z) ** 0.5, counts),
    "huber where": _kinked(huber, reals),
    "huber optax": _kinked(lambda y, z: optax.huber_loss(z, y), reals),
    "pseudo-huber": Specimen(lambda y, z: jnp.sqrt(1 + (y - z) ** 2) - 1, reals),
    "log-cosh": Specimen(lambda y, z: jnp.log(jnp.cosh(y - z)), reals),
    "log-cosh optax": Specimen(lambda y, z: optax.log_cosh(z, y), reals),
    "cauchy": Specimen(lambda y, z: jnp.log1p((y - z) ** 2), reals),
    "welsch": Specimen(lambda y, z: 1 - jnp.exp(-0.5 * (y - z) ** 2), reals),
    "tukey": _kinked(tukey, reals),
    "focal": Specimen(focal, bits),
    "focal optax": Specimen(lambda y, z: optax.sigmoid_focal_loss(z, y), bits),
    "expectile": _kinked(lambda y, z: jnp.where(y > z, 0.9, 0.1) * (y - z) ** 2, reals),
    "squared hinge": _kinked(lambda y, z: jnp.maximum(0, 1 - margin(y, z)) ** 2, bits),
    "pinball max": _kinked(lambda y, z: jnp.maximum(0.9 * (y - z), -0.1 * (y - z)), reals),
    "pinball where": _kinked(lambda y, z: jnp.where(y > z, 0.9 * (y - z), 0.1 * (z - y)), reals),
    "pinball indicator": _kinked(lambda y, z: (y - z) * (0.9 - (y < z)), reals),
    "absolute": _kinked(lambda y, z: jnp.abs(y - z), reals),
    "absolute power": _kinked(lambda y, z: jnp.abs(y - z) ** 1.5, reals),
    "hinge": _kinked(lambda y, z: jax.nn.relu(1 - margin(y, z)), bits),
}

VECTOR = {
    "softmax logsumexp": _multiclass(lambda y, z: special.logsumexp(z) - z[y]),
    "softmax log_softmax": _multiclass(lambda y, z: -jax.nn.log_softmax(z)[y]),
    "softmax optax": _multiclass(
        lambda y, z: optax.softmax_cross_entropy_with_integer_labels(z, y)
    ),
    "softmax log of softmax": _multiclass(
        lambda y, z: -jnp.dot(jax.nn.one_hot(y, N_CLASSES), jnp.log(jax.nn.softmax(z)))
    ),
    "normal": Specimen(lambda y, z: z[1] + 0.5 * ((y - z[0]) / jnp.exp(z[1])) ** 2, reals, (2,)),
    "normal logpdf": Specimen(lambda y, z: -stats.norm.logpdf(y, z[0], jnp.exp(z[1])), reals, (2,)),
    "student-t": Specimen(
        lambda y, z: -stats.t.logpdf(y, 2 + jnp.exp(z[2]), z[0], jnp.exp(z[1])), reals, (3,)
    ),
    "negative binomial": Specimen(negative_binomial, counts, (2,)),
    "beta": Specimen(beta, fractions, (2,)),
    "censored normal": Specimen(censored_normal, censored_reals, (2,)),
    "mixture": Specimen(mixture, reals, (6,)),
}

ZOO = SCALAR | VECTOR
