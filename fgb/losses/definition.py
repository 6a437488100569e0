"""A loss is a function of one row, plus what a function cannot say."""

import importlib
import inspect
import sys
from collections import namedtuple
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any, Self, TypeAlias, overload

import cloudpickle
import jax.numpy as jnp

from fgb.arrays import Array
from fgb.data.labels import ALL as ALL
from fgb.data.labels import Roles
from fgb.losses.parameters import Learnt
from fgb.model.links import NamedLink
from fgb.settings import require_integer

RowFunction = Callable[..., Array]

MAX_OUTPUTS = 10_000


@dataclass(frozen=True, repr=False)
class Loss:
    """`loss(y, z)` is the loss of one row with label `y` at raw score `z`.

    Make one with `fgb.loss` or `fgb.margin_loss`.
    """

    function: RowFunction
    params: Mapping[str, Any] = field(hash=False)
    link: NamedLink | None = None
    of_margin: bool = False
    outputs: int | tuple[str, ...] | None = None
    target: Hashable | None = None
    group: Hashable | None = None
    order_by: Hashable | None = None
    start: Callable[[Any], Any] | None = None
    domain: Callable[[Any], Mapping[str, Array]] | None = None
    distribution: str | None = None

    def __call__(self, y: Any, z: Array, *mask: Array) -> Array:
        params = {**self.params, **{k: jnp.asarray(p.value) for k, p in self.learnt.items()}}
        if self.of_margin:
            return self.function(jnp.where(y > 0, 1.0, -1.0) * z, **params)
        if isinstance(self.outputs, tuple) and not isinstance(z, tuple):
            z = _named_scores(self.outputs)(*(z[..., k] for k in range(len(self.outputs))))
        return self.function(y, z, *mask, **params)

    @property
    def roles(self) -> Roles:
        has_one_a_class = self.outputs is None and self.link == NamedLink("softmax")
        return Roles(self.target, self.group, None if has_one_a_class else 0)

    @property
    def learnt(self) -> dict[str, Learnt]:
        return {name: value for name, value in self.params.items() if isinstance(value, Learnt)}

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
        rest = {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        return _unpickle, (source, cloudpickle.dumps(rest))


LossLike: TypeAlias = Loss | RowFunction | str


def _unpickle(source: tuple[str, str] | bytes, rest: bytes) -> Loss:
    if isinstance(source, bytes):
        function = cloudpickle.loads(source)
    else:
        function = getattr(importlib.import_module(source[0]), source[1]).function
    return Loss(function, **cloudpickle.loads(rest))


@cache
def _named_scores(names: tuple[str, ...]) -> Any:
    return namedtuple("Scores", names)


@overload
def loss(function: RowFunction, /, **declared: Any) -> Loss: ...
@overload
def loss(**declared: Any) -> Callable[[RowFunction], Loss]: ...
def loss(  # type: ignore[misc]
    function: RowFunction | None = None,
    /,
    *,
    link: str | Sequence[str] | None = None,
    outputs: int | Sequence[str] | None = None,
    target: Hashable | None = None,
    group: Hashable | None = None,
    order_by: Hashable | None = None,
    start: Callable[[Any], Any] | None = None,
    domain: Callable[[Any], Mapping[str, Array]] | None = None,
    distribution: str | None = None,
) -> Any:
    """Make a `Loss` of `function(y, z)`. Further arguments, with defaults, are hyper-parameters.

    Args:
        link: "identity", "log", "logit", "softplus", "softmax", "sorted" or "ordinal", or one of
            them for each output. `predict` applies its inverse to the scores.
        outputs: Makes `z` a vector of this length, or a named tuple with these fields.
        target: The column that holds the label, if `y` is a frame.
        group: A column of `y`, or `fgb.ALL`. The loss is then `function(y, z, mask)` of one whole
            group, which is padded with rows whose `mask` is False.
        order_by: A column of `y` by which a group's rows arrive sorted, which spares it a sort
            in every pass. Otherwise they keep their order.
        start: A function from all rows' `y` to scores, from which the search for the best constant
            starts. A mixture needs one, to set its components apart.
        domain: A function from all rows' `y` to what they must satisfy, such as
            `{"positive labels": y > 0}`. It is checked before training.
        distribution: The built-in family whose parameters the linked outputs are.
    """
    declared: dict[str, Any] = {
        "link": None if link is None else NamedLink(link if isinstance(link, str) else (*link,)),
        "outputs": None if outputs is None else _read_outputs(outputs),
        "target": target,
        "group": group,
        "order_by": order_by,
        "start": start,
        "domain": domain,
        "distribution": distribution,
    }
    declared = {name: value for name, value in declared.items() if value is not None}
    define: Any = partial(_define, **declared)
    return define if function is None else define(function)


@overload
def margin_loss(function: RowFunction, /, *, link: str | None = None) -> Loss: ...
@overload
def margin_loss(*, link: str | None = None) -> Callable[[RowFunction], Loss]: ...
def margin_loss(function: RowFunction | None = None, /, *, link: str | None = None) -> Any:
    """Like `loss`, for `function(m)` of the margin: `z` where `y > 0`, and `-z` elsewhere."""
    define = partial(_define, of_margin=True, link=None if link is None else NamedLink(link))
    return define if function is None else define(function)


def _read_outputs(outputs: Any) -> int | tuple[str, ...]:
    if isinstance(outputs, str) or not isinstance(outputs, Sequence):
        require_integer("outputs", outputs, 1, MAX_OUTPUTS)
        return int(outputs)
    require_integer("len(outputs)", len(outputs), 2, MAX_OUTPUTS)
    try:
        _named_scores(tuple(outputs))
    except ValueError as error:
        raise ValueError(f"`outputs` become the fields of a named tuple. {error}.") from None
    return tuple(outputs)


def _define(function: RowFunction, of_margin: bool = False, **declared: Any) -> Loss:
    if isinstance(function, Loss) and not of_margin:
        return replace(function, **declared)
    arguments = ["m"] if of_margin else ["y", "z", "mask"][: 3 if "group" in declared else 2]
    signature = inspect.signature(function)
    try:
        taken = signature.bind(*arguments).arguments
    except TypeError as error:
        raise TypeError(
            f"This loss is called as `loss({', '.join(arguments)})`, but its signature is "
            f"`{signature}`: {error}. Give hyper-parameters defaults; use `fgb.margin_loss` for a "
            "function of the margin alone, and `fgb.loss(group=...)` for one with a mask."
        ) from None
    params = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if name not in taken and parameter.default is not parameter.empty
    }
    return Loss(function, params, of_margin=of_margin, **declared)
