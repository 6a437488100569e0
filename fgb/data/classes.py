"""Class labels of any type, as 0 and 1."""

from typing import Any

import numpy as np

from fgb.arrays import Array
from fgb.data.columns import Levels
from fgb.data.dataset import read_vector, read_weights


def find_classes(y: Any, sample_weight: Any) -> Array:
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
