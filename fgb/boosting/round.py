"""One round of boosting. It never branches on a value, so it runs eagerly and under `jit` alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fgb.arrays import Array
from fgb.boosting.learning import Learning, at, learn
from fgb.boosting.metric import Metric, adapt, linearise
from fgb.learners import Choice, Direction, Learner, Partition
from fgb.losses.objective import Objective, Point
from fgb.model.additive import Predictor, Term
from fgb.rows import Rows
from fgb.steps import Leaves, Line, Step, StepRule
from fgb.steps.certificate import Certificate
from fgb.steps.proof import Kind, Proof, no_step, prove_together

_NONE = Kind.NONE.value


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


class Memory(NamedTuple):
    """With the scores, all that a fit needs to go on from a round."""

    metric: Metric
    learning: Learning | None


class Carry(NamedTuple):
    """What the next round needs."""

    point: Point
    memory: Memory
    held_out_scores: Array | None


class Outcome(NamedTuple):
    term: Term
    certificate: Certificate
    risk: Array  # after the round
    validation: Array  # the held-out risk after the round; NaN if there are no such rows
    parameter_proof: Array  # a `Kind`
    memory: Memory  # as it was before the new point steered it
    learner: str = ""  # the one that was chosen, if there was a choice


class _Proposal(NamedTuple):
    predictor: Predictor
    cover: Array | None
    line: Line
    step: Step


def boost_round(
    method: Method, rows: Rows, problem: Problem, carry: Carry, rate: Array, seed: Array
) -> tuple[Carry, Outcome]:
    """Fit the residuals, search, prove, apply. This uses up `carry`'s residuals and weights."""
    point, (metric, learning) = carry.point, carry.memory
    objective = at(problem.objective, learning)

    fitted = method.learner.fit(problem.features, point.residual, point.weight, seed)
    name, (predictor, cover, line, step) = _best(
        fitted, lambda direction: _propose(method.rule, rows, objective, point, direction, rate)
    )
    metric = adapt(metric, line)

    def apply(proof: Proof, may_learn: bool) -> tuple[Proof, Array, Memory, Point, Metric]:
        scores, learnt, kind = rows.add(point.scores, line.moves(proof.steps)), learning, _NONE
        if learning is not None and may_learn:
            learnt, kind = learn(rows, objective, scores, learning, point.rounding)
        moved, steered = linearise(rows, at(objective, learnt), metric, scores, point[:2])
        # The same scores must report the same risk, even if it was summed in another order.
        risk = rows.xp.where(proof.steps.any() | (kind != _NONE), moved.risk, point.risk)
        return proof, kind, Memory(metric, learnt), moved._replace(risk=risk), steered

    taken = apply(step.proof, True)
    # A proof is about real numbers. Where the computed loss is only rounding noise, it may rise.
    is_kept = (taken[3].risk <= point.risk) | (step.proof.kind == _NONE)
    taken = rows.cond(is_kept, lambda: taken, lambda: apply(no_step(line), False))
    proof, parameter_proof, memory, point, metric = taken

    parameters = at(objective, memory.learning).loss.parameters(rows.xp) or None
    term = Term(predictor, line.values(proof.steps), cover, parameters)
    held_out_scores, validation = None, rows.xp.nan
    if (held_out := problem.held_out) is not None:
        held_out_scores = rows.cond(
            proof.steps.any(),
            lambda: add_term(rows, carry.held_out_scores, term, held_out.features),
            lambda: carry.held_out_scores,
        )
        validation = at(held_out.objective, memory.learning).risk(rows, held_out_scores)
    certificate = Certificate.of(line, proof, step.multiplier)
    outcome = Outcome(term, certificate, point.risk, validation, parameter_proof, memory, name)
    return Carry(point, memory._replace(metric=metric), held_out_scores), outcome


def _propose(
    rule: StepRule, rows: Rows, objective: Objective, point: Point, given: Direction, rate: Array
) -> _Proposal:
    xp = rows.xp
    if not isinstance(given, Partition):
        line = Line.along(rows, objective, point, xp.asarray(given.values, float))
        return _Proposal(given.predictor, None, line, rule(line, rate))

    leaves = Leaves.tally(rows, objective, point, xp.asarray(given.leaf), given.n_leaves, given.l2)
    line = leaves.line(leaves.newton(given.outputs))
    step = rule(line, rate)
    if given.project is not None:  # Each leaf's own step may have broken the learner's constraint.
        values, weights = line.values(step.proof.steps), leaves.stiffness + leaves.penalty
        if values.ndim == 1:
            allowed = given.project(values, weights)
        else:
            allowed = xp.stack(list(map(given.project, values.T, weights.T)), axis=1)
        if line.heading is not None:
            line = leaves.line(allowed)
        steps = allowed if line.heading is None else line.proposal
        step = step._replace(proof=prove_together(line, steps, step.proof.kind))
    return _Proposal(given.predictor, leaves.cover, line, step)


def _best(
    fitted: Direction | Choice, propose: Callable[[Direction], _Proposal]
) -> tuple[str, _Proposal]:
    if not isinstance(fitted, Choice):
        return "", propose(fitted)

    def promise(named: tuple[str, _Proposal]) -> tuple[float, float]:
        """The proved change in risk and, for rules that prove none, the first-order change."""
        line, proof = named[1].line, named[1].step.proof
        return proof.change.sum(), proof.steps @ line.slope if proof.steps.any() else 0.0

    return min(((name, propose(own)) for name, own in fitted.directions.items()), key=promise)


def add_term(rows: Rows, scores: Array, term: Term, features: Any) -> Array:
    output = rows.xp.asarray(term.predictor(features))
    is_leaf = output.dtype.kind == "u"
    return rows.add(scores, rows.spread(term.steps, output) if is_leaf else term.steps[0] * output)
