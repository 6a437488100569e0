"""Step rules: how far to go along a direction, and the proof that the risk falls."""

from fgb.steps.leaves import Leaves
from fgb.steps.line import Line
from fgb.steps.rules import Certified, DescentLemma, Fixed, LineSearch, Step, StepRule

__all__ = ["Certified", "DescentLemma", "Fixed", "Leaves", "Line", "LineSearch", "Step", "StepRule"]
