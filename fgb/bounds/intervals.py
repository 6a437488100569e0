"""Interval arithmetic on arrays.

An end that is NaN is unknown, and every operation passes that on. Rounding is to nearest, as
XLA has no other mode. Two facts are tracked while tracing so that they cost nothing at run time:
an interval that is `ZERO`, and one whose ends are the same object.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

EPSILON = 2.0**-52


class Interval(NamedTuple):
    """The numbers from `low` to `high`, both included, entry by entry."""

    low: Any
    high: Any

    @property
    def is_point(self) -> bool:
        """Whether the ends are known to be equal while tracing."""
        return self.low is self.high

    def map(self, increasing: Callable[[Any], ArrayLike]) -> Interval:
        """The image under a function that never decreases in any entry."""
        low = increasing(self.low)
        return Interval(low, low if self.is_point else increasing(self.high))

    def __neg__(self) -> Interval:
        if self is ZERO:
            return ZERO
        return point(-self.low) if self.is_point else Interval(-self.high, -self.low)

    def __add__(self, other: Interval) -> Interval:  # type: ignore[override]
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return endwise(lambda a, b: a + b, self, other)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:  # type: ignore[override]
        if self is ZERO or other is ZERO:
            return ZERO
        for factor, rest in ((self, other), (other, self)):
            if factor.is_point and isinstance(factor.low, float):
                return rest.scaled(factor.low)
        return span(*(a * b for a in _ends(self) for b in _ends(other)))

    def __truediv__(self, other: Interval) -> Interval:
        quotient = span(*(jnp.divide(a, b) for a in _ends(self) for b in _ends(other)))
        return quotient.provided(other.excludes_zero())

    def __pow__(self, other: Interval) -> Interval:
        """Powers of a positive base."""
        powers = span(*(jnp.power(a, b) for a in _ends(self) for b in _ends(other)))
        return powers.provided(jnp.greater(self.low, 0.0))

    def __abs__(self) -> Interval:
        if self.is_point:
            return self.map(abs)
        nearest = jnp.maximum(jnp.maximum(self.low, -self.high), 0.0)
        return Interval(nearest, jnp.maximum(-self.low, self.high))

    def scaled(self, factor: float) -> Interval:
        """The product with a number whose sign is known while tracing."""
        if self is ZERO:
            return ZERO
        return (self if factor >= 0 else -self).map(lambda end: abs(factor) * end)

    def squared(self) -> Interval:
        return ZERO if self is ZERO else abs(self).map(lambda end: end * end)

    def excludes_zero(self) -> Array:
        return jnp.greater(self.low, 0.0) | jnp.less(self.high, 0.0)

    def is_finite(self) -> Array:
        return jnp.isfinite(self.low) & jnp.isfinite(self.high)

    def provided(self, condition: ArrayLike) -> Interval:
        """This interval where `condition` holds, and an unknown one elsewhere."""
        return where(condition, self, UNKNOWN)


def point(value: ArrayLike) -> Interval:
    return Interval(value, value)


ZERO = point(0.0)
UNKNOWN = point(float("nan"))


def endwise(increasing: Callable[..., ArrayLike], *intervals: Interval) -> Interval:
    """The image under a function that never decreases in any of its arguments."""
    low = increasing(*(interval.low for interval in intervals))
    if all(interval.is_point for interval in intervals):
        return point(low)
    return Interval(low, increasing(*(interval.high for interval in intervals)))


def span(*values: ArrayLike) -> Interval:
    """The smallest interval that holds all the values."""
    return Interval(reduce(jnp.minimum, values), reduce(jnp.maximum, values))


def hull(a: Interval, b: Interval) -> Interval:
    """The smallest interval that holds both."""
    return a if a is b else Interval(jnp.minimum(a.low, b.low), jnp.maximum(a.high, b.high))


def meet(a: Interval, b: Interval) -> Interval:
    """The tighter ends of two intervals that hold the same quantity."""
    return Interval(jnp.fmax(a.low, b.low), jnp.fmin(a.high, b.high))


def where(condition: ArrayLike, yes: Interval, no: Interval) -> Interval:
    return yes if yes is no else endwise(lambda a, b: jnp.where(condition, a, b), yes, no)


def _ends(interval: Interval) -> tuple[Any, ...]:
    return (interval.low,) if interval.is_point else interval
