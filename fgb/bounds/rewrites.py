"""Respell a graph so that its enclosures are tight.

Intervals forget that two operands came from the same score, so `log(exp(z))` is enclosed far
more loosely than `z`. Each rewrite here keeps the value, in real arithmetic, and hides no place
at which `jax.grad` would be wrong.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fgb.bounds.atoms import ATOMS
from fgb.bounds.graph import Node, constant, in_order, rewrite
from fgb.bounds.tracing import expand

_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze"}
_SELECTIONS = {*_RESHAPES, "slice", "unstack"}
_POWERS = {"pow", "integer_pow", "sqrt"}
_ARITHMETIC = {"add", "sub", "neg", "mul", "div"}


def simplify(root: Node) -> Node:
    """Apply every rewrite that helps both algebras."""
    for rule in (_cancel_shift, _name_idioms, _work_in_logs, _distribute_over_choice):
        root = rewrite(root, rule)
    return root


def _operand(node: Node, *ops: str) -> Node | None:
    """The first operand of `node`, if it is one of these operations."""
    return node.operands[0] if node.op in ops else None


def _beside(node: Node, op: str, number: float) -> Node | None:
    """The x in `op(number, x)` or, where the order does not matter, in `op(x, number)`."""
    if node.op != op:
        return None
    a, b = node.operands
    if a.number == number:
        return b
    return a if b.number == number and op in ("add", "mul") else None


# The shift that keeps a softmax from overflowing


def _cancel_shift(node: Node) -> Node | None:
    """Find logsumexp, log-softmax and softmax, and drop the shift that cancels out of them."""
    if node.op not in ("add", "sub", "div"):
        return None
    a, b = node.operands
    if node.op == "add":
        for logarithm, shift in ((a, b), (b, a)):
            if (terms := _logged_exponents(logarithm)) and _shift(terms) is _scalar(shift):
                total = _logsumexp(terms.operands[0])
                return expand(lambda total: jnp.broadcast_to(total, node.shape), total)
    elif node.op == "sub" and _logged_exponents(b) is a and node.shape == a.shape:
        return _log_softmax(a)
    elif node.op == "div" and a.op == "exp" and _exponents(b) is a.operands[0]:
        logarithm = _log_softmax(a.operands[0])
        return expand(jnp.exp, logarithm) if logarithm and node.shape == a.shape else None
    return None


def _scalar(node: Node) -> Node:
    """The one number that `node` repeats, or else `node` itself."""
    while (inner := _operand(node, *_RESHAPES)) and set(inner.shape) <= {1}:
        node = inner
    return node


def _shift(node: Node) -> Node | None:
    """The m in `x - m`, if it is the largest entry of x."""
    if node.op != "sub":
        return None
    x, shift = node.operands[0], _scalar(node.operands[1])
    peak = _scalar(_operand(shift, "stop_gradient") or shift)
    if peak.op == "select_n" and _operand(peak.operands[0], "is_finite") is peak.operands[2]:
        peak = peak.operands[2]
    peak = _scalar(_beside(peak, "max", -math.inf) or peak)
    is_peak = _operand(peak, "reduce_max") is x and set(shift.shape) <= {1}
    return shift if is_peak and x.shape == node.shape else None


def _exponents(node: Node) -> Node | None:
    """The x in `sum(exp(x))`, summed over all its entries."""
    node = _scalar(node)
    node = _operand(node, "abs") or node
    terms = _operand(_scalar(node), "reduce_sum")
    return _operand(terms, "exp") if terms and set(node.shape) <= {1} else None


def _logged_exponents(node: Node) -> Node | None:
    total = _operand(_scalar(node), "log")
    return _exponents(total) if total else None


def _logsumexp(x: Node, axes: tuple[int, ...] | None = None) -> Node:
    axes = tuple(range(len(x.shape))) if axes is None else axes
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Node(
        "logsumexp", (x,), shape, x.dtype, lambda x: jax.nn.logsumexp(x, axes), {"axes": axes}
    )


def _log_softmax(x: Node) -> Node | None:
    return expand(operator.sub, x.operands[0], _logsumexp(x.operands[0])) if _shift(x) else None


# Idioms that use one quantity twice


def _name_idioms(node: Node) -> Node | None:
    if node.dtype.kind != "f":
        return None
    if node.op == "mul":
        a, b = node.operands
        if a is b:
            return _square(a)
        for product, x in ((a, b), (b, a)):
            if product.op == "mul" and x.moves and x in product.operands:  # 0.5 * r * r
                factor = product.operands[product.operands[0] is x]
                return expand(operator.mul, factor, _square(x))
    elif node.op == "integer_pow" and node.params["y"] == 2:
        return _square(node.operands[0]) if node.operands[0].op == "abs" else None
    elif node.op == "sub":
        x, capped = node.operands
        if capped.op == "min" and x in capped.operands:  # the linear part of a Huber loss
            cap = capped.operands[capped.operands[0] is x]
            return expand(lambda x, cap: jnp.maximum(x - cap, 0.0), x, cap)
    elif (denominator := _beside(node, "div", 1)) and (odds := _beside(denominator, "add", 1)):
        if odds.op == "exp":
            return _while_positive(expand(lambda x: lax.logistic(-x), *odds.operands), denominator)
    return None


def _square(x: Node) -> Node:
    return expand(lambda x: x**2, _operand(x, "abs") or x)


# Logarithms, powers and quotients of exponentials


def _work_in_logs(node: Node) -> Node | None:
    if node.op in ("log", "log1p"):
        (x,) = node.operands
        x = expand(lambda x: 1 + x, x) if node.op == "log1p" else x
        logarithm = _log_of_product(x)
        return _while_positive(logarithm, x) if logarithm else None
    if node.op == "div" and _is_exponential(node.operands[1]):
        numerator, denominator = node.operands
        if logarithm := _logarithm(denominator):
            quotient = expand(lambda a, x: a * jnp.exp(-x), numerator, logarithm)
            return _while_positive(quotient, denominator)
    if node.op in _POWERS and _is_exponential(node.operands[0]) and (logarithm := _logarithm(node)):
        return _while_positive(expand(jnp.exp, logarithm), node.operands[0])
    return None


def _is_exponential(x: Node) -> bool:
    while inner := _operand(x, "while_positive", *_SELECTIONS):
        x = inner
    return x.op == "exp" and x.moves


def _while_positive(node: Node, witness: Node) -> Node:
    """`node`, with no claim where `witness` may overflow or round to zero in the loss itself."""
    return Node("while_positive", (node, witness), node.shape, node.dtype, lambda x, _: x)


def _log_of_product(x: Node) -> Node | None:
    """log(x) for a positive x of which at least one factor has a simple logarithm."""
    if x.op not in ("mul", "div"):
        return _logarithm(x)
    simple = [_logarithm(factor) for factor in x.operands]
    if not any(log and log.moves for log in simple):
        return None
    logs = (log or expand(jnp.log, factor) for log, factor in zip(simple, x.operands, strict=True))
    return expand(operator.add if x.op == "mul" else operator.sub, *logs)


_LOG_OF_PAIR: dict[str, Callable[[Array, Array], Array]] = {
    "add": jnp.logaddexp,
    "mul": operator.add,
    "div": operator.sub,
}


def _logarithm(x: Node, depth: int = 6) -> Node | None:
    """log(x) with the exponentials cancelled, if the form of x shows it to be positive."""
    if x.number is not None:
        return constant(math.log(x.number), (), x.dtype) if x.number > 0 else None
    if x.op == "exp":
        return x.operands[0]
    if x.op == "logistic":
        return expand(operator.neg, _softplus(expand(operator.neg, *x.operands)))
    if x.op == "cosh":
        return Node("log_cosh", x.operands, x.shape, x.dtype, lambda x: jnp.log(jnp.cosh(x)))
    if (chance := _complemented(x)) and chance.op == "logistic":
        return expand(operator.neg, _softplus(*chance.operands))
    if depth == 0 or not x.operands or not (log := _logarithm(x.operands[0], depth - 1)):
        return None
    if x.op in _LOG_OF_PAIR:
        other = _logarithm(x.operands[1], depth - 1)
        return expand(_LOG_OF_PAIR[x.op], log, other) if other else None
    if x.op in _SELECTIONS:
        return x.on(log)
    if x.op in ("abs", "while_positive"):
        return log
    if x.op == "reduce_sum":
        return _logsumexp(log, tuple(x.params["axes"]))
    if x.op == "pow":
        return expand(lambda log, p: log * p.astype(log.dtype), log, x.operands[1])
    if x.op in ("integer_pow", "sqrt"):
        return expand(lambda log: log * x.params.get("y", 0.5), log)
    return None


def _complemented(x: Node) -> Node | None:
    """The p in `1 - p` or `1 + -p`."""
    p = _beside(x, "sub", 1) or ((added := _beside(x, "add", 1)) and _operand(added, "neg"))
    return (_operand(p, "while_positive") or p) if p else None


def _softplus(x: Node) -> Node:
    return Node("softplus", (x,), x.shape, x.dtype, jax.nn.softplus)


# Choices


def _distribute_over_choice(node: Node) -> Node | None:
    """Turn `r * (q - (r < 0))` into a choice between two lines, which meet where it switches."""
    if node.op == "convert_element_type" and node.operands[0].dtype == bool:
        one, zero = node.dtype.type(1), node.dtype.type(0)
        return expand(lambda condition: jnp.where(condition, one, zero), *node.operands)
    if node.op not in _ARITHMETIC:
        return None
    for choice in node.operands:
        if choice.op != "select_n" or not choice.moves:
            continue
        condition, *cases = choice.operands
        alone = not any(x.moves for x in node.operands if x is not choice)
        if not any(case.moves for case in cases) and (alone or node.op == "mul"):
            no, yes = (node.on(*(c if x is choice else x for x in node.operands)) for c in cases)
            return expand(jnp.where, condition, yes, no)
    return None


def confine_branches(root: Node) -> Node:
    """Clip what a curved branch sees to the region in which that branch is taken.

    `where(|r| < 1, r**2, ...)` becomes `where(|r| < 1, clip(r, -1, 1)**2, ...)`, so that a step
    far wider than the region is not charged for values of the branch that are never used.
    """
    return rewrite(root, _confine)


def _confine(node: Node) -> Node | None:
    if node.op != "select_n":
        return None
    condition, no, yes = node.operands
    return node.on(condition, _assuming(no, condition, False), _assuming(yes, condition, True))


def _assuming(branch: Node, condition: Node, holds: bool) -> Node:
    """A graph equal to `branch` in each entry at which `condition` has the value `holds`."""
    if condition.op == ("and" if holds else "or"):
        for clause in condition.operands:
            branch = _assuming(branch, clause, holds)
        return branch
    if condition.op not in ("lt", "le", "gt", "ge"):
        return branch
    x, limit = condition.operands
    is_ceiling = (condition.op in ("lt", "le")) == holds
    if limit.moves:
        x, limit, is_ceiling = limit, x, not is_ceiling

    def is_entrywise(node: Node) -> bool:
        return node.moves and node.shape == x.shape and (not x.shape or node.op in _ENTRYWISE)

    nodes = in_order(branch, is_entrywise)
    if limit.moves or x.shape != condition.shape or not any(map(_is_curved, nodes)):
        return branch
    clipped = {x: expand(jnp.minimum if is_ceiling else jnp.maximum, x, limit)}
    if x.op == "abs" and is_ceiling:
        clipped[x.operands[0]] = expand(lambda r, c: jnp.clip(r, -c, c), *x.operands, limit)
    for node in nodes:
        if node not in clipped and is_entrywise(node):
            clipped[node] = node.on(*(clipped.get(operand, operand) for operand in node.operands))
    return clipped.get(branch, branch)


_CURVES = {*ATOMS, "pow", "integer_pow", "logaddexp"}
_ENTRYWISE = {*_CURVES, *_ARITHMETIC, "abs", "max", "min", "select_n"}


def _is_curved(node: Node) -> bool:
    is_product = node.op in ("mul", "div") and all(x.moves for x in node.operands)
    return node.moves and (is_product or node.op in _CURVES)
