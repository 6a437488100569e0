"""The inverse links as ONNX operators, in float64."""

from collections.abc import Callable

import numpy as np

from fgb.arrays import Floats
from fgb.export.onnx_graph import Graph, Value
from fgb.model.additive import Model
from fgb.model.links import TabulatedLink


def apply_link(op: Graph, model: Model, scores: Value) -> tuple[Value, tuple[int, ...]]:
    """What `model.predict` makes of the raw scores, and the shape of one row of it."""
    link, shape = model.link, np.shape(model.start)
    if isinstance(link, TabulatedLink):
        return _interpolate(op, scores, link.scores, link.probabilities), shape
    if link.name == "ordinal":
        cuts = model.parameters["cuts"]
        return _ordinal(op, scores, cuts), (len(cuts) + 1,)
    if isinstance(link.name, str):
        return _INVERSES[link.name](op, scores), shape
    groups = {name: np.flatnonzero(np.array(link.name) == name) for name in link.name}
    parts = [_INVERSES[name](op, op("Gather", scores, own, axis=1)) for name, own in groups.items()]
    order = np.argsort(np.concatenate(list(groups.values())))
    return op("Gather", op("Concat", *parts, axis=1), order, axis=1), shape


def _sigmoid(op: Graph, scores: Value) -> Value:
    """onnxruntime's own rounds small probabilities to zero."""
    return op("Reciprocal", op("Add", 1.0, op("Exp", op("Neg", scores))))


def _softplus(op: Graph, scores: Value) -> Value:
    """onnxruntime's own is float32 only. `log(1 + u) * u / ((1 + u) - 1)` is Kahan's `log1p`."""
    small = op("Exp", op("Neg", op("Abs", scores)))
    rounded = op("Add", 1.0, small)
    log1p = op("Mul", op("Log", rounded), op("Div", small, op("Sub", rounded, 1.0)))
    return op("Add", op("Max", scores, 0.0), op("Where", op("Greater", rounded, 1.0), log1p, small))


def _sort(op: Graph, scores: Value) -> Value:
    return op("TopK", scores, op("Shape", scores, start=1), largest=0, n_results=2)


_INVERSES: dict[str, Callable[[Graph, Value], Value]] = {
    "identity": lambda op, scores: scores,
    "log": lambda op, scores: op("Exp", scores),
    "logit": _sigmoid,
    "softplus": _softplus,
    "softmax": lambda op, scores: op("Softmax", scores),
    "sorted": _sort,
}


def _ordinal(op: Graph, scores: Value, cuts: Floats) -> Value:
    column = op("Unsqueeze", scores, [1])
    upper, lower = np.append(cuts, np.inf), np.append(-np.inf, cuts)
    return op("Sub", *(_sigmoid(op, op("Sub", ends, column)) for ends in (upper, lower)))


def _interpolate(op: Graph, scores: Value, knots: Floats, heights: Floats) -> Value:
    """`np.interp` by a binary search for the last knot up to each score, clipped to [0, 1]."""
    scores = op("Clip", scores, knots[0], knots[-1])
    table, found = op("Identity", knots), op("Identity", 0)
    for level in reversed(range(len(knots).bit_length())):
        further = op("Min", op("Add", found, 2**level), len(knots) - 2)
        found = op("Where", op("LessOrEqual", op("Gather", table, further), scores), further, found)
    slope = op("Gather", np.diff(heights) / np.diff(knots), found)
    rise = op("Mul", slope, op("Sub", scores, op("Gather", table, found)))
    return op("Clip", op("Add", op("Gather", heights, found), rise), 0.0, 1.0)
