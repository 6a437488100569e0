"""The algebra behind `hessian_range`: intervals for a quantity and its first two derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from fgb.bounds import softmax
from fgb.bounds.atoms import Atom
from fgb.bounds.enclosure import Enclosure
from fgb.bounds.intervals import UNKNOWN, ZERO, Interval, endwise, where
from fgb.bounds.softmax import Axes
from fgb.bounds.stairs import POSITIVE, Stairs


@final
@dataclass(frozen=True)
class Jet(Enclosure):
    """Ranges of u, u' and u'' over a box of scores, with derivatives along one direction.

    The derivatives are unknown unless u is smooth on the whole box. They are `ZERO` for a
    quantity that depends on the label alone, whatever is known of its value.
    """

    first: Interval
    second: Interval

    @classmethod
    def constant(cls, value: Interval) -> Jet:
        return Jet(value, ZERO, ZERO)

    def __mul__(self, other: Jet) -> Jet:
        cross = (self.first * other.first).scaled(2.0)
        return Jet(
            self.value * other.value,
            self.first * other.value + self.value * other.first,
            self.second * other.value + cross + self.value * other.second,
        )

    def apply(self, atom: Atom) -> Jet:
        slope, bend = atom.derivatives(self.value)
        second = slope * self.second + bend * self.first.squared()
        jet = Jet(atom.value.over(self.value), slope * self.first, second)
        return jet.provided(atom.domain(self.value))

    def climb(self, stairs: Stairs) -> Jet:
        level = self.value.map(stairs.at)
        clear = (stairs.clearance(self.value.low) > 0) & (stairs.clearance(self.value.high) > 0)
        flat = self._flat_where(clear & (level.low == level.high))
        return Jet(level, flat, flat)

    def select(self, yes: Jet, no: Jet) -> Jet:
        # A condition's own derivative is zero where it is settled and unknown where it may switch.
        chosen = yes.map(self.either, no)
        return Jet(chosen.value, chosen.first + self.first, chosen.second + self.first)

    def maximum(self, other: Jet) -> Jet:
        chosen = (self - other).climb(POSITIVE).select(self, other)
        return replace(chosen, value=endwise(jnp.maximum, self.value, other.value))

    def largest(self, axes: Axes) -> Jet:
        value = self.value.map(lambda end: jnp.max(end, axes, keepdims=True))
        contender = self.value.high >= value.low
        flat = self._flat_where(jnp.sum(contender, axes, keepdims=True) == 1)

        def of_winner(part: Interval) -> Interval:
            kept = where(contender, part, ZERO)
            return flat if part is ZERO else flat + kept.map(lambda e: e.sum(axes, keepdims=True))

        return Jet(value, of_winner(self.first), of_winner(self.second))

    def logsumexp(self, axes: Axes) -> Jet:
        weight = softmax.weights(self.value, axes)
        if self.first.is_point and self.first is not ZERO:
            spread = softmax.variance_of_point(self.value, self.first.low, axes)
        else:
            spread = softmax.variance(weight, self.first, axes)
        return Jet(
            self.value.map(lambda end: jax.nn.logsumexp(end, axes, keepdims=True)),
            softmax.mean(weight, self.first, axes),
            softmax.mean(weight, self.second, axes) + spread,
        )

    def provided(self, condition: Array) -> Jet:
        flat = self._flat_where(condition)
        return Jet(self.value.provided(condition), self.first + flat, self.second + flat)

    def stop_gradient(self) -> Jet:
        """No claim on the derivatives, because `jax.grad` no longer reports the true ones."""
        return self if self.first is ZERO else Jet(self.value, UNKNOWN, UNKNOWN)

    def valued(self, formula: Callable[..., Interval], *operands: Jet) -> Jet:
        return replace(self, value=formula(*(operand.value for operand in operands)))

    def _flat_where(self, settled: Array) -> Interval:
        """A derivative of zero, unknown where not `settled` if this depends on the score."""
        return ZERO if self.first is ZERO else ZERO.provided(settled)
