"""Read `y`: one label a row, several, or a frame with side data and groups."""

from collections.abc import Hashable, Mapping
from enum import Enum
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fgb.arrays import Array, Floats
from fgb.data.columns import as_array
from fgb.data.vectors import read_levels, read_numbers
from fgb.settings import require_integer

MAX_CLASSES = 10_000


class Whole(Enum):
    ALL = "all"

    def __repr__(self) -> str:
        return "fgb.ALL"


ALL = Whole.ALL
"""As `group=`, makes one group of the whole sample."""


class Roles(NamedTuple):
    """What the loss and the estimator say of `y`."""

    target: Hashable | None = None
    group: Hashable | None = None
    n_classes: int | None = 0  # if the target is the number of a class; `None` is to count them


class Layout(NamedTuple):
    """What a row of labels holds."""

    shape: tuple[int, ...] = ()
    names: tuple[Hashable, ...] | None = None  # of a frame's columns
    target: int = 0  # the label's column, or the first one
    has_groups: bool = False  # the last column numbers them
    n_classes: int = 0

    def target_of(self, labels: Array) -> Array:
        return labels[:, self.target] if self.shape else labels


def named_columns(y: Any, name: str = "y") -> dict[Hashable, Any] | None:
    """The columns of a frame, a mapping or a structured array; `None` for anything else."""
    if isinstance(y, Mapping):
        return dict(y)
    if isinstance(y, np.ndarray):
        return {column: y[column] for column in y.dtype.names} if y.dtype.names else None
    try:
        frame = nw.from_native(y, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has duplicate column names. Rename or drop them.") from error
    return (
        {key: frame.get_column(key) for key in frame.columns}
        if isinstance(frame, nw.DataFrame)
        else None
    )


def keyed_columns(y: Any, name: str = "y") -> dict[Hashable, Any] | None:
    """`named_columns`, or else an array's columns by number."""
    if (columns := named_columns(y, name)) is not None or (matrix := _as_matrix(y)) is None:
        return columns
    return dict(enumerate(matrix.T))


def column_of(columns: Mapping[Hashable, Any] | None, key: Hashable, name: str = "y") -> Any:
    if columns is None:
        raise ValueError(f"The loss needs the column {key!r}, so {name} must be a frame with it.")
    if key not in columns:
        raise ValueError(f"{name} lacks the column {key!r}. Its columns are {list(columns)}.")
    return columns[key]


def in_order(y: Any, names: tuple[Hashable, ...] | None, name: str = "y") -> Any:
    """`y` with just these columns, if there are names and it has named columns too."""
    if names is None or (columns := named_columns(y, name)) is None:
        return y
    return {key: column_of(columns, key, name) for key in names}


def read_labels(
    y: Any,
    roles: Roles,
    n_rows: int | None = None,
    weights: Floats | None = None,
    name: str = "y",
    like: Layout | None = None,
) -> tuple[Array, Layout]:
    """Numbers, (rows,) or (rows, columns). With `like`, columns are matched to it by name."""
    y = y if like is None else in_order(y, like.names, name)
    is_named = roles.target is not None or roles.group not in (None, ALL)
    columns = (keyed_columns if is_named else named_columns)(y, name)
    if is_named or (columns is not None and len(columns) > 1):
        labels, layout = _read_frame(columns, roles, n_rows, weights, name)
    elif (matrix := _as_matrix(y)) is not None:
        labels, layout = _read_matrix(matrix, n_rows, weights, name), Layout(matrix.shape[1:])
    else:
        only = next(iter(columns.values())) if columns else y
        labels, layout = read_numbers(only, n_rows, name, weights), Layout()
    if like is not None and layout.shape != like.shape:
        raise ValueError(
            f"A row of {name} has shape {layout.shape}, but one of y has {like.shape}."
        )
    n_classes = roles.n_classes if like is None else like.n_classes
    if n_classes is None and (not layout.shape or roles.target is not None):
        n_classes = int(layout.target_of(labels).max(initial=1)) + 1
        require_integer("the number of classes", n_classes, 2, MAX_CLASSES)
    return labels, layout._replace(n_classes=n_classes or 0)


def count_columns(y: Any) -> int:
    return len(keyed_columns(y) or [y])


def _as_matrix(y: Any) -> Array | None:
    """`y`, if it is an array with several columns."""
    if y is None or len(getattr(y, "shape", (0, 0))) != 2:
        return None
    array = as_array(y)
    return array if array.ndim == 2 and array.shape[1] > 1 else None


def _read_matrix(matrix: Array, n_rows: int | None, weights: Floats | None, name: str) -> Array:
    if matrix.dtype.kind in "biuf" and n_rows in (None, len(matrix)) and np.isfinite(matrix).all():
        return matrix
    return _read_frame(dict(enumerate(matrix.T)), Roles(), n_rows, weights, name)[0]


def _read_frame(
    columns: Mapping[Hashable, Any] | None,
    roles: Roles,
    n_rows: int | None,
    weights: Floats | None,
    name: str,
) -> tuple[Array, Layout]:
    has_groups = roles.group not in (None, ALL)
    for key in (roles.target, roles.group if has_groups else None):
        if key is not None:
            column_of(columns, key, name)
    assert columns is not None
    read = {
        # Side data may be infinite, as the upper end of a censored time is.
        key: read_numbers(
            column, n_rows, f"{name}[{key!r}]", weights, allow_infinity=key != roles.target
        )
        for key, column in columns.items()
        if key != roles.group
    }
    if not read:
        raise ValueError(f"{name} holds nothing but the groups, {roles.group!r}. Add the labels.")
    if has_groups:
        codes = read_levels(columns[roles.group], f"{name}[{roles.group!r}]", weights).codes
        # Groups are numbered as they first appear, whatever their names and their library.
        _, first_row, codes = np.unique(codes, return_index=True, return_inverse=True)
        read[roles.group] = first_row[codes]
    target = 0 if roles.target is None else list(read).index(roles.target)
    layout = Layout((len(read),), tuple(read), target, has_groups)
    return np.stack(list(read.values()), axis=1, dtype=float), layout
