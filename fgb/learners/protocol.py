"""What the boosting loop asks of a base learner."""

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
    values: Array  # (rows,) the predictor's output on the training rows


class Partition(NamedTuple):
    """A direction that is constant on leaves. The round sets each leaf's value from exact sums."""

    predictor: Predictor
    leaf: Array  # (rows,) unsigned; the predictor's output on the training rows
    n_leaves: int  # the same in every round; leaves may be empty
    l2: float = 0.0  # ridge penalty on leaf values, in units of the mean row's weight


Direction = Fitted | Partition


@runtime_checkable
class Learner(Protocol):
    """Fits weighted targets. A frozen dataclass, so that its fields can be searched over."""

    @property
    def traceable(self) -> bool:
        """Whether `fit` can run under `jit`; its features and predictors are then pytrees."""

    def prepare(self, table: Table, sample_weight: Floats | None, threads: int) -> Prepared:
        """Compute all that does not change between rounds."""

    def fit(self, features: Any, residual: Array, weight: Array, seed: Array) -> Direction:
        """Fit `residual / weight` by least squares with the positive weights `weight`.

        Both include the sample weights. `seed` is an integer that differs between rounds.
        The fit may be approximate: the step is proved for the direction that it returns.
        """
