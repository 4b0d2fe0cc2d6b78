"""The JAX trainer as it runs on an accelerator, here on JAX's CPU device."""

import math
import re
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from training.networks import curve, diabetes, digits, going_on, layer, run_job, split_of, tokens
from training.test_like_keras import assert_matches_fit
from training.test_worker import assert_same_weights

import nasdsl
from nasdsl.ir.data import TableRow
from nasdsl.ir.device import Device
from nasdsl.ir.training import default_objective
from nasdsl.space import Space
from nasdsl.training import worker
from nasdsl.training.backends.jax import JaxTrainer
from nasdsl.training.job import Job
from nasdsl.training.program import prepare_job
from nasdsl.training.stacking import STACKABLE_LAYERS

pytestmark = pytest.mark.jax

GPU = Device("jax", 2**30, "GPU", gpu_id="0")
DEFAULTS = {"epochs": 3, "precision": "float32", "average": "false", "calibrate": "false"}


def create_sequences():
    return split_of(np.float32(digits().x[..., 0] / 16), digits().y, "multiclass", 10)


def create_table():
    x = np.float32(digits().x.reshape(-1, 64)[:, [20, 21, 28, 36, 43]] / 16)
    x[:, 2] = digits().y % 3
    split = split_of(x, digits("binary").y, "binary", 1)
    row = TableRow(ranks=2, ids=1, categories=3)
    return replace(split, signature=split.signature.model_copy(update={"row": row}))


def create_job(split, model, seed=7, stack_size=3, device=GPU, **settings):
    options = " ".join(f"{name}={value}" for name, value in (DEFAULTS | settings).items())
    spec = nasdsl.parse(f"model {{ {model} }}\ntrain {options}")
    candidate = Space(spec, split.signature).resolve({})
    objective = default_objective(split.signature.task)
    arguments = candidate.graph.trained, candidate.training, 0, seed, objective, (), 10**6, math.inf
    return Job(f"{model} {options} {seed}", *arguments, stack_size=stack_size, device=device)


# Each model has a placeholder for a value that differs between the trainings of its stack.
FAMILIES = {
    "dense": (digits, "dense {width} dropout={rate} l2=0.01; dense 9 activation=gelu", {}),
    "normalised dense": (
        digits,
        "dense {width} norm=batch bias=false activation=prelu l1=0.001; dropout {rate};"
        "dense 12 activation=none; activation leaky_relu slope=0.1",
        {"optimizer": "sgd", "momentum": 0.9},
    ),
    "unpadded dense": (
        diabetes,
        "noise 0.1; dense 7 activation=sigmoid; dense 6 norm=layer dropout={rate}",
        {"optimizer": "rmsprop"},
    ),
    "branches": (
        digits,
        "dense 8 name=a dropout={rate}; dense 8 name=b activation=tanh;"
        "identity from=[a, b] merge=add name=c; identity from=[a, c] merge=multiply name=d;"
        "identity from=[b, d] merge=concat",
        {},
    ),
    "table": (create_table, "encode bins=4 units=2; dense {width} activation=silu l1={rate}", {}),
    "text": (
        tokens,
        "embedding 4; dense {width} norm=batch bias=false; dense 5; globalpool",
        {"optimizer": "sgd"},
    ),
    "images": (
        digits,
        "conv 4 padding=same norm=batch bias=false; maxpool; dropout {rate} spatial=true;"
        "conv 6 padding=same;"
        "parallel { globalpool; globalpool mode=max; stack { avgpool; flatten } }",
        {"optimizer": "muon", "lr": 1e-3},
    ),
    "augmentation": (
        digits,
        "augment flip=true rotate=0.1 zoom=0.1 shift=0.1 contrast=0.1; conv 3 dropout={rate}",
        {"optimizer": "sgd"},
    ),
    "sequences": (
        create_sequences,
        "conv 4 padding=same; maxpool; dropout {rate} spatial=true; avgpool;"
        "parallel { globalpool; globalpool mode=max }",
        {},
    ),
}


def create_family(name, width=20, rate=0.25, **overrides):
    create_split, model, settings = FAMILIES[name]
    split, model = create_split(), model.replace("{width}", str(width)).replace("{rate}", str(rate))
    return create_job(split, model, **settings | overrides), split


