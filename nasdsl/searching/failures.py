"""What a search does about candidates that cannot be trained, and failing trials and workers."""

import re
import traceback
from collections.abc import Sequence
from math import prod
from typing import final

from nasdsl.errors import NasdslError
from nasdsl.space import Candidate
from nasdsl.strategies.planner import Planner
from nasdsl.strategies.trial import Trial
from nasdsl.training.job import Failure
from nasdsl.training.stacking import estimate_training_bytes

SAME_FAILURES, SAME_DIVERGENCES = 5, 20
STRIKES = 3
"""Trials that a worker may fail in a row, while they do well elsewhere."""
TOO_LARGE = "too large for a worker's memory"


def estimate_candidate_bytes(candidate: Candidate, example_count: int) -> int:
    activations = sum(prod(step.shape or ()) for step in candidate.last.history() if step.layer)
    batch_size = min(candidate.training.batch, example_count)
    return estimate_training_bytes(candidate.trained.params, batch_size * activations)


def too_large(candidate: Candidate, memory: int, examples: int) -> str | None:
    return TOO_LARGE if estimate_candidate_bytes(candidate, examples) > memory else None


def planning_failure(error: Exception) -> str:
    if isinstance(error, NasdslError):
        return str(error)
    [place] = traceback.format_tb(error.__traceback__, limit=-1)
    return f"choosing a trial raised {type(error).__name__}: {error}\n{place.rstrip()}"


def has_diverged(trial: Trial) -> bool:
    return trial.reason.startswith("diverged")


def repeated_failure(failed_in_a_row: Sequence[Trial], batch_size: int) -> str | None:
    """A failure that keeps recurring has a cause that no other candidate will avoid.

    The failures of one batch of `batch_size` trials are reported before its successes.
    """
    last = failed_in_a_row[-1]
    limit = batch_size + (SAME_DIVERGENCES if has_diverged(last) else SAME_FAILURES)
    reasons = [trial.reason.partition("\n")[0] for trial in failed_in_a_row[-limit:]]
    if len(reasons) < limit or len({re.sub(r"\d+", "", reason) for reason in reasons}) > 1:
        return None
    return f"the last {limit} trials all failed in the same way: {last.reason}"


def why_nothing_trained(trials: Sequence[Trial], planner: Planner) -> str:
    if trials:
        return f"every trial failed; the last: {trials[-1].reason}"
    reasons = " or ".join(planner.passed_over)
    return (
        f"every candidate was {reasons}" if reasons else f"no trial began before {planner.ending}"
    )


@final
class WorkerHealth:
    """Tells a broken worker from a bad candidate: its failed trials do well elsewhere."""

    def __init__(self) -> None:
        self._dropped: dict[str, set[Trial]] = {}
        """By worker, once it has ended a job: the trials that failed since one went well."""

    def note(self, worker: str, trial: Trial, failure: Failure | None) -> None:
        if failure is None or failure.kind == "diverged":
            self._dropped[worker] = set()
        else:
            self._dropped.setdefault(worker, set()).add(trial)

    def is_proven(self, worker: str) -> bool:
        """Whether its latest job went well."""
        return self._dropped.get(worker) == set()

    def usable(self, workers: list[str]) -> list[str]:
        """Where all seem broken, the cause is not the workers."""
        return [worker for worker in workers if self._strikes(worker) < STRIKES] or workers

    def safest(self, workers: list[str]) -> list[str]:
        """Those on which a job that failed should be tried again."""
        untried = [worker for worker in workers if worker not in self._dropped]
        return list(filter(self.is_proven, workers)) or untried or self.usable(workers)

    def _strikes(self, worker: str) -> int:
        # A trial that has failed for good was itself to blame.
        return sum(trial.status != "failed" for trial in self._dropped.get(worker, ()))
