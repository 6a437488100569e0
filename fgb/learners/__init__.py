"""Base learners: they propose a direction and know nothing of the loss."""

from fgb.learners.adapter import as_learner
from fgb.learners.best_of import BestOf
from fgb.learners.protocol import Choice, Direction, Fitted, Learner, Partition, Prepared
from fgb.learners.trees.learner import Trees

__all__ = [
    "BestOf",
    "Choice",
    "Direction",
    "Fitted",
    "Learner",
    "Partition",
    "Prepared",
    "Trees",
    "as_learner",
]
