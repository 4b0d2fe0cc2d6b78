"""Searches on accelerators: with simulated workers, and with real JAX workers on a stand-in GPU."""

import io
import os
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest
from runs.searches import assert_same_answers, search
from runs.simulated import Killed, Listener, Workers, die, run_search, stop_after, story
from sklearn.datasets import load_wine

import nasdsl
from harness.soak import soak
from nasdsl.executors import hardware
from nasdsl.executors.base import Executor
from nasdsl.ir.device import Device
from nasdsl.report.page import render_page
from nasdsl.report.summary import summary
from nasdsl.scaffold.starter import starter_spec
from nasdsl.training.job import Failure, Job, Outcome

SPEC = """
data digits
model { dense units=8:128:8 dropout=0.1:0.5:0.1 }
train lr=1e-3|3e-3|1e-2 epochs=9
"""


class GpuWorkers(Workers):
    device = Device("jax", 2**33, "H100", gpu_id="0")

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.stacks = []

    def submit(self, worker, *jobs):
        self.stacks.append(jobs)
        super().submit(worker, *jobs)


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    """The workers run the accelerator's code on the CPU."""
    gpus = [hardware.Gpu(gpu_id, 2**34, "T4", 2**34) for gpu_id in ("GPU-aa11", "GPU-bb22")]
    monkeypatch.setattr(hardware, "_visible_gpus", lambda: gpus)
    monkeypatch.setattr(hardware, "_can_use_gpu", lambda backend: backend == "jax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NASDSL_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize(
    "strategy", ["auto", "random", "grid", "bayesian", "hyperband", "evolution"]
)
def test_every_strategy_fills_stacks_of_a_fixed_size(strategy):
    workers, listener = GpuWorkers(2), Listener()
    run = run_search(SPEC, executor=workers, listener=listener, strategy=strategy, trials=48)

    assert len(run.trials) == 48 and run.best.status == "complete"
    assert "Training with jax on H100, in 2 workers." in listener
    [size] = {job.stack_size for jobs in workers.stacks for job in jobs}
    assert size == max(map(len, workers.stacks)) == (32 if strategy in ("random", "grid") else 12)
    assert len(workers.stacks) <= workers.jobs / 4
    assert strategy == "hyperband" or {trial.epochs for trial in run.trials} == {9}


@pytest.mark.usefixtures("simulated")
def test_a_seed_fixes_a_batched_search_whatever_the_workers_and_after_a_kill():
    def run_batches(name, worker_count, **options):
        return run_search(SPEC, executor=GpuWorkers(worker_count), trials=40, out=name, **options)

    expected = story(run_batches("one", 1))
    with pytest.raises(Killed):
        run_batches("killed", 2, listener=stop_after(3, die))
    assert story(run_batches("three", 3)) == expected
    assert story(run_batches("killed", 2)) == expected


@pytest.mark.usefixtures("simulated")
def test_candidates_that_share_no_structure_stack_only_their_repeats():
    spec = "data digits\nmodel { conv[1..3] units=8:64:4 padding=same }\nsearch repeats=2"
    workers = GpuWorkers(2)
    run_search(spec, executor=workers, strategy="random", epochs=2)
    assert [(len(jobs), jobs[0].stack_size) for jobs in workers.stacks] == [(2, 2)] * 8


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("epoch_seconds", [0.002, 1.0])
def test_a_time_budget_ends_with_a_complete_winner_with_or_without_a_race(epoch_seconds):
    workers = GpuWorkers(3)
    workers._epoch_seconds = epoch_seconds
    spec = SPEC.replace("epochs=9", "epochs=30 batch=2")
    run = run_search(spec, executor=workers, trials=None, time=4.0)
    assert run.best.status == "complete" and run.exports["best"].trial == run.best.id
    assert render_page(run) and summary(run)


