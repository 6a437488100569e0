"""The built-in losses. None has a hand-written derivative, start value or step."""

from inspect import isfunction

import jax
import jax.numpy as jnp
import numpy as np

from fgb.arrays import Array
from fgb.losses.definition import Loss, LossLike, loss, margin_loss
from fgb.losses.parameters import learn
from fgb.losses.ranking import listnet, ranknet
from fgb.settings import require_integer


@loss
def squared(y: Array, z: Array) -> Array:
    return (y - z) ** 2 / 2


@loss
def absolute(y: Array, z: Array) -> Array:
    return jnp.abs(y - z)


@loss
def quantile(y: Array, z: Array, alpha: float = 0.5) -> Array:
    return jnp.maximum(alpha * (y - z), (alpha - 1) * (y - z))


@loss
def expectile(y: Array, z: Array, alpha: float = 0.5) -> Array:
    return jnp.where(y > z, alpha, 1 - alpha) * (y - z) ** 2


@loss
def mape(y: Array, z: Array) -> Array:
    return jnp.abs(y - z) / jnp.abs(y)


@loss
def huber(y: Array, z: Array, delta: float = 1.0) -> Array:
    size = jnp.abs(y - z)
    return jnp.where(size <= delta, size**2 / 2, delta * (size - delta / 2))


@loss
def pseudo_huber(y: Array, z: Array, delta: float = 1.0) -> Array:
    # Equal to delta² (sqrt(1 + (r / delta)²) - 1), which loses its digits for small errors.
    return delta**2 * jnp.expm1(jnp.log1p(((y - z) / delta) ** 2) / 2)


@loss
def log_cosh(y: Array, z: Array, scale: float = 1.0) -> Array:
    error = (y - z) / scale
    # One form keeps its digits near zero, and the other cannot overflow.
    near = jnp.log1p(2 * jnp.sinh(jnp.clip(error, -2, 2) / 2) ** 2)
    far = jax.nn.softplus(-2 * error) + error - jnp.log(2.0)
    return jnp.where(jnp.abs(error) < 1, near, far)


@loss
def cauchy(y: Array, z: Array, scale: float = 1.0) -> Array:
    return jnp.log1p(((y - z) / scale) ** 2)


@loss
def welsch(y: Array, z: Array, scale: float = 1.0) -> Array:
    return -jnp.expm1(-(((y - z) / scale) ** 2) / 2)


@loss
def tukey(y: Array, z: Array, scale: float = 4.685) -> Array:
    share = jnp.minimum(((y - z) / scale) ** 2, 1.0)
    return scale**2 / 6 * share * (3 - share * (3 - share))


@loss(link="log")
def poisson(y: Array, z: Array) -> Array:
    return jnp.exp(z) - y * z


@loss(link="log")
def gamma(y: Array, z: Array) -> Array:
    return y * jnp.exp(-z) + z


@loss(link="log")
def tweedie(y: Array, z: Array, power: float = 1.5) -> Array:
    growth = jnp.exp((2 - power) * z) / (2 - power)
    return growth - y * jnp.exp((1 - power) * z) / (1 - power)


@loss(link="logit")
def log_loss(y: Array, z: Array) -> Array:
    return jnp.logaddexp(0.0, z) - y * z


@loss(link="softmax")
def softmax(y: Array, z: Array) -> Array:
    return jax.nn.logsumexp(z) - z[y]


def ordinal(y: Array, z: Array, cuts: Array = None) -> Array:
    """Minus the logarithm of `sigmoid(upper - z) - sigmoid(lower - z)`, which would cancel."""
    k = y.astype(int)
    lower, upper = cuts[jnp.maximum(k - 1, 0)], cuts[jnp.minimum(k, len(cuts) - 1)]
    has_lower, has_upper = k > 0, k < len(cuts)
    gap = jnp.where(has_lower & has_upper, upper - lower, 1.0)
    between = jnp.where(has_lower & has_upper, -jnp.log(-jnp.expm1(-gap)), 0.0)
    tails = has_lower * jax.nn.softplus(lower - z) + has_upper * jax.nn.softplus(z - upper)
    return tails + between


def Ordinal(n_classes: int) -> Loss:
    """Proportional odds for ordered classes: one score, and learnt cut points between them."""
    require_integer("n_classes", n_classes, 2, 1000)
    shares = np.arange(1, n_classes) / n_classes
    cuts = learn(np.log(shares / (1 - shares)), increasing=True)
    ranks = f"whole labels from 0 to {n_classes - 1}"
    return loss(
        ordinal, link="ordinal", domain=lambda y: {ranks: np.isin(y, range(n_classes))}
    ).with_params(cuts=cuts)


@margin_loss
def exponential(m: Array) -> Array:
    return jnp.exp(-m)


@margin_loss
def squared_margin(m: Array) -> Array:
    return (1 - m) ** 2 / 2


@margin_loss
def hinge(m: Array) -> Array:
    return jnp.maximum(1 - m, 0.0)


@margin_loss
def focal(m: Array, gamma: float = 2.0) -> Array:
    return jnp.exp(-gamma * jax.nn.softplus(m)) * jax.nn.softplus(-m)


@margin_loss
def savage(m: Array) -> Array:
    return jax.nn.sigmoid(-2 * m) ** 2


@margin_loss
def sigmoid(m: Array) -> Array:
    return jax.nn.sigmoid(-m)


CATALOGUE = {name: value for name, value in globals().copy().items() if isinstance(value, Loss)}
CATALOGUE |= {"listnet": listnet, "ranknet": ranknet}


def as_loss(given: LossLike) -> Loss:
    """A `Loss` from a function, a `Loss` or the name of a built-in."""
    if isinstance(given, str):
        if given not in CATALOGUE:
            raise ValueError(
                f"Unknown loss {given!r}. The built-in losses are {list(CATALOGUE)}, and those "
                "that are made by a call, such as `fgb.losses.Normal()` and `fgb.losses.Cox()`."
            )
        return CATALOGUE[given]
    if not callable(given):
        raise TypeError(f"`loss` must be a function `loss(y, z)` or a name, not {given!r}.")
    if isfunction(given) and given.__annotations__.get("return") is Loss:
        raise TypeError(f"`{given.__name__}` makes a loss, so call it: `loss={given.__name__}()`.")
    return loss(given)
