"""Arrays and frames in, checked NumPy arrays out. Only this package knows pandas from polars."""

from fgb.data.classes import Classes
from fgb.data.dataset import Dataset, read_datasets
from fgb.data.labels import ALL, Layout, Roles, column_of, in_order, keyed_columns, read_labels
from fgb.data.schema import Schema, Table
from fgb.data.vectors import read_numbers, read_weights

__all__ = [
    "ALL",
    "Classes",
    "Dataset",
    "Layout",
    "Roles",
    "Schema",
    "Table",
    "column_of",
    "in_order",
    "keyed_columns",
    "read_datasets",
    "read_labels",
    "read_numbers",
    "read_weights",
]
