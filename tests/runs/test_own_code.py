"""The user's own losses, metrics and layers, through workers and into the export."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from emit.test_source import run_script
from runs.searches import assert_the_script_repeats_it, search

import nasdsl
from nasdsl.ir.own import DEFINED
from nasdsl.own.plugin import load_file
from nasdsl.own.sources import source_of

pytestmark = pytest.mark.usefixtures("warm", "own_code")
PLUGIN = """
import keras
import numpy as np
from keras import ops
from scipy import constants
from keras.layers import Dense

import nasdsl

SHORT_COST = 9.0
LEVELS = np.array([0.0])


def shortfall(y_true, y_pred):
    return ops.relu(y_true - y_pred - LEVELS.astype("float32"))


@nasdsl.loss
def stockout(y_true, y_pred):
    return ops.mean(SHORT_COST * shortfall(y_true, y_pred) + shortfall(y_pred, y_true), axis=-1)


@nasdsl.metric
def covered(y_true, y_pred):
    return ops.mean(ops.cast(y_pred >= y_true - constants.nano, "float32"))


@nasdsl.layer
class GatedUnit(keras.Layer):
    def __init__(self, units, gate="sigmoid", **kwargs):
        super().__init__(**kwargs)
        self.value, self.gate = Dense(units), Dense(units, activation=gate)

    def build(self, shape):
        self.value.build(shape)
        self.gate.build(shape)

    def call(self, x):
        return self.value(x) * self.gate(x)
"""
SPEC = """data "d.npz" validation=300; model { gated_unit 4|6 gate=tanh|sigmoid }
train loss=stockout lr=2e-2 epochs=10 precision=float32; search trials=2
minimize val_loss; maximize val_covered"""


def loaded(text=PLUGIN):
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 2))
    np.savez("d.npz", x=x, y=100 + 20 * x[:, 0] + random.normal(0, 5, 900))
    Path("mine.py").write_text(text)
    load_file(Path("mine.py"))


def test_it_trains_and_the_export_carries_it(cli):
    loaded()
    run = search(SPEC)
    assert run.best.metrics["val_covered"] == pytest.approx(0.9, abs=0.05)
    assert run.best.params == run.model().count_params()
    assert_the_script_repeats_it(run, "d.npz", "d.npz")
    Path("alone.py").write_text(run.best.source())
    assert run_script(Path("alone.py"))["build_model"]().count_params() == run.best.params
    assert "nasdsl" not in (run.path / "best" / "plugin.py").read_text()
    assert "scipy==" in (run.path / "best" / "requirements.txt").read_text()
    command = [sys.executable, run.path / "best" / "model.py", "predict", "d.npz"]
    answers = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert f"--plugin {run.path}/plugin.py" in cli("results", run.path, status=2).stderr
    assert cli("predict", run.path, "d.npz", "--plugin", run.path / "plugin.py").stdout == answers

    loaded(PLUGIN.replace("def shortfall", "# A remark.\ndef shortfall"))
    assert search(SPEC).path == run.path
    loaded(PLUGIN.replace("9.0", "1.0"))
    with pytest.raises(nasdsl.UsageError, match="was searched with other code"):
        run.predict("d.npz")
    with pytest.raises(nasdsl.UsageError, match="What differs: your own code"):
        search(SPEC, out=run.path)
    assert search(SPEC, trials=1).best.metrics["val_covered"] == pytest.approx(0.5, abs=0.1)


def test_classes_of_keras_get_one_hot_targets():
    @nasdsl.loss
    class Brier(keras.Loss):
        def call(self, y_true, y_pred):
            return keras.ops.sum((y_true - y_pred) ** 2, axis=-1)

    @nasdsl.metric(name="hits", maximize=True)
    class Hits(keras.metrics.CategoricalAccuracy):
        def __init__(self):
            super().__init__(name="hits")

    run = search(
        "data digits; model { flatten }; train loss=brier epochs=3 lr=2e-2; maximize val_hits"
    )
    assert (
        run.best.score == pytest.approx(run.best.metrics["val_accuracy"]) and run.best.score > 0.8
    )


def test_a_layer_that_does_not_fit_is_ruled_out_before_training():
    loaded()
    with pytest.raises(nasdsl.SpecError, match=r"GatedUnit fails on a vector of 2: .*tanhh"):
        nasdsl.parse("data shape=2 outputs=1; model { gated_unit 4 gate=tanhh }")
    with pytest.raises(nasdsl.SpecError, match="gated_unit needs `units`"):
        nasdsl.parse("model { gated_unit }")
    with pytest.raises(nasdsl.SpecError, match="is more `val_covered` better"):
        nasdsl.parse("model { flatten }; train patience=2 monitor=val_covered")


def test_the_source_holds_what_a_closure_captured():
    def scaled_by(factor):
        most, power = float("inf"), 2

        def scaled(y_true, y_pred, power=power):
            return min(most, factor * np.abs(y_true - y_pred) ** power)

        power = 1

        return scaled

    exec(source_of([scaled_by(3)]), found := {})
    assert found["scaled"](1, 3) == 12


def test_code_that_cannot_travel_is_refused_with_the_reason():
    state = object()

    def needs_state(y_true, y_pred):
        return state

    with pytest.raises(nasdsl.UsageError, match="`needs_state` uses `state`, a object"):
        source_of([needs_state])
    with pytest.raises(nasdsl.UsageError, match="made with `def`"):
        nasdsl.loss(lambda y_true, y_pred: 0, name="zero")
    with pytest.raises(nasdsl.UsageError, match="`dice` cannot name your loss"):
        nasdsl.loss(needs_state, name="dice")
    with pytest.raises(nasdsl.UsageError, match=r"mine\.py, line 2 failed: NameError"):
        loaded("\noops")
    assert not DEFINED
