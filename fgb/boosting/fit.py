"""The result of a fit, from which another can go on."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from fgb.boosting.history import Report
from fgb.boosting.round import Memory
from fgb.model.additive import Model

_ADVICE = (
    "A warm start adds rounds for the same rows, loss, direction and kind of learner. "
    "Set `warm_start=False` to fit anew."
)


class Fit(NamedTuple):
    model: Model
    initial_risk: float
    reports: tuple[Report, ...]
    memory: dict[str, list[Any]] | None  # the last round's `Memory`; `None` if it cannot go on

    def continued_by(self, fresh: Model, blank: Memory) -> tuple[Model, Memory]:
        """The model and the memory to go on with, given those that a new fit would start with."""
        if fresh.schema != self.model.schema or not _is_same(fresh.encoder, self.model.encoder):
            raise ValueError(f"The features differ from those of the earlier fit. {_ADVICE}")
        if np.shape(fresh.start) != np.shape(self.model.start):
            raise ValueError(f"The number of outputs differs from the earlier fit's. {_ADVICE}")
        known = {
            name: jax.tree.unflatten(jax.tree.structure(part), [np.array(v)[()] for v in numbers])
            for name, part in blank._asdict().items()
            if _shapes(jax.tree.leaves(part)) == _shapes(numbers := (self.memory or {})[name])
        }
        if "learning" not in known:
            raise ValueError(f"The learnt parameters differ from the earlier fit's. {_ADVICE}")
        blank = blank._replace(**known)
        kept = {name: getattr(self.model, name) for name in ("start", "terms", "start_parameters")}
        return dataclasses.replace(fresh, **kept), blank

    def require_risk(self, risk: float, rounding: float) -> None:
        """The earlier rounds' proofs are about one risk, and the later ones' must be too."""
        if not abs(risk - self.reports[-1].risk) <= 256 * rounding:
            raise ValueError(
                f"The earlier fit ended at the risk {self.reports[-1].risk:.8g}, but its model has "
                f"{risk:.8g} on these rows with this loss. {_ADVICE}"
            )


def flatten(memory: Memory | None) -> dict[str, list[Any]] | None:
    """As plain numbers, which a model file can hold."""
    if memory is None:
        return None
    return {
        name: [np.asarray(numbers).tolist() for numbers in jax.tree.leaves(part)]
        for name, part in memory._asdict().items()
    }


def _shapes(arrays: list[Any]) -> list[tuple[int, ...]]:
    return [np.shape(array) for array in arrays]


def _is_same(a: Any, b: Any) -> bool:
    """Whether two encoders hold the same numbers."""
    if dataclasses.is_dataclass(a) and type(a) is type(b):
        return all(_is_same(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return bool(np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f"))
