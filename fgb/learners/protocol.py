"""What the boosting loop asks of a base learner."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from fgb.arrays import Array, Floats
from fgb.data import Table
from fgb.model.additive import Encoder, Predictor


class Prepared(NamedTuple):
    """What a learner computes once, before the first round."""

    encoder: Encoder  # kept in the model, for new rows
    features: Any  # of the training rows; handed back to `fit`


class Fitted(NamedTuple):
    """A direction given by its value at each row."""

    predictor: Predictor
    values: Array  # the predictor's output on the training rows, shaped as the residuals


class Partition(NamedTuple):
    """A direction that is constant on leaves. The round sets each leaf's value from exact sums."""

    predictor: Predictor
    leaf: Array  # (rows,) unsigned; the predictor's output on the training rows
    n_leaves: int  # leaves may be empty; a traceable learner has as many in every round
    l2: float = 0.0  # ridge penalty on leaf values, in units of the mean row's weight
    outputs: Array | None = None  # bool (outputs,) those that may move; `None` is all
    project: Callable[[Array, Array], Array] | None = None
    """Takes values (leaves,) and their weights to the nearest values that a constraint allows.

    Any positive multiple of the result must be allowed too: the round shortens all leaves alike.
    """


Direction = Fitted | Partition


class Choice(NamedTuple):
    """Directions by name, from a learner that is not traceable. The round keeps the best proved."""

    directions: dict[str, Direction]


@runtime_checkable
class Learner(Protocol):
    """Fits weighted targets. A frozen dataclass, so that its fields can be searched over."""

    @property
    def traceable(self) -> bool:
        """Whether `fit` can run under `jit`; its features and predictors are then pytrees."""

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        """Compute all that does not change between rounds."""

    def fit(self, features: Any, residual: Array, weight: Array, seed: Array) -> Direction | Choice:
        """Fit `residual / weight` by least squares with the positive weights `weight`.

        Both include the sample weights, and are (rows,) or, with vector scores, (rows, outputs).
        `seed` is an integer that goes up by one each round.
        The fit may be approximate: the step is proved for the direction that it returns.
        """
