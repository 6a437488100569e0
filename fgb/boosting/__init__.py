"""The boosting loop: one round, the two drivers that repeat it, and when to stop."""

from fgb.boosting.booster import Booster
from fgb.boosting.history import Report
from fgb.boosting.state import State

__all__ = ["Booster", "Report", "State"]
