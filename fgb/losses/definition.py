"""A loss is a function of one row, plus what a function cannot say."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeAlias, overload

import cloudpickle
import jax.numpy as jnp

from fgb.arrays import Array
from fgb.model.links import NamedLink

RowFunction = Callable[..., Array]


@dataclass(frozen=True, repr=False)
class Loss:
    """`loss(y, z)` is the loss of one row with label `y` at raw score `z`.

    Make one with `fgb.loss` or `fgb.margin_loss`.
    """

    function: RowFunction
    params: Mapping[str, Any] = field(hash=False)
    link: NamedLink | None = None
    of_margin: bool = False

    def __call__(self, y: Array, z: Array) -> Array:
        if self.of_margin:
            return self.function(jnp.where(y > 0, 1.0, -1.0) * z, **self.params)
        return self.function(y, z, **self.params)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def with_params(self, **params: Any) -> Self:
        """The same loss with other values of its hyper-parameters."""
        if unknown := sorted(params.keys() - self.params.keys()):
            raise ValueError(
                f"The loss `{self.name}` has no parameter {unknown[0]!r}. "
                f"Its parameters, the arguments with a default, are {list(self.params)}."
            )
        return replace(self, params={**self.params, **params})

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.params.items())})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # A copied function would be compiled again in every clone of an estimator.

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorator hides the function behind this object, where pickle cannot find it by name.
        module = getattr(self.function, "__module__", "__main__")
        named = getattr(sys.modules.get(module), self.name, None)
        if module != "__main__" and isinstance(named, Loss) and named.function is self.function:
            source: tuple[str, str] | bytes = module, self.name
        else:
            source = cloudpickle.dumps(self.function)
        return _unpickle, (source, self.params, self.link, self.of_margin)


LossLike: TypeAlias = Loss | RowFunction | str


def _unpickle(source: tuple[str, str] | bytes, *fields: Any) -> Loss:
    if isinstance(source, bytes):
        return Loss(cloudpickle.loads(source), *fields)
    return Loss(getattr(importlib.import_module(source[0]), source[1]).function, *fields)


@overload
def loss(function: RowFunction, /, *, link: str | None = None) -> Loss: ...
@overload
def loss(*, link: str | None = None) -> Callable[[RowFunction], Loss]: ...
def loss(function: RowFunction | None = None, /, *, link: str | None = None) -> Any:
    """Make a `Loss` of `function(y, z)`. Further arguments, with defaults, are hyper-parameters.

    Args:
        link: "identity", "log", "logit" or "softplus". `predict` applies its inverse to the scores.
    """
    return partial(loss, link=link) if function is None else _define(function, link, False)


@overload
def margin_loss(function: RowFunction, /, *, link: str | None = None) -> Loss: ...
@overload
def margin_loss(*, link: str | None = None) -> Callable[[RowFunction], Loss]: ...
def margin_loss(function: RowFunction | None = None, /, *, link: str | None = None) -> Any:
    """Like `loss`, for `function(m)` of the margin: `z` where `y > 0`, and `-z` elsewhere."""
    return partial(margin_loss, link=link) if function is None else _define(function, link, True)


def _define(function: RowFunction, link: str | None, of_margin: bool) -> Loss:
    named_link = None if link is None else NamedLink(link)
    if isinstance(function, Loss) and not of_margin:
        return replace(function, link=named_link or function.link)
    arguments = ["m"] if of_margin else ["y", "z"]
    signature = inspect.signature(function)
    try:
        taken = signature.bind(*arguments).arguments
    except TypeError as error:
        raise TypeError(
            f"This loss is called as `loss({', '.join(arguments)})`, but its signature is "
            f"`{signature}`: {error}. Give hyper-parameters defaults; use `fgb.margin_loss` for a "
            "function of the margin alone."
        ) from None
    params = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if name not in taken and parameter.default is not parameter.empty
    }
    return Loss(function, params, named_link, of_margin)
