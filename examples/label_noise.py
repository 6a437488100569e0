"""Does a bounded loss resist label noise? A paper in one page.

Background. A convex loss charges a mislabelled row more the surer the model is of the truth. Long
and Servedio ("Random classification noise defeats all convex potential boosters", 2010) show that
on some separable data a little noise therefore ruins every convex booster of linear scores.

Proposal. The loss (1 - p^q) / q, where p is the probability given to the label, tends to the
logistic loss as q goes to 0, but never charges more than 1 / q. It is not convex.

Method. Training labels are flipped at random, and test labels are not. We compare it with the
logistic loss over five folds: with linear scores on a trap in the manner of that paper, and with
trees on handwritten digits, odd against even.

Result. It escapes the trap. With trees, which can isolate a mislabelled row, it gains nothing.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import fgb
from fgb.learners import Linear, Trees


@fgb.margin_loss
def bounded(m, q=0.9):
    return (1 - jax.nn.sigmoid(m) ** q) / q


def trap(n_rows):
    """21 features vote on the label, and the majority is always right.

    A quarter of the rows are unanimous. Flipped, they are so costly that a convex loss shrinks the
    weights of the last ten features, which another quarter oppose, until the close votes go wrong.
    """
    rng = np.random.default_rng(0)
    votes = np.ones((n_rows, 21))
    votes[1::4, 11:] = -1
    for close in (votes[2::4], votes[3::4]):
        close[:, :6] = close[:, 11:15] = -1
        close[:] = np.hstack([rng.permuted(part, axis=1) for part in np.hsplit(close, [11])])
    y = rng.choice([-1, 1], n_rows)
    return y[:, None] * votes, y


def experiment(learner, X, y):
    estimator = fgb.FGBClassifier(learner=learner, n_estimators=60)
    return fgb.compare(["log_loss", bounded], X, y, estimator=estimator, label_noise=[0, 0.1, 0.2])


images, digit = load_digits(return_X_y=True)
results = {
    "the trap, with linear scores": experiment(Linear(), *trap(1800)),
    "digits, with trees": experiment(Trees(max_depth=4), images, digit % 2),
}

figure, panels = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
fgb.plot.loss(bounded, scores=(-6, 6), ax=panels[0])
for (title, result), panel in zip(results.items(), panels[1:], strict=True):
    print(f"\n{title}\n{result}")
    result.plot(ax=panel).set_title(title)

if __name__ == "__main__":
    figure.savefig("label_noise.png", dpi=80)
