"""Order the documents of each query, with the built-in losses and with one of your own."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_score

import fgb

rng, n = np.random.default_rng(0), 4000
X = rng.normal(size=(n, 5))
merit = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n)
y = pd.DataFrame({"relevance": np.digitize(merit, [0, 1, 2]), "qid": rng.integers(200, size=n)})


@fgb.loss(target="relevance", group="qid")
def softmax_of_clicks(y, z, mask):
    return -jnp.sum(jax.nn.log_softmax(z, where=mask), where=mask & (y["relevance"] > 0))


folds = list(GroupKFold(3).split(X, groups=y["qid"]))
for loss in (fgb.losses.ListNet(), fgb.losses.RankNet(), softmax_of_clicks):
    ndcg = cross_val_score(fgb.FGBRanker(loss=loss), X, y, cv=folds).mean()
    print(f"{loss.name}: held-out NDCG {ndcg:.3f}")
