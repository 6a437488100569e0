"""Models whose rounds come from several learners, and their parts."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fgb.arrays import Array
from fgb.model.parametric import Coefficients

if TYPE_CHECKING:
    from fgb.model.additive import Encoder, Model, Predictor


@dataclass(frozen=True, eq=False)
class Encoders:
    """The encoder of `BestOf`: the features of each of its learners."""

    members: tuple["Encoder", ...]

    def __call__(self, values: Array) -> tuple[Any, ...]:
        return tuple(encoder(values) for encoder in self.members)


class Picked(NamedTuple):
    """The predictor of one of `BestOf`'s learners."""

    member: int
    predictor: "Predictor"

    def __call__(self, features: tuple[Any, ...]) -> Array:
        return self.predictor(features[self.member])


def parts(model: "Model") -> list["Model"]:
    """A model for each learner that took a step. With `model.start`, their raw scores sum to its.

    Each starts at zero and holds no `Picked`. Linear terms are summed into one, whose step is 1.
    """
    terms = tuple(term for term in model.terms if term.steps.any())
    if not terms:
        return []
    if isinstance(model.encoder, Encoders):
        own: list[list[Any]] = [[] for _ in model.encoder.members]
        for term in terms:
            assert isinstance(term.predictor, Picked)
            own[term.predictor.member].append(term._replace(predictor=term.predictor.predictor))
        return [
            part
            for encoder, its_terms in zip(model.encoder.members, own, strict=True)
            for part in parts(replace(model, encoder=encoder, terms=tuple(its_terms)))
        ]
    linear = [t.steps[0] * t.predictor.values for t in terms if type(t.predictor) is Coefficients]
    if len(linear) == len(terms):
        terms = (terms[-1]._replace(predictor=Coefficients(sum(linear)), steps=np.ones(1)),)
    return [replace(model, start=0.0 * model.start, terms=terms)]
