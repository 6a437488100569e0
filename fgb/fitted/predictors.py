"""The methods that estimators and loaded models have in common."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fgb.arrays import Array, Floats
from fgb.devices import DeviceName
from fgb.model.additive import Model
from fgb.model.effects import importances
from fgb.model.links import Parameters
from fgb.model.parts import parts

if TYPE_CHECKING:
    from fgb.model.distributions import Distribution
    from fgb.model.explanation import Explanation


class FittedModel:
    """A model, with the record of its fit.

    Attributes:
        model_: The additive model.
        history_: For each field of `fgb.Report`, an array with one entry a round.
        initial_risk_: The training risk of the constant model.
        resume_: What training needs in order to go on, if anything. It is saved with the model.
    """

    model_: Model
    history_: dict[str, Array]
    initial_risk_: float
    resume_: Mapping[str, Any]
    n_jobs: int | None = None
    device: DeviceName = "auto"

    def predict_raw(self, X: Any) -> Floats:
        """The scores that the loss sees, before any link."""
        return self._model.predict_raw(X, self.n_jobs, self.device)

    def explain(self, X: Any) -> "Explanation":
        """Each feature's contribution. `.values` and `.base_values` sum to `predict_raw`."""
        from fgb.model.explanation import explain

        return explain(self._model, X, self.n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `fgb.load`. An older file at `path` stays until the new one is whole."""
        from fgb.fitted.saving import save

        save(self, self._model, path)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return len(self._model.terms)

    @property
    def parameters_(self) -> Parameters:
        """The values of the loss's learnt parameters."""
        return self._model.parameters

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.fields)

    @property
    def feature_names_in_(self) -> Array:
        names = self._model.schema.names
        if not names or not all(isinstance(name, str) for name in names):
            raise AttributeError("The model's features have no names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the gain of all splits, or of the variance of the raw score."""
        if (shares := importances(self._model)) is not None:
            return shares
        gains = np.zeros(self.n_features_in_)
        for tree in (tree for part in parts(self._model) for tree in part.trees):
            np.add.at(gains, tree.feature, tree.gain)
        return gains / (gains.sum() or 1.0)

    @property
    def _model(self) -> Model:
        """`model_`. An estimator first checks that it has been fitted."""
        return self.model_


class FittedRegressor(FittedModel):
    def predict(self, X: Any) -> Floats:
        """The raw scores, passed through the inverse of the loss's link if it declares one."""
        return self._model.predict(X, self.n_jobs, self.device)

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        return self._model.staged_predict(X)

    def predict_distribution(self, X: Any) -> "Distribution":
        """Each row's distribution, if the loss is one of the built-in families."""
        from fgb.model.distributions import distribution_of

        return distribution_of(self._model, self.predict(X))


class FittedRanker(FittedRegressor):
    """Higher predictions rank first."""


class FittedClassifier(FittedModel):
    """Two classes, many classes, or several labels a row.

    Attributes:
        classes_: The labels, sorted; with several labels a row, the numbers of their columns.
    """

    classes_: Array
    has_probabilities_: bool
    is_multilabel_: bool
    threshold_: float  # the raw score at which two classes are equally likely; 0 with more

    def decision_function(self, X: Any) -> Floats:
        """One number a row that is positive for the second of two classes, or else one a class."""
        return self._decisions(self.predict_raw(X), self.parameters_)

    def predict(self, X: Any) -> Array:
        return self._classify(self.decision_function(X))

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, as (rows, classes)."""
        return self._probabilities(self._model.predict(X, self.n_jobs, self.device))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        stages = zip(self._model.staged_predict_raw(X), self._model.terms, strict=True)
        return (self._classify(self._decisions(z, term.parameters)) for z, term in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        return map(self._probabilities, self._model.staged_predict(X))

    def _decisions(self, scores: Floats, parameters: Parameters | None) -> Floats:
        if scores.ndim == 1 and len(self.classes_) > 2:  # One score orders the classes.
            return self._model.link(scores, parameters)
        if scores.ndim == 2 and len(self.classes_) == 2 and not self.is_multilabel_:
            return scores[:, 1] - scores[:, 0]
        return scores - self.threshold_

    def _classify(self, decisions: Floats) -> Array:
        if self.is_multilabel_:
            return (decisions > 0).astype(np.int64)
        chosen = decisions > 0 if decisions.ndim == 1 else decisions.argmax(axis=1)
        return self.classes_[chosen.astype(np.intp)]

    def _probabilities(self, linked: Floats) -> Floats:
        if not self.has_probabilities_:
            raise AttributeError("The loss of this model determines no probabilities.")
        linked = np.minimum(np.maximum(linked, 0.0), 1.0)  # `clip` costs as much as 100 trees.
        return np.array([1.0 - linked, linked]).T.copy() if linked.ndim == 1 else linked
