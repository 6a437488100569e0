"""Values of every type that a model file holds, and the committed files of each version."""

import datetime
import json
import uuid
import zipfile
import zoneinfo
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

FILES = sorted((Path(__file__).parent / "files").glob("v*/*.fgb"))
OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
CATEGORIES = {
    "text": ["", 'a "b", [c]\n', "Zürich\x00", "NaN"],
    "bytes": [b"", b"\xff\x00"],
    "integers": [-1, 2**62, 2**62 + 1],
    "floats": [0.1, np.inf, -np.inf, 5e-324],
    "booleans": [True, False],
    "decimals": [Decimal("0.1"), Decimal("1E+30")],
    "tuples": [("a", 1), ("a", (2.5, None))],
    "uuids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "dates": [datetime.date(1, 1, 1), datetime.date(2024, 2, 29)],
    "times": [datetime.time(1), datetime.time(1, 0, 0, 1)],
    "datetimes": [
        datetime.datetime(2024, 10, 27, 2, 30, tzinfo=OSLO),
        datetime.datetime(2024, 1, 1),
    ],
    "timedeltas": [datetime.timedelta(-1, 1, 1), datetime.timedelta.max],
    "timestamps": [
        pd.Timestamp(1),
        pd.Timestamp(2),
        pd.Timestamp("2024-10-27 01:30Z").tz_convert(OSLO),
    ],
    "pandas' timedeltas": [pd.Timedelta(-1), pd.Timedelta(days=3, nanoseconds=1)],
    "periods": [pd.Period("2024-01"), pd.Period("2024Q1")],
    "intervals": [pd.Interval(-np.inf, 0.5), pd.Interval(pd.Timestamp(0), pd.Timestamp(9), "left")],
}


def categorical(values):
    return pd.Categorical.from_codes(
        np.arange(120) % len(values), pd.Index(values, object, tupleize_cols=False)
    )


def unpack(path):
    """A file's document and the bytes of its arrays."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json")), archive.read("arrays.bin")


def rows_for(schema):
    """A frame with every category, and with missing and infinite numbers."""
    rng, columns = np.random.default_rng(0), []
    for field in schema.fields:
        numbers = np.r_[np.nan, np.inf, -np.inf, rng.normal(size=117)]
        column = categorical(field.categories) if field.categories else numbers
        columns.append(
            rng.permutation(120).astype("M8[us]") if field.is_time else column[rng.permutation(120)]
        )
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame.set_axis(
        pd.Index(schema.names or frame.columns, object, tupleize_cols=False), axis=1
    )
