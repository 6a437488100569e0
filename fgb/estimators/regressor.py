"""Regression on any loss."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from fgb.data import read_datasets
from fgb.estimators.base import BaseFGB, warn_of_column_vector
from fgb.fitted import FittedRegressor


class FGBRegressor(RegressorMixin, BaseFGB, FittedRegressor):  # type: ignore[misc]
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
