"""A starter spec compiles, loads its data, and has candidates that fit it."""

import random

import numpy as np
import pandas as pd
import pytest
from data.samples import discs, houses, listings, load, reviews, sales, write_images
from PIL import Image

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings
from nasdsl.scaffold.pretrained import DINO, ENGLISH, MULTILINGUAL
from nasdsl.scaffold.starter import starter_spec
from nasdsl.space import Space


def start(path, target=None, **given):
    text = starter_spec(str(path), target, path.parent, DataSettings(**given))
    spec = nasdsl.parse(text, path.with_name("spec.nas"))
    dataset = load_dataset(spec.data, path, folds=spec.search.folds, seed=0, scratch=path.parent)
    signature = dataset.splits[0].signature
    candidate = Space(spec, signature).sample(random.Random(0))
    if not spec.data.backbones:
        assert candidate.graph.nodes[-1].shape == (*signature.answer_axes, signature.outputs)
    return text, spec


def start_table(table, folder, target=None, **given):
    table.to_csv(folder / "table.csv", index=False)
    return start(folder / "table.csv", target, **given)


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.setattr("nasdsl.scaffold.survey.has_the_extra", lambda: False)


def test_leaks_and_identifiers_are_left_out_with_a_reason(tmp_path):
    table = houses().assign(owner=[f"o{n}" for n in range(120)])
    table['has "lawn"\nor not'] = table["garden"].map({True: "yes", False: "no"})
    text, spec = start_table(table, tmp_path, "Garden")
    assert spec.data.ignore == ('has "lawn"\nor not', "owner")
    assert "gives the target away" in text
    assert "# 'owner' is ignored: it identifies rows." in text
    assert 'data "table.csv" target=garden' in text
    assert spec.search.folds == 5


def test_an_identifier_whose_rows_are_unrelated_is_a_category(tmp_path):
    table = houses().assign(owner_id=np.arange(120) // 3, agent_id=np.arange(120) % 4)
    text, spec = start_table(table, tmp_path, "price,rooms")
    assert spec.data.target == ("price", "rooms")
    assert (spec.data.group, spec.data.categorical) == ((), ("owner_id", "agent_id"))
    assert "add time=sold" in text
    assert "--horizon" in text


@pytest.mark.parametrize("rare", [0, 1])
def test_the_objective_is_about_the_rare_class_whatever_its_label(rare, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.random(3000), "label": (random.random(3000) < 0.06) == rare})
    text, spec = start_table(table.astype({"label": int}), tmp_path)
    assert "maximize val_pr_auc" in text and "class_weight" not in text
    assert load(tmp_path / "table.csv", **dict(spec.data)).preprocessors[0].labels[1] == rare


@pytest.mark.parametrize(
    ("rows", "test", "folds"), [(3_000, None, 5), (30_000, 0.05, 5), (100_000, 0.1, None)]
)
def test_a_table_is_encoded_and_averaged_and_a_large_one_gets_a_test_set(
    rows, test, folds, tmp_path
):
    table = pd.DataFrame(np.random.default_rng(0).random((rows, 2)), columns=["a", "y"])
    _, spec = start_table(table, tmp_path)
    assert spec.data.encodes and spec.search.ensemble > 1
    assert (spec.data.test, spec.search.folds) == (test, folds)


@pytest.mark.parametrize(
    ("spacing", "window"), [("15min", 192), ("h", 168), ("D", 28), ("W", 52), ("MS", 24)]
)
def test_a_forecasts_window_suits_the_spacing(spacing, window, tmp_path):
    times = pd.date_range("1950-01-01", periods=1000, freq=spacing)
    table = pd.DataFrame({"when": times, "y": np.random.default_rng(0).random(1000)})
    _, spec = start_table(table, tmp_path, horizon=3)
    assert (spec.data.time, spec.data.window, spec.data.horizon) == (("when",), window, 3)


def test_a_forecast_finds_its_series_and_an_hour_beside_the_date(tmp_path, cli):
    hours = pd.concat([sales(40).assign(hr=hour) for hour in range(24)])
    hours.assign(units=np.random.default_rng(0).random(len(hours)), open=hours["hr"] > 8).to_csv(
        tmp_path / "a.csv", index=False
    )
    cli("init", "a.csv", "--target", "units", "--horizon", 24, "--future", "open", "--future", "hr")
    data = nasdsl.load(tmp_path / "a.nas").data
    assert (data.time, data.group, data.window, data.future) == (
        ("day", "hr"),
        ("shop",),
        168,
        ("open", "hr"),
    )


def test_whole_numbers_too_rare_for_classes_are_a_quantity(tmp_path):
    table = houses()
    table.loc[0, "rooms"] = 11
    assert start_table(table, tmp_path, "rooms")[1].data.task == "regression"


@pytest.mark.usefixtures("without_the_extra")
def test_little_text_is_a_bag_of_words_with_a_hint_of_embedding(tmp_path):
    text, spec = start_table(reviews(), tmp_path, "mood")
    assert not spec.data.tokens
    assert "start the model with `embedding`" in text


@pytest.mark.usefixtures("without_the_extra")
def test_much_text_gets_an_embedding(tmp_path):
    assert start_table(reviews(10_000), tmp_path, "mood")[1].data.tokens


