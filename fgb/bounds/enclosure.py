"""What the interpreter asks of an algebra, and the linear operations that all of them share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import jax.numpy as jnp
from jax import Array

from fgb.bounds.atoms import Atom
from fgb.bounds.intervals import ZERO, Interval, endwise, hull, where
from fgb.bounds.softmax import Axes
from fgb.bounds.stairs import Stairs


@dataclass(frozen=True)
class Enclosure(ABC):
    """Intervals that hold a quantity, and how it changes, as the score moves.

    Every field is an interval and is linear in the quantity. Booleans and integers are enclosed
    as the real numbers that they equal, so a condition is a quantity that is zero or one.
    """

    value: Interval

    @classmethod
    @abstractmethod
    def constant(cls, value: Interval) -> Self:
        """A quantity that does not depend on the score."""

    @abstractmethod
    def __mul__(self, other: Self) -> Self: ...

    @abstractmethod
    def apply(self, atom: Atom) -> Self: ...

    @abstractmethod
    def climb(self, stairs: Stairs) -> Self: ...

    @abstractmethod
    def select(self, yes: Self, no: Self) -> Self:
        """`where(self, yes, no)`, without assuming that the branches meet."""

    @abstractmethod
    def maximum(self, other: Self) -> Self: ...

    @abstractmethod
    def largest(self, axes: Axes) -> Self:
        """The maximum over `axes`, which are kept with length one."""

    @abstractmethod
    def logsumexp(self, axes: Axes) -> Self:
        """`logsumexp` over `axes`, which are kept with length one."""

    @abstractmethod
    def provided(self, condition: Array) -> Self:
        """This enclosure where `condition` holds, and no claim elsewhere."""

    @abstractmethod
    def stop_gradient(self) -> Self: ...

    @abstractmethod
    def valued(self, formula: Callable[..., Interval], *operands: Self) -> Self:
        """The same quantity, with its value taken from a better formula in `operands`."""

    @property
    def parts(self) -> tuple[Interval, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def map(self, function: Callable[..., Interval], *others: Self) -> Self:
        """Apply `function` to each part, along with the matching parts of `others`."""
        return type(self)(*map(function, self.parts, *(other.parts for other in others)))

    def __neg__(self) -> Self:
        return self.map(Interval.__neg__)

    def __add__(self, other: Self) -> Self:
        return self.map(Interval.__add__, other)

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def linear(self, function: Callable[..., Array], others: Sequence[Self] = ()) -> Self:
        """Apply a linear map with no negative coefficient, such as a sum or an indexing."""

        def image(*parts: Interval) -> Interval:
            return ZERO if all(part is ZERO for part in parts) else endwise(function, *parts)

        return self.map(image, *others)

    def either(self, yes: Interval, no: Interval) -> Interval:
        """What `where(self, yes, no)` can be: one of the two if this condition is settled."""
        unless_true = where(jnp.equal(self.value.high, 0), no, hull(yes, no))
        return where(jnp.equal(self.value.low, 1), yes, unless_true)
