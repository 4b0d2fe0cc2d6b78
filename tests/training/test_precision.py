import math
from dataclasses import replace

import keras
import numpy as np
import pytest
from training.networks import (
    HIDDEN,
    curve,
    digits,
    going_on,
    job_for,
    layer,
    network,
    run_job,
    tokens,
)

import nasdsl
from nasdsl.emit.builder import build_model
from nasdsl.ir.graph import Graph, Node, Ref, call
from nasdsl.ir.training import Training
from nasdsl.space import Space
from nasdsl.training import precision
from nasdsl.training.backends.tensorflow_layers import PooledDropout


def costing(*layers, length=28):
    """Each layer is a name, its parameters and its FLOPs."""
    nodes = [Node(0, call("Input", (length,)), (length,))]
    for index, (name, params, flops) in enumerate(layers):
        nodes.append(Node(index + 1, layer(name)(Ref(index)), (1,), params, flops))
    return Graph(tuple(nodes))


@pytest.mark.parametrize(
    ("graph", "batch", "expected"),
    [
        (costing(("Dense", 200_000, 400_000)), 128, True),
        (costing(("Dense", 2_000_000, 4_000_000)), 32, False),
        (costing(("Dense", 2_000, 4_000)), 128, False),
        (costing(("Conv2D", 10_000, 2_000_000)), 32, True),
        (costing(("Conv1D", 10_000, 2_000_000), ("LSTM", 10_000, 2_000_000)), 32, False),
    ],
)
def test_auto_takes_bfloat16_where_it_pays_and_exists(monkeypatch, graph, batch, expected):
    monkeypatch.setattr(precision, "has_bfloat16", lambda: True)
    assert precision.wants_bfloat16(graph, Training(batch=batch)) == expected
    assert not precision.wants_bfloat16(graph, Training(batch=batch, precision="float32"))
    monkeypatch.setattr(precision, "has_bfloat16", lambda: False)
    assert not precision.wants_bfloat16(graph, Training(batch=batch))


def test_scaling_and_output_stay_float32():
    graph = network(digits(), *HIDDEN).between(digits().scaling)
    model = build_model(precision.in_bfloat16(graph))
    low = [type(each).__name__ for each in model.layers if each.compute_dtype == "bfloat16"]
    assert low == ["Dense", "Dropout", "Flatten"]
    assert {weight.dtype for weight in model.weights} == {"float32"}


def test_pooled_masks_drop_each_unit_at_the_rate_and_differ():
    dropout = PooledDropout(0.3, batch=50, dtype="mixed_bfloat16", seed=0)
    ones = keras.ops.ones((50, 40))
    dropout.build(ones.shape)
    dropout.update_pool()
    masks = np.float32([dropout(ones, training=True).numpy() for _ in range(40)])
    assert np.abs((masks == 0).mean(axis=(0, 1)) - 0.3).max() < 4 * math.sqrt(0.21 / 2000)
    assert masks.mean() == pytest.approx(1, abs=0.02)
    assert len(np.unique(masks.reshape(-1, 40), axis=0)) > 1950
    assert np.all(np.float32(dropout(ones).numpy()) == 1)


def test_xla_is_for_long_trainings_of_small_recurrent_networks():
    recurrent = ("LSTM", 10_000, 1_000_000)
    pooled = costing(recurrent, ("GlobalMaxPooling1D", 0, 0), length=100)
    assert precision.wants_xla(pooled, Training(), steps=100)
    assert not precision.wants_xla(pooled, Training(), steps=10)
    assert not precision.wants_xla(pooled, Training(precision="float32"), steps=100)
    assert not precision.wants_xla(costing(recurrent, ("Conv1D", 1, 1)), Training(), steps=1000)


def test_xla_trains_alike_and_resumes_exactly(monkeypatch):
    layers = (layer("Embedding", 18, 4, mask_zero=True), layer("GRU", 4))
    plain = run_job(job_for(tokens(), layers, lr=0.01), [tokens()])
    monkeypatch.setattr(precision, "MIN_XLA_TIME_STEPS", 0)
    job = job_for(tokens(), layers, lr=0.01, precision="auto")
    assert precision.wants_xla(job.graph, job.training, 7)
    begun = run_job(replace(job, seconds=0), [tokens()])
    warm, moved = (run_job(going_on(job, begun, key=key), [tokens()]) for key in ("trial", "b"))
    assert curve(warm) == curve(moved)
    assert curve(warm)[2]["loss"] == pytest.approx(curve(plain)[2]["loss"], rel=1e-4)


def test_on_a_gpu_xla_is_for_the_masked_layers_that_cudnn_cannot_take(monkeypatch):
    monkeypatch.setattr(precision, "_gpus", lambda: ["a card"])
    for data, model, wanted in (
        ("shape=200 vocab=99", "embedding 8;", True),
        ("shape=200x3", "", False),
    ):
        spec = nasdsl.parse(f"data {data} classes=2\nmodel {{ {model} lstm 256 }}")
        graph = Space(spec, spec.data.signature).resolve({}).graph
        assert precision.wants_xla(graph, Training(), steps=100) == wanted


def test_float32_is_not_tf32():
    import tensorflow as tf

    for setting, allowed in (("float32", False), ("auto", True)):
        run_job(
            job_for(tokens(), [layer("Embedding", 18, 4)], epochs=1, precision=setting), [tokens()]
        )
        assert tf.config.experimental.tensor_float_32_execution_enabled() == allowed


@pytest.mark.parametrize(
    "setting", [("TF_ENABLE_ONEDNN_OPTS", "0"), ("ONEDNN_MAX_CPU_ISA", "AVX2")]
)
def test_bfloat16_is_not_chosen_without_the_kernels_for_it(setting, monkeypatch):
    monkeypatch.setenv(*setting)
    assert not precision.has_bfloat16.__wrapped__()
