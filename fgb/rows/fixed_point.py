"""Tally rows by leaf in integers, so that the order in which a GPU adds them changes nothing.

Each leaf has its own unit, a power of two set by its largest term, and a term is held in two
int64 *limbs*. That keeps at least 62 bits below the largest term, more than a float64 sum does.
The lower limb is rounded up, so a sum of upper bounds is one too.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.rows.protocol import Tally

_CELLS = 32_768  # leaves times copies
_LOWEST_EXPONENT = -900  # The units of both limbs stay normal numbers.


def tally(leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Tally:
    """`Rows.tally`. A leaf with a term that is not finite gets the sum NaN; no other leaf suffers."""
    n_rows = len(leaf)
    # Rows take turns among copies of the leaves, or a GPU's threads would queue for the large ones.
    n_copies = max(min(_CELLS // n_leaves, n_rows // 512), 1)
    cell = jnp.arange(n_rows, dtype=np.int32) % n_copies * n_leaves + leaf.astype(np.int32)
    # Without the barrier XLA would compute the terms again for each of their uses.
    cell, leaf, terms, ranged = lax.optimization_barrier((cell, leaf, terms, ranged))

    keys = jnp.stack([_ordered(column) for column in (-ranged, ranged, *map(jnp.abs, terms))], 1)
    tops = jnp.full((n_copies * n_leaves, keys.shape[1]), _ordered(jnp.asarray(-np.inf, float)))
    tops = tops.at[cell].max(keys, mode="promise_in_bounds").reshape(n_copies, n_leaves, -1).max(0)
    minus_low, high, *largest = lax.bitcast_convert_type(_flip(tops), float).T

    bits = 62 - n_rows.bit_length()  # of a limb
    exponents = [jnp.maximum(_exponent(size), _LOWEST_EXPONENT) - bits for size in largest]
    limbs = [jnp.ones(n_rows)]
    for term, exponent in zip(terms, exponents, strict=True):
        scaled = term * _power_of_two(-exponent)[leaf]
        limbs += [jnp.trunc(scaled), jnp.ceil((scaled - jnp.trunc(scaled)) * 2.0**bits)]
    totals = jnp.zeros((n_copies * n_leaves, len(limbs)), np.int64)
    totals = totals.at[cell].add(jnp.stack(limbs, 1).astype(np.int64), mode="promise_in_bounds")
    count, *limbs = totals.reshape(n_copies, n_leaves, -1).sum(0).astype(float).T

    sums = tuple(
        jnp.where(size < np.inf, (upper + lower * 2.0**-bits) * _power_of_two(exponent), np.nan)
        for size, exponent, upper, lower in zip(
            largest, exponents, limbs[::2], limbs[1::2], strict=True
        )
    )
    return Tally(count, sums, -minus_low, high)


def _ordered(values: Array) -> Array:
    """Integers that are in the same order as the floats."""
    return _flip(lax.bitcast_convert_type(values, np.int64))


def _flip(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def _exponent(values: Array) -> Array:
    """An `e` with `abs(value) < 2**e`."""
    return ((lax.bitcast_convert_type(values, np.int64) >> 52) & 2047) - 1022


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type((exponent + 1023) << 52, float)
