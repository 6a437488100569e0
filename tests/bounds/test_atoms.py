"""Each atom's derivatives, turning points and domain agree with the function itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from fgb.bounds import Interval, stirling_error
from fgb.bounds.atoms import ATOMS, power
from tests.bounds.segments import run

EVERY_ATOM = ATOMS | {f"power {p}": power(p) for p in (-2, -1, -0.5, 0, 1, 1.5, 2, 3, 4)}


@pytest.mark.parametrize("name", EVERY_ATOM)
def test_ranges_are_valid_and_attained(name):
    atom, rng = EVERY_ATOM[name], np.random.default_rng(0)
    ends = np.sort(rng.normal(size=(200, 2)) * rng.choice([0.4, 2.0], (200, 1)))

    def row(ends):
        x, f = Interval(*ends), atom.value.at
        truth = jax.vmap(lambda x: jnp.stack([f(x), jax.grad(f)(x), jax.hessian(f)(x)]))
        ranges = jnp.array([atom.value.over(x), *atom.derivatives(x)])
        return atom.domain(x), ranges, truth(jnp.linspace(*ends, 401))

    defined, ranges, truth = run(row, ends)
    assert defined.sum() >= 3
    low, high = ranges[defined].transpose(2, 0, 1)
    least, most = truth[defined].min(axis=1), truth[defined].max(axis=1)
    size = 1e-3 + np.maximum(abs(least), abs(most))
    for slack in ((least - low) / size, (high - most) / size):
        assert -1e-9 < slack.min() <= slack.max() < 0.02


def test_log_ndtr_keeps_its_derivatives_in_the_left_tail():
    x = -np.geomspace(1, 1e9, 40)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    bend = np.where(x > -300, -hazard * (x + hazard), 1 / x**2 - 6 / x**4 - 1)
    np.testing.assert_allclose(jax.jit(ATOMS["log_ndtr"].first.at)(x), hazard, rtol=1e-12)
    np.testing.assert_allclose(jax.jit(ATOMS["log_ndtr"].second.at)(x), bend, rtol=1e-9)


def test_polygamma_series_match_scipy():
    x = np.geomspace(1e-6, 1e12, 60)
    for order, curve in enumerate((ATOMS["digamma"].first, ATOMS["digamma"].second), 1):
        np.testing.assert_allclose(jax.jit(curve.at)(x), special.polygamma(order, x), rtol=1e-12)


def test_stirling_error_is_what_gammaln_leaves_and_keeps_its_digits():
    x = np.geomspace(1e-70, 20, 200)
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    np.testing.assert_allclose(stirling_error(x), special.gammaln(x) - stirling, 1e-14, 3e-14)
    huge = np.geomspace(1e5, 1e70, 200)
    np.testing.assert_allclose(stirling_error(huge), 1 / (12 * huge), 0, 1e-14)
