"""Ways to take a node apart, and to make the nodes that have no JAX primitive."""

import jax
import jax.numpy as jnp

from fgb.bounds.graph import Node

RESHAPES = {"broadcast_in_dim", "reshape", "squeeze"}


def operand_of(node: Node, *ops: str) -> Node | None:
    """The first operand of `node`, if it is one of these operations."""
    return node.operands[0] if node.op in ops else None


def beside(node: Node, op: str, number: float) -> Node | None:
    """The x in `op(number, x)` or, where the order does not matter, in `op(x, number)`."""
    if node.op != op:
        return None
    a, b = node.operands
    if a.number == number:
        return b
    return a if b.number == number and op in ("add", "mul") else None


def partner(node: Node, op: str, x: Node) -> Node | None:
    """The other operand of `node`, if it applies `op` to `x`."""
    if node.op != op or x not in node.operands:
        return None
    a, b = node.operands
    return b if a is x else a


def logsumexp(x: Node, axes: tuple[int, ...]) -> Node:
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return Node(
        "logsumexp", (x,), shape, x.dtype, lambda x: jax.nn.logsumexp(x, axes), {"axes": axes}
    )


def softplus(x: Node) -> Node:
    return Node("softplus", (x,), x.shape, x.dtype, jax.nn.softplus)


def log_cosh(x: Node) -> Node:
    return Node("log_cosh", (x,), x.shape, x.dtype, lambda x: jnp.log(jnp.cosh(x)))


def while_positive(node: Node, witness: Node) -> Node:
    """`node`, with no claim where `witness` may overflow or round to zero in the loss itself."""
    return Node("while_positive", (node, witness), node.shape, node.dtype, lambda x, _: x)
