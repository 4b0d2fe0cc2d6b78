"""An executor that only pretends to train."""

import math
import sys
import time
from collections.abc import Sequence
from random import Random

import numpy as np

from nasdsl.data.split import Split
from nasdsl.executors.base import Executor
from nasdsl.executors.supervisor import Reply
from nasdsl.ir.device import Device
from nasdsl.training.batches import Batches
from nasdsl.training.checkpoint import Checkpoint, Position
from nasdsl.training.job import Epoch, Exported, ExportJob, Job, JobStack, Outcome


def checkpoint_at(progress: float, size: int = 0) -> bytes:
    """It holds the progress in place of the seconds, and zeros for weights."""
    return Checkpoint(Position(seconds=progress), [np.zeros(size, np.uint8)]).to_bytes()


class SimulatedWorkers(Executor):
    """They sleep in place of training."""

    device = Device("tensorflow", sys.maxsize)

    def __init__(self, workers: int, epoch_seconds: float, checkpoint_bytes: int = 0) -> None:
        super().__init__()
        self._names = [f"worker-{number}" for number in range(workers)]
        self._epoch_seconds, self._checkpoint_bytes = epoch_seconds, checkpoint_bytes
        self.spells: list[tuple[float, float]] = []
        """When each job began and ended."""

    def share(self, splits: Sequence[Split]) -> None:
        self._splits = splits

    def get_devices(self) -> dict[str, Device]:
        return dict.fromkeys(self._names, self.device)

    def close(self) -> None:
        pass

    def _call(self, worker: str, job: Job | JobStack | ExportJob) -> Reply:
        if isinstance(job, JobStack):
            return [self._call(worker, member) for member in job.jobs]
        if isinstance(job, ExportJob):
            return Exported({"model.keras": job.networks[0].checkpoint}, {})
        before = Checkpoint.from_bytes(job.checkpoint, ()).position.seconds if job.checkpoint else 0
        start = time.monotonic()
        batches = Batches(self._splits[job.split], job.training)
        end = batches.total_steps / batches.steps_per_epoch
        after = min(job.until, end, before + job.seconds / self._epoch_seconds)
        seconds = (after - before) * self._epoch_seconds
        time.sleep(seconds / job.stack_size)  # A full stack takes as long as one job.
        self.spells.append((start, time.monotonic()))
        progress = math.ceil(end) if after == end else after
        epochs = tuple(
            Epoch(
                self._metrics(job, min(number, end)), min(1, end + 1 - number) * self._epoch_seconds
            )
            for number in range(int(before) + 1, int(progress) + 1)
        )
        checkpoint = checkpoint_at(after, self._checkpoint_bytes)
        return Outcome(epochs, progress, seconds, 0.0, after == end, checkpoint)

    @staticmethod
    def _metrics(job: Job, epochs: float) -> dict[str, float]:
        error = (0.1 + 0.1 * Random(job.key).random()) * (1 + 1 / max(epochs, 0.5))
        return {"val_accuracy": 1 - error, "val_loss": error, "latency": job.graph.flops / 1e9}
