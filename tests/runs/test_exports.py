"""Which model a run's folders hold."""

import ast
import os
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from data.samples import houses
from runs.simulated import SPEC, Callback, Workers, run_search
from typer.testing import CliRunner

import nasdsl
from harness.simulated_workers import checkpoint_at
from nasdsl.cli import app
from nasdsl.exporting import model_folders
from nasdsl.training.job import ExportJob, Job, Outcome

pytestmark = pytest.mark.usefixtures("simulated")


class Scoring(Workers):
    def __init__(self, score, **options):
        super().__init__(**options)
        self.score = score

    def _metrics(self, job, epoch):
        return dict.fromkeys(job.metrics, self.score(job))


def ctrl_c(number, job):
    if isinstance(job, Job):
        os.kill(os.getpid(), signal.SIGINT)


def test_another_fold_of_the_same_trial_replaces_every_file():
    rng = np.random.default_rng(0)
    pd.DataFrame({"a": rng.normal(size=60), "y": ["p", "q"] * 30}).to_csv("t.csv", index=False)
    text = 'data "t.csv" target=y\nmodel { dense 8 }\ntrain epochs=2\nsearch folds=3 strategy=grid'

    def later_is_better(job):
        return 0.5 + job.split / 10

    cut = run_search(text, executor=Scoring(later_is_better, fault=ctrl_c))
    source, first = (cut.path / "best/model.py").read_text(), cut.exports["best"]
    assert first.identity == (1, 0, 2, (), None)
    (cut.path / "best/model.onnx").touch()
    with_onnx = first.model_copy(update={"files": (*first.files, "model.onnx")})
    cut.store.write({"export:best": with_onnx})

    run = run_search(text, executor=Scoring(later_is_better))
    assert (run.path / "edited/trial-1/model.onnx").exists()
    assert run.exports["best"].identity == (1, 2, 2, (), None)
    assert run.exports["best"].preprocessor == run.setup.preprocessors[2]
    assert (run.path / "best/model.py").read_text() == run.best.code().files()["model.py"] != source
    assert not (run.path / "best/model.onnx").exists()


def test_one_easy_fold_does_not_beat_the_mean_of_all():
    text = SPEC + "search folds=2 strategy=grid"
    run = run_search(text, trials=2, executor=Scoring(lambda job: 0.5))
    first, second = (replace(row, status="running") for row in run.store.trials())
    run.store.write({}, [first, replace(second, metrics=[{"val_accuracy": 0.9}, {}])])
    run = nasdsl.open_run(run.path)
    assert [each.id for each in run.trials] == [1, 2] and run.front == [run.best]


def extended_to(trials):
    """The later trials are the better ones."""
    workers = Scoring(lambda job: job.graph.params / 1e5)
    return run_search(strategy="grid", trials=trials, executor=workers)


def test_an_export_from_an_older_run_object_takes_the_present_winner():
    old, new = extended_to(2), extended_to(8)
    (new.path / "best/model.py").write_text("# mine")
    assert old.export()["best"].trial == new.best.id != old.best.id
    assert (new.path / "best/model.py").read_text() == "# mine"


def test_predict_says_when_its_model_is_no_longer_the_best(monkeypatch):
    old = extended_to(2).export(refit=True)["refit"]
    new = extended_to(8)
    monkeypatch.setattr(nasdsl.Run, "predict", lambda *_, **__: pd.DataFrame({"y": [1]}))
    said = [
        CliRunner().invoke(app, ["predict", str(new.path), "new.csv", *flags]).stderr
        for flags in ([], ["--refit"])
    ]
    assert "still holds" not in said[0]
    assert f"refit/ still holds trial {old.trial}, and trial {new.best.id} is better" in said[1]


def test_only_a_winner_without_a_test_score_gets_the_advice_to_add_one():
    run = run_search(strategy="grid", trials=2)
    for result in run.trials:
        flags = ["--refit", "--trial", str(result.id)]
        done = CliRunner().invoke(app, ["export", str(run.path), *flags])
        assert done.exit_code == 0 and ("`test=`" in done.stderr) == (result is run.best)