@pytest.mark.usefixtures("simulated")
def test_many_divergences_in_one_stack_do_not_end_the_search():
    def diverge(number, job):
        is_diverging = isinstance(job, Job) and number <= 24
        return Outcome(failure=Failure("diverged", "loss became nan")) if is_diverging else None

    run = run_search(SPEC, executor=GpuWorkers(fault=diverge), strategy="random", trials=40)
    assert Counter(trial.status for trial in run.trials) == {"failed": 24, "complete": 16}


@pytest.mark.usefixtures("two_gpus")
def test_a_table_ensemble_trains_in_stacks_on_both_gpus_and_exports(monkeypatch, tmp_path):
    stacks, submit = [], Executor.submit
    monkeypatch.setattr(
        Executor, "submit", lambda *arguments: stacks.append(arguments[1:]) or submit(*arguments)
    )
    table = load_wine(as_frame=True).frame
    table.to_csv("wine.csv", index=False)
    model = "encode bins=4 units=2; dense units=16|24|40 l1=1e-4|1e-3"
    settings = "train lr=0.01 epochs=6\nsearch strategy=grid folds=3 ensemble=6"
    run = search(f'data "wine.csv" target=target\nmodel {{ {model} }}\n{settings}', workers=2)

    assert run.setup.backend == "jax" and run.best.score > 0.9
    assert sum(len(jobs) for _, *jobs in stacks) >= 18 and len(stacks[0]) > 1 + 3
    assert list((tmp_path / "cache" / "jax").glob("*train_steps*"))
    [export] = run.export(formats=["onnx", "tflite"]).values()
    assert {"model.onnx", "model.tflite", "model.keras"} <= set(export.files)
    requirements = (run.path / "best" / "requirements.txt").read_text()
    assert {"jax", "scipy"} <= set(requirements.replace("==", " ").split())
    assert "tensorflow" not in requirements

    # The script must select its own backend.
    environment = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
    code = "import model, keras; assert keras.backend.backend() == 'jax'"
    subprocess.run([sys.executable, "-c", code], cwd=run.path / "best", env=environment, check=True)
    command = [sys.executable, run.path / "best" / "model.py", "predict", "wine.csv"]
    answers = pd.read_csv(io.BytesIO(subprocess.check_output(command, env=environment)))
    assert_same_answers(run.predict(table), answers)


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("units", "expected"), [("8|16", [8]), ("8|12000", [8, 6])])
def test_large_candidates_get_fewer_workers_on_each_gpu(monkeypatch, units, expected):
    worker_counts = []

    def open_workers(worker_count, *_, backend):
        worker_counts.append(worker_count)
        workers = Workers(worker_count)
        devices = hardware.assign_devices(worker_count, backend, 0)
        workers.get_devices = lambda: dict(zip(workers._names, devices, strict=True))
        return workers

    monkeypatch.setattr("nasdsl.searching.driver.LocalExecutor", open_workers)
    monkeypatch.setattr(hardware, "cpus", lambda: 16)
    monkeypatch.setattr(hardware, "memory", lambda: 2**36)
    spec = nasdsl.parse(f"data digits\nmodel {{ let width = {units}; dense[2] width }}")
    run = nasdsl.search(spec, epochs=1, verbose=False, reports=False)
    assert (worker_counts, len(run.trials)) == (expected, 2)


@pytest.mark.usefixtures("two_gpus")
def test_the_image_starter_is_wider_and_augmented_on_a_gpu(monkeypatch, fashion, tmp_path):
    gpu_spec = starter_spec(str(fashion), None, tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    cpu_spec = starter_spec(str(fashion), None, tmp_path)
    assert "width = 32:128:32" in gpu_spec and "augment" in gpu_spec
    assert "width = 16:64:8" in cpu_spec and "augment" not in cpu_spec
    assert nasdsl.parse(gpu_spec).search.time < nasdsl.parse(cpu_spec).search.time


def test_a_search_on_jax_survives_kills(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert soak(tmp_path, kills=2).setup.backend == "jax"
