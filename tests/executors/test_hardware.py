import os
from types import SimpleNamespace

import pytest

from nasdsl.errors import UsageError
from nasdsl.executors import hardware
from nasdsl.executors.worker import create_environment
from nasdsl.ir.device import Device

GIB = 2**30
CPU_DEVICE = Device("tensorflow", GIB)
NVIDIA_SMI = """#!/bin/sh
case "$1" in
-L) printf 'GPU 0: A100 (UUID: GPU-aa11)\\n  MIG 1g.5gb   Device  0: (UUID: MIG-cc33)\\n' ;;
*memory.free*) printf '0, GPU-aa11, 16384, 32768, A100\\n1, GPU-bb22, 8192, 8192, T4\\n' ;;
*) printf '0, GPU-aa11, 40960, A100\\n1, GPU-bb22, 40960, A100\\n' ;;
esac
"""


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(NVIDIA_SMI)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def two_gpus(two_cards, monkeypatch):
    monkeypatch.setattr(hardware, "_can_use_gpu", lambda backend: True)


@pytest.mark.parametrize(
    ("jobs", "requested", "gpus", "memory", "expected"),
    [
        (30, None, 0, 64, (8, 1)),
        (2, None, 0, 64, (2, 4)),
        (30, None, 0, 4, (4, 2)),
        (30, None, 0, 0, (1, 8)),
        (30, 12, 0, 4, (12, 1)),
        (1, 4, 0, 64, (1, 8)),
        (30, None, 2, 64, (2, 4)),
    ],
)
def test_plan_on_eight_cores(monkeypatch, jobs, requested, gpus, memory, expected):
    monkeypatch.setattr(hardware.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(hardware, "memory", lambda: memory * GIB)
    monkeypatch.setattr(
        hardware, "list_gpus", lambda backend: [hardware.Gpu("0", GIB, "T4", GIB)] * gpus
    )
    assert hardware.plan(jobs, requested) == expected


def test_the_tightest_cgroup_limits_memory(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    assert hardware.memory() == 1000


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("1", ["1"]), ("1, 0", ["1", "0"]), ("GPU-bb", ["GPU-bb"]), ("", []), ("-1", [])],
)
def test_only_visible_gpus_count(two_gpus, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.id for gpu in hardware.list_gpus("jax")] == expected


def test_each_worker_is_pinned_to_a_gpu(two_gpus):
    devices = hardware.assign_devices(3, "tensorflow", GIB)
    environments = [create_environment(device, 1, 1) for device in devices]
    assert [settings["CUDA_VISIBLE_DEVICES"] for settings in environments] == ["0", "1", "0"]
    assert all(settings["TF_FORCE_GPU_ALLOW_GROWTH"] == "true" for settings in environments)
    assert [device.memory_bytes for device in devices] == [7.25 * GIB] * 3
    assert hardware.count_devices(devices) == 2
    expected = "Training with tensorflow on A100 and T4, in 3 workers."
    assert hardware.describe_devices(devices) == expected


@pytest.mark.parametrize(("visible", "expected"), [("0", (4, 2)), ("1", (2, 4)), ("0,1", (4, 2))])
def test_jax_has_as_many_workers_on_a_gpu_as_its_memory_allows(
    two_gpus, monkeypatch, visible, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.plan(30, backend="jax", cores=8, free_memory=64 * GIB) == expected


@pytest.mark.parametrize(
    ("requested", "variable", "visible", "expected"),
    [
        ("auto", None, "0", "jax"),
        ("auto", None, "", "tensorflow"),
        ("auto", "tensorflow", "0", "tensorflow"),
        ("auto", "jax", "", "jax"),
        ("tensorflow", "jax", "0", "tensorflow"),
    ],
)
def test_the_backend_is_the_flag_then_the_variable_then_jax_on_a_gpu(
    two_gpus, monkeypatch, requested, variable, visible, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("KERAS_BACKEND", variable or "")
    assert hardware.resolve_backend(requested) == expected


def test_an_unknown_or_missing_backend_is_named(monkeypatch):
    with pytest.raises(UsageError, match="`backend` takes auto, tensorflow, jax, torch, not 'mlx'"):
        hardware.resolve_backend("mlx")
    with (
        monkeypatch.context() as patch,
        pytest.raises(UsageError, match="KERAS_BACKEND is 'numpy'"),
    ):
        patch.setenv("KERAS_BACKEND", "numpy")
        hardware.resolve_backend()
    monkeypatch.setattr(hardware, "find_spec", lambda name: name == "jax")
    assert hardware.resolve_backend() == "jax"
    with pytest.raises(UsageError, match="`torch` is not installed"):
        hardware.resolve_backend("torch")


def test_a_card_that_the_backend_cannot_use_leaves_a_worker_a_core(two_cards, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aa11")  # No real machine has it.
    hardware._can_use_gpu.cache_clear()
    hardware._warn_unused_gpu.cache_clear()
    assert [hardware.plan(30, cores=8, free_memory=64 * GIB) for _ in range(2)] == [(8, 1)] * 2
    hardware._can_use_gpu.cache_clear()
    assert caplog.text.count('pip install ".[gpu]"') == 1


def test_a_card_that_the_backend_can_use_gets_the_workers(two_cards, monkeypatch):
    monkeypatch.setitem(hardware.GPU_PROBES, "math", "math.pi > 3")
    assert [gpu.name for gpu in hardware.list_gpus("math")] == ["A100", "T4"]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_workers_are_told_their_backend_whatever_keras_json_says(backend):
    assert create_environment(Device(backend, GIB), 1, 1)["KERAS_BACKEND"] == backend


def test_a_slice_of_a_card_has_only_its_own_memory(two_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-cc33")
    assert hardware.list_gpus("jax") == [
        hardware.Gpu("MIG-cc33", 5 * 10**9, "MIG 1g.5gb", 5 * 10**9)
    ]


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "4:cpu,cpuacct:/job/step",
            {"cpu/job/cpu.cfs_quota_us": "300", "cpu/job/cpu.cfs_period_us": "100"}
            | {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"},
        ),
    ],
)
def test_the_tightest_cgroup_limits_the_cores(own, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(hardware.loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "OWN_CGROUPS", tmp_path / "own")
    assert hardware.plan(30, free_memory=64 * GIB) == (3, 1)


def test_on_windows_the_way_to_a_gpu_is_wsl(monkeypatch, caplog):
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform="win32"))
    hardware._warn_unused_gpu.__wrapped__("tensorflow")
    assert "WSL2" in caplog.text and "[gpu]" not in caplog.text


def test_onednn_is_on_unless_the_user_turns_it_off(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    assert create_environment(CPU_DEVICE, 1, 1)["TF_ENABLE_ONEDNN_OPTS"] == "1"
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert create_environment(CPU_DEVICE, 1, 1)["TF_ENABLE_ONEDNN_OPTS"] == "0"


@pytest.mark.parametrize("platforms", ["", "cuda"])
def test_a_jax_worker_must_use_its_gpu_and_its_part_of_the_memory(two_gpus, monkeypatch, platforms):
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    settings = create_environment(hardware.assign_devices(4, "jax", GIB)[0], 1, 1)
    assert settings["JAX_PLATFORMS"] == "cuda,cpu"
    assert float(settings["XLA_PYTHON_CLIENT_MEM_FRACTION"]) == pytest.approx(7.25 / 32, abs=1e-3)
