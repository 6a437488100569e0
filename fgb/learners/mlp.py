"""Small neural networks as a base learner."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
from jax import lax

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.learners.basis import find_basis
from fgb.learners.jax_learner import JaxLearner
from fgb.learners.protocol import Fitted, Prepared
from fgb.model.basis import Design
from fgb.model.parametric import Network
from fgb.settings import require_integer

_PEAK_RATE = 0.02
_ROWS_ON_CPU, _ROWS_ON_GPU = 1024, 262_144
_FLAT = 1e-12  # A network whose variance is below this share of its mean square is a constant.


@dataclass(frozen=True)
class MLP(JaxLearner):
    """A new perceptron with rectified units in each round, trained briefly on random batches.

    It sees standardised numbers, and indicators of categories and of NaN. Its targets are scaled
    to unit size, so one optimiser suits every round and every loss.

    Args:
        hidden: The number of units in each hidden layer.
        optimizer: Any optax optimiser. `None` is Adam, with a rate that falls from 0.02 to zero.
        n_steps: The optimiser's updates in each round.
        batch_size: The rows in each update.
    """

    hidden: tuple[int, ...] = (32, 32)
    optimizer: Any = None
    n_steps: int = 300
    batch_size: int = 128

    def __post_init__(self) -> None:
        if isinstance(self.hidden, list):  # A learner must be hashable.
            object.__setattr__(self, "hidden", tuple(self.hidden))

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        if not isinstance(self.hidden, tuple):
            raise TypeError(f"`hidden` must be a tuple such as `(32,)`, not {self.hidden!r}.")
        for n_units in self.hidden:
            require_integer("hidden", n_units, 1)
        require_integer("n_steps", self.n_steps, 1)
        require_integer("batch_size", self.batch_size, 1)
        import optax  # Fits with other learners start sooner without it.

        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise TypeError(
                f"`optimizer` must be one like `optax.adam(0.01)`, not {self.optimizer!r}."
            )
        basis, design = find_basis(table, sample_weight)
        return Prepared(basis, _Trainer(jax.device_put(design), len(basis.mean), self))

    def __reduce__(self) -> tuple[Any, ...]:
        """An optimiser is made of local functions, which plain pickle refuses."""
        return _unpickle, (cloudpickle.dumps(vars(self)),)

    def __deepcopy__(self, memo: Any) -> "MLP":
        return self  # A copied optimiser would be compiled again in every clone of an estimator.


def _unpickle(fields: bytes) -> MLP:
    return MLP(**cloudpickle.loads(fields))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Trainer:
    design: Design
    n_columns: int = field(metadata={"static": True})
    settings: MLP = field(metadata={"static": True})

    def fit(self, residual: Array, weight: Array, seed: Array) -> Fitted:
        size = jnp.abs(residual).mean(axis=0)
        unit = jnp.where(size > 0, size, 1.0)
        network = self._train(residual / unit[None], weight, jax.random.key(seed))
        network = jax.tree.map(lambda array: array.astype(float), network)

        # The network gives the shape. Least squares on all rows give its length and its level.
        values = _in_blocks(network, self.design)
        level, mean = residual.mean(axis=0), (weight * values).mean(axis=0)
        centred = values - mean[None]
        gain, bend = (residual * centred).sum(axis=0), (weight * centred**2).sum(axis=0)
        length = jnp.where(bend > _FLAT * (weight * values**2).sum(axis=0), gain / bend, 0.0)
        (*weights, last), (*biases, bias) = network
        network = Network(
            (*weights, last * length[None]), (*biases, (bias - mean) * length + level)
        )
        return Fitted(network, centred * length[None] + level[None])

    def _train(self, residual: Array, weight: Array, key: Array) -> Network:
        """In float32. The loss is weighted least squares less a constant, so nothing is divided."""
        import optax

        settings = self.settings
        optimizer = optax.with_extra_args_support(
            settings.optimizer or optax.adam(optax.linear_schedule(_PEAK_RATE, 0, settings.n_steps))
        )

        def update(state: tuple[Network, Any], rows: Array) -> tuple[tuple[Network, Any], None]:
            batch = _single((self.design.take(rows), residual[rows], weight[rows]))
            value_fn = partial(_loss, *batch)
            value, grad = jax.value_and_grad(value_fn)(state[0])
            # Optimisers with a line search, such as L-BFGS, need the keywords.
            change, memory = optimizer.update(
                grad, state[1], state[0], value=value, grad=grad, value_fn=value_fn
            )
            return (optax.apply_updates(state[0], change), memory), None

        for_start, for_rows = jax.random.split(key)
        start = _random_network(for_start, self.n_columns, settings.hidden, residual.shape[1:])
        shape = settings.n_steps, settings.batch_size
        batches = jax.random.randint(for_rows, shape, 0, len(residual), jnp.int32)
        return lax.scan(update, (start, optimizer.init(start)), batches)[0][0]


def _in_blocks(network: Network, design: Design) -> Array:
    """`network(design)`, with the hidden units of few enough rows at a time to stay in a cache."""
    block = _ROWS_ON_CPU if jax.default_backend() == "cpu" else _ROWS_ON_GPU
    return lax.map(
        lambda row: network(Design(*(a[None] for a in row)))[0], design, batch_size=block
    )


def _loss(design: Design, residual: Array, weight: Array, network: Network) -> Array:
    values = network(design)
    return (values * (weight * values / 2 - residual)).mean()


def _single(tree: Any) -> Any:
    return jax.tree.map(lambda a: a.astype(jnp.float32) if a.dtype.kind == "f" else a, tree)


def _random_network(
    key: Array, n_inputs: int, hidden: tuple[int, ...], outputs: tuple[int, ...]
) -> Network:
    """It starts at zero, the best guess for a residual."""
    sizes, draw = (n_inputs, *hidden), jax.nn.initializers.he_uniform()
    layers = zip(jax.random.split(key, len(hidden)), pairwise(sizes), strict=True)
    weights = *(draw(own, shape) for own, shape in layers), jnp.zeros((sizes[-1], *outputs))
    return _single(Network(weights, tuple(jnp.zeros(w.shape[1:]) for w in weights)))
