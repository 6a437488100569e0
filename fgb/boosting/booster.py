"""The boosting loop in the open."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_args

import jax
import numpy as np

from fgb.arrays import Array, Floats
from fgb.boosting.drivers import loop_rounds, scan_rounds
from fgb.boosting.fit import Fit, flatten
from fgb.boosting.history import Report, tabulate
from fgb.boosting.learning import Learning, at
from fgb.boosting.metric import DirectionName, initial_metric, linearise
from fgb.boosting.pacing import Pacing
from fgb.boosting.placement import Placement
from fgb.boosting.round import Carry, HeldOut, Memory, Method, Problem, Setting, add_term
from fgb.bounds import Interval
from fgb.cpu.threads import count_threads
from fgb.data import Dataset, Layout, read_datasets
from fgb.devices import DeviceName, require_gpu, to_host
from fgb.learners import Trees, as_learner
from fgb.losses import LossLike, as_loss
from fgb.losses.checks import checked_start, require_domain, unsupported_operation
from fgb.losses.objective import Objective
from fgb.losses.tracing import TracedLoss, trace
from fgb.model.additive import Model
from fgb.model.links import NamedLink
from fgb.rows import HostRows
from fgb.settings import require_integer, require_number
from fgb.steps import Certified, StepRule

Schedule = Callable[[int], Any]

_MOST_ROWS_STARTED_ON_HOST = 65_536  # These take no time there, and compile nothing new.


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A fit after some rounds. Stepping from it leaves it as it is."""

    model: Model
    initial_risk: float
    reports: tuple[Report, ...]
    memories: tuple[Memory | None, ...]  # one a round; a resumed fit has only its later ones
    problem: Problem
    carry: Carry
    placement: Placement

    @property
    def scores(self) -> Floats:
        """The raw scores of the training rows that have weight."""
        return np.array(self.carry.point.scores)

    @property
    def risk(self) -> float:
        return float(self.carry.point.risk)

    @property
    def history(self) -> dict[str, Array]:
        return tabulate(self.reports)

    @property
    def paces(self) -> Floats | None:
        """The pace of each output in each round, if the held-out rows set it."""
        if self.carry.memory.pacing is None:
            return None
        with np.errstate(all="ignore"):
            later = [memory.pacing.pace(np) for memory in self.memories if memory and memory.pacing]
        return np.array([np.ones_like(self.model.start), *later])

    def as_fit(self, n_rounds: int | None = None) -> Fit:
        """The fit so far, or after its first `n_rounds`, without the data."""
        model = replace(self.model, terms=self.model.terms[:n_rounds])
        memory = self.memories[len(model.terms) - 1] if model.terms else None
        return Fit(model, self.initial_risk, self.reports[:n_rounds], flatten(memory))

    def __repr__(self) -> str:
        return f"State(rounds={len(self.reports)}, risk={self.risk:.6g})"


