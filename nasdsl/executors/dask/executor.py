"""Workers on a Dask cluster. They need no shared disk, and may join and leave at any time."""

import logging
import os
import threading
import warnings
from collections.abc import Sequence
from typing import final
from uuid import uuid4

from nasdsl.data.split import Array, Split
from nasdsl.errors import MissingExtraError, SearchError, UsageError
from nasdsl.executors.base import Executor
from nasdsl.executors.dask.agent import LostError
from nasdsl.executors.dask.connection import Connection
from nasdsl.executors.sharing import take_apart
from nasdsl.executors.supervisor import HEARTBEAT_TIMEOUT_SECONDS, Reply
from nasdsl.ir.device import Device
from nasdsl.training.job import Failure, Work

POLL_SECONDS = 0.5
TASKS_A_CORE = 10
"""Dask takes an unknown task to last half a second, and wants a core for every five."""
MOST_CORES_ASKED = 64

logger = logging.getLogger(__name__)


@final
class ClusterExecutor(Executor):
    """A `tls://` address uses the certificates in Dask's own configuration."""

    def __init__(
        self,
        address: str,
        timeout: float = HEARTBEAT_TIMEOUT_SECONDS,
        parallel_jobs: int = 1,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        # Each worker resolves `auto` for its own hardware, unless this process has a setting.
        self._backend = os.environ.get("KERAS_BACKEND", "auto") if backend == "auto" else backend
        try:
            from distributed import Client
        except ImportError:
            raise MissingExtraError("Searching on a cluster", "cluster") from None
        try:
            self._client = Client(address, name="nasdsl", set_as_default=False)
        except (ValueError, TypeError) as error:
            raise UsageError(f"Dask cannot use the address {address!r}: {error}") from error
        except (OSError, RuntimeError) as error:
            why = error.__cause__ or error
            raise SearchError(f"Cannot reach a Dask scheduler at {address}: {why}") from error
        # Checkpoints and data go inside tasks on purpose: each is for one worker, once.
        warnings.filterwarnings("ignore", "Sending large graph")
        # An adaptive cluster grows with the tasks that wait, but jobs go only to workers that are
        # there. These can never run, and so show the demand for as long as the search lasts.
        waiting = range(TASKS_A_CORE * min(parallel_jobs, MOST_CORES_ASKED))
        self._demand = self._client.map(
            abs, waiting, key=f"nasdsl-demand-{uuid4().hex}", resources={"nasdsl-demand": 1}
        )
        self._address, self._timeout = address, timeout
        self._connections: dict[str, Connection] = {}
        self._data: tuple[bytes, list[Array]] = (b"", [])
        self._has_data, self._closed = threading.Event(), threading.Event()
        self._error: SearchError | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def share(self, splits: Sequence[Split]) -> None:
        self._data = take_apart(splits)
        self._has_data.set()

    def get_devices(self) -> dict[str, Device]:
        return {
            f"{connection.address}#{slot}": device
            for connection in self._ready()
            for slot, device in enumerate(connection.devices)
        }

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            for connection in self._connections.values():
                connection.close()
            self._client.close()

    def _ready(self) -> list[Connection]:
        return [
            each for each in self._connections.values() if each.devices and not each.lost.is_set()
        ]

    def _call(self, worker: str, job: Work) -> Reply:
        address, _, slot = worker.rpartition("#")
        connection = self._connections.get(address)
        if connection not in self._ready() or connection is None:
            return Failure("crashed", f"{address}: the worker left the cluster")
        return connection.call(int(slot), job)

    def _await_workers(self) -> list[str]:
        for _ in range(int(self._timeout / POLL_SECONDS)):
            if workers := self.workers():
                return workers
            if self._error or self._closed.wait(POLL_SECONDS):
                break
        raise self._error or SearchError(f"The cluster at {self._address} has no worker.")

    def _watch(self) -> None:
        try:
            while not self._closed.is_set():
                self._poll_workers()
                self._closed.wait(POLL_SECONDS)
        except SearchError as error:
            self._error = error
            self._news.put(error)
            for connection in self._connections.values():
                connection.lost.set()

    def _poll_workers(self) -> None:
        try:
            present = self._client.nthreads()
        except Exception as error:
            raise SearchError(f"Lost the Dask scheduler at {self._address}: {error}") from error
        for address, connection in self._connections.items():
            if address not in present:
                connection.lost.set()
        connections = {
            key: each for key, each in self._connections.items() if not each.lost.is_set()
        }
        for address in present.keys() - connections.keys():
            connections[address] = Connection(self._client, address)
            threading.Thread(
                target=self._connect, args=(connections[address],), daemon=True
            ).start()
        self._connections = connections  # Replaced, never changed, because other threads read it.
        refusals = [connection.refusal for connection in connections.values()]
        if refusals and all(refusals):
            raise SearchError(f"No worker of the cluster can be used. {refusals[0]}")

    def _connect(self, connection: Connection) -> None:
        try:
            connection.open(self._timeout, self._backend)
            self._has_data.wait()
            connection.deliver(*self._data)
        except LostError:
            connection.lost.set()
        except Exception as error:
            # One bad machine should not end the search.
            connection.refusal = f"The worker at {connection.address} is left out: {error}."
            if not self._closed.is_set():
                logger.warning(connection.refusal)
        else:
            self._news.put(None)
