"""int8 calibration and the collapse check, with models whose weights are set by the test."""

import keras
import numpy as np
import pytest

from nasdsl.data.evaluation import Evaluation
from nasdsl.data.split import Split
from nasdsl.ir.data import Signature
from nasdsl.ir.deploy import Deploy
from nasdsl.ir.training import Objective, Training
from nasdsl.training.formats import converter
from nasdsl.training.formats.calibration import (
    clip_inputs,
    propose_clip_ranges,
    sample_channel_values,
)
from nasdsl.training.formats.fidelity import FidelityCheck
from nasdsl.training.formats.quantization import quantize_model, sample_training_rows
from nasdsl.training.formats.runtimes import ConvertedModel, runner


def create_split(x, y, task, output_count=1):
    rows = np.arange(len(x))
    signature = Signature(shape=x.shape[1:], task=task, outputs=output_count)
    return Split(signature, x, y, rows, rows[:0], rows[:0])


def create_check(split, rows, keras_predictions, metric="val_loss"):
    evaluation = Evaluation.of(split, Training(), Objective.of(metric), [metric])
    return FidelityCheck(evaluation, rows, (), keras_predictions)


def create_linear_model(kernel, bias, activation):
    model = keras.Sequential([keras.Input((len(kernel),)), keras.layers.Dense(1, activation)])
    model.set_weights([np.array(kernel)[:, None], np.array([bias])])
    return model


def quantize_and_predict(model, split, runtime):
    def convert_model(rows, clip_ranges):
        examples = [clip_inputs(split.inputs(row), clip_ranges) for row in rows[:, None]]
        file = converter(Deploy.of(runtime, "int8"))(model, lambda: iter(examples), "int8")
        return ConvertedModel(file, None, runner(runtime, file, 10_000))

    def create_fidelity_check(rows):
        return create_check(split, rows, np.asarray(model(split.inputs(rows))))

    converted = quantize_model(split, split.inputs, convert_model, create_fidelity_check)
    return converted.runner(split.x)


@pytest.mark.parametrize("runtime", ["tflite_micro", "litert", "onnx"])
def test_irrelevant_outliers_are_clipped(runtime):
    x = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    x[::40, 1] = 3000
    split = create_split(x, np.float32(x[:, :1] > 0), "binary")
    predictions = quantize_and_predict(create_linear_model([5, 0], 0, "sigmoid"), split, runtime)
    assert np.mean((predictions > 0.5) == split.y) > 0.97


@pytest.mark.parametrize("is_sampled", [True, False])
def test_rare_large_values_that_carry_the_signal_are_kept(is_sampled):
    x = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)
    split = create_split(x, np.zeros((len(x), 1), np.float32), "binary")
    is_candidate = np.isin(split.train, sample_training_rows(split)) == is_sampled
    event_rows = split.train[is_candidate][:4]
    x[event_rows, 0], split.y[event_rows] = 100, 1
    model = create_linear_model([0.2, 0], -10, "sigmoid")
    predictions = quantize_and_predict(model, split, "tflite_micro")
    assert np.flatnonzero(predictions > 0.5).tolist() == event_rows.tolist()


def test_a_heavy_tailed_regression_keeps_its_range():
    x = np.random.default_rng(0).lognormal(0, 2, (400, 2)).astype(np.float32)
    split = create_split(x, x.sum(axis=1, keepdims=True), "regression")
    predictions = quantize_and_predict(create_linear_model([1, 1], 0, None), split, "tflite_micro")
    assert np.abs(predictions - split.y).max() < 0.02 * split.y.max()


def test_clip_ranges_are_per_channel_and_only_for_float_outliers():
    x = np.random.default_rng(0).normal([0, 1000], 1, (100, 300, 2)).astype(np.float32)
    token_ids = np.arange(100)[:, None] ** 4
    examples = {"readings": x, "text": token_ids}
    assert propose_clip_ranges(sample_channel_values([examples])) == []
    x[3, 7, 0] = 500
    [clip_ranges] = propose_clip_ranges(sample_channel_values([examples]))
    clipped = clip_inputs(examples, clip_ranges)
    assert np.argwhere(clipped["readings"] != x).tolist() == [[3, 7, 0]]
    assert clipped["readings"][3, 7, 0] < 6 and clipped["text"] is token_ids


@pytest.mark.parametrize(
    ("scale", "expected_reason"),
    [(0.9, None), (0.1, "its rmse is"), (np.nan, "not finite")],
)
def test_a_regression_collapses_when_it_is_nearer_to_the_baseline(scale, expected_reason):
    y = np.random.default_rng(0).normal(size=(100, 1)).astype(np.float32)
    split = create_split(y, y, "regression")
    reason = create_check(split, split.train, y, "val_rmse").describe_collapse(scale * y)
    assert expected_reason in reason if expected_reason else reason is None


def test_a_collapse_is_detected_when_imbalance_hides_it_from_accuracy():
    y = np.float32(np.arange(500) % 100 == 0)[:, None]
    split = create_split(y, y, "binary")
    check = create_check(split, split.train, y.clip(0.001, 0.9), "val_accuracy")
    assert check.describe_collapse(np.full_like(y, 0.01)).startswith("its loss is")


def test_rounded_probabilities_are_not_a_collapse():
    """Half of the examples have a true class whose probability int8 rounds to 0."""
    y = np.arange(400) % 200
    predicted_classes = np.where(np.arange(400) < 200, y, (y + 1) % 200)
    probabilities = 0.0015 + 0.7 * np.eye(200)[predicted_classes]
    split = create_split(probabilities, y, "multiclass", 200)
    check, rounded = create_check(split, split.train, probabilities), np.rint(probabilities * 256)
    assert check.measure_excess_loss(rounded / 256) > 2
    assert check.describe_collapse(rounded / 256) is None
