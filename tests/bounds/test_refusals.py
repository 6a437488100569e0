"""Where nothing can be promised, nothing is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from fgb.bounds import Interval, UnsupportedPrimitive, change_bound, hessian_range

NO_CLAIM = (-np.inf, np.inf)


def hessian_on(function, low, high):
    found = jax.jit(lambda box: hessian_range(lambda y, z: function(z), 0.0, box))
    return tuple(map(float, found(Interval(low, high))))


def bound_on(function, start, move):
    return float(jax.jit(functools.partial(change_bound, lambda y, z: function(z), 0))(start, move))


@pytest.mark.parametrize(
    "kinked",
    [jnp.abs, jax.nn.relu, jnp.sign, jnp.floor, lambda z: jnp.where(z == 0, 1.0, z)],
    ids=["abs", "relu", "sign", "floor", "equality"],
)
def test_a_branch_that_may_switch_voids_the_hessian(kinked):
    low, high = np.array([[-0.5, 0.5], [0.0, 0.5], [-0.5, -0.0], [0.0, 0.0], [0.25, 0.5]]).T
    found = jax.jit(jax.vmap(lambda box: hessian_range(lambda y, z: kinked(z), 0.0, box)))
    assert list(zip(*found(Interval(low, high)), strict=True)) == [NO_CLAIM] * 4 + [(0, 0)]


@pytest.mark.parametrize(
    ("function", "start", "end"),
    [
        (jnp.log, 1.0, 0.0),
        (jnp.sqrt, 1.0, -1e-9),
        (jnp.reciprocal, 1.0, -1.0),
        (jnp.tan, 1.0, 2.0),
        (jnp.exp, 1.0, 710.0),
        (jnp.square, 1.0, 1e200),
        (jnp.square, np.nan, np.nan),
        (lambda z: jnp.log(jnp.exp(z)), 0.0, -800.0),
        (lambda z: jnp.log(1 + jnp.exp(z)), 0.0, 800.0),
        (lambda z: jnp.log(1 - jax.nn.sigmoid(z)), 0.0, 40.0),
        (lambda z: jnp.tanh(jnp.log(z)), 1.0, -1.0),
    ],
)
def test_leaving_the_domain_or_overflowing_voids_both_bounds(function, start, end):
    assert hessian_on(function, min(start, end), max(start, end)) == NO_CLAIM
    assert bound_on(function, start, end - start) == np.inf


def test_a_negative_zero_does_not_flip_an_infinite_slope():
    assert bound_on(jnp.sqrt, -0.0, 4.0) == pytest.approx(2.0)


def test_a_derivative_that_underflows_still_counts():
    low, high = hessian_on(lambda z: 3 * jnp.exp(z) / (2 + jnp.exp(z)), 300.0, 300.0)
    assert low <= 0 <= high


def test_a_small_term_of_logaddexp_is_not_cancelled_away():
    bound = bound_on(lambda z: jnp.logaddexp(jax.nn.relu(z), z), -100.0, 1.0)
    assert bound >= np.exp(-99) - np.exp(-100)


def test_a_move_that_the_score_absorbs_is_no_descent():
    assert bound_on(jnp.negative, 1e17, 1.0) == 0


def test_a_jump_is_placed_by_true_division():
    bound = jax.jit(lambda y: change_bound(lambda y, z: jnp.floor(z / y), y, 48.0, 1.0))(49.0)
    assert bound >= 1


def _with_flat_jvp(function):
    custom = jax.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: (function(*primals), 0 * sum(tangents)))
    return custom


def _with_flat_vjp(function):
    custom = jax.custom_vjp(function)
    custom.defvjp(lambda z: (function(z), None), lambda _, cotangent: (0 * cotangent,))
    return custom


def _jaxs_body_with_another_rule(z):
    return _with_flat_jvp(special.xlogy.fun)(z, z)


def _jaxs_rule_with_another_body(z):
    impostor = jax.custom_jvp(functools.wraps(special.xlogy.fun)(lambda a, b: a * b))
    impostor.defjvp(special.xlogy.jvp)
    return impostor(z, z)


def _jaxs_name_with_a_broken_rule(z):
    @jax.custom_jvp
    def relu(x):
        return x * x

    relu.defjvp(lambda primals, tangents: 1 / 0)
    return relu(z)


@pytest.mark.parametrize(
    "liar",
    [
        _with_flat_jvp(lambda z: z * z),
        _with_flat_vjp(lambda z: z * z),
        _jaxs_body_with_another_rule,
        _jaxs_rule_with_another_body,
        _jaxs_name_with_a_broken_rule,
        lambda z: z * lax.stop_gradient(z),
        lambda z: lax.stop_gradient(z * z - z) + z,
    ],
)
def test_a_wrong_derivative_voids_the_hessian_and_does_not_sway_the_change(liar):
    assert hessian_on(liar, 1.0, 2.0) == NO_CLAIM
    change = float(liar(2.0) - liar(1.0))
    assert change - 1e-12 <= bound_on(liar, 1.0, 1.0) <= 1.5 * change


def test_a_library_name_on_another_body_is_read_as_written():
    @jax.jit
    def hypot(a, b):
        return a * a + b

    assert hessian_on(lambda z: hypot(z, 1.0), 1.0, 2.0) == (2, 2)


def _shift_left_in(z):
    return jnp.log(jnp.sum(jnp.exp(z - lax.stop_gradient(z.max()))))


def _shift_along_the_wrong_axis(z):
    peaks = lax.stop_gradient(z.max(axis=1))
    return (jnp.log(jnp.exp(z - peaks[None, :]).sum(axis=1)) + peaks)[0]


def _shift_by_an_entry_that_is_masked_out(z):
    peak = lax.stop_gradient(z.max())
    return jnp.log(jnp.sum(jnp.exp(z - peak), where=np.eye(2, dtype=bool))) + peak


@pytest.mark.parametrize(
    "shifted", [_shift_left_in, _shift_along_the_wrong_axis, _shift_by_an_entry_that_is_masked_out]
)
def test_a_shift_that_does_not_cancel_or_does_not_protect_voids_the_hessian(shifted):
    z = np.array([[0.0, 900.0], [3.0, 1.0]])
    assert tuple(hessian_range(lambda y, z: shifted(z), 0.0, Interval(z, z + 1), z)) == NO_CLAIM


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (special.i0e, "bessel_i0e"),
        (lambda z: lax.while_loop(lambda s: s < 9, lambda s: 2 * s, z), "while"),
        (lambda z: lax.fori_loop(0, 1000, lambda i, s: s / 2, z), "scan"),
        (lambda z: z.astype(jnp.float16).astype(float), "convert_element_type"),
    ],
)
@pytest.mark.parametrize("bound", [hessian_on, bound_on])
def test_an_operation_with_no_rule_is_named(bound, function, name):
    with pytest.raises(UnsupportedPrimitive, match=name) as raised:
        bound(function, 1.0, 2.0)
    assert raised.value.name == name
