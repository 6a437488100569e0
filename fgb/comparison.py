"""Compare losses by one common metric, over folds, seeds and levels of label noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable
from tqdm.auto import tqdm

from fgb.arrays import Array, Floats
from fgb.data.columns import Levels
from fgb.data.labels import count_columns
from fgb.data.vectors import read_vector
from fgb.estimators import FGBClassifier, FGBRegressor
from fgb.losses import Loss, as_loss
from fgb.settings import require_integer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The test scores of `compare`. `table` and `runs` are columns by name, fit for any frame."""

    metric: str
    losses: tuple[str, ...]
    label_noise: tuple[float, ...]
    scores: Floats  # (losses, levels of noise, seeds, folds)

    @property
    def runs(self) -> dict[str, Array]:
        """One row a fit: `loss`, `label_noise`, `seed`, `fold` and `score`."""
        loss, noise, seed, fold = np.indices(self.scores.shape).reshape(4, -1)
        keys = self._keys(loss, noise)
        return {**keys, "seed": seed, "fold": fold, "score": self.scores.ravel()}

    @property
    def table(self) -> dict[str, Array]:
        """One row for each loss and level of noise.

        `mean` and `error` are the mean score and its standard error. `difference` and
        `difference_error` are the same for the gap to the first loss, fit by fit.
        """
        noise, loss = np.indices(self.scores.shape[1::-1]).reshape(2, -1)
        mean, error = _summarise(self.scores[loss, noise])
        difference, its_error = _summarise(self.scores[loss, noise] - self.scores[0, noise])
        summary = {"mean": mean, "error": error, "difference": difference}
        return {**self._keys(loss, noise), **summary, "difference_error": its_error}

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """The means with their standard errors, against the noise if it has several levels."""
        from fgb.plot.canvas import axes, label

        ax, (mean, error) = axes(ax), _summarise(self.scores)
        names, metric = [label(name) for name in self.losses], label(self.metric)
        if len(self.label_noise) == 1:
            ax.errorbar(mean[:, 0], range(len(names)), xerr=error[:, 0], fmt="o", capsize=3)
            ax.locator_params("x", nbins=5)
            ax.set_yticks(range(len(names)), names)
            ax.set(xlabel=metric, ylim=(len(names) - 0.5, -0.5))
            return ax
        bars = [
            ax.errorbar(self.label_noise, *own, marker="o", ms=4, capsize=3)
            for own in zip(mean, error, strict=True)
        ]
        ax.set(xlabel="share of training labels replaced", ylabel=metric, xticks=self.label_noise)
        ax.legend(bars, names)
        return ax

    def __repr__(self) -> str:
        rows = [("loss", "label noise", self.metric, f"minus {self.losses[0]}")]
        for loss, noise, mean, error, *gap in zip(*self.table.values(), strict=True):
            shown = "" if loss == self.losses[0] else "{:+.4g} ± {:.2g}".format(*gap)
            rows.append((loss, f"{noise:g}", f"{mean:.4g} ± {error:.2g}", shown))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _keys(self, loss: Array, noise: Array) -> dict[str, Array]:
        return {
            "loss": np.array(self.losses)[loss],
            "label_noise": np.array(self.label_noise)[noise],
        }


