"""No bound is ever false, and smooth losses are not refused."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fgb.bounds import Interval, hessian_range
from tests.bounds.catalogue import CATALOGUE
from tests.bounds.segments import draw_segments, run, survey
from tests.zoo import SCALAR, ZOO, reals

SPECIMENS = ZOO | CATALOGUE

# Beyond these scores, JAX's own values or derivatives are too noisy to judge a bound by.
ACCURATE_BELOW = {
    **dict.fromkeys(("beta", "xlog1py"), 15),
    **dict.fromkeys(("stats norm logcdf", "stats norm logsf", "censored normal"), 50),
    **dict.fromkeys(("stats norm", "log_ndtr", "logistic log reciprocal"), 200),
    "outer product": 1e100,
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_bounds_hold_along_segments(name):
    if name == "ndtri" and jax.__version_info__ < (0, 12):
        pytest.skip("Older JAX inlines ndtri's long polynomials, whose bounds take minutes.")
    specimen = SPECIMENS[name]
    y, z, move = draw_segments(np.random.default_rng(0), specimen.labels, specimen.shape)
    found = survey(specimen.loss, y, z, move)
    size, reach = (abs(x).reshape(len(x), -1).max(axis=1) for x in (z, move))
    found.assert_sound(size < ACCURATE_BELOW.get(name, np.inf))

    modest = (size < 4) & (reach < 0.1)
    assert np.isfinite(found.bound[modest]).mean() > 0.9
    if specimen.smooth:
        assert np.isfinite(found.hessian.high[modest]).mean() > 0.8


# This focal loss takes the logarithm of 1 - y, so any range that holds a label of 1 is refused.
@pytest.mark.parametrize("name", [name for name in SCALAR if name != "focal optax"])
def test_hessian_range_covers_a_range_of_labels(name):
    loss, rng = SCALAR[name].loss, np.random.default_rng(1)
    labels = np.sort([SCALAR[name].labels(rng, 128) for _ in range(2)], axis=0)
    scores = rng.normal(size=128) + np.outer([0, 1], rng.choice([0.01, 1.0], 128))

    def row(labels, scores):
        grid = jnp.meshgrid(jnp.linspace(*labels, 7), jnp.linspace(*scores, 9))
        truth = jax.vmap(jax.hessian(loss, 1))(*(axis.ravel() for axis in grid))
        return hessian_range(loss, Interval(*labels), Interval(*scores)), truth

    (low, high), truth = run(row, labels.T, scores.T)
    assert np.isfinite(high).any()
    assert not (truth < low[:, None] - 1e-9).any()
    assert not (truth > high[:, None] + 1e-9).any()


UNARY = [
    *(jnp.abs, jnp.sign, jnp.floor, jnp.round, jnp.square, jnp.negative, jnp.reciprocal),
    *(jnp.exp, jnp.log, jnp.log1p, jnp.sqrt, jnp.sin, jnp.tanh, jnp.cosh, jnp.arctan),
    *(jax.nn.sigmoid, jax.nn.softplus, jax.nn.relu, lax.stop_gradient),
    lambda x: x**3,
    lambda x: x**1.5,
    lambda x: 1 - x,
    lambda x: jnp.clip(x, -1, 1),
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(jnp.maximum, jnp.minimum, jnp.logaddexp),
    lambda a, b: a * (0.9 - (b > 0)),
    lambda a, b: a - jnp.minimum(a, b),
    lambda a, b: jnp.where(jnp.abs(a) <= 1, a * a, b),
    lambda a, b: jnp.where(a < b, a, 1 + b),
    lambda a, b: jnp.where(a == 0, b, a),
]


def random_loss(rng, n_operations=6):
    """A chain of operations, each on the last result and perhaps on any earlier one."""
    steps = [
        (rng.choice(UNARY), None) if rng.random() < 0.5 else (rng.choice(BINARY), rng.integers(i))
        for i in range(4, 4 + n_operations)
    ]
    from_residual = rng.random() < 0.5

    def loss(y, z):
        results = [0.5, y, z, y - z if from_residual else z]
        for operation, other in steps:
            results.append(operation(results[-1], *([] if other is None else [results[other]])))
        return results[-1]

    return loss


@pytest.mark.parametrize("seed", range(50))
def test_bounds_hold_for_random_expressions(seed):
    rng = np.random.default_rng(seed)
    survey(random_loss(rng), *draw_segments(rng, reals)).assert_sound()
