"""Drop the shift by the maximum that keeps a softmax from overflowing.

It cancels exactly, but it would bring a kink and a `stop_gradient` into the enclosure.
"""

import math
import operator

import jax.numpy as jnp

from fgb.bounds.graph import Node
from fgb.bounds.rewrites.patterns import RESHAPES, beside, logsumexp, operand_of
from fgb.bounds.tracing import expand


def cancel_shift(node: Node) -> Node | None:
    """Respell a shifted logsumexp, log-softmax or softmax with the `logsumexp` atom."""
    if node.op not in ("add", "sub", "div"):
        return None
    a, b = node.operands
    if node.op == "add":
        for term, shift in ((a, b), (b, a)):
            if (terms := _logged_exponents(term)) and _shift(terms) is _repeated(shift):
                total = logsumexp(terms.operands[0])
                return expand(lambda total: jnp.broadcast_to(total, node.shape), total)
    elif node.op == "sub" and _logged_exponents(b) is a and node.shape == a.shape:
        return _log_softmax(a)
    elif node.op == "div" and a.op == "exp" and _exponents(b) is a.operands[0]:
        logarithm = _log_softmax(a.operands[0])
        return expand(jnp.exp, logarithm) if logarithm and node.shape == a.shape else None
    return None


def _repeated(node: Node) -> Node:
    """The one number that `node` repeats, or else `node` itself."""
    while (inner := operand_of(node, *RESHAPES)) and set(inner.shape) <= {1}:
        node = inner
    return node


def _shift(node: Node) -> Node | None:
    """The m in `x - m`, if it is the largest entry of x."""
    if node.op != "sub":
        return None
    x, shift = node.operands[0], _repeated(node.operands[1])
    peak = _repeated(operand_of(shift, "stop_gradient") or shift)
    if peak.op == "select_n" and operand_of(peak.operands[0], "is_finite") is peak.operands[2]:
        peak = peak.operands[2]
    peak = _repeated(beside(peak, "max", -math.inf) or peak)
    is_peak = operand_of(peak, "reduce_max") is x and set(shift.shape) <= {1}
    return shift if is_peak and x.shape == node.shape else None


def _exponents(node: Node) -> Node | None:
    """The x in `sum(exp(x))`, summed over all its entries."""
    node = _repeated(node)
    node = operand_of(node, "abs") or node
    terms = operand_of(_repeated(node), "reduce_sum")
    return operand_of(terms, "exp") if terms and set(node.shape) <= {1} else None


def _logged_exponents(node: Node) -> Node | None:
    total = operand_of(_repeated(node), "log")
    return _exponents(total) if total else None


def _log_softmax(x: Node) -> Node | None:
    return expand(operator.sub, x.operands[0], logsumexp(x.operands[0])) if _shift(x) else None
