import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import fgb
from tests.samples import absolute, cauchy, logistic, poisson, squared
from tests.zoo import SCALAR


def squared_margin(y, z):
    return (1 - y * z) ** 2 / 2


def test_reference_squared_loss():
    y = [1, 1, -1, -1]
    c = fgb.certify(squared, y, 0, y, 0.5)
    assert fgb.residuals(squared, y, 0) == approx(y)
    assert (c.risk, c.bound, c.lipschitz, c.max_step) == approx((1 / 2, 1 / 8, 1, 2))
    assert fgb.risk(squared, y, np.multiply(y, 0.5)) == 1 / 8
    assert (c.proof, c.descends) == ("lipschitz", True)
    assert fgb.certify(squared, y, 0, y, 1.999).descends
    assert not fgb.certify(squared, y, 0, y, 2).descends


def test_reference_aligned_direction():
    c = fgb.certify(squared_margin, [1, 1, -1], 0, [1, 0, -1], 0.5)
    assert fgb.residuals(squared_margin, [1, 1, -1], 0) == approx([1, 1, -1])
    assert (c.risk, c.alignment, c.bound) == approx((1 / 2, 2 / 3, 1 / 4))


def test_reference_misaligned_direction():
    c = fgb.certify(squared_margin, [1, 1, -1], 0, [-1, -1, 1], 0.5)
    assert (c.alignment, c.bound, c.max_step) == approx((-1, 9 / 8, 0))
    assert (c.proof, c.descends) == ("lipschitz", False)


def test_reference_bound():
    bound = fgb.descent_bound(
        risk=1, alignment=1 / 12, sq_norm=1 / 16, lipschitz=np.e**0.25, step=1
    )
    assert bound == approx(0.9567925, abs=1e-7)


def along(loss, y, scores, direction, step):
    """The risk at the end of the segment, and each row's largest Hessian on a dense grid."""
    grid = scores + np.linspace(0, step, 201)[:, None] * direction
    with jax.enable_x64(True):
        hessians = jax.jit(jnp.vectorize(jax.hessian(loss, 1)))(
            np.broadcast_to(y, grid.shape), grid
        )
        return float(jax.vmap(loss)(y, grid[-1]).mean()), np.abs(np.asarray(hessians)).max(axis=0)


def segments(specimen, n_segments):
    rng = np.random.default_rng(0)
    for _ in range(n_segments):
        y, scores = specimen.labels(rng, 40), rng.normal(size=40)
        direction = fgb.residuals(specimen.loss, y, scores) + rng.normal(size=40) / 3
        yield y, scores, direction / np.abs(direction).max(), 10 ** rng.uniform(-2, 0.5)


@pytest.mark.parametrize("name", SCALAR)
def test_certificates_hold_on_dense_grids(name):
    loss = SCALAR[name].loss
    for segment in segments(SCALAR[name], 3):
        c = fgb.certify(loss, *segment)
        risk, hessians = along(loss, *segment)
        assert risk <= c.bound
        assert hessians.max() <= c.lipschitz * (1 + 1e-9)
        assert np.average(hessians, weights=segment[2] ** 2) <= c.curvature * (1 + 1e-9)
        if c.max_step > 0:
            assert fgb.risk(loss, segment[0], segment[1] + 0.999 * c.max_step * segment[2]) < c.risk


@pytest.mark.parametrize(
    ("loss", "slack"), [(squared, 1e-9), (logistic, 1e-4), (poisson, 1e-9), (cauchy, 0.3)]
)
def test_certificates_are_tight(loss, slack):
    rng = np.random.default_rng(1)
    y, scores = rng.integers(2, size=200) * 1.0, rng.normal(size=200)
    direction = np.tanh(fgb.residuals(loss, y, scores))
    c = fgb.certify(loss, y, scores, direction, 0.05)
    risk, hessians = along(loss, y, scores, direction, 0.05)
    assert c.lipschitz == approx(hessians.max(), rel=slack)
    assert c.risk - c.bound == approx(c.risk - risk, rel=0.01)


def test_max_step_uses_the_constant_of_its_own_segment():
    # From 0 with y = 2 and h = 1: <r, h> = 1 and L = exp(t), so t exp(t) = 2.
    assert fgb.certify(poisson, [2], 0, 1, 0.1).max_step == approx(0.8526055020137255)


def test_a_kink_has_no_constant_but_is_enclosed():
    c = fgb.certify(absolute, [0.1, 2, 3], 0, 1, 0.5)
    assert (c.lipschitz, c.proof) == (np.inf, "enclosure")
    assert c.bound == approx((0.4 + 1.5 + 2.5) / 3)
    assert c.max_step == approx(0.1, rel=1e-6)


def test_an_operation_with_no_rule_is_only_evaluated():
    c = fgb.certify(lambda y, z: jax.scipy.special.i0(y - z), [1, 2], 0, 1, 0.5)
    assert (c.proof, c.descends, c.lipschitz) == ("evaluation", True, np.inf)
    assert c.bound == approx(np.i0([0.5, 1.5]).mean())


def test_a_lying_derivative_proves_nothing():
    @jax.custom_jvp
    def liar(r):
        return r**2

    liar.defjvp(lambda r, dr: (r[0] ** 2, -2 * r[0] * dr[0]))
    c = fgb.certify(lambda y, z: liar(y - z), [1, 1], 0, -1, 0.1)
    assert c.alignment > 0
    assert not c.descends
    assert c.bound >= 1.1**2


def test_weights_act_as_repeated_rows():
    y, scores, h = np.array([[0, 3, 1, np.nan], [0.1, 0.2, -1, 0], [-1, 1, 0.5, 9]])
    weights = [2, 1, 3, 0]
    weighted = fgb.certify(poisson, y, scores, h, 0.3, sample_weight=weights)
    repeated = fgb.certify(poisson, *(np.repeat(c, weights) for c in (y, scores, h)), 0.3)
    assert vars(weighted) == approx(vars(repeated))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0, 0, 0], 1, 0.1), "scores has 3 rows"),
        (([1, 2], 0, [1, np.nan], 0.1), "direction contains NaN.*row 1"),
        (([1, 2], 0, 1, -1), "`step`"),
        (([], 0, 1, 0.1), "no rows"),
        (([1, 2], [0, 800], 1, 0.1), "not finite.*row 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fgb.certify(poisson, *arguments)
