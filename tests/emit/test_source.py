"""The generated script is run for real, and must agree with nasdsl."""

import io
import re
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from data.samples import houses, load, reviews, sales, write_images
from hypothesis import given, settings
from hypothesis import strategies as st
from ruff import find_ruff_bin

import nasdsl
from nasdsl.data.portable.csv_text import answers_csv
from nasdsl.data.portable.targets import TwoClasses
from nasdsl.data.prediction import predict
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.emit.builder import build_model
from nasdsl.emit.printer import Printer, one_line
from nasdsl.emit.source import Source
from nasdsl.ir.data import BUILT_IN, DataSettings
from nasdsl.ir.graph import Graph, Node, Ref, call
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.training import Objective, Training, default_objective

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:.* training")
AWKWARD = 'it\'s "{{ 7*7 }}" """\n{% x %} \\'


def network(signature):
    """With a skip connection, so that not every tensor can be called `x`."""
    activation = {"multiclass": "softmax", "regression": None}.get(signature.task, "sigmoid")
    first = (
        call("layers.Embedding", signature.vocab, 4) if signature.vocab else call("layers.Identity")
    )
    calls = [
        call("Input", shape=signature.shape, dtype="int32" if signature.vocab else None),
        first(Ref(0)),
        call("layers.Flatten")(Ref(1)),
        call("layers.Dense", 16, kernel_regularizer=call("regularizers.L2", 1e-4))(Ref(2)),
        call("ops.relu", Ref(3)),
        call("layers.Add")((Ref(3), Ref(4))),
        call("layers.Dense", signature.outputs, activation=activation)(Ref(5)),
    ]
    origins = ["", AWKWARD, "layers", "class", "class", "join", "output"]
    return Graph(tuple(Node(n, calls[n], (), origin=origins[n]) for n in range(len(calls))))


def write_script(folder, preprocessor, options, training, metric=None):
    objective = default_objective(preprocessor.signature.task)
    objective = Objective(metric=metric, maximize=metric != "val_loss") if metric else objective
    data, graph = DataSettings(**options), network(preprocessor.signature)
    source = Source(graph, training, objective, preprocessor, data, SearchSettings(), AWKWARD)
    for name, text in (source.files() | {"alone.py": source.one_file()}).items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "model.py"


def run_script(file, **options):
    """As Python runs a script, which finds the modules beside it."""
    with mock.patch("sys.path", [str(file.parent.absolute()), *sys.path]):
        try:
            return runpy.run_path(str(file), **options)
        finally:
            sys.modules.pop("preparation", None)
            sys.modules.pop("plugin", None)


def awkward_table():
    table = houses().rename(columns={"city": f"{AWKWARD}city", "kind": f"{AWKWARD}kind"})
    return table.replace({"flat": AWKWARD + "!", "Bern": AWKWARD + "?", "villa": "=1+1"})


