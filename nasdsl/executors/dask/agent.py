"""What nasdsl keeps on a Dask worker: the data, and worker processes like the local ones.

Training in Dask's own process would let a crash, a hang or a leak take the data down with it.
"""

import multiprocessing
import platform
import shutil
import tempfile
import weakref
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, final

from nasdsl.executors import hardware
from nasdsl.executors.pool import WorkerPool
from nasdsl.executors.sharing import ArrayFile, Shared
from nasdsl.executors.supervisor import Reply
from nasdsl.ir.device import Device
from nasdsl.training.job import Work


class LostError(Exception):
    """The Dask worker has left, or has come back without what it held."""


def version_reader() -> Callable[[], dict[str, str]]:
    """The function is nested so that it travels whole, and runs even where nasdsl is missing."""

    def versions() -> dict[str, str]:
        found = {"Python": ".".join(platform.python_version_tuple()[:2])}
        for package in ("nasdsl", "keras", "tensorflow", "jax", "torch"):
            names = (package, f"{package}-cpu")
            copies = [each.version for name in names for each in metadata.distributions(name=name)]
            found[package] = copies[0].partition("+")[0] if copies else "missing"
        return found

    return versions


@final
class WorkerAgent:
    """Lives as the result of a Dask task, so it ends with the search, however that ends."""

    _shared: Shared | None = None

    def __init__(self, timeout: float, backend: str) -> None:
        from distributed import get_worker

        dask_worker = get_worker()
        cores = dask_worker.state.nthreads
        memory = dask_worker.memory_manager.memory_limit or hardware.memory()
        backend = hardware.resolve_backend(backend)
        count, threads = hardware.plan(cores, backend=backend, cores=cores, free_memory=memory)
        self._folder = Path(tempfile.mkdtemp(prefix="nasdsl-", dir=dask_worker.local_directory))
        # Daemons may not have children, lest these be orphaned. Ours follow their parent.
        multiprocessing.current_process().daemon = False
        devices = hardware.assign_devices(count, backend, memory)
        self._pool = WorkerPool(devices, threads, self._folder, timeout)
        self.close = weakref.finalize(self, _close, self._pool, self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask moves the results of a worker that retires. Only an empty shell can go along.
        return object.__new__, (WorkerAgent,)

    def receive(self, position: int, piece: bytes) -> None:
        with (self._folder / "data").open("ab") as file:
            if file.tell() != position:
                raise LostError("the worker was restarted while its data arrived")
            file.write(piece)

    def adopt(self, outline: bytes, arrays: list[ArrayFile], size: int) -> list[Device]:
        """Use the data received. Returns the device of each worker process."""
        self.receive(size, b"")
        files = (file._replace(path=self._folder / "data") for file in arrays)
        self._shared = Shared(outline, tuple(files))
        return self._pool.devices

    def call(self, slot: int, job: Work) -> Reply:
        if self._shared is None:
            raise LostError("the worker was restarted")
        return self._pool.call(slot, job, self._shared)


def close_agent(key: str, dask_worker: Any) -> None:
    if hasattr(agent := dask_worker.data.get(key), "close"):
        agent.close()


def _close(pool: WorkerPool, folder: Path) -> None:
    pool.close()
    shutil.rmtree(folder, ignore_errors=True)
