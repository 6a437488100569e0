"""A fitted estimator as a model file, and back."""

from typing import Any

import numpy as np

from fgb.arrays import Array
from fgb.data.literals import to_literal
from fgb.fitted.predictors import FittedClassifier, FittedModel, FittedRanker, FittedRegressor
from fgb.model.additive import Model
from fgb.model.file import archive
from fgb.model.file.entries import Entry
from fgb.model.file.models import read_model, write_model

_KINDS = {"classifier": FittedClassifier, "ranker": FittedRanker, "regressor": FittedRegressor}


def load(path: archive.PathLike) -> Any:
    """The model that `save` wrote: a `FittedRegressor`, `FittedClassifier` or `FittedRanker`.

    It predicts and explains as the estimator did, and needs none of the code that trained it.
    Nothing in the file is run. One that is damaged, or of a newer format, raises ValueError.
    """
    return archive.read(path, _read)


def save(fitted: FittedModel, model: Model, path: archive.PathLike) -> None:
    document = {
        "kind": next(name for name, kind in _KINDS.items() if isinstance(fitted, kind)),
        "model": write_model(model),
        "classes": _write_classes(fitted) if isinstance(fitted, FittedClassifier) else None,
        "initial_risk": np.asarray(fitted.initial_risk_, float),
        "history": {name: _as_column(values) for name, values in fitted.history_.items()},
        "resume": to_literal(getattr(fitted, "resume_", None)),
    }
    archive.write(path, document, _read)


def _read(root: Entry) -> FittedModel:
    fitted = _KINDS[root["kind"].choice(_KINDS)]()
    fitted.model_ = read_model(root["model"])
    fitted.initial_risk_ = float(root["initial_risk"].array("<f8", ()))
    fitted.history_ = {name: entry.array() for name, entry in root["history"].members().items()}
    if isinstance(fitted, FittedClassifier):
        _read_classes(root["classes"], fitted)
    if (resume := root["resume"].literal()) is not None:
        root["resume"].require(isinstance(resume, dict), "be a mapping")
        fitted.resume_ = resume
    return fitted


def _as_column(values: Any) -> Array:
    column = np.asarray(values)
    return column.astype(str) if column.dtype.kind in "OT" else column


def _write_classes(classifier: FittedClassifier) -> dict[str, Any]:
    labels = classifier.classes_
    return {
        "labels": labels if labels.dtype.kind in "biufU" else to_literal(list(labels)),
        "has_probabilities": bool(classifier.has_probabilities_),
        "is_multilabel": bool(classifier.is_multilabel_),
        "threshold": np.asarray(classifier.threshold_, float),
    }


def _read_classes(entry: Entry, classifier: FittedClassifier) -> None:
    labels, model = entry["labels"], classifier.model_
    if isinstance(labels.value, list):
        classifier.classes_ = np.fromiter(labels.labels(), object)
    else:
        classifier.classes_ = labels.array(shape=(None,))
    classifier.has_probabilities_ = entry["has_probabilities"].flag()
    classifier.is_multilabel_ = entry["is_multilabel"].flag()
    classifier.threshold_ = entry["threshold"].number()
    linked = model.link(np.zeros((1, *np.shape(model.start))), model.parameters)
    n_classes = 2 if linked.ndim == 1 else linked.shape[1]
    labels.require(len(classifier.classes_) == n_classes, f"have {n_classes} classes")
