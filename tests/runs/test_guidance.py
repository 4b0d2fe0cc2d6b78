"""What a run refuses, and what it tells its user to do next."""

import shutil
import zipfile
from pathlib import Path

import keras
import pandas as pd
import pytest
from runs.simulated import SPEC, Listener, Workers, run_search
from runs.test_exports import Scoring
from typer.testing import CliRunner

import nasdsl
from nasdsl.cli import app
from nasdsl.report.findings import remarks
from nasdsl.report.page import render_page
from nasdsl.report.summary import summary

pytestmark = pytest.mark.usefixtures("simulated")
HERE = Path(__file__).parent
TABLE = 'data "t.csv" target=y validation=20 test=20\nmodel { dense 8|16 }\ntrain epochs=2'


def search_table(accuracy=0.9):
    rows = {"a": [n % 7 for n in range(100)], "y": ["ok", "ok", "ok", "late"] * 25}
    pd.DataFrame(rows).to_csv("t.csv", index=False)
    Path("spec.nas").write_text(TABLE)
    return run_search(TABLE, executor=Scoring(lambda job: accuracy), strategy="grid")


def command(line):
    return CliRunner().invoke(app, line.split())


def test_no_output_overwrites_an_input():
    run = search_table()
    Path("link.csv").symlink_to("t.csv")
    Path("pictures").mkdir()
    Path("pictures/a.png").touch()
    checkpoint = next((run.path / "checkpoints").iterdir())
    sources = ["spec.nas", "t.csv", "link.csv"]
    stored = [*sources, "runs/spec/run.db", "runs/spec/best/model.keras", checkpoint]
    inputs = {
        "codegen spec.nas": sources,
        "predict runs/spec pictures": [*stored, "pictures/a.png"],
        **{f"{name} runs/spec": stored for name in ("results", "report", "codegen")},
    }
    for line, files in inputs.items():
        for file in files:
            assert "would overwrite" in str(command(f"{line} -o {file}").exception), (line, file)
    assert [command("results runs/spec -o runs/spec/a/b.txt").exit_code for _ in "ab"] == [0, 0]


@pytest.mark.parametrize(("accuracy", "is_said"), [(0.75, True), (0.8, False)])
def test_a_winner_is_weighed_against_the_yardsticks(accuracy, is_said):
    run = search_table(accuracy)
    assert set(run.yardsticks) == {"a constant", "a linear model", "boosted trees"}
    assert run.yardsticks["a constant"].metrics["val_accuracy"] == pytest.approx(0.75)
    for text in (summary(run), render_page(run)):
        assert ("does not beat" in text) == is_said


def test_the_summary_points_to_a_test_set_until_it_is_scored():
    run = search_table()
    assert "`nasdsl export` scores it on the 20 test examples." in summary(run)
    tested = run.exports["best"].model_copy(update={"scores": {"test_accuracy": 0.9}})
    run.store.write({"export:best": tested})
    assert "nasdsl export" not in summary(run) + summary(run_search(trials=1))


def test_a_path_near_a_run_gets_its_name():
    search_table()
    for path in ("runs/spec/best", "runs/spec/best/model.keras", "spec.nas", "spec", "runs"):
        with pytest.raises(nasdsl.UsageError, match=r"Did you mean runs/spec\?"):
            nasdsl.open_run(path)


def test_a_budget_that_carried_trials_use_up_is_named():
    old = run_search(strategy="random", trials=3)
    for trials in (2, 4):
        said = Listener()
        run_search(strategy="random", trials=trials, carry=old.path, out="next", listener=said)
        assert any("raise --trials above 3" in line for line in said) == (trials == 2)


def test_grid_names_a_continuous_range_and_leaves_no_folder():
    with pytest.raises(nasdsl.UsageError, match=r"range \(`train\.lr`\)"):
        run_search(SPEC.replace("1e-3|1e-2", "1e-3:1e-2"), strategy="grid")
    assert not Path("runs").exists()


def test_an_export_names_its_epoch_and_an_early_stop():
    run = run_search(strategy="hyperband", trials=12, executor=Scoring(lambda job: 0.5))
    assert "the weights of epoch 1 of 9\n" in command(f"export {run.path}").stdout
    last = command(f"export {run.path} --trial {run.trials[-1].id}").stdout
    assert "the weights of epoch 1 of 1; stopped early" in last


def test_any_exported_trial_predicts_quietly(warm, caplog):
    table = pd.read_csv(HERE / "format_1.csv")
    run = nasdsl.open_run(shutil.copytree(HERE / "format_1", "run"))
    with pytest.raises(nasdsl.UsageError, match="`nasdsl export run --trial 1`"):
        run.predict(table, trial=1)
    run.export(trial=1, formats="keras", data=table)
    answers = [run.predict(table, trial=trial) for trial in (None, 2, 1, 1, 1, 1)]
    assert answers[0].equals(answers[1]) and not answers[0].equals(answers[2])
    assert "retracing" not in caplog.text


def test_a_model_saved_by_a_later_keras_predicts_the_same():
    table = pd.read_csv(HERE / "format_1.csv")
    run = nasdsl.open_run(shutil.copytree(HERE / "format_1", "run"))
    before, file = run.predict(table), run.path / "best" / "model.keras"
    with zipfile.ZipFile(file) as saved:
        parts = {name: saved.read(name) for name in saved.namelist()}
    parts["config.json"] = parts["config.json"].replace(b'"units"', b'"unheard_of": 1, "units"')
    with zipfile.ZipFile(file, "w") as later:
        for name, content in parts.items():
            later.writestr(name, content)
    with pytest.raises(TypeError, match="unheard_of"):
        keras.saving.load_model(file)
    pd.testing.assert_frame_equal(run.predict(table), before)


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize(
    ("strategy", "step", "units"), [("auto", 1e-4, 8), ("auto", 0.1, 24), ("random", 1e-4, 24)]
)
def test_the_loss_settles_a_tie_within_noise_under_auto(strategy, step, units):
    class Tied(Workers):
        @staticmethod
        def _metrics(job, epochs):
            size = job.graph.nodes[-2].shape[0] // 8
            return {"val_accuracy": 0.5 + step * size, "val_loss": size}

    text = "data digits\nmodel { dense units=8|16|24 }\ntrain epochs=1"
    run = run_search(text, executor=Tied(), strategy=strategy)
    assert (run.best.values, run.front) == ({"dense.units": units}, [run.best])
    assert run.exports["best"].trial == run.best.id
    assert ("the winner's val_loss is lower" in " ".join(remarks(run))) == (units == 8)


def test_images_are_set_beside_a_linear_model():
    scores = {
        name: each.metrics["val_accuracy"] for name, each in run_search(trials=1).yardsticks.items()
    }
    assert scores == {
        "a constant": pytest.approx(0.1, abs=0.01),
        "a linear model": pytest.approx(0.93, abs=0.03),
    }
