"""Step rules: how far to go along a direction, and the proof that the risk falls."""

from fgb.steps.line import Line
from fgb.steps.rules import Certified, DescentLemma, Fixed, LineSearch, Step, StepRule

__all__ = ["Certified", "DescentLemma", "Fixed", "Line", "LineSearch", "Step", "StepRule"]
