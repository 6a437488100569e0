"""Respell choices so that neither branch is charged for what only the other does."""

import jax.numpy as jnp

from fgb.bounds.atoms import ATOMS
from fgb.bounds.graph import Node, in_order, rewrite
from fgb.bounds.tracing import expand

_ARITHMETIC = {"add", "sub", "neg", "mul", "div"}
_CURVES = {*ATOMS, "pow", "integer_pow", "logaddexp"}
_ENTRYWISE = {*_CURVES, *_ARITHMETIC, "abs", "max", "min", "select_n"}

# Confining copies a branch, so a chain of choices could otherwise double the graph at each link.
_LARGEST_BRANCH = 32


def distribute_over_choice(node: Node) -> Node | None:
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
    is_worthwhile = any(map(_is_curved, nodes)) and sum(n.moves for n in nodes) <= _LARGEST_BRANCH
    if limit.moves or x.shape != condition.shape or not is_worthwhile:
        return branch
    clipped = {x: expand(jnp.minimum if is_ceiling else jnp.maximum, x, limit)}
    if x.op == "abs" and is_ceiling:
        clipped[x.operands[0]] = expand(lambda r, c: jnp.clip(r, -c, c), *x.operands, limit)
    for node in nodes:
        if node not in clipped and is_entrywise(node):
            clipped[node] = node.on(*(clipped.get(operand, operand) for operand in node.operands))
    return clipped.get(branch, branch)


def _is_curved(node: Node) -> bool:
    is_product = node.op in ("mul", "div") and all(x.moves for x in node.operands)
    return node.moves and (is_product or node.op in _CURVES)
