"""How a model's columns are named in other runtimes, and fed to them."""

from collections.abc import Container, Hashable, Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from fgb.arrays import Array, Sparse
from fgb.data import Schema
from fgb.devices import to_host
from fgb.export.trees import unwrap
from fgb.fitted import FittedModel
from fgb.model.additive import Model
from fgb.model.wording import column_names

MATRIX = "X"


def encode(model: FittedModel | Model, X: Any) -> Array:
    """`X` as the float64 matrix that the model's LightGBM export takes.

    Columns are in the order of training, a category is its position in the export's list, a time is
    in microseconds, and missing values and unseen categories are NaN. A sparse matrix stays sparse.
    """
    values = to_host(unwrap(model).schema.read(X))
    if isinstance(values, Sparse):
        # LightGBM warns of SciPy's newer sparse arrays as it converts them.
        return csr_matrix(values.matrix, dtype=np.float64)
    return np.ascontiguousarray(values, np.float64)


def onnx_inputs(model: FittedModel | Model, X: Any) -> dict[str, Array]:
    """`X` as the inputs of the model's ONNX export, for `session.run(None, inputs)`."""
    schema = unwrap(model).schema
    values = np.ascontiguousarray(to_host(schema.read(X)), np.float64)
    if takes_a_matrix(schema):
        return {MATRIX: values}
    inputs = {}
    for name, field, column in zip(input_names(schema), schema.fields, values.T, strict=True):
        if field.categories:
            keys = as_keys(field.categories)
            missing = np.nan if keys.dtype == float else unused("", set(keys))
            column = np.append(keys, missing)[np.nan_to_num(column, nan=-1).astype(np.intp)]
        inputs[name] = np.ascontiguousarray(column)
    return inputs


def takes_a_matrix(schema: Schema) -> bool:
    return schema.names is None and not any(field.categories for field in schema.fields)


def input_names(schema: Schema) -> list[str]:
    return distinct(column_names(schema))


def as_keys(categories: tuple[Hashable, ...]) -> Array:
    """Categories as float64 if that holds them all exactly, and otherwise as distinct strings."""
    if all(isinstance(level, int | float) and float(level) == level for level in categories):
        return np.array(categories, np.float64)
    texts = [str(level) for level in categories]
    if len(set(texts)) < len(texts):
        raise ValueError(
            f"Some of the categories that start with {list(categories[:3])} differ only in their "
            "type, so an export could not tell them apart. Convert the column to text and refit."
        )
    return np.array(texts, object)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with underscores appended to any that is empty or has come before."""
    taken = {"": None}
    for name in names:
        taken[unused(name, taken)] = None
    return list(taken)[1:]


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
