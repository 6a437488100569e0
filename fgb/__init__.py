"""Gradient boosting on any differentiable loss, with a proof for every step."""

from fgb import learners, losses, steps
from fgb.audit import verify
from fgb.boosting import Booster, Report, State
from fgb.estimators import FGBClassifier, FGBRegressor
from fgb.losses import Loss, loss, margin_loss
from fgb.losses.report import check_loss
from fgb.steps.proof import descent_bound
from fgb.theory import certify, residuals, risk

__all__ = [
    "Booster",
    "FGBClassifier",
    "FGBRegressor",
    "Loss",
    "Report",
    "State",
    "certify",
    "check_loss",
    "descent_bound",
    "learners",
    "loss",
    "losses",
    "margin_loss",
    "residuals",
    "risk",
    "steps",
    "verify",
]
