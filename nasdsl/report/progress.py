"""A search's progress on stderr: a live view where there is a screen, and otherwise lines."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import final

from nasdsl.data.portable.wording import DataWarning
from nasdsl.report.standings import (
    Standings,
    show_clock,
    show_progress,
    show_scores,
    show_trial_count,
)
from nasdsl.report.wording import assignments, show_length, show_reason, show_size, show_time
from nasdsl.searching.watcher import Snapshot, Watcher
from nasdsl.strategies.trial import Trial

HEARTBEAT = 30.0
"""The longest silence, in seconds."""
NAMED_IN_A_HEARTBEAT = 4


@contextmanager
def watching(verbose: bool) -> Iterator[Watcher]:
    if not verbose:
        yield Silence()
    elif sys.stderr.isatty() or "IPython" in sys.modules:
        from nasdsl.report.live import live_view

        with live_view() as view:
            yield view or LineLog()
    else:
        yield LineLog()


@final
class Silence:
    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, DataWarning, stacklevel=5)

    def progress(self, title: str, done: int, count: int) -> None:
        pass

    def update(self, snapshot: Snapshot) -> None:
        pass


@final
class LineLog:
    def __init__(self) -> None:
        self._standings = Standings()
        self._spoke_at: float | None = None
        self._counted_at = 0.0
        self._last_count = ""

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    warn = say

    def progress(self, title: str, done: int, count: int) -> None:
        line = f"{title}: {done:,} of {count:,}."
        is_due = done in (0, count) or time.monotonic() - self._counted_at >= HEARTBEAT
        if is_due and line != self._last_count:
            self._counted_at = time.monotonic()
            self.say(line)
        self._last_count = line

    def update(self, snapshot: Snapshot) -> None:
        self._standings.update(snapshot)
        # Paused trials are given up by the dozen, long after they last trained.
        ended = (trial for trial in snapshot.ended if trial.is_trained or trial.status == "failed")
        lines = [self._ending(trial, snapshot) for trial in ended]
        if self._spoke_at is None:
            self._spoke_at = snapshot.elapsed
        if not lines and snapshot.elapsed - self._spoke_at >= HEARTBEAT:
            lines = [self._heartbeat(snapshot)]
        if lines:
            self._spoke_at = snapshot.elapsed
            self.say("\n".join(lines))

    def _ending(self, trial: Trial, snapshot: Snapshot) -> str:
        line = f"[{show_time(snapshot.elapsed)}] trial {trial.id} "
        line += "looked at" if trial.look and trial.is_trained else trial.status
        if trial.status == "failed":
            line += f" ({show_reason(trial.reason)})"
        elif trial.curve:
            steps = trial.candidate.budget if trial.is_trained else None
            line += f" after {show_length(len(trial.curve), steps)}: "
            line += show_scores(trial, snapshot.objectives)
            line += " (best so far)" * (trial is self._standings.best)
        values = " ".join(assignments(trial.candidate.values))
        return f"{line}; {show_size(trial.candidate.params)} parameters; {values}".rstrip("; ")

    def _heartbeat(self, snapshot: Snapshot) -> str:
        parts = [show_trial_count(snapshot)]
        parts += [
            f"trial {trial.id} at epoch {show_progress(trial, epochs, ' of ')}"
            for trial, epochs in list(snapshot.running.items())[:NAMED_IN_A_HEARTBEAT]
        ]
        if best := self._standings.best:
            parts.append(f"best so far: trial {best.id}, {show_scores(best, snapshot.objectives)}")
        return f"[{show_clock(snapshot)}] {'; '.join(parts)}"
