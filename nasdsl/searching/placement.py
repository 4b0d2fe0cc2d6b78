"""What the scheduler knows of each worker: its stack layouts and its compiled programs."""

from collections.abc import Hashable, Iterable, Mapping
from typing import final

from nasdsl.executors.hardware import count_devices
from nasdsl.ir.device import Device
from nasdsl.searching.stacks import StackLayout, StackSizer
from nasdsl.searching.trials import TrainingState
from nasdsl.space import Space
from nasdsl.store.records import Setup
from nasdsl.training.job import MAX_CACHED_PROGRAMS


@final
class Placement:
    def __init__(self, space: Space, setup: Setup, max_batch_size: int) -> None:
        self._space, self._setup, self._max_batch_size = space, setup, max_batch_size
        self.devices: Mapping[str, Device] = {}
        """By worker, as of the last `update_devices`."""
        self.batch_size = 0
        """How many trials are proposed at once to fill stacks, or 0."""
        self._sizers: dict[Device, StackSizer] = {}
        self._structures: dict[str, list[Hashable]] = {}
        """By worker, those that it has probably compiled, from the least recently used."""

    def update_devices(self, devices: Mapping[str, Device]) -> None:
        self.devices = devices
        for device in set(devices.values()) - self._sizers.keys():
            self._sizers[device] = StackSizer(
                self._space, self._setup, device, self._max_batch_size
            )
        sizes = (self._sizers[device].batch_size for device in devices.values())
        self.batch_size = max(sizes, default=0) * count_devices(list(devices.values()))

    def get_layout(self, worker: str, training: TrainingState) -> StackLayout:
        return self._sizers[self.devices[worker]].get_layout(training.trial.candidate)

    def list_workers_with_program(
        self, workers: Iterable[str], training: TrainingState
    ) -> list[str]:
        """Those of `workers` that have compiled it, starting with the one that it last ran on."""
        matches = (
            worker
            for worker in workers
            if self.get_layout(worker, training).structure in self._structures.get(worker, ())
        )
        return sorted(matches, key=lambda worker: worker != training.worker)

    def record_program(self, worker: str, training: TrainingState) -> None:
        structure = self.get_layout(worker, training).structure
        others = [other for other in self._structures.get(worker, ()) if other != structure]
        self._structures[worker] = [*others, structure][-MAX_CACHED_PROGRAMS:]
