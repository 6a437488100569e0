"""Times to an event that not everybody was followed long enough to see."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fgb
from fgb import losses

rng, n = np.random.default_rng(0), 5000
X = pd.DataFrame({"age": rng.uniform(30, 90, n), "stage": rng.integers(1, 5, n)})
true_time = rng.lognormal(9 - 0.03 * X["age"] - 0.4 * X["stage"], 0.3 + 0.2 * X["stage"])
follow_up = rng.uniform(100, 2000, n)
y = pd.DataFrame({"days": np.minimum(true_time, follow_up), "died": true_time <= follow_up})
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
patients = pd.DataFrame({"age": [50, 80], "stage": [1, 4]})

for family in (losses.CensoredLogNormal, losses.Weibull):
    model = fgb.FGBRegressor(loss=family(time="days", event="died")).fit(X_train, y_train)
    predicted = model.predict_distribution(patients)
    print(f"{predicted.family}: held-out NLL {-model.score(X_test, y_test):.3f}")
    print("  median days:", predicted.quantile(0.5).round())
    print("  alive after one year and three:", predicted.survival([[365, 1095]]).round(2).tolist())

cox = fgb.FGBRegressor(loss=losses.Cox(time="days", event="died")).fit(X_train, y_train)
young, old = cox.predict(patients)
print(f"Cox: the second patient's hazard is {np.exp(old - young):.0f} times the first's")
