"""Checks on the numbers that users pass as settings."""

import math
from numbers import Integral, Real
from typing import Any


def require_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be an integer {limits}, not {value!r}.")


def require_number(name: str, value: Any, *, allow_zero: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not allow_zero):
        kind = "zero or a positive" if allow_zero else "a positive"
        raise ValueError(f"`{name}` must be {kind} number, not {value!r}.")
