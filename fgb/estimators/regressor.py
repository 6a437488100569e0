"""Regression on any loss."""

from collections.abc import Iterator
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fgb.arrays import Floats
from fgb.data import read_datasets
from fgb.estimators.base import BaseFGB, warn_of_column_vector


class FGBRegressor(RegressorMixin, BaseFGB):  # type: ignore[misc]
    """Gradient boosting on any loss, with a proof that each round lowers the training risk.

        FGBRegressor(loss=lambda y, z: jnp.log1p((y - z) ** 2)).fit(X, y).predict(X)

    `BaseFGB` describes the parameters and the fitted attributes.
    """

    _default_loss = "squared"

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
        datasets = read_datasets(X, y, sample_weight, X_val, y_val, sample_weight_val)
        warn_of_column_vector(y)
        return self._train(booster, *datasets)

    def predict(self, X: Any) -> Floats:
        """The raw scores, passed through the inverse of the loss's link if it declares one."""
        check_is_fitted(self)
        return self.model_.predict(X, self.n_jobs, self.device)

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        check_is_fitted(self)
        return map(self.model_.link, self.model_.staged_predict_raw(X))
