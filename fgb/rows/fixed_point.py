"""Tally rows by leaf in integers, so that the order in which a GPU adds them changes nothing.

Each leaf has its own unit for a term, a power of two set by its largest entry. Entries are rounded
up, so a sum of upper bounds is one too. An int64 *limb* keeps 38 bits of the largest entry at ten
million rows, and more at fewer. Two limbs are finer than a float64 sum. The second term, which
in a round only steers the search, makes do with one.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.rows.protocol import Tally

_LINES = 32_768  # leaves times copies
_SAMPLE = 32  # One row in so many gives a first guess at the maxima.
_LOWEST_EXPONENT = -900  # The units of both limbs stay normal numbers.


def tally(leaf: Array, n_leaves: int, terms: tuple[Array, ...], ranged: Array) -> Tally:
    """`Rows.tally`. A leaf with an entry that is not finite gets the sum NaN; no other suffers."""
    # Without the barrier XLA would compute the terms again for each of their uses.
    leaf, terms, ranged = lax.optimization_barrier((leaf, terms, ranged))
    minus_low, high, *largest = _maxima(leaf, n_leaves, [-ranged, ranged, *map(jnp.abs, terms)])

    bits = 62 - len(leaf).bit_length()  # of a limb
    exponents = [jnp.maximum(_exponent(size), _LOWEST_EXPONENT) - bits for size in largest]
    limbs, places = [jnp.ones(len(leaf))], []
    for k, (term, exponent) in enumerate(zip(terms, exponents, strict=True)):
        scaled = term * _power_of_two(-exponent)[leaf]
        own = [scaled] if k == 1 else [jnp.trunc(scaled), (scaled - jnp.trunc(scaled)) * 2.0**bits]
        places.append(slice(len(limbs), len(limbs) + len(own)))
        limbs += own
    totals = _sums(leaf, n_leaves, jnp.ceil(jnp.stack(limbs, 1)))

    def combined(size: Array, exponent: Array, place: slice) -> Array:
        total = sum(limb * 2.0 ** (-k * bits) for k, limb in enumerate(totals[place]))
        return jnp.where(size < np.inf, total * _power_of_two(exponent), np.nan)

    count, sums = totals[0], tuple(map(combined, largest, exponents, places))
    return Tally(count, sums, -minus_low, high)


def _sums(leaf: Array, n_leaves: int, limbs: Array) -> Array:
    """The sums (columns, leaves) of whole numbers (rows, columns)."""
    line, n_copies = _lines(leaf, n_leaves)
    n_columns = limbs.shape[1]
    # With an index for each entry, a row's entries go to neighbouring threads and travel together.
    cells = line[:, None] * n_columns + jnp.arange(n_columns, dtype=np.int32)[None]
    table = jnp.zeros(n_copies * n_leaves * n_columns, np.int64)
    table = table.at[cells.ravel()].add(limbs.astype(np.int64).ravel(), mode="promise_in_bounds")
    return table.reshape(n_copies, n_leaves, n_columns).sum(axis=0).astype(float).T


def _maxima(leaf: Array, n_leaves: int, columns: list[Array]) -> Array:
    """The largest entry of each column in each leaf, as (columns, leaves)."""
    keys = [_ordered(column) for column in columns]

    def raised(tops: Array, n_rows: int, matters: Array) -> Array:
        line, n_copies = _lines(leaf[:n_rows], n_leaves)
        table, entries = jnp.tile(tops, (n_copies, 1)), jnp.stack([k[:n_rows] for k in keys], 1)
        table = table.at[jnp.where(matters, line, len(table))].max(entries, mode="drop")
        return table.reshape(n_copies, *tops.shape).max(axis=0)

    # Few rows exceed what a sample has reached, and the others need not write.
    tops = jnp.full((n_leaves, len(keys)), _ordered(jnp.asarray(-np.inf, float)))
    tops = raised(tops, len(leaf) // _SAMPLE, True)
    exceeds = [key > top[leaf] for key, top in zip(keys, tops.T, strict=True)]
    tops = raised(tops, len(leaf), reduce(jnp.logical_or, exceeds))
    return lax.bitcast_convert_type(_flip(tops), float).T


def _lines(leaf: Array, n_leaves: int) -> tuple[Array, int]:
    """Each row's line among copies of a table of leaves, and the number of copies.

    With a single table, a GPU's threads would queue for the large leaves.
    """
    n_copies = max(min(_LINES // n_leaves, len(leaf) // 512), 1)
    copy = jnp.arange(len(leaf), dtype=np.int32) % n_copies
    return copy * n_leaves + leaf.astype(np.int32), n_copies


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
