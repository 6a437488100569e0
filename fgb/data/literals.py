"""Column names, categories and class labels as JSON, each keeping its type."""

import datetime
import decimal
import importlib
import math
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def to_literal(value: Any) -> Any:
    """`value` if JSON has its type, or else `{type: content}`. NumPy's scalars become Python's."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.char}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if (pd := nw.dependencies.get_pandas()) is not None:
        match value:
            case pd.Interval():
                return {"interval": to_literal([value.left, value.right, value.closed])}
            case pd.Period():
                return {"period": [value.ordinal, value.freqstr]}
            case pd.Timestamp():
                return {"timestamp": _with_zone(value)}
            case pd.Timedelta():
                return {"pandas_timedelta": value.isoformat()}
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [to_literal(item) for item in value]
        case tuple():
            return {"tuple": to_literal(list(value))}
        case Mapping():
            return {"mapping": [to_literal(list(pair)) for pair in value.items()]}
        case bytes():
            return {"bytes": value.hex()}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case uuid.UUID():
            return {"uuid": str(value)}
        case datetime.datetime():
            return {"datetime": _with_zone(value)}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
    raise TypeError(
        f"A model file cannot hold {value!r}, of type `{type(value).__qualname__}`, as a name, "
        "category or label. Convert such values to strings before fitting, or use pickle."
    )


def from_literal(literal: Any) -> Any:
    """The inverse of `to_literal`. Whatever is wrong with `literal`, the error is a ValueError."""
    if isinstance(literal, list):
        return [from_literal(item) for item in literal]
    if not isinstance(literal, dict):
        return literal
    try:
        [(kind, content)] = literal.items()
        return _READERS[kind](from_literal(content))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{literal!r:.80} is no known value") from error


def _with_zone(time: datetime.datetime) -> list[str | None]:
    """A clock time that daylight saving repeats equals itself only within its own zone."""
    return [time.isoformat(), getattr(time.tzinfo, "key", None)]


def _in_zone(time: datetime.datetime, zone: str | None) -> datetime.datetime:
    return time if zone is None else time.astimezone(zoneinfo.ZoneInfo(zone))


def _pandas() -> Any:
    """Only a model that holds pandas' own types needs it."""

    return importlib.import_module("pandas")


_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "mapping": dict,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "datetime": lambda pair: _in_zone(datetime.datetime.fromisoformat(pair[0]), pair[1]),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "interval": lambda parts: _pandas().Interval(*parts),
    "period": lambda pair: _pandas().Period(ordinal=pair[0], freq=pair[1]),
    "timestamp": lambda pair: _in_zone(_pandas().Timestamp(pair[0]), pair[1]),
    "pandas_timedelta": lambda text: _pandas().Timedelta(text),
}
