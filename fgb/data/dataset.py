"""Features, labels and weights, checked against each other."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fgb.arrays import Array, Floats
from fgb.data.columns import Column, Levels, as_array, open_source, read_array, read_series
from fgb.data.schema import Schema, Table
from fgb.devices import take_rows

MAX_ROWS = 2**31 - 1


class Dataset(NamedTuple):
    """The rows that have weight."""

    schema: Schema
    table: Table
    labels: Array  # finite numbers, of any type
    weights: Floats | None  # positive, with mean 1
    origin: Array | None  # each row's position in the user's data, if some were left out

    def take(self, rows: Array) -> "Dataset":
        return Dataset(
            self.schema,
            self.table._replace(values=take_rows(self.table.values, rows)),
            self.labels[rows],
            None if self.weights is None else self.weights[rows] / self.weights[rows].mean(),
            rows if self.origin is None else self.origin[rows],
        )


def read_datasets(
    X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, sample_weight_val: Any
) -> tuple[Dataset, Dataset | None]:
    """The training rows, and the validation rows if there are any."""
    if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
        raise ValueError("Validation data needs both `X_val` and `y_val`.")
    data = read_dataset(X, y, sample_weight)
    if X_val is None:
        return data, None
    return data, read_dataset(X_val, y_val, sample_weight_val, like=data)


def read_dataset(
    X: Any, y: Any, sample_weight: Any = None, *, like: Dataset | None = None
) -> Dataset:
    """Read training rows; or validation rows, if `like` is the training set."""
    suffix = "" if like is None else "_val"
    source = open_source(X)
    n_rows, n_columns = source.shape
    if n_rows == 0 or n_columns == 0:
        raise ValueError(
            f"X{suffix} has {n_rows} sample(s) and {n_columns} feature(s) (shape={source.shape}) "
            "while a minimum of 1 is required."
        )
    if n_rows > MAX_ROWS:
        raise ValueError(f"X{suffix} has {n_rows} rows; the limit is {MAX_ROWS}.")
    weights = read_weights(sample_weight, n_rows, f"sample_weight{suffix}")
    labels = read_labels(y, n_rows, f"y{suffix}", weights)

    origin = None
    if weights is not None:
        if not weights.all():
            origin = np.flatnonzero(weights)
            source, labels, weights = source.take(origin), labels[origin], weights[origin]
        weights = weights / weights.mean()
    if like is None:
        return Dataset(*Schema.infer(source), labels, weights, origin)
    table = like.table._replace(values=like.schema.read_source(source))
    return Dataset(like.schema, table, labels, weights, origin)


def read_vector(data: Any, n_rows: int | None, name: str) -> Column:
    """One value a row, from an array, a series or a frame with one column."""
    if data is None:
        raise ValueError(f"fgb requires {name} to be passed, but the target y is None.")
    native = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame) and native.shape[1] == 1:
        native = native[:, 0]
    try:
        if isinstance(native, nw.Series):
            column = read_series(native)
        else:
            array = as_array(data)
            if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
                raise ValueError(f"{name} must hold one value a row; its shape is {array.shape}.")
            column = read_array(array.reshape(len(array)))
    except TypeError as error:
        raise TypeError(f"Cannot read {name}: {error}") from error
    if n_rows is not None and len(column[0]) != n_rows:
        raise ValueError(f"{name} has {len(column[0])} rows, but {n_rows} were expected.")
    return column


def read_labels(data: Any, n_rows: int | None, name: str, weights: Floats | None = None) -> Array:
    """Finite numbers. A row with no weight may hold anything."""
    column = read_vector(data, n_rows, name)
    if isinstance(column, Levels):
        if text := [level for level in column.levels if isinstance(level, str | bytes)]:
            raise ValueError(f"{name} must be numeric, but it holds text such as {text[0]!r}.")
        values = np.append(np.array(column.levels, float), np.nan)[column.codes]
    else:
        values = column.values
    if values.dtype.kind != "f":
        return values
    bad = ~np.isfinite(values) if weights is None else ~np.isfinite(values) & (weights > 0)
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(
            f"{name} contains NaN or infinity: row {row} is {values[row]}. Drop or fill such rows."
        )
    return values


def read_weights(data: Any, n_rows: int, name: str = "sample_weight") -> Floats | None:
    """Weights of at most 1, so that their sum cannot overflow."""
    if data is None:
        return None
    weights = read_labels(data, n_rows, name).astype(np.float64)
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise ValueError(f"{name} must not be negative, but row {row} is {weights[row]}.")
    if not weights.any():
        raise ValueError(f"{name} is zero in every row. At least one weight must be positive.")
    return weights / weights.max()