RANDOM = np.random.default_rng(0)
CASES = {
    "awkward names": (
        awkward_table(),
        {"target": (f"{AWKWARD}kind",), "test": 0.1},
        {"class_weight": "balanced", "schedule": "warmup_cosine", "calibrate": True},
        "val_f1",
    ),
    "regression in time": (
        houses(),
        {"target": ("price", "rooms"), "time": ("sold",), "limit": 60},
        {"loss": "huber", "patience": 2, "monitor": "val_mae"},
        "val_r2",
    ),
    "groups": (
        houses().assign(street=np.arange(120) // 6, text=reviews(120)["review"]),
        {"target": ("garden",), "group": ("street",), "validation": 0.3},
        {"class_weight": (1.0, 2.0), "optimizer": "sgd", "momentum": 0.9},
        "val_auc",
    ),
    "keys and a positive class": (
        houses().assign(id=[f"{n * 7:04}" for n in range(120)], kind=["late", "ok", "ok"] * 40),
        {"target": ("kind",), "ignore": ("id",)},
        {},
        "val_f1",
    ),
    "tags": (
        houses().assign(tags=["old|big", "big", "new, old"] * 40),
        {"target": ("tags",), "task": "multilabel"},
        {},
        None,
    ),
    "tokens": (reviews(), {"target": ("mood",), "tokens": True}, {}, "val_loss"),
    "forecast": (
        sales(),
        {"target": ("units",), "time": ("day",), "group": ("shop",), "window": 5, "horizon": 2},
        {"schedule": "linear"},
        None,
    ),
    "arrays": (
        {"x": RANDOM.normal(9, 3, (60, 30)), "y": np.arange(60) % 3 * 5},
        {},
        {"label_smoothing": 0.1},
        None,
    ),
    "weights and a logarithm": (
        houses().assign(share=np.arange(120) % 5),
        {"target": ("price",), "weight": "share", "transform": "log", "encodes": True},
        {"transform": "log"},
        None,
    ),
    "counts on a plateau": (
        houses(),
        {"target": ("rooms",), "task": "regression", "losses": ("poisson",)},
        {"loss": "poisson", "schedule": "plateau", "clipnorm": 1.0, "shuffle": False},
        None,
    ),
    "a quantile": (houses(), {"target": ("price",)}, {"loss": "quantile"}, "val_loss"),
    "copies": (pd.concat([houses(40)] * 3), {"target": ("price",), "test": 0.2}, {}, None),
    "images": (None, {"size": (8, 8)}, {}, None),
}


def save(data, folder):
    if data is None:
        return write_images(folder / "images")
    if isinstance(data, dict):
        np.savez(folder / "data.npz", **data)
        return folder / "data.npz"
    data.to_csv(folder / "data.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    return folder / "data.csv"


@pytest.mark.parametrize("case", CASES)
def test_the_script_trains_and_predicts_as_nasdsl_does(case, tmp_path):
    data, options, training, metric = CASES[case]
    path = save(data, tmp_path)
    dataset = load(path, **options)
    split, preprocessor = dataset.splits[0], dataset.preprocessors[0]
    file = write_script(tmp_path, preprocessor, options, Training(epochs=1, **training), metric)
    files = [tmp_path / name for name in ("model.py", "preparation.py", "alone.py")]
    for rules in ([], ["--select=E,F,W,B,UP,SIM", "--line-length=100", "--target-version=py311"]):
        command = [find_ruff_bin(), "check", "--isolated", "--no-cache", *rules, *files]
        assert subprocess.run(command, cwd=tmp_path).returncode == 0
    texts = [each.read_text(encoding="utf-8").replace(str(path), "") for each in files]
    assert "nasdsl" not in "".join(texts) and len(texts[0].splitlines()) <= 150
    script = run_script(file)
    assert script["__doc__"].startswith(AWKWARD)

    for sets in (script["load_sets"](path), run_script(files[2])["load_sets"](path)):
        rows = (split.train, split.validation)
        parts = [(split.inputs(each), split.y[each], split.weights_of(each)) for each in rows]
        expected = [array for part in parts for array in part if array is not None]
        for found, wanted in zip(sets, expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    trained = script["train"](script["DATA"])

    built = build_model(preprocessor.around(network(preprocessor.signature), Training(**training)))
    built.set_weights(trained.get_weights())
    expected = predict(preprocessor, path, lambda x: np.asarray(built(x)))
    pd.testing.assert_frame_equal(
        pd.DataFrame(script["predict"](path, trained)), expected, atol=1e-5
    )


def test_the_commands_need_only_keras_and_never_overwrite_the_model(tmp_path, monkeypatch, capsys):
    training = Training(epochs=2, lr=0.02, batch=64)
    file = write_script(
        tmp_path, Preprocessor.bare(BUILT_IN["digits"]), {"source": "digits"}, training
    )
    truth = load("digits").splits[0].y
    (tmp_path / "model.keras").write_text("the winner of a long search")
    # A process of its own would spend most of its time importing Keras.
    for module in [name for name in sys.modules if name.partition(".")[0] == "nasdsl"]:
        monkeypatch.setitem(sys.modules, module, None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [str(file), *arguments])
        run_script(file, run_name="__main__")
        return capsys.readouterr().out

    run("train")
    assert (tmp_path / "model.keras").read_text() == "the winner of a long search"
    (tmp_path / "retrained.keras").replace(tmp_path / "model.keras")
    answers = pd.read_csv(io.StringIO(run("predict", "digits")))
    assert (answers["prediction"] == truth).mean() > 0.9


def test_generating_source_imports_nothing_heavy():
    code = "import sys, nasdsl.emit.source; assert not {'numpy', 'keras'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(), min_size=1, max_size=12))
def test_text_stays_text(texts):
    printer, scope = Printer(), {}
    printed = printer.expression(tuple(texts), texts[0])
    constants = "".join(f"{name} = {value}\n" for name, value in printer.constants.items())
    exec(f'"""{one_line(texts[0])}"""\n# {one_line(texts[0])}\n{constants}value = {printed}', scope)
    # The compiler expands tabs and strips indentation in a docstring.
    assert (scope["__doc__"].split(), scope["value"]) == (texts[0].split(), tuple(texts))


def test_answers_stay_text_in_a_spreadsheet(tmp_path):
    write_script(tmp_path, Preprocessor.bare(BUILT_IN["digits"]), {}, Training())
    script = run_script(tmp_path / "preparation.py")
    answers = {
        "=name": ["b\r=1+1", "a;=1+1", "-1", None],
        "p": np.float32([0.3, -0.1, np.nan, 1e-9]),
    }
    expected = "'=name,p\n\"b\r'=1+1\",0.3\na;'=1+1,-0.1\n-1,\n,1e-09\n"
    assert script["answers_csv"](answers) == answers_csv(answers) == expected


def test_a_whole_label_stays_whole_beside_a_row_with_no_answer():
    answers = TwoClasses("y", (0, 1)).answers(np.float32([[np.nan], [0.75]]))
    assert answers_csv(answers) == "y,probability_0,probability_1\n,,\n1,0.25,0.75\n"


def test_the_script_reads_new_rows_and_warns_as_nasdsl_does(tmp_path):
    houses()[["floor area", "kind"]].to_csv(tmp_path / "old.csv", index=False, decimal=",")
    preprocessor = load(tmp_path / "old.csv", target=("kind",), scale="none").preprocessors[0]
    script = run_script(write_script(tmp_path, preprocessor, {}, Training()))
    (tmp_path / "new.csv").write_text('floor area,kind\n,\n"1,250",\n9000,\n')
    with pytest.warns(UserWarning, match="far outside the training range"):
        rows = script["rows_to_answer"](tmp_path / "new.csv", script["DECIMAL_MARKS"])
    assert script["prepare"](rows)[:, 0].tolist() == [1.25, 9000]
    assert list(script["answers"](np.eye(3)[:2], rows)["kind"]) == [None, *script["LABELS"][:2]]


@pytest.mark.parametrize(
    ("case", "foreign"),
    [
        ("arrays", ["import pandas", "PIL", "digits", "idx", "CrossValidation", "Quantities"]),
        ("images", ["import pandas", "digits", "idx", "Tags"]),
        ("tokens", ["PIL", "npz", "read_days", "read_numbers", "ForecastData"]),
    ],
)
def test_the_preparation_holds_only_what_its_data_needs(case, foreign, tmp_path):
    data, options, _, _ = CASES[case]
    write_script(
        tmp_path, load(save(data, tmp_path), **options).preprocessors[0], options, Training()
    )
    text = (tmp_path / "preparation.py").read_text("utf-8")
    assert [word for word in foreign if word in text] == []


@pytest.mark.parametrize(
    ("data", "train"),
    [
        ("target=garden", "patience=4 class_weight=balanced schedule=cosine"),
        ("target=price", "patience=2 monitor=val_mae min_delta=30 loss=huber"),
        ("target=kind", "label_smoothing=0.1\nsearch folds=3\nmaximize val_f1"),
        ("target=price", "steps=17 optimizer=muon"),
        ("target=kind", "steps=17 optimizer=muon average=false"),
    ],
)
@pytest.mark.usefixtures("warm")
def test_training_again_gives_the_scores_and_the_best_epoch_of_the_search(data, train, capsys):
    houses().to_csv("houses.csv", index=False)
    text = f"""data "houses.csv" {data}
        model {{ dense 16 dropout=0.1 l2=0.01 }}
        train lr=0.02 epochs=14 precision=float32 {train}"""
    run = nasdsl.search(nasdsl.parse(text), verbose=False, reports=False)
    best, objective = run.best, run.objectives[0].metric
    script = run_script(run.path / "best" / "model.py")
    model = script["train"](script["DATA"])
    printed = capsys.readouterr().out

    history = [row.metrics for row in best.history() if row.training == best.best_training]
    for metric in ("val_loss", objective):
        found = list(map(float, re.findall(rf"{metric}: (\S+)", printed)))
        assert found == pytest.approx([epoch[metric] for epoch in history], rel=2e-3)
    assert f"weights of epoch {best.best_epochs()[best.best_training]}." in printed
    if shrinkage := run.exports["best"].shrinkage:  # The script trains the network alone.
        x = script["prepare"](script["rows_to_answer"]("houses.csv"))
        outputs, expected = (network.predict(x, verbose=0) for network in (model, run.model()))
        np.testing.assert_allclose(shrinkage.apply(outputs), expected, atol=1e-4)
    else:
        again = pd.DataFrame(script["predict"]("houses.csv", model))
        pd.testing.assert_frame_equal(again, run.predict("houses.csv"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("validation", [None, 0.25, "path"])
@pytest.mark.parametrize("form", ["arrays", "images"])
def test_the_script_validates_on_the_set_that_the_search_did(form, validation, tmp_path):
    if form == "images":
        write_images(tmp_path / "data" / "train")
        path, other = tmp_path / "data", write_images(tmp_path / "other", 3, shift=-15)
        write_images(path / "valid", each=2, shift=15)
    else:
        x, y = np.arange(60.0).reshape(30, 2), np.arange(30) % 2
        path, other = tmp_path / "data.npz", tmp_path / "other.npz"
        np.savez(path, x_train=x[:20], y_train=y[:20], x_valid=x[20:24], y_valid=y[20:24])
        np.savez(other, x=x[24:], y=y[24:])
    options = {"validation": str(other) if validation == "path" else validation}
    dataset = load(path, **options)
    script = run_script(write_script(tmp_path, dataset.preprocessors[0], options, Training()))
    x, _, x_val, _ = script["load_sets"](path)
    split = dataset.splits[0]
    assert len(x_val) == {None: 4, 0.25: 4 if form == "images" else 6, "path": 6}[validation]
    np.testing.assert_array_equal(x, split.inputs(split.train))
    np.testing.assert_array_equal(x_val, split.inputs(split.validation))


def test_the_script_asks_for_the_callbacks_of_its_search(tmp_path):
    import keras

    preprocessor, training = Preprocessor.bare(BUILT_IN["digits"]), Training(epochs=1, batch=512)
    parts = (
        network(preprocessor.signature),
        training,
        default_objective("multiclass"),
        preprocessor,
    )
    source = Source(
        *parts, DataSettings(source="digits"), SearchSettings(), "A title", callbacks=("History",)
    )
    (tmp_path / "model.py").write_text(source.one_file())
    train, history = run_script(tmp_path / "model.py")["train"], keras.callbacks.History()
    with pytest.warns(UserWarning, match=r"pass History to train\(\)"):
        train("digits")
    train("digits", [history])
    assert len(history.history["val_accuracy"]) == 1
