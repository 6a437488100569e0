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
    as_text,
    checked_start,
    contradicts_values,
    require_both_classes_matter,
    require_domain,
    unsupported_operation,
)
from fgb.losses.curvature import FEW_OUTPUTS
from fgb.losses.definition import LossLike
from fgb.losses.objective import Objective, enclose_hessian
from fgb.losses.tracing import TracedLoss, trace
from fgb.rows import HostRows, Row

_ROWS = HostRows()
_MOST_ROWS_OF_A_GROUP = 32


@dataclass(frozen=True, repr=False)
class LossReport:
    """What `check_loss` saw, at a sample of the labels and scores around the start value."""

    problems: tuple[str, ...]  # each keeps the loss from training
    notes: tuple[str, ...] = ()
    start: Array | None = None  # a number, or one an output
    has_kinks: bool = False  # the slope or the value jumps
    has_negative_curvature: bool = False
    proof: str | None = None  # the weakest that rounds will usually need

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        lines = [f"Problem: {problem}" for problem in self.problems] or [
            f"The loss can be trained from the score {as_text(self.start)}. "
            f'Expect "{self.proof}" proofs.'
        ]
        return "\n".join([*lines, *self.notes])


def check_loss(loss: LossLike, y: Any) -> LossReport:
    """Report what is wrong with a loss on the labels `y`, or what to expect from it.

    A classifier's loss is checked with labels 0 and 1. Finding no kink or negative curvature does
    not show that there is none: only the proofs made during training are bounds.
    """
    try:
        loss = as_loss(loss)
    except TypeError as error:
        return LossReport((str(error),))
    labels, layout = read_labels(y, loss.roles)
    if not len(labels):
        raise ValueError("y has no rows.")
    with float64():
        try:
            objective = Objective.of(trace(loss, layout), labels, None)
            require_domain(objective.loss, labels)
            is_plain = objective.loss.convention.is_scalar and labels.ndim == 1
            if is_plain and np.array_equal(np.unique(labels), [0, 1]):
                require_both_classes_matter(objective.loss, _ROWS)
            objective, start = checked_start(objective, _ROWS)
        except (TypeError, ValueError) as error:
            return LossReport((str(error),))
        return _describe(objective.sample(16), start)


def _describe(sample: Objective, start: Array) -> LossReport:
    findings = [_examine(*view) for view in _scalar_views(sample, start)]
    is_contradicted, has_negative_curvature, has_kinks, has_branches = map(
        any, zip(*findings, strict=True)
    )
    if is_contradicted:
        return LossReport((WRONG_GRADIENT,))
    notes, proof = [], "enclosure" if has_branches else "lipschitz"
    if has_negative_curvature:
        notes.append("The curvature is negative in places: the loss is not convex in the score.")
    if has_kinks:
        notes.append("The loss has kinks or jumps, across which no Lipschitz constant exists.")
    if operation := unsupported_operation(sample.loss):
        proof = "evaluation"
        notes.append(f"No bound is known for the operation `{operation}`.")
    elif has_branches and not has_kinks:
        notes.append("The Hessian cannot be bounded across a branch or a custom derivative rule.")
    return LossReport((), tuple(notes), start, has_kinks, has_negative_curvature, proof)


def _scalar_views(sample: Objective, start: Array) -> list[tuple[TracedLoss, Floats, float, float]]:
    """Losses of one number, each with its labels, its start and a scale for it besides 1."""
    loss, labels, shape = sample.loss, sample.labels, sample.loss.convention.shape
    spread = np.ptp(np.nan_to_num(labels, posinf=0, neginf=0)) or 1.0
    if sample.groups is not None:
        group = sample.groups.batches[0].labels[:1, :_MOST_ROWS_OF_A_GROUP]
        wiggle = np.random.default_rng(0).normal(size=(2, group.shape[1], *shape))
        return [(loss.along(start + 0.1 * wiggle[0], wiggle[1]), group, 0.0, 1.0)]
    if not shape:
        return [(loss, labels, start, spread)]
    # Only an output that starts far from zero is taken to be on the labels' scale.
    return [
        (loss.along(start, axis), labels, 0.0, spread if abs(start @ axis) > 30 else 1.0)
        for axis in np.eye(shape[0])[:FEW_OUTPUTS]
    ]


def _examine(loss: TracedLoss, labels: Floats, start: float, scale: float) -> tuple[bool, ...]:
    """Whether the gradient is wrong, and whether there is negative curvature, a kink, a branch."""
    # Cells that tile the scores around the start, on the labels' scale and on a link's.
    ends = start + np.unique(np.outer([1.0, scale], np.linspace(-3.01, 3.03, 49)))
    y = np.concatenate([labels] * (len(ends) - 1))
    low, high = np.repeat(ends[:-1], len(labels)), np.repeat(ends[1:], len(labels))
    value, slope, hessian, is_smooth = _ROWS.map(_probe, loss, y, low, high).kept
    is_concave = bool((hessian * (high - low) < -1e-6 * np.abs(slope) - 1e-12).any())
    # Huge values are on their way to overflow, which is no feature of the loss's shape.
    rough = ~is_smooth & (np.abs(value) < 1e100) & np.isfinite(slope)
    branches = _inspect(loss, y[rough], low[rough], high[rough])
    return contradicts_values(loss, _ROWS, y, low), is_concave, *branches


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
