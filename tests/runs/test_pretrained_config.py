"""Downloads, revisions and model configuration, with tiny models and no worker processes."""

import json
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import httpx2
import huggingface_hub
import keras
import keras_hub
import numpy as np
import pandas as pd
import pytest
from huggingface_hub.utils import _http
from runs.mock_hub import REPOSITORY, MockHub
from runs.simulated import run_search
from runs.tiny_models import (
    POSITION_COUNT,
    VOCABULARY,
    WORDS,
    write_bert,
    write_configs,
    write_resnet,
    write_sentencepiece_preset,
)
from typer.testing import CliRunner

import nasdsl
from nasdsl.cli import app
from nasdsl.data import backbones
from nasdsl.data.dataset import load_dataset
from nasdsl.data.portable.hub import model_folder
from nasdsl.data.portable.wording import UnfamiliarValuesWarning
from nasdsl.data.prediction import prepare
from nasdsl.data.text_model_config import read_text_model_config
from nasdsl.emit.builder import instantiate
from nasdsl.exporting import model_folders
from nasdsl.layers.pretrained import frozen_calls
from nasdsl.results.stored_run import StoredRun
from nasdsl.training import features

pytestmark = pytest.mark.usefixtures("simulated")
MODEL_URI = f"hf://{REPOSITORY}"
SPEC = 'data "t.csv" target=y text=text {}\nmodel {{ pretrained {}; dense 2:9 }}\ntrain epochs=1'
CLS_POOLING = {"1_Pooling/config.json": {"pooling_mode": "cls"}}


class InProcessEncoder:
    seconds = 0.0

    def __init__(self, *_):
        self.encoded_count = 0

    describe = staticmethod(features.describe)

    def encode(self, model, chunks, title, count):
        self.encoded_count += count
        return (np.asarray(instantiate(model)(chunk.astype("float32"))) for chunk in chunks)


@pytest.fixture(autouse=True)
def _table_and_encoder(simulated, monkeypatch):
    for module in ("searching.driver", "exporting.reexport"):
        monkeypatch.setattr(f"nasdsl.{module}.WorkerEncoder", InProcessEncoder)
    texts = [f"{first} {second}" for first in WORDS[:4] for second in WORDS]
    pd.DataFrame({"text": texts, "y": ["p", "q"] * 16}).to_csv("t.csv", index=False)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = MockHub()
    transport = httpx2.MockTransport(hub.handle_request)
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT_FACTORY", lambda: httpx2.Client(transport=transport))
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    model_folder.cache_clear()
    yield hub
    model_folder.cache_clear()


def load_spec_data(text, data=None, encoder=None):
    settings, encoder = nasdsl.parse(text).data, encoder or InProcessEncoder()
    return load_dataset(settings, data, folds=None, seed=0, scratch=Path.cwd(), encoder=encoder)


def load_text_data(model, data_options="", layer_options=""):
    return load_spec_data(SPEC.format(data_options, f'"{model}" {layer_options}'))


def build_frozen_model(preprocessor):
    [(_, call)] = frozen_calls(preprocessor.signature.backbones).values()
    return instantiate(call)


def compute_token_vectors(directory, ids):
    ids = np.array([ids])
    inputs = {"token_ids": ids, "padding_mask": np.ones_like(ids), "segment_ids": ids * 0}
    backbone = keras_hub.models.Backbone.from_preset(str(directory))
    return np.asarray(backbone(inputs)["sequence_output"])[0]


def standardise_vector(vector):
    return (vector - vector.mean()) / vector.std()


