import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from executors.driving import until

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A real Dask scheduler and workers on 127.0.0.1, started as users start them."""

    def __init__(self, folder, protocol="tcp", **environment):
        self.folder, self.environment, self.processes = folder, environment, []
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"{protocol}://127.0.0.1:{port}"
        self.scheduler = self._dask("scheduler", "--port", str(port), "--protocol", protocol)
        until(self.scheduler.net_connections)

    def add_worker(self, *options, threads=1, **environment):
        options = (*options, "--nthreads", str(threads), "--local-directory", self.folder)
        return self._dask("worker", self.address, *options, **environment)

    def _dask(self, *arguments, **environment):
        process = psutil.Popen(
            [sys.executable, "-m", "dask", *arguments, *PRIVATE],
            env=os.environ | self.environment | environment,
            cwd=self.folder,
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                for each in (process, *process.children(recursive=True)):
                    each.kill()
            process.wait()


@pytest.fixture(scope="session")
def start_cluster():
    return Cluster
