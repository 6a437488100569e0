"""A fifth of the labels are flipped. Search for the surrogate loss that minds least."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split

import fgb

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
flipped = y_train ^ (np.random.default_rng(0).random(len(y_train)) < 0.2)

grid = [
    {"loss": ["log_loss", "exponential", "savage", "sigmoid"]},
    {"loss": ["focal"], "loss__gamma": [1.0, 3.0]},
]
# A fixed metric, because the losses' own values cannot be compared.
search = GridSearchCV(fgb.FGBClassifier(), grid, scoring="accuracy", cv=3).fit(X_train, flipped)
print(f"{search.best_params_}: error on clean labels {1 - search.score(X_test, y_test):.3f}")
