"""What each round did and proved, for people to read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from fgb.arrays import Array
from fgb.boosting.round import Outcome
from fgb.steps.certificate import Skipped
from fgb.steps.proof import Kind

_PROOF_NAMES = [kind.name.lower() for kind in Kind]
_REASONS = ["", *(reason.name.lower().replace("_", " ") for reason in [*Skipped][1:])]


class Report(NamedTuple):
    """One round, which moved the scores from F to F + step h."""

    risk: float  # R(F + step h)
    bound: float  # what the proof promised: risk <= bound
    alignment: float  # <r, h>, for the residuals r at F
    sq_norm: float  # <h, h>
    lipschitz: float  # the largest bound on the Hessian's size along the step; inf if none is shown
    curvature: float  # the mean of those bounds with weights w h²; the theorem holds with it too
    step: float  # 0 if no step was taken
    proof: str  # "lipschitz", "enclosure", "evaluation" or "none"
    validation: float  # the held-out risk; NaN without held-out rows
    skipped: str  # "", or why no step was taken: "not finite", "misaligned" or "no descent"
    learner: str  # the one that `BestOf` chose; otherwise ""
    parameter_proof: str  # of the step on learnt parameters that followed; "none" if there was none

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        *numbers, kind, skipped = outcome.certificate
        bound, alignment, sq_norm, lipschitz, curvature, step = map(float, numbers)
        proved = bound, alignment, sq_norm, lipschitz, curvature, step, _PROOF_NAMES[int(kind)]
        notes = _REASONS[int(skipped)], outcome.learner, _PROOF_NAMES[int(outcome.parameter_proof)]
        return cls(float(outcome.risk), *proved, float(outcome.validation), *notes)


def tabulate(reports: Sequence[Report]) -> dict[str, Array]:
    """One array for each field of `Report`, with one entry a round."""
    return {
        name: np.array([report[k] for report in reports], kind)
        for k, (name, kind) in enumerate(Report.__annotations__.items())
    }


def reports_of(history: Mapping[str, Array]) -> tuple[Report, ...]:
    columns = (history[name].tolist() for name in Report._fields)
    return tuple(map(Report._make, zip(*columns, strict=True)))
