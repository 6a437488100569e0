"""Recognise JAX's own functions among those that carry a custom derivative rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, jaxprs_in_params, primal_dtype_to_tangent_dtype
from jax.scipy import special

# Keyed by the name in the jaxpr, less leading underscores. Each function traces to a call of it.
_REFERENCES: dict[str, tuple[Callable[..., Any], ...]] = {
    "hypot": (jnp.hypot,),
    "log1mexp": (jax.nn.log1mexp,),
    "log_ndtr": (special.log_ndtr,),
    "logaddexp": (jnp.logaddexp,),
    "logaddexp2": (jnp.logaddexp2,),
    "logit": (special.logit,),
    "logsumexp_impl": (
        special.logsumexp,
        partial(special.logsumexp, keepdims=True),
        partial(special.logsumexp, axis=-1),
        lambda x, b: special.logsumexp(x, b=b),
        lambda x, mask: special.logsumexp(x, where=mask),
    ),
    "ndtr": (special.ndtr,),
    "rel_entr": (special.rel_entr,),
    "relu": (jax.nn.relu,),
    "relu6": (jax.nn.relu6,),
    "soft_sign_and_scale": (jax.nn.soft_sign,),
    "softmax": (jax.nn.softmax, lambda x, mask: jax.nn.softmax(x, where=mask)),
    "xlog1py": (special.xlog1py,),
    "xlogx": (special.entr,),
    "xlogy": (special.xlogy,),
}

Signature = tuple[jax.ShapeDtypeStruct, ...]


def library_name(call: JaxprEqn) -> str | None:
    """The JAX function that `call` is, if both its body and its derivative rule are JAX's.

    A name proves nothing, so it only picks the function to compare with.
    """
    if call.primitive.name != "custom_jvp_call" or (name := _name(call)) not in _REFERENCES:
        return None
    signature = tuple(jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in call.invars)
    known = _known_fingerprints(name, signature)
    return name if known and _fingerprint(call, signature) in known else None


def bind(equation: JaxprEqn, *arrays: Any) -> list[jax.Array]:
    """Run one equation on arrays."""
    primitive = equation.primitive
    result = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
    return list(result) if primitive.multiple_results else [result]


def _name(call: JaxprEqn) -> str:
    return call.params["call_jaxpr"].jaxpr.debug_info.func_name.lstrip("_")


@cache
def _known_fingerprints(name: str, signature: Signature) -> frozenset[str]:
    found = set()
    for reference in _REFERENCES[name]:
        try:
            traced = jax.make_jaxpr(reference)(*signature)
        except (TypeError, ValueError):  # this spelling takes other arguments
            continue
        for call in _custom_calls(traced.jaxpr):
            if _name(call) == name and len(call.invars) == len(signature):
                found.add(_fingerprint(call, signature))
    return frozenset(found - {""})


def _custom_calls(jaxpr: Any) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "custom_jvp_call":
            yield equation
        else:
            for inner in jaxprs_in_params(equation.params):
                yield from _custom_calls(inner)


def _fingerprint(call: JaxprEqn, signature: Signature) -> str:
    """The text of the call and of its derivative; empty if they hold arrays that text omits."""

    def value_and_derivative(arrays: Any, tangents: Any) -> Any:
        return bind(call, *arrays), jax.jvp(partial(bind, call), arrays, tangents)

    tangents = tuple(
        jax.ShapeDtypeStruct(x.shape, primal_dtype_to_tangent_dtype(x.dtype)) for x in signature
    )
    traced = jax.make_jaxpr(value_and_derivative)(signature, tangents)
    return "" if traced.consts else str(traced)
