"""Parameters of a loss that are learnt beside the scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array, Floats


@dataclass(frozen=True)
class Learnt:
    """Made by `fgb.learn`. It is fitted on a scale where every value is allowed."""

    value: float | tuple[float, ...]
    positive: bool = False
    increasing: bool = False

    def unconstrain(self, value: Any) -> Floats:
        free = np.array(value, float, ndmin=1)
        if self.increasing:
            free[1:] = np.log(np.diff(free))
        logged = slice(0, (1 if self.increasing else None) if self.positive else 0)
        free[logged] = np.log(free[logged])
        return free

    def constrain(self, free: Array, xp: Any = jnp) -> Array:
        value = xp.exp(free) if self.positive else free
        if self.increasing:
            value = xp.cumsum(xp.concatenate([value[:1], xp.exp(free[1:])]))
        return value.reshape(np.shape(self.value))


def learn(initial: Any, *, positive: bool = False, increasing: bool = False) -> Any:
    """As the default of a loss's argument, marks a number or a vector that all rows share.

    It is fitted between rounds, from `initial`, and ends up in the model's `parameters_`.

    Args:
        positive: Keep it above zero, as a dispersion must be.
        increasing: Keep a vector's entries in order, as cut points must be.
    """
    value = np.asarray(initial, float)
    if value.ndim > 1 or not value.size:
        raise ValueError(f"`fgb.learn` takes a number or a vector, not {initial!r}.")
    learnt = Learnt(tuple(value.tolist()) if value.ndim else float(value), positive, increasing)
    with np.errstate(all="ignore"):
        if not np.isfinite(learnt.unconstrain(value)).all():
            demands = ["finite", *["positive"] * positive, *["increasing"] * increasing]
            raise ValueError(f"The initial value must be {' and '.join(demands)}: {initial!r}.")
    return learnt


def flatten(learnt: Mapping[str, Learnt], values: Mapping[str, Any]) -> Floats:
    """All the parameters as one unconstrained vector; those without a value at their first."""
    return np.concatenate([p.unconstrain(values.get(k, p.value)) for k, p in learnt.items()])


def unflatten(learnt: Mapping[str, Learnt], free: Array, xp: Any = jnp) -> dict[str, Array]:
    ends = np.cumsum([np.size(parameter.value) for parameter in learnt.values()]).tolist()
    return {
        name: parameter.constrain(free[start:stop], xp)
        for (name, parameter), start, stop in zip(learnt.items(), [0, *ends], ends, strict=False)
    }
