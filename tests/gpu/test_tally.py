"""Fixed-point tallies against exact arithmetic."""

import math
from fractions import Fraction

import jax
import numpy as np
from numpy.testing import assert_array_equal

from fgb.arrays import float64
from fgb.rows import DeviceRows

N_ROWS, N_LEAVES = 5000, 6  # The last leaf is empty.


def tally(leaf, term, ranged):
    with float64():
        return jax.device_get(DeviceRows(N_ROWS).tally(leaf, N_LEAVES, (term,), ranged))


def rows():
    rng = np.random.default_rng(0)
    return rng.integers(N_LEAVES - 1, size=N_ROWS, dtype=np.uint16), rng.normal(size=N_ROWS)


def test_each_leaf_is_summed_and_ranged_exactly_at_its_own_scale():
    leaf, x = rows()
    term = x * np.array([1e-200, 1e-8, 1.0, 1e30, 1e300])[leaf]
    ranged = np.where(leaf == 0, 1e9 + x * 1e-6, term)
    count, (sums,), low, high = tally(leaf, term, ranged)
    own = [leaf == k for k in range(N_LEAVES)]
    assert_array_equal(count, np.sum(own, axis=1))
    np.testing.assert_array_max_ulp(sums, np.array([math.fsum(term[rows]) for rows in own]), 1)
    assert_array_equal(low, [ranged[rows].min(initial=np.inf) for rows in own])
    assert_array_equal(high, [ranged[rows].max(initial=-np.inf) for rows in own])


def test_the_second_term_is_bounded_closely_and_the_third_is_exact():
    leaf, x = rows()
    term = np.exp(5 * x)
    with float64():
        sums = jax.device_get(DeviceRows(N_ROWS).tally(leaf, N_LEAVES, (x, term, term), x).sums)
    exact = np.array([math.fsum(term[leaf == k]) for k in range(N_LEAVES)])
    assert (exact <= sums[1]).all()
    assert (sums[1] <= exact * (1 + 1e-11)).all()
    np.testing.assert_array_max_ulp(sums[2], exact, 1)


def test_terms_below_the_unit_are_rounded_up():
    leaf, x = rows()
    term = 1e-60 * x
    leaf[:10], term[:10] = np.arange(10) // 2, [1.0, -1.0] * 5
    sums = tally(leaf, term, term).sums[0]
    for k in range(N_LEAVES - 1):
        assert sum(map(Fraction, term[leaf == k])) <= sums[k] < 1e-24


def test_the_order_of_the_rows_changes_no_bit():
    leaf, x = rows()
    term = np.exp(10 * x) * np.sign(x[::-1])
    np.testing.assert_equal(tally(leaf, term, x), tally(leaf[::-1], term[::-1], x[::-1]))


def test_a_term_that_is_not_finite_spoils_its_own_leaf_only():
    leaf, x = rows()
    leaf[-3:] = 0, 1, 2
    expected = tally(leaf, x, x).sums[0]
    x[-3:] = np.inf, -np.inf, np.nan
    sums = tally(leaf, x, x).sums[0]
    assert np.isnan(sums[:3]).all()
    assert_array_equal(sums[3:], expected[3:])