class Booster:
    """Boosting, one round at a time.

        booster = Booster(loss, learning_rate=0.1)
        state = booster.init(X, y)
        state, report = booster.step(state)
        state.model.predict(X)

    Args:
        loss: A JAX function `loss(y, z)` of one row, a `Loss`, or the name of a built-in.
        learner: Fits the residuals. `None` is `learners.Trees()`.
        step: Chooses and proves each step. `None` is `steps.Certified()`.
        direction: How the learner weighs rows: by the Hessian ("newton"), equally ("gradient"),
            or by secants if the Hessian says too little and by it otherwise ("auto").
        learning_rate: A number, or a function of the round, counted from 0.
        device: "cpu", "gpu", or "auto": the GPU if the features are already there or very many.
        n_jobs: The number of threads. `None` is all cores. It does not change the result.
        random_state: An integer seed. `None` is 0, so fits are reproducible by default.
    """

    def __init__(
        self,
        loss: LossLike,
        *,
        learner: Any = None,
        step: StepRule | None = None,
        direction: DirectionName = "auto",
        learning_rate: float | Schedule = 0.1,
        device: DeviceName = "auto",
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        learner = as_learner(learner)
        rule = Certified() if step is None else step
        if isinstance(rule, type) or not isinstance(rule, StepRule):
            raise TypeError(f"`step` must be an object like `fgb.steps.Certified()`, not {rule!r}.")
        if direction not in get_args(DirectionName):
            raise ValueError(
                f"`direction` must be in {get_args(DirectionName)}, not {direction!r}."
            )
        if device not in get_args(DeviceName):
            raise ValueError(f"`device` must be in {get_args(DeviceName)}, not {device!r}.")
        if device == "gpu":
            require_gpu()
        if random_state is not None:
            require_integer("random_state", random_state, 0)
        self.loss = as_loss(loss)
        if direction == "gradient" and isinstance(learner, Trees) and learner.l2 is None:
            learner = replace(learner, l2=0.0)  # Classic gradient boosting is plain least squares.
        self.method = Method(learner, rule)
        self.direction = direction
        self.learning_rate = learning_rate
        self.device = device
        self.threads = count_threads(n_jobs)
        self.seed = int(random_state or 0)
        self.rate_at(0)
        self._traced: dict[Layout, TracedLoss] = {}

    def init(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> State:
        """Check the data and the loss, prepare the learner, and fit the constant model."""
        self._traced.clear()  # The loss may read a variable that has since changed.
        roles = self.loss.roles
        return self.start(
            *read_datasets(roles, X, y, sample_weight, X_val, y_val, sample_weight_val)
        )

    def step(self, state: State) -> tuple[State, Report]:
        """One more round."""
        state = self.run(state, 1)
        return state, state.reports[-1]

    def run(self, state: State, n_rounds: int) -> State:
        """`n_rounds` more rounds."""
        require_integer("n_rounds", n_rounds, 0)
        point = state.carry.point
        with state.placement.active():
            point = point._replace(residual=point.residual.copy(), weight=point.weight.copy())
        return self.advance(replace(state, carry=state.carry._replace(point=point)), n_rounds)

    def start(
        self,
        data: Dataset,
        held_out: Dataset | None = None,
        earlier: Fit | None = None,
        quiet: bool = False,
        may_pace: bool = False,
    ) -> State:
        """`init`, for data that has been read; or the state in which an `earlier` fit ended.

        With `may_pace`, the held-out rows steer a distribution's fit, besides scoring it.
        """
        rows = HostRows(self.threads)
        place = Placement.choose(self.method, self.device, data.table.values)
        with place.active():
            loss = self.trace(data.layout)
            objective = _objective(loss, data, place).with_hessian(rows)
            start = checked_start(objective, rows, data.origin)
            if not quiet and (operation := unsupported_operation(loss)):
                warnings.warn(
                    f"fgb has no bound for the operation `{operation}` in the loss "
                    f'`{self.loss.name}`. Steps will be checked by "evaluation" only.',
                    stacklevel=2,
                )
            table = data.table._replace(values=place.put(data.table.values))
            encoder, features = place.method.learner.prepare(table, data.weights, self.threads)
            names = self.loss.outputs if isinstance(self.loss.outputs, tuple) else None
            link = self.loss.link or NamedLink("identity")
            model = Model(data.schema, encoder, start, link, (), names, self.loss.distribution)
            metric = initial_metric(objective, rows, start, self.direction)
            is_paced = may_pace and metric.restraint is not None
            memory = Memory(metric, Learning.of(loss), Pacing.of(len(start)) if is_paced else None)
            if earlier is not None:
                model, memory = earlier.continued_by(model, memory)

            scores = _scores(model, data, objective)
            point, metric = linearise(rows, at(objective, memory.learning), memory.metric, scores)
            problem = Problem(objective, features, None)
            carry = Carry(point, memory._replace(metric=metric), None)
            if held_out is not None:
                objective = _objective(loss, held_out, place)
                features = encoder(place.put(held_out.table.values))
                problem = problem._replace(held_out=HeldOut(objective, features))
                scores, residual = _scores(model, held_out, objective), None
                if is_paced:
                    residual = at(objective, memory.learning).point(rows, scores).residual
                carry = carry._replace(held_out_scores=scores, held_out_residual=residual)
            if place.device is not None:
                problem, carry = jax.device_put((problem, carry), place.device)
        if earlier is None:
            return State(model, float(point.risk), (), (), problem, carry, place)
        earlier.require_risk(float(point.risk), float(point.rounding))
        memories = (*[None] * len(earlier.reports), memory)[1:]
        return State(model, earlier.initial_risk, earlier.reports, memories, problem, carry, place)

    def check(self, data: Dataset) -> None:
        """Raise the errors that `start` would raise about the loss."""
        place = Placement.choose(self.method, self.device, data.table.values)
        with place.active():
            objective = _objective(self.trace(data.layout), data, place)
            checked_start(objective, HostRows(self.threads), data.origin)

    def advance(self, state: State, n_rounds: int, paces: Floats | None = None) -> State:
        """`run`, reusing the memory of `state`, from which no other round may then start.

        `paces` (rounds, outputs) counts its rounds from the start of the fit.
        """
        rounds = range(len(state.reports), len(state.reports) + n_rounds)
        rates = np.array([self.rate_at(k) for k in rounds])
        seeds = np.array([(self.seed * 1_000_003 + k) % 2**30 for k in rounds], np.int64)
        settings = Setting(rates, seeds, None if paces is None else paces[rounds])
        arguments = state.placement.method, state.problem, state.carry, settings
        with state.placement.active():
            if state.placement.device is not None:
                carry, outcomes = scan_rounds(*arguments)
            else:
                carry, outcomes = loop_rounds(*arguments, self.threads)
        terms = (*state.model.terms, *(outcome.term for outcome in outcomes))
        reports = (*state.reports, *map(Report.of, outcomes))
        memories = (*state.memories, *(outcome.memory for outcome in outcomes))
        model = replace(state.model, terms=terms)
        return replace(state, model=model, reports=reports, memories=memories, carry=carry)

    def trace(self, layout: Layout) -> TracedLoss:
        if layout not in self._traced:
            self._traced[layout] = trace(self.loss, layout)
        return self._traced[layout]

    def rate_at(self, round_number: int) -> float:
        if not callable(self.learning_rate):
            require_number("learning_rate", self.learning_rate)
            return float(self.learning_rate)
        rate = float(self.learning_rate(round_number))
        require_number(f"learning_rate({round_number})", rate, allow_zero=True)
        return rate


def _objective(loss: TracedLoss, data: Dataset, place: Placement) -> Objective:
    require_domain(loss, data.labels, data.origin)
    is_plain = data.labels.ndim == 1 and loss.convention.is_scalar
    if place.device is None or len(data.labels) <= _MOST_ROWS_STARTED_ON_HOST or not is_plain:
        return Objective.of(loss, data.labels, data.weights)
    ends = Interval(np.float64(data.labels.min()), np.float64(data.labels.max()))
    labels, weights = _upload((data.labels, data.weights))
    return Objective(loss, labels, weights, ends)


@jax.jit
def _upload(columns: Any) -> Any:
    """Labels travel in their own type, which is often narrow, and are widened on arrival."""
    return jax.tree.map(lambda column: column.astype(float), columns)


def _scores(model: Model, data: Dataset, objective: Objective) -> Array:
    scores = objective.constant(model.start)
    if model.terms:
        features, scores = model.encoder(to_host(data.table.values)), np.asarray(scores)
        for term in model.terms:  # One by one, which rounds as training did.
            scores = add_term(HostRows(), scores, term, features) if term.steps.any() else scores
    return scores
