"""Turn feature values into the one-byte codes that trees split on."""

from dataclasses import dataclass

import numpy as np

from fgb.arrays import Array, Floats, read_only
from fgb.cpu.kernels import kernel
from fgb.cpu.threads import each, spans

N_CODES = 256
MISSING = 0  # Values take the codes from 1 up.


@dataclass(frozen=True, eq=False)
class Bins:
    """A value's code is one more than the number of its feature's edges that lie below it."""

    edges: Floats  # (features, N_CODES), ascending; at most N_CODES - 2 of them below +inf

    @property
    def n_codes(self) -> Array:
        """How many codes each feature uses, `MISSING` included."""
        return (self.edges < np.inf).sum(axis=1) + 2

    def __call__(self, values: Array, threads: int = 1) -> Array:
        """The codes of `values` (rows, features), as uint8 (features, rows), on their device."""
        if not isinstance(values, np.ndarray):
            from fgb.model.device import encode

            return encode(values, self.edges)
        codes = np.empty(values.shape[::-1], np.uint8)
        values = read_only(values)
        each(
            lambda rows: _encode(values, self.edges, rows.start, rows.stop, codes),
            spans(len(values), 8192),
            threads,
        )
        return codes


@kernel
def _encode(values: Array, edges: Array, start: int, stop: int, codes: Array) -> None:
    for first in range(start, stop, 256):  # Rows stay in the cache while their features pass.
        last = min(first + 256, stop)
        for feature in range(values.shape[1]):
            column, out = values[first:last, feature], codes[feature, first:last]
            own_edges = edges[feature]
            for row in range(len(column)):
                value = np.float64(column[row])
                below = np.uint64(0)
                for level in range(8):
                    stride = np.uint64(128 >> level)
                    below += stride * np.uint64(value > own_edges[below + stride - np.uint64(1)])
                out[row] = below + np.uint64(value == value)
