"""The boosting loop: one round, the two drivers that repeat it, and when to stop."""

from fgb.boosting.booster import Booster, State
from fgb.boosting.history import Report

__all__ = ["Booster", "Report", "State"]
