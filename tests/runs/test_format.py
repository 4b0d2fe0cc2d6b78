"""Each fixture is a run on `format_1.csv`, interrupted in the second epoch of its last trial."""

import io
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs.searches import assert_same_answers
from runs.simulated import run_search

import nasdsl

HERE = Path(__file__).parent


@pytest.mark.usefixtures("warm")
def test_a_run_of_format_1_opens_resumes_and_exports():
    table = pd.read_csv(HERE / "format_1.csv")
    old = nasdsl.open_run(shutil.copytree(HERE / "format_1", "run"))
    assert [(each.id, each.status, each.values, each.epochs) for each in old.trials] == [
        (2, "complete", {"dense.units": 8}, 4),
        (1, "complete", {"dense.units": 4}, 4),
        (3, "stopped", {"dense.units": 12}, 1),
    ]
    assert old.best.scores == pytest.approx([19 / 30, 23 / 30])
    assert (old.predict(table)["late"] == table["late"]).mean() > 0.7
    before = {each.id: each.history() for each in old.trials}

    run = nasdsl.search(old.spec, table, out="run", verbose=False)
    assert [(each.status, len(each.history())) for each in run.trials] == [("complete", 8)] * 3
    for number, epochs in before.items():
        assert run.trial(number).history()[: len(epochs)] == epochs

    assert run.trial(1).validation_predictions() == []
    assert len(run.trial(3).validation_predictions()[0]) == 30

    exports = run.export(top=3, data=table)
    for result, export in zip(run.trials, exports.values(), strict=True):
        assert export.scores["val_accuracy"] == pytest.approx(max(result.scores))


def test_reading_a_run_of_format_1_changes_nothing_and_gives_its_answers(tmp_path):
    folder = shutil.copytree(HERE / "format_1", tmp_path / "run")
    answers = nasdsl.open_run(folder).predict(HERE / "format_1.csv")
    script = runpy.run_path(str(folder / "best" / "model.py"))
    model = script["keras"].saving.load_model(folder / "best" / "model.keras")
    expected = pd.DataFrame(script["predict"](HERE / "format_1.csv", model))
    pd.testing.assert_frame_equal(answers, expected)
    assert (folder / "run.db").read_bytes() == (HERE / "format_1" / "run.db").read_bytes()


@pytest.mark.usefixtures("warm")
def test_the_trials_of_format_1_carry_over_with_their_split():
    table, old = pd.read_csv(HERE / "format_1.csv"), shutil.copytree(HERE / "format_1", "old")
    text = nasdsl.open_run(old).spec.text.replace("4|8|12", "4|8|16")
    run = nasdsl.search(nasdsl.parse(text), table, carry=old, verbose=False, reports=False)
    assert run.trial(2).scores == pytest.approx([19 / 30, 23 / 30]) and len(run.trials) == 3
    assert "copies=independent" in run.best.fixed_spec()
    assert all("schedule=constant average=false" in each.fixed_spec() for each in run.trials)


@pytest.mark.usefixtures("warm")
def test_a_run_of_format_2_opens_predicts_resumes_and_exports():
    table = pd.read_csv(HERE / "format_1.csv")
    stored = nasdsl.open_run(shutil.copytree(HERE / "format_2", "run"))
    assert [(trial.id, trial.status, trial.values, trial.epochs) for trial in stored.trials] == [
        (2, "complete", {"dense.units": 8}, 4),
        (1, "complete", {"dense.units": 4}, 4),
        (3, "stopped", {"dense.units": 12}, 1),
    ]
    assert stored.best.scores == pytest.approx([19 / 30, 23 / 30])
    assert [(member.trial, member.training) for member in stored.ensemble.members] == [
        (2, 0),
        (2, 1),
    ]
    command = [sys.executable, "run/best/model.py", "predict", HERE / "format_1.csv"]
    expected = pd.read_csv(io.BytesIO(subprocess.check_output(command)))
    assert_same_answers(stored.predict(table), expected)
    histories = {trial.id: trial.history() for trial in stored.trials}

    run = nasdsl.search(stored.spec, table, out="run", verbose=False)
    assert [(trial.status, len(trial.history())) for trial in run.trials] == [("complete", 8)] * 3
    for trial_id, history in histories.items():
        assert run.trial(trial_id).history()[: len(history)] == history
    [export] = run.export(trial=3, data=table).values()
    assert export.scores["val_accuracy"] == pytest.approx(max(run.trial(3).scores))


@pytest.mark.usefixtures("simulated")
def test_an_earlier_run_resumes_on_data_that_the_readers_now_decode_differently(monkeypatch):
    pd.DataFrame({"x": np.sin(np.arange(300)), "age": np.arange(300) % 30}).to_csv("t.csv")
    text = 'data "t.csv" target=age; model { dense 4..12 }; train epochs=1; minimize val_loss'
    with monkeypatch.context() as patch:
        patch.setattr("nasdsl.data.inference.table.is_ordinal", lambda *_: False)
        old = run_search(text, trials=1)
    old.store.write({"setup": old.setup.model_copy(update={"original_format": 2})})
    for trial_count in (2, 3):
        resumed = run_search(text, trials=trial_count)
        assert (resumed.path, len(resumed.trials)) == (old.path, trial_count)
        assert resumed.setup.preprocessors[0].signature.task == "multiclass"
    edited = run_search(text.replace("4..12", "4..13"), trials=1)
    assert edited.setup.preprocessors[0].signature.task == "regression"
