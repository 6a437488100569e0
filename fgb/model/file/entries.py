"""Take values out of a document that nobody vouches for. Each comes out checked, or not at all."""

import math
import re
import sys
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from fgb.arrays import Array, Floats
from fgb.data.literals import from_literal

_TYPE = re.compile(r"\|[biu]1|<[iuf][248]|<U[1-9][0-9]{0,5}")
_MOST_DIMENSIONS = 8

Result = TypeVar("Result")
Shape = tuple[int | None, ...]  # `None` is any length


@dataclass
class _Arrays:
    content: bytes | bytearray
    n_unread: int  # Without this count, a short document could ask for one long array many times.


@dataclass(slots=True)
class Entry:
    """A JSON value, and its place in the document."""

    value: Any
    place: str
    arrays: _Arrays

    @classmethod
    def root(cls, document: Any, arrays: bytes | bytearray) -> Self:
        return cls(document, "", _Arrays(arrays, len(arrays)))

    def require(self, condition: Any, promise: str) -> None:
        if not condition:
            raise ValueError(f"`{self.place.lstrip('.') or 'the document'}` must {promise}")

    def __getitem__(self, key: str) -> "Entry":
        """A member of an object. One that is absent is null."""
        return Entry(self._as(dict, "an object").get(key), f"{self.place}.{key}", self.arrays)

    def optional(self, read: Callable[["Entry"], Result]) -> Result | None:
        return None if self.value is None else read(self)

    def items(self, most: float = math.inf) -> list["Entry"]:
        values = self._as(list, "a list")
        self.require(len(values) <= most, f"have at most {most:,} items, not {len(values):,}")
        return [Entry(value, f"{self.place}[{k}]", self.arrays) for k, value in enumerate(values)]

    def members(self) -> dict[str, "Entry"]:
        return {key: self[key] for key in self._as(dict, "an object")}

    def flag(self) -> bool:
        return self._as(bool, "true or false")

    def text(self) -> str:
        return self._as(str, "a string")

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def choice(self, options: Collection[str]) -> str:
        self.require(self.text() in options, f"be one of {list(options)}, not {self.value!r:.80}")
        return self.value

    def integer(self, low: int = 0, high: int = sys.maxsize) -> int:
        self.require(low <= self._as(int, "an integer") <= high, f"be from {low} to {high}")
        return self.value

    def literal(self) -> Any:
        return from_literal(self.value)

    def labels(self) -> tuple[Hashable, ...]:
        """Distinct values, such as names or categories."""
        labels = tuple(from_literal(self._as(list, "a list")))
        try:
            are_distinct = len(set(labels)) == len(labels)
        except TypeError:
            are_distinct = False
        self.require(are_distinct, "hold distinct values that can be hashed")
        return labels

    def number(self) -> float:
        """A finite one, stored as an array with no dimensions."""
        return float(self.floats(()))

    def floats(self, shape: Shape | None = None) -> Floats:
        """Finite ones."""
        array = self.array("<f8", shape)
        self.require(np.isfinite(array).all(), "be finite")
        return array

    def indices(self, shape: Shape, stop: int | Array) -> Array:
        """Each from 0 to one less than `stop`."""
        array = self.array("<i4", shape)
        self.require(((array >= 0) & (array < stop)).all(), "hold no index that is out of range")
        return array

    def array(self, dtype: str | None = None, shape: Shape | None = None) -> Array:
        """A copy of the array that this entry refers to."""
        found = self["type"].text()
        is_known = found == dtype if dtype else _TYPE.fullmatch(found)
        self.require(is_known, f"be an array of {dtype or 'numbers or text'}, not {found!r:.80}")
        lengths = tuple(n.integer() for n in self["shape"].items(_MOST_DIMENSIONS))
        if shape is not None and shape != lengths:
            fits = len(shape) == len(lengths) and all(
                wanted in (None, n) for wanted, n in zip(shape, lengths, strict=True)
            )
            self.require(fits, f"have the shape {shape}, not {lengths}")
        stored, count = np.dtype(found), math.prod(lengths)
        size = count * stored.itemsize
        self.require(size <= self.arrays.n_unread, "fit in the file, beside its other arrays")
        self.arrays.n_unread -= size
        offset = self["offset"].integer(0, len(self.arrays.content) - size)
        array = np.frombuffer(self.arrays.content, stored, count, offset)
        if stored.kind == "U":
            self.require(array.view("<u4").max(initial=0) <= sys.maxunicode, "be Unicode")
        return array.astype(stored.newbyteorder("=")).reshape(lengths)

    def _as(self, kind: type, name: str) -> Any:
        if type(self.value) is not kind:
            self.require(False, f"be {name}, not {self.value!r:.80}")
        return self.value