def test_images_get_convolutions(tmp_path):
    text, spec = start(write_images(tmp_path / "photos"))
    assert "conv" in text
    assert spec.data.size == (12, 13)


@pytest.mark.parametrize("shape", [(5,), (12, 3), (28, 28, 1), (2, 9, 1), (6, 6, 6, 1)])
def test_arrays_of_any_shape(shape, tmp_path):
    np.savez(
        tmp_path / "a.npz", x=np.random.default_rng(0).random((40, *shape)), y=np.arange(40) % 2
    )
    assert "minimize val_loss" in start(tmp_path / "a.npz")[0]


def test_the_target_is_asked_for_rather_than_guessed(tmp_path):
    with pytest.raises(DataError, match=r"`--target NAME`.*'sold', 'city'"):
        start_table(houses(), tmp_path)


def test_a_file_without_a_header_gets_the_option(tmp_path):
    houses().to_csv(tmp_path / "a.data", index=False, header=False)
    text, spec = start(tmp_path / "a.data")
    assert (spec.data.header, spec.data.target) == (False, ("7",))
    assert "The last column is taken for the target" in text


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(650) % 30, "multiclass"),
        (np.repeat(np.arange(25), np.arange(25, 0, -1) * 2), "regression"),
    ],
)
def test_whole_numbers_say_how_they_were_taken(values, task, tmp_path):
    text, spec = start_table(houses(650).assign(y=values), tmp_path)
    assert spec.data.task == task and "The target's numbers are" in text


def test_a_square_grid_of_floats_is_an_image(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).random((40, 9, 9)), y=np.arange(40) % 2)
    assert start(tmp_path / "a.npz")[1].data.shape == (9, 9, 1)


def test_what_stops_init_can_be_settled_with_set(tmp_path, cli):
    (tmp_path / "a.csv").write_text("x;y\n" + "".join(f"1.{n + 100};{n % 2}\n" for n in range(30)))
    assert "--set decimal=point" in cli("init", "a.csv", status=2).stderr
    assert (
        'data "a.csv" target=y decimal=comma'
        in cli("init", "a.csv", "--set", "decimal=comma").stdout
    )


def test_there_are_no_more_folds_than_groups(tmp_path):
    table = houses().assign(site=list("abcd") * 30)
    assert start_table(table, tmp_path, "price", group=("site",))[1].search.folds == 4


def test_a_future_column_that_training_never_sees_change_is_not_ignored_too(tmp_path):
    table = sales(200).assign(offer=lambda t: t["day"] > "2024-07-14")
    _, spec = start_table(table, tmp_path, "units", horizon=2, future=("offer",))
    assert "offer" not in spec.data.ignore


def write_photos(folder, side):
    for number, image in enumerate(discs(12, side)[0]):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


def models(spec):
    return {request.reads: request.model for request in spec.data.backbones}


@pytest.mark.parametrize(("side", "size"), [(16, None), (64, (112, 112)), (300, (224, 224))])
def test_photos_get_a_pretrained_model_and_icons_do_not(side, size, tmp_path):
    _, spec = start(write_photos(tmp_path / "p", side))
    assert (spec.data.size, models(spec)) == ((size, {"input": DINO}) if size else ((16, 16), {}))


@pytest.mark.usefixtures("without_the_extra")
def test_without_the_extra_it_says_what_that_would_gain(tmp_path):
    text, spec = start(write_photos(tmp_path / "p", 64))
    assert not models(spec) and "87% in place of 62%" in text and "[pretrained]" in text


def test_the_language_of_a_text_chooses_its_model(tmp_path):
    assert models(start_table(reviews(), tmp_path, "mood")[1]) == {"input": ENGLISH}
    german = reviews().replace({r"\bthe\b": "der", r"\band\b": "und"}, regex=True)
    _, spec = start_table(german.assign(age=np.arange(100) % 7), tmp_path, "mood")
    assert models(spec) == {"review": MULTILINGUAL} and spec.data.encodes


@pytest.mark.parametrize("columns", [["photo"], ["photo", "area"]])
def test_a_column_of_images_is_read(columns, tmp_path):
    _, spec = start_table(listings(tmp_path)[[*columns, "price"]], tmp_path, "price")
    assert (spec.data.image, spec.data.encodes) == (("photo",), "area" in columns)


def test_masks_autoencoders_and_mixed_targets_get_a_start_too(tmp_path):
    for name, arrays in zip(("images", "masks"), discs(12, 18), strict=True):
        (tmp_path / name).mkdir()
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(tmp_path / name / f"{number}.png")
    text, spec = start(tmp_path / "images", masks=str(tmp_path / "masks"))
    assert spec.data.size == (20, 20) and "U-Net" in text and "maximize val_iou" in text
    np.savez(tmp_path / "d.npz", **dict(zip("xy", discs(12, 18), strict=True)))
    assert "dilation" in start(tmp_path / "d.npz")[0]
    for path in ("images", "d.npz"):
        assert start(tmp_path / path, "input")[1].data.reconstructs
    assert start_table(houses(), tmp_path, "input")[1].data.reconstructs
    assert "minimize val_loss" in start_table(houses(), tmp_path, "price,kind")[0]
