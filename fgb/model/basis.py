"""Turn a table into numeric columns: straight lines or B-splines, and indicators of levels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fgb.arrays import Array, Floats
from fgb.devices import to_host

DEGREE = 3  # of the splines
INTERCEPT = -1  # stands for a feature in `Basis.owner`


class Design(NamedTuple):
    """A matrix (rows, columns) whose first columns are dense and whose others are mostly zero."""

    dense: Array  # (rows, first columns)
    index: Array  # (rows, slots) the columns of a row's other entries
    entry: Array  # (rows, slots)

    def __matmul__(self, coefficients: Array) -> Array:
        """The product with (columns,) or (columns, outputs), in NumPy or in JAX."""
        product = self.dense @ coefficients[: self.dense.shape[1]]
        if not self.index.shape[1]:
            return product
        entry = self.entry if coefficients.ndim == 1 else self.entry[..., None]
        return product + (entry * coefficients[self.index]).sum(axis=1)

    def take(self, rows: Array) -> "Design":
        return Design(*(part[rows] for part in self))

    def sparse_part(self, n_columns: int) -> Any:
        """All but the dense columns, as a SciPy array."""
        from scipy.sparse import csr_array

        (n_rows, n_slots), n_dense = self.index.shape, self.dense.shape[1]
        parts = self.entry.ravel(), self.index.ravel() - n_dense, np.arange(n_rows + 1) * n_slots
        return csr_array(parts, shape=(n_rows, n_columns - n_dense))

    def to_array(self, n_columns: int) -> Floats:
        return np.hstack([self.dense, self.sparse_part(n_columns).toarray()])


class Lines(NamedTuple):
    """Numeric features that enter as `(x - centre) / scale`. Each field has one entry for each."""

    feature: Array
    fill: Floats  # stands in for NaN
    low: Floats  # and these for -inf
    high: Floats  # and inf
    centre: Floats
    scale: Floats

    def __call__(self, values: Array, out: Floats) -> None:
        out[:] = values[:, self.feature]
        if not np.isfinite(out).all():
            np.copyto(out, self.fill, where=np.isnan(out))
            np.copyto(out, out.clip(self.low, self.high), where=np.isinf(out))
        out -= self.centre
        out /= self.scale


class Curve(NamedTuple):
    """A numeric feature that enters as cubic B-splines, which are constant beyond the knots."""

    feature: int
    fill: float  # stands in for NaN
    knots: Floats  # ascending, at least two

    @property
    def n_columns(self) -> int:
        return len(self.knots) + DEGREE - 1

    @property
    def n_slots(self) -> int:
        return DEGREE + 1

    def __call__(self, column: Floats) -> tuple[Array, Floats]:
        from scipy.interpolate import BSpline

        x = np.where(np.isnan(column), self.fill, column).clip(self.knots[0], self.knots[-1])
        matrix = BSpline.design_matrix(x, np.pad(self.knots, DEGREE, "edge"), DEGREE)
        return matrix.indices.reshape(len(x), -1), matrix.data.reshape(len(x), -1)


class Indicators(NamedTuple):
    """A column for each of a feature's commonest levels, and one for the rest and for NaN.

    A numeric feature has no levels, and its one column says that the value is missing.
    """

    feature: int
    n_levels: int

    @property
    def n_columns(self) -> int:
        return self.n_levels + 1

    @property
    def n_slots(self) -> int:
        return 1

    def __call__(self, column: Floats) -> tuple[Array, Array]:
        column = column[:, None]
        if self.n_levels == 0:
            return np.zeros(column.shape), np.isnan(column)
        return np.fmin(column, self.n_levels), np.ones(column.shape)


@dataclass(frozen=True, eq=False)
class Basis:
    """The encoder of `Linear`, `Splines` and `MLP`: a column of ones, the lines, the blocks."""

    lines: Lines
    blocks: tuple[Curve | Indicators, ...]
    mean: Floats  # (columns,) over the training rows
    quantiles: Floats  # (levels, features) evenly spaced, of the training values; NaN comes last

    @property
    def owner(self) -> Array:
        """The feature that each column belongs to, or `INTERCEPT`."""
        repeated = ([block.feature] * block.n_columns for block in self.blocks)
        return np.concatenate([[INTERCEPT], self.lines.feature, *repeated]).astype(np.intp)

    def __call__(self, values: Array) -> Design:
        values = to_host(values)
        n_rows, n_slots = len(values), sum(block.n_slots for block in self.blocks)
        dense = np.ones((n_rows, 1 + len(self.lines.feature)))
        self.lines(values, out=dense[:, 1:])
        index, entry = np.empty((n_rows, n_slots), np.int32), np.empty((n_rows, n_slots))
        slot, first_column = 0, dense.shape[1]
        for block in self.blocks if n_rows else ():
            slots = slice(slot, slot + block.n_slots)
            columns, entry[:, slots] = block(values[:, block.feature].astype(float))
            index[:, slots] = first_column + columns
            slot, first_column = slots.stop, first_column + block.n_columns
        return Design(dense, index, entry)

    def effects(self, coefficients: Floats, values: Array) -> tuple[Floats, Floats]:
        """Split `self(values) @ coefficients` into its training mean and each feature's effect.

        The effects are (rows, features) or (rows, features, outputs), and each has the mean zero
        over the training rows.
        """
        (dense, index, entry), owner = self(values), self.owner
        by_output = coefficients.reshape(len(owner), -1)
        means = np.zeros((values.shape[1], by_output.shape[1]))
        np.add.at(means, owner[1:], (self.mean[:, None] * by_output)[1:])
        effects = np.tile(-means, (len(dense), 1, 1))
        effects[:, self.lines.feature] += dense[:, 1:, None] * by_output[1 : dense.shape[1]]
        features = (block.feature for block in self.blocks for _ in range(block.n_slots))
        for slot, feature in enumerate(features):
            effects[:, feature] += entry[:, slot, None] * by_output[index[:, slot]]
        return self.mean @ coefficients, effects.reshape(*values.shape, *coefficients.shape[1:])
