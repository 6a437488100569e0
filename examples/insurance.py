"""Claim counts. The exposure is a column of `y`, so it follows its rows through every split."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats
from jax.scipy.special import gammaln
from sklearn.model_selection import cross_val_score

import fgb

rng, n = np.random.default_rng(0), 20_000
X = pd.DataFrame({"bonus_malus": rng.integers(0, 23, n), "age": rng.integers(18, 90, n)})
rate = np.exp(-1.5 + 0.07 * X["bonus_malus"] + 0.5 * (X["age"] < 25))
exposure = rng.uniform(0.1, 1, n)
proneness = rng.gamma(2, 1 / 2, n)  # unobserved, so the counts have theta = 2
y = pd.DataFrame({"claims": rng.poisson(exposure * rate * proneness), "exposure": exposure})


@fgb.loss(target="claims", link="log")
def poisson(y, z):
    return -stats.poisson.logpmf(y["claims"], y["exposure"] * jnp.exp(z))


@fgb.loss(target="claims", link="log", distribution="negative_binomial")
def negative_binomial(y, z, theta: float = fgb.learn(1.0, positive=True)):
    count, odds = y["claims"], y["exposure"] * jnp.exp(z) / theta
    ways = gammaln(count + theta) - gammaln(theta) - gammaln(count + 1)
    return (count + theta) * jnp.log1p(odds) - count * jnp.log(odds) - ways


trees = fgb.learners.Trees(max_depth=2, monotone={"bonus_malus": 1})
for loss in (poisson, negative_binomial):
    model = fgb.FGBRegressor(loss=loss, learner=trees)
    print(f"{loss.name}: held-out NLL {-cross_val_score(model, X, y, cv=3).mean():.4f}")

model.fit(X, y)
print(f"Learnt theta: {model.parameters_['theta']:.2f}")
print("Claims a year:", model.predict(X[:3]))
print("Chance of a year with none:", model.predict_distribution(X[:3]).cdf(0))
