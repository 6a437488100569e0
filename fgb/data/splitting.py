"""Choose the rows that are held out to pick the number of rounds."""

import numpy as np

from fgb.arrays import Array
from fgb.data.dataset import Dataset

_MOST_HELD_OUT = 100_000  # roughly


def choose_held_out(data: Dataset, seed: int) -> Array | None:
    """A fifth of the rows, or of the groups, as a mask; `None` if the groups are too few."""
    n_rows, random = len(data.labels), np.random.default_rng(seed)
    stride = max(5, n_rows // _MOST_HELD_OUT)
    if data.layout.has_groups:
        groups = np.unique(data.labels[:, -1])
        held = random.permutation(groups)[::stride]
        return np.isin(data.labels[:, -1], held) if len(groups) >= 5 else None
    # Evenly over the order of the labels, so that rare classes reach both parts.
    shuffled = random.permutation(n_rows)
    by_label = shuffled[np.argsort(data.layout.target_of(data.labels)[shuffled], kind="stable")]
    is_held = np.zeros(n_rows, bool)
    is_held[by_label[stride // 2 : -1 : stride]] = True
    return is_held
