"""What this machine has, found without TensorFlow, and how it is divided among workers."""

import logging
import math
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from itertools import chain, cycle, islice
from pathlib import Path

import loky
import psutil

from nasdsl.errors import UsageError
from nasdsl.ir.device import BACKENDS, Device

WORKER_MEMORY = 2**30
"""TensorFlow and a modest model."""
MAX_SHARED_CORES = 4
CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
GPU_WORKER_MEMORY = 3 * 2**30
"""The least that each of several workers on a GPU may allocate."""
CUDA_CONTEXT_MEMORY = 3 * 2**28
"""What a process takes outside its allocator."""
MAX_WORKERS_PER_GPU = 6
GPU_PROBES = {
    "tensorflow": "tensorflow.config.list_physical_devices('GPU')",
    "jax": "jax.default_backend() == 'gpu'",
    "torch": "torch.cuda.is_available()",
}
"""For each backend, an expression that is true if it can use a GPU."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    id: str
    """As `CUDA_VISIBLE_DEVICES` takes it."""
    memory: int
    """Bytes that are free."""
    name: str
    total_memory: int


def resolve_backend(requested: str = "auto", *, preferred: str | None = None) -> str:
    """`auto` obeys `KERAS_BACKEND`. Next are `preferred`, JAX on a GPU, and then TensorFlow."""
    if requested not in ("auto", *BACKENDS):
        raise UsageError(f"`backend` takes auto, {', '.join(BACKENDS)}, not {requested!r}.")
    name = requested if requested != "auto" else os.environ.get("KERAS_BACKEND")
    if name and name not in BACKENDS:
        raise UsageError(
            f"KERAS_BACKEND is {name!r}, but nasdsl needs one of {', '.join(BACKENDS)}."
        )
    if not name:
        if preferred and find_spec(preferred):
            return preferred
        if find_spec("jax") and _visible_gpus() and _can_use_gpu("jax"):
            return "jax"
        name = next(filter(find_spec, BACKENDS), BACKENDS[0])
    if not find_spec(name):
        raise UsageError(f"The backend `{name}` is not installed: pip install {name}")
    return name


def get_backend_version(backend: str) -> str:
    """TensorFlow is also distributed as `tensorflow-cpu`."""
    candidates = (metadata.distributions(name=name) for name in (backend, f"{backend}-cpu"))
    return next((distribution.version for distribution in chain(*candidates)), "unknown")


ENDLESS = 1_000_000
"""As a number of jobs: enough for every core."""


def plan(
    parallel_jobs: int,
    requested: int | None = None,
    *,
    backend: str = "auto",
    cores: int = 0,
    free_memory: int = 0,
    candidate_bytes: int = 0,
) -> tuple[int, int]:
    """Workers, and threads for each. Small models train quickest on one thread each.

    `candidate_bytes` is the memory that the largest candidate needs.
    """
    cores, backend = cores or cpus(), resolve_backend(backend)
    gpus, worker_count = list_gpus(backend), cores
    if gpus and backend == "jax":
        # While one worker's program runs on a GPU, the others trace and compile.
        worker_bytes = CUDA_CONTEXT_MEMORY + max(GPU_WORKER_MEMORY, candidate_bytes)
        limits = (min(gpu.memory for gpu in gpus) // worker_bytes, cores // len(gpus))
        worker_count = len(gpus) * max(1, min(MAX_WORKERS_PER_GPU, *limits))
    elif gpus:
        worker_count = len(gpus)
    worker_count = min(worker_count, (free_memory or memory()) // WORKER_MEMORY)
    worker_count = max(1, min(requested or worker_count, parallel_jobs))
    return worker_count, max(1, cores // worker_count)


def assign_devices(worker_count: int, backend: str, host_memory: int) -> list[Device]:
    """Workers take the GPUs in turn, and divide the memory of their GPU or of the host."""
    if not (gpus := list_gpus(backend)):
        return [Device(backend, host_memory // worker_count)] * worker_count
    assigned, devices = list(islice(cycle(gpus), worker_count)), []
    for gpu in assigned:
        available = gpu.memory // assigned.count(gpu)
        budget = max(available - CUDA_CONTEXT_MEMORY, available // 2)
        devices.append(Device(backend, budget, gpu.name, gpu.id, budget / gpu.total_memory))
    return devices


def count_devices(devices: Sequence[Device]) -> int:
    """A worker on the CPU has cores of its own, and workers on one GPU count once."""
    gpu_ids = [device.gpu_id for device in devices]
    return gpu_ids.count(None) + len({*gpu_ids} - {None})


def describe_devices(devices: Sequence[Device]) -> str:
    """`devices` has one item for each worker."""
    gpu_counts = Counter({d.gpu_id: d.name for d in devices if d.gpu_id is not None}.values())
    names = [f"{count} x {name}" if count > 1 else name for name, count in gpu_counts.items()]
    names += ["the CPU"] * any(device.gpu_id is None for device in devices)
    backends = " and ".join(dict.fromkeys(device.backend for device in devices))
    workers = f"{len(devices)} worker{'s' * (len(devices) > 1)}"
    return f"Training with {backends} on {' and '.join(names)}, in {workers}."


def shared_cores(workers: int, threads: int, backend: str) -> int:
    """How many operations each worker may run side by side. It changes no result."""
    is_on_cores = threads == 1 and backend == "tensorflow" and not list_gpus(backend)
    return min(workers, MAX_SHARED_CORES) if is_on_cores else 1


def cpus() -> int:
    """Within the affinity mask, and the quotas of a container or a batch job."""
    quotas = [line.split() for line in _cgroup_values("cpu", "cpu.max")]
    version_1 = (_cgroup_values("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas += map(list, zip(*version_1, strict=False))
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return int(min([loky.cpu_count(), *shares]))


def memory() -> int:
    """Bytes that are free, within the limits of a container or a batch job."""
    limits = _cgroup_values("memory", "memory.max") + _cgroup_values(
        "memory", "memory.limit_in_bytes"
    )
    return int(min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))]))


def _cgroup_values(controller: str, name: str) -> list[str]:
    """Of this process's group and of those above it, any of which may set the limit."""
    files = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group, root = Path(path.lstrip("/")), CGROUPS / (controller if controllers else "")
            files += [root / level / name for level in (group, *group.parents)]
    return [file.read_text().strip() for file in files if file.exists()]


