"""From a spec with `deploy` to a file that runs on the device."""

import json
import re
import shutil
import subprocess
import sys
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pytest
from runs.searches import search
from sklearn.datasets import load_diabetes, load_digits
from tflite_micro import runtime

import nasdsl
from nasdsl.data.prediction import prepare
from nasdsl.errors import MissingExtraError
from nasdsl.report.summary import summary
from nasdsl.space import Space
from nasdsl.store.records import Export
from nasdsl.training.job import Converted

pytestmark = pytest.mark.usefixtures("warm")
MICRO = "deploy runtime=tflite_micro"
INPUT_DTYPES = {"int8_t": np.int8, "int32_t": np.int32, "float": np.float32}
PROGRAM = """#include <cstdio>
#include "model.h"
int main() { fwrite(model_data, 1, MODEL_DATA_SIZE, stdout); printf("%s", model_labels[0]); }"""


def on_the_device(folder, x):
    """By what the header says, and nothing else."""
    header = (folder / "model.h").read_text()
    said = {k: float(v) for k, v in re.findall(r"#define MODEL_(\w+) \(?([-+.e\d]+)", header)}
    file = bytes.fromhex("".join(re.findall(r"0x(\w\w),", header)))
    assert file == (folder / "model.tflite").read_bytes()
    device, answers = runtime.Interpreter.from_bytes(file, arena_size=int(said["ARENA_SIZE"])), []
    if "INPUT_SCALE" in said:
        x = np.rint(x / said["INPUT_SCALE"] + said["INPUT_ZERO_POINT"]).clip(-128, 127)
    for example in x.astype(INPUT_DTYPES[re.search(r"MODEL_INPUT_TYPE (\w+)", header)[1]]):
        device.set_input(example[None], 0)
        device.invoke()
        answers.append(device.get_output(0)[0].astype(float))
    return (np.array(answers) - said.get("OUTPUT_ZERO_POINT", 0)) * said.get("OUTPUT_SCALE", 1)


def gestures(count, seed, pressure):
    """Two axes that swing at one of three speeds, beside a barometer."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    angles = 0.4 * (y[:, None] + 1) * np.arange(32) + rng.uniform(0, 7, (count, 1))
    x = np.stack([np.sin(angles), np.cos(angles), np.full(angles.shape, pressure)], -1)
    return (x + rng.normal(0, 0.3, x.shape)).astype(np.float32), y


def test_every_trial_fits_and_the_header_holds_the_winner():
    run = search(
        f"""data digits; model {{ conv 4:64:4 activation=relu|gelu; maxpool; dense 16|64 }}
        train lr=1e-2 epochs=4; search random trials=3; {MICRO}
        require flash <= 12kB; require ram <= 4KiB; maximize val_accuracy; minimize ram"""
    )
    assert all(trial.values["conv.activation"] == "relu" for trial in run.trials)
    for trial in run.trials:
        assert trial.sizes["flash"] <= 12_000 and trial.sizes["ram"] <= 4096
    for trial in run.front:
        assert run.conversions[trial.id].flash <= trial.sizes["flash"]
    x, y = load_digits(return_X_y=True)
    answers = on_the_device(run.path / "best", x.reshape(-1, 8, 8, 1))
    assert np.mean(answers.argmax(axis=1) == y) > 0.9
    said = " ".join(summary(run).split())
    assert re.search(
        r"As int8 in tflite_micro, it scores val_accuracy 0\.\d+ \(0\.\d+ in Keras", said
    )
    assert "not the microcontroller" in said
    assert nasdsl.parse(run.best.fixed_spec()).deploy == run.setup.deploy


@pytest.mark.parametrize(("pressure", "dtype"), [(0.5, "int8"), (1013, "float32")])
def test_sensors_in_unlike_units_keep_their_precision(pressure, dtype):
    text = f"model {{ conv[2] 8 kernel=5; globalpool }}; train lr=1e-2 epochs=5; {MICRO}"
    (x, y), names = gestures(400, 0, pressure), np.array(['a "wave"*/ \\ é??/', "b", "c"])
    run = nasdsl.search(nasdsl.parse(text), (x, names[y]), verbose=False)
    x, y = gestures(200, 1, pressure)
    assert run.conversions[1].ports["input"].dtype == dtype
    assert np.mean(on_the_device(run.path / "best", x).argmax(axis=1) == y) > 0.95
    if shutil.which("g++"):
        Path("main.cc").write_text(PROGRAM)
        subprocess.run(["g++", "-Wall", "-Werror", f"-I{run.path}/best", "main.cc"], check=True)
        printed = subprocess.run(["./a.out"], capture_output=True, check=True).stdout
        assert printed == (run.path / "best/model.tflite").read_bytes() + names[0].encode()


def test_branches_of_unlike_depth_keep_their_own_weights():
    run = search(
        """data digits; train lr=1e-2 epochs=3 average=false; deploy
        block strided { conv 4; conv 4 stride=2 }
        model { conv 4; parallel { strided; stack { conv 4; maxpool } } }"""
    )
    assert run.best.score > 0.9
    assert run.conversions[1].scores["val_accuracy"] == pytest.approx(run.best.score, abs=0.01)


def diabetes():
    table = load_diabetes(as_frame=True, scaled=False).frame
    table["ward"], table["target"] = [f"w{n % 7}" for n in range(len(table))], table["target"] * 1e4
    table.to_csv("t.csv", index=False)
    return table


def test_a_table_answers_in_its_own_units():
    table = diabetes()
    run = search(
        f'data "t.csv" target=target; model {{ encode 4; dense 16 }}; train epochs=9; {MICRO}'
    )
    answers = on_the_device(run.path / "best", prepare(run.exports["best"].preprocessor, table))
    assert answers[:, 0] == pytest.approx(
        run.predict(table)["target"], abs=0.1 * table["target"].std()
    )


def test_export_quantises_a_run_that_had_no_deploy(cli):
    diabetes()
    run = search(
        """data "t.csv" target=target test=80; model { encode 4; dense 16 }; train lr=1e-2 epochs=5
        search folds=2 ensemble=2"""
    )
    best = run.export(formats=["tflite", "onnx"], precision="int8")["best"]
    assert best.members and set(best.conversions) == {"model.tflite", "model.onnx"}
    for each in best.conversions.values():
        assert each.scores["test_rmse"] == pytest.approx(best.scores["test_rmse"], rel=0.03)
        assert each.scores["val_rmse"] == pytest.approx(best.scores["val_rmse"], rel=0.03)
    with pytest.raises(nasdsl.UsageError, match="--trial 1"):
        run.export(formats="tflite_micro")
    printed = cli("export", run.path, "--trial", 1, "--format", "tflite_micro").stdout
    assert "model.h" in printed and "int8 in tflite_micro" in printed
    again = run.export(trial=1, precision="float16")["models/trial-1"]
    assert "model.h" not in again.files and not (run.path / "models/trial-1/model.h").exists()


def create_vibrations(count, seed):
    """Weak oscillations at one of two frequencies."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    angles = (0.5 + y[:, None]) * np.arange(16) + rng.uniform(0, 7, (count, 1))
    x = np.stack([np.sin(angles), np.cos(angles)], -1) + rng.normal(0, 0.1, (count, 16, 2))
    return x.astype(np.float32), y


