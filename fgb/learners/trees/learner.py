"""Histogram trees behind the learner protocol."""

from dataclasses import dataclass

import numpy as np

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.learners.protocol import Partition, Prepared
from fgb.learners.trees.binning import find_bins
from fgb.learners.trees.numba_engine import NumbaEngine
from fgb.model.bins import N_CODES
from fgb.settings import require_integer, require_number

MAX_DEPTH = 15  # A tree's splits and leaves are numbered in 16 bits.


@dataclass(frozen=True)
class Trees:
    """Regression trees on binned features, with missing values and categories.

    Args:
        max_depth: The most splits between the root and a leaf, at most 15.
        min_samples_leaf: The fewest training rows in a leaf. `None` is 20, or a twentieth of the
            rows if that is less.
        l2: A ridge penalty on leaf values, worth this many average rows. Being relative, it means
            the same at any scale of the loss, the target and the weights.
        max_bins: The most bins for a numeric feature, at most 255.
        split_rows: How many rows choose each tree's splits. If there are more, a new sample is
            drawn for each tree, favouring large residuals. Leaf values and proofs use all rows.
            "auto" samples above 675,000 rows; `None` never does.
        engine: "numba" grows trees on the CPU; so does "auto".
    """

    max_depth: int = 6
    min_samples_leaf: int | None = None
    l2: float = 1.0
    max_bins: int = N_CODES - 1
    split_rows: int | str | None = "auto"
    engine: str = "auto"

    @property
    def traceable(self) -> bool:
        return False

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        self._check_settings()
        n_rows = len(table.values)
        bins = find_bins(table, sample_weight, self.max_bins, threads)
        engine = NumbaEngine(
            bins(table.values, threads),
            bins.n_codes,
            np.array(table.n_categories) > 0,
            depth=int(self.max_depth),
            min_rows=int(self.min_samples_leaf or min(max(n_rows // 20, 1), 20)),
            l2=float(self.l2),
            sample_size=self._sample_size(n_rows),
            threads=threads,
        )
        return Prepared(bins, engine)

    def fit(self, features: NumbaEngine, residual: Array, weight: Array, seed: Array) -> Partition:
        tree, leaf = features.grow(residual, weight, int(seed))
        return Partition(tree, leaf, features.n_leaves, self.l2)

    def _sample_size(self, n_rows: int) -> int:
        if self.split_rows != "auto":
            return int(self.split_rows or n_rows)
        # Fewer than 450,000 rows cost accuracy, and drawing most of the rows saves no time.
        size = int(450 * max(n_rows, 1_000_000) ** 0.5)
        return size if n_rows > 1.5 * size else n_rows

    def _check_settings(self) -> None:
        require_integer("max_depth", self.max_depth, 1, MAX_DEPTH)
        require_integer("max_bins", self.max_bins, 2, N_CODES - 1)
        require_number("l2", self.l2, allow_zero=True)
        if self.min_samples_leaf is not None:
            require_integer("min_samples_leaf", self.min_samples_leaf, 1)
        if self.split_rows not in ("auto", None):
            require_integer("split_rows", self.split_rows, 1)
        if self.engine not in ("auto", "numba"):
            raise ValueError(f'`engine` must be "auto" or "numba", not {self.engine!r}.')
