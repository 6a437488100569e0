"""Run a whole fit: how many rounds, with progress, callbacks and warnings on the way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fgb.boosting.booster import Booster, State
from fgb.boosting.diagnosis import warn_of_trouble
from fgb.boosting.drivers import CHUNK
from fgb.boosting.history import Report
from fgb.data import Dataset
from fgb.model.additive import Model

Callback = Callable[[State, Report], Any]
"""Called after each round. Returning True ends the fit."""

_FEWEST_ROWS_TO_HOLD_OUT = 50
_ROUNDS_WITHOUT_VALIDATION = 100
_SECONDS_BEFORE_PROGRESS = 3.0
_CELLS_PER_BATCH = 20_000_000  # rows times columns times rounds, so that Ctrl-C loses little
_CELLS_PER_GPU_BATCH = 30_000_000_000


class Fit(NamedTuple):
    model: Model
    initial_risk: float
    reports: tuple[Report, ...]

    def truncated(self, n_rounds: int) -> "Fit":
        model = replace(self.model, terms=self.model.terms[:n_rounds])
        return Fit(model, self.initial_risk, self.reports[:n_rounds])


@dataclass(frozen=True)
class Training:
    booster: Booster
    keep: Callable[[Fit], None]  # receives the result, even of a fit that Ctrl-C cut short
    callbacks: Sequence[Callback] = ()
    verbose: bool | None = None  # `None` shows progress once a fit has proved long

    def run(self, data: Dataset, held_out: Dataset | None, n_rounds: int | None) -> None:
        """Fit `n_rounds` rounds or, if that is `None`, as many as validation rows favour.

        Without `held_out`, a trial fit on part of the rows picks the count, the final fit uses
        all rows, and its history shows the trial's validation risk.
        """
        if n_rounds is not None:
            self._boost(data, held_out, n_rounds)
        elif held_out is not None:
            self._boost(data, held_out, None)
        elif len(data.labels) < _FEWEST_ROWS_TO_HOLD_OUT:
            self._boost(data, None, _ROUNDS_WITHOUT_VALIDATION)
        else:
            self.booster.check(data)
            trial = self._boost(*_hold_out(data, self.booster.seed), None, is_trial=True)
            final = self._boost(data, None, len(trial.reports))
            reports = zip(final.reports, trial.reports, strict=False)
            self.keep(
                final._replace(
                    reports=tuple(r._replace(validation=t.validation) for r, t in reports)
                )
            )

    def _boost(
        self, data: Dataset, held_out: Dataset | None, n_rounds: int | None, is_trial: bool = False
    ) -> Fit:
        rate = self.booster.rate_at(0) or 0.1
        stopping = _EarlyStopping(patience=max(math.ceil(3 / rate), 10))
        limit = n_rounds or min(math.ceil(200 / rate), 20_000)
        callbacks = () if is_trial else self.callbacks
        with tqdm(
            desc="choosing the number of rounds" if is_trial else "boosting",
            total=n_rounds,
            unit=" rounds",
            disable=self.verbose is not None and not self.verbose,
            delay=0 if self.verbose else _SECONDS_BEFORE_PROGRESS,
            leave=bool(self.verbose),
        ) as progress:
            state = self.booster.start(data, held_out, quiet=is_trial)
            batch = _batch_size(data.table.values.size, state.placement.is_accelerated)
            try:
                while (room := limit - len(state.reports)) > 0:
                    # Rounds run in batches that end before anyone could want the fit to stop.
                    room = min(room, 1 if callbacks else batch)
                    room = room if n_rounds else min(room, stopping.rounds_left)
                    state = self.booster.advance(state, room)
                    report = state.reports[-1]
                    progress.set_postfix_str(f"risk {report.risk:.5g}, {report.proof}", False)
                    progress.update(room)
                    if n_rounds is None:
                        stopping.observe(state.reports[-room:])
                    asked_to_stop = [callback(state, report) for callback in callbacks]
                    if stopping.rounds_left == 0 or any(asked_to_stop):
                        break
            finally:
                fit = Fit(state.model, state.initial_risk, state.reports)
                fit = fit if n_rounds else fit.truncated(stopping.best_count)
                self.keep(fit)
        if not is_trial:
            warn_of_trouble(self.booster, state)
        return fit


@dataclass
class _EarlyStopping:
    patience: int
    best_count: int = 0
    best_risk: float = math.inf
    first_risk: float = math.nan
    n_seen: int = 0

    @property
    def rounds_left(self) -> int:
        return self.best_count + self.patience - self.n_seen

    def observe(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self.n_seen += 1
            if self.n_seen == 1:
                self.first_risk = report.validation
            # Progress is measured against progress so far: the risk has no natural zero or unit.
            negligible = 1e-9 * (self.first_risk - report.validation)
            if self.n_seen == 1 or report.validation + negligible < self.best_risk:
                self.best_count, self.best_risk = self.n_seen, report.validation


def _batch_size(n_cells: int, is_accelerated: bool) -> int:
    """Each batch costs a GPU a few rounds' time, so its batches are long."""
    budget, most = (_CELLS_PER_GPU_BATCH, CHUNK) if is_accelerated else (_CELLS_PER_BATCH, 10)
    return min(max(budget // n_cells, 1), most)


def _hold_out(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Every fifth row in the order of the labels, so that rare classes reach both parts."""
    n_rows = len(data.labels)
    shuffled = np.random.default_rng(seed).permutation(n_rows)
    by_label = shuffled[np.argsort(data.labels[shuffled], kind="stable")]
    stride = max(5, n_rows // 100_000)
    is_held = np.zeros(n_rows, bool)
    is_held[by_label[stride // 2 : -1 : stride]] = True
    return data.take(np.flatnonzero(~is_held)), data.take(np.flatnonzero(is_held))
