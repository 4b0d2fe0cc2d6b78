"""Ways to drive an executor, and to look into its workers."""

import json
import os
import time
from dataclasses import replace

import cloudpickle
import psutil
from training.networks import digits, job_for

JOB = job_for(digits())


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def finish(executor, worker, job):
    executor.submit(worker, job)
    return next_outcome(executor)


def next_outcome(executor):
    [(_, _, outcome)] = until(lambda: executor.wait(1))
    return outcome


class _InWorker:
    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        return lambda function: function() or [], (self.function,)


def doing(function):
    """A job that calls `function` in the worker, as it unpickles its callbacks."""
    return replace(JOB, key="doing", callbacks=cloudpickle.dumps(_InWorker(function)))


def start_endless(executor, worker, folder):
    """Gives the process that runs the job, once it does."""
    note = folder / "pid"
    note.unlink(missing_ok=True)

    def announce():
        note.write_text(json.dumps(os.getpid()))

    endless = JOB.training.model_copy(update={"epochs": 10**6})
    executor.submit(worker, replace(doing(announce), training=endless))
    return psutil.Process(int(until(lambda: note.exists() and note.read_text())))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
