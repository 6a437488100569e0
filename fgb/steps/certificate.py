"""What a proof says about the whole update, in the terms of the descent theorem."""

from typing import NamedTuple, Self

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
    def of(cls, line: Line, proof: Proof, step: Array) -> Self:
        xp, moves = line.rows.xp, proof.steps != 0
        factors = proof.steps / step
        shares = xp.where(moves, factors * factors * line.sq_norm, 0.0)
        sq_norm, any_moves = shares.sum(), moves.any()
        curvature = xp.where(shares > 0, shares / sq_norm * proof.curvature, 0.0).sum()
        lipschitz = xp.where(moves, proof.lipschitz, 0.0).max()
        return cls(
            bound=line.point.risk + proof.change.sum() + any_moves * line.point.rounding,
            alignment=xp.where(moves, -factors * line.slope, 0.0).sum(),
            sq_norm=sq_norm,
            lipschitz=lipschitz,
            curvature=xp.minimum(curvature, lipschitz),
            step=xp.where(any_moves, step, 0.0),
            proof=proof.kind,
        )
