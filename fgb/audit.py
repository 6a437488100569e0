"""Prove a fitted model's rounds again, from the model and the data alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fgb.arrays import Array, float64
from fgb.boosting import State
from fgb.boosting.learning import descends
from fgb.cpu.threads import count_threads
from fgb.data.dataset import read_dataset
from fgb.devices import to_host
from fgb.estimators.base import BaseFGB
from fgb.estimators.classifier import encode_like
from fgb.fitted import FittedClassifier, FittedModel
from fgb.losses import LossLike, as_loss
from fgb.losses.objective import Objective, Point
from fgb.losses.parameters import flatten
from fgb.losses.tracing import trace
from fgb.model.additive import Model, Term
from fgb.rows import HostRows
from fgb.steps import Leaves, Line
from fgb.steps.certificate import Certificate
from fgb.steps.proof import Kind, no_step, prove, unproved

_SLACK = 256  # times the risk's rounding allowance: another device adds rows in another order
_CANCELLATION = 1e-13  # A loss such as `sqrt(1 + r**2) - 1` is no more exact than its terms.


@dataclass(frozen=True, repr=False)
class Verification:
    """The verdict on a model. `table` has one entry a round in each of its columns:

    risk, bound, proof: As in `history_`, but computed afresh.
    proved: The round's update, exactly as stored, is proved to lower the risk, or is zero.
    matches: The update and the risk after it are the ones that the model's history records.
    """

    table: Mapping[str, Array]
    is_whole: bool = True  # the model has as many rounds as its history

    @property
    def ok(self) -> bool:
        return self.is_whole and bool((self.table["proved"] & self.table["matches"]).all())

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        proved, matches = self.table["proved"], self.table["matches"]
        if self.ok:
            return f"Verification(ok: all {len(proved)} rounds hold)"
        if not self.is_whole:
            return "Verification(failed: the model and its history differ in length)"
        first = int(np.argmin(proved & matches))
        fault = (
            "differs from its record, as it would with other rows or weights"
            if proved[first]
            else "is not proved to descend"
        )
        return f"Verification(failed: the round at index {first} {fault})"


class _Round(NamedTuple):
    risk: float
    bound: float
    proof: str
    proved: bool
    length: float  # the root mean square of the update
    rounding: float


def verify(
    model: Any, X: Any, y: Any, sample_weight: Any = None, loss: LossLike | None = None
) -> Verification:
    """Replay a fit on its training data, and prove each round again.

    Nothing that training computed is trusted: scores, residuals and bounds are all recomputed.

    Args:
        model: A fitted estimator, a `Booster`'s state, or a bare model, which has no history to
            compare with.
        loss: Needed for a bare or a loaded model. Otherwise it defaults to the loss of the fit.
    """
    if isinstance(model, Model):
        if loss is None:
            raise ValueError("A bare model does not hold its loss. Pass `loss=`.")
        history = None
    elif isinstance(model, State):
        traced = model.problem.objective.loss
        floats = {name: float(value) for name, value in traced.floats.items()}
        loss = loss or traced.program.loss.with_params(**floats)
        model, history = model.model, model.history
    elif isinstance(model, BaseFGB):
        check_is_fitted(model)
        loss = loss or model.loss_
    elif loss is None:
        raise ValueError("A model file does not hold its loss. Pass `loss=`.")

    loss = as_loss(loss)
    roles = loss.roles
    if isinstance(model, FittedClassifier):
        loss, roles, y, sample_weight = encode_like(model, loss, y, sample_weight)
    if isinstance(model, FittedModel):
        model, history = model.model_, model.history_
    data = read_dataset(roles, X, y, sample_weight, schema=model.schema)
    with float64():
        objective = Objective.of(trace(loss, data.layout), data.labels, data.weights)
        rounds = list(_replay(model, objective, model.encoder(to_host(data.table.values))))
    table = {name: np.array([r[k] for r in rounds]) for k, name in enumerate(_Round._fields)}
    length, slack = table.pop("length"), _SLACK * table.pop("rounding")
    table["proved"] = table["proved"].astype(bool)
    table["matches"] = np.ones(len(rounds), bool)
    if history is not None and len(history["risk"]) != len(rounds):
        return Verification(table, is_whole=False)
    if history is not None:
        table["matches"] = (
            (np.abs(table["risk"] - history["risk"]) <= slack)
            & (table["risk"] <= history["bound"] + slack + _CANCELLATION)
            & np.isclose(length, history["step"] * np.sqrt(history["sq_norm"]), rtol=1e-9, atol=0)
        )
    return Verification(table)


def _replay(model: Model, objective: Objective, features: Any) -> Iterator[_Round]:
    rows = HostRows(count_threads(None))
    parameters = objective.loss.program.loss.learnt
    if parameters:
        objective = objective.at(flatten(parameters, model.start_parameters or {}))
    point = objective.point(rows, objective.constant(model.start))
    for term in model.terms:
        line, steps = _line(rows, objective, point, term, features)
        steps = np.where(line.sq_norm == 0, 0.0, steps)  # A leaf with no rows changes no score.
        proof = prove(line, steps) if steps.any() else no_step(line)
        if not (is_proved := np.array_equal(proof.steps, steps)):  # It had to be shortened.
            proof = unproved(line, steps)
        certificate = Certificate.of(line, proof, 1.0)
        scores = rows.add(point.scores, line.moves(steps))
        if parameters and term.parameters:
            learnt = flatten(parameters, term.parameters)
            is_proved &= descends(rows, objective, scores, learnt, point.rounding)
            objective = objective.at(learnt)
        point = objective.point(rows, scores)
        yield _Round(
            risk=point.risk,
            bound=certificate.bound,
            proof=Kind(int(proof.kind)).name.lower(),
            proved=is_proved,
            length=np.sqrt(certificate.sq_norm),
            rounding=line.point.rounding,
        )


def _line(
    rows: HostRows, objective: Objective, point: Point, term: Term, features: Any
) -> tuple[Line, Array]:
    """The line of a term's update, and the steps along it that make the update."""
    output, values = np.asarray(term.predictor(features)), np.array(term.steps, float)
    if output.dtype.kind != "u":
        return Line.along(rows, objective, point, output.astype(float)), values
    if output.max() >= len(values):
        raise ValueError(f"A term has {len(values)} steps but sends rows to leaf {output.max()}.")
    line = Leaves.tally(rows, objective, point, output, len(values), 0.0).line(values)
    return line, line.proposal
