"""What a proof says about the whole update, in the terms of the descent theorem."""

from typing import NamedTuple

from fgb.arrays import Array
from fgb.steps.line import Line
from fgb.steps.proof import Proof


class Certificate(NamedTuple):
    """R(F + step h) <= bound, where h includes each leaf's own factor."""

    bound: Array
    alignment: Array  # <r, h>
    sq_norm: Array  # <h, h>
    lipschitz: Array  # the largest bound on the Hessian's size along the segment
    curvature: Array  # the mean of those bounds, with weights w h²
    step: Array
    proof: Array  # a `Kind`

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
            )

        zero = xp.zeros(())
        unmoved = cls(line.point.risk, zero, zero, zero, zero, zero, proof.kind)
        return line.rows.cond(total > 0, moved, lambda: unmoved)
