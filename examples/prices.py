"""Prices in dollars, with no scaling: a lopsided cost, outliers, quantiles and distributions."""

import jax.numpy as jnp
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

import fgb
from fgb import losses

rng = np.random.default_rng(0)
X, signal = make_friedman1(8000, random_state=0)
y = 15_000 * signal + 30_000 * (0.3 + X[:, 0]) * rng.standard_t(4, len(X))
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# Guessing too low costs three times as much as guessing too high.
model = fgb.FGBRegressor(loss=lambda y, z: jnp.where(y > z, 3 * (y - z), z - y))
too_low = model.fit(X_train, y_train).predict(X_test) < y_test
print(f"Lopsided cost: {too_low.mean():.0%} of the guesses are too low")

# A tenth of the training labels have one zero too many.
mistyped = y_train * np.where(rng.random(len(y_train)) < 0.1, 10, 1)
model = fgb.FGBRegressor(loss=lambda y, z: jnp.log1p(((y - z) / 50_000) ** 2))
errors = model.fit(X_train, mistyped).predict(X_test) - y_test
print(f"Cauchy: clean MAE {np.abs(errors).mean():,.0f}")

model = fgb.FGBRegressor(loss=losses.Quantiles([0.1, 0.5, 0.9])).fit(X_train, y_train)
print("Quantiles: shares below", (y_test[:, None] < model.predict(X_test)).mean(axis=0))

for loss in (losses.Normal(), losses.StudentT()):
    predicted = fgb.FGBRegressor(loss=loss).fit(X_train, y_train).predict_distribution(X_test)
    low, high = predicted.interval(0.9)
    covered, nll = np.mean((low < y_test) & (y_test < high)), -predicted.log_density(y_test).mean()
    print(f"{predicted.family}: NLL {nll:.3f}; the 90% intervals hold {covered:.0%}")
