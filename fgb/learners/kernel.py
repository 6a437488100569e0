"""Kernel ridge regression as a base learner."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fgb.arrays import Floats
from fgb.data import Table
from fgb.learners.basis import find_basis
from fgb.learners.jax_learner import JaxLearner
from fgb.learners.least_squares import MOST_COLUMNS, Joint
from fgb.learners.protocol import Prepared
from fgb.model.parametric import Landmarks
from fgb.settings import require_integer, require_number

_MOST_CELLS = 2**30  # of the kernel matrix, which then takes 8.6 GB


@dataclass(frozen=True)
class Kernel(JaxLearner):
    """Ridge regression with the kernel `exp(-gamma |x - x'|²)`, in Nyström's approximation.

    Distances are between standardised numbers, and indicators of categories and of NaN.

    Args:
        n_landmarks: How many training rows centre a kernel. They are kept in the model.
        gamma: Larger is more local. `None` is 1 over the mean squared distance between rows.
        l2: The penalty on the function's norm in each round, worth this many average rows.
    """

    n_landmarks: int = 500
    gamma: float | None = None
    l2: float = 1.0

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        require_integer("n_landmarks", self.n_landmarks, 1, MOST_COLUMNS - 1)
        require_number("l2", self.l2, allow_zero=True)
        if self.gamma is not None:
            require_number("gamma", self.gamma)
        n_rows = table.values.shape[0]
        n_landmarks = min(self.n_landmarks, n_rows)
        if n_rows * n_landmarks > _MOST_CELLS:
            raise ValueError(
                f"{n_rows} rows times {n_landmarks} landmarks exceed the limit of {_MOST_CELLS} "
                f"kernel values. Use at most `n_landmarks={_MOST_CELLS // n_rows}`."
            )
        basis, inputs = find_basis(table, sample_weight)
        # The rows that win an exponential race are a weighted sample without replacement.
        times = np.random.default_rng(0).exponential(size=n_rows)
        chosen = np.argsort(times if sample_weight is None else times / sample_weight)[:n_landmarks]
        points = inputs.take(chosen).to_array(len(basis.mean))
        gamma = self.gamma or 1 / (2 * points.var(axis=0).sum() or 1.0)
        encoder = Landmarks(basis, points, float(gamma))
        design = encoder(table.values)
        norm = sparse.block_diag([sparse.csr_array((1, 1)), design.dense[chosen, 1:]])
        return Prepared(encoder, Joint.of(design, sample_weight, self.l2 * norm))
