"""All that a fitted estimator does but fit. It needs neither JAX nor scikit-learn."""

from fgb.fitted.predictors import FittedClassifier, FittedModel, FittedRanker, FittedRegressor
from fgb.fitted.saving import load

__all__ = ["FittedClassifier", "FittedModel", "FittedRanker", "FittedRegressor", "load"]
