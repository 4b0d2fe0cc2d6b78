"""An order for results that no timing changes, so that a seed fixes a search on many workers.

It is a conservative discrete-event simulation. Each order gets a duration from its FLOPs and
steps, and its result waits until no other order can end earlier by that clock. A few more orders
are out than there are workers, so that none of them is idle meanwhile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from nasdsl.searching.trials import TrainingState
from nasdsl.strategies.costs import Workload
from nasdsl.strategies.trial import Trial
from nasdsl.training.job import Failure

SETUP_A_LAYER = 0.1
"""Seconds. Wrong figures cost a little waiting, and never a different result."""


@dataclass(eq=False)
class Turn:
    """One order, from when it is given until the planner hears how it went."""

    trial: Trial
    trainings: Sequence[TrainingState]
    epoch_seconds: float
    start: float | None = None
    """None while it waits for a lane."""
    failure: Failure | None = None

    @property
    def is_done(self) -> bool:
        return self.failure is not None or not any(each.is_due for each in self.trainings)

    @property
    def earliest_end(self) -> float:
        """Exact once it is done."""
        trial, patience = self.trial, self.trial.training.patience
        seconds = 0.0 if trial.curve else SETUP_A_LAYER * len(trial.candidate.layers)
        for training in self.trainings:
            epochs = trial.until
            if patience is not None and self.failure is None:
                epochs = min(epochs, max(len(training.best) + training.is_due, patience + 1))
            seconds += max(epochs - len(trial.curve), 0) * self.epoch_seconds
        return (self.start or 0.0) + seconds


@dataclass
class Turns:
    workload: Workload
    trainings: int
    """Of each trial, which keep that many workers busy."""
    _turns: dict[Trial, Turn] = field(default_factory=dict)
    _now: float = 0.0
    batch_size: int = 0
    """If set, this many orders are given at once, and their results are reported together."""
    _is_batch_open: bool = True

    def __getitem__(self, trial: Trial) -> Turn:
        return self._turns[trial]

    @property
    def trials(self) -> list[Trial]:
        """In the order in which they should start."""
        return list(self._turns)

    def has_room(self, workers: int) -> bool:
        if self.batch_size:
            self._is_batch_open |= not self._turns
            return self._is_batch_open and len(self._turns) < self.batch_size
        lanes = self._lanes(workers)
        return len(self._turns) < lanes + math.ceil(lanes / 2) * (workers > 1)

    def add(self, trial: Trial, trainings: Sequence[TrainingState]) -> None:
        steps = self.workload.steps_an_epoch(trial.candidate)
        seconds = steps * self.workload.rough_step_seconds(trial.candidate)
        self._turns[trial] = Turn(trial, trainings, seconds)

    def take_next(self, workers: int) -> Turn | None:
        """The turn that ends first, if that is certain by now."""
        if self.batch_size:
            self._is_batch_open = False
            is_done = self._turns and all(turn.is_done for turn in self._turns.values())
            return self._turns.pop(self.trials[0]) if is_done else None
        running = list(self._turns.values())[: self._lanes(workers)]
        for turn in running:
            turn.start = self._now if turn.start is None else turn.start
        first = min(running, key=lambda turn: turn.earliest_end, default=None)
        if first is None or not first.is_done:
            return None
        self._now = first.earliest_end
        return self._turns.pop(first.trial)

    def take_all(self) -> list[Turn]:
        turns, self._turns = self._turns, {}
        return list(turns.values())

    def _lanes(self, workers: int) -> int:
        return max(min(workers, 2), math.ceil(workers / self.trainings), 1)
