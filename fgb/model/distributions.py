"""The distribution that a model predicts for each row."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from fgb.arrays import Floats
from fgb.model.additive import Model


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """One distribution a row, all from one family.

    A method that takes `y` accepts a number, one value a row, or a grid (rows or 1, values).

    Attributes:
        family: The family's name.
        parameters: The family's parameters by name, with one entry a row unless they are shared.
    """

    family: str
    parameters: Mapping[str, Floats]

    def mean(self) -> Floats:
        return self._law.mean()

    def std(self) -> Floats:
        return self._law.std()

    def quantile(self, level: ArrayLike) -> Floats:
        """The least y with `cdf(y) >= level`: (rows,), or (rows, levels) for a list of levels."""
        levels = _fractions(level, "level")
        return self._law.ppf(levels[..., None]).T

    def interval(self, coverage: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of each row's central interval, which leaves out as much above as below."""
        tail = (1 - _fractions(coverage, "coverage")) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def cdf(self, y: ArrayLike) -> Floats:
        """The chance of at most `y`."""
        return self._law.cdf(self._rows_last(y)).T

    def survival(self, y: ArrayLike) -> Floats:
        """The chance of more than `y`. Unlike `1 - cdf(y)`, it keeps its digits in the tail."""
        return self._law.sf(self._rows_last(y)).T

    def log_density(self, y: ArrayLike) -> Floats:
        """The logarithm of the density at `y`, or of its chance if the family is one of counts."""
        law = self._law
        return (law.logpmf if self.family in _COUNTS else law.logpdf)(self._rows_last(y)).T

    def __len__(self) -> int:
        return len(next(iter(self.parameters.values())))

    def __repr__(self) -> str:
        return f"Distribution({self.family}({', '.join(self.parameters)}), {len(self)} rows)"

    @property
    def _law(self) -> Any:
        return FAMILIES[self.family](**self.parameters)

    def _rows_last(self, y: ArrayLike) -> Floats:
        values = np.asarray(y, float)
        if values.ndim > 2 or values.shape[:1] not in ((), (1,), (len(self),)):
            raise ValueError(
                f"`y` has shape {values.shape}, but there are {len(self)} rows. Pass one value a "
                "row or, to try several values on every row, a nested list such as [[1, 2, 3]]."
            )
        return values.T


def distribution_of(model: Model, predictions: Floats) -> Distribution:
    """The outputs are the family's first parameters, in order; the others were learnt by name."""
    family = model.distribution
    if family is None or family not in FAMILIES:
        raise ValueError(
            "`predict_distribution` needs a loss that is the likelihood of a known family, such as "
            f"`fgb.losses.Normal()`, but this model's family is {family!r}. Your own loss can name "
            f"one of {list(FAMILIES)} with `fgb.loss(distribution=...)`."
        )
    names = list(inspect.signature(FAMILIES[family]).parameters)
    learnt = {name: model.parameters[name] for name in names if name in model.parameters}
    boosted = [name for name in names if name not in learnt]
    outputs = np.column_stack([predictions])
    columns = np.array_split(outputs, 3, axis=1) if family == "normal_mixture" else list(outputs.T)
    if len(columns) != len(boosted) or columns[0].shape != columns[-1].shape:
        raise ValueError(
            f"The family {family!r} has the parameters {names}, each an output or a learnt "
            f"parameter, but this model has {outputs.shape[1]} outputs and learnt "
            f"{list(model.parameters)}."
        )
    return Distribution(family, dict(zip(boosted, columns, strict=True)) | learnt)


def _fractions(given: ArrayLike, name: str) -> Floats:
    values = np.asarray(given, float)
    if values.ndim > 1 or not ((values >= 0) & (values <= 1)).all():
        raise ValueError(f"`{name}` must be from 0 to 1, or a list of such, not {given!r}.")
    return values


# SciPy has neither of these with array parameters. Their methods are named as its laws' are.


@dataclass(frozen=True)
class _ZeroInflatedPoisson:
    rate: Floats
    inflation: Floats  # the chance of a zero that is not Poisson's

    def mean(self) -> Floats:
        return (1 - self.inflation) * self.rate

    def std(self) -> Floats:
        return np.sqrt(self.mean() * (1 + self.inflation * self.rate))

    def ppf(self, level: Floats) -> Floats:
        beyond = np.maximum(level - self.inflation, 0.0)
        share = beyond / np.where(beyond > 0, 1 - self.inflation, 1.0)
        return np.maximum(stats.poisson.ppf(share, self.rate), 0.0)

    def cdf(self, y: Floats) -> Floats:
        return self.inflation * (y >= 0) + (1 - self.inflation) * stats.poisson.cdf(y, self.rate)

    def sf(self, y: Floats) -> Floats:
        return self.inflation * (y < 0) + (1 - self.inflation) * stats.poisson.sf(y, self.rate)

    def logpmf(self, y: Floats) -> Floats:
        counted = special.xlog1py(1, -self.inflation) + stats.poisson.logpmf(y, self.rate)
        return np.where(y == 0, np.logaddexp(special.xlogy(1, self.inflation), counted), counted)


@dataclass(frozen=True)
class _NormalMixture:
    weights: Floats  # (rows, components), like the others
    mu: Floats
    sigma: Floats

    def mean(self) -> Floats:
        return self._average(self.mu)

    def std(self) -> Floats:
        return np.sqrt(self._average(self.sigma**2 + (self.mu - self.mean()[:, None]) ** 2))

    def ppf(self, level: Floats) -> Floats:
        """By bisection, between the components' own quantiles."""
        each = self.mu + self.sigma * special.ndtri(level[..., None])
        low, high = each.min(axis=-1), each.max(axis=-1)
        for _ in range(64):
            middle = (low + high) / 2
            is_short = self.cdf(middle) < level
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return high

    def cdf(self, y: Floats) -> Floats:
        return self._average(special.ndtr((y[..., None] - self.mu) / self.sigma))

    def sf(self, y: Floats) -> Floats:
        return self._average(special.ndtr((self.mu - y[..., None]) / self.sigma))

    def logpdf(self, y: Floats) -> Floats:
        each = stats.norm.logpdf(y[..., None], self.mu, self.sigma)
        return special.logsumexp(each, axis=-1, b=self.weights)

    def _average(self, values: Floats) -> Floats:
        return (self.weights * values).sum(axis=-1)


FAMILIES: dict[str, Callable[..., Any]] = {
    "normal": lambda mu, sigma: stats.norm(mu, sigma),
    "student_t": lambda mu, sigma, df: stats.t(df, mu, sigma),
    "log_normal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "weibull": lambda scale, shape: stats.weibull_min(shape, scale=scale),
    "beta": lambda mean, precision: stats.beta(mean * precision, (1 - mean) * precision),
    "poisson": lambda rate: stats.poisson(rate),
    "negative_binomial": lambda mean, theta: stats.nbinom(theta, theta / (theta + mean)),
    "zero_inflated_poisson": _ZeroInflatedPoisson,
    "normal_mixture": _NormalMixture,
}
_COUNTS = {"poisson", "negative_binomial", "zero_inflated_poisson"}
