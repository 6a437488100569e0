"""What the estimators share: parameters, the fit, and raw predictions."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Self

import cloudpickle
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fgb.boosting import Booster
from fgb.boosting.booster import Schedule
from fgb.boosting.history import tabulate
from fgb.boosting.metric import DirectionName
from fgb.boosting.training import Callback, Fit, Training
from fgb.data import Dataset
from fgb.devices import DeviceName
from fgb.fitted import FittedModel
from fgb.learners import Learner, Trees
from fgb.losses import Loss, LossLike, as_loss
from fgb.model.additive import Model
from fgb.model.links import Link
from fgb.settings import require_integer
from fgb.steps import Certified, StepRule


class BaseFGB(FittedModel, BaseEstimator):  # type: ignore[misc]
    """The parameters and fitted attributes of `FGBRegressor` and `FGBClassifier`.

    Args:
        loss: A JAX function `loss(y, z)` of one row's label and raw score, a `Loss`, or the name
            of a built-in. `None` is "squared" or "log_loss". `loss__name` sets a hyper-parameter.
        learner: Fits the residuals. `None` is `learners.Trees()`; `learner__max_depth` and the
            like set its fields.
        step: Chooses and proves each step. `None` is `steps.Certified()`.
        direction: How the learner weighs rows: by the Hessian ("newton"), equally ("gradient"),
            or by secants if the Hessian says too little and by it otherwise ("auto").
        n_estimators: An integer is that many rounds on all rows. "auto" picks the count on
            `X_val` or, without it, on a fifth of the rows before fitting all of them.
        learning_rate: A number, or a function of the round. "auto" is 0.1.
        device: "cpu", "gpu", or "auto": the GPU if the features are already there or very many.
            A model fitted on either predicts on both.
        n_jobs: The number of threads. `None` is all cores. It does not change the result.
        random_state: A seed. `None` is 0, so fits are reproducible by default.
        verbose: Whether to show a progress bar. `None` shows one if the fit takes long.
        callbacks: Functions `callback(state, report)`, called after each round of the final fit.
            If one returns True, the fit ends.

    Attributes:
        model_: The additive model.
        loss_: The `Loss` that it was trained on.
        history_: For each field of `fgb.Report`, an array with one entry a round.
        initial_risk_: The training risk of the constant model.
        n_estimators_: The number of rounds in the model.
    """

    _default_loss: str

    def __init__(
        self,
        loss: LossLike | None = None,
        *,
        learner: Learner | None = None,
        step: StepRule | None = None,
        direction: DirectionName = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str | Schedule = "auto",
        device: DeviceName = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> None:
        self.loss = loss
        self.learner = learner
        self.step = step
        self.direction = direction
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callbacks = callbacks

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=False)
        if deep:
            for owner in ("loss", "learner", "step"):
                params |= {f"{owner}__{k}": v for k, v in _fields(params[owner]).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Nested parameters replace the loss, learner or step rule, which never change."""
        nested: dict[str, dict[str, Any]] = {"loss": {}, "learner": {}, "step": {}}
        for key in list(params):
            owner, _, name = key.partition("__")
            if name and owner in nested:
                nested[owner][name] = params.pop(key)
        super().set_params(**params)
        if nested["loss"]:
            self.loss = self._loss().with_params(**nested["loss"])
        if nested["learner"]:
            self.learner = _with_fields("learner", self.learner or Trees(), nested["learner"])
        if nested["step"]:
            self.step = _with_fields("step", self.step or Certified(), nested["step"])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if callable(self.loss) and not isinstance(self.loss, Loss):
            state["loss"] = _ByValue(self.loss)
        return state

    @property
    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check costs as much as one row does.
            check_is_fitted(self)
        return self.model_

    def _loss(self) -> Loss:
        return as_loss(self._default_loss if self.loss is None else self.loss)

    def _booster(self) -> Booster:
        """Check every parameter."""
        if self.n_estimators != "auto":
            require_integer("n_estimators", self.n_estimators, 1)
        if not isinstance(self.callbacks or (), Sequence) or not all(
            map(callable, self.callbacks or ())
        ):
            raise TypeError(f"`callbacks` must be a list of functions, not {self.callbacks!r}.")
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        return Booster(
            self._loss(),
            learner=self.learner,
            step=self.step,
            direction=self.direction,
            learning_rate=0.1 if self.learning_rate == "auto" else self.learning_rate,  # type: ignore[arg-type]
            device=self.device,
            n_jobs=self.n_jobs,
            random_state=seed,
        )

    def _train(
        self,
        booster: Booster,
        data: Dataset,
        held_out: Dataset | None,
        link: Link | None = None,
        **attributes: Any,
    ) -> Self:
        """Fit. The estimator changes only once there is a model to keep."""

        def keep(fit: Fit) -> None:
            self.model_ = dataclasses.replace(fit.model, link=link or fit.model.link)
            self.loss_ = booster.loss
            self.history_ = tabulate(fit.reports)
            self.initial_risk_ = fit.initial_risk
            self.__dict__.update(attributes)

        n_rounds = None if self.n_estimators == "auto" else int(self.n_estimators)
        Training(booster, keep, self.callbacks or (), self.verbose).run(data, held_out, n_rounds)
        return self


def warn_of_column_vector(y: Any) -> None:
    """scikit-learn's contract asks for this warning, in these words."""
    if tuple(getattr(y, "shape", None) or np.asarray(y, object).shape)[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(f"{message} It was read as one label a row.", DataConversionWarning, 3)


class _ByValue:
    """Pickles a lambda or a local function, which plain pickle refuses; it unpickles as itself."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


def _fields(part: Any) -> dict[str, Any]:
    if isinstance(part, Loss):
        return dict(part.params)
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return {}


def _with_fields(owner: str, part: Any, changes: dict[str, Any]) -> Any:
    if unknown := sorted(changes.keys() - _fields(part).keys()):
        raise ValueError(
            f"Invalid parameter '{owner}__{unknown[0]}'. "
            f"The parameters of {type(part).__name__} are {list(_fields(part))}."
        )
    return dataclasses.replace(part, **changes)
