"""The scheduler keeps every worker busy with what the planner orders."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import inf
from operator import itemgetter
from statistics import fmean

from nasdsl.errors import SearchError, UsageError
from nasdsl.executors.base import Executor
from nasdsl.executors.hardware import count_devices, describe_devices
from nasdsl.results.jobs import SLICE_SECONDS, JobMaker
from nasdsl.searching import failures
from nasdsl.searching.failures import WorkerHealth
from nasdsl.searching.latency import Gauge
from nasdsl.searching.ordering import Turns
from nasdsl.searching.placement import Placement
from nasdsl.searching.trials import ENOUGH_TO_TIME, TrainingState, TrialLog
from nasdsl.searching.watcher import Snapshot, Watcher
from nasdsl.store.records import Progress, RunState
from nasdsl.strategies.planner import Planner
from nasdsl.strategies.trial import Trial
from nasdsl.training.job import Failure, Job, Outcome

TICK = 0.25
GRACE = 5.0
"""How long running jobs get to hand in their work, once the search is to stop."""
OVERTIME = 0.1
"""Of the time budget: the most that is added for a training that is about to end."""


@dataclass
class Scheduler:
    planner: Planner
    placement: Placement
    log: TrialLog
    jobs: JobMaker
    executor: Executor
    watcher: Watcher
    clock: Callable[[], float]
    """Seconds of searching, over all sessions."""
    is_interrupted: Callable[[], bool]
    gauge: Gauge | None = None
    """Set where the spec asks for latency."""
    busy: dict[str, list[TrainingState]] = field(default_factory=dict)
    """By worker."""
    failure: str | None = None
    """Why the search cannot go on."""
    _health: WorkerHealth = field(default_factory=WorkerHealth)
    _failed_in_a_row: list[Trial] = field(default_factory=list)
    _unsent: list[tuple[str, list[Job]]] = field(default_factory=list)
    _is_setup_slow: bool = False
    _has_described_devices: bool = False
    _turns: Turns | None = None
    """Set where the planner must hear of results in an order that no timing changes."""

    @property
    def time_left(self) -> float:
        return (self.log.setup.search.time or inf) - self.clock()

    @property
    def _time_to_train(self) -> float:
        extended = self.time_left + OVERTIME * (self.log.setup.search.time or 0)
        is_earned = self.time_left <= SLICE_SECONDS and any(
            self.planner.earns_overtime(trial, each.pace, extended)
            for trial in self.log.running
            for each in self.log.trainings(trial)
            if each.pace and each.is_due
        )
        return extended if is_earned else self.time_left

    @property
    def _usable(self) -> list[str]:
        return self._health.usable(self.executor.workers())

    @property
    def safest(self) -> list[str]:
        return self._health.safest(self._usable)

    def run(self) -> None:
        """Returns when there is nothing more to do, the time is up, or the user says stop."""
        setup = self.log.setup
        if self.planner.needs_results_in_order:
            self._turns = Turns(setup.workload, setup.search.trainings)
        for trial in self.log.running:
            self._follow(trial)
        self._run()
        for turn in self._turns.take_all() if self._turns else ():
            self._report(turn.trial, turn.failure)

    def _run(self) -> None:
        give_up_at, has_news = inf, True
        while True:
            if self._time_to_train <= 0 or self.is_interrupted() or self.failure:
                give_up_at = min(give_up_at, self.clock() + GRACE)
            elif has_news or self.executor.idle():
                give_up_at = inf  # Overtime may have been earned since.
                try:
                    has_news |= self._dispatch()
                except Exception as error:
                    # Whatever a strategy does, finished work is stored and exported.
                    self.failure = failures.planning_failure(error)
                    self._send()
            # Workers get their next job first, so that none of them waits for the disk.
            self._show(self._commit() if has_news else [])
            is_waiting = give_up_at == inf and not (self.failure or self.executor.workers())
            if not (self.busy or is_waiting) or self.clock() > give_up_at:
                return
            try:
                ended = self.executor.wait(TICK)
            except SearchError as error:
                self.failure = str(error)
                return
            for worker, results in groupby(ended, key=itemgetter(0)):
                self._record_stack_outcomes(worker, [outcome for _, _, outcome in results])
            has_news = bool(ended)

    def end(self, state: RunState, ending: str) -> None:
        self._show(self._commit(state, ending))

    def _commit(self, state: RunState = "searching", ending: str = "") -> list[Trial]:
        passed_over = dict(self.planner.passed_over)
        return self.log.commit(
            Progress(elapsed=self.clock(), state=state, ending=ending, passed_over=passed_over)
        )

    def _dispatch(self) -> bool:
        """Whether any job was started."""
        self._update_devices()
        started = self._start_jobs()
        while self._turns:
            self._take_turns(self._turns)
            if not self._start_jobs():
                break
            started = True
        return started

    def _take_turns(self, turns: Turns) -> None:
        workers, turns.batch_size = len(self._usable), self.placement.batch_size
        while workers and not self.failure:
            while turns.has_room(workers) and (trial := self._propose_trial()):
                self._follow(trial)
            if (turn := turns.take_next(workers)) is None:
                return
            self._report(turn.trial, turn.failure)

    def _follow(self, trial: Trial) -> None:
        """An order may ask for no more than has been trained."""
        if self._turns:
            self._turns.add(trial, self.log.trainings(trial))
        else:
            self._report(trial, None)

    def _update_devices(self) -> None:
        self.placement.update_devices(self.executor.get_devices())
        if devices := list(self.placement.devices.values()):
            self.planner.adapt_to_device(devices[0].profile, self.placement.batch_size)
            if not self._has_described_devices:
                self.watcher.say(describe_devices(devices))
                self._has_described_devices = True

    def _propose_trial(self) -> Trial | None:
        devices = self.placement.devices
        usable = [devices[worker] for worker in self._health.usable(list(devices))]
        return self.planner.next(self.clock(), count_devices(usable))

    def _can_propose(self) -> bool:
        batch_size = self.placement.batch_size
        has_room = not batch_size or len(self.log.running) < max(batch_size, len(self._usable))
        return has_room and not self._turns

    def _start_jobs(self) -> bool:
        usable, started = self._health.usable(list(self.placement.devices)), False
        idle = [w for w in self.executor.idle() if w in usable and w not in self.busy]
        # A job that failed goes first, alone, and waits for a worker that has not failed.
        safe = [worker for worker in self.safest if worker in idle]
        for retry, worker in zip(self._waiting(after_failure=True), safe, strict=False):
            self._submit([retry], worker)
            idle, started = [w for w in idle if w not in self.busy], True
        while idle and (training := self._next_training(idle)):
            worker = (self.placement.list_workers_with_program(idle, training) or idle)[0]
            self._submit(self._fill_stack(training, worker), worker)
            idle, started = [w for w in idle if w not in self.busy], True
        self._send()
        return started

    def _send(self) -> None:
        """Timing a network waits for every running job, so all are timed before any starts."""
        while self._unsent:
            worker, jobs = self._unsent.pop(0)
            self.executor.submit(worker, *jobs)

    def _next_training(self, idle: list[str]) -> TrainingState | None:
        due, placement = self._waiting(after_failure=False), self.placement
        if cached := [t for t in due if placement.list_workers_with_program(idle, t)]:
            return min(cached, key=lambda training: training.worker not in idle)
        # Where compiling takes longer than training, a job waits for a worker that has its program.
        if due and not self._is_setup_slow:
            return due[0]
        for training in due:
            if not placement.list_workers_with_program(placement.devices, training):
                return training
        while self._can_propose() and (trial := self._propose_trial()):
            if ordered := self._due(trial):
                return ordered[0]
            self._follow(trial)
        return due[0] if due else None

    def _fill_stack(self, first: TrainingState, worker: str) -> list[TrainingState]:
        """`first`, and waiting or newly proposed trainings of the same structure."""
        layout = self.placement.get_layout(worker, first)
        if layout.size == 1:
            return [first]

        def select_matching(trainings: list[TrainingState]) -> list[TrainingState]:
            return [t for t in trainings if self.placement.get_layout(worker, t) == layout]

        members = list(dict.fromkeys([first, *select_matching(self._waiting(after_failure=False))]))
        while len(members) + self.log.setup.search.trainings <= layout.size and self._can_propose():
            if not self.placement.batch_size or (trial := self._propose_trial()) is None:
                break
            if not (due := self._due(trial)):
                self._follow(trial)
            members += select_matching(due)
        return members[: layout.size]

    def _waiting(self, *, after_failure: bool) -> list[TrainingState]:
        trials = self._turns.trials if self._turns else self.log.running
        due = (each for trial in trials for each in self._due(trial))
        return [each for each in due if bool(each.failures_in_a_row) == after_failure]

    def _due(self, trial: Trial) -> list[TrainingState]:
        trainings = [] if self._has_failed(trial) else self.log.trainings(trial)
        return [t for t in trainings if t.is_due and t not in self.busy.get(t.worker or "", ())]

    def _submit(self, trainings: list[TrainingState], worker: str) -> None:
        stack_size = self.placement.get_layout(worker, trainings[0]).size
        jobs = {training: self._create_job(training, stack_size) for training in trainings}
        if not (valid_jobs := {training: job for training, job in jobs.items() if job}):
            return
        self._unsent.append((worker, list(valid_jobs.values())))
        if not self.gauge:
            self._send()
        self.busy[worker] = list(valid_jobs)
        for training in valid_jobs:
            training.worker = worker
        self.placement.record_program(worker, trainings[0])

    def _create_job(self, training: TrainingState, stack_size: int) -> Job | None:
        """None if its trial has failed, or fails now."""
        trial, checkpoint = training.trial, self.log.checkpoint(training)
        if self._has_failed(trial):
            return None
        if checkpoint is None:
            training.restart()
        elif training.pace:
            self.planner.fit_to_the_deadline(trial, training.pace, self.clock())
        limit = self._time_to_train
        if limit < 15 * SLICE_SECONDS and self.planner.is_bound_for_the_deadline(trial):
            # Its length is an estimate, which must be corrected while its rate is still flat.
            limit = min(limit, max(ENOUGH_TO_TIME, training.timed_seconds))
        try:
            job = self.jobs.job(trial, training.number, trial.until, checkpoint, limit, stack_size)
        except UsageError as error:
            reason = f"it does not fit fold {training.number + 1}: {error}"
            self._note(trial, Failure("error", reason))
            return None
        try:
            if self.gauge:
                self.gauge.latency(trial.candidate)
        except SearchError as error:
            self._note(trial, Failure("error", str(error)))
            return None
        return job

    def _record_stack_outcomes(self, worker: str, outcomes: list[Outcome]) -> None:
        trainings = self.busy.pop(worker)
        is_suspect = not self._health.is_proven(worker) and len(self.executor.workers()) > 1
        # A stack counts once towards its worker's health, as a success if any job succeeded.
        results = list(zip(trainings, outcomes, strict=True))
        training, outcome = min(results, key=lambda result: bool(result[1].failure))
        self._judge(worker, training.trial, outcome.failure)
        if outcome.has_compiled and not outcome.failure:
            self._is_setup_slow = outcome.setup_seconds > outcome.seconds / 4
        counts = Counter(training.trial for training in trainings)
        for training, outcome in results:
            self._absorb(training, _divide_costs(outcome, counts[training.trial]), is_suspect)

    def _absorb(self, training: TrainingState, outcome: Outcome, is_suspect: bool) -> None:
        trial, failure = training.trial, outcome.failure
        if self._has_failed(trial):
            return  # Another of its trainings has failed.
        training.failures_in_a_row = training.failures_in_a_row + 1 if failure else 0
        if failure and failure.deserves_retry(
            training.failures_in_a_row, is_worker_suspect=is_suspect
        ):
            self.watcher.say(f"Trial {trial.id} goes on from its last checkpoint: {failure.reason}")
            return
        if self.gauge:
            for epoch in outcome.epochs:
                epoch.metrics["latency"] = self.gauge.latency(trial.candidate)
        self.log.record(training, outcome, self.clock())
        self._note(trial, failure)

    def _judge(self, worker: str, trial: Trial, failure: Failure | None) -> None:
        self._health.note(worker, trial, failure)
        if failure and worker in self.executor.workers() and worker not in self._usable:
            self.watcher.say(f"The worker {worker} keeps failing, and is left out.")

    def _has_failed(self, trial: Trial) -> bool:
        return trial.status != "running" or bool(self._turns and self._turns[trial].failure)

    def _note(self, trial: Trial, failure: Failure | None) -> None:
        if self._turns:
            self._turns[trial].failure = failure
        else:
            self._report(trial, failure)

    def _report(self, trial: Trial, failure: Failure | None) -> None:
        """Tell the planner how far the trial has come."""
        self.log.reveal(trial)
        trainings = self.log.trainings(trial)
        if failure:
            self.planner.fail(trial, str(failure))
            self._failed_in_a_row.append(trial)
            self.failure = self.failure or failures.repeated_failure(
                self._failed_in_a_row, self.placement.batch_size
            )
        elif not any(training.is_due for training in trainings):
            self._failed_in_a_row.clear()
            self.planner.release(trial, all(training.finished for training in trainings))

    def _show(self, ended: list[Trial]) -> None:
        setup, workers = self.log.setup, len(self._usable)
        running = {
            trial: fmean(training.progress for training in self.log.trainings(trial))
            for trial in self.log.running
        }
        elapsed = self.clock()
        remaining = self.planner.remaining(
            elapsed, max(1, workers, len(running) * bool(self.placement.batch_size))
        )
        trials, budget = self.planner.trials, setup.search.trial_budget
        self.watcher.update(
            Snapshot(setup.objectives, trials, budget, running, ended, elapsed, remaining, workers)
        )


def _divide_costs(outcome: Outcome, training_count: int) -> Outcome:
    """A trial's cost is a sum over its trainings, of which this many ran at the same time."""
    epochs = tuple(replace(e, seconds=e.seconds / training_count) for e in outcome.epochs)
    setup_seconds = outcome.setup_seconds / training_count
    seconds = outcome.seconds - outcome.setup_seconds + setup_seconds
    return replace(outcome, epochs=epochs, seconds=seconds, setup_seconds=setup_seconds)