def compare(
    losses: Sequence[Any] | Mapping[str, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    estimator: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    groups: Any = None,
    n_seeds: int = 1,
    label_noise: float | Sequence[float] = 0.0,
    verbose: bool = True,
) -> Comparison:
    """Fit each loss on the same folds, and score it on the rows that were left out.

    Args:
        losses: A list, or a dict by name. An entry may also be a whole estimator, of any library.
        estimator: Holds all settings but the loss. `None` is an `FGBClassifier` if `y` is text,
            has two values, or is whole numbers for a loss that predicts probabilities. Otherwise
            it is an `FGBRegressor`.
        scoring: A scikit-learn scorer or its name, from which "neg_" and the sign are dropped.
            `None` is the accuracy or the root mean squared error.
        cv: A number of shuffled folds, or a scikit-learn splitter, which is given `groups`.
        n_seeds: How often all folds are run, each time with another shuffle, noise and seed.
        label_noise: Shares of the training labels to replace, with another class or, in
            regression, with a random row's label. Test labels stay as they are.
        verbose: Whether to show a progress bar.
    """
    require_integer("n_seeds", n_seeds, 1)
    levels = tuple(np.ravel(label_noise).tolist())
    if not levels or not all(
        isinstance(share, int | float) and 0 <= share <= 1 for share in levels
    ):
        raise ValueError(f"`label_noise` must hold shares from 0 to 1, not {label_noise!r}.")
    X, y, sample_weight, groups = indexable(X, y, sample_weight, groups)
    if count_columns(y) > 1 and (estimator is None or scoring is None):
        raise ValueError("`y` has several columns, so pass `estimator=` and `scoring=` for it.")
    given = _by_name(losses)
    template = _default_estimator(y, [*given.values()]) if estimator is None else estimator
    entrants = [
        clone(template).set_params(loss=e) if isinstance(e, Loss) else e for e in given.values()
    ]
    classifies = is_classifier(entrants[0])
    has_outputs = any(isinstance(entry, Loss) and entry.outputs for entry in given.values())
    if scoring is None and has_outputs and not classifies:
        raise ValueError("A loss has several outputs, so pass a `scoring=` that reads them.")
    metric, scorer, sign = _metric(scoring, classifies)
    folds = [_folds(cv, X, y, groups, classifies, seed) for seed in range(n_seeds)]

    def test_score(model: Any, train: Array, labelled_by: Array, test: Array) -> float:
        (X_train, X_test), (y_train, y_test) = _take(X, train, test), _take(y, labelled_by, test)
        model.fit(X_train, y_train, **_weights(sample_weight, train))
        return sign * scorer(model, X_test, y_test, **_weights(sample_weight, test))

    scores = np.empty((len(entrants), len(levels), n_seeds, len(folds[0])))
    runs = list(product(*map(range, scores.shape[::-1])))
    for fold, seed, level, k in tqdm(runs, "comparing", unit=" fits", disable=not verbose):
        (train, test), rng = folds[seed][fold], np.random.default_rng([seed, fold])
        labelled_by = _mislabel(y, train, levels[level], classifies, rng)
        model = _seeded(entrants[k], seed)
        scores[k, level, seed, fold] = test_score(model, train, labelled_by, test)
    return Comparison(metric, tuple(given), tuple(map(float, levels)), scores)


def _summarise(scores: Floats) -> tuple[Floats, Floats]:
    """The mean over seeds and folds, and its standard error.

    More seeds test on the same rows again, so the error is that of one seed's folds. With a single
    fold, it is the error over the seeds alone.
    """
    n_seeds, n_folds = scores.shape[-2:]
    count = n_folds if n_folds > 1 else n_seeds
    runs = scores.reshape(*scores.shape[:-2], -1)
    spread = runs.std(axis=-1, ddof=1) if count > 1 else np.full(runs.shape[:-1], np.nan)
    return runs.mean(axis=-1), spread / np.sqrt(count)


def _by_name(losses: Sequence[Any] | Mapping[str, Any]) -> dict[str, Loss | BaseEstimator]:
    if not isinstance(losses, list | tuple | Mapping) or not losses:
        raise TypeError(f"`losses` must be a list or dict with at least one loss, not {losses!r}.")
    entries = losses.values() if isinstance(losses, Mapping) else losses
    given = [each if isinstance(each, BaseEstimator) else as_loss(each) for each in entries]
    if isinstance(losses, Mapping):
        names = list(map(str, losses))
    else:
        short = [each.name if isinstance(each, Loss) else type(each).__name__ for each in given]
        names = [repr(e) if short.count(n) > 1 else n for e, n in zip(given, short, strict=True)]
    if len(set(names)) < len(names):
        raise ValueError(f"Some of the losses {names} share a name. Pass a dict of them.")
    return dict(zip(names, given, strict=True))


def _default_estimator(y: Any, given: list[Loss | BaseEstimator]) -> BaseEstimator:
    column = read_vector(y, None, "y")
    values = column.levels if isinstance(column, Levels) else np.unique(column.values).tolist()
    links = {each.link.name for each in given if isinstance(each, Loss) and each.link}
    classifies = (
        len(values) == 2
        or any(isinstance(value, str) for value in values)
        or (links & {"logit", "softmax", "ordinal"} and not np.mod(np.array(values), 1).any())
    )
    return (FGBClassifier if classifies else FGBRegressor)(verbose=False)


def _metric(scoring: Any, classifies: bool) -> tuple[str, Any, float]:
    """Its name, its scorer, and the sign that undoes scikit-learn's."""
    if scoring is None:
        scoring = "accuracy" if classifies else "neg_root_mean_squared_error"
    if isinstance(scoring, str):
        sign = -1.0 if scoring.startswith("neg_") else 1.0
        return scoring.removeprefix("neg_"), check_scoring(scoring=scoring), sign
    if not callable(scoring):
        raise TypeError(f"`scoring` must be one scorer or its name, not {scoring!r}.")
    return "score", check_scoring(scoring=scoring), 1.0


def _folds(cv: Any, X: Any, y: Any, groups: Any, classifies: bool, seed: int) -> list[Any]:
    if isinstance(cv, Integral):
        if groups is not None:
            raise ValueError(
                "`groups` needs a splitter that reads them, such as `cv=GroupKFold()`."
            )
        is_stratified = classifies and count_columns(y) == 1
        cv = (StratifiedKFold if is_stratified else KFold)(cv, shuffle=True, random_state=seed)
    return list(check_cv(cv).split(X, y, groups))


def _mislabel(
    y: Any, train: Array, share: float, classifies: bool, rng: np.random.Generator
) -> Array:
    """For each training row, the row whose label it gets."""
    if share == 0:
        return train
    column = read_vector(y, None, "y, under label noise,")[0][train]
    is_replaced, donors = rng.random(len(train)) < share, rng.choice(train, len(train))
    if classifies:
        _, first, own = np.unique(column, return_index=True, return_inverse=True)
        shift = rng.integers(1, max(len(first), 2), len(train))
        donors = train[first[(own + shift) % len(first)]]
    return np.where(is_replaced, donors, train)


def _take(data: Any, *row_sets: Array) -> list[Any]:
    return [_safe_indexing(data, rows) for rows in row_sets]


def _seeded(entrant: Any, seed: int) -> Any:
    model = clone(entrant)
    is_unseeded = model.get_params().get("random_state", 0) is None
    return model.set_params(random_state=seed) if is_unseeded else model


def _weights(sample_weight: Any, rows: Array) -> dict[str, Any]:
    return {} if sample_weight is None else {"sample_weight": _safe_indexing(sample_weight, rows)}
