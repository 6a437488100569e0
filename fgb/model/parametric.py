"""What `Linear`, `Splines`, `Kernel` and `MLP` leave in a model. It runs in NumPy or in JAX."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fgb.arrays import Array, Floats
from fgb.cpu.threads import spans
from fgb.model.basis import ROWS_IN_CACHE, Basis, Design


class Coefficients(NamedTuple):
    """A linear function of an encoder's columns."""

    values: Array  # (columns,) or (columns, outputs)

    def __call__(self, design: Design) -> Array:
        return design @ self.values


class Network(NamedTuple):
    """A perceptron with rectified hidden units."""

    weights: tuple[Array, ...]  # (inputs, units) for each layer; the last is 1-D for a scalar score
    biases: tuple[Array, ...]

    def __call__(self, design: Design) -> Array:
        units = design @ self.weights[0] + self.biases[0]
        for weights, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            units = units.__array_namespace__().maximum(units, 0.0) @ weights + bias
        return units


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The encoder of `Kernel`: a column of ones, then `exp(-gamma |x - point|²)` for each point."""

    basis: Basis
    points: Floats  # (landmarks, columns of the basis)
    gamma: float

    @property
    def quantiles(self) -> Floats:
        return self.basis.quantiles

    def __call__(self, values: Array) -> Design:
        design = self.basis(values)
        dense = np.ones((len(design.dense), 1 + len(self.points)))
        points, sq_norms = np.ascontiguousarray(2 * self.points.T), (self.points**2).sum(axis=1)
        for rows in spans(len(dense), ROWS_IN_CACHE):
            part = design.take(rows)
            with np.errstate(over="ignore", invalid="ignore"):
                own = (part.dense**2).sum(axis=1) + (part.entry**2).sum(axis=1)
                exponent = self.gamma * (part @ points - sq_norms - own[:, None])
            # The floor keeps out subnormal numbers, which are slow, and the NaN of an overflow.
            np.exp(np.fmax(exponent, -100.0), out=dense[rows, 1:])
        return Design(dense, design.index[:, :0], design.entry[:, :0])
