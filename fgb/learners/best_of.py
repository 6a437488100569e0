"""Let several learners compete in each round."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.learners.adapter import Regressor, as_learner
from fgb.learners.protocol import Choice, Direction, Learner, Prepared
from fgb.learners.trees.learner import Trees
from fgb.model.parts import Encoders, Picked


@dataclass(frozen=True)
class BestOf:
    """Fits every learner in each round, and keeps the one with the largest proved decrease.

    `history_["learner"]` holds the winners' names.

    Args:
        learners: Learners or scikit-learn regressors: a list, in which each goes by the name of
            its class, or a dict by name.
    """

    learners: Sequence[Any] | Mapping[str, Any]

    @property
    def traceable(self) -> bool:
        return False

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        encoders, members = [], {}
        learners = self._by_name()
        if len({_constraints(learner) for learner in learners.values()}) > 1:
            raise ValueError(
                "The learners in `BestOf` must share their monotone and interaction constraints, "
                "or one would break another's. Only `Trees` have any."
            )
        for name, learner in learners.items():
            encoder, features = learner.prepare(table, sample_weight, threads)
            encoders.append(encoder)
            members[name] = learner, features
        return Prepared(Encoders(tuple(encoders)), members)

    def fit(
        self, features: dict[str, tuple[Learner, Any]], residual: Array, weight: Array, seed: Array
    ) -> Choice:
        directions: dict[str, Direction] = {}
        for member, (name, (learner, own)) in enumerate(features.items()):
            direction = learner.fit(own, residual, weight, seed)
            if isinstance(direction, Choice):
                raise TypeError("`BestOf` cannot hold another. Put all the learners in one list.")
            directions[name] = direction._replace(predictor=Picked(member, direction.predictor))
        return Choice(directions)

    def _by_name(self) -> dict[str, Learner]:
        given = self.learners
        if not isinstance(given, list | tuple | Mapping) or not given:
            raise TypeError(f"`BestOf` takes a list or dict of learners, not {given!r}.")
        if isinstance(given, Mapping):
            return {str(name): as_learner(learner) for name, learner in given.items()}
        named: dict[str, Learner] = {}
        seen: Counter[str] = Counter()
        for learner in map(as_learner, given):
            name = type(learner.regressor if isinstance(learner, Regressor) else learner).__name__
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = learner
        return named


def _constraints(learner: Learner) -> str:
    return repr(
        (learner.monotone, learner.interactions) if isinstance(learner, Trees) else (None, None)
    )
