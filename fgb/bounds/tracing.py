"""From a JAX function to a graph: inline calls, unroll scans, and turn `cond` into `select_n`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from fgb.bounds.definitions import LIBRARY_ATOMS, LIBRARY_DEFINITIONS, LONGEST_UNROLLED, definition
from fgb.bounds.graph import Node, constant
from fgb.bounds.library import bind, library_name, opened

_CUSTOM_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr", **_CUSTOM_CALLS}
_COPIES = {"copy", "device_put", "name", "stage", "sharding_constraint", "optimization_barrier"}


def expand(function: Callable[..., Array], *operands: Node) -> Node:
    """The graph of `function(*operands)`, for a function that returns one array."""
    return Inliner().call(function, *operands)


class Inliner:
    """Builds graphs, and notes whether the score met a derivative rule that cannot be trusted."""

    def __init__(self) -> None:
        self.met_custom_derivative = False

    def call(self, function: Callable[..., Array], *operands: Node) -> Node:
        # A new function each time: JAX would otherwise reuse a trace whose closure has changed.
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
        (result,) = self._inline(jax.make_jaxpr(partial(function))(*shapes), operands)
        return result

    def _inline(self, body: Any, operands: Sequence[Node]) -> list[Node]:
        jaxpr, consts = opened(body), getattr(body, "consts", ())
        nodes = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, value in zip(jaxpr.constvars, consts, strict=True):
            nodes[variable] = constant(value, variable.aval.shape, variable.aval.dtype)

        def read(x: Any) -> Node:
            is_literal = isinstance(x, Literal)
            return constant(x.val, x.aval.shape, x.aval.dtype) if is_literal else nodes[x]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(x) for x in equation.invars])
            nodes.update(zip(equation.outvars, results, strict=True))
        return [read(x) for x in jaxpr.outvars]

    def _equation(self, equation: JaxprEqn, operands: list[Node]) -> list[Node]:
        name, params = equation.primitive.name, equation.params
        if name in _COPIES:
            return operands
        if name in _CALLS:
            return self._enter(equation, operands)
        if name == "convert_element_type" and (same := _converted(operands[0], params)):
            return [same]
        if any(x.moves for x in operands):
            if equal := definition(equation, [x.moves for x in operands]):
                return [expand(equal, *operands)]
            if name == "cond":
                cases = [self._inline(branch, operands[1:]) for branch in params["branches"]]
                return [_choice(operands[0], results) for results in zip(*cases, strict=True)]
            if name == "select_n" and operands[0].dtype != bool:
                return [_choice(operands[0], operands[1:])]
            if name == "scan" and 0 < params["length"] <= LONGEST_UNROLLED:
                return self._unroll(equation, operands)
        return [_result(equation, operands, index) for index in range(len(equation.outvars))]

    def _enter(self, call: JaxprEqn, operands: list[Node]) -> list[Node]:
        if any(x.moves for x in operands):
            name = library_name(call)
            if name is None:
                self.met_custom_derivative |= call.primitive.name in _CUSTOM_CALLS
            elif name in LIBRARY_DEFINITIONS and len(call.outvars) == 1:
                return [expand(LIBRARY_DEFINITIONS[name], *operands)]
            elif name in LIBRARY_ATOMS:
                aval: Any = call.outvars[0].aval
                return [Node(name, tuple(operands), aval.shape, aval.dtype, LIBRARY_ATOMS[name])]
        return self._inline(call.params[_CALLS[call.primitive.name]], operands)

    def _unroll(self, scan: JaxprEqn, operands: list[Node]) -> list[Node]:
        body, length = scan.params["jaxpr"], scan.params["length"]
        # How the operands divide is read from their ranks: the parameters that say so vary with
        # the JAX version. What is scanned over or stacked has one more axis outside the body.
        n_whole = _count_same_rank(scan.invars, opened(body).invars)
        n_carried = _count_same_rank(scan.outvars, opened(body).outvars)
        shared, carried = operands[: n_whole - n_carried], operands[n_whole - n_carried : n_whole]
        outputs: dict[int, list[Node]] = {}
        for step in range(length)[:: -1 if scan.params["reverse"] else 1]:
            take = partial(lax.index_in_dim, index=step, keepdims=False)
            items = [expand(take, x) for x in operands[n_whole:]]
            results = self._inline(body, [*shared, *carried, *items])
            carried, outputs[step] = results[:n_carried], results[n_carried:]
        columns = zip(*(outputs[step] for step in range(length)), strict=True)
        return [*carried, *(expand(lambda *rows: jnp.stack(rows), *rows) for rows in columns)]


def _result(equation: JaxprEqn, operands: Sequence[Node], index: int) -> Node:
    def evaluate(*arrays: Array) -> Array:
        return bind(equation, *arrays)[index]

    aval: Any = equation.outvars[index].aval
    params = {**equation.params, "result": index}
    return Node(equation.primitive.name, tuple(operands), aval.shape, aval.dtype, evaluate, params)


def _converted(x: Node, params: dict[str, Any]) -> Node | None:
    """A conversion that needs no node of its own, so that patterns and signs show through it."""
    dtype = params["new_dtype"]
    if x.dtype == dtype:
        return x
    if x.number is not None and dtype == np.float64:
        return constant(x.number, (), dtype)
    return None


def _choice(index: Node, cases: Sequence[Node]) -> Node:
    """`cases[index]` as a chain of two-way selections."""
    if index.op == "convert_element_type" and index.operands[0].dtype == bool and cases[1:]:
        return expand(lax.select, index.operands[0], cases[1], cases[0])

    def chain(index: Array, *cases: Array) -> Array:
        chosen = cases[-1]
        for position, case in enumerate(cases[:-1]):
            chosen = lax.select(index == position, case, chosen)
        return chosen

    return expand(chain, index, *cases)


def _count_same_rank(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))
