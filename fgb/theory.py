"""The mathematics of one step, as functions on arrays.

With `<u, v>` the weighted mean of `u * v`, the risk is `R(F) = <loss(y, F), 1>` and the residuals
are `r = -dloss/dz`. `loss` is a function of one row, a `Loss`, or the name of a built-in.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fgb.arrays import Floats, float64
from fgb.data import Roles, read_labels, read_weights
from fgb.losses import LossLike, as_loss
from fgb.losses.checks import require_domain, slopes
from fgb.losses.objective import Objective
from fgb.losses.tracing import trace
from fgb.rows import HostRows, as_column
from fgb.settings import require_number
from fgb.steps import Line
from fgb.steps.proof import Kind, Proof, by_theorem, with_enclosure

_ROWS = HostRows()
_WHOLE = np.ones(1, bool)


@dataclass(frozen=True)
class StepCertificate:
    """What is known about the step from scores `F` to `F + step * h`."""

    risk: float  # R(F)
    alignment: float  # <r, h>
    sq_norm: float  # <h, h>
    lipschitz: float  # the largest bound on the Hessian's size along the step; inf if none is shown
    curvature: float  # the rows' bounds, averaged with weights w h²; the theorem holds with it too
    max_step: float  # the theorem proves that every smaller step descends; 0 if h is not aligned
    bound: float  # R(F + step h) <= bound
    proof: str  # what `bound` rests on: "lipschitz", "enclosure" or "evaluation"

    @property
    def descends(self) -> bool:
        return self.bound < self.risk


def risk(loss: LossLike, y: Any, scores: Any, sample_weight: Any = None) -> float:
    """The mean loss. `scores` holds a score for each row, or one for all rows."""
    with float64():
        objective, (scores,) = _read(loss, y, sample_weight, scores=scores)
        return float(objective.risk(_ROWS, scores))


def residuals(loss: LossLike, y: Any, scores: Any) -> Floats:
    """Minus the derivative of each row's loss with respect to its score."""
    with float64():
        objective, (scores,) = _read(loss, y, None, scores=scores)
        if objective.groups is not None:
            return objective.point(_ROWS, scores).residual
        return -slopes(objective.loss, _ROWS, objective.labels, scores)


def certify(
    loss: LossLike, y: Any, scores: Any, direction: Any, step: float, sample_weight: Any = None
) -> StepCertificate:
    """Bound the risk after a step, without changing the step.

    The proof is the first of "lipschitz", "enclosure" and "evaluation" that shows descent or, if
    none does, the first that gives a finite bound.
    """
    require_number("step", step, allow_zero=True)
    with float64():
        objective, (scores, h) = _read(loss, y, sample_weight, scores=scores, direction=direction)
        point = objective.point(_ROWS, scores)
        if not math.isfinite(point.risk):
            where = ""
            if objective.groups is None:
                where = (
                    f", first in row {np.isfinite(objective.row_losses(_ROWS, scores)).argmin()}"
                )
            raise ValueError(f"The loss is not finite at the given scores{where}.")
        line = Line.along(_ROWS, objective, point, h)

        proofs = [_theorem(line, step)]
        if not _bound(line, proofs[-1]) < point.risk:
            proofs.append(with_enclosure(line, proofs[-1], _WHOLE))
        if not _bound(line, proofs[-1]) < point.risk:
            change, _ = line.evaluate(proofs[-1].steps, _WHOLE)
            proofs.append(proofs[-1]._replace(change=change, kind=Kind.EVALUATION))
        proof = proofs[-1]
        if not _bound(line, proof) < point.risk:
            proof = next((p for p in proofs if _bound(line, p) < math.inf), proof)
        return StepCertificate(
            risk=float(point.risk),
            alignment=0.0 - float(line.slope[0]),
            sq_norm=float(line.sq_norm[0]),
            lipschitz=float(proof.lipschitz[0]),
            curvature=float(proof.curvature[0]),
            max_step=_max_step(line, step or 1.0),
            bound=_bound(line, proof),
            proof=Kind(int(proof.kind)).name.lower(),
        )


def _theorem(line: Line, step: float) -> Proof:
    steps = np.array([float(step)])
    return by_theorem(line, steps, *line.row_lipschitz(steps, _WHOLE))


def _bound(line: Line, proof: Proof) -> float:
    (change,) = proof.change
    bound = line.point.risk + change + line.point.rounding + 2.0**-48 * abs(change)
    return float(bound) if math.isfinite(bound) else math.inf


def _max_step(line: Line, reach: float) -> float:
    """The largest `t` that is at most `2 <r, h> / (L <h, h>)` with `L` enclosed as far as `t`."""
    if not line.slope[0] < 0:
        return 0.0
    # L grows with the reach, so the answer always lies between the reach and the limit it gives.
    low, high = 0.0, math.inf
    for _ in range(100):
        limit = float(-2 * line.slope[0] / (_theorem(line, reach).curvature[0] * line.sq_norm[0]))
        low, high = max(low, min(reach, limit)), min(high, max(reach, limit))
        if high <= low * (1 + 1e-9):
            break
        if high == math.inf:
            reach *= 16
        else:
            reach = high if high == limit else math.sqrt(low * high) or high / 16
    return low


def _read(
    loss: LossLike, y: Any, sample_weight: Any, **columns: Any
) -> tuple[Objective, list[Floats]]:
    """The objective and the named columns, without the rows that have no weight."""
    loss = as_loss(loss)
    if np.ndim(columns["scores"]) == 2 and loss.outputs is None:
        loss = replace(loss, outputs=np.shape(columns["scores"])[1])
    weights = read_weights(sample_weight, None)
    labels, layout = read_labels(y, loss.roles, None if weights is None else len(weights), weights)
    if not len(labels):
        raise ValueError("y has no rows.")
    traced, kept = trace(loss, layout), slice(None) if weights is None else weights > 0
    require_domain(traced, labels[kept])
    shape, values = (len(labels), *traced.convention.shape), []
    for name, given in columns.items():
        is_shared = np.shape(given) in ((), shape[1:])
        given = np.broadcast_to(given, shape) if is_shared else given
        column, _ = read_labels(given, Roles(), len(labels), weights, name)
        if column.shape != shape:
            raise ValueError(f"`{name}` has shape {column.shape}, but the loss needs {shape}.")
        # Adding zero turns -0.0 into 0.0, as a step of length zero would.
        values.append(as_column(column[kept] + 0.0))
    if weights is not None:
        weights = weights[kept] / weights[kept].mean()
    return Objective.of(traced, labels[kept], weights), values
