"""One-dimensional searches, run for all leaves at once."""

from collections.abc import Callable
from typing import NamedTuple

from fgb.arrays import Array
from fgb.rows import Rows

SUFFICIENT = 0.1  # A step must keep this share of its first-order decrease.
_TIMID = 0.7  # A step is too short if more than this share of the slope is left at its end.
_MAX_PASSES = 30

Evaluate = Callable[[Array, Array], tuple[Array, Array]]
"""`(factors, wanted)` to the change at those factors, and its derivative times the factor."""


class Found(NamedTuple):
    factor: Array  # 0 where nothing descends enough
    change: Array


class _Search(NamedTuple):
    found: Found
    trial: Array
    low: Array  # The minimum is bracketed between here, where the slope is negative,
    low_slope: Array
    high: Array  # and here.
    high_slope: Array
    pending: Array
    n_passes: Array


def search(
    rows: Rows,
    evaluate: Evaluate,
    slope: Array,
    pending: Array,
    *,
    rounding: Array,
    tolerance: float | None = None,
    may_lengthen: bool = True,
) -> Found:
    """Find factors that descend sufficiently, starting at 1, for functions with `slope < 0` at 0.

    With a `tolerance`, it goes on until the slope or the bracket has shrunk to that share of its
    first size. Without one, it accepts the first factor that is not timid: Wolfe's conditions.
    A NaN counts as having gone too far. A decrease below `rounding` is given up as unmeasurable.
    """
    xp = rows.xp

    def refine(state: _Search) -> _Search:
        found, trial, low, low_slope, high, high_slope, pending, n_passes = state
        change, scaled_slope = evaluate(trial, pending)
        trial_slope = scaled_slope / trial
        descends = pending & (change <= SUFFICIENT * trial * slope) & (change > -xp.inf)
        better = descends & (change < found.change)
        found = Found(xp.where(better, trial, found.factor), xp.where(better, change, found.change))

        short = descends & (trial_slope < 0) & (trial <= found.factor)
        low, low_slope = xp.where(short, trial, low), xp.where(short, trial_slope, low_slope)
        high, high_slope = xp.where(short, high, trial), xp.where(short, high_slope, trial_slope)
        if tolerance is None:
            is_done = descends & (trial_slope > _TIMID * slope) | (high < 2 * low)
        else:
            is_done = descends & (xp.abs(trial_slope) <= -tolerance * slope)
            is_done = is_done | (high - low <= tolerance * low)
        next_trial = xp.where(
            found.factor > 0,
            _towards_zero_slope(rows, slope, low, low_slope, high, high_slope),
            trial * _retreat(rows, trial * slope, change, scaled_slope),
        )
        if not may_lengthen:
            is_done = is_done | descends
        pending = pending & ~is_done & (-slope * next_trial > rounding)
        return _Search(found, next_trial, low, low_slope, high, high_slope, pending, n_passes + 1)

    zero, far = xp.zeros_like(slope), xp.full_like(slope, xp.inf)
    first = _Search(Found(zero, zero), zero + 1, zero, slope, far, far, pending, xp.zeros((), int))
    return rows.while_loop(
        lambda state: state.pending.any() & (state.n_passes < _MAX_PASSES), refine, first
    ).found


def _retreat(rows: Rows, slope: Array, change: Array, end_slope: Array) -> Array:
    """The share of a failed step to try next; the arguments are scaled to a step of length 1."""
    xp = rows.xp
    parabola = xp.fmin(xp.fmax(slope / (2 * (slope - change)), 0.1), 0.5)
    # Far past a kink the loss is straight again, and the two tangents meet near the minimum.
    tangents = xp.abs((change - end_slope) / (slope - end_slope))
    return xp.where(tangents < parabola, xp.maximum(tangents, 1e-6), parabola)


def _towards_zero_slope(
    rows: Rows, slope: Array, low: Array, low_slope: Array, high: Array, high_slope: Array
) -> Array:
    """Interpolate the slope inside a bracket, or extrapolate it if there is none yet."""
    xp = rows.xp
    share = xp.where(high_slope > 0, low_slope / (low_slope - high_slope), 0.5)
    inside = low + (high - low) * xp.fmin(xp.fmax(share, 0.1), 0.9)
    inside = xp.where((low > 0) & (high > 8 * low), xp.sqrt(low * high), inside)
    growth = xp.where(low_slope > slope, slope / (slope - low_slope), xp.inf)
    return xp.where(high < xp.inf, inside, low * xp.minimum(growth, 8.0))
