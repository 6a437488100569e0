"""Respell a graph so that its enclosures are tight.

Intervals forget that two operands came from the same score, so `log(exp(z))` is enclosed far
more loosely than `z`. Each rewrite keeps the value, in real arithmetic, and hides no place at
which `jax.grad` would be wrong.
"""

from fgb.bounds.graph import Node, rewrite
from fgb.bounds.rewrites.branches import confine_branches, distribute_over_choice
from fgb.bounds.rewrites.idioms import name_idiom
from fgb.bounds.rewrites.logarithms import work_in_logs
from fgb.bounds.rewrites.shifts import cancel_shift

__all__ = ["confine_branches", "simplify"]


def simplify(root: Node) -> Node:
    """Apply every rewrite that helps both algebras."""
    for rule in (cancel_shift, name_idiom, work_in_logs, distribute_over_choice):
        root = rewrite(root, rule)
    return root