def test_an_incomplete_cache_is_completed_and_then_needs_no_hub(hub, tmp_path, caplog):
    hub.push_commit(write_bert(tmp_path / "bert", CLS_POOLING))
    for name in ("config.json", "model.safetensors", "tokenizer.json"):  # As keras-hub does.
        huggingface_hub.hf_hub_download(REPOSITORY, name)

    def load_pooling(is_reachable):
        hub.is_reachable = is_reachable
        model_folder.cache_clear()
        caplog.clear()
        return load_text_data(MODEL_URI).preprocessors[0].signature.backbones[0].pooling

    assert load_pooling(is_reachable=False) == ("mean",)
    assert "without a check that they are complete" in caplog.text
    assert load_pooling(is_reachable=True) == ("cls",)
    assert load_pooling(is_reachable=False) == ("cls",) and not caplog.text


def test_a_run_keeps_its_commit_when_main_moves(hub, tmp_path):
    commit = hub.push_commit(write_bert(tmp_path / "first"))
    text = SPEC.format("", f'"{MODEL_URI}" finetune=0|1')
    run = run_search(text, trials=2, strategy="grid")
    new_commit = hub.push_commit(write_bert(tmp_path / "second", seed=1))
    shutil.rmtree(tmp_path / "hub")
    model_folder.cache_clear()

    run.export(trial=2)
    resumed = run_search(text, trials=3, strategy="grid")
    assert resumed.path == run.path and len(resumed.trials) == 3
    for name in ("model.py", "preparation.py", "model.nas"):
        assert f"{MODEL_URI}@{commit}" in (run.path / "best" / name).read_text()
    narrowed = run_search(text.replace("0|1", "0"), trials=1, carry=run.path)
    assert narrowed.trials[0].at == 0
    assert f"{MODEL_URI}@{commit}" in (narrowed.path / "best/model.py").read_text()
    fresh = run_search(text, trials=1, out="fresh")
    assert f"{MODEL_URI}@{new_commit}" in (fresh.path / "best/model.py").read_text()


def test_a_kaggle_handle_is_pinned_to_its_version(tmp_path, monkeypatch):
    directory = write_bert(tmp_path / "3")
    monkeypatch.setattr("kagglehub.model_download", lambda handle: str(directory))
    [backbone] = load_text_data("kaggle://a/b/keras/c").preprocessors[0].signature.backbones
    assert backbone.place == "kaggle://a/b/keras/c/3"


def test_a_sentencepiece_preset_loads_from_a_pull_request(hub, tmp_path):
    tokenizer = write_sentencepiece_preset(tmp_path / "preset")
    hub.push_commit(tmp_path / "preset", ref="refs/pr/1")
    ids = prepare(load_text_data(f"{MODEL_URI}@refs/pr/1").preprocessors[0], ["new barn"])[0]
    assert ids[ids >= 0].tolist() == [1, *map(tokenizer.token_to_id, ["▁new", "▁barn"]), 2]


def test_every_pooling_mode_matches_its_definition(tmp_path):
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    directory = write_bert(tmp_path / "bert", {"1_Pooling/config.json": {"pooling_mode": modes}})
    [preprocessor] = load_text_data(directory).preprocessors
    build_frozen_model(preprocessor).save("model.keras")
    ids = prepare(preprocessor, ["a new barn"])
    x = compute_token_vectors(directory, ids[ids >= 0])
    weighted_mean = np.average(x, 0, weights=[1, 2, 3, 4, 5])
    expected = np.concatenate([x[0], x.max(0), x.mean(0), x.sum(0) / 5**0.5, weighted_mean, x[-1]])
    actual = keras.saving.load_model("model.keras")(ids)[0]
    np.testing.assert_allclose(actual, standardise_vector(expected), atol=1e-4)
    assert preprocessor.signature.backbones[0].blocks[-1].shape == expected.shape


def test_boolean_pooling_keys_are_read_and_an_unknown_mode_is_rejected(tmp_path):
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    directory = write_bert(tmp_path, {"1_Pooling/config.json": flags})
    assert read_text_model_config(str(directory)).pooling == ("lasttoken",)
    write_configs(directory, {"1_Pooling/config.json": {"pooling_mode": "median"}})
    with pytest.raises(nasdsl.DataError, match="pooling_mode='median'"):
        read_text_model_config(str(directory))


