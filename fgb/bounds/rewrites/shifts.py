"""Drop the shift by the maximum that keeps a softmax from overflowing.

It cancels exactly, but it would bring a kink and a `stop_gradient` into the enclosure.
"""

import math
import operator
from typing import NamedTuple

import jax.numpy as jnp

from fgb.bounds.graph import Node
from fgb.bounds.rewrites.patterns import RESHAPES, beside, logsumexp, operand_of
from fgb.bounds.tracing import expand


class _Total(NamedTuple):
    """`sum(exp(shifted))` over some axes, where `shifted` is x less its largest entry on them."""

    shifted: Node
    logarithm: Node  # `logsumexp(x)`, with the summed axes kept


def cancel_shift(node: Node) -> Node | None:
    """Respell a shifted logsumexp, log-softmax or softmax with the `logsumexp` atom."""
    if node.op not in ("add", "sub", "div"):
        return None
    a, b = node.operands
    if node.op == "add":
        for term, shift in ((a, b), (b, a)):
            total = _logged_total(term)
            is_undone = total and _unshaped(total.shifted.operands[1]) is _unshaped(shift)
            if total and is_undone and _size(total.logarithm) == _size(node):
                return expand(lambda x: x.reshape(node.shape), total.logarithm)
    elif node.op == "sub":
        return _log_softmax(a, b, _logged_total(b))
    elif a.op == "exp" and (logarithm := _log_softmax(a.operands[0], b, _total(b))):
        return expand(jnp.exp, logarithm)
    return None


def _log_softmax(shifted: Node, divisor: Node, total: _Total | None) -> Node | None:
    if total and total.shifted is shifted and _lines_up(divisor, total.logarithm):
        return expand(operator.sub, shifted.operands[0], total.logarithm)
    return None


def _logged_total(node: Node) -> _Total | None:
    total = operand_of(_unshaped(node), "log")
    return _total(total) if total else None


def _total(node: Node) -> _Total | None:
    node = _unshaped(node)
    node = _unshaped(operand_of(node, "abs") or node)
    if node.op != "reduce_sum":
        return None
    terms, mask = _unmasked(node.operands[0], 0.0)
    shifted = operand_of(terms, "exp")
    if not shifted or shifted.op != "sub":
        return None
    x, shift = shifted.operands
    peak, axes = _unguarded(shift), tuple(node.params["axes"])
    if peak.op != "reduce_max" or tuple(peak.params["axes"]) != axes or x.shape != terms.shape:
        return None
    # The peak must be over just the entries that are summed, or the sum itself might underflow.
    (entries,) = peak.operands
    unmasked, peak_mask = _unmasked(entries, -math.inf)
    if not (entries is x if mask is None else peak_mask is mask and x in (entries, unmasked)):
        return None
    logarithm = expand(lambda total: jnp.expand_dims(total, axes), logsumexp(entries, axes))
    return _Total(shifted, logarithm) if _lines_up(shift, logarithm) else None


def _unguarded(shift: Node) -> Node:
    """What `shift` is, less JAX's guards against an empty or infinite maximum."""
    peak = _unshaped(shift)
    peak = _unshaped(operand_of(peak, "stop_gradient") or peak)
    if peak.op == "select_n" and operand_of(peak.operands[0], "is_finite") is peak.operands[2]:
        peak = _unshaped(peak.operands[2])
    return _unshaped(beside(peak, "max", -math.inf) or peak)


def _unmasked(node: Node, fill: float) -> tuple[Node, Node | None]:
    """The x and the mask in `where(mask, x, fill)`, or else `node` and no mask."""
    if node.op == "select_n" and not node.operands[0].moves:
        mask, filler, x = node.operands[:3]
        if mask.dtype == bool and _unshaped(filler).number == fill:
            return x, mask
    return node, None


def _unshaped(node: Node) -> Node:
    """The array whose entries `node` has in the same order, or the one number that it repeats."""
    while (inner := operand_of(node, *RESHAPES)) and _size(inner) in (1, _size(node)):
        if node.params.get("dimensions") and node.op == "reshape":  # It transposes too.
            break
        node = inner
    return node


def _lines_up(node: Node, reduced: Node) -> bool:
    """Whether `node` broadcasts against the summed array as the result of the sum does."""
    return node.shape == reduced.shape or _size(node) == _size(reduced) == 1


def _size(node: Node) -> int:
    return math.prod(node.shape)
