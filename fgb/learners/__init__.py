"""Base learners: they propose a direction and know nothing of the loss."""

from fgb.learners.protocol import Choice, Direction, Fitted, Learner, Partition, Prepared
from fgb.learners.trees.learner import Trees

__all__ = ["Choice", "Direction", "Fitted", "Learner", "Partition", "Prepared", "Trees"]
