import json
import sys
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest
from training.networks import (
    HIDDEN,
    curve,
    diabetes,
    digits,
    export_job,
    job_for,
    layer,
    run_job,
    tokens,
)

from nasdsl.errors import MissingExtraError, SearchError
from nasdsl.ir.deploy import Deploy
from nasdsl.ir.graph import call
from nasdsl.training import formats, worker
from nasdsl.training.formats.runtimes import runner
from nasdsl.training.job import ConversionJob


def train_and_export(job, split, **options):
    outcome = run_job(job, [split])
    assert outcome.failure is None
    return outcome, worker.export(export_job(job, outcome, **options), [split])


def load(exported, folder):
    (folder / "model.keras").write_bytes(exported.files["model.keras"])
    return keras.saving.load_model(folder / "model.keras")


def test_a_bfloat16_training_exports_plain_float32_with_the_recorded_score(tmp_path):
    penalised = layer("Conv2D", 8, 3, kernel_regularizer=call("regularizers.L2", 0.1))
    settings = {"precision": "bfloat16", "label_smoothing": 0.2, "class_weight": "balanced"}
    split = digits()
    job = job_for(split, (penalised, *HIDDEN), lr=0.01, **settings)
    outcome, exported = train_and_export(job, split)

    best = max(curve(outcome), key=lambda metrics: metrics["val_accuracy"])
    assert exported.scores == {name: best[name] for name in ("val_loss", "val_accuracy")}
    truth = split.y[split.validation]
    predicted = load(exported, tmp_path)(split.x[split.validation]).numpy()
    assert np.mean(predicted.argmax(1) == truth) == best["val_accuracy"] > 0.4
    assert -np.log(predicted[range(len(truth)), truth]).mean() == pytest.approx(best["val_loss"])
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        config = json.dumps(json.loads(archive.read("config.json")))
    assert "nasdsl" not in config
    assert "bfloat16" not in config


def test_a_regression_answers_in_the_users_units(tmp_path):
    split = diabetes()
    job = replace(job_for(split, lr=0.01, epochs=8), metrics=("val_r2",))
    outcome, exported = train_and_export(job, split, score_test=True)

    model = load(exported, tmp_path)
    for part, rows in (("val", split.validation), ("test", split.test)):
        mse = np.mean((model(split.x[rows]).numpy() - split.y[rows]) ** 2)
        assert exported.scores[f"{part}_loss"] == pytest.approx(mse, rel=1e-5)
        assert exported.scores[f"{part}_rmse"] == pytest.approx(mse**0.5, rel=1e-5)
    assert exported.scores["val_rmse"] == min(metrics["val_rmse"] for metrics in curve(outcome))
    assert exported.scores["val_r2"] > 0.3


def test_a_training_cut_off_in_its_first_epoch_can_be_exported():
    outcome, exported = train_and_export(replace(job_for(digits()), seconds=0), digits())
    assert outcome.epochs == ()
    assert list(exported.files) == ["model.keras"]


CONVOLUTIONAL = (
    layer("RandomFlip"),
    layer("Normalization", mean=0.3, variance=0.1),
    layer("Conv2D", 4, 3, activation="gelu"),
    layer("Conv2D", 4, 3, groups=2),
    layer("BatchNormalization"),
    *HIDDEN,
)
RECURRENT = (layer("Embedding", 18, 4, mask_zero=True), layer("LSTM", 4, dropout=0.1))


@pytest.mark.parametrize(("split", "layers"), [(digits(), CONVOLUTIONAL), (tokens(), RECURRENT)])
def test_every_format_is_written(split, layers):
    job = job_for(split, layers, epochs=1)
    outcome, exported = train_and_export(job, split, formats=tuple(formats.SAVERS))
    assert {"model.keras", "savedmodel/saved_model.pb"} <= set(exported.files)
    for deploy in (Deploy(runtime="litert"), Deploy(runtime="onnx")):
        order = ConversionJob(export_job(job, outcome), deploy, scores_the_file=True)
        file, conversion = worker.convert(order, [split])
        assert conversion.flash == len(file) > 0
        assert conversion.scores == pytest.approx(exported.scores, rel=1e-4)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    job = job_for(digits(), epochs=1)
    export = export_job(job, run_job(job, [digits()]))
    with pytest.raises(MissingExtraError, match="--extra onnx"):
        worker.convert(ConversionJob(export, Deploy(runtime="onnx"), True), [digits()])


@pytest.mark.parametrize("runtime", ["litert", "onnx"])
def test_a_format_that_lacks_an_operation_says_which(runtime):
    entry, examples = keras.Input((4,)), np.full((2, 1, 4), 0.5, np.float32)
    model = keras.Model(entry, keras.ops.erfinv(entry))
    with pytest.raises(SearchError, match=r"(?s)cannot carry.*Erfinv"), formats.carrying(runtime):
        file = formats.converter(Deploy(runtime=runtime))(model, lambda: iter(examples), "float32")
        runner(runtime, file, 0)


def test_a_file_that_answers_differently_is_refused(monkeypatch):
    monkeypatch.setitem(formats.SAVERS, "keras", lambda model, _, x: model(x) + 0.5)
    with pytest.raises(SearchError, match=r"differ from Keras's by up to 0\.5"):
        train_and_export(job_for(digits(), epochs=1), digits())


def test_a_recurrent_model_exported_on_a_gpu_needs_no_gpu(monkeypatch):
    split = tokens()
    job = job_for(
        split, [layer("Embedding", 18, 4), layer("Bidirectional", layer("GRU", 4))], epochs=1
    )
    outcome, written = run_job(job, [split]), []
    write = formats.SAVERS["savedmodel"]

    def on_a_gpu(*arguments):
        with monkeypatch.context() as patch:
            recurrent = sys.modules["keras.src.backend.tensorflow.rnn"]
            patch.setattr(recurrent, "_is_gpu_available", lambda: True)
            written.append(write(*arguments))
        return written[0]

    monkeypatch.setitem(formats.SAVERS, "savedmodel", on_a_gpu)
    files = worker.export(export_job(job, outcome, formats=("savedmodel",)), [split]).files
    assert written and b"Cudnn" not in files["savedmodel/saved_model.pb"]
