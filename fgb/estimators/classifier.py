"""Binary classification on any loss."""

from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fgb.data import encode_classes, read_classes, read_datasets
from fgb.estimators.base import BaseFGB, warn_of_column_vector
from fgb.fitted import FittedClassifier
from fgb.losses.probability import read_scores


def _has_probabilities(classifier: "FGBClassifier") -> bool:
    if classifier.__sklearn_is_fitted__():
        return classifier.has_probabilities_
    try:
        return read_scores(classifier._loss()).link is not None
    except (TypeError, ValueError):
        return True  # Leave it to `fit` to say what is wrong with the loss.


class FGBClassifier(ClassifierMixin, BaseFGB, FittedClassifier):  # type: ignore[misc]
    """Binary classification on any loss, which receives the labels as 0 and 1.

    Probabilities come from the loss's declared link or else from the loss itself. A loss that
    does not determine them, such as the hinge, has no `predict_proba`.

    `BaseFGB` describes the parameters and the other fitted attributes.

    Attributes:
        classes_: The two labels, sorted. The second is the positive class.
    """

    _default_loss = "log_loss"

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
            is_multilabel_=False,
            threshold_=threshold,
        )

    predict_proba = available_if(_has_probabilities)(FittedClassifier.predict_proba)
    staged_predict_proba = available_if(_has_probabilities)(FittedClassifier.staged_predict_proba)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
