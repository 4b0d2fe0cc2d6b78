"""A pool of workers, wherever they run. A thread waits on each running job."""

import queue
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Self, cast

from nasdsl.data.split import Split
from nasdsl.errors import NasdslError, SearchError
from nasdsl.executors.supervisor import Reply
from nasdsl.ir.device import Device
from nasdsl.training.job import (
    ConversionJob,
    Converted,
    Exported,
    ExportJob,
    Failure,
    Job,
    JobStack,
    Outcome,
    TimingJob,
    Work,
)

Ended = tuple[str, Job, Outcome]


class Executor(ABC):
    """Named workers that each run one job or stack at a time. They warm up from construction on."""

    cores = 1
    """How many workers' cores one training can use, while those workers are idle."""

    def __init__(self) -> None:
        self._busy: set[str] = set()
        self._news: queue.SimpleQueue[list[Ended] | Exception | None] = queue.SimpleQueue()
        """The jobs of one worker that ended, a fatal error, or None if a worker has joined."""
        self._threads: dict[str, threading.Thread] = {}

    @abstractmethod
    def share(self, splits: Sequence[Split]) -> None:
        """Give every worker, present and future, the data that jobs refer to. Called once."""

    @abstractmethod
    def get_devices(self) -> dict[str, Device]:
        """By worker, for all the current workers, busy or not."""

    @abstractmethod
    def close(self) -> None:
        """Stop at once, running jobs too, and leave no process behind."""

    @abstractmethod
    def _call(self, worker: str, job: Work) -> Reply:
        """Do the job there and wait for it."""

    def workers(self) -> list[str]:
        return list(self.get_devices())

    def memory(self) -> int:
        """Bytes that one worker can spend on a model."""
        return min(
            (device.memory_bytes for device in self.get_devices().values()), default=sys.maxsize
        )

    def _await_workers(self) -> list[str]:
        """Like `workers`, but never empty."""
        return self.workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def idle(self) -> list[str]:
        return [worker for worker in self.workers() if worker not in self._busy]

    def submit(self, worker: str, *jobs: Job) -> None:
        """The jobs run as a stack, and end together."""
        self._busy.add(worker)
        self._threads[worker] = threading.Thread(target=self._run, args=(worker, jobs), daemon=True)
        self._threads[worker].start()

    def _run(self, worker: str, jobs: tuple[Job, ...]) -> None:
        try:
            result = self._call(worker, JobStack(jobs) if jobs[1:] else jobs[0])
        except Exception as error:
            result = Failure("error", f"{type(error).__name__}: {error}")
        if isinstance(result, Failure):
            result = [Outcome(failure=result)] * len(jobs)
        outcomes = [result] if isinstance(result, Outcome) else cast(list[Outcome], result)
        self._news.put([(worker, *pair) for pair in zip(jobs, outcomes, strict=True)])

    def wait(self, timeout: float) -> list[Ended]:
        """The jobs that ended, as soon as there is one or a worker falls idle.

        A worker that dies or hangs is replaced, and its job ends with a `Failure`.
        """
        ended: list[Ended] = []
        with suppress(queue.Empty):
            news = self._news.get(timeout=max(timeout, 0))
            while True:
                if isinstance(news, Exception):
                    if not ended:
                        raise news
                    self._news.put(news)  # Finished work is handed over first.
                    break
                if news is not None:
                    self._busy.discard(news[0][0])
                    ended += news
                news = self._news.get_nowait()
        return ended

    def export(self, job: ExportJob, preferred: Sequence[str] = ()) -> Exported:
        return cast(Exported, self._do(job, "export", preferred))

    def convert(self, job: ConversionJob, preferred: Sequence[str] = ()) -> Converted:
        return cast(Converted, self._do(job, "export", preferred))

    def latency(self, job: TimingJob) -> float:
        """Always on the same worker, once no other is busy."""
        for thread in self._threads.values():
            thread.join()
        return cast(float, self._do(job, "timing", sorted(self._await_workers())[:1]))

    def _do(self, job: Work, name: str, preferred: Sequence[str]) -> Reply:
        worker = None
        for _ in range(2):  # One death may be bad luck.
            ranks = {
                each: (each == worker, each not in preferred, self._is_running(each))
                for each in self._await_workers()
            }
            worker = min(ranks, key=ranks.__getitem__)
            if worker in self._threads:
                self._threads[worker].join()
            try:
                result = self._call(worker, job)
            except NasdslError, OSError:
                raise
            except Exception as error:
                raise SearchError(f"The {name} failed: {type(error).__name__}: {error}") from error
            if not isinstance(result, Failure):
                return result
            reason = result.reason
        raise SearchError(f"The {name} failed: {reason}")

    def _is_running(self, worker: str) -> bool:
        return worker in self._threads and self._threads[worker].is_alive()
