"""Idioms that use one quantity twice, respelled to use it once."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from fgb.bounds.graph import Node
from fgb.bounds.rewrites.patterns import beside, operand_of, partner, while_positive
from fgb.bounds.tracing import expand


def name_idiom(node: Node) -> Node | None:
    return _IDIOMS[node.op](node) if node.op in _IDIOMS and node.dtype.kind == "f" else None


def _square(product: Node) -> Node | None:
    """`r * r` and `k * r * r`."""
    a, b = product.operands
    if a is b:
        return expand(lambda r: r**2, operand_of(a, "abs") or a)
    for inner, r in ((a, b), (b, a)):
        if r.moves and (factor := partner(inner, "mul", r)):
            return expand(lambda k, r: k * r**2, factor, operand_of(r, "abs") or r)
    return None


def _even_power(power: Node) -> Node | None:
    """`abs(r) ** 2`, which has no kink."""
    base, *rest = power.operands
    exponent = rest[0].number if rest else power.params["y"]
    is_even = exponent is not None and exponent % 2 == 0
    return power.on(*base.operands, *rest) if is_even and base.op == "abs" else None


def _excess(difference: Node) -> Node | None:
    """`x - minimum(x, cap)`, the linear part of a Huber loss."""
    x, capped = difference.operands
    cap = partner(capped, "min", x)
    return expand(lambda x, cap: jnp.maximum(x - cap, 0.0), x, cap) if cap else None


def _sigmoid(quotient: Node) -> Node | None:
    """`1 / (1 + exp(x))`."""
    denominator = beside(quotient, "div", 1)
    odds = beside(denominator, "add", 1) if denominator else None
    if not (denominator and odds and odds.op == "exp"):
        return None
    return while_positive(expand(lambda x: lax.logistic(-x), *odds.operands), denominator)


_IDIOMS: dict[str, Callable[[Node], Node | None]] = {
    "mul": _square,
    "integer_pow": _even_power,
    "pow": _even_power,
    "sub": _excess,
    "div": _sigmoid,
}
