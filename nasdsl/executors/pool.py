"""The worker processes of one machine, each with its device."""

from dataclasses import replace
from pathlib import Path
from typing import final

from nasdsl.executors import hardware
from nasdsl.executors.sharing import Shared
from nasdsl.executors.supervisor import Reply, Supervisor
from nasdsl.executors.worker import create_environment
from nasdsl.ir.device import Device
from nasdsl.training.job import Job, JobStack, Work, requires_tensorflow


@final
class WorkerPool:
    """The workers start at once. `directory` receives their logs."""

    def __init__(
        self,
        devices: list[Device],
        thread_count: int,
        directory: Path,
        timeout: float,
        shared_core_count: int = 1,
    ) -> None:
        self.devices, self._directory, self._timeout = devices, directory, timeout
        self._supervisors = [
            Supervisor(
                create_environment(device, thread_count, shared_core_count),
                directory / f"worker-{index}.log",
                timeout,
            )
            for index, device in enumerate(devices)
        ]
        self._converter: Supervisor | None = None
        """A TensorFlow worker for the other backends, started by the first conversion."""

    def call(self, index: int, work: Work, shared: Shared) -> Reply:
        """Run `work` on the worker with this index, and wait for its result."""
        device = self.devices[index]
        supervisor = self._supervisors[index]
        if not isinstance(work, Job | JobStack):
            is_conversion = device.backend != "tensorflow" and requires_tensorflow(work)
            return (self._get_converter() if is_conversion else supervisor).call(work, shared)
        jobs = work.jobs if isinstance(work, JobStack) else [work]
        return supervisor.call(JobStack(tuple(replace(job, device=device) for job in jobs)), shared)

    def close(self) -> None:
        for supervisor in filter(None, [*self._supervisors, self._converter]):
            supervisor.close()

    def _get_converter(self) -> Supervisor:
        if self._converter is None:
            environment = create_environment(
                Device("tensorflow", memory_bytes=0), hardware.cpus(), 1
            )
            environment["CUDA_VISIBLE_DEVICES"] = ""
            log = self._directory / "converter.log"
            self._converter = Supervisor(environment, log, self._timeout)
        return self._converter
