"""Supervises one worker process, and replaces it when it dies, hangs or has grown."""

import multiprocessing.resource_tracker
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast, final

import loky
import loky.backend.resource_tracker

from nasdsl.errors import SearchError
from nasdsl.executors import worker
from nasdsl.executors.sharing import Shared
from nasdsl.training.job import (
    MAX_CACHED_PROGRAMS,
    Converted,
    Exported,
    Failure,
    InferenceJob,
    JobStack,
    Outcome,
)

HEARTBEAT_TIMEOUT_SECONDS = 300.0
"""Seconds without a finished batch, after which a worker counts as hung."""
SETTLED_MODELS = MAX_CACHED_PROGRAMS
MAX_GROWTH = 2**28
"""TensorFlow keeps some megabytes for every shape it has met, and only a new process gives them
back. A worker is replaced when it has grown by this many bytes since it built that many models."""

_STARTING = threading.Lock()

Reply = Outcome | list[Outcome] | Exported | Converted | float | Failure


@final
class Supervisor:
    def __init__(self, environment: dict[str, str], log: Path, timeout: float) -> None:
        self._environment = environment
        self._log, self._timeout = log, timeout
        self._lock = threading.Lock()
        self._closed = False
        self._models: int
        self._settled: int
        self._start()

    def call(self, job: JobStack | InferenceJob, shared: Shared) -> Reply:
        """Do the job and wait for it."""
        if not self._responds():
            self._restart()  # It died while idle, which is not this job's fault.
        try:
            future = self._submit(worker.work, job, shared, self._log)
            if not self._ends(future):
                self._restart()
                return Failure("hung", f"the worker did nothing for {self._timeout:g} s")
            self._ready.result()
            result, memory = cast(tuple[Reply, int], future.result())
        except BrokenExecutor as error:
            failure = self._crash(error)
            self._restart()
            return failure
        if isinstance(job, JobStack) and self._needs_restart(cast(list[Outcome], result), memory):
            self._restart()
        return result

    def _needs_restart(self, outcomes: list[Outcome], memory: int) -> bool:
        self._models += any(outcome.has_compiled for outcome in outcomes)
        if self._models <= SETTLED_MODELS:
            self._settled = max(self._settled, memory)
        is_exhausted = any(o.failure and o.failure.kind == "memory" for o in outcomes)
        # JAX's cached programs and stacked checkpoints take more, and cost more to recreate.
        max_growth = MAX_GROWTH * (4 if self._environment["KERAS_BACKEND"] == "jax" else 1)
        return is_exhausted or memory > self._settled + max_growth

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._pool.shutdown(kill_workers=True)

    def _start(self) -> None:
        self._log.touch()
        self._models = self._settled = 0
        arguments = (os.getpid(), self._log)
        with _working_folder_off_the_path(), _children_deaf_to_ctrl_c():
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=worker.settle, initargs=arguments, env=self._environment
            )
            self._ready = self._pool.submit(worker.warm_up)

    def _restart(self) -> None:
        with self._lock:
            if not self._closed:
                self._pool.shutdown(kill_workers=True)
                self._start()

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        with self._lock:
            if self._closed:
                raise SearchError("The workers have been stopped.")
            future: Future[Any] = self._pool.submit(function, *arguments)
            return future

    def _responds(self) -> bool:
        try:
            future = self._submit(os.getpid)
            return self._ends(future) and future.exception() is None
        except BrokenExecutor:
            return False

    def _ends(self, future: Future[Any]) -> bool:
        """Wait while there is a heartbeat. Counting looks, not seconds, lets a laptop sleep."""
        looks, silent, last_heartbeat = 10, 0.0, 0
        while not wait([future], self._timeout / looks).done:
            heartbeat = self._log.stat().st_mtime_ns
            # Keras may take minutes to import from a network drive.
            silent = (
                silent + (1 if self._ready.done() else 0.1) if heartbeat == last_heartbeat else 0
            )
            last_heartbeat = heartbeat
            if silent >= looks:
                return False
        return True

    def _crash(self, error: BrokenExecutor) -> Failure:
        code = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
        reason = "the worker died" + (f" with {code[1]}" if code else "")
        if "SIGKILL" in reason:
            return Failure("crashed", f"{reason}, perhaps for lack of memory")
        said = self._log.read_text(errors="replace").strip()[-500:]
        return Failure("crashed", f"{reason}. Its last output was:\n{said}" if said else reason)


@contextmanager
def _working_folder_off_the_path() -> Iterator[None]:
    """Python would put it first in a new process, and in the resource trackers beside it."""
    with _STARTING:
        before = os.environ.get("PYTHONSAFEPATH")
        os.environ["PYTHONSAFEPATH"] = "1"
        try:
            yield
        finally:
            if before is None:
                del os.environ["PYTHONSAFEPATH"]


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """Until a new process ignores the signal itself, Ctrl-C would have it print a traceback."""
    if os.name != "posix":
        yield
        return
    for tracker in (multiprocessing.resource_tracker, loky.backend.resource_tracker):
        tracker.ensure_running()  # Its start unblocks the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