def test_outliers_are_clipped_and_an_unverified_file_is_replaced():
    x, y = create_vibrations(400, 0)
    x[::50, 5], x[::50, 6] = 2000, -2000
    text = "data scale=none; model { conv 8; globalpool }; train lr=1e-2 epochs=25; "
    run = search(text + MICRO, (x, y))
    new_x, new_y = create_vibrations(200, 1)
    assert np.mean((on_the_device(run.path / "best", new_x)[:, 0] > 0.5) == new_y) > 0.95

    record, header_path = run.exports["best"].model_dump(), run.path / "best/model.h"
    del record["conversions"]["model.tflite"]["is_verified"]
    run.store.write({"export:best": Export.model_validate(record)})
    header_path.write_text("// From an earlier release.")
    search(text + MICRO, (x, y))
    assert "MODEL_INPUT_SCALE" in header_path.read_text()


def test_a_collapsed_model_fails_the_search_and_the_export():
    """The signal is much smaller than one int8 step of the other column, which has no outliers."""
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2)) * [1, 5000]
    data = x, x[:, 0] > 0
    text = "data scale=none; model { batchnorm; dense 8 }; train lr=1e-2 epochs=20; "
    with pytest.raises(nasdsl.SearchError, match=r"Trial 1 .* collapses as int8 in tflite_micro"):
        search(text + MICRO, data, out="run")
    run = nasdsl.open_run("run")
    assert run.best.score > 0.9
    for options in ({"formats": "tflite", "precision": "int8"}, {"refit": True}):
        with pytest.raises(nasdsl.SearchError, match=r"collapses as int8 .* in Keras"):
            run.export(data=data, **options)
    assert {path.suffix for path in run.path.glob("*/model.*")} == {".keras", ".nas", ".py"}


def test_the_winner_goes_by_its_converted_score(warm, monkeypatch):
    def convert_with_degradation(job, preferred):
        """The first conversion is that of the best trial in Keras."""
        file, conversion = convert(job, preferred)
        scores = conversion.scores | {"val_accuracy": next(accuracies)}
        return Converted(file, conversion.model_copy(update={"scores": scores}))

    convert, accuracies = warm.convert, chain([0.6], repeat(0.8))
    monkeypatch.setattr(warm, "convert", convert_with_degradation)
    run = search(
        f"data digits; model {{ dense 8|16 }}; train lr=1e-2 epochs=2; search grid; {MICRO}"
    )
    assert len(run.conversions) == 2 and run.conversions[run.best.id].scores["val_accuracy"] == 0.8
    assert run.best.score == min(trial.score for trial in run.trials)


