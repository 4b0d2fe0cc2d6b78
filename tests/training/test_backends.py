"""The same jobs on each backend."""

from dataclasses import replace
from importlib.util import find_spec

import pytest
from executors.driving import finish
from training.networks import HIDDEN, curve, digits, export_job, going_on, job_for, layer, run_job

from nasdsl.executors.local import LocalExecutor
from nasdsl.training import worker
from nasdsl.training.backends import generic


def test_plain_keras_gives_the_fast_paths_curve(monkeypatch):
    job = job_for(digits(), class_weight="balanced", average=True)
    fast = curve(run_job(job, [digits()]))
    monkeypatch.setattr("nasdsl.training.program.COMPILED_BACKENDS", ())
    monkeypatch.setattr(worker, "get_backend_module", lambda program: generic)
    plain = curve(run_job(job, [digits()]))
    assert plain == [pytest.approx(metrics, rel=1e-5) for metrics in fast]
    assert len(plain) == 3


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_trains_resumes_and_exports(backend, monkeypatch, tmp_path):
    if find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    monkeypatch.setenv("KERAS_BACKEND", backend)
    layers = (layer("Conv2D", 4, 3), layer("BatchNormalization", momentum=0.9), *HIDDEN)
    recipe = {"optimizer": "muon", "schedule": "flat_cosine", "average": True}
    job = job_for(digits(), layers, lr=0.01, class_weight="balanced", **recipe)
    with LocalExecutor(1, 1, tmp_path) as executor:
        executor.share([digits()])
        whole = finish(executor, "local-0", job)
        assert whole.failure is None
        begun = finish(executor, "local-0", replace(job, seconds=0))
        rest = finish(executor, "local-0", going_on(job, begun, key="elsewhere"))
        assert curve(rest) == curve(whole)
        scores = executor.export(export_job(job, rest)).scores
        assert scores["val_accuracy"] == max(each["val_accuracy"] for each in curve(rest)) > 0.4
        converted = executor.export(export_job(job, rest, formats=("keras", "savedmodel")))
        assert "savedmodel/saved_model.pb" in converted.files
        assert converted.scores == pytest.approx(scores, rel=1e-4)
