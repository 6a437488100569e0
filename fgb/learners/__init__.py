"""Base learners: they propose a direction and know nothing of the loss."""

from fgb.learners.adapter import as_learner
from fgb.learners.best_of import BestOf
from fgb.learners.kernel import Kernel
from fgb.learners.linear import Linear
from fgb.learners.mlp import MLP
from fgb.learners.protocol import Choice, Direction, Fitted, Learner, Partition, Prepared
from fgb.learners.splines import Splines
from fgb.learners.trees.learner import Trees

__all__ = [
    "MLP",
    "BestOf",
    "Choice",
    "Direction",
    "Fitted",
    "Kernel",
    "Learner",
    "Linear",
    "Partition",
    "Prepared",
    "Splines",
    "Trees",
    "as_learner",
]