def test_a_model_with_an_embedding_runs_on_token_ids():
    x = np.random.default_rng(0).integers(2, 20, (300, 12))
    y = np.arange(300) % 2
    x[y == 1, 3] = 1
    text = "data vocab=20; model { embedding 4; conv 8; globalpool max }; train lr=2e-2 epochs=8; "
    run = search(text + MICRO, (x, y))
    assert np.mean((on_the_device(run.path / "best", x)[:, 0] > 0.5) == y) > 0.95


def test_with_folds_the_mean_decides_and_going_on_restores_the_file():
    text = f"data digits; model {{ dense 8|9|10 }}; train epochs=1; search grid folds=3; {MICRO}"
    run = search(f"{text} precision=float32")
    assert len(run.conversions) == 3 and run.best.score == max(each.score for each in run.trials)
    run.export(formats="tflite", precision="float16")
    again = search(f"{text} precision=float32")
    assert again.exports["best"].conversions["model.tflite"].deploy == run.setup.deploy
    assert (run.path / "best/model.h").exists()


def test_latency_is_measured_in_litert_and_can_be_minimized():
    run = search(
        "data digits; model { dense 8|512 }; train epochs=1; search grid; minimize latency"
    )
    assert run.setup.timed_in.runtime == "litert"
    assert 0 < run.best.metrics["latency"] == min(trial.metrics["latency"] for trial in run.trials)


def test_a_latency_requirement_rejects_candidates_before_training(warm, monkeypatch):
    """The mock latency is one microsecond for each parameter."""
    monkeypatch.setattr(warm, "latency", lambda job: 1e-6 * job.network.graph.params)
    text = "data digits; model { dense 8|512 }; train epochs=1; search grid; require latency "
    limited = search(f"{text}<= 1ms")
    assert [trial.values for trial in limited.trials] == [{"dense.units": 8}]
    assert limited.progress.passed_over == {"too slow for `require latency`": 1}
    carried = search(f"{text}>= 1ms", carry=limited.path)
    assert [trial.values for trial in carried.trials] == [{"dense.units": 512}]
    with pytest.raises(nasdsl.UsageError, match=r"the smallest takes 0\.61ms"):
        search(f"{text}<= 1us")


def test_a_limit_that_nothing_meets_gives_the_least_possible():
    text = f"data digits; model {{ conv[1..2] 4:16:4; dense 8:24:8 }}; {MICRO}; require flash <= "
    with pytest.raises(nasdsl.SpecError, match="least possible is flash") as raised:
        nasdsl.parse(f"{text}1kB")
    least = int(re.search(r"flash ([\d,]+)B", str(raised.value))[1].replace(",", ""))
    spec = nasdsl.parse(f"{text}{least}B")
    assert Space(spec, spec.data.signature).probes[0].footprint.flash == least
    with pytest.raises(nasdsl.SpecError):
        nasdsl.parse(f"{text}{least - 1}B")


def test_check_gives_the_ranges_without_tensorflow(tmp_path):
    Path("a.nas").write_text(f"data digits; model {{ dense 8|64 activation=relu|gelu }}; {MICRO}")
    command = [sys.executable, "-X", "importtime", "-m", "nasdsl", "check", "a.nas", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    figures = json.loads(done.stdout)
    assert figures["candidates"] == 2 and "GELU" in figures["ruled_out"][0]["reason"]
    assert 610 < figures["flash"]["min"] < 4810 < figures["flash"]["max"]
    assert "tensorflow" not in done.stderr


def test_a_missing_extra_is_named_before_any_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    with pytest.raises(MissingExtraError, match="--extra micro"):
        search(f"data digits; model {{ dense 8 }}; {MICRO}")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("require flash <= 50kB", "depends on the runtime"),
        ("minimize ram", "depends on the runtime"),
        ("require latency <= 5", "compared with a time"),
        ("deploy; require flash <= 50KB", "bytes take B, kB"),
        ("deploy; require flash <= 50 kB", "the unit touches"),
        (f"{MICRO} precision=float16", "has no float16"),
        ("deploy runtime=tflite", "did you mean `litert`"),
        ("deploy; search ensemble=3", "not an ensemble"),
    ],
)
def test_a_mistake_says_what_to_write(line, message):
    with pytest.raises(nasdsl.SpecError, match=message):
        nasdsl.parse(f"data digits; model {{ dense 8 }}; {line}")
