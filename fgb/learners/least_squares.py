"""Penalised least squares on fixed columns, under weights that change from round to round.

Matrices are factorised once, on the sample weights. Each solver takes one output's residuals and
weights, and returns coefficients and the fit. Penalties are in units of the mean row's weight.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import lax

from fgb.arrays import Array, Floats
from fgb.cpu.threads import spans
from fgb.learners.protocol import Fitted
from fgb.model.basis import Basis, Design
from fgb.model.parametric import Coefficients

MOST_COLUMNS = 8192  # that are fitted jointly; each square matrix then takes 0.5 GB
_JITTER = 1e-10  # of the diagonal, so that collinear columns can be factorised
_SPARSE_COST = 20  # A product is quicker dense if one entry in so many is filled.
_TOLERANCE = 0.01  # The solver stops when it seems to lack this share of the possible gain.
_MOST_ITERATIONS = 25


class _ByColumn(NamedTuple):
    """A `Design` with its dense part transposed, which triples the speed of a narrow product."""

    dense: Array
    index: Array
    entry: Array

    @classmethod
    def of(cls, design: Design) -> Self:
        return cls(design.dense.T, design.index, design.entry)

    def __matmul__(self, coefficients: Array) -> Array:
        rest = (self.entry * coefficients[self.index]).sum(axis=1)
        return coefficients[: len(self.dense)] @ self.dense + rest

    def transposed(self, column: Array, n_columns: int) -> Array:
        rest = jnp.zeros(n_columns).at[self.index].add(self.entry * column[:, None])
        return rest.at[: len(self.dense)].set(self.dense @ column)


class Joint(NamedTuple):
    """Fits all columns at once, by conjugate gradients. Even weights need one iteration."""

    design: _ByColumn
    factorised: Array  # (rows,) the weights of the Gram matrix
    penalty: Array  # (columns, columns)
    inverse: Array  # of the Gram matrix plus the penalty; it is the preconditioner

    @classmethod
    def of(cls, design: Design, sample_weight: Floats | None, penalty: Any) -> Self:
        """`penalty` is a sparse (columns, columns)."""
        if (n_columns := penalty.shape[0]) > MOST_COLUMNS:
            raise ValueError(
                f"The features make {n_columns} columns, and at most {MOST_COLUMNS} can be fitted "
                "at once. Pass `componentwise=True`, which has no limit."
            )
        penalty = penalty.toarray()
        matrix = _gram(design, sample_weight, n_columns) + penalty
        diagonal = matrix.diagonal()
        matrix += np.diag(np.where(diagonal > 0, _JITTER * diagonal, 1.0))
        inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), np.eye(len(matrix)))
        weights = np.ones(len(design.dense)) if sample_weight is None else sample_weight
        return jax.device_put(cls(_ByColumn.of(design), weights, penalty, inverse))

    def fit(self, residual: Array, weight: Array, seed: Array) -> Fitted:
        return _each_output(self.solve, residual, weight)

    def solve(self, residual: Array, weight: Array) -> tuple[Array, Array]:
        def is_unfinished(state: _Iterate) -> Array:
            return (state.lacking > _TOLERANCE * state.gained) & (state.count < _MOST_ITERATIONS)

        def iterate(state: _Iterate) -> _Iterate:
            move, penalised = self.design @ state.direction, self.penalty @ state.direction
            roughness = state.direction @ penalised
            length = state.lacking / (weight @ move**2 + roughness)
            # This bounds what the first step lacks, and often saves a pass over the design.
            drift = (self.factorised - length * weight) ** 2 / self.factorised
            at_most = drift @ move**2 + (1 - length) ** 2 * roughness
            gradient = lax.cond(
                (state.count == 0) & (at_most <= _TOLERANCE * length * state.lacking),
                lambda: jnp.zeros_like(state.gradient),
                lambda: state.gradient - length * (transposed(weight * move) + penalised),
            )
            steepest = self.inverse @ gradient
            lacking = gradient @ steepest
            return _Iterate(
                state.coefficients + length * state.direction,
                state.values + length * move,
                gradient,
                steepest + lacking / state.lacking * state.direction,
                lacking,
                state.gained + length * state.lacking,
                state.count + 1,
            )

        transposed = partial(self.design.transposed, n_columns=len(self.penalty))
        gradient = transposed(residual)
        steepest = self.inverse @ gradient
        zeros = jnp.zeros_like(gradient), jnp.zeros_like(residual)
        first = _Iterate(*zeros, gradient, steepest, gradient @ steepest, 0.0, 0)
        return lax.while_loop(is_unfinished, iterate, first)[:2]


class _Iterate(NamedTuple):
    coefficients: Array
    values: Array
    gradient: Array
    direction: Array
    lacking: Array  # the gain that is left, if the preconditioner were exact
    gained: Array
    count: Array


class Componentwise(NamedTuple):
    """Fits an intercept and the one feature that gains most for each degree of freedom.

    By the gain alone, a category with many levels would win on noise.
    """

    design: _ByColumn
    owner: Array  # (columns,) numbers the intercept and then the features that have columns
    # The entries of a block-diagonal matrix: for each feature, the inverse of its Gram matrix plus
    # penalty, over its degrees of freedom.
    row: Array
    column: Array
    entry: Array

    @classmethod
    def of(cls, basis: Basis, design: Design, groups: dict[int, "Group"], penalty: Any) -> Self:
        """`groups` comes from `find_groups`, and `penalty` is a sparse (columns, columns)."""
        lines = basis.lines
        alone = 1 + np.flatnonzero(np.isfinite(lines.scale) & ~np.isin(lines.feature, [*groups]))
        # A standardised column's sum of squares is the number of rows.
        triples: list[tuple[Array, ...]] = [
            (alone, alone, np.full(len(alone), 1 / len(design.dense)))
        ]
        for columns, matrix in groups.values():
            penalised = matrix + penalty[columns][:, columns].toarray()
            inverse = scipy.linalg.pinvh(penalised, atol=_JITTER * len(design.dense))
            freedom = max((inverse * matrix).sum(), 1.0)
            triples.append((*np.meshgrid(columns, columns), inverse / freedom))
        entries = (np.concatenate(part, axis=None) for part in zip(*triples, strict=True))
        _, owner = np.unique(basis.owner, return_inverse=True)
        return jax.device_put(cls(_ByColumn.of(design), owner, *entries))

    def fit(self, residual: Array, weight: Array, seed: Array) -> Fitted:
        return _each_output(self.solve, residual, weight)

    def solve(self, residual: Array, weight: Array) -> tuple[Array, Array]:
        n_columns, level = len(self.owner), residual.mean()
        gradient = self.design.transposed(residual - level * weight, n_columns)
        fits = jax.ops.segment_sum(self.entry * gradient[self.column], self.row, n_columns)
        gains = jnp.zeros(n_columns).at[self.owner].add(fits * gradient)
        coefficients = jnp.where(self.owner == gains.argmax(), fits, 0.0)

        # This round's weights set the length of that fit, and the intercept.
        values = self.design @ coefficients
        mean = weight @ values / len(values)
        bend = weight @ (values - mean) ** 2
        length = jnp.where(bend > 0, coefficients @ gradient / bend, 0.0)
        intercept = level - length * mean
        return (length * coefficients).at[0].set(intercept), length * values + intercept


class Group(NamedTuple):
    """The columns of one feature."""

    columns: Array
    gram: Floats  # of the centred columns


def find_groups(basis: Basis, design: Design, sample_weight: Floats | None) -> dict[int, Group]:
    """The groups of the features that have blocks. The others have one line each."""
    owner, slot_owner, groups = basis.owner, basis.slot_owner, {}
    for feature in sorted({block.feature for block in basis.blocks}):
        columns = np.flatnonzero(owner == feature)
        lines, slots = columns[columns < design.dense.shape[1]], slot_owner == feature
        index = np.searchsorted(columns, design.index[:, slots])
        own = Design(design.dense[:, lines], index, design.entry[:, slots])
        mean = basis.mean[columns]
        gram = _gram(own, sample_weight, len(columns)) - len(index) * np.outer(mean, mean)
        groups[feature] = Group(columns, gram)
    return groups


def _gram(design: Design, sample_weight: Floats | None, n_columns: int) -> Floats:
    n_dense, n_slots = design.dense.shape[1], design.index.shape[1]
    gram = np.zeros((n_columns, n_columns))
    for rows in spans(len(design.dense), 4096):
        dense, index, entry = design.take(rows)
        if sample_weight is not None:
            root = np.sqrt(sample_weight[rows, None])
            dense, entry = root * dense, root * entry
        gram[:n_dense, :n_dense] += dense.T @ dense
        if n_slots:
            rest = Design(dense, index, entry).sparse_part(n_columns)
            gram[n_dense:, :n_dense] += rest.T @ dense
            rest = rest.toarray() if rest.shape[1] < _SPARSE_COST * n_slots else rest
            gram[n_dense:, n_dense:] += rest.T @ rest
    gram[:n_dense, n_dense:] = gram[n_dense:, :n_dense].T
    return gram


def _each_output(
    solve: Callable[..., tuple[Array, Array]], residual: Array, weight: Array
) -> Fitted:
    solve = solve if residual.ndim == 1 else jax.vmap(solve, in_axes=1, out_axes=1)
    coefficients, values = solve(residual, weight)
    return Fitted(Coefficients(coefficients), values)
