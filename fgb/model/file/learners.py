"""Each built-in learner's encoder and predictor as a document, and back."""

from typing import Any, NamedTuple

import numpy as np

from fgb.data.schema import Field
from fgb.model.additive import Encoder, Predictor
from fgb.model.bins import N_CODES, Bins
from fgb.model.file.entries import Entry
from fgb.model.trees import Tree

MOST_SPLITS = 2**15 - 1  # A walk numbers a tree's splits and leaves in 16 bits.


class Layout(NamedTuple):
    """What a predictor must suit."""

    encoder: Encoder
    n_columns: int
    outputs: tuple[int, ...]  # the shape of a row's scores


def write_encoder(encoder: Encoder) -> dict[str, Any]:
    match encoder:
        case Bins(edges):
            counts = (encoder.n_codes - 2).astype(np.int32)
            return {"kind": "bins", "counts": counts, "edges": edges[edges < np.inf]}
    raise _foreign(encoder)


def read_encoder(entry: Entry, fields: tuple[Field, ...]) -> Encoder:
    entry["kind"].choice(["bins"])
    return _read_bins(entry, len(fields))


def write_predictor(predictor: Predictor) -> dict[str, Any]:
    match predictor:
        case Tree(leaf, feature, moved, gain):
            return {"kind": "tree", "leaf": leaf, "column": feature, "moved": moved, "gain": gain}
    raise _foreign(predictor)


def read_predictor(entry: Entry, layout: Layout) -> Predictor:
    entry["kind"].choice(["tree"])
    return _read_tree(entry, layout)


def _foreign(part: Any) -> TypeError:
    return TypeError(
        f"A model file holds only fgb's own learners, and this model has a "
        f"`{type(part).__qualname__}`, which needs its own code to predict. Use pickle."
    )


def _read_bins(entry: Entry, n_columns: int) -> Bins:
    counts = entry["counts"].indices((n_columns,), N_CODES - 1)
    listed = entry["edges"].array("<f8", (int(counts.sum()),))
    edges = np.full((n_columns, N_CODES), np.inf)
    edges[np.arange(N_CODES) < counts[:, None]] = listed
    entry["edges"].require((edges[:, 1:] >= edges[:, :-1]).all(), "ascend in each column")
    return Bins(edges)


def _read_tree(entry: Entry, layout: Layout) -> Tree:
    gain = entry["gain"].array("<f8", (None,))
    entry.require(len(gain) <= MOST_SPLITS, f"have at most {MOST_SPLITS:,} splits")
    return Tree(
        entry["leaf"].indices(gain.shape, np.arange(1, len(gain) + 1)),
        entry["column"].indices(gain.shape, layout.n_columns),
        entry["moved"].array("|u1", (len(gain), N_CODES // 8)),
        gain,
    )
