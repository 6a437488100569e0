"""The descent theorem on four cases small enough to check by hand."""

import math

import fgb


def squared(y, z):
    return (y - z) ** 2 / 2


def squared_margin(y, z):
    return (1 - y * z) ** 2 / 2


for title, loss, y, direction in [
    ("The residuals themselves", squared, [1, 1, -1, -1], [1, 1, -1, -1]),
    ("An aligned direction", squared_margin, [1, 1, -1], [1, 0, -1]),
    ("A misaligned direction", squared_margin, [1, 1, -1], [-1, -1, 1]),
]:
    c = fgb.certify(loss, y, scores=0, direction=direction, step=0.5)
    print(f"{title}: h = {direction}, r = {fgb.residuals(loss, y, scores=0)}")
    print(f"  alignment {c.alignment:.4g}, L = {c.lipschitz:.4g}")
    print(f"  a step of 1/2 takes the risk from {c.risk:.4g} to at most {c.bound:.4g}")
    print(f"  steps below {c.max_step:.4g} descend" if c.max_step else "  no step is certified")

bound = fgb.descent_bound(
    risk=1, alignment=1 / 12, sq_norm=1 / 16, lipschitz=math.exp(1 / 4), step=1
)
print(f"The bound alone: {bound:.7f}")
