"""Cancel logarithms, powers and quotients against the exponentials inside them."""

import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from fgb.bounds.graph import Node, constant
from fgb.bounds.rewrites.patterns import (
    RESHAPES,
    beside,
    log_cosh,
    logsumexp,
    operand_of,
    partner,
    softplus,
    while_positive,
)
from fgb.bounds.tracing import expand

_SELECTIONS = {*RESHAPES, "slice", "unstack"}
_POWERS = {"pow", "integer_pow", "sqrt"}
_LOG_OF_PAIR: dict[str, Callable[[Array, Array], Array]] = {
    "add": jnp.logaddexp,
    "mul": operator.add,
    "div": operator.sub,
}


def work_in_logs(node: Node) -> Node | None:
    """Respell `log(u)`, `a / u`, `u / (u + b)` or `u ** p` through log(u), where that is simple."""
    if node.op in ("log", "log1p"):
        (x,) = node.operands
        x = expand(lambda x: 1 + x, x) if node.op == "log1p" else x
        logarithm = _log_of_product(x)
        return while_positive(logarithm, x) if logarithm else None
    if node.op == "div" and _is_exponential(node.operands[1]):
        numerator, denominator = node.operands
        if logarithm := _logarithm(denominator):
            quotient = expand(lambda a, x: a * jnp.exp(-x), numerator, logarithm)
            return while_positive(quotient, denominator)
    if node.op == "div" and _is_exponential(node.operands[0]):
        return _share(*node.operands)
    if node.op in _POWERS and _is_exponential(node.operands[0]) and (logarithm := _logarithm(node)):
        return while_positive(expand(jnp.exp, logarithm), node.operands[0])
    return None


def _share(part: Node, whole: Node) -> Node | None:
    """`u / (u + b)` with u used once, so that the enclosure of a chance stays below one."""
    rest, logarithm = partner(whole, "add", part), _logarithm(part)
    if not (rest and logarithm):
        return None
    share = expand(lambda b, x: 1 / (1 + b * jnp.exp(-x)), rest, logarithm)
    return while_positive(share, expand(jnp.abs, whole))


def _is_exponential(x: Node) -> bool:
    while inner := operand_of(x, "while_positive", *_SELECTIONS):
        x = inner
    return x.op == "exp" and x.moves


def _log_of_product(x: Node) -> Node | None:
    """log(x) for a positive x of which at least one factor has a simple logarithm."""
    if x.op not in ("mul", "div"):
        return _logarithm(x)
    simple = [_logarithm(factor) for factor in x.operands]
    if not any(log and log.moves for log in simple):
        return None
    logs = (log or expand(jnp.log, factor) for log, factor in zip(simple, x.operands, strict=True))
    return expand(operator.add if x.op == "mul" else operator.sub, *logs)


def _logarithm(x: Node, depth: int = 6) -> Node | None:
    """log(x) with the exponentials cancelled, if the form of x shows it to be positive."""
    if x.number is not None:
        return constant(math.log(x.number), (), x.dtype) if x.number > 0 else None
    if x.op == "exp":
        return x.operands[0]
    if x.op == "logistic":
        return expand(operator.neg, softplus(expand(operator.neg, *x.operands)))
    if x.op == "cosh":
        return log_cosh(*x.operands)
    if (chance := _complemented(x)) and chance.op == "logistic":
        return expand(operator.neg, softplus(*chance.operands))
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
        return logsumexp(log, tuple(x.params["axes"]))
    if x.op == "pow":
        return expand(lambda log, p: log * p.astype(log.dtype), log, x.operands[1])
    if x.op in ("integer_pow", "sqrt"):
        return expand(lambda log: log * x.params.get("y", 0.5), log)
    return None


def _complemented(x: Node) -> Node | None:
    """The p in `1 - p` or `1 + -p`."""
    p = beside(x, "sub", 1) or ((added := beside(x, "add", 1)) and operand_of(added, "neg"))
    return (operand_of(p, "while_positive") or p) if p else None
