"""Muon, the average of the weights, shards, and the defaults that choose them."""

import random
from dataclasses import replace

import keras
import numpy as np
import pytest
from layers.contract import examples, only_candidate, scramble
from training.networks import ON_COMPILED_BACKENDS, curve, digits, going_on, job_for, layer, run_job

import nasdsl
from nasdsl.emit.builder import build_model
from nasdsl.emit.standalone import Muon
from nasdsl.space import Space
from nasdsl.training import worker
from nasdsl.training.backends.tensorflow import build_inference_model
from nasdsl.training.backends.tensorflow_layers import PieceLookup
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.rewrites import pieces_by_lookup, pooling_first

CONVOLUTIONS = (layer("Conv2D", 8, 3, activation="relu"), layer("Conv2D", 8, 3))


def candidate(model, train="", shape="28x28x1"):
    spec = nasdsl.parse(f"data shape={shape} classes=10\nmodel {{ {model} }}\ntrain {train}")
    return Space(spec, spec.data.signature).resolve({})


def weights(outcome):
    assert outcome.failure is None
    return Checkpoint.from_bytes(outcome.checkpoint).best_weights


@pytest.mark.parametrize(
    ("model", "train", "optimizer"),
    [
        ("conv 16; conv 32", "", "muon"),
        ("conv 16; conv 32", "optimizer=adam", "adam"),
        ("dense 16", "", "adam"),
        ("maxpool 7; conv 512 padding=same; conv 512 padding=same", "batch=8", "adam"),
    ],
)
def test_muon_is_the_default_where_it_repays_its_arithmetic(model, train, optimizer):
    training = candidate(model, train).training
    assert (training.optimizer, training.schedule, training.average) == (
        optimizer,
        "flat_cosine",
        True,
    )


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (3, 3, 1, 32), (5, 6, 7)])
def test_muon_moves_a_kernel_evenly_in_every_direction(shape):
    kernel = keras.Variable(np.zeros(shape, "float32"))
    gradient = np.random.default_rng(0).normal(size=shape) * np.linspace(1, 9, shape[-1])
    Muon(0.01).apply([keras.ops.convert_to_tensor(gradient, "float32")], [kernel])
    step = kernel.numpy().reshape(-1, shape[-1])
    spectrum = np.linalg.svd(step, compute_uv=False)
    assert spectrum.min() > spectrum.max() / 2
    assert np.sqrt(np.mean(step**2)) == pytest.approx(0.01, rel=0.25)
    assert np.sum(step * gradient.reshape(step.shape)) < 0


@ON_COMPILED_BACKENDS
def test_the_average_is_scored_and_weighs_the_latest_steps_most(backend):
    split = replace(digits(), validation=np.arange(0))
    job = job_for(split, lr=0.01, epochs=4)
    outcome, expected, step = run_job(replace(job, seconds=0), [split]), 0, 1
    while True:
        share = min(1, 9 / step)
        expected = (1 - share) * expected + share * weights(outcome)[0]
        if outcome.finished:
            break
        outcome, step = run_job(going_on(job, outcome, seconds=0), [split]), step + 1
    averaged = run_job(job_for(split, lr=0.01, epochs=4, average=True), [split])
    np.testing.assert_allclose(weights(averaged)[0], expected, atol=1e-6)
    assert np.abs(weights(outcome)[0] - expected).max() > 1e-3


@ON_COMPILED_BACKENDS
def test_a_training_that_is_stretched_on_the_way_equals_one_that_was_planned_so(backend):
    settings = {"optimizer": "muon", "schedule": "flat_cosine", "average": True, "epochs": 9}
    short, long = (job_for(digits(), CONVOLUTIONS, steps=n, **settings) for n in (24, 40))
    begun = run_job(replace(short, until=1), [digits()])
    ended = run_job(going_on(long, begun), [digits()])
    worker._stacks.clear()
    planned = run_job(long, [digits()])
    assert curve(begun, ended) == curve(planned)
    for stretched, straight in zip(weights(ended), weights(planned), strict=True):
        np.testing.assert_array_equal(stretched, straight)


@pytest.mark.parametrize("batch", [32, 101])  # The last batches have 11 examples, and one.
def test_shards_change_nothing_where_examples_do_not_meet(batch):
    job = job_for(digits(), CONVOLUTIONS, optimizer="sgd", batch=batch)
    whole, shared = (run_job(replace(job, shards=shards), [digits()]) for shards in (1, 3))
    for one, other in zip(weights(whole), weights(shared), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "moved"),
    [
        ("conv 4; maxpool; conv 4 norm=batch; maxpool", 2),
        ("conv 4 activation=gelu; maxpool; conv 4; avgpool", 0),
        ("conv 4; parallel { maxpool; avgpool }", 0),
    ],
)
def test_pooling_first_gives_the_same_answers(model, moved):
    graph, x = candidate(model).graph, np.random.default_rng(0).normal(size=(4, 28, 28, 1))
    assert len(pooling_first(graph).nodes) == len(graph.nodes) + moved
    answers = []
    for each in (graph, pooling_first(graph)):
        random.seed(0)
        answers.append(build_model(each)(x))
    np.testing.assert_allclose(*answers, atol=1e-6)


@pytest.mark.parametrize(("shape", "bins"), [("5", 1), ("5", 48), ("4x5", 7)])
def test_pieces_by_lookup_learn_the_same(shape, bins):
    candidate = only_candidate(f"shape={shape} outputs=1", f"encode bins={bins}")
    x = examples(candidate.signature, 20)
    x[0, ..., :2] = 0, 1
    plain, quick = (
        scramble(build_inference_model(candidate.graph)),
        build_inference_model(
            pieces_by_lookup(candidate.graph), {"layers.PieceLookup": PieceLookup}
        ),
    )
    assert len(quick.operations) < len(plain.operations)
    quick.set_weights(plain.get_weights())
    for model in (plain, quick):
        model.compile("sgd", "mse", run_eagerly=True)
        model.train_on_batch(x, np.ones(20))
    for first, second in zip(plain.get_weights(), quick.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
