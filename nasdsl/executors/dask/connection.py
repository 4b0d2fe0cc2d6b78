"""The search's connection to the agent on one Dask worker."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, final

from nasdsl.data.split import Array
from nasdsl.errors import SearchError
from nasdsl.executors.dask.agent import LostError, WorkerAgent, close_agent, version_reader
from nasdsl.executors.sharing import ArrayFile, pieces
from nasdsl.executors.supervisor import Reply
from nasdsl.ir.device import BACKENDS, COMPILED_BACKENDS, Device
from nasdsl.training.job import Failure, Work


@final
class Connection:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self.address = client, address
        self._agent: Any = None
        self.devices: list[Device] = []
        """One for each of its worker processes, once it has the data."""
        self.refusal: str | None = None
        """Why it cannot be used."""
        self.lost = threading.Event()

    def open(self, timeout: float, backend: str) -> None:
        """Under the backend `auto`, the worker selects one for its own hardware."""
        ours, theirs = version_reader()(), self._do(version_reader())
        installed = [
            name for name in COMPILED_BACKENDS if "missing" not in (ours[name], theirs[name])
        ]
        unused = set(BACKENDS).difference(installed if backend == "auto" else [backend])
        if differences := [
            f"{name} is {theirs[name]} there and {version} here"
            for name, version in ours.items()
            if name not in unused and theirs[name] != version
        ]:
            raise SearchError("; ".join(differences))
        self._agent = self._submit(WorkerAgent, timeout, backend)

    def deliver(self, outline: bytes, arrays: list[Array]) -> None:
        """Piece by piece, so that no machine on the way holds all the data in memory."""
        files, size = [], 0
        for array in arrays:
            files.append(ArrayFile(Path(), size, array.dtype.str, array.shape))
            for piece in pieces(array):
                self._do(WorkerAgent.receive, self._agent, size, piece)
                size += len(piece)
        self.devices = [
            replace(device, gpu_id=device.gpu_id and f"{self.address}/{device.gpu_id}")
            for device in self._do(WorkerAgent.adopt, self._agent, outline, files, size)
        ]

    def call(self, slot: int, job: Work) -> Reply:
        try:
            result: Reply = self._do(WorkerAgent.call, self._agent, slot, job)
        except LostError as error:
            self.lost.set()
            return Failure("crashed", f"{self.address}: {error}")
        return result

    def close(self) -> None:
        """Stop its processes now, rather than when their jobs end."""
        if self._agent is not None and not self.lost.is_set():
            with suppress(OSError, TimeoutError):
                self._client.run(
                    close_agent, self._agent.key, workers=[self.address], callback_timeout=5
                )
        self.lost.set()
        self._agent = None

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[self.address], pure=False)

    def _do(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from distributed import CancelledError, KilledWorker

        future = self._submit(function, *arguments)
        try:
            # Dask would wait for ever for a worker that has gone.
            while not self.lost.is_set():
                try:
                    return future.result(timeout=0.5)
                # Dask raises the second where the timeout cancels a wait that is just ending.
                except TimeoutError, UnboundLocalError:
                    if future.status == "error":
                        raise
        except (CancelledError, KilledWorker) as error:
            raise LostError("the worker left the cluster") from error
        finally:
            future.release()
        raise LostError("the worker left the cluster")
