"""Run a whole fit: how many rounds, with progress, callbacks and warnings on the way."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from fgb.arrays import Floats
from fgb.boosting.booster import Booster, State
from fgb.boosting.diagnosis import warn_of_trouble
from fgb.boosting.drivers import CHUNK
from fgb.boosting.fit import Fit
from fgb.boosting.history import Report
from fgb.data import Dataset
from fgb.data.splitting import choose_held_out

Callback = Callable[[State, Report], Any]
"""Called after each round. Returning True ends the fit."""

_FEWEST_ROWS_TO_HOLD_OUT = 50
_ROUNDS_WITHOUT_VALIDATION = 100
_SECONDS_BEFORE_PROGRESS = 3.0
_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_CELLS_PER_BATCH = 20_000_000  # rows times columns times rounds, so that Ctrl-C loses little
_CELLS_PER_GPU_BATCH = 30_000_000_000


@dataclass(frozen=True)
class Training:
    booster: Booster
    keep: Callable[[Fit], object]  # receives the result, even of a fit that Ctrl-C cut short
    callbacks: Sequence[Callback] = ()
    verbose: bool | None = None  # `None` shows progress once a fit has proved long
    earlier: Fit | None = None  # the fit to go on from
    checkpoint: Callable[[Fit], None] | None = None  # receives the fit so far, now and then

    def run(self, data: Dataset, held_out: Dataset | None, n_rounds: int | None) -> None:
        """Fit `n_rounds` rounds in all or, if that is `None`, as many as validation rows favour.

        Without `held_out`, a trial fit on part of the rows picks the count, the final fit uses
        all rows, and its history shows the trial's validation risk.
        """
        if n_rounds is not None or held_out is not None:
            self._boost(data, held_out, n_rounds)
            return
        # A scale that nothing holds back collapses on a few rows, so even those are split.
        fewest = _FEWEST_ROWS_TO_HOLD_OUT if self.booster.loss.outputs is None else 10
        if (
            len(data.labels) < fewest
            or (is_held := choose_held_out(data, self.booster.seed)) is None
        ):
            self._boost(data, None, _ROUNDS_WITHOUT_VALIDATION)
        else:
            self.booster.check(data)
            parts = (data.take(np.flatnonzero(rows)) for rows in (~is_held, is_held))
            trial, paces = self._boost(next(parts), next(parts), None, is_trial=True)
            final, _ = self._boost(data, None, len(trial.reports), paces)
            curve = chain((report.validation for report in trial.reports), repeat(math.nan))
            reports = (report._replace(validation=next(curve)) for report in final.reports)
            self.keep(final._replace(reports=tuple(reports)))

    def _boost(
        self,
        data: Dataset,
        held_out: Dataset | None,
        n_rounds: int | None,
        paces: Floats | None = None,
        is_trial: bool = False,
    ) -> tuple[Fit, Floats | None]:
        rate = self.booster.rate_at(0) or 0.1
        stopping = _EarlyStopping(patience=n_rounds or max(math.ceil(3 / rate), 10))
        limit = n_rounds or min(math.ceil(200 / rate), 20_000)
        callbacks, earlier = ((), None) if is_trial else (self.callbacks, self.earlier)
        with tqdm(
            desc="choosing the number of rounds" if is_trial else "boosting",
            total=n_rounds,
            unit=" rounds",
            disable=self.verbose is not None and not self.verbose,
            delay=0 if self.verbose else _SECONDS_BEFORE_PROGRESS,
            leave=bool(self.verbose),
        ) as progress:
            state = self.booster.start(
                data, held_out, earlier, quiet=is_trial, may_pace=not n_rounds
            )
            n_cells = data.table.values.size + 10 * (
                state.carry.point.scores.size - len(data.labels)
            )
            batch = _batch_size(n_cells, state.placement.is_accelerated)
            progress.update(len(state.reports))
            if n_rounds is None:
                stopping.observe(state.reports)
            saved_at = time.monotonic()
            try:
                while (room := min(limit - len(state.reports), stopping.rounds_left)) > 0:
                    # Rounds run in batches that end before anyone could want the fit to stop.
                    room = min(room, 1 if callbacks else batch)
                    state = self.booster.advance(state, room, paces)
                    report = state.reports[-1]
                    progress.set_postfix_str(f"risk {report.risk:.5g}, {report.proof}", False)
                    progress.update(room)
                    if n_rounds is None:
                        stopping.observe(state.reports[-room:])
                    if (
                        self.checkpoint
                        and not is_trial
                        and time.monotonic() > saved_at + _SECONDS_BETWEEN_CHECKPOINTS
                    ):
                        self.checkpoint(state.as_fit())
                        saved_at = time.monotonic()
                    if any([callback(state, report) for callback in callbacks]):  # noqa: C419
                        break
            finally:
                fit = state.as_fit(None if n_rounds else stopping.best_count)
                if is_trial and state.reports:  # Its rounds were not fitted to these rows.
                    fit = fit._replace(memory=None)
                self.keep(fit)
                if self.checkpoint and not is_trial and state.reports:
                    self.checkpoint(state.as_fit())
        if not is_trial:
            warn_of_trouble(self.booster, state)
        return fit, state.paces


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
            is_first = math.isnan(self.first_risk)  # An earlier fit may have had no such rows.
            if is_first:
                self.first_risk = report.validation
            # Progress is measured against progress so far: the risk has no natural zero or unit.
            negligible = 1e-9 * (self.first_risk - report.validation)
            if is_first or report.validation + negligible < self.best_risk:
                self.best_count, self.best_risk = self.n_seen, report.validation


def _batch_size(n_cells: int, is_accelerated: bool) -> int:
    """Each batch costs a GPU a few rounds' time, so its batches are long."""
    budget, most = (_CELLS_PER_GPU_BATCH, CHUNK) if is_accelerated else (_CELLS_PER_BATCH, 10)
    return min(max(budget // n_cells, 1), most)
