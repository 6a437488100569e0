"""Make a loss an argument of jitted functions, and explain why if it cannot be one."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array
from fgb.losses.definition import Loss


@dataclass(frozen=True)
class Program:
    """A loss less its traced parameters. Equal programs share their compiled code."""

    loss: Loss = field(compare=False)
    identity: Hashable


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedLoss:
    """A pytree, so that a new value of a float hyper-parameter compiles nothing."""

    floats: dict[str, Array]
    program: Program = field(metadata={"static": True})

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.asarray(self.program.loss.with_params(**self.floats)(y, z), float)

    def slope(self, y: Array, z: Array) -> Array:
        return jax.grad(self, 1)(y, z)

    def taylor(self, y: Array, z: Array) -> tuple[Array, Array, Array]:
        """The value, `jax.grad` and `jax.hessian`, from one pass."""
        # Reverse over reverse: forward mode cannot pass through a `custom_vjp`.
        (slope, value), hessian = jax.value_and_grad(
            lambda z: jax.value_and_grad(self, 1)(y, z)[::-1], has_aux=True
        )(z)
        return value, slope, hessian


def trace(loss: Loss) -> TracedLoss:
    """Trace the loss once. Floats that it needs as Python numbers stay static."""
    floats = {k: float(v) for k, v in loss.params.items() if isinstance(v, float | np.floating)}
    try:
        jaxpr = _jaxpr(loss, floats)
    except TypeError:
        _explain_failure(loss)
        floats = {k: v for k, v in floats.items() if _can_trace(loss, {k: v})}
        jaxpr = _jaxpr(loss, floats)
    if [value.shape for value in jaxpr.out_avals] != [()]:
        shapes = " and ".join(str(value.shape) for value in jaxpr.out_avals) or "None"
        raise ValueError(
            f"The loss `{loss.name}` returned {shapes} for one row, but it must return a scalar, "
            "of shape (). It gets one label and one score, and fgb takes the derivatives. "
            "Add up a vector's terms with `jnp.sum`."
        )
    # The function alone would not do as the key: it may read a variable that has since changed.
    constants = tuple(np.asarray(constant).tobytes() for constant in jaxpr.consts)
    static = repr({k: v for k, v in loss.params.items() if k not in floats})
    return TracedLoss(floats, Program(loss, (id(loss.function), static, str(jaxpr), constants)))


def _jaxpr(loss: Loss, floats: dict[str, float]) -> Any:
    scalar = np.float64(0)
    return jax.make_jaxpr(lambda p, y, z: loss.with_params(**p)(y, z))(floats, scalar, scalar)


def _can_trace(loss: Loss, floats: dict[str, float]) -> bool:
    try:
        _jaxpr(loss, floats)
    except TypeError:
        return False
    return True


def _explain_failure(loss: Loss) -> None:
    """Raise if the loss cannot be traced even with all its parameters static."""
    try:
        _jaxpr(loss, {})
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError(
            f"The loss `{loss.name}` branches on the label or the score in Python, with `if`, "
            "`and`, `max` or the like, which JAX cannot differentiate. Use `jnp.where(test, a, b)` "
            "or `jnp.maximum`."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            f"The loss `{loss.name}` passes the label or the score to NumPy, `math` or `float`, "
            "which JAX cannot differentiate. Use `jax.numpy`: `jnp.exp` for `np.exp`, and so on."
        ) from error
