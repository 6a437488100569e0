"""Choose the bin edges of a table on a device. Only the values beside each edge leave it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.learners.trees.binning import NUDGE, between, category_edges, sample_rows
from fgb.model.bins import N_CODES, Bins

_COLUMNS_AT_ONCE = 256


def find_bins(table: Table, sample_weight: Floats | None, max_bins: int) -> Bins:
    """The bins that `binning.find_bins` finds on the host."""
    n_rows, n_features = table.values.shape
    rows = sample_rows(n_rows)
    weights = None if sample_weight is None else sample_weight[rows]
    edges = np.full((n_features, N_CODES), np.inf)
    for first in range(0, n_features, _COLUMNS_AT_ONCE):
        columns = np.arange(first, min(first + _COLUMNS_AT_ONCE, n_features))
        sample = None if isinstance(rows, slice) else rows
        below, above = np.asarray(_neighbours(table.values, sample, columns, weights, max_bins))
        edges[columns, : max_bins - 1] = np.where(below < above, between(below, above), np.inf)
    for feature in np.flatnonzero(table.n_categories):
        own = category_edges(table.n_categories[feature])
        edges[feature] = np.pad(own, (0, N_CODES - len(own)), constant_values=np.inf)
    return Bins(np.sort(edges))


@partial(jax.jit, static_argnames="max_bins")
def _neighbours(
    values: Array, rows: Array | None, columns: Array, weights: Array | None, max_bins: int
) -> Array:
    """The values (2, columns, edges) below and above each edge; NaN where there are fewer edges."""
    sample = (values if rows is None else values[rows])[:, columns].T
    return jax.vmap(partial(_column_neighbours, weights, max_bins), out_axes=1)(sample)


def _column_neighbours(weights: Array | None, max_bins: int, column: Array) -> Array:
    if weights is None:
        values, running = jnp.sort(column, stable=False), jnp.arange(1.0, len(column) + 1)
    else:
        values, weights = lax.sort_key_val(column, weights)
        running = weights.cumsum()
    following = jnp.append(values[1:], jnp.nan)
    # Each distinct value is represented by its last copy, which gets the mass of them all.
    is_last = (values != following) & ~jnp.isnan(values)
    before = jnp.append(0.0, lax.cummax(jnp.where(is_last, running, 0.0))[:-1])
    mass = jnp.where(is_last, running - before, 0.0)

    is_many = is_last.sum() > max_bins
    shares = jnp.where(is_many, jnp.minimum(mass, _bin_mass(mass, max_bins)), is_last.astype(float))
    cumulative = shares.cumsum()
    quantiles = jnp.arange(1.0, max_bins) * jnp.where(is_many, cumulative[-1] / max_bins, 1.0)
    has_next = is_last & ~jnp.isnan(following)
    highest = jnp.where(has_next, jnp.arange(len(values), dtype=np.int32), 0).max()
    found = jnp.searchsorted(cumulative, quantiles * NUDGE, method="scan_unrolled")
    last = jnp.minimum(found, highest)
    is_new = jnp.diff(last, prepend=np.int32(-1)) > 0
    return jnp.where(is_new[None], jnp.stack([values[last], following[last]]), jnp.nan)


def _bin_mass(mass: Array, n_bins: int) -> Array:
    """The mass of a bin, given that a heavier value fills just one."""

    def count_heavy(limit: Array) -> Array:
        return (mass > limit).sum(dtype=float)

    def share_out(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        limit, _, count = state
        limit = mass.sum(where=mass <= limit) / (n_bins - count)
        return limit, count, count_heavy(limit)

    limit = mass.sum() / n_bins
    first = limit, jnp.zeros(()), count_heavy(limit)
    return lax.while_loop(lambda s: (s[1] < s[2]) & (s[2] < n_bins), share_out, first)[0]
