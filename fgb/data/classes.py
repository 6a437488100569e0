"""Class labels of any type, as 0 and 1."""

from typing import Any

import numpy as np

from fgb.arrays import Array, float64
from fgb.data.columns import Levels, Numbers
from fgb.data.dataset import read_vector, read_weights
from fgb.devices import is_on_accelerator


def read_classes(y: Any, sample_weight: Any) -> tuple[Array, Array]:
    """The two classes, sorted, and whether each row is of the second."""
    found = None
    if sample_weight is None and is_on_accelerator(y) and y.ndim == 1:
        with float64():
            found = _split_in_two(y)
    elif sample_weight is None and isinstance(column := read_vector(y, None, "y"), Numbers):
        found = _split_in_two(column.values)
    if found is not None:
        return found
    classes = _find_classes(y, sample_weight)
    return classes, encode_classes(y, classes, sample_weight)


def _split_in_two(values: Array) -> tuple[Array, Array] | None:
    """`read_classes` for two numbers, without a sort, which takes as long as a GPU's whole fit."""
    if len(values) == 0:
        return None
    low, high = values.min().item(), values.max().item()
    is_high = values == high
    if -np.inf < low < high < np.inf and (is_high | (values == low)).all():
        return np.array([low, high]), is_high
    return None


def _find_classes(y: Any, sample_weight: Any) -> Array:
    """The two labels among the rows that have weight, sorted."""
    (codes, levels, _), counts = _read(y, sample_weight, "y")
    present = np.flatnonzero(np.bincount(codes[counts], minlength=len(levels)))
    classes = sorted(np.array([levels[code] for code in present]).tolist())
    if len(classes) > 2 and any(isinstance(c, float) and not c.is_integer() for c in classes):
        raise ValueError("Unknown label type: y is continuous. Use `FGBRegressor`.")
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {len(classes)} classes, "
            f"starting with {classes[:3]}."
        )
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes[0]!r}, among the rows that have weight.")
    return np.array(classes, object if classes and isinstance(classes[0], str) else None)


def encode_classes(y: Any, classes: Array, sample_weight: Any, name: str = "y") -> Array:
    """Whether each row is of the second class."""
    (codes, levels, _), counts = _read(y, sample_weight, name)
    position = {label: float(k) for k, label in enumerate(classes.tolist())}
    encoded = np.array([*(position.get(level, np.nan) for level in levels), np.nan])[codes]
    if (unknown := np.isnan(encoded) & counts).any():
        row = int(unknown.argmax())
        raise ValueError(
            f"Row {row} of {name} is {levels[codes[row]]!r}, but the classes are {list(position)}."
        )
    return encoded == 1


def _read(y: Any, sample_weight: Any, name: str) -> tuple[Levels, Array]:
    """The labels as levels, and which rows have weight."""
    column = read_vector(y, None, name)
    if not isinstance(column, Levels):
        levels = np.unique(column.values)
        codes = np.where(np.isfinite(column.values), np.searchsorted(levels, column.values), -1)
        column = Levels(codes, levels.tolist())
    weights = read_weights(sample_weight, len(column.codes))
    counts = np.ones(len(column.codes), bool) if weights is None else weights > 0
    if (missing := (column.codes < 0) & counts).any():
        raise ValueError(
            f"{name} contains NaN, infinity or a missing label, first in row {missing.argmax()}. "
            "Drop or fill such rows."
        )
    return column, counts
