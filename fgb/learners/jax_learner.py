"""What the learners that are written in JAX have in common."""

from typing import Protocol

import jax

from fgb.arrays import Array
from fgb.learners.protocol import Fitted


class Fitter(Protocol):
    """A pytree of all that `prepare` computed. Its settings are traced, so they compile nothing."""

    def fit(self, residual: Array, weight: Array, seed: Array) -> Fitted:
        """As `Learner.fit`, with each output's weights scaled to the mean 1."""


class JaxLearner:
    """A learner whose `prepare` returns a `Fitter` as its features."""

    @property
    def traceable(self) -> bool:
        """Only beside an accelerator: a CPU is quicker in the Python loop, which compiles less."""
        return jax.default_backend() != "cpu"

    def fit(self, features: Fitter, residual: Array, weight: Array, seed: Array) -> Fitted:
        fitted = _fit(features, residual, weight, seed)
        return fitted if isinstance(residual, jax.Array) else jax.device_get(fitted)


@jax.jit
def _fit(fitter: Fitter, residual: Array, weight: Array, seed: Array) -> Fitted:
    mean = weight.mean(axis=0, keepdims=True)
    return fitter.fit(residual / mean, weight / mean, seed)
