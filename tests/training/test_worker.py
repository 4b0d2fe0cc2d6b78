import random
from dataclasses import replace
from unittest import mock

import cloudpickle
import keras
import numpy as np
import pytest
from training.networks import (
    HIDDEN,
    ON_COMPILED_BACKENDS,
    curve,
    diabetes,
    digits,
    export_job,
    going_on,
    job_for,
    layer,
    run_job,
    split_of,
    tokens,
)

from nasdsl.ir.device import CPU
from nasdsl.ir.graph import call
from nasdsl.ir.training import Objective
from nasdsl.training import worker
from nasdsl.training.checkpoint import Checkpoint

RANDOM = (
    layer("RandomFlip"),
    layer("GaussianNoise", 0.1),
    layer("Conv2D", 4, 3),
    layer("BatchNormalization"),
    *HIDDEN,
)


def run(job, split=None):
    outcome = run_job(job, [split or digits()])
    assert outcome.failure is None
    return outcome


def assert_same_weights(first, second):
    weights = [Checkpoint.from_bytes(each.checkpoint).best_weights for each in (first, second)]
    for one, other in zip(*weights, strict=True):
        np.testing.assert_array_equal(one, other)


@ON_COMPILED_BACKENDS
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_however_a_training_is_cut_it_ends_the_same(precision, backend):
    job = job_for(digits(), RANDOM, schedule="cosine", lr=0.01, precision=precision)
    whole = run(job)
    choose, workers = random.Random(0), ({}, {})
    pieces = [run(replace(job, seconds=0))]
    while not pieces[-1].finished:
        last = pieces[-1]
        cut = {"until": int(last.progress) + 1} if len(pieces) % 9 == 0 else {"seconds": 0}
        # Each cache stands for another worker, whose model is missing or out of date.
        with mock.patch.object(worker, "_stacks", choose.choice(workers)):
            pieces.append(run(going_on(job, last, **cut)))

    assert pieces[0].progress == 1 / 7
    assert [len(stacks) for stacks in workers] == [1, 1]
    assert curve(*pieces) == curve(whole)
    assert_same_weights(pieces[-1], whole)


def test_a_key_used_again_for_another_training_gets_a_new_model():
    job = replace(job_for(digits()), until=1)
    first, again = run(job), run(job)
    assert curve(first) == curve(again)
    assert run(going_on(job, again, until=2)).setup_seconds == 0
    assert run(going_on(job, again, seed=8, until=2)).setup_seconds > 0


@pytest.mark.parametrize(
    ("split", "layers", "precision"),
    [
        (digits(), RANDOM, "float32"),
        (digits(), RANDOM, "bfloat16"),
        (diabetes(), HIDDEN, "float32"),
        (tokens(), (layer("Embedding", 18, 4), layer("GRU", 4, dropout=0.3)), "float32"),
    ],
)
def test_folds_and_repeats_share_a_trace_and_end_as_on_their_own(split, layers, precision):
    other = replace(split, train=split.train[::-1][:-2], validation=split.test)
    if scale := split.target_scales.get("none"):
        other = replace(other, target_scales={"none": scale.model_copy(update={"mean": (100.0,)})})
    job = job_for(split, layers, precision=precision, schedule="cosine")
    twin = replace(job, key="twin", seed=8)
    alone = run(twin, other)
    worker._stacks.clear()

    paused = run(replace(job, until=1), split)
    [stack] = worker._stacks.values()
    begun = run(replace(twin, until=1), other)
    run(going_on(job, paused), split)
    ended = run(going_on(twin, begun), other)

    assert list(worker._stacks.values()) == [stack]
    assert curve(begun, ended) == curve(alone)
    assert_same_weights(ended, alone)


def test_few_models_stay_warm(monkeypatch):
    monkeypatch.setattr(worker, "MAX_CACHED_PROGRAMS", 2)
    jobs = [replace(job_for(digits(), batch=batch), until=1) for batch in (30, 40, 50)]
    outcomes = [run(job) for job in jobs]
    assert run(going_on(jobs[1], outcomes[1], until=2)).setup_seconds == 0
    assert run(going_on(jobs[0], outcomes[0], until=2)).setup_seconds > 0


