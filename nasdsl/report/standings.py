"""Where a search stands while it runs."""

from collections.abc import Sequence
from typing import final

from nasdsl.data.portable.wording import counted
from nasdsl.ir.training import Objective
from nasdsl.report.wording import show_metric, show_time
from nasdsl.searching.watcher import Snapshot
from nasdsl.strategies.ranking import rank
from nasdsl.strategies.trial import Trial

CONTENDERS = 20
"""More than are shown, since a leader can still fail or fall back."""


@final
class Standings:
    """Ranks only the leaders and the trials that have changed, however many there are in all."""

    def __init__(self) -> None:
        self.leaders: list[Trial] = []
        self._running: dict[Trial, int] | None = None
        """With their epochs, as last seen."""

    @property
    def best(self) -> Trial | None:
        return self.leaders[0] if self.leaders else None

    def update(self, snapshot: Snapshot) -> None:
        running = {trial: len(trial.curve) for trial in snapshot.running}
        if running == self._running and not snapshot.ended:
            return
        earlier = snapshot.trials if self._running is None else [*self.leaders, *self._running]
        contenders = {*earlier, *running, *snapshot.ended}
        scored = (trial for trial in contenders if trial.curve and trial.status != "failed")
        self.leaders, self._running = rank(scored, snapshot.objectives)[:CONTENDERS], running


def show_scores(trial: Trial, objectives: Sequence[Objective]) -> str:
    return ", ".join(f"{g.metric} {show_metric(g.metric, trial.value(g))}" for g in objectives)


def show_progress(trial: Trial, epochs: float, of: str) -> str:
    """A training that is cut to steps does not run to its last epoch."""
    return f"{epochs:.1f}" if trial.candidate.budget else f"{epochs:.1f}{of}{trial.until}"


def show_trial_count(snapshot: Snapshot) -> str:
    begun = min(len(snapshot.trials), snapshot.budget or len(snapshot.trials))
    if snapshot.budget is None:
        return counted(begun, "trial")
    return f"{begun:,} of {counted(snapshot.budget, 'trial')}"


def show_clock(snapshot: Snapshot) -> str:
    elapsed, remaining = show_time(snapshot.elapsed), snapshot.remaining
    return f"{elapsed}, about {show_time(remaining)} left" if remaining else elapsed
