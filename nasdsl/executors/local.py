"""Worker processes on this machine. They talk over pipes, and open no port."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any, final

from nasdsl.data.split import Split
from nasdsl.errors import SearchError
from nasdsl.executors import hardware, sharing
from nasdsl.executors.base import Executor
from nasdsl.executors.pool import WorkerPool
from nasdsl.executors.supervisor import HEARTBEAT_TIMEOUT_SECONDS, Reply
from nasdsl.ir.device import Device
from nasdsl.training.job import Errand, Failure, Work


@final
class LocalExecutor(Executor):
    """Keeps the shared data and the workers' logs in a folder of its own under `scratch`."""

    def __init__(
        self,
        workers: int,
        threads: int,
        scratch: Path,
        shares_cores: bool = False,
        timeout: float = HEARTBEAT_TIMEOUT_SECONDS,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        scratch.mkdir(parents=True, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(
            prefix="workers-", dir=scratch.resolve(), ignore_cleanup_errors=True
        )
        directory, backend = Path(self._folder.name), hardware.resolve_backend(backend)
        self._shared = sharing.share([], directory)
        self.cores = hardware.shared_cores(workers, threads, backend) if shares_cores else 1
        devices = hardware.assign_devices(workers, backend, hardware.memory())
        self._pool = WorkerPool(devices, threads, directory, timeout, self.cores)
        self._indices = {f"local-{index}": index for index in range(workers)}

    def share(self, splits: Sequence[Split]) -> None:
        self._shared = sharing.share(splits, Path(self._folder.name))

    def get_devices(self) -> dict[str, Device]:
        return dict(zip(self._indices, self._pool.devices, strict=True))

    def close(self) -> None:
        self._pool.close()
        self._folder.cleanup()

    def map(self, errands: Iterable[Errand]) -> Iterator[Any]:
        """Their results in order, from all the workers. Only a few are waiting at any time."""
        # Each worker loads its own copy of the model, so one for each GPU is enough.
        slots = enumerate(self._pool.devices)
        indices = {device.gpu_id or index: index for index, device in reversed(list(slots))}
        free = SimpleQueue[int]()
        for index in indices.values():
            free.put(index)

        def run(errand: Errand) -> Any:
            index = free.get()
            try:
                result = self._pool.call(index, errand, self._shared)
            finally:
                free.put(index)
            if isinstance(result, Failure):
                raise SearchError(f"A worker failed before the search began: {result.reason}")
            return result

        threads = ThreadPoolExecutor(len(indices))
        try:
            yield from threads.map(run, errands, buffersize=3 * len(indices))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _call(self, worker: str, job: Work) -> Reply:
        return self._pool.call(self._indices[worker], job, self._shared)
