"""Turn a table into numeric columns: straight lines or B-splines, and indicators of levels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fgb.arrays import Array, Floats
from fgb.cpu.threads import spans
from fgb.devices import to_host

DEGREE = 3  # of the splines
ROWS_IN_CACHE = 512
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
        if isinstance(self.index, np.ndarray) and isinstance(coefficients, np.ndarray):
            rest = self.sparse_part(len(coefficients))
            return product + rest @ coefficients[self.dense.shape[1] :]
        entry = self.entry if coefficients.ndim == 1 else self.entry[..., None]
        return product + (entry * coefficients[self.index]).sum(axis=1)

    def take(self, rows: Array) -> "Design":
        return Design(*(part[rows] for part in self))

    def sparse_part(self, n_columns: int) -> Any:
        """All but the dense columns, as a SciPy array."""
        from scipy.sparse import csr_array

        (n_rows, n_slots), n_dense = self.index.shape, self.dense.shape[1]
        parts = self.entry.ravel(), self.index.ravel() - n_dense, np.arange(n_rows + 1) * n_slots
        matrix = csr_array(parts, shape=(n_rows, n_columns - n_dense))
        matrix.check_format()  # SciPy would follow an index from a damaged file anywhere.
        return matrix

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

    def __call__(self, values: Array) -> Floats:
        x = values.take(self.feature, axis=1).astype(float, copy=False)
        if not np.isfinite(x).all():
            np.copyto(x, self.fill, where=np.isnan(x))
            np.copyto(x, x.clip(self.low, self.high), where=np.isinf(x))
        x -= self.centre
        x /= self.scale
        return x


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

    @property
    def slot_owner(self) -> Array:
        """The feature that each of a design's slots belongs to."""
        return np.array([b.feature for b in self.blocks for _ in range(b.n_slots)], np.intp)

    def __call__(self, values: Array) -> Design:
        values = to_host(values)
        n_rows, n_slots = len(values), len(self.slot_owner)
        dense = np.empty((n_rows, 1 + len(self.lines.feature)))
        for rows in spans(n_rows, ROWS_IN_CACHE):
            dense[rows, 0], dense[rows, 1:] = 1.0, self.lines(values[rows])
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
        for slot, feature in enumerate(self.slot_owner):
            effects[:, feature] += entry[:, slot, None] * by_output[index[:, slot]]
        return self.mean @ coefficients, effects.reshape(*values.shape, *coefficients.shape[1:])
