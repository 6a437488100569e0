"""Tally rows by leaf in integers, so that the order in which a GPU adds them changes nothing.

Each leaf has its own unit, a power of two set by its largest term, and a term is held in two
int64 *limbs*. That keeps at least 62 bits below the largest term, more than a float64 sum does.
The lower limb is rounded up, so a sum of upper bounds is one too.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.rows.protocol import Tally

_CELLS = 32_768  # leaves times copies
_SAMPLE = 32  # One row in so many gives a first guess at the maxima.
_NO_LEAF = 2**30
_LOWEST_EXPONENT = -900  # The units of both limbs stay normal numbers.


def tally(leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Tally:
    """`Rows.tally`. A leaf with a term that is not finite gets the sum NaN; no other leaf suffers."""
    # Without the barrier XLA would compute the terms again for each of their uses.
    leaf, terms, ranged = lax.optimization_barrier((leaf, terms, ranged))
    minus_low, high, *largest = _maxima(leaf, n_leaves, [-ranged, ranged, *map(jnp.abs, terms)])

    bits = 62 - len(leaf).bit_length()  # of a limb
    exponents = [jnp.maximum(_exponent(size), _LOWEST_EXPONENT) - bits for size in largest]
    limbs = [jnp.ones(len(leaf))]
    for term, exponent in zip(terms, exponents, strict=True):
        scaled = term * _power_of_two(-exponent)[leaf]
        limbs += [jnp.trunc(scaled), jnp.ceil((scaled - jnp.trunc(scaled)) * 2.0**bits)]
    table, cell = _copies(leaf, jnp.zeros((n_leaves, len(limbs)), np.int64))
    table = table.at[cell].add(jnp.stack(limbs, 1).astype(np.int64), mode="drop")
    count, *limbs = table.sum(axis=0)[:n_leaves].astype(float).T

    sums = tuple(
        jnp.where(size < np.inf, (upper + lower * 2.0**-bits) * _power_of_two(exponent), np.nan)
        for size, exponent, upper, lower in zip(
            largest, exponents, limbs[::2], limbs[1::2], strict=True
        )
    )
    return Tally(count, sums, -minus_low, high)


def _maxima(leaf: Array, n_leaves: int, columns: list[Array]) -> Array:
    """The largest entry of each column in each leaf, as (columns, leaves)."""
    keys = [_ordered(column) for column in columns]

    def raised(tops: Array, leaf: Array, keys: list[Array]) -> Array:
        table, cell = _copies(leaf, tops)
        return table.at[cell].max(jnp.stack(keys, 1), mode="drop").max(axis=0)[:n_leaves]

    # Few rows exceed what a sample has reached, and the others need not write.
    tops = jnp.full((n_leaves, len(keys)), _ordered(jnp.asarray(-np.inf, float)))
    some = slice(len(leaf) // _SAMPLE)
    tops = raised(tops, leaf[some], [key[some] for key in keys])
    exceeds = reduce(jnp.logical_or, [key > top[leaf] for key, top in zip(keys, tops.T, strict=True)])
    tops = raised(tops, jnp.where(exceeds, leaf.astype(np.int32), _NO_LEAF), keys)
    return lax.bitcast_convert_type(_flip(tops), float).T


def _copies(leaf: Array, first: Array) -> tuple[Array, tuple[Array, Array]]:
    """Copies of a table with a line for each leaf, and each row's line in one of them.

    With a single table, a GPU's threads would queue for the large leaves; with copies a power of
    two apart, for the cache's slices.
    """
    n_leaves = len(first)
    n_copies = max(min(_CELLS // n_leaves, len(leaf) // 512), 1)
    padded = jnp.pad(first, [(0, 1 - n_leaves % 2), (0, 0)])
    copy = jnp.arange(len(leaf), dtype=np.int32) % n_copies
    return jnp.broadcast_to(padded, (n_copies, *padded.shape)), (copy, leaf.astype(np.int32))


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
