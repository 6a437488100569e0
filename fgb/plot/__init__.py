"""Pictures of losses, proofs and models. Each draws on `ax`, or on a new figure, and returns it."""

from fgb.plot.features import importances, shapes
from fgb.plot.proofs import history, line, loss, step

__all__ = ["history", "importances", "line", "loss", "shapes", "step"]
