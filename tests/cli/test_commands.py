"""The commands as a user runs them."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_digits, load_iris

import nasdsl

SPECS = Path(__file__).parents[2] / "specs"


def test_from_a_table_to_predictions(cli, tmp_path):
    iris = load_iris(as_frame=True)
    labels = ['=SUM(1) "x"', "<b>versicolor</b>", "{virginica}"]
    table = iris.data.assign(Species=[labels[number] for number in iris.target])
    table.to_csv(tmp_path / "iris.csv", sep=";", decimal=",", index=False)

    assert "nasdsl search iris.nas" in cli("init", "iris.csv", "--target", "species").stdout
    assert "left alone" in cli("init", "iris.csv", "--target", "species", status=2).stderr
    searched = cli("search", "iris.nas", "--trials", 2, "--epochs", 30)
    assert "runs/iris/best" in searched.stdout
    [backend_line] = [line for line in searched.stderr.splitlines() if "tensorflow" in line.lower()]
    assert backend_line.startswith("Training with tensorflow on the CPU")
    assert (tmp_path / "runs/iris/report.html").exists() and "the average of" in searched.stdout

    trials = json.loads(cli("results", "runs/iris", "--json").stdout)["trials"]
    assert {"id", "status", "values", "score", "params", "epochs", "seconds"} <= trials[0].keys()
    assert trials[0]["status"] == "complete"
    assert len(list(csv.reader(cli("results", "runs/iris", "--csv").stdout.splitlines()))) == 3
    assert "Dense" in cli("results", "runs/iris", "--trial", 1).stdout
    assert "\n  + " in cli("results", "runs/iris", "--narrow", "-o", "next/iris.nas").stderr
    assert "Candidates" in cli("check", "next/iris.nas").stdout
    network = cli("codegen", "runs/iris", "--bare").stdout.partition("inputs =")[2].split("\n")[:3]
    assert network[0] in (tmp_path / "runs/iris/best/model.py").read_text()
    assert "\n".join(network) in cli("codegen", "runs/iris").stdout

    table.loc[0, "sepal length (cm)"] = 510
    table.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    predicted = cli("predict", "runs/iris", "new.csv")
    [warning] = predicted.stderr.splitlines()
    assert warning.startswith("'sepal length (cm)' is far outside")
    script = [sys.executable, "runs/iris/best/model.py", "predict", "new.csv"]
    alone = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (alone.stdout, alone.stderr.splitlines()[-1]) == (predicted.stdout, warning)
    answers = [row["Species"] for row in csv.DictReader(predicted.stdout.splitlines())]
    assert (table.Species == [answer.removeprefix("'") for answer in answers]).mean() > 0.8
    assert not any(answer.startswith("=") for answer in answers)


def test_check_gives_the_figures_of_a_space(cli):
    figures = json.loads(cli("check", SPECS / "mlp_dropout.nas", "--json").stdout)
    assert (figures["candidates"], figures["exact"]) == (9600, True)
    assert figures["params"] == {"min": 25818, "max": 468874}


def test_check_says_what_is_ruled_out_and_what_is_unused(cli, tmp_path):
    text = "data digits\nlet spare = 1|2\nmodel {\n  conv[1..4] units=8|16\n}\nrequire params < 3k"
    (tmp_path / "a.nas").write_text(text)
    done = cli("check", "a.nas")
    assert "conv.*.units" in done.stdout and "nothing uses `spare`" in done.stderr
    assert "line 6: require params < 3k" in done.stdout


@pytest.mark.parametrize("command", ["check", "codegen"])
def test_the_quick_commands_import_no_numerical_library(command):
    arguments = ["-X", "importtime", "-m", "nasdsl", command, SPECS / "fashion_cnn.nas"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "keras", "tensorflow", "pandas"}


def test_codegen_takes_the_values_that_are_set(cli):
    layout = "layout=hidden[3] width=100"
    source = cli("codegen", SPECS / "mlp_cross_validated.nas", "--set", layout, "--set", "drop=.5")
    assert source.stdout.count("layers.Dropout(0.5)") == 3 and "penalty=0.01" in source.stderr


def test_codegen_keeps_the_best_epoch_by_the_first_measured_objective(cli, tmp_path):
    text = "data digits\nmodel { dense 8 }\nminimize params\nmaximize val_f1"
    (tmp_path / "a.nas").write_text(text)
    source = cli("codegen", "a.nas").stdout
    assert "val_f1" in source and "val_accuracy" not in source


def test_results_are_utf_8_in_any_locale(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "a.csv").write_text("größe,y\n" + "".join(f"{n % 7},{n % 2}\n" for n in range(40)))
    (tmp_path / "a.nas").write_text('data "a.csv" target=y\nmodel { dense 8 }')
    assert "größe" in cli("codegen", "a.nas").stdout


def test_fmt_checks_and_then_rewrites(cli, tmp_path):
    file = tmp_path / "a.nas"
    file.write_text("model{\ndense   units = 8 # why\n}")
    cli("fmt", "--check", file, status=1)
    cli("fmt", file)
    cli("fmt", "--check", tmp_path)
    assert "  dense units=8" in file.read_text() and "# why" in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "missing.nas"], "Cannot read the spec missing.nas"),
        (["check", "bad.nas"], "--> bad.nas:1:14"),
        (["results", "."], "There is no run"),
        (["search", "table.csv"], "`nasdsl init table.csv`"),
        (["check", "model { dense 8 }"], "`nasdsl.parse`"),
        (["codegen", "good.nas", "-o", "./good.nas"], "would overwrite good.nas"),
        (["search", "good.nas", "--time", "10"], "with its unit"),
        (["search", "good.nas", "--trials", "0"], "whole number from 1"),
        (["search", "good.nas", "--strategy", "best"], "no strategy `best`"),
        (["search", "good.nas", "--data", "missing.csv"], "missing.csv"),
        (["codegen", "good.nas", "--set", "dense.unit=8"], "did you mean `dense.units`"),
        (["codegen", "good.nas", "--set", "dense.units=9"], "8|16"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_nothing(cli, tmp_path, arguments, message):
    (tmp_path / "good.nas").write_text("data digits\nmodel { dense 8|16 }")
    (tmp_path / "bad.nas").write_text("model { conv filters=8 }")
    done = cli(*arguments, status=2)
    assert message in done.stderr and done.stdout == ""
    assert not (tmp_path / "runs").exists()


def test_neither_keras_json_nor_the_working_folder_has_a_say(cli, tmp_path, monkeypatch):
    spec = "data digits scale=standard\nmodel { conv 4 norm=batch; maxpool }\ntrain epochs=2"
    (tmp_path / "a.nas").write_text(spec)
    cli("search", "a.nas", "--out", "plain")
    for name in ("random", "keras", "tempfile"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    settings = {"image_data_format": "channels_first", "floatx": "float16", "epsilon": 0.01}
    (tmp_path / "keras.json").write_text(json.dumps(settings))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    assert "wrong module" not in cli("search", "a.nas", "--out", "other").stderr
    plain, other = (nasdsl.open_run(tmp_path / name).best.metrics for name in ("plain", "other"))
    assert plain == other

    script = [sys.executable, "other/best/model.py", "predict", "digits"]
    alone = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=True)
    answers = (alone.stdout, cli("predict", "other", "digits").stdout)
    for text in answers:
        found = [int(row["prediction"]) for row in csv.DictReader(text.splitlines())]
        assert (found == load_digits().target).mean() == pytest.approx(
            plain["val_accuracy"], abs=0.1
        )
