"""The step rules. Each chooses steps along a `Line`, shrinks them, and proves what it can."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from fgb.arrays import Array
from fgb.steps.line import Line, Survey
from fgb.steps.proof import Proof, by_theorem, no_step, prove, unproved
from fgb.steps.search import search


class Step(NamedTuple):
    proof: Proof  # holds the steps to take, one a leaf
    multiplier: Array  # the factor that they have in common, reported as the round's `step`


@runtime_checkable
class StepRule(Protocol):
    def __call__(self, line: Line, learning_rate: Array) -> Step:
        """Choose each leaf's step, and say what is proved about them."""


@dataclass(frozen=True)
class Certified:
    """Search each leaf's unshrunk step, shrink it by the learning rate, and prove it.

    A Newton or secant step is kept unless it overshoots or is timid, so on benign losses this is
    Newton boosting. A plain gradient step, which has no scale of its own, only starts a search for
    the leaf's minimum.
    """

    def __call__(self, line: Line, learning_rate: Array) -> Step:
        rows, xp = line.rows, line.rows.xp
        proposal = _downhill(line)
        # Shrinkage forgives some overshoot, so the Hessian need only hold a few shrunk steps far.
        pending, reach = proposal != 0, xp.minimum(3.0, 1 / learning_rate)
        survey = line.survey(learning_rate * proposal, pending, reach)
        is_gradient = line.point.is_first_order
        if not is_gradient:
            pending = pending & (
                line.is_held_back | ~(survey.looks_quadratic | line.point.is_smoothed)
            )

        def searched() -> tuple[Array, Survey]:
            factor, _ = search(
                rows,
                lambda factor, wanted: line.evaluate(factor * proposal, wanted),
                proposal * line.slope,
                pending,
                tolerance=0.2 if is_gradient else None,
                rounding=line.point.rounding / len(proposal),
            )
            if is_gradient:  # The search has undone the learner's ridge.
                factor = factor * line.stiffness / (line.stiffness + line.penalty)
            steps = xp.where(pending, factor * proposal, proposal)
            again = line.survey(learning_rate * steps, pending)
            return steps, Survey._make(
                xp.where(pending, *both) for both in zip(again, survey, strict=True)
            )

        steps, survey = rows.cond(pending.any(), searched, lambda: (proposal, survey))
        return Step(prove(line, learning_rate * steps, survey), learning_rate)


@dataclass(frozen=True)
class LineSearch:
    """Classic gradient boosting: minimise the risk along the whole direction, then shrink."""

    def __call__(self, line: Line, learning_rate: Array) -> Step:
        xp, proposal = line.rows.xp, _downhill(line)
        moves, slope = proposal != 0, _total(line, proposal, proposal * line.slope)

        def evaluate(factor: Array, _: Array) -> tuple[Array, Array]:
            change, slope = line.evaluate(factor * proposal, moves)
            return _total(line, proposal, change), _total(line, proposal, slope)

        (factor,), _ = search(
            line.rows, evaluate, slope, slope < 0, tolerance=1e-6, rounding=line.point.rounding
        )
        steps = xp.where(moves, factor * proposal, 0.0)
        return Step(prove(line, learning_rate * steps), learning_rate * factor)


@dataclass(frozen=True)
class DescentLemma:
    """The step `<r, h> / (L <h, h>)` that minimises the theorem's bound, shrunk.

    `L` bounds the Hessian on the whole segment that is taken. Where no `L` exists, as at a kink,
    or the Hessian is zero, there is no such step.
    """

    def __call__(self, line: Line, learning_rate: Array) -> Step:
        rows, xp, proposal = line.rows, line.rows.xp, _downhill(line)
        moves = proposal != 0
        (alignment,) = _total(line, proposal, -proposal * line.slope)
        (sq_norm,) = _total(line, proposal, proposal * proposal * line.sq_norm)

        def enclose_up_to(reach: Array, n_passes: Array) -> _Segment:
            curvature, lipschitz = line.row_lipschitz(reach * proposal, moves)
            largest = xp.where(moves, lipschitz, 0.0).max()
            step = learning_rate * alignment / (largest * sq_norm)
            return _Segment(reach, step, curvature, lipschitz, n_passes + 1)

        def is_unsettled(segment: _Segment) -> Array:
            fits = (segment.step <= segment.reach) & (segment.step >= 0.7 * segment.reach)
            return ~fits & (segment.n_passes < 30) & (alignment > 0)

        def adjust(segment: _Segment) -> _Segment:
            # The geometric mean settles where a plain iteration would swing back and forth.
            aim = 1.1 * xp.sqrt(segment.reach * segment.step)
            reach = xp.clip(aim, segment.reach / 10, segment.reach * 10)
            return enclose_up_to(reach, segment.n_passes)

        first = enclose_up_to(xp.asarray(1.1 * learning_rate, float), xp.zeros((), int))
        segment = rows.while_loop(is_unsettled, adjust, first)
        step = xp.where(segment.step <= segment.reach, segment.step, 0.0)
        proof = by_theorem(line, step * proposal, segment.curvature, segment.lipschitz)
        descends = proof.change.sum() < -line.point.rounding
        proof = rows.cond(descends, lambda: proof, lambda: no_step(line))
        return Step(proof, step)


class _Segment(NamedTuple):
    reach: Array  # The Hessian is bounded for steps up to here,
    step: Array  # and that bound gives this step.
    curvature: Array
    lipschitz: Array
    n_passes: Array


@dataclass(frozen=True)
class Fixed:
    """The learner's proposal times the learning rate, with no search and no proof. A baseline."""

    def __call__(self, line: Line, learning_rate: Array) -> Step:
        return Step(unproved(line, learning_rate * _downhill(line)), learning_rate)


def _downhill(line: Line) -> Array:
    """The learner's proposal, less the leaves in which it is misaligned or not finite."""
    slope = line.proposal * line.slope
    return line.rows.xp.where((slope < 0) & (slope > -line.rows.xp.inf), line.proposal, 0.0)


def _total(line: Line, steps: Array, by_leaf: Array) -> Array:
    """The sum over the leaves that move, as an array of one entry."""
    return line.rows.xp.where(steps != 0, by_leaf, 0.0).sum(keepdims=True)