@contextmanager
def count_compilations():
    durations = []

    def record_event(name, seconds, **_):
        if name == "/jax/core/compile/backend_compile_duration":
            durations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield durations
    jax.monitoring.unregister_event_duration_listener(record_event)


def test_the_families_cover_every_stackable_layer():
    graphs = [(job.graph, split) for job, split in map(create_family, FAMILIES)]
    nodes = [node for graph, split in graphs for node in graph.between(split.scaling).nodes]
    assert STACKABLE_LAYERS - {node.call.name for node in nodes} == set()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stacked_trial_a_lone_trial_and_fit_agree(family):
    job, split = create_family(family)
    other, _ = create_family(family, width=33, rate=0.1, seed=8, lr=0.02)
    split = replace(split, validation=np.arange(0))
    assert prepare_job(job, split).program == prepare_job(other, split).program

    _, stacked = worker.run_jobs([other, job], [split])
    lone = run_job(replace(job, stack_size=1), [split])

    assert_matches_fit(job, split, stacked, lone)


def test_a_score_does_not_depend_on_the_other_slots_even_if_they_diverge():
    split, settings = diabetes(), {"optimizer": "sgd", "average": "true", "precision": "bfloat16"}
    job = create_job(split, "dense 20 dropout=0.2", **settings)
    diverging = create_job(split, "dense 50 dropout=0.1", lr=1e9, **settings)
    short = create_job(split, "dense 90 dropout=0.4", seed=1, steps=9, **settings)
    alone = run_job(job, [split])

    paused = run_job(replace(job, seconds=0), [split])
    failed, ended, resumed = worker.run_jobs([diverging, short, going_on(job, paused)], [split])

    assert (failed.failure.kind, ended.finished, ended.progress) == ("diverged", True, 2)
    assert paused.progress == 1 / 7
    assert curve(resumed) == curve(alone)
    assert_same_weights(resumed, alone)


def test_folds_with_different_data_share_a_stack():
    first = digits("binary")
    scaling, weights = {"input": layer("Rescaling", 0.1)}, np.linspace(1, 2, len(first.y))
    first = replace(first, weights=np.float32(weights))
    second = replace(first, x=16 - first.x, train=first.train[40:], scaling=scaling)
    second = replace(second, validation=first.test)
    job = create_job(first, "dense 8 l2=0.1", class_weight="balanced", calibrate="true")
    job = replace(job, metrics=("val_penalised_loss",))
    jobs = [job, replace(job, key="second", split=1)]
    worker._stacks.clear()

    stacked = worker.run_jobs(jobs, [first, second])

    assert len(worker._stacks) == 1
    for job, outcome in zip(jobs, stacked, strict=True):
        cpu_job = replace(job, stack_size=1, device=Device("jax", 0))
        expected = curve(run_job(cpu_job, [first, second]))
        assert curve(outcome) == [pytest.approx(metrics, rel=1e-5) for metrics in expected]
        assert expected[-1]["val_penalised_loss"] > expected[-1]["val_loss"]


def test_new_widths_rates_and_lengths_compile_nothing():
    def run_batch(offset):
        models = [f"dense {30 + offset + i} dropout={0.1 * i} l2={offset + i}e-4" for i in (1, 2)]
        settings = {"lr": 0.001 * offset, "weight_decay": offset, "epochs": offset + 1}
        jobs = [create_job(digits(), model, offset, average="true", **settings) for model in models]
        return worker.run_jobs(jobs, [digits()])

    with count_compilations() as first:
        run_batch(1)
    with count_compilations() as later:
        outcomes = run_batch(2) + run_batch(3)
    assert [outcome.progress for outcome in outcomes] == [3, 3, 4, 4]
    assert (len(first) >= 2, len(later)) == (True, 0)


def test_compilation_is_over_before_the_first_epoch_is_timed():
    job = create_job(digits(), "dense 5; dense 6; dense 7")
    prepared = prepare_job(job, digits())
    trainer = JaxTrainer(prepared.program, prepared)
    trainer.load_jobs([prepared], [None])
    with count_compilations() as compilations:
        trainer.train_segments([digits().train], [0.0])
        trainer.predict([digits().validation], lambda: None)
    assert compilations == []


