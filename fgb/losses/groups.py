"""Rows that share one loss. A group is handled as a single row whose score is a vector."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from fgb.arrays import Array, Floats
from fgb.data import Layout
from fgb.rows import Row, Rows, Stage, as_column

_SMALLEST_SIZE = 32


class Batch(NamedTuple):
    """Groups that are padded to one size."""

    members: Array  # (groups, size) rows; the last is repeated as padding
    mask: Array  # (groups, size)
    labels: Array  # (groups, size, columns), with the mask as the last column
    weights: Array  # (groups,)

    def take(self, xp: Any, column: Array) -> Array:
        return xp.where(
            self.mask.reshape(*self.mask.shape, *[1] * (column.ndim - 1)), column[self.members], 0.0
        )


class Groups(NamedTuple):
    batches: tuple[Batch, ...]
    position: Array  # (rows,) where each row is, if the batches are flattened and concatenated
    scale: Array  # a group's weight over that of its rows

    @classmethod
    def of(
        cls, labels: Floats, weights: Floats | None, layout: Layout, order_by: Hashable | None
    ) -> Self:
        """Weights are scaled so that a sum over groups, divided by the rows, is their mean."""
        n_rows = len(labels)
        group = labels[:, -1] if layout.has_groups else np.zeros(n_rows)
        if order_by is not None and order_by not in (layout.names or ()):
            raise ValueError(f"The loss orders its rows by {order_by!r}, but y has no such column.")
        keys = [] if order_by is None else [labels[:, (layout.names or ()).index(order_by)]]
        order = np.lexsort([*keys, group])
        _, starts, sizes = np.unique(group[order], return_index=True, return_counts=True)
        own = np.ones(len(sizes)) if weights is None else weights[order[starts]]
        if weights is not None and (weights[order] != np.repeat(own, sizes)).any():
            raise ValueError(
                "A loss over groups takes one weight a group, but `sample_weight` varies within "
                "one. A loss of your own can read weights on rows from a column of `y`."
            )
        scale = n_rows / own.sum()
        own *= scale

        batches, position, offset = [], np.empty(n_rows, np.intp), 0
        padded = _padded_sizes(sizes)
        for size in np.unique(padded):
            chosen = padded == size
            last = sizes[chosen, None] - 1
            members = order[starts[chosen, None] + np.minimum(np.arange(size), last)]
            mask = np.arange(size) <= last
            with_mask = np.dstack([labels.reshape(n_rows, -1)[members], mask])
            batches.append(Batch(members, mask, as_column(with_mask), as_column(own[chosen])))
            position[members[mask]] = offset + np.flatnonzero(mask)
            offset += mask.size
        return cls(tuple(batches), position, scale)

    def map(self, rows: Rows, stage: Stage, shared: Any, *columns: Array) -> Row:
        """Apply a stage to each group. A kept vector becomes a column; a number, one a group."""
        xp = rows.xp
        results = [
            rows.map(stage, shared, b.labels, b.weights, *(b.take(xp, c) for c in columns))
            for b in self.batches
        ]

        def joined(parts: tuple[Array, ...]) -> Array:
            if parts[0].ndim == 1:
                return xp.concatenate(parts)
            return xp.concatenate([p.reshape(-1, *p.shape[2:]) for p in parts])[self.position]

        kept, summed = (zip(*parts, strict=True) for parts in zip(*results, strict=True))
        return Row(tuple(map(joined, kept)), tuple(map(sum, summed)))


def _padded_sizes(sizes: Array) -> Array:
    """Each size compiles anew, so they are few: a power of two, and its quarters from there."""
    largest = max(1 << int(sizes.max() - 1).bit_length(), _SMALLEST_SIZE)
    choices = np.unique(np.maximum(largest >> np.arange(0, 32, 2), _SMALLEST_SIZE))
    return choices[np.searchsorted(choices, sizes)]
