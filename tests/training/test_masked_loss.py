"""Ignored pixels do not affect training, in the trainers or in the exported script."""

import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest
from data.samples import discs, load
from emit.test_source import run_script
from training.networks import ON_COMPILED_BACKENDS, curve, job_for, layer, run_job

from nasdsl.emit.builder import instantiate
from nasdsl.emit.recipe import build_masked_loss_call, calibrated, loss_call, wants_one_hot
from nasdsl.emit.source import Source
from nasdsl.ir.data import DataSettings
from nasdsl.ir.graph import Graph, Node, Ref, call
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.training import Objective, Training
from nasdsl.training.checkpoint import Checkpoint


def create_examples(class_count):
    """Two thirds of the pixels of class 1 are unlabelled, and so is the whole first image."""
    images, masks = discs(24, 8)
    masks = np.minimum(masks, class_count - 1)
    masks[(masks == 1) & (np.random.default_rng(0).random(masks.shape) < 2 / 3)] = 255
    masks[0] = 255
    return images, masks


def build_pixel_classifier(signature):
    activation = "softmax" if signature.task == "multiclass" else "sigmoid"
    output = layer("Dense", signature.outputs, activation=activation)(Ref(0))
    return Graph((Node(0, call("Input", signature.shape), signature.shape), Node(1, output, (1,))))


@pytest.mark.parametrize(("task", "class_count"), [("binary", 2), ("multiclass", 3)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "focal"},
        {"loss": "dice"},
        {"label_smoothing": 0.1},
        {"loss": "dice", "class_weight": "balanced", "calibrate": True},
    ],
    ids=str,
)
def test_loss_is_that_of_the_labelled_pixels(task, class_count, settings):
    random, training = np.random.default_rng(0), Training(**settings)
    indices = random.integers(-1, class_count, (2, 4, 4))
    y, predictions = indices, random.dirichlet(np.ones(class_count), indices.shape)
    if task == "binary":
        y, predictions = y[..., None], predictions[..., 1:]
    masked_loss, plain_loss = (
        instantiate(calibrated(build_call(training, task), training, (1, 3, 2)[:class_count]))
        for build_call in (build_masked_loss_call, loss_call)
    )
    targets = np.eye(class_count)[y] if wants_one_hot(training, task) else y
    expected = float(plain_loss(targets[indices >= 0], predictions[indices >= 0]))
    assert float(masked_loss(y, predictions)) == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(masked_loss(np.full_like(y, -1), predictions))


@ON_COMPILED_BACKENDS
@pytest.mark.parametrize(
    ("class_count", "settings"),
    [(2, {}), (3, {"label_smoothing": 0.1, "class_weight": "balanced", "calibrate": True})],
    ids=["binary", "multiclass"],
)
def test_inputs_at_ignored_pixels_do_not_change_training(class_count, settings, backend):
    images, masks = create_examples(class_count)
    split = load((images, masks)).splits[0]
    altered = replace(split, x=np.where((masks == 255)[..., None], 0, split.x))
    job = job_for(split, epochs=2, batch=5, lr=0.1, **settings)
    job = replace(job, graph=build_pixel_classifier(split.signature))
    outcomes = [run_job(job, [variant]) for variant in (split, altered)]
    assert keras.backend.backend() == backend
    assert [outcome.failure for outcome in outcomes] == [None, None]
    assert curve(outcomes[0]) == curve(outcomes[1])
    assert curve(outcomes[0])[1]["loss"] < curve(outcomes[0])[0]["loss"]


def test_exported_script_repeats_the_training(tmp_path):
    images, masks = create_examples(3)
    np.savez(path := tmp_path / "data.npz", x=images, y=masks)
    dataset = load(path)
    split, search = dataset.splits[0], SearchSettings()
    job = job_for(split, epochs=1, batch=5, lr=0.1, loss="focal", class_weight="balanced")
    graph, objective = build_pixel_classifier(split.signature), Objective.of("val_iou")
    job = replace(job, graph=graph, objective=objective, seed=search.training_seed(0))
    source = Source(
        graph, job.training, objective, dataset.preprocessors[0], DataSettings(), search, "Masks"
    )
    for name, text in source.files().items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    model = run_script(tmp_path / "model.py")["train"](path)
    expected_weights = Checkpoint.from_bytes(run_job(job, [split]).checkpoint).best_weights
    for actual, expected in zip(model.get_weights(), expected_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert b"MaskedLoss" not in archive.read("config.json")

    exec(source.bare(), namespace := {})
    loss = namespace["build_model"]().loss
    predictions = model.predict(images[..., None], verbose=0)
    expected_loss = instantiate(build_masked_loss_call(job.training, "multiclass"))
    assert float(loss(masks, predictions)) == float(expected_loss(split.y, predictions))
