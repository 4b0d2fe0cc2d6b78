"""A search's trials and their trainings in memory, kept in step with the run folder."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import final

from nasdsl.errors import UsageError
from nasdsl.ir.training import Objective
from nasdsl.results.cross_fits import CrossFit, CrossFitStore
from nasdsl.results.scores import Metrics, best_training, better, mean_metrics
from nasdsl.space import Space
from nasdsl.store.database import EpochRow, Store, TrainingRow, TrialRow
from nasdsl.store.files import Checkpoints
from nasdsl.store.records import Progress, Setup
from nasdsl.strategies.planner import Pace
from nasdsl.strategies.ranking import pareto_front, rank
from nasdsl.strategies.trial import Trial
from nasdsl.training.job import Outcome

OPEN = ("running", "paused")
KEPT_FOR_A_DEVICE = 8
"""The best may all lose much when they are converted."""
ENOUGH_TO_TIME = 0.2
"""Seconds."""


@dataclass(eq=False)
class TrainingState:
    """One repeat or fold of a trial."""

    trial: Trial
    number: int
    objective: Objective
    progress: float = 0.0
    finished: bool = False
    checkpoint: str | None = None
    unsaved: bytes | None = None
    """The checkpoint's content, until it is on disk."""
    best: list[Metrics] = field(default_factory=list)
    """For each epoch, the metrics of the best one so far."""
    costs: list[float] = field(default_factory=list)
    worker: str | None = None
    """Where it last ran, and so where its model may still be warm."""
    failures_in_a_row: int = 0
    """How many of its jobs in a row have failed."""
    timed_epochs: float = 0.0
    timed_seconds: float = 0.0
    """Of its jobs since the search was last started."""

    @property
    def metrics(self) -> Metrics:
        """Those of its best epoch so far."""
        return self.best[-1] if self.best else {}

    @property
    def pace(self) -> Pace | None:
        """None until it has run for long enough to tell."""
        if self.timed_seconds < ENOUGH_TO_TIME or self.timed_epochs <= 0:
            return None
        return Pace(self.progress, self.timed_seconds / self.timed_epochs, self.timed_epochs >= 1)

    @property
    def is_due(self) -> bool:
        """Whether the trial's order asks for more of it."""
        return not self.finished and len(self.best) < self.trial.until

    @property
    def row(self) -> TrainingRow:
        return TrainingRow(
            self.trial.id, self.number, self.progress, self.finished, self.checkpoint
        )

    def add_epoch(self, metrics: Metrics, seconds: float) -> None:
        self.best.append(better(self.best[-1], metrics, self.objective) if self.best else metrics)
        self.costs.append(seconds)

    def absorb(self, outcome: Outcome, at: float) -> list[EpochRow]:
        rows = []
        for epoch in outcome.epochs:
            self.add_epoch(epoch.metrics, epoch.seconds)
            number = len(self.best)
            rows.append(
                EpochRow(self.trial.id, self.number, number, epoch.seconds, at, epoch.metrics)
            )
        self.trial.overhead += outcome.setup_seconds
        self.timed_epochs += outcome.progress - self.progress
        self.timed_seconds += outcome.seconds - outcome.setup_seconds
        self.progress = max(outcome.progress, len(self.best))
        if outcome.checkpoint is not None:
            self.finished, self.unsaved = outcome.finished, outcome.checkpoint
            self.checkpoint = f"{self.trial.id}-{self.number}-{outcome.progress!r}.npz"
        return rows

    def restart(self) -> None:
        self.progress, self.finished, self.best, self.costs = 0.0, False, [], []
        self.timed_epochs = self.timed_seconds = 0.0
        self.discard()

    def discard(self) -> None:
        self.checkpoint = self.unsaved = None


