"""What each round did and proved, for people to read."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fgb.arrays import Array
from fgb.boosting.round import Outcome
from fgb.steps.proof import Kind

_PROOF_NAMES = [kind.name.lower() for kind in Kind]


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

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        *numbers, kind = outcome.certificate
        bound, alignment, sq_norm, lipschitz, curvature, step = map(float, numbers)
        proved = bound, alignment, sq_norm, lipschitz, curvature, step, _PROOF_NAMES[kind]
        return cls(float(outcome.risk), *proved, float(outcome.validation))


def tabulate(reports: Sequence[Report]) -> dict[str, Array]:
    """One array for each field of `Report`, with one entry a round."""
    return {
        name: np.array([report[k] for report in reports], str if name == "proof" else float)
        for k, name in enumerate(Report._fields)
    }
