"""The fast path ends where `model.fit` does."""

import random
from dataclasses import replace

import keras
import numpy as np
import pytest
from training.networks import (
    HIDDEN,
    ON_COMPILED_BACKENDS,
    curve,
    diabetes,
    digits,
    going_on,
    job_for,
    layer,
    run_job,
    tokens,
)

from nasdsl.emit.builder import build_model, instantiate
from nasdsl.emit.recipe import loss_call, optimizer_call, plateau_call, wants_one_hot
from nasdsl.ir.graph import call
from nasdsl.training.batches import Batches
from nasdsl.training.checkpoint import Checkpoint

PENALISED = layer("Conv2D", 4, 3, kernel_regularizer=call("regularizers.L1L2", 1e-3, 1e-2))
NORMALISED = (PENALISED, layer("BatchNormalization", momentum=0.9), layer("ReLU"))
POOLED = (layer("Conv2D", 4, 3, activation="relu"), layer("MaxPooling2D"))
RECURRENT = (layer("Embedding", 18, 4, mask_zero=True), layer("LSTM", 4))
SEQUENCE = (layer("Embedding", 18, 4), layer("BatchNormalization"))
ONE_PIXEL = (layer("Conv2D", 4, 8), layer("BatchNormalization"))  # The last batch is one image.
CASES = {
    "adam with dropout": (digits(), HIDDEN, {}),
    "batch norm, penalties": (digits(), NORMALISED, {"optimizer": "sgd", "momentum": 0.9}),
    "batch norm of a sequence": (tokens(), SEQUENCE, {"optimizer": "sgd"}),
    "batch norm of one value": (digits(), ONE_PIXEL, {"optimizer": "sgd", "batch": 101}),
    "groups": (digits(), (PENALISED, layer("Conv2D", 6, 3, strides=2, groups=2)), {}),
    "muon, pooling": (
        digits(),
        POOLED,
        {"optimizer": "muon", "schedule": "flat_cosine", "lr": 1e-3},
    ),
    "shifts": (digits(), (layer("RandomTranslation", 0.9, 0.3), PENALISED), {"optimizer": "sgd"}),
    "plain sgd": (digits("multilabel"), HIDDEN, {"optimizer": "sgd", "weight_decay": 0.1}),
    "adamw, schedule": (digits(), HIDDEN, {"optimizer": "adamw", "schedule": "warmup_cosine"}),
    "smoothing": (digits(), HIDDEN, {"label_smoothing": 0.1, "class_weight": "balanced"}),
    "focal": (digits("binary"), HIDDEN, {"loss": "focal", "class_weight": (1.0, 3.0)}),
    "regression": (diabetes(), HIDDEN, {"optimizer": "rmsprop", "loss": "huber"}),
    "betas, clipnorm": (digits(), HIDDEN, {"beta1": 0.8, "epsilon": 1e-4, "clipnorm": 0.1}),
    "nesterov, clipvalue": (
        digits(),
        HIDDEN,
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "clipvalue": 0.01},
    ),
    "decay": (digits(), HIDDEN, {"schedule": "exponential", "decay": 0.5, "decay_steps": 4}),
    "dice": (digits(), HIDDEN, {"loss": "dice", "optimizer": "adamax"}),
    "quantile": (diabetes(), HIDDEN, {"loss": "quantile", "quantile": 0.9}),
    "embedding, lstm": (tokens(), RECURRENT, {}),
}


def fit(job, split, orders):
    training, task = job.training, split.signature.task
    random.seed(job.seed)
    model = build_model(job.graph.between(split.scaling))
    optimizer = instantiate(optimizer_call(training, steps=7 * training.epochs))
    model.compile(optimizer, instantiate(loss_call(training, task)))
    y, class_weight = split.y, None
    if training.class_weight == "balanced":
        class_weight = dict(enumerate(20.3 / np.bincount(y[split.train])))
    elif training.class_weight != "none":
        class_weight = dict(enumerate(training.class_weight))
    if wants_one_hot(training, task):
        y = np.eye(10)[y]
    if task == "regression":
        y = (y - y[split.train].mean()) / y[split.train].std()
    options = {"class_weight": class_weight, "shuffle": False, "verbose": 0}
    runs = [model.fit(split.x[rows], y[rows], training.batch, **options) for rows in orders]
    return model, [run.history["loss"][0] for run in runs]


def assert_matches_fit(job, split, *outcomes):
    """`split` has no validation rows, so that an outcome holds the last epoch's weights."""
    batches = Batches(split, job.training)
    model, losses = fit(job, split, [batches.get_epoch_rows(job.seed, epoch) for epoch in range(3)])
    for outcome in outcomes:
        assert outcome.failure is None, outcome.failure
        np.testing.assert_allclose([epoch["loss"] for epoch in curve(outcome)], losses, rtol=1e-5)
        weights = Checkpoint.from_bytes(outcome.checkpoint).best_weights
        for actual, expected in zip(weights, model.get_weights(), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@ON_COMPILED_BACKENDS
@pytest.mark.parametrize("case", CASES)
def test_weights_and_losses_are_those_of_fit(case, backend):
    split, layers, settings = CASES[case]
    job, split = job_for(split, layers, **settings), replace(split, validation=np.arange(0))
    assert keras.backend.backend() == backend
    assert_matches_fit(job, split, run_job(job, [split]))


@ON_COMPILED_BACKENDS
def test_a_plateau_lowers_the_rate_when_keras_would(backend):
    settings = {"schedule": "plateau", "decay": 0.5, "decay_patience": 1, "min_lr": 0.04}
    job = job_for(digits(), lr=0.2, epochs=13, **settings)
    model = keras.Sequential()
    model.compile(keras.optimizers.SGD(0.2))
    callback = instantiate(plateau_call(job.training, job.objective))
    callback.set_model(model)
    for epoch in range(12):
        outcome = run_job(replace(job, until=epoch + 1), [digits()])
        job = going_on(job, outcome)
        callback.on_epoch_end(epoch, *curve(outcome))
        _, learning_rate, *_ = Checkpoint.from_bytes(outcome.checkpoint).optimizer
        assert learning_rate == pytest.approx(float(model.optimizer.learning_rate.numpy()))
    assert learning_rate == pytest.approx(0.04)
