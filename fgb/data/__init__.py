"""Arrays and frames in, checked NumPy arrays out. Only this package knows pandas from polars."""

from fgb.data.classes import encode_classes, read_classes
from fgb.data.dataset import Dataset, read_datasets, read_labels, read_weights
from fgb.data.schema import Schema, Table

__all__ = [
    "Dataset",
    "Schema",
    "Table",
    "encode_classes",
    "read_classes",
    "read_datasets",
    "read_labels",
    "read_weights",
]
