"""Searches with real workers, on two downloaded models and on tiny local ones."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from data.samples import discs, listings
from runs.searches import assert_same_answers, assert_the_script_repeats_it, search
from runs.tiny_models import write_bert, write_resnet

import nasdsl
from nasdsl.data.portable.backbones import pretrained
from nasdsl.data.portable.hub import model_folder
from nasdsl.data.portable.wording import UnfamiliarValuesWarning
from nasdsl.executors.encoding import WorkerEncoder
from nasdsl.layers.pretrained import APPLICATIONS
from nasdsl.refine.narrowing import narrowed_spec
from nasdsl.space import Space

pytestmark = [
    pytest.mark.usefixtures("warm"),
    pytest.mark.filterwarnings("ignore:.* training", "error:.*`inputs`"),
]
RESNET, MINILM = "hf://timm/resnet18.a1_in1k", "hf://sentence-transformers/all-MiniLM-L6-v2"
TOPICS = {
    "food": "bread cheese soup apple rice pasta carrot pizza butter salad beans honey",
    "beasts": "dog horse tiger rabbit wolf monkey zebra fox bear deer lion goat",
}
WITHOUT_NASDSL = """import runpy, sys
sys.modules["nasdsl"] = sys.modules["huggingface_hub"] = None
sys.argv, sys.path[0] = sys.argv[1:], "moved"
runpy.run_path(sys.argv[0], run_name="__main__")"""


def sentences(frames):
    rows = [
        (frame.format(word), topic)
        for topic, words in TOPICS.items()
        for word in words.split()
        for frame in frames
    ]
    return pd.DataFrame(rows, columns=["text", "topic"])


def test_text_is_encoded_once_and_the_export_stands_alone(monkeypatch):
    sentences(["{}", "I saw some {} in town today"]).to_csv("t.csv", index=False)
    text = f"""data "t.csv" target=topic; model {{ pretrained "{MINILM}"; dropout 0|0.1 }}
        train lr=1e-2 epochs=10 precision=float32; search folds=2 ensemble=4 strategy=grid"""
    run = search(text)
    long_text = "a wolf " * 20 + "and pizza with cheese and bread " * 20
    texts = [
        "a Café's crêpes with chocolate",
        "giraffe",
        long_text,
        "I saw some lion in town today. " * 40,
    ]
    new = pd.DataFrame({"text": texts})
    with pytest.warns(UnfamiliarValuesWarning, match="longer than 256 tokens in 1 of 4 rows"):
        answers = run.predict(new)
    assert list(answers["topic"]) == ["food", "beasts", "food", "beasts"]
    assert run.best.params == run.best.model().count_params()
    assert run.yardsticks["a linear model"].metrics["val_accuracy"] > 0.9

    shutil.copytree(run.path / "best", "moved")
    new.to_csv("new.csv", index=False)
    command = [sys.executable, "-c", WITHOUT_NASDSL, "moved/model.py", "predict", "new.csv"]
    with Path("answers.csv").open("wb") as file:
        subprocess.run(command, stdout=file, check=True)
    assert_same_answers(pd.read_csv("answers.csv"), answers)

    def encode(self, model, chunks, title, count):
        assert count == 0
        return iter(())

    monkeypatch.setattr(WorkerEncoder, "encode", encode)
    monkeypatch.setattr(WorkerEncoder, "describe", None)
    again = nasdsl.search(nasdsl.parse(text), out="again", verbose=False, reports=False)
    assert again.best.score == run.best.score


def test_the_last_blocks_learn_and_the_others_stay(tmp_path):
    resnet = str(write_resnet(tmp_path / "resnet"))
    x, masks = discs(40)
    y = (masks[:, :8] == 1).sum((1, 2)) > (masks[:, 8:] == 1).sum((1, 2))
    run = search(
        f"""model {{ pretrained "{resnet}" size=32 finetune=0|1 }}
        train epochs=2 batch=8 precision=float32; search strategy=grid""",
        (x, y),
    )
    frozen, tuned = sorted(run.trials, key=lambda trial: trial.values["pretrained.finetune"])
    assert frozen.params == tuned.params
    model, whole = tuned.model(), pretrained(resnet, (16, 16, 1), size=32, white=255)
    assert model.count_params() == tuned.params
    original = {weight.path: weight.numpy() for weight in whole.weights}
    changed = [w.path for w in model.weights if not np.array_equal(original.get(w.path, w), w)]
    assert len(changed) == 3 and all(path.startswith("stack1_block0") for path in changed)
    run.export(trial=frozen.id, data=(x, y))
    head = frozen.model().layers[-1]
    np.testing.assert_allclose(
        run.model(trial=frozen.id)(x[..., None]),
        head(dict.fromkeys(head.input, whole(x[..., None]))),
        atol=1e-4,
    )


def test_a_timm_resnet_trains_only_the_kernels_of_its_last_block():
    model = pretrained(RESNET, (32, 32, 3), size=32, finetune=1)
    paths = [weight.path for weight in model.trainable_weights]
    assert len(paths) == 2 and all(path.startswith("stack3_block1") for path in paths)
    assert model.output.shape == (None, 512)


def test_a_moved_project_goes_on_and_a_narrowed_choice_carries_its_trials(tmp_path, monkeypatch):
    shutil.copytree(other := write_resnet(tmp_path / "other"), "old/net")
    monkeypatch.chdir("old")
    text = "data digits limit=60 validation=30; model {{ pretrained {} size=32 }}; train epochs=1"
    search(both := text.format(f'"./net"|"{other}"'), strategy="grid")
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("old").rename("new"))
    assert nasdsl.open_run("runs/spec").trial(1).model()
    assert search(both, strategy="grid").path == Path("runs/spec")
    narrowed = search(text.format('"./net"'), carry="runs/spec")
    assert [trial.at for trial in narrowed.trials] == [0]
    assert 'pretrained "new/net"' in narrowed_spec(narrowed, tmp_path)


def test_photos_texts_and_columns_each_by_their_own_reader(tmp_path):
    listings(tmp_path, 40)
    resnet = write_resnet(tmp_path / "resnet")
    bert = write_bert(tmp_path / "bert", {"1_Pooling/config.json": {"pooling_mode": "lasttoken"}})
    run = search(f"""data "listings.csv" target=price image=photo text=title
        model {{
            pretrained "{resnet}" size=32 from=photo name=look
            pretrained "{bert}" finetune=1 from=title name=words
            dense 4 from=[look, words, input]
        }}
        train epochs=1 precision=float32""")
    assert set(run.model().input) == {"photo", "title", "input"}
    assert_the_script_repeats_it(run, "listings.csv", "listings.csv", tolerance=0.05)


def test_after_augment_it_runs_in_every_epoch(tmp_path):
    resnet = write_resnet(tmp_path / "resnet")
    x, masks = discs(20)
    run = search(
        f'model {{ augment shift=0.1; pretrained "{resnet}" size=32 }}; train epochs=1',
        (x / 255, masks[:, 4, 4] > 0),
    )
    assert list(run.best.candidate.graph.inputs) == ["input"]
    assert run.best.params == run.model().count_params()


def test_a_name_from_keras_applications(monkeypatch):
    """Its weights are on a host that tests may not reach, so they are random here."""
    real = keras.applications.VGG16

    def untrained(**options):
        keras.utils.set_random_seed(0)
        return real(weights=None, **options)

    untrained.__module__ = real.__module__
    monkeypatch.setattr(keras.applications, "VGG16", untrained)
    x = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3)).astype("float32")
    plain = untrained(include_top=False, pooling="avg")(
        keras.applications.vgg16.preprocess_input(x.copy())
    )
    expected = keras.layers.LayerNormalization(epsilon=1e-6)(plain)
    found = pretrained("VGG16", (32, 32, 3), size=32)(x / 255)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert set(APPLICATIONS) == {name for name in dir(keras.applications) if name[0].isupper()}


def test_check_neither_downloads_nor_needs_the_model(tmp_path, cli):
    (tmp_path / "s.nas").write_text('data digits; model { pretrained "hf://no/such"|"./gone" }')
    done = cli("check", "s.nas")
    assert "Candidates  2" in done.stdout and "until a search has fetched" in done.stderr
    spec = nasdsl.load("s.nas")
    assert Space(spec, spec.data.signature).signature is None


def test_a_model_that_cannot_be_had_says_what_to_do(tmp_path):
    with pytest.raises(nasdsl.DataError, match=r"(?s)cannot download hf://nasdsl/none.*its folder"):
        search('data digits; model { pretrained "hf://nasdsl/none" }')
    with pytest.raises(nasdsl.DataError, match=r"there is no folder .*hf://OWNER/NAME"):
        search('data digits; model { pretrained "timm/resnet18.a1_in1k" }')
    with pytest.raises(nasdsl.DataError, match="a model of text, but it is given pictures"):
        search(f'data digits; model {{ pretrained "{MINILM}" }}')


def test_weights_never_run_code(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"module": "os", "class_name": "system"}))
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(nasdsl.DataError, match="can hold code"):
        model_folder(str(tmp_path))
    (tmp_path / "model.weights.h5").touch()
    with pytest.raises(nasdsl.DataError, match=r"names code of its own \(os.system\)"):
        model_folder(str(tmp_path))
