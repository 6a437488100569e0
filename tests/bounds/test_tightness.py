"""Bounds are exact where they can be, and close enough to prove descent elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

from fgb.bounds import Interval, change_bound, hessian_range
from tests.bounds.segments import run, survey
from tests.zoo import SCALAR, ZOO


def logistic_hessian(y, z):
    return 1 / (2 + 2 * np.cosh(z))


HESSIANS = {
    "squared": lambda y, z: 1 + 0 * z,
    "squared product": lambda y, z: 2 + 0 * z,
    **{name: logistic_hessian for name in SCALAR if "logistic" in name and SCALAR[name].smooth},
    "exponential": lambda y, z: np.exp((1 - 2 * y) * z),
    "poisson": lambda y, z: np.exp(z),
    "poisson logpmf": lambda y, z: np.exp(z),
    "gamma": lambda y, z: y * np.exp(-z),
    "gamma quotient": lambda y, z: y * np.exp(-z),
    "log-cosh": lambda y, z: np.cosh(y - z) ** -2.0,
}


def extremes(hessian, y, low, high):
    """Each of these Hessians is extreme at an end, at zero or at the label."""
    values = [hessian(y, np.clip(z, low, high)) for z in (low, high, 0.0, y)]
    return np.min(values, axis=0), np.max(values, axis=0)


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian_range_is_exact(name):
    rng = np.random.default_rng(0)
    y, (low, high) = ZOO[name].labels(rng, 64), np.sort(rng.normal(0, 3, (2, 64)), axis=0)
    found = run(lambda y, box: hessian_range(ZOO[name].loss, y, box), y, Interval(low, high))
    np.testing.assert_allclose(found, extremes(HESSIANS[name], y, low, high), 1e-12, 1e-200)


@pytest.mark.parametrize("name", ["squared", "logistic logaddexp", "poisson"])
def test_hessian_range_is_exact_for_a_range_of_labels(name):
    found = hessian_range(ZOO[name].loss, Interval(0.0, 1.0), Interval(-1.0, 2.0))
    np.testing.assert_allclose(found, extremes(HESSIANS[name], 0.0, -1.0, 2.0), rtol=1e-12)


@pytest.mark.parametrize("name", [name for name in ZOO if name.startswith("softmax")])
def test_softmax_hessian_is_exact_at_a_point_and_capped_on_any_box(name):
    loss, (z, direction) = ZOO[name].loss, np.random.default_rng(0).normal(size=(2, 5))
    found = run(
        lambda w: hessian_range(loss, 2.0, Interval(z - w, z + w), direction), np.r_[0, 9.0]
    )
    p = np.exp(z) / np.exp(z).sum()
    np.testing.assert_allclose(np.array(found)[:, 0], p @ direction**2 - (p @ direction) ** 2)
    assert -1e-12 <= found.low[1] < found.high[1] <= np.ptp(direction) ** 2 / 4 + 1e-12


@pytest.mark.parametrize(
    "name",
    [
        *("absolute", "pinball max", "pinball where", "pinball indicator", "hinge"),
        *("squared", "squared hinge"),
    ],
)
def test_change_bound_is_exact(name):
    rng = np.random.default_rng(0)
    y, (z, move) = ZOO[name].labels(rng, 256).round(), rng.integers(-8, 9, (2, 256)) / 4
    found = survey(ZOO[name].loss, y, z, move)
    np.testing.assert_allclose(found.bound, found.change, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        *((name, scale) for name in ("huber where", "huber optax") for scale in (0.05, 1, 20, 1e5)),
        *(("tukey", 1), ("tukey", 5), ("cauchy", 1), ("welsch", 1), ("absolute power", 1)),
    ],
)
def test_change_bound_keeps_most_of_a_shrunk_step(name, scale):
    y = scale * np.random.default_rng(0).normal(0.3, 1, 2000)
    found = survey(ZOO[name].loss, y, np.zeros_like(y), np.full_like(y, 0.03 * scale))
    assert found.bound.sum() < 0.7 * found.change.sum() < 0


def test_a_jump_costs_no_more_than_its_height():
    bound = change_bound(lambda y, z: jnp.where(z > y, 1.0, 0.0), 0.0, 0.0, 1.0)
    assert bound == pytest.approx(1.0)


@pytest.mark.parametrize(
    "bound",
    [
        lambda loss, z: hessian_range(loss, 1, Interval(z, z + 1), z),
        lambda loss, z: change_bound(loss, 1, z, z),
    ],
    ids=["hessian_range", "change_bound"],
)
def test_cost_is_linear_in_the_number_of_scores(bound):
    def traced(n_classes):
        def loss(y, z):
            return special.logsumexp(z) - z[y]

        return jax.make_jaxpr(lambda z: bound(loss, z))(np.zeros(n_classes)).eqns

    few, many = traced(3), traced(300)
    assert len(many) == len(few)
    assert max(x.aval.size for equation in many for x in equation.outvars) == 300


def test_a_share_of_a_sum_stays_below_one():
    def loss(y, z):
        return -jnp.log1p(-(jnp.exp(z) / (jnp.exp(z) + y)))

    low, high = hessian_range(loss, 1e-4, Interval(0.0, 0.1))
    assert -1 < low < 1e-4 < high < 1
