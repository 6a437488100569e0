"""Binary classification on any loss."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fgb.arrays import Array, Floats
from fgb.data import encode_classes, read_classes, read_datasets
from fgb.estimators.base import BaseFGB, warn_of_column_vector
from fgb.losses.probability import read_scores


def _has_probabilities(classifier: "FGBClassifier") -> bool:
    if classifier.__sklearn_is_fitted__():
        return classifier.has_probabilities_
    try:
        return read_scores(classifier._loss()).link is not None
    except (TypeError, ValueError):
        return True  # Leave it to `fit` to say what is wrong with the loss.


class FGBClassifier(ClassifierMixin, BaseFGB):  # type: ignore[misc]
    """Binary classification on any loss, which receives the labels as 0 and 1.

    Probabilities come from the loss's declared link or else from the loss itself. A loss that
    does not determine them, such as the hinge, has no `predict_proba`.

    `BaseFGB` describes the parameters and the other fitted attributes.

    Attributes:
        classes_: The two labels, sorted. The second is the positive class.
    """

    _default_loss = "log_loss"
    classes_: Array
    has_probabilities_: bool
    threshold_: float  # the raw score at which the classes are equally likely

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit an array or a pandas, polars or pyarrow frame; text columns are categories."""
        booster = self._booster()
        classes, labels = read_classes(y, sample_weight)
        if y_val is not None:
            y_val = encode_classes(y_val, classes, sample_weight_val, "y_val")
        datasets = read_datasets(X, labels, sample_weight, X_val, y_val, sample_weight_val)
        warn_of_column_vector(y)
        link, threshold = read_scores(booster.loss)
        return self._train(
            booster,
            *datasets,
            link,
            classes_=classes,
            has_probabilities_=link is not None,
            threshold_=threshold,
        )

    def decision_function(self, X: Any) -> Floats:
        """The raw score, shifted to be zero where the classes are equally likely."""
        return self.predict_raw(X) - self.threshold_

    def predict(self, X: Any) -> Array:
        return self._classify(self.predict_raw(X))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, as (rows, 2)."""
        return self._probabilities(self.predict_raw(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        check_is_fitted(self)
        return map(self._classify, self.model_.staged_predict_raw(X))

    @available_if(_has_probabilities)
    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        check_is_fitted(self)
        return map(self._probabilities, self.model_.staged_predict_raw(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _classify(self, scores: Floats) -> Array:
        return self.classes_[(scores > self.threshold_).astype(np.intp)]

    def _probabilities(self, scores: Floats) -> Floats:
        positive = np.clip(self.model_.link(scores), 0.0, 1.0)
        return np.column_stack([1 - positive, positive])