@pytest.mark.parametrize("stack_size", [1, 3])
def test_a_call_has_many_steps_and_no_host_synchronisation(stack_size):
    job, split = create_family("images", average="true", batch=4, stack_size=stack_size)
    prepared = prepare_job(job, split)
    trainer = JaxTrainer(prepared.program, prepared)
    trainer.load_jobs([prepared], [None])
    donated = trainer._state.weights[0]
    train_steps = trainer._train_steps = mock.Mock(wraps=trainer._train_steps)

    with (
        jax.transfer_guard("disallow"),
        mock.patch("jax.device_get", wraps=jax.device_get) as device_get,
    ):
        trainer.train_segments([split.train], [0.0])

    assert (train_steps.call_count, device_get.call_count) == (math.ceil(51 / 16), 1)
    assert donated.is_deleted()
    text = train_steps._mock_wraps.lower(trainer._state, *train_steps.call_args.args[1:]).as_text()
    assert not any(name in text for name in ("stablehlo.case", "stablehlo.if", "callback"))


def test_on_a_cpu_convolutions_have_the_layout_of_the_fast_kernels():
    job = create_job(digits(), "conv 4; conv 4", stack_size=1, device=Device("jax", 0))
    prepared = prepare_job(job, digits())
    trainer = JaxTrainer(prepared.program, prepared)
    trainer.load_jobs([prepared], [None])
    batches, _ = trainer._gather_batches([], (trainer.steps_per_call, 32))
    lowered = trainer._train_steps.lower(trainer._state, trainer._hyperparameters, batches)
    assert set(re.findall(r"dim_labels=([\w>-]+)", lowered.compile().as_text())) == {
        "b01f_01io->b01f"
    }


@pytest.mark.parametrize("is_windowed", [False, True])
def test_inputs_are_uploaded_once_or_streamed_if_they_do_not_fit(is_windowed):
    x = np.random.default_rng(0).random((404, 300) if is_windowed else (400, 5, 300), np.float32)
    split = split_of(
        np.empty((400, 5, 300)), np.float32(x.reshape(len(x), -1)[:400, :1]), "regression", 1
    )
    split = replace(split, x=x, window=5 if is_windowed else None)

    def run_and_count_uploads(memory):
        job = create_job(split, "flatten", stack_size=2, device=replace(GPU, memory_bytes=memory))
        with mock.patch("jax.device_put", wraps=jax.device_put) as device_put:
            outcome = run_job(job, [split])
        leaves = jax.tree.leaves([call.args[0] for call in device_put.call_args_list])
        return outcome, sum(array.nbytes for array in leaves)

    streamed, streamed_bytes = run_and_count_uploads(memory=x.nbytes)
    resident, first_bytes = run_and_count_uploads(memory=2**30)
    _, later_bytes = run_and_count_uploads(memory=2**30)

    assert curve(resident) == curve(streamed) != []
    assert first_bytes - later_bytes == x.nbytes
    assert later_bytes < streamed_bytes / 50


def test_a_stack_that_runs_out_of_memory_is_halved():
    jobs = [create_job(digits(), "dense 11", seed, stack_size=4, batch=33) for seed in range(3)]
    expected = worker.run_jobs(jobs, [digits()])
    stack_sizes, train = [], JaxTrainer.train_segments

    def train_within_memory(trainer, *arguments):
        stack_sizes.append(trainer.program.stack_size)
        if trainer.program.stack_size > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return train(trainer, *arguments)

    with mock.patch.object(JaxTrainer, "train_segments", train_within_memory):
        outcomes = worker.run_jobs(jobs, [digits()]) + worker.run_jobs(jobs, [digits()])

    assert stack_sizes.count(4) == 1
    for outcome, reference in zip(outcomes, 2 * expected, strict=True):
        assert curve(outcome) == [pytest.approx(metrics, rel=1e-5) for metrics in curve(reference)]


def test_a_corrupt_checkpoint_fails_only_its_own_job():
    job = create_job(digits(), "dense 11", stack_size=2, batch=33)
    corrupt, intact = worker.run_jobs([replace(job, checkpoint=b"\0"), job], [digits()])
    assert (corrupt.failure.kind, intact.failure, intact.finished) == ("error", None, True)
