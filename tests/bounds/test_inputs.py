"""Labels of every form, and whatever else a loss may close over or convert."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from fgb.bounds import Interval, change_bound, hessian_range
from tests.bounds.segments import draw_segments, survey
from tests.zoo import reals

LABELS, SCORES = Interval(0.0, 3.0), Interval(0.0, 1.0)


def test_a_branch_on_a_range_of_labels_is_a_hull():
    def loss(y, z):
        return jnp.where(y > 1, 2 * z**2, 0.5 * z**2)

    assert tuple(hessian_range(loss, LABELS, SCORES)) == (1, 4)
    assert tuple(hessian_range(loss, Interval(2.0, 3.0), SCORES)) == (4, 4)


@pytest.mark.parametrize(
    "term",
    [
        special.i0e,
        lambda y: special.gammaln(y + 1),
        lambda y: special.xlogy(y, y),
        lambda y: jnp.arange(4.0)[y.astype(int)],
        lambda y: lax.while_loop(lambda s: s < 9, lambda s: s + 1, y),
        lax.stop_gradient,
    ],
)
def test_a_term_in_the_label_alone_leaves_the_hessian_alone(term):
    found = hessian_range(lambda y, z: (y - z) ** 2 + term(y), LABELS, SCORES)
    assert tuple(found) == (2, 2)


def test_an_unknown_factor_voids_the_hessian():
    found = hessian_range(lambda y, z: special.i0e(y) * z**2, LABELS, SCORES)
    assert tuple(found) == (-np.inf, np.inf)


def test_a_range_of_labels_may_index_the_scores():
    z, direction = np.zeros(4), np.array([1.0, 0, 0, 0])

    def found(loss):
        return hessian_range(loss, Interval(0, 3), Interval(z, z), direction)

    np.testing.assert_allclose(found(lambda y, z: special.logsumexp(z) - z[y]), 3 / 16)
    np.testing.assert_allclose(found(lambda y, z: -jax.nn.log_softmax(z)[y]), 3 / 16)
    np.testing.assert_allclose(found(lambda y, z: (z**2)[y]), (0, 2), atol=1e-12)
    assert tuple(found(lambda y, z: jnp.take(z**2, y))) == (-np.inf, np.inf)


def test_labels_may_be_pytrees_of_points_or_of_ranges():
    def loss(y, z):
        return y["weight"] * (y["target"] - z) ** 2

    low, high = {"target": 0.0, "weight": 1}, {"target": 5.0, "weight": 3}
    assert tuple(hessian_range(loss, high, SCORES)) == (6, 6)
    assert tuple(hessian_range(loss, Interval(low, high), SCORES)) == (2, 6)
    assert change_bound(loss, high, 0.0, 1.0) == -27


def test_a_loss_may_close_over_a_traced_parameter():
    @jax.jit
    def bounds(p):
        def loss(y, z):
            return (z - y) ** p

        return hessian_range(loss, 3.0, SCORES), change_bound(loss, 3.0, 0.0, 1.0)

    np.testing.assert_allclose(jax.tree.leaves(bounds(3.0)), [-18, -12, 19], rtol=1e-12)
    assert jax.tree.leaves(bounds(2.5)) == [-np.inf, np.inf, np.inf]


def test_a_change_in_a_closure_is_seen():
    settings = {"scale": 1.0}

    def loss(y, z):
        return settings["scale"] * z**2

    assert hessian_range(loss, 0.0, SCORES).high == 2
    settings["scale"] = 5.0
    assert hessian_range(loss, 0.0, SCORES).high == 10


def test_float32_inside_a_loss_is_bounded_to_its_own_precision():
    def loss(y, z):
        return jnp.log1p((y - z).astype(jnp.float32) ** 2).astype(float)

    found = survey(loss, *draw_segments(np.random.default_rng(0), reals))
    found.assert_sound(tolerance=1e-6)
    assert np.isfinite([found.hessian.high, found.bound]).mean() > 0.9


def test_a_jump_is_placed_by_float32_rounding():
    def loss(y, z):
        return jnp.where(z.astype(jnp.float32) >= 1, 1.0, 0.0)

    assert change_bound(loss, 0.0, 0.0, 1 - 1e-12) >= 1
