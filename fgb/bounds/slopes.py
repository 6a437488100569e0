"""The algebra behind `change_bound`: intervals for a quantity and for its chords from the start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
from jax import Array

from fgb.bounds import softmax
from fgb.bounds.atoms import Atom
from fgb.bounds.enclosure import Enclosure
from fgb.bounds.intervals import ZERO, Interval, endwise, hull, meet, span, where
from fgb.bounds.softmax import Axes
from fgb.bounds.stairs import Stairs


@final
@dataclass(frozen=True)
class Slope(Enclosure):
    """For every t in [0, 1], u(t) lies in `value` and u(t) - u(0) lies in t * `chord`.

    `start` is the single point u(0). Nothing here needs u to be smooth or even continuous.
    """

    start: Interval
    chord: Interval

    @classmethod
    def constant(cls, value: Interval) -> Slope:
        return Slope(value, value, ZERO)

    def __mul__(self, other: Slope) -> Slope:
        # a(t) b(t) - a(0) b(0) splits in two ways, and either can be much the tighter.
        chord = self.start * other.chord + self.chord * other.value
        if self.chord is not ZERO and other.chord is not ZERO:
            chord = meet(chord, other.start * self.chord + other.chord * self.value)
        return Slope(self.value * other.value, self.start * other.start, chord)

    def apply(self, atom: Atom) -> Slope:
        # By the mean value theorem, a chord of the atom equals its derivative somewhere between.
        gain = atom.chord(self.start, self.value) if atom.chord else atom.derivatives(self.value)[0]
        path = Slope(atom.value.over(self.value), atom.value.over(self.start), gain * self.chord)
        return path.provided(atom.domain(self.value))

    def climb(self, stairs: Stairs) -> Slope:
        value, start = self.value.map(stairs.at), self.start.map(stairs.at)
        if self.chord is ZERO:
            return Slope(value, start, ZERO)
        # No jump comes before t = clearance / speed, which bounds 1 / t for the chords.
        clearance = stairs.clearance(self.start.low)
        falling, rising = (
            jnp.maximum(jnp.where(speed <= 0, 0.0, speed / clearance), 1.0)
            for speed in (-self.chord.low, self.chord.high)
        )
        jump = value - start
        return Slope(value, start, Interval(_times(jump.low, falling), _times(jump.high, rising)))

    def select(self, yes: Slope, no: Slope) -> Slope:
        began_true = jnp.equal(self.start.low, 1)
        own = yes.map(lambda a, b: where(began_true, a, b), no)
        known = ~jnp.isnan(self.start.low)
        if self.chord is ZERO:
            return own.provided(known)
        other = no.map(lambda a, b: where(began_true, a, b), yes)
        # At a time t when the other branch is taken, the chord is its own plus gap / t. The
        # condition has then moved by one, so 1 / t is at most the size of the condition's chord.
        gap = (other.start - own.start).low
        switched = other.chord + span(gap, _times(gap, abs(self.chord).high))
        settled = self.value.low == self.value.high
        chord = where(settled, own.chord, hull(own.chord, switched))
        return Slope(self.either(yes.value, no.value), own.start.provided(known), chord)

    def maximum(self, other: Slope) -> Slope:
        value = endwise(jnp.maximum, self.value, other.value)
        start = endwise(jnp.maximum, self.start, other.start)
        if self.chord is ZERO and other.chord is ZERO:
            return Slope(value, start, ZERO)
        return Slope(value, start, endwise(jnp.maximum, self._chase(start), other._chase(start)))

    def largest(self, axes: Axes) -> Slope:
        def top(end: Array) -> Array:
            return jnp.max(end, axes, keepdims=True)

        start = self.start.map(top)
        return Slope(self.value.map(top), start, self._chase(start).map(top))

    def logsumexp(self, axes: Axes) -> Slope:
        def total(end: Array) -> Array:
            return jax.nn.logsumexp(end, axes, keepdims=True)

        chord = softmax.mean(softmax.weights(self.value, axes), self.chord, axes)
        return Slope(self.value.map(total), self.start.map(total), chord)

    def provided(self, condition: Array) -> Slope:
        chord = ZERO if self.chord is ZERO else self.chord.provided(condition)
        return Slope(self.value.provided(condition), self.start, chord)

    def stop_gradient(self) -> Slope:
        return self

    def valued(self, formula: Callable[..., Interval], *operands: Slope) -> Slope:
        value = formula(*(operand.value for operand in operands))
        return Slope(value, formula(*(operand.start for operand in operands)), self.chord)

    def _chase(self, lead: Interval) -> Interval:
        """Enclose (u(t) - lead) / t, given that `lead` is at least u(0)."""
        deficit = (self.start - lead).low
        return Interval(jnp.where(deficit < 0, -jnp.inf, self.chord.low), deficit + self.chord.high)


def _times(jump: Array, rate: Array) -> Array:
    """A product in which a jump of zero stays zero however early it comes."""
    return jnp.where(jump == 0, 0.0, jump * rate)
