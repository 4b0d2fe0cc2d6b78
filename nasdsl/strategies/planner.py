"""Turns a strategy's proposals into trials, and keeps the promises that hold for every strategy."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import NamedTuple

from nasdsl.errors import UsageError
from nasdsl.ir.device import DeviceProfile
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.training import FLAT_SHARES
from nasdsl.space import Candidate, Space
from nasdsl.space.recipe import FEW_STEPS
from nasdsl.space.summary import summarise
from nasdsl.strategies.base import Order
from nasdsl.strategies.costs import Workload
from nasdsl.strategies.ranking import covers, gains, pareto_front, rank, rank_at
from nasdsl.strategies.registry import find_strategy
from nasdsl.strategies.state import Admit, SearchState
from nasdsl.strategies.trial import TOO_SLOW, Trial

MAX_PAUSED = 40
"""Each paused trial holds a checkpoint."""
_PAUSED_AFTER_CULL = 32
_PEERS = 200
_RESERVE = 1.3
"""The time kept back to finish the leader, as a multiple of its forecast."""
_OUTDONE = "others were more promising"
_ONLY_A_LOOK = "it was only a short look"
_SHARE_TO_FILL = 0.97
"""Of the time left, by a training whose pace is known."""
_WORTH_FITTING = 0.02
_MAX_BATCH_SIZE = 64
_MIN_BATCH_COUNT = 4
"""A strategy that reads scores gets this many rounds of results within its trial budget."""


class Pace(NamedTuple):
    """How far a running training has come, and how quickly."""

    epochs: float
    seconds_an_epoch: float
    includes_validation: bool = True


class Planner:
    """Hands out orders until the budget or the space is used up.

    Its choices depend only on the settings and the trials, and on the clock if there is a time
    budget. So one that is rebuilt from stored trials goes on as the original would have.
    """

    def __init__(
        self,
        space: Space,
        settings: SearchSettings,
        *,
        resumable: bool,
        trials: Iterable[Trial] = (),
        first: Sequence[Candidate] = (),
        admit: Admit | None = None,
        workload: Workload | None = None,
        new_trial: Callable[[int, Candidate], Trial] = Trial,
    ) -> None:
        self._state = SearchState(space, settings, resumable, trials, admit, workload)
        strategy = find_strategy(settings.strategy)
        strategy.check(space)
        self._strategy = strategy(self._state)
        self._first, self._new_trial = first, new_trial

    @property
    def trials(self) -> list[Trial]:
        return self._state.trials

    @property
    def passed_over(self) -> Counter[str]:
        """How many candidates were not trained, by reason."""
        return self._state.passed_over

    @property
    def ending(self) -> str:
        """Why there is nothing more to do."""
        state = self._state
        if state.time_left > 0 and not (state.can_start or state.is_out_of_time):
            return "the trial budget is spent"
        if state.time_left <= 0 or state.is_out_of_time or TOO_SLOW in self.passed_over:
            return "the time budget is spent"
        if state.gave_up:
            return f"too many candidates in a row were {' or '.join(self.passed_over)}"
        return "the space is used up"

    @property
    def needs_results_in_order(self) -> bool:
        """Under a time budget the clock has a say anyway, and no worker should wait."""
        return self._strategy.reads_scores and self._state.settings.time is None

    @property
    def max_batch_size(self) -> int:
        """The most trials to propose before any of their results is known."""
        budget, reads_scores = self._state.settings.trial_budget, self._strategy.reads_scores
        if budget is None:
            return _MAX_BATCH_SIZE // 2 if reads_scores else _MAX_BATCH_SIZE
        return min(_MAX_BATCH_SIZE, math.ceil(budget / (_MIN_BATCH_COUNT if reads_scores else 1)))

    def adapt_to_device(self, profile: DeviceProfile, batch_size: int) -> None:
        """A cluster's devices are known only once its workers have joined."""
        self._state.batch_size = batch_size
        if self._state.workload:
            self._state.workload = replace(self._state.workload, profile=profile)

    def describe(self) -> list[str]:
        return self._strategy.describe()

    def next(self, elapsed: float, workers: int) -> Trial | None:
        """A new or paused trial, now running up to its `until`; None if there is none just now."""
        state = self._state
        state.advance(elapsed, workers)
        if state.time_left <= 0:
            return None
        order = self._baseline() or self._decide()
        if order is None:
            return None
        trial = self._begin(order)
        self._cull()
        return trial

    def release(self, trial: Trial, finished: bool, elapsed: float | None = None) -> None:
        """Take back a trial that has reached its `until`, or whose training has `finished`.

        Where trials cannot be resumed, its fate is settled now: it is stopped, or it is left
        running with a later `until`.
        """
        state = self._state
        if finished or len(trial.curve) >= trial.training.epochs:
            trial.status, trial.reason = (
                ("stopped", _ONLY_A_LOOK) if trial.look else ("complete", "")
            )
            return
        trial.status = "paused"
        if state.resumable:
            return
        state.advance(state.elapsed if elapsed is None else elapsed, state.workers)
        order = self._decide()
        # While nothing is complete every trial leads, which is no reason to finish them all.
        if order is not None and order.subject is not trial and state.having("complete"):
            order = self._finish_leader()
        if order is not None and order.subject is trial:
            self._begin(order)
        else:
            trial.status, trial.reason = "stopped", _OUTDONE

    def fit_to_the_deadline(self, trial: Trial, pace: Pace, elapsed: float) -> None:
        """Change the length of a training, if the steps so far would be the same under both."""
        state, workload = self._state, self._state.workload
        if not (workload and workload.can_stretch and self.is_bound_for_the_deadline(trial)):
            return
        state.advance(elapsed, state.workers)
        flat, total = FLAT_SHARES.get(trial.training.schedule), workload.steps(trial.candidate)
        done = round(pace.epochs * workload.steps_an_epoch(trial.candidate))
        if (
            flat is None
            or done >= flat * total - 1
            or total < FEW_STEPS
            or state.settings.trainings > 1
        ):
            return
        share = workload.validation_share
        epoch = pace.seconds_an_epoch * (1 if pace.includes_validation else 1 + share)
        # The last epoch is validated, however little of it is trained.
        affordable = _SHARE_TO_FILL * state.time_left / epoch - share / (1 + share) / 2
        steps = done + int(affordable * workload.steps_an_epoch(trial.candidate))
        steps, uncut = (
            max(steps, int(done / flat) + 3, FEW_STEPS),
            trial.candidate.cut_to(None),
        )
        if abs(steps - total) > _WORTH_FITTING * total:
            trial.candidate = uncut if steps >= workload.steps(uncut) else uncut.cut_to(steps)

    def earns_overtime(self, trial: Trial, pace: Pace, seconds: float) -> bool:
        """Whether it would end in so many more. Cut off, it would lose the best of its schedule."""
        workload = self._state.workload
        if not (workload and self.is_bound_for_the_deadline(trial)):
            return False
        return (workload.epochs(trial.candidate) - pace.epochs) * pace.seconds_an_epoch <= seconds

    def is_bound_for_the_deadline(self, trial: Trial) -> bool:
        is_timed = self._strategy.fits_to_the_deadline and self._state.settings.time is not None
        is_baseline = any(trial.candidate.key == candidate.key for candidate in self._first)
        return is_timed and not is_baseline and trial in self._state.finishing

    def fail(self, trial: Trial, reason: str) -> None:
        trial.status, trial.reason = "failed", reason

    def finish(self) -> None:
        """Stop whatever is still paused or running."""
        for trial in self._state.having("paused", "running"):
            trial.reason = _OUTDONE if trial.status == "paused" else "the search ended first"
            trial.status = "stopped"

    def remaining(self, elapsed: float, workers: int) -> float | None:
        """An estimate of the seconds left, or None while there is nothing to go by."""
        state = self._state
        state.advance(elapsed, workers)
        estimates = [] if state.settings.time is None else [max(state.time_left, 0.0)]
        if state.costs.known and self._planned is not None:
            costs, unstarted = state.costs, max(self._planned - len(state.trials), 0)
            owed = [costs.to_finish(trial) for trial in state.having("running")]
            spent = sum(trial.overhead + sum(trial.costs) for trial in state.trials)
            work = sum(owed) + unstarted * (spent + sum(owed)) / len(state.trials)
            estimates.append(max([work / workers, *owed]))
        return min(estimates, default=None)

    @cached_property
    def _planned(self) -> int | None:
        """How many trials there will be, unless the clock decides."""
        settings = self._state.settings
        if settings.trial_budget is None and settings.time is None:
            return summarise(self._state.space).candidates
        return settings.trial_budget

    def _baseline(self) -> Order | None:
        waiting = (c for c in self._first if self._state.accepts(c, in_time=False))
        return next(map(Order, waiting), None)

    def _decide(self) -> Order | None:
        """The strategy's order, unless the leader must be finished now or never."""
        state = self._state
        order = None
        if state.can_start or state.paused or any(trial.look for trial in state.trials):
            order = self._strategy.propose(Random(f"{state.settings.seed}:{len(state.trials)}"))
        if order is None:
            return self._finish_leader()
        if state.settings.time is not None and state.paused and (last := self._finish_leader()):
            needed = self._seconds(order) + _RESERVE * self._seconds(last)
            return last if needed > state.time_left else order
        return order

    def _seconds(self, order: Order) -> float:
        costs, subject = self._state.costs, order.subject
        trial = subject if isinstance(subject, Trial) else Trial(0, subject)
        epochs = math.inf if order.until is None else order.until - len(trial.curve)
        return costs.to_finish(trial) * min(epochs / costs.epochs_left(trial), 1)

    def _finish_leader(self) -> Order | None:
        """The winner must be fully trained, so finish a trial that nothing complete outdoes."""
        state, objectives = self._state, self._state.objectives
        complete = state.having("complete")
        if not complete:
            # With nothing to show yet, even a trial that will run out of time is worth going on.
            paused = state.paused or state.having("paused")
            return Order(rank(paused, objectives)[0]) if paused and not state.finishing else None
        front = [gains(trial, objectives) for trial in pareto_front(complete, objectives)]
        for trial in rank(state.paused, objectives):
            if not any(covers(point, gains(trial, objectives)) for point in front):
                return Order(trial)
        return None

    def _begin(self, order: Order) -> Trial:
        state, subject = self._state, order.subject
        if isinstance(subject, Trial):
            if subject.status != "paused":
                raise self._misuse(f"resumed trial {subject.id}, which is {subject.status}")
            trial = subject
        else:
            if not state.accepts(subject, in_time=False):
                raise self._misuse(f"proposed {subject.values}, which `state.accepts` refuses")
            trial = self._new_trial(max((t.id for t in state.trials), default=0) + 1, subject)
            trial.look, trial.shards = order.look, order.shards
            state.add(trial)
        epochs = trial.training.epochs
        until = epochs if order.until is None else max(order.until, len(trial.curve) + 1)
        trial.status, trial.until = "running", min(until, epochs)
        return trial

    def _misuse(self, deed: str) -> UsageError:
        return UsageError(f"the strategy `{self._state.settings.strategy}` {deed}")

    def _cull(self) -> None:
        """Stop the paused trials that stand lowest among those that came as far."""
        paused = self._state.having("paused")
        if len(paused) <= MAX_PAUSED:
            return
        standing: dict[Trial, float] = {}
        for epochs in {len(trial.curve) for trial in paused}:
            here = [trial for trial in paused if len(trial.curve) == epochs]
            peers = [trial for trial in self.trials if len(trial.curve) >= epochs][-_PEERS:]
            ranked = rank_at(dict.fromkeys([*peers, *here], epochs), self._state.objectives)
            standing |= {trial: ranked.index(trial) / len(ranked) for trial in here}
        for trial in sorted(paused, key=standing.__getitem__)[_PAUSED_AFTER_CULL:]:
            trial.status, trial.reason = "stopped", _OUTDONE
