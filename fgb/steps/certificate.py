"""What a proof says about the whole update, in the terms of the descent theorem."""

from enum import IntEnum
from typing import NamedTuple

from fgb.arrays import Array
from fgb.steps.line import Line
from fgb.steps.proof import Proof


class Skipped(IntEnum):
    """Why a round took no step."""

    NO = 0
    NOT_FINITE = 1  # the learner's direction
    MISALIGNED = 2  # it points uphill, or across
    NO_DESCENT = 3  # it is zero, or no step along it was proved to gain more than rounding


class Certificate(NamedTuple):
    """R(F + step h) <= bound, where h includes each leaf's own factor."""

    bound: Array
    alignment: Array  # <r, h>
    sq_norm: Array  # <h, h>
    lipschitz: Array  # the largest bound on the Hessian's size along the segment
    curvature: Array  # the mean of those bounds, with weights w h²
    step: Array
    proof: Array  # a `Kind`
    skipped: Array  # a `Skipped`

    @classmethod
    def of(cls, line: Line, proof: Proof, step: Array) -> "Certificate":
        xp, steps = line.rows.xp, proof.steps
        shares = steps * steps * line.sq_norm
        total = shares.sum()

        def moved() -> Certificate:
            lipschitz = proof.lipschitz.max()
            return cls(
                bound=line.point.risk + proof.change.sum() + line.point.rounding,
                alignment=-(steps @ line.slope) / step,
                sq_norm=total / step**2,
                lipschitz=lipschitz,
                curvature=xp.minimum(shares @ proof.curvature / total, lipschitz),
                step=step,
                proof=proof.kind,
                skipped=xp.asarray(Skipped.NO.value),
            )

        def unmoved() -> Certificate:
            slope, zero = line.proposal @ line.slope, xp.zeros(())
            is_misaligned = (slope >= 0) & (line.proposal**2 @ line.sq_norm > 0)
            why = xp.where(is_misaligned, Skipped.MISALIGNED.value, Skipped.NO_DESCENT.value)
            why = xp.where(xp.isfinite(slope), why, Skipped.NOT_FINITE.value)
            return cls(line.point.risk, zero, zero, zero, zero, zero, proof.kind, why)

        return line.rows.cond(total > 0, moved, unmoved)
