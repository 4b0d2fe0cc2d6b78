"""What runs inside a worker process."""

import gc
import os
import platform
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import loky.process_executor
import psutil

from nasdsl.cache import get_cache_directory
from nasdsl.emit.keras_defaults import SHARING_A_GPU
from nasdsl.executors.sharing import Shared
from nasdsl.ir.device import Device
from nasdsl.training.job import ConversionJob, Errand, ExportJob, InferenceJob, JobStack, TimingJob

UNUSED_MODULES = {
    "tensorflow": ("matplotlib", "pandas", "scipy", "sklearn", "jax"),
    "jax": ("matplotlib", "pandas", "sklearn"),
    "torch": ("matplotlib", "pandas"),
}
"""By backend. Keras imports these if it finds them, which takes as long as the backend itself."""
MAX_COMPILATION_CACHE_BYTES = 2**28
GPU_XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
"""Autotuning takes longer than most trials, and selects kernels that differ between runs."""

_open = lru_cache(maxsize=1)(Shared.open)


def create_environment(device: Device, thread_count: int, shared_core_count: int) -> dict[str, str]:
    pools = ("TF_NUM_INTRAOP", "OMP_NUM", "MKL_NUM", "OPENBLAS_NUM")
    settings = {f"{pool}_THREADS": str(thread_count) for pool in pools}
    settings |= {"TF_NUM_INTEROP_THREADS": str(shared_core_count), "TF_CPP_MIN_LOG_LEVEL": "2"}
    settings["KERAS_BACKEND"] = device.backend  # This overrides `keras.json`.
    # Dask's nanny has malloc return memory at once, and so every tensor is paged in afresh.
    settings |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
    if device.gpu_id is not None:
        settings |= SHARING_A_GPU | {"CUDA_VISIBLE_DEVICES": device.gpu_id}

    defaults = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves it off without AVX-512, and convolutions take twice as long.
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if device.backend == "jax":
        defaults |= {
            "JAX_COMPILATION_CACHE_DIR": str(get_cache_directory() / "jax"),
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(MAX_COMPILATION_CACHE_BYTES),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
        }
        if device.gpu_id is None:
            defaults |= {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": str(thread_count)}
        else:
            defaults["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{device.memory_fraction:.3f}"
            # With explicit platforms, a CUDA failure is an error and not a fallback to the CPU.
            platforms = (os.environ.get("JAX_PLATFORMS") or "cuda").split(",")
            settings["JAX_PLATFORMS"] = ",".join(dict.fromkeys([*platforms, "cpu"]))
            # The user's own flags come last, and so take precedence.
            settings["XLA_FLAGS"] = f"{GPU_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    return settings | {name: os.environ.get(name, value) for name, value in defaults.items()}


def settle(parent: int, log: Path) -> None:
    """Make the process quiet, deaf to Ctrl-C, and unable to outlive its parent.

    `log` is in the executor's temporary folder, which is removed if the parent is killed.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A user's `random.py` or `keras.py` must not hide the real one, but callbacks may need it.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path.cwd())
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=_follow, args=(parent, log.parent), daemon=True).start()
    with suppress(OSError):
        # When memory runs out, Linux should kill a worker rather than the search.
        Path("/proc/self/oom_score_adj").write_text("1000")
    # loky would take mapped data for a leak, and restart the process over and over.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")


def _follow(parent: int, folder: Path) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def warm_up() -> None:
    """Import Keras, in half the usual time."""
    unused = UNUSED_MODULES.get(os.environ["KERAS_BACKEND"], ())
    hidden = [name for name in unused if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        import_module("nasdsl.training.worker")
    finally:
        for name in hidden:
            del sys.modules[name]
        # The collector would walk through TensorFlow's million objects again and again.
        gc.freeze()
        gc.enable()


def work(job: JobStack | InferenceJob, shared: Shared, log: Path) -> tuple[Any, int]:
    """The result, and the bytes that the process then holds besides mapped files.

    The log's time of last change is the worker's heartbeat.
    """
    from nasdsl.training import worker
    from nasdsl.training.backends import get_backend_module

    result: Any
    if isinstance(job, JobStack):
        result = worker.run_jobs(job.jobs, _open(shared), log.touch)
        if any(outcome.has_compiled for outcome in result):
            gc.collect()  # Evicted models are reference cycles, which retain their tensors.
    else:
        with get_backend_module().create_host_scope():
            result = _run_inference_job(job, shared, log)
    memory = psutil.Process().memory_info()
    return result, memory.rss - getattr(memory, "shared", 0)


def _run_inference_job(job: InferenceJob, shared: Shared, log: Path) -> Any:
    from nasdsl.training import worker

    match job:
        case Errand(function, arguments):
            return getattr(import_module("nasdsl.training.features"), function)(*arguments)
        case ExportJob():
            return worker.export(job, _open(shared), log.touch)
        case ConversionJob():
            return worker.convert(job, _open(shared), log.touch)
        case TimingJob():
            return worker.latency(job, _open(shared))