def test_the_monitor_stops_and_the_objective_picks_the_weights():
    job = job_for(digits(), epochs=30, patience=3, min_delta=10.0, monitor="val_loss", lr=0.01)
    # The worst epoch is the first, so it is told apart from the last.
    job = replace(job, objective=Objective(metric="val_accuracy", maximize=False))
    paused = run(replace(job, until=2))
    rest = run(going_on(job, paused, key="elsewhere"))

    assert (paused.finished, rest.finished, rest.progress) == (False, True, 4)
    first = curve(paused)[0]
    assert first["val_accuracy"] < curve(rest)[-1]["val_accuracy"]
    for outcome in (paused, rest):
        scores = worker.export(export_job(job, outcome), [digits()]).scores
        assert scores == {name: first[name] for name in ("val_loss", "val_accuracy")}
    assert len(rest.checkpoint) < len(paused.checkpoint) / 2


def test_the_loss_breaks_ties_so_a_coarse_accuracy_does_not_stop_a_training():
    split = replace(digits(), validation=digits().train[:1])
    job = job_for(split, HIDDEN[:1], epochs=12, patience=3, lr=0.01)
    outcome = run(job, split)
    assert [metrics["val_accuracy"] for metrics in curve(outcome)[4:]] == [1.0] * 8
    scores = worker.export(export_job(job, outcome), [split]).scores
    assert scores["val_loss"] == min(metrics["val_loss"] for metrics in curve(outcome))


def test_without_validation_rows_every_epoch_runs():
    split = replace(digits(), validation=np.arange(0))
    job = job_for(split, patience=1)
    outcome = run(job, split)
    assert [set(metrics) for metrics in curve(outcome)] == [{"loss"}] * 3
    scores = worker.export(export_job(job, outcome, score_test=True), [split]).scores
    assert set(scores) == {"test_loss", "test_accuracy"}


def test_windows_are_fed_in_small_chunks(monkeypatch):
    series = np.float32(np.sin(np.arange(405) / 5))[:, None]
    windows = np.stack([series[start : start + 5] for start in range(400)])
    spelled_out = split_of(windows, series[5:], "regression", 1)
    expected = run(job_for(spelled_out), spelled_out)
    monkeypatch.setattr("nasdsl.ir.device.CPU", replace(CPU, chunk_bytes=1))
    windowed = replace(spelled_out, x=series, window=5)
    assert curve(run(job_for(windowed), windowed)) == curve(expected)


def test_callbacks_keep_their_state_from_worker_to_worker():
    class Stop(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.rates = []

        def on_epoch_end(self, epoch, logs=None):
            self.rates.append(round(float(self.model.optimizer.learning_rate), 6))
            self.model.stop_training = self.rates == [0.01, 0.01, 0.005, 0.005]

    slow_down = keras.callbacks.ReduceLROnPlateau("val_f1", factor=0.5, patience=2, min_delta=1)
    job = replace(
        job_for(digits(), epochs=9, lr=0.01), callbacks=cloudpickle.dumps([slow_down, Stop()])
    )
    whole = run(job)
    pieces = [run(replace(job, until=2))]
    pieces.append(run(going_on(job, pieces[-1], key="second", seconds=0)))
    pieces.append(run(going_on(job, pieces[-1], key="third")))
    assert (whole.finished, whole.progress) == (True, 4)
    assert curve(*pieces) == curve(whole)


def test_a_training_that_moves_stops_and_logs_as_one_that_stays(tmp_path):
    def job_logging_to(name):
        stop = keras.callbacks.EarlyStopping(min_delta=0.3, patience=2)
        callbacks = cloudpickle.dumps([stop, keras.callbacks.CSVLogger(tmp_path / name)])
        return replace(job_for(digits(), epochs=20, lr=0.01), callbacks=callbacks)

    whole, job = run(job_logging_to("stays")), job_logging_to("moves")
    outcome = run(replace(job, until=1))
    while not outcome.finished:
        until = int(outcome.progress) + 1
        outcome = run(going_on(job, outcome, key="ab"[until % 2], until=until))
    assert outcome.progress == whole.progress < 20
    assert (tmp_path / "moves").read_text() == (tmp_path / "stays").read_text()


def test_early_stopping_knows_which_way_accuracy_goes():
    stop = keras.callbacks.EarlyStopping("val_accuracy", patience=1)
    job = replace(job_for(digits(), lr=0.01), callbacks=cloudpickle.dumps([stop]))
    assert run(job).progress == 3


GREEDY = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: np.empty(2**56))


