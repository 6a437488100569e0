"""Score predictions against the target of a `y` that also holds side data."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer, make_scorer
from sklearn.pipeline import Pipeline

from fgb.data import column_of, keyed_columns, read_numbers
from fgb.estimators.base import BaseFGB
from fgb.estimators.ranker import mean_ndcg
from fgb.losses import Loss

_NDCG = re.compile(r"ndcg(?:@(\d+))?")
# scikit-learn names its metrics so.
_LOWER_IS_BETTER = re.compile(r"(error|loss|deviance)$")


def scorer(
    metric: str | Callable[..., float], *, exposure: Hashable | None = None, **options: Any
) -> Callable[..., float]:
    """A `scoring=` for searches and cross-validation that compares predictions with the target.

    Args:
        metric: A scikit-learn scorer's name, "ndcg" or "ndcg@5" for a ranker, or a function
            `metric(target, predictions)`. It is negated if its name ends in "error", "loss" or
            "deviance", unless `greater_is_better` says otherwise.
        exposure: A column of `y` to multiply the predictions by, since they are rates.
        options: Passed to `sklearn.metrics.make_scorer` with a function.
    """
    if isinstance(metric, str):
        if options:
            raise TypeError(f"A metric that is given by name takes no options: {list(options)}.")
        if ndcg := _NDCG.fullmatch(metric):
            return _Ndcg(int(ndcg[1]) if ndcg[1] else None)
        return _OfTarget(get_scorer(metric), exposure)
    is_cost = _LOWER_IS_BETTER.search(getattr(metric, "__name__", ""))
    return _OfTarget(make_scorer(metric, **{"greater_is_better": not is_cost, **options}), exposure)


@dataclass(frozen=True)
class _Ndcg:
    k: int | None

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        return mean_ndcg(_loss_of(estimator), estimator.predict(X), y, sample_weight, self.k)


@dataclass(frozen=True)
class _OfTarget:
    inner: Any
    exposure: Hashable | None

    def __call__(self, estimator: Any, X: Any, y: Any, **options: Any) -> float:
        columns, loss = keyed_columns(y), _loss_of(estimator)
        if loss.target is not None:
            y = np.asarray(column_of(columns, loss.target))
        elif columns is not None and np.ndim(estimator.predict(X)) == 1 and len(columns) > 1:
            raise ValueError(
                f"y has the columns {list(columns)}. Name the label with `fgb.loss(target=...)`."
            )
        if self.exposure is not None:
            exposure = read_numbers(column_of(columns, self.exposure), None, "the exposure")
            estimator = _Given(estimator.predict(X) * exposure)
        return self.inner(estimator, X, y, **options)


class _Given(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Stands in for an estimator whose predictions are known."""

    def __init__(self, predictions: Any) -> None:
        self.predictions = predictions

    def predict(self, X: Any) -> Any:
        return self.predictions


def _loss_of(estimator: Any) -> Loss:
    """From within pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return _loss_of(estimator[-1])
    if isinstance(estimator, BaseFGB):
        return estimator.loss_
    return _loss_of(estimator.best_estimator_)