def test_the_default_prompt_is_prepended_and_can_be_excluded_from_pooling(tmp_path):
    prompts = {"prompts": {"search": "query ", "other": "a "}, "default_prompt_name": "search"}
    configs = {
        "config_sentence_transformers.json": prompts,
        "sentence_bert_config.json": {"do_lower_case": True},
        "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False},
    }
    [preprocessor] = load_text_data(write_bert(tmp_path / "bert", configs)).preprocessors
    ids = prepare(preprocessor, ["NEW barn"])
    expected_ids = [VOCABULARY[token] for token in ("[CLS]", "query", "new", "barn", "[SEP]")]
    assert ids[ids >= 0].tolist() == expected_ids
    expected = compute_token_vectors(tmp_path / "bert", expected_ids)[2:].mean(0)
    actual = build_frozen_model(preprocessor)(ids)[0]
    np.testing.assert_allclose(actual, standardise_vector(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, POSITION_COUNT),
        ({"tokenizer_config.json": {"model_max_length": 40}}, 40),
        ({"sentence_bert_config.json": {"max_seq_length": 20}}, 20),
        ({"config.json": {"model_type": "roberta", "max_position_embeddings": 514}}, 512),
        ({"config.json": {"model_type": "gpt2", "n_positions": 1024}}, 1024),
        ({"config.json": {"config": {"max_sequence_length": 128}}}, 128),
        ({"config.json": {}}, 2048),
    ],
)
def test_the_token_limit_is_read_from_the_model(configs, expected, tmp_path):
    assert read_text_model_config(str(write_bert(tmp_path, configs))).token_limit == expected


@pytest.mark.parametrize(
    ("data_options", "layer_options", "limit"),
    [("", "", 40), ("length=44", "", 44), ("length=1000", "", 48), ("", "finetune=1", 4)],
)
def test_prediction_reads_up_to_the_limit_and_warns_beyond_it(
    data_options, layer_options, limit, tmp_path, caplog
):
    directory = write_bert(tmp_path / "bert", {"sentence_bert_config.json": {"max_seq_length": 40}})
    [preprocessor] = load_text_data(directory, data_options, layer_options).preprocessors
    assert ("exceeds the 48 positions" in caplog.text) == (data_options == "length=1000")
    with warnings.catch_warnings(action="error"):
        assert prepare(preprocessor, ["a " * (limit - 3) + "barn"])[0, -2] == VOCABULARY["barn"]
    with pytest.warns(UnfamiliarValuesWarning, match=f"longer than {limit} tokens in 1 of 2 rows"):
        assert prepare(preprocessor, ["a " * (limit - 1), "a"]).shape == (2, limit)


def test_a_length_without_room_for_text_is_rejected(tmp_path):
    with pytest.raises(nasdsl.DataError, match="`length=2` must exceed 2"):
        load_text_data(write_bert(tmp_path / "bert"), "length=2")


def test_held_out_texts_are_not_truncated_at_the_training_length(tmp_path):
    pd.DataFrame({"text": ["a " * 40, "barn"], "y": ["p", "q"]}).to_csv("test.csv", index=False)
    [split] = load_text_data(write_bert(tmp_path / "bert"), 'test="test.csv"').splits
    assert (split.x[split.test] >= 0).sum(axis=1).tolist() == [42, 3]


def test_truncation_before_an_embedding_warns_too():
    text = 'data "t.csv" target=y text=text length=3; model { embedding 4; globalpool }'
    with pytest.warns(UnfamiliarValuesWarning, match="longer than 3 words in 1 of 2 rows"):
        prepare(load_spec_data(text).preprocessors[0], ["a new flat", "a new ruined flat"])


def test_an_empty_text_has_finite_features_without_special_tokens(tmp_path):
    [preprocessor] = load_text_data(write_bert(tmp_path / "m", special_tokens=False)).preprocessors
    ids = prepare(preprocessor, pd.DataFrame({"text": ["", "barn"], "other": [1, 2]}))
    assert np.isfinite(build_frozen_model(preprocessor)(ids)).all()


