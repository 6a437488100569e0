"""Learning to rank on any loss over groups."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from fgb.arrays import Array, Floats
from fgb.data import ALL, read_datasets, read_labels, read_weights
from fgb.estimators.base import BaseFGB
from fgb.fitted import FittedRanker
from fgb.losses import Loss
from fgb.settings import require_integer


class FGBRanker(BaseFGB, FittedRanker):
    """Scores that order the rows of each group, such as the documents of a query.

        FGBRanker().fit(X, frame[["relevance", "qid"]]).predict(X_new)

    `y` is a frame with the loss's `group` column and the relevance. If it has more columns, the
    loss's `target` names the relevance. `BaseFGB` describes the parameters.
    """

    _default_loss = "listnet"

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
        """Rows may come in any order. A weight is that of the row's whole group."""
        booster = self._booster()
        if booster.loss.group in (None, ALL):
            raise ValueError(
                f"A ranker needs a loss with a column of groups, and `{booster.loss.name}` has "
                'none. Declare it with `fgb.loss(group="qid")`.'
            )
        datasets = read_datasets(
            booster.loss.roles, X, y, sample_weight, X_val, y_val, sample_weight_val
        )
        return self._train(booster, *datasets)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, k: int | None = None) -> float:
        """The mean NDCG of the groups' first `k` rows, or of all, with gains `2**relevance - 1`."""
        scores = self.predict_raw(X)
        return mean_ndcg(self.loss_, scores, y, sample_weight, k)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"  # so that partial dependence and the like accept it
        return tags


def mean_ndcg(loss: Loss, scores: Floats, y: Any, sample_weight: Any, k: int | None) -> float:
    """Tied rows share their ranks' discounts, and a group with nothing relevant counts as 1."""
    if k is not None:
        require_integer("k", k, 1)
    weights = read_weights(sample_weight, len(scores))
    labels, layout = read_labels(y, loss.roles, len(scores))
    if not layout.has_groups or (loss.target is None and layout.shape != (2,)):
        raise ValueError("NDCG needs the loss's `group` and `target` to name two columns of y.")
    _, first, group = np.unique(labels[:, -1], return_index=True, return_inverse=True)
    gains = 2.0 ** layout.target_of(labels) - 1
    if not (is_gain := (gains >= 0) & (gains < np.inf)).all():
        raise ValueError(f"NDCG needs relevance from 0 to 1000; see row {is_gain.argmin()} of y.")
    found, ideal = (_dcg(group, order, gains, k) for order in (scores, gains))
    ndcg = np.divide(found, ideal, out=np.ones_like(ideal), where=ideal > 0)
    return float(np.average(ndcg, weights=None if weights is None else weights[first]))


def _dcg(group: Array, scores: Floats, gains: Floats, k: int | None) -> Array:
    order = np.lexsort([-scores, group])
    group, scores, gains = group[order], scores[order], gains[order]
    rank = np.arange(len(group)) - np.searchsorted(group, group)
    discount = np.where(rank < (k or len(rank)), 1 / np.log2(rank + 2), 0.0)
    tie = np.cumsum((rank == 0) | (scores != np.roll(scores, 1))) - 1
    return np.bincount(group, gains * (np.bincount(tie, discount) / np.bincount(tie))[tie])
