"""Boost a loss written in one line, and read the proof that comes with each round."""

import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import train_test_split

import fgb

X, y = load_diabetes(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=42)

# The Poisson loss of one row, with the score on a log scale.
model = fgb.FGBRegressor(loss=lambda y, z: jnp.exp(z) - y * z).fit(X_train, y_train)

history = model.history_
print(f"{'round':>5} {'risk':>12} {'proved bound':>13} {'L':>8}  proof")
print(f"{0:5} {model.initial_risk_:12.5f}")
for k in range(0, model.n_estimators_, max(model.n_estimators_ // 8, 1)):
    risk, bound, lipschitz = (history[name][k] for name in ("risk", "bound", "lipschitz"))
    print(f"{k + 1:5} {risk:12.5f} {bound:13.5f} {lipschitz:8.1f}  {history['proof'][k]}")

print(fgb.verify(model, X_train, y_train))
explained = d2_tweedie_score(y_test, np.exp(model.predict(X_test)), power=1)
print(f"Held-out share of the Poisson deviance explained: {explained:.3f}")
