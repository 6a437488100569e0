"""Links turn raw scores into predictions. They are data, so a model predicts without its loss."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fgb.arrays import Floats

Parameters = Mapping[str, Floats]


def _sigmoid(scores: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-scores, 700.0)))


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda scores: scores,
    "log": np.exp,
    "logit": _sigmoid,
    "softplus": lambda scores: np.logaddexp(0.0, scores),
    "softmax": _softmax,
    "sorted": np.sort,
}
# The score that predicts one half, for the links that take one output at a time.
_EVEN_SCORES = {
    "identity": 0.5,
    "log": math.log(0.5),
    "logit": 0.0,
    "softplus": math.log(math.expm1(0.5)),
}


@dataclass(frozen=True)
class NamedLink:
    """A link in the sense of generalised linear models: with "log", predictions are `exp(z)`.

    A tuple has one name an output; the outputs that share "softmax" or "sorted" pass through it
    together. "ordinal" turns one score into class probabilities, by the learnt parameter `cuts`.
    """

    name: str | tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.name if isinstance(self.name, tuple) else (self.name,):
            if name not in _INVERSES and self.name != "ordinal":
                raise ValueError(f"Unknown link {name!r}. Choose from {[*_INVERSES, 'ordinal']}.")

    def __call__(self, scores: Floats, parameters: Parameters | None = None) -> Floats:
        if self.name == "ordinal":
            assert parameters is not None
            at_most = _sigmoid(parameters["cuts"] - scores[:, None])
            return np.diff(at_most, prepend=0.0, append=1.0)
        if isinstance(self.name, str):
            return _INVERSES[self.name](scores)
        predictions = np.empty_like(scores)
        for name in set(self.name):
            shared = np.array(self.name) == name
            predictions[:, shared] = _INVERSES[name](scores[:, shared])
        return predictions

    @property
    def is_elementwise(self) -> bool:
        return self.name in _EVEN_SCORES

    @property
    def even_score(self) -> float:
        """The score that predicts one half."""
        return _EVEN_SCORES[str(self.name)]


@dataclass(frozen=True, eq=False)
class TabulatedLink:
    """Probabilities, interpolated between increasing knots and clipped to [0, 1]."""

    scores: Floats
    probabilities: Floats

    def __call__(self, scores: Floats, parameters: Parameters | None = None) -> Floats:
        return np.clip(np.interp(scores, self.scores, self.probabilities), 0.0, 1.0)

    @property
    def even_score(self) -> float:
        return float(np.interp(0.5, self.probabilities, self.scores))


Link = NamedLink | TabulatedLink
