"""What the columns were at training, so that later data is read the same way."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fgb.arrays import Array
from fgb.data.columns import Column, Levels, Numbers, Source, as_numbers, open_source

_NUMBER_OR_DATE = re.compile(r"\s*[-+(]?[$€£]?\s*[.,]?\d[\d\s.,:/'TZeE+-]*[%)$€£]?\s*")


class Table(NamedTuple):
    """Features as floats. NaN is missing; categories are numbered from the commonest."""

    values: Array  # float32 or float64 (rows, columns)
    n_categories: tuple[int, ...]  # 0 for a numeric column
    names: tuple[Hashable, ...] | None = None  # `None` for an array


class Field(NamedTuple):
    categories: tuple[Hashable, ...] = ()  # empty for a numeric column
    is_time: bool = False


@dataclass(frozen=True)
class Schema:
    names: tuple[Hashable, ...] | None  # `None` if the model was trained on an array
    fields: tuple[Field, ...]

    @classmethod
    def infer(cls, source: Source) -> tuple[Self, Table]:
        """The schema of the training features, and their table."""
        values = source.as_floats()
        fields = [Field()] * source.shape[1]
        if values is None:
            values = np.empty(source.shape, order="F")
            for position in range(source.shape[1]):
                column, name = source.column(position), source.describe(position)
                fields[position] = _infer_field(column, name)
                values[:, position] = _read_field(fields[position], column, name)
        n_categories = tuple(len(field.categories) for field in fields)
        return cls(source.names, tuple(fields)), Table(values, n_categories, source.names)

    def read(self, X: Any) -> Array:
        """The values of new rows. Columns are matched by name and categories by value."""
        return self.read_source(open_source(X))

    def read_source(self, source: Source) -> Array:
        source = self._align(source)
        if not any(field.categories for field in self.fields):
            values = source.as_floats()
            if values is not None:
                return values
        values = np.empty(source.shape, order="F")
        for position, field in enumerate(self.fields):
            column, name = source.column(position), source.describe(position)
            values[:, position] = _read_field(field, column, name)
        return values

    def _align(self, source: Source) -> Source:
        if self.names is None or source.names is None:
            if source.shape[1] != len(self.fields):
                raise ValueError(
                    f"X has {source.shape[1]} features, but fgb is expecting {len(self.fields)} "
                    "features as input."
                )
        elif source.names != self.names:
            position = {name: k for k, name in enumerate(source.names)}
            if absent := [name for name in self.names if name not in position]:
                raise ValueError(f"X lacks columns that the model was trained on: {absent}.")
            return Source(source.data[:, [position[name] for name in self.names]], self.names)
        return source


def _infer_field(column: Column, name: str) -> Field:
    if isinstance(column, Numbers):
        return Field(is_time=column.is_time)
    counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:].tolist()
    if not column.declared:
        _refuse_numbers_as_text(column.levels, sum(counts), name)
    # The order depends on the values alone, so every library and row order gives the same model.
    seen = [(level, n) for level, n in zip(column.levels, counts, strict=True) if n]
    seen.sort(key=lambda pair: (-pair[1], str(pair[0])))
    return Field(tuple(level for level, _ in seen if level is not None))


def _refuse_numbers_as_text(levels: list[Hashable], n_rows: int, name: str) -> None:
    """Plain digits that repeat may be codes, such as postcodes. Many decimals or dates are not."""
    sample = [str(level) for level in levels[:: max(len(levels) // 200, 1)]]
    numeric = [text for text in sample if _NUMBER_OR_DATE.fullmatch(text)]
    if len(levels) <= 20 or len(numeric) < 0.9 * len(sample):
        return
    are_codes = sum(text.isdigit() for text in numeric) > len(numeric) / 2
    if len(levels) > 0.8 * n_rows or (len(levels) > 255 and not are_codes):
        raise ValueError(
            f"The {name} is text with {len(levels)} distinct values that look like numbers or "
            f"dates, such as {numeric[0]!r}. Convert it to a numeric or date type; or, if the "
            "values are labels, to a categorical type."
        )


def _read_field(field: Field, column: Column, name: str) -> Array:
    if field.categories:
        return _match_categories(field.categories, column, name)
    if isinstance(column, Levels):
        if text := [level for level in column.levels if isinstance(level, str | bytes)]:
            raise ValueError(
                f"The {name} was numeric in training but now holds text, such as {text[0]!r}. "
                "Convert it to numbers."
            )
        column = as_numbers(column)
    if column.is_time != field.is_time and not np.isnan(column.values).all():
        kinds = ["plain numbers", "dates or durations"]
        raise ValueError(
            f"The {name} held {kinds[field.is_time]} in training but now holds "
            f"{kinds[column.is_time]}. Convert it."
        )
    return column.values


def _match_categories(categories: tuple[Hashable, ...], column: Column, name: str) -> Array:
    """Each row's position in `categories`; NaN for a missing value or an unseen category."""
    if isinstance(column, Numbers):
        levels, codes = np.unique(column.values, return_inverse=True)
        column = Levels(codes, levels.tolist())
    position = {category: k for k, category in enumerate(categories)}
    kinds = {isinstance(category, str) for category in categories}
    for level in column.levels:
        if isinstance(level, str) not in kinds and level is not None and level == level:
            raise ValueError(
                f"The {name} had categories such as {categories[0]!r} in training but now holds "
                f"{level!r}, which is of another type. Convert it."
            )
    return np.array([*(position.get(level, np.nan) for level in column.levels), np.nan])[
        column.codes
    ]
