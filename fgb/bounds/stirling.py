"""What is left of `gammaln` once the terms that cancel in a likelihood are taken out."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@jax.jit
def stirling_error(x: Array) -> Array:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for a positive x, to within 1e-14.

    It and its derivatives are monotone and shrink as x grows, so a likelihood written with it keeps
    its digits, and its bounds stay tight, at shapes where differences of `gammaln` lose both.
    """
    # The asymptotic series at x + 8, and then eight steps of the recurrence back.
    u = 1 / (x + 8)
    series = u * sum(coefficient * u ** (2 * k) for k, coefficient in enumerate(_SERIES))
    return (
        series
        + (x + 0.5) * jnp.log1p(8 / x)
        - 8
        - jnp.log(math.prod(1 - k * u for k in range(1, 8)))
    )
