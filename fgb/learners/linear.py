"""Linear functions as a base learner."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fgb.arrays import Floats
from fgb.data import Table
from fgb.learners.basis import find_basis
from fgb.learners.jax_learner import JaxLearner
from fgb.learners.least_squares import Componentwise, Joint, find_groups
from fgb.learners.protocol import Prepared
from fgb.model.basis import INTERCEPT
from fgb.settings import require_number


@dataclass(frozen=True)
class Linear(JaxLearner):
    """Ridge regression on standardised numbers, and on indicators of categories and of NaN.

    Args:
        l2: The ridge penalty, worth this many average rows. It shrinks each round's fit, not the
            sum of the rounds, which tends to the unpenalised linear model.
        componentwise: Whether each round moves only the one best feature. Stopping early then
            selects variables, much as the lasso does.
    """

    l2: float = 1.0
    componentwise: bool = False

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        require_number("l2", self.l2, allow_zero=True)
        basis, design = find_basis(table, sample_weight)
        ridge = np.where(basis.owner == INTERCEPT, 0.0, self.l2)
        penalty = sparse.diags_array(ridge, format="csr")
        if not self.componentwise:
            return Prepared(basis, Joint.of(design, sample_weight, penalty))
        groups = find_groups(basis, design, sample_weight)
        return Prepared(basis, Componentwise.of(basis, design, groups, penalty))
