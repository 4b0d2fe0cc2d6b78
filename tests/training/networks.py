"""Small real networks, data and jobs for the tests of training and of executors."""

import math
import os
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits

from nasdsl.data.preprocessor import TargetScale
from nasdsl.data.split import Split
from nasdsl.ir.data import Signature
from nasdsl.ir.device import Device
from nasdsl.ir.graph import Graph, Node, Ref, call
from nasdsl.ir.training import Training, default_objective
from nasdsl.training.job import ExportJob, Job, Network


def layer(name, *args, **options):
    return call(f"layers.{name}", *args, **options)


def network(split, *layers):
    """The layers in a row, between the input and the output that the split needs."""
    signature = split.signature
    activation = {"multiclass": "softmax", "regression": None}.get(signature.task, "sigmoid")
    layers = (*layers, layer("Flatten"), layer("Dense", signature.outputs, activation=activation))
    entry = call("Input", signature.shape, dtype="int32" if signature.vocab else "float32")
    nodes = [Node(index + 1, each(Ref(index)), (1,)) for index, each in enumerate(layers)]
    return Graph((Node(0, entry, signature.shape), *nodes))


def split_of(x, y, task, outputs, vocab=None, **options):
    """203 training rows, so that the last batch is a partial one."""
    rows = np.arange(len(y))
    signature = Signature(shape=x.shape[1:], task=task, outputs=outputs, vocab=vocab)
    return Split(signature, x, y, rows[:203], rows[203:343], rows[343:400], **options)


@cache
def digits(task="multiclass"):
    data = load_digits()
    y, outputs = {
        "multiclass": (data.target.astype(np.int32), 10),
        "binary": (np.float32(data.target[:, None] > 6), 1),
        "multilabel": (np.float32(data.target[:, None] % [2, 3, 4] == 0), 3),
    }[task]
    x = data.images.astype(np.uint8)[..., None]
    return split_of(x, y, task, outputs, scaling={"input": layer("Rescaling", 1 / 16)})


@cache
def tokens():
    """The digits' middle pixels as words, with padding at the end."""
    x = digits().x[:, 3:5].reshape(-1, 16).astype(np.int32) + 1
    x[::2, 12:] = 0
    return split_of(x, digits().y, "multiclass", 10, vocab=18)


@cache
def diabetes():
    x, y = load_diabetes(return_X_y=True)
    y = np.float32(y[:, None])
    mean, spread = float(y[:203].mean()), float(y[:203].std())
    return split_of(
        np.float32(x * 20),
        y,
        "regression",
        1,
        target_scales={"none": TargetScale(mean=(mean,), spread=(spread,))},
    )


ON_COMPILED_BACKENDS = pytest.mark.parametrize(
    "backend", ["tensorflow", pytest.param("jax", marks=pytest.mark.jax)]
)
HIDDEN = (layer("Flatten"), layer("Dense", 16, activation="relu"), layer("Dropout", 0.25))


def job_for(split, layers=HIDDEN, key="trial", **settings):
    training = Training(**{"epochs": 3, "precision": "float32", **settings})
    objective = default_objective(split.signature.task)
    graph = network(split, *layers)
    device = Device(os.environ.get("KERAS_BACKEND", "tensorflow"), 2**30)
    return Job(key, graph, training, 0, 7, objective, (), 10**6, math.inf, device=device)


def run_job(job, splits):
    from nasdsl.training import worker

    [outcome] = worker.run_jobs([job], splits)
    return outcome


def export_job(job, outcome, **options):
    metrics = (job.objective.metric, *job.metrics)
    trained = Network(job.graph, job.training, job.split, outcome.checkpoint)
    return ExportJob((trained,), job.objective, metrics, **options)


def going_on(job, outcome, **changes):
    return replace(job, checkpoint=outcome.checkpoint, **changes)


def curve(*outcomes):
    return [epoch.metrics for outcome in outcomes for epoch in outcome.epochs]