def test_a_trial_that_leaves_the_front_loses_its_folder_unless_it_was_asked_for():
    def search(trials):
        text = "data digits\nmodel { dense units=32|24|16|8 }\ntrain epochs=1\n"
        text += "maximize val_accuracy\nminimize params\nsearch strategy=grid"
        workers = Scoring(lambda job: job.graph.params / 1e4 if job.graph.params > 1000 else 0.99)
        return run_search(text, trials=trials, executor=workers)

    run = search(3)
    assert set(run.exports) == {"best", "models/trial-2", "models/trial-3"}
    run.export(trial=2)
    assert set(search(4).exports) == {"best", "models/trial-2"}
    assert [path.name for path in (run.path / "models").iterdir()] == ["trial-2"]


def test_training_again_needs_the_callbacks_of_the_search():
    run = run_search(SPEC + "search keep=1", strategy="grid", trials=2, callbacks=[Callback()])
    assert run.export()["best"].trial == run.best.id
    for options in ({"refit": True}, {"top": 2}):
        with pytest.raises(nasdsl.UsageError, match=r"callbacks=\[Callback\(\.\.\.\)\]"):
            run.export(**options)
        assert run.export(**options, callbacks=[Callback()])


def test_an_edited_file_is_kept_with_its_model_when_the_lead_changes(caplog):
    old = extended_to(2)
    model = (old.path / "best/model.keras").read_bytes()
    (old.path / "best/model.py").write_text("# mine")
    new = extended_to(4)
    kept = new.path / "edited" / f"trial-{old.best.id}"
    assert ((kept / "model.py").read_text(), (kept / "model.keras").read_bytes()) == (
        "# mine",
        model,
    )
    assert f"Your model.py went to {kept}" in caplog.text
    assert f"Trial {new.best.id} " in (new.path / "best/model.py").read_text()
    assert list((extended_to(8).path / "edited").iterdir()) == [kept]


def test_a_moved_project_finds_the_data_that_moved_with_it(monkeypatch, tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    monkeypatch.chdir("project")
    for name, rows in (("train", slice(90)), ("test", slice(90, None))):
        houses()[rows].to_csv(f"data/{name}.csv", index=False)
    text = 'data "data/train.csv" target=garden test="data/test.csv"\nmodel { dense 8 }'
    path = run_search(text, strategy="grid").path
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    assert nasdsl.open_run(moved / path).export()["best"].trial == 1
    assert nasdsl.load(moved / path / "best/model.nas").data.test == str(moved / "data/test.csv")


def test_a_formatter_that_fails_costs_no_model(monkeypatch):
    monkeypatch.setattr("ruff.find_ruff_bin", lambda: "false")
    folder = run_search(trials=1).path / "best"
    for name in ("model.py", "preparation.py"):
        assert "def " in ast.unparse(ast.parse((folder / name).read_text()))


def test_an_interrupted_last_training_is_exported_rather_than_a_look():
    class Interrupting(Workers):
        def _call(self, worker, job):
            if isinstance(job, ExportJob):
                return replace(super()._call(worker, job), scores={"val_accuracy": 0.1})
            if job.validation_size:
                reply = super()._call(worker, job)
                return replace(reply, epochs=(replace(reply.epochs[0], seconds=30.0),))
            os.kill(os.getpid(), signal.SIGINT)
            return Outcome(progress=50.5, checkpoint=checkpoint_at(50.5))

    text = "data digits\nmodel { dense units=8|16 }\ntrain batch=1 epochs=9000"
    run = run_search(text, executor=Interrupting(), time=600)
    assert any(each.look for each in run.trials) and not run.best.look
    assert (run.path / "best/model.keras").read_bytes() == checkpoint_at(50.5)


def test_an_added_format_is_kept_with_its_model_when_the_winner_changes(caplog):
    old = extended_to(2)
    model_folders.put(old, "best", old.exports["best"], {"savedmodel/saved_model.pb": b"graph"})
    new = extended_to(4)
    kept = new.path / "edited" / f"trial-{old.best.id}"
    assert (kept / "savedmodel/saved_model.pb").read_bytes() == b"graph"
    assert (kept / "model.py").exists() and not (new.path / "best/savedmodel").exists()
    assert f"Your savedmodel went to {kept}" in caplog.text


def test_the_fixed_spec_keeps_the_folds_and_repeats():
    run = run_search(f"{SPEC}\nsearch folds=3 repeats=2", trials=1)
    search = nasdsl.load(run.path / "best/model.nas").search
    assert (search.folds, search.repeats, search.trials) == (3, 2, 1)