@pytest.mark.parametrize(
    ("job", "kind", "reason"),
    [
        (job_for(diabetes(), optimizer="sgd", lr=1e9), "diverged", "in epoch 1"),
        (job_for(diabetes(), [layer("Conv2D", 4, 3)]), "error", "ValueError"),
        (replace(job_for(diabetes()), callbacks=cloudpickle.dumps([GREEDY])), "memory", "allocate"),
    ],
)
def test_a_training_that_goes_wrong_is_a_failure(job, kind, reason):
    outcome = run_job(job, [diabetes()])
    assert (outcome.failure.kind, outcome.checkpoint) == (kind, None)
    assert reason in outcome.failure.reason


@pytest.mark.parametrize(("steps", "epochs"), [(3, 1), (7, 1), (10, 2), (99, 3)])
def test_a_budget_in_steps_ends_a_training_and_its_schedule(steps, epochs):
    job = job_for(digits(), steps=steps, schedule="linear")
    pieces = [run(replace(job, seconds=0))]
    while not pieces[-1].finished:
        pieces.append(run(going_on(job, pieces[-1], seconds=0)))

    assert len(pieces) == min(steps, 21)
    assert pieces[-1].progress == len(curve(*pieces)) == epochs
    assert float(next(reversed(worker._stacks.values())).trainer.optimizer.learning_rate) == 0
    assert curve(*pieces) == curve(run(job))
    assert 1.5 < curve(*pieces)[-1]["loss"] < 2.6


def test_a_checkpoint_holds_the_validation_predictions_of_its_best_epoch():
    split = digits()
    job = replace(job_for(split), objective=Objective(metric="val_accuracy", maximize=False))
    paused = run(replace(job, until=2))
    ended = run(going_on(job, paused, key="elsewhere"))

    [predicted] = Checkpoint.from_bytes(ended.checkpoint).predictions
    accuracies = [metrics["val_accuracy"] for metrics in curve(paused, ended)]
    assert np.mean(predicted.argmax(1) == split.y[split.validation]) == min(accuracies)
    assert min(accuracies) < accuracies[-1]


@ON_COMPILED_BACKENDS
@pytest.mark.parametrize(
    ("schedule", "precision"),
    [
        ("constant", "bfloat16"),
        ("flat_cosine", "auto"),
        ("linear", "auto"),
        ("exponential", "auto"),
    ],
)
def test_hyperparameter_values_share_one_program_and_all_take_effect(schedule, precision, backend):
    def create_job(scale):
        penalty = call("regularizers.L1L2", l1=1e-4 * scale, l2=1e-3 * scale)
        layers = (
            layer("SpatialDropout2D", 0.02 * scale),
            layer("Flatten"),
            layer("Dense", 8, kernel_regularizer=penalty),
            layer("BatchNormalization", momentum=1 - 0.1 * scale),
            layer("Dropout", 0.1 * scale),
        )
        weights = tuple(1.0 + scale * (index % 2) for index in range(10))
        settings = {"lr": 0.01 * scale, "weight_decay": 0.1 * scale, "epochs": scale}
        settings["precision"] = precision
        return job_for(
            digits(), layers, schedule=schedule, class_weight=weights, calibrate=True, **settings
        )

    worker._stacks.clear()
    expected = run(create_job(3))
    worker._stacks.clear()
    run(create_job(2))
    actual = run(create_job(3))

    assert len(worker._stacks) == 1
    assert curve(actual) == curve(expected)
    assert_same_weights(actual, expected)


def test_a_diverged_training_leaves_its_trainer_usable():
    diverging, stable = (
        job_for(diabetes(), optimizer="sgd", lr=rate, average=True) for rate in (1e9, 0.01)
    )
    worker._stacks.clear()
    expected = run(stable, diabetes())
    assert run_job(diverging, [diabetes()]).failure.kind == "diverged"
    assert curve(run(stable, diabetes())) == curve(expected)