def extend_curve(trial: Trial, trainings: list[TrainingState]) -> None:
    """Add the epochs that all the trainings have reached. One that has ended keeps its score."""
    going = [len(training.best) for training in trainings if not training.finished]
    reached = min(going) if going else max(len(training.best) for training in trainings)
    for epoch in range(len(trial.curve), reached):
        scores = [training.best[min(epoch, len(training.best) - 1)] for training in trainings]
        trial.curve.append(mean_metrics(scores))
        trial.costs.append(sum(sum(training.costs[epoch : epoch + 1]) for training in trainings))


@final
class TrialLog:
    def __init__(self, folder: Path, setup: Setup, space: Space) -> None:
        self.setup = setup
        self._store, self._checkpoints = Store(folder), Checkpoints(folder)
        self._trainings: dict[Trial, list[TrainingState]] = {}
        """Of the trials that may go on or that hold a model. The rest need no more attention."""
        self._saved: dict[Trial, tuple[object, ...]] = {}
        self._new_epochs: list[EpochRow] = []
        self.restored = self._restore(space)
        self._cross_fits = CrossFitStore(folder)
        stored = {trial.id: self._cross_fits.read(trial.id) for trial in self.restored}
        self._half_gains = {n: self._get_half_gains(fit) for n, fit in stored.items() if fit}

    def trainings(self, trial: Trial) -> list[TrainingState]:
        if trial not in self._trainings:
            numbers = range(self.setup.search.trainings)
            self._trainings[trial] = [TrainingState(trial, n, self.setup.metric) for n in numbers]
        return self._trainings[trial]

    @property
    def running(self) -> list[Trial]:
        return [trial for trial in self._trainings if trial.status == "running"]

    @property
    def leaders(self) -> list[Trial]:
        """The trials whose models are kept, best first."""
        ended = [t for t in self._trainings if t.curve and t.status in ("complete", "stopped")]
        ranked, goals = rank(ended, self.setup.objectives), self.setup.objectives
        on_front = len(pareto_front(ended, goals)) if len(goals) > 1 else 0
        spare = KEPT_FOR_A_DEVICE if self.setup.deploy else 0
        return ranked[
            : max(spare, self.setup.search.keep, self.setup.search.ensemble_pool, on_front)
        ]

    def checkpoint(self, training: TrainingState) -> bytes | None:
        return training.unsaved or self._checkpoints.read(training.checkpoint)

    def reopen(self, trial: Trial) -> None:
        """Have a failed trial start again."""
        trial.status, trial.reason, trial.curve, trial.costs = "running", "", [], []
        trial.timed_earlier = 0
        for training in self.trainings(trial):
            training.restart()

    def record(self, training: TrainingState, outcome: Outcome, at: float) -> None:
        self._new_epochs += training.absorb(outcome, at)

    def reveal(self, trial: Trial) -> None:
        """Let the planner see the epochs that are on record."""
        extend_curve(trial, self.trainings(trial))

    def commit(self, progress: Progress) -> list[Trial]:
        """Store all that has changed, as one step. Returns the trials that have just ended."""
        leaders = self.leaders
        self._store_cross_fits(leaders)
        self._discard_models(leaders)
        changed = [t for t in self._trainings if self._saved.get(t) != self._version(t)]
        trainings = [training for trial in changed for training in self._trainings[trial]]
        for training in trainings:
            if training.checkpoint and training.unsaved:
                self._checkpoints.write(training.checkpoint, training.unsaved)
                training.unsaved = None
        # A trial that had ended only changes by losing its model, which leaves its row as it is.
        moved = [trial for trial in changed if trial.status in OPEN or self._was_open(trial)]
        rows = [self._row(trial, progress.elapsed) for trial in moved]
        self._store.write(
            {"progress": progress}, rows, [training.row for training in trainings], self._new_epochs
        )
        self._new_epochs = []
        self._saved |= {trial: self._version(trial) for trial in changed}
        self._forget(trial for trial in self._trainings if trial not in leaders)
        self._checkpoints.keep_only(
            {t.checkpoint for each in self._trainings.values() for t in each}
        )
        return [trial for trial in moved if trial.status not in OPEN]

    def _was_open(self, trial: Trial) -> bool:
        return trial not in self._saved or self._saved[trial][0] in OPEN

    def _version(self, trial: Trial) -> tuple[object, ...]:
        return trial.status, trial.until, *(training.row for training in self._trainings[trial])

    def _store_cross_fits(self, leaders: list[Trial]) -> None:
        """Keep those of the leaders, and of the trials that lead on either half of the rows."""
        ended = {
            trial.id: CrossFit.from_checkpoints(map(self.checkpoint, trainings))
            for trial, trainings in self._trainings.items()
            if trial.status in ("complete", "stopped") and self._was_open(trial)
        }
        if not (added := {trial_id: fit for trial_id, fit in ended.items() if fit}):
            return
        gains = self._half_gains | {n: self._get_half_gains(fit) for n, fit in added.items()}
        kept = {trial.id for trial in leaders} & gains.keys()
        for half in (0, 1):
            ranked = sorted(gains, key=lambda trial_id: -gains[trial_id][half])
            kept.update(ranked[: max(1, self.setup.search.ensemble_pool)])
        for trial_id in kept & added.keys():
            self._cross_fits.write(trial_id, added[trial_id])
        self._cross_fits.keep_only(kept)
        self._half_gains = {trial_id: gains[trial_id] for trial_id in sorted(kept)}

    def _get_half_gains(self, cross_fit: CrossFit) -> list[float]:
        """A trial that lacks some of its folds or repeats ranks last."""
        is_complete = len(cross_fit.predictions) == self.setup.search.trainings
        return cross_fit.gains.tolist() if is_complete else [-math.inf] * 2

    def _discard_models(self, leaders: list[Trial]) -> None:
        """Of the ended trials, leaders keep their best training, or all for an ensemble."""
        keeps_all = self.setup.search.ensemble > 1
        for trial, trainings in self._trainings.items():
            if trial.status in OPEN:
                continue
            kept = best_training([training.metrics for training in trainings], self.setup.metric)
            for training in trainings:
                if trial not in leaders or not (keeps_all or training.number == kept):
                    training.discard()

    def _forget(self, trials: Iterable[Trial]) -> None:
        for trial in [trial for trial in trials if trial.status not in OPEN]:
            del self._trainings[trial], self._saved[trial]

    def _row(self, trial: Trial, at: float) -> TrialRow:
        candidate, trainings = trial.candidate, self._trainings[trial]
        return TrialRow(
            id=trial.id,
            status=trial.status,
            reason=trial.reason,
            params=candidate.params,
            flops=candidate.flops,
            until=trial.until,
            epochs=max(len(training.best) for training in trainings),
            seconds=trial.overhead + sum(sum(training.costs) for training in trainings),
            overhead=trial.overhead,
            at=at,
            values=candidate.values,
            metrics=[training.metrics for training in trainings],
            steps=candidate.budget,
            look=trial.look,
            shards=trial.shards,
        )

    def _restore(self, space: Space) -> list[Trial]:
        trials = {}
        for row in self._store.trials():
            try:
                candidate = space.restore(row.values).cut_to(row.steps)
            except UsageError as error:
                raise UsageError(
                    f"Trial {row.id} does not fit the spec of its run: {error}"
                ) from None
            trials[row.id] = Trial(
                row.id,
                candidate,
                row.status,
                row.until,
                overhead=row.overhead,
                reason=row.reason,
                look=row.look,
                shards=row.shards,
            )
        for epoch in self._store.epochs():
            training = self.trainings(trials[epoch.trial])[epoch.training]
            training.add_epoch(epoch.metrics, epoch.seconds)
        for stored in self._store.trainings():
            training = self.trainings(trials[stored.trial])[stored.training]
            training.progress, training.checkpoint = stored.progress, stored.checkpoint
            training.finished = bool(stored.finished)
        for trial in trials.values():
            self.reveal(trial)
            trial.timed_earlier = len(trial.costs)
            self._saved[trial] = self._version(trial)
        return list(trials.values())
