"""The weights for an export: those that the search kept, or new ones."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from statistics import fmean

from nasdsl.data.preprocessor import Preprocessor
from nasdsl.errors import SearchError
from nasdsl.executors.base import Executor
from nasdsl.progress import OnProgress
from nasdsl.results.jobs import Callbacks
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Member
from nasdsl.training.job import Job

TITLE = "Training again, in epochs"


@dataclass(frozen=True)
class Trainings:
    run: StoredRun
    executor: Executor
    """It has the search's splits, and after them that of any refit."""
    callbacks: Callbacks
    progress: OnProgress

    def epochs(self, member: Member) -> int:
        """A refit trains for as long as was best in the search."""
        result = self.run.trial(member.trial)
        if member.training is None:
            return round(fmean(result.best_epochs().values() or [1]))
        return sum(row.training == member.training for row in result.history())

    def finished(
        self, members: Sequence[Member], refitted: Preprocessor | None = None
    ) -> list[Job]:
        """With their checkpoints. A model that was not kept is trained again, from its seeds."""
        jobs = [self._as_kept(m) if refitted is None else self._refit(m, refitted) for m in members]
        trained = self._train([job for job in jobs if job.checkpoint is None])
        return [replace(job, checkpoint=job.checkpoint or trained[job.key]) for job in jobs]

    def _as_kept(self, member: Member) -> Job:
        checkpoint = self.run.trial(member.trial).checkpoint(member.training)
        return replace(self._job(member), checkpoint=checkpoint)

    def _refit(self, member: Member, refitted: Preprocessor) -> Job:
        job, candidate = self._job(member), self.run.trial(member.trial).candidate
        return replace(
            job,
            key=f"refit-{member.trial}",
            graph=self.run.jobs.graph(candidate, refitted).trained,
            training=candidate.training.model_copy(update={"epochs": job.until, "patience": None}),
            split=len(self.run.setup.preprocessors),
        )

    def _job(self, member: Member) -> Job:
        result, until = self.run.trial(member.trial), max(1, self.epochs(member))
        job = self.run.jobs.job(result, member.training or 0, until, None, inf)
        return replace(job, callbacks=self.callbacks.pickled)

    def _train(self, jobs: list[Job]) -> dict[str, bytes]:
        """Their last checkpoints by key. Each stays with one worker, which holds its model."""
        waiting, trained, failures = deque(jobs), dict[str, bytes](), Counter[str]()
        epochs, total = Counter[str](), sum(job.until for job in jobs)
        while len(trained) < len(jobs):
            self.progress(TITLE, epochs.total(), total)
            for worker in self.executor.idle()[: len(waiting)]:
                self.executor.submit(worker, waiting.popleft())
            for worker, job, outcome in self.executor.wait(1.0):
                failures[job.key] = failures[job.key] + 1 if outcome.failure else 0
                if outcome.failure and not outcome.failure.deserves_retry(failures[job.key]):
                    raise SearchError(f"The training failed. {outcome.failure}")
                if outcome.checkpoint and (outcome.finished or outcome.progress >= job.until):
                    trained[job.key], epochs[job.key] = outcome.checkpoint, job.until
                    continue
                epochs[job.key] = max(epochs[job.key], int(outcome.progress))
                rest = replace(job, checkpoint=outcome.checkpoint or job.checkpoint)
                if worker in self.executor.idle():
                    self.executor.submit(worker, rest)
                else:
                    waiting.appendleft(rest)
        if jobs:
            self.progress(TITLE, total, total)
        return trained
