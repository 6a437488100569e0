"""Split raw scores into a base value and each feature's contribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from fgb.arrays import Array, Floats, Sparse
from fgb.cpu.threads import count_threads, each, spans
from fgb.data import Schema
from fgb.devices import to_host
from fgb.model.additive import Model
from fgb.model.effects import effects, is_additive
from fgb.model.nodes import Nodes, is_forest
from fgb.model.parts import parts
from fgb.model.shapley import BLOCK, TreeShapley
from fgb.model.wording import column_names, learner_name, time_as_text


@dataclass(frozen=True, eq=False)
class Explanation:
    """`base_values + values.sum(axis=1)` is the raw score.

    Attributes:
        values: Shapley values, (rows, features) or (rows, features, outputs).
        base_values: The mean raw score of the training rows, (rows,) or (rows, outputs).
        data: The rows as the model read them: categories as numbers, and times in microseconds.
    """

    values: Floats
    base_values: Floats
    data: Array
    feature_names: list[str]
    output_names: list[str] | None
    _schema: Schema

    def __repr__(self) -> str:
        return f"Explanation(values={self.values!r}, feature_names={self.feature_names})"

    def to_shap(self) -> Any:
        """A `shap.Explanation`, which the plots of the shap package take."""
        import shap
        from scipy.sparse import issparse

        data = np.array(self.data.toarray() if issparse(self.data) else self.data, np.float64)
        shown = data.astype(object)
        for position, field in enumerate(self._schema.fields):
            column = data[:, position]
            if field.categories:
                # The plots take each label's place on an axis from the data, so NaN will not do.
                column[np.isnan(column)] = len(field.categories)
                labels = np.array([*map(str, field.categories), "(missing or unseen)"], object)
                shown[:, position] = labels[column.astype(np.intp)]
            elif field.is_time:
                shown[:, position] = [_Time(value) for value in column]
        return shap.Explanation(
            self.values,
            self.base_values,
            data,
            display_data=shown,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )


@dataclass(frozen=True)
class _Time:
    """Prints as a date. Given strings instead, a scatter plot would draw a tick for every row."""

    microseconds: float

    def __str__(self) -> str:
        return time_as_text(self.microseconds)


def explain(model: Model, X: Any, n_jobs: int | None = None) -> Explanation:
    """Path-dependent TreeSHAP for trees, and each feature's centred term for additive learners."""
    if (explainers := _EXPLAINERS.get(model)) is None:
        explainers = _EXPLAINERS[model] = [_Explainer.of(part) for part in parts(model)]
    data, start = to_host(model.schema.read(X)), np.asarray(model.start)
    values, base = np.zeros((*data.shape, start.size)), np.empty((len(data), *start.shape))
    base[:] = start
    for explainer in explainers:
        explainer.add_to(values, data, count_threads(n_jobs))
        base += explainer.mean
    return Explanation(
        values.reshape(*data.shape, *start.shape),
        base,
        data.matrix if isinstance(data, Sparse) else data,
        column_names(model.schema),
        list(model.outputs) if model.outputs else None,
        model.schema,
    )


class _Explainer(NamedTuple):
    """For the rounds of one learner."""

    mean: Floats  # of their sum over the training rows
    add: Callable[[Floats, Array], None]  # to the values (rows, features, outputs) of some data
    block: int  # the rows to give it at a time

    @classmethod
    def of(cls, part: Model) -> Self:
        if is_forest(part):
            trees = TreeShapley.of(nodes := Nodes.of(part.terms))
            mean = nodes.values[nodes.roots].sum(axis=0)
            return cls(mean, partial(_add_trees, part.encoder, trees), BLOCK)
        if is_additive(part):
            mean, _ = effects(part, np.empty((0, len(part.schema.fields))))
            return cls(mean, partial(_add_terms, part), 8192)
        raise ValueError(
            "Exact explanations exist for Trees, Linear and Splines, but this model has rounds of "
            f"{learner_name(part)}. Use scikit-learn's `permutation_importance`, or "
            "`shap.Explainer(model.predict_raw, X)` for estimates."
        )

    def add_to(self, values: Floats, data: Array, threads: int) -> None:
        each(lambda rows: self.add(values[rows], data[rows]), spans(len(data), self.block), threads)


def _add_trees(bins: Any, trees: TreeShapley, values: Floats, data: Array) -> None:
    trees.add_to(values, bins.encode(data, trees.features))


def _add_terms(part: Model, values: Floats, data: Array) -> None:
    values += effects(part, np.asarray(data))[1].reshape(values.shape)


# Preparing a model takes longer than explaining a row.
_EXPLAINERS: WeakKeyDictionary[Model, list[_Explainer]] = WeakKeyDictionary()