def test_images_are_downscaled_with_antialiasing(tmp_path):
    stripes = np.zeros((20, 128, 128, 3), "uint8")
    stripes[:, :, ::4, 0] = np.arange(12, 252, 12).reshape(-1, 1, 1)
    text = f'model {{ pretrained "{write_resnet(tmp_path / "resnet")}" size=32 }}'
    [preprocessor] = load_spec_data(text, (stripes, np.arange(20) % 2)).preprocessors
    images = np.stack([stripes[-1], np.full_like(stripes[-1], (60, 0, 0))]).astype("float32")
    striped, uniform = np.asarray(build_frozen_model(preprocessor)(images))
    np.testing.assert_allclose(striped, uniform, atol=1e-4)


def test_cached_features_are_recomputed_when_the_code_changes(tmp_path, monkeypatch):
    text = SPEC.format("", f'"{write_bert(tmp_path / "bert", seed=2)}"')
    sources = [Path(shutil.copy(file, tmp_path)) for file in backbones.FEATURE_SOURCES]
    monkeypatch.setattr(backbones, "FEATURE_SOURCES", sources)

    def count_encoded_rows():
        load_spec_data(text, encoder=(encoder := InProcessEncoder()))
        return encoder.encoded_count

    assert [count_encoded_rows(), count_encoded_rows()] == [32, 0]
    sources[0].write_text("SMALLEST_SIDE = 64")
    assert count_encoded_rows() == 32


def test_the_edited_directory_has_the_tokenizer(tmp_path):
    run = run_search(SPEC.format("", f'"{write_bert(tmp_path / "bert")}"'), trials=1)
    (run.path / "best/model.py").write_text("# edited")
    model_folders.remove(StoredRun(run.path), "best")
    [copy] = run.path.glob("edited/trial-1/tokenizers/*/tokenizer.json")
    assert copy.read_bytes() == (tmp_path / "bert/tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("./model.keras", "not a single model file"),
        ("./t.csv", "is a file"),
        ("./empty", "has no config.json"),
        ("hf://owner/model/model.safetensors", "hf://OWNER/NAME"),
        ("kaggle://keras/bert", "kaggle://OWNER/MODEL"),
    ],
)
def test_check_rejects_what_a_search_would(model, message):
    Path("empty").mkdir()
    Path("s.nas").write_text(SPEC.format("", f'"{model}"'))
    result = CliRunner().invoke(app, ["check", "s.nas"])
    assert result.exit_code and message in f"{result.output}{result.exception}"


def test_a_run_stored_without_the_new_fields_keeps_its_features(hub, tmp_path):
    commit = hub.push_commit(write_bert(tmp_path / "bert", CLS_POOLING))
    text = SPEC.format("", f'"{MODEL_URI}"')
    run = run_search(text, trials=1)

    def remove_new_fields(fields):
        return {key: value for key, value in fields.items() if key not in ("pooling", "max_length")}

    with closing(sqlite3.connect(run.path / "run.db")) as database, database:
        for name, stored in database.execute("SELECT name, json FROM facts").fetchall():
            record = json.loads(stored.replace(f"@{commit}", ""), object_hook=remove_new_fields)
            database.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(record)))
    resumed = run_search(text, trials=2)
    assert resumed.path == run.path and len(resumed.trials) == 2
    preprocessor = resumed.export()["best"].preprocessor
    with pytest.warns(UnfamiliarValuesWarning, match="longer than 32 tokens"):
        ids = prepare(preprocessor, ["a " * 40])
    expected = standardise_vector(compute_token_vectors(tmp_path / "bert", ids[0]).mean(0))
    np.testing.assert_allclose(build_frozen_model(preprocessor)(ids)[0], expected, atol=1e-4)
