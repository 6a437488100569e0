"""Examine a loss before training with it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats, float64
from fgb.bounds import Interval
from fgb.data import read_labels
from fgb.losses.catalogue import as_loss
from fgb.losses.checks import (
    WRONG_GRADIENT,
    checked_start,
    contradicts_values,
    require_both_classes_matter,
    unsupported_operation,
)
from fgb.losses.definition import LossLike
from fgb.losses.objective import Objective, enclose_hessian
from fgb.losses.tracing import TracedLoss, trace
from fgb.rows import HostRows, Row

_ROWS = HostRows()


@dataclass(frozen=True, repr=False)
class LossReport:
    """What `check_loss` saw, at a sample of the labels and scores around the start value."""

    problems: tuple[str, ...]  # each keeps the loss from training
    notes: tuple[str, ...] = ()
    start: float | None = None
    has_kinks: bool = False  # the slope or the value jumps
    has_negative_curvature: bool = False
    proof: str | None = None  # the weakest that rounds will usually need

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"Problem: {problem}" for problem in self.problems] or [
            f'The loss can be trained from the score {self.start:g}. Expect "{self.proof}" proofs.'
        ]
        return "\n".join([*lines, *self.notes])


def check_loss(loss: LossLike, y: Any) -> LossReport:
    """Report what is wrong with a loss on the labels `y`, or what to expect from it.

    A classifier's loss is checked with labels 0 and 1. Finding no kink or negative curvature does
    not show that there is none: only the proofs made during training are bounds.
    """
    labels = read_labels(y, None, "y")
    if not len(labels):
        raise ValueError("y has no rows.")
    with float64():
        try:
            objective = Objective.of(trace(as_loss(loss)), labels, None)
            if np.array_equal(np.unique(labels), [0, 1]):
                require_both_classes_matter(objective.loss, _ROWS)
            start = checked_start(objective, _ROWS)
        except (TypeError, ValueError) as error:
            return LossReport((str(error),))
        return _describe(objective.sample(16), start)


def _describe(sample: Objective, start: float) -> LossReport:
    loss, notes = sample.loss, []
    # Cells that tile the scores around the start, on the labels' scale and on a link's.
    offsets = np.outer([1.0, np.ptp(sample.labels) or 1.0], np.linspace(-3.01, 3.03, 49))
    ends = start + np.unique(offsets)
    y, low = (grid.flatten() for grid in np.meshgrid(sample.labels, ends[:-1]))
    high = np.repeat(ends[1:], len(sample.labels))
    value, slope, hessian, is_smooth = _ROWS.map(_probe, loss, y, low, high).kept

    if contradicts_values(loss, _ROWS, y, low):
        return LossReport((WRONG_GRADIENT,))
    has_negative_curvature = bool((hessian * (high - low) < -1e-6 * np.abs(slope) - 1e-12).any())
    if has_negative_curvature:
        notes.append("The curvature is negative in places: the loss is not convex in the score.")

    # Huge values are on their way to overflow, which is no feature of the loss's shape.
    rough = ~is_smooth & (np.abs(value) < 1e100) & np.isfinite(slope)
    has_kinks, has_branches = _inspect(loss, y[rough], low[rough], high[rough])
    proof = "enclosure" if has_branches else "lipschitz"
    if has_kinks:
        notes.append("The loss has kinks or jumps, across which no Lipschitz constant exists.")
    if operation := unsupported_operation(loss):
        proof = "evaluation"
        notes.append(f"No bound is known for the operation `{operation}`.")
    elif has_branches and not has_kinks:
        notes.append("The Hessian cannot be bounded across a branch or a custom derivative rule.")
    return LossReport((), tuple(notes), start, has_kinks, has_negative_curvature, proof)


def _inspect(loss: TracedLoss, y: Floats, low: Floats, high: Floats) -> tuple[bool, bool]:
    """Close in on what spoils each cell: whether it is a kink, and whether it is real at all."""
    if not len(y):
        return False, False
    outer_low, outer_high = low, high
    for _ in range(36):
        middle = low + (high - low) * 0.49
        is_smooth = _ROWS.map(_probe, loss, y, low, middle).kept[-1]
        low, high = np.where(is_smooth, middle, low), np.where(is_smooth, high, middle)
    is_real = ~_ROWS.map(_probe, loss, y, low, high).kept[-1]

    margin = high - low
    ends = outer_low, low - margin, high + margin, outer_high
    values, slopes = np.stack([_ROWS.map(_probe, loss, y, z, z).kept[:2] for z in ends], axis=1)
    is_real &= (np.abs(values) < 1e15 * np.abs(values).min(axis=0) + 1e15).all(axis=0)
    jumps = [
        np.abs(f[2] - f[1]) > 1e-4 * np.ptp(f, axis=0) + 1e-9 * np.abs(f[1])
        for f in (values, slopes)
    ]
    return bool((is_real & (jumps[0] | jumps[1])).any()), bool(is_real.any())


def _probe(loss: TracedLoss, y: Array, low: Array, high: Array) -> Row:
    is_smooth = jnp.isfinite(enclose_hessian(loss, y, Interval(low, high)).high)
    return Row(kept=(*loss.taylor(y, low), is_smooth))
