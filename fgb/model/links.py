"""Links turn raw scores into predictions. They are data, so a model predicts without its loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fgb.arrays import Floats


def _sigmoid(scores: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-scores, 700.0)))


# Each link's inverse, and the score at which that is one half.
_LINKS: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "identity": (lambda scores: scores, 0.5),
    "log": (np.exp, math.log(0.5)),
    "logit": (_sigmoid, 0.0),
    "softplus": (lambda scores: np.logaddexp(0.0, scores), math.log(math.expm1(0.5))),
}


@dataclass(frozen=True)
class NamedLink:
    """A link in the sense of generalised linear models: with "log", predictions are `exp(z)`."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in _LINKS:
            raise ValueError(f"Unknown link {self.name!r}. Choose from {list(_LINKS)}.")

    def __call__(self, scores: Floats) -> Floats:
        return _LINKS[self.name][0](scores)

    @property
    def even_score(self) -> float:
        """The score that predicts one half."""
        return _LINKS[self.name][1]


@dataclass(frozen=True, eq=False)
class TabulatedLink:
    """Probabilities, interpolated between increasing knots and clipped to [0, 1]."""

    scores: Floats
    probabilities: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.clip(np.interp(scores, self.scores, self.probabilities), 0.0, 1.0)

    @property
    def even_score(self) -> float:
        return float(np.interp(0.5, self.probabilities, self.scores))


Link = NamedLink | TabulatedLink
