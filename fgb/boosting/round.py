"""One round of boosting. It never branches on a value, so it runs eagerly and under `jit` alike."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fgb.arrays import Array
from fgb.boosting.metric import Metric, adapt, linearise
from fgb.learners import Direction, Learner, Partition
from fgb.losses.objective import Objective, Point
from fgb.model.additive import Term
from fgb.rows import Rows
from fgb.steps import Line, StepRule
from fgb.steps.certificate import Certificate
from fgb.steps.proof import Kind, Proof, no_step, prove_together


@dataclass(frozen=True)
class Method:
    """The choices that shape a round's code."""

    learner: Learner
    rule: StepRule


class HeldOut(NamedTuple):
    objective: Objective
    features: Any  # from the learner's encoder


class Problem(NamedTuple):
    """What stays the same from round to round."""

    objective: Objective
    features: Any  # prepared by the learner
    held_out: HeldOut | None


class Carry(NamedTuple):
    """What the next round needs."""

    point: Point
    metric: Metric
    held_out_scores: Array | None


class Outcome(NamedTuple):
    term: Term
    certificate: Certificate
    risk: Array  # after the round
    validation: Array  # the held-out risk after the round; NaN if there are no such rows


def boost_round(
    method: Method, rows: Rows, problem: Problem, carry: Carry, rate: Array, seed: Array
) -> tuple[Carry, Outcome]:
    """Fit the residuals, search, prove, apply. This uses up `carry`'s residuals and weights."""
    objective, point = problem.objective, carry.point

    direction = method.learner.fit(problem.features, point.residual, point.weight, seed)
    line = _line(rows, objective, point, direction)
    step = method.rule(line, rate)
    if isinstance(direction, Partition) and direction.project is not None:
        steps = direction.project(step.proof.steps, line.stiffness + line.penalty)
        step = step._replace(proof=prove_together(line, steps, step.proof.kind))
    metric = adapt(carry.metric, line)

    def apply(proof: Proof) -> tuple[Proof, Point, Metric]:
        scores, spent = rows.add(point.scores, line.moves(proof.steps)), point[:2]
        moved, new_metric = linearise(rows, objective, metric, scores, spent)
        # The same scores must report the same risk, even if it was summed in another order.
        risk = rows.xp.where(proof.steps.any(), moved.risk, point.risk)
        return proof, moved._replace(risk=risk), new_metric

    taken = apply(step.proof)
    # A proof is about real numbers. Where the computed loss is only rounding noise, it may rise.
    is_kept = (taken[1].risk <= point.risk) | (step.proof.kind == Kind.NONE.value)
    proof, point, metric = rows.cond(is_kept, lambda: taken, lambda: apply(no_step(line)))

    term = Term(direction.predictor, proof.steps, line.sq_norm)
    held_out_scores, validation = None, rows.xp.nan
    if problem.held_out is not None:
        held_out_scores = carry.held_out_scores + rows.cond(
            proof.steps.any(),
            lambda: rows.xp.asarray(term(problem.held_out.features)),  # type: ignore[union-attr]
            lambda: rows.xp.zeros_like(carry.held_out_scores),
        )
        validation = problem.held_out.objective.risk(rows, held_out_scores)
    certificate = Certificate.of(line, proof, step.multiplier)
    return Carry(point, metric, held_out_scores), Outcome(term, certificate, point.risk, validation)


def _line(rows: Rows, objective: Objective, point: Point, direction: Direction) -> Line:
    if isinstance(direction, Partition):
        leaf, n_leaves, l2 = direction[1:4]
        return Line.through_leaves(rows, objective, point, rows.xp.asarray(leaf), n_leaves, l2)
    return Line.along(rows, objective, point, rows.xp.asarray(direction.values, float))