def list_gpus(backend: str) -> list[Gpu]:
    """The visible GPUs, if `backend` can use them."""
    visible = _visible_gpus()
    if visible and not _can_use_gpu(backend):
        _warn_unused_gpu(backend)
        return []
    return visible


@cache
def _can_use_gpu(backend: str) -> bool:
    """The test runs in another process, so that this one imports no backend and claims no GPU."""
    if backend not in GPU_PROBES:
        return False
    code = f"import {backend}; raise SystemExit(not ({GPU_PROBES[backend]}))"
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-P", "-c", code]
    return not subprocess.run(command, env=environment, capture_output=True, check=False).returncode


@cache
def _warn_unused_gpu(backend: str) -> None:
    remedy = 'For JAX with its CUDA libraries, install the extra `gpu`: pip install ".[gpu]"'
    if backend != "jax":
        remedy += ", and leave `--backend` and KERAS_BACKEND unset."
    if sys.platform == "win32" and backend != "torch":
        remedy = f"On Windows, {backend} reaches a GPU only inside WSL2: run nasdsl there."
    logger.warning(
        f"There is an NVIDIA GPU, but {backend} cannot use it, so training runs on the CPU. "
        + remedy
    )


def _visible_gpus() -> list[Gpu]:
    """The NVIDIA GPUs that `CUDA_VISIBLE_DEVICES` leaves visible."""
    if shutil.which("nvidia-smi") is None:
        return []
    table = _nvidia_smi(
        "--query-gpu=index,uuid,memory.free,memory.total,name", "--format=csv,noheader,nounits"
    )
    rows = [line.split(", ", 4) for line in table.splitlines()]
    # GPUs that share the machine's memory give no figure of their own.
    properties = {
        (index, uuid): (int(free) * 2**20, name, int(total) * 2**20)
        if free.isdigit()
        else (memory(), name, psutil.virtual_memory().total)
        for index, uuid, free, total, name in rows
    }
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows))
    if "MIG-" in visible:
        slices = re.findall(r"(MIG \S*?(\d+)gb).*UUID: (MIG-[^)]+)", _nvidia_smi("-L"))
        for name, gigabytes, uuid in slices:
            properties[uuid, uuid] = int(gigabytes) * 10**9, name, int(gigabytes) * 10**9
    gpus = []
    for gpu_id in map(str.strip, visible.split(",")):
        matches = [
            values
            for (index, uuid), values in properties.items()
            if gpu_id == index or (gpu_id and uuid.startswith(gpu_id))
        ]
        if not matches:
            break  # As CUDA does, which is why "-1" hides them all.
        gpus.append(Gpu(gpu_id, *matches[0]))
    return gpus


def _nvidia_smi(*options: str) -> str:
    answer = subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=False)
    return "" if answer.returncode else answer.stdout
