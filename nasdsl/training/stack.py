"""The training loop. It advances all the trainings in a trainer's slots in lockstep."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import starmap
from typing import final

import numpy as np

from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.program import PreparedJob
from nasdsl.training.session import Session
from nasdsl.training.trainer import Heartbeat, Trainer

SEGMENT_SECONDS = 0.25
"""The longest training between two checks of the deadline."""
NO_ROWS = np.empty(0, np.intp)


@final
class Stack:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.sessions: list[Session] = []
        self._step_seconds = math.inf

    def try_resume(self, jobs: Sequence[PreparedJob]) -> bool:
        """Take over `jobs` if the slots already hold the state of their checkpoints."""
        pairs = list(zip(self.sessions, jobs, strict=False))
        if len(jobs) != len(self.sessions) or not all(starmap(_can_resume, pairs)):
            return False
        for session, prepared in pairs:
            session.job, session.epochs = prepared.job, []
        return True

    def load_jobs(self, jobs: Sequence[PreparedJob]) -> None:
        self.sessions = []
        stored = [prepared.job.checkpoint for prepared in jobs]
        checkpoints = [None if data is None else Checkpoint.from_bytes(data) for data in stored]
        self.trainer.load_jobs(jobs, checkpoints)
        self.sessions = [
            Session(prepared, checkpoint, self.trainer, slot)
            for slot, (prepared, checkpoint) in enumerate(zip(jobs, checkpoints, strict=True))
        ]

    def unload_jobs(self) -> None:
        if self.trainer.unload_jobs():
            self.sessions = []

    def train_until(self, deadline: float, heartbeat: Heartbeat) -> None:
        """Train at least one step, and then until the jobs are done or `deadline` has passed."""
        while active := [session for session in self.sessions if session.is_active]:
            start = time.perf_counter()
            self._train_epoch(deadline, heartbeat)
            ended = [s for s in active if s.is_active and s.remaining_steps == 0]
            rows = [s.get_validation_rows() if s in ended else NO_ROWS for s in self.sessions]
            outputs = self.trainer.predict(rows, heartbeat)
            seconds = time.perf_counter() - start
            for session, output in zip(self.sessions, outputs, strict=True):
                session.position.seconds += seconds if session in active else 0.0
                if session in ended:
                    with _isolate_errors(session):
                        session.end_epoch(output)
            if time.perf_counter() >= deadline:
                return

    def _train_epoch(self, deadline: float, heartbeat: Heartbeat) -> None:
        sessions, batch_size = self.sessions, self.trainer.program.batch_size
        pending = [session.begin_epoch() if session.is_active else NO_ROWS for session in sessions]
        while any(map(len, pending)):
            start = time.perf_counter()
            row_count = batch_size * self._choose_step_count(deadline - start)
            segments = [rows[:row_count] for rows in pending]
            loss_sums = self.trainer.train_segments(
                segments, [s.position.loss_sum for s in sessions]
            )
            for slot, session in enumerate(sessions):
                with _isolate_errors(session):
                    session.record_steps(len(segments[slot]), loss_sums[slot])
                pending[slot] = NO_ROWS if session.error else pending[slot][row_count:]
            heartbeat()
            end = time.perf_counter()
            self._step_seconds = (end - start) / math.ceil(max(map(len, segments)) / batch_size)
            if end >= deadline:
                return

    def _choose_step_count(self, seconds_left: float) -> int:
        if seconds_left <= 0:
            return 1
        steps_per_call = self.trainer.steps_per_call
        call_count = min(SEGMENT_SECONDS, seconds_left) / (self._step_seconds * steps_per_call)
        return steps_per_call * max(1, int(call_count))


@contextmanager
def _isolate_errors(session: Session) -> Iterator[None]:
    """An error in one training, such as divergence, must not stop the others."""
    try:
        yield
    except Exception as error:
        session.error = error


def _can_resume(session: Session, prepared: PreparedJob) -> bool:
    job = prepared.job
    previous = replace(session.job, until=job.until, seconds=job.seconds, checkpoint=job.checkpoint)
    if job.checkpoint is None or session.error or previous != job:
        return False
    # Another worker may have advanced the training since it last ran here.
    position = Checkpoint.from_bytes(job.checkpoint, ()).position
    return session.split is prepared.batches.split and position == session.position
