"""Tables and images as spreadsheets, cameras and instruments save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from data.samples import kinds, load_as
from PIL import Image

import nasdsl
from nasdsl.data.prediction import prepare
from nasdsl.errors import DataError
from nasdsl.scaffold.starter import starter_spec


def make_table(row_count=90, **columns):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, row_count)).round(3)
    return pd.DataFrame({"x": x, "y": y, **columns})


def assert_same_inputs(actual, expected):
    np.testing.assert_allclose(actual.splits[0].x, expected.splits[0].x, atol=1e-6)
    np.testing.assert_array_equal(actual.splits[0].y, expected.splits[0].y)


@pytest.mark.parametrize(
    "template",
    [
        "{}h {}m",
        "{}h{}min",
        "{} hours, {} minutes",
        "PT{}H{}M",
        "{} hr {} mins",
        "0 days {}:{:02}:00",
    ],
)
def test_durations_are_read_as_seconds(template):
    minutes = np.random.default_rng(1).integers(5, 900, 90)
    texts = [template.format(*divmod(value, 60)) for value in minutes]
    texts[:3], minutes[:3] = ["45m", "2h", "1 day"], [45, 120, 1440]
    dataset = load_as(make_table(trip=texts), "target=y")
    assert_same_inputs(dataset, load_as(make_table(trip=60 * minutes), "target=y"))
    with pytest.raises(DataError, match="'soon', which is not a duration"):
        prepare(dataset.preprocessors[0], pd.DataFrame({"x": [0], "trip": ["soon"]}))


@pytest.mark.parametrize("name", ["Order Date", "shipDate", "day"])
def test_day_numbers_under_the_name_of_a_date_are_dates(name):
    days = np.arange(90)
    dataset = load_as(make_table(**{name: 45_100 + days}), "target=y")
    dates = pd.Timestamp("1899-12-30") + pd.to_timedelta(45_100 + days, "D")
    assert_same_inputs(dataset, load_as(make_table(**{name: dates}), "target=y"))
    assert kinds(load_as(make_table(update_cost=45_100 + days**2 // 9), "target=y")) == {
        "x": "number",
        "update_cost": "number",
    }


@pytest.mark.parametrize("units", ["m/s,,°C", "[m],[-],[K]", "kg,name,$"])
def test_a_row_of_units_is_skipped_in_training_and_prediction(units, saved):
    table = make_table(kind=list("abc") * 30)[["x", "kind", "y"]]
    header, body = table.to_csv(index=False).split("\n", 1)
    path = saved(f"{header}\n{units}\n{body}")
    dataset = load_as(path, "target=y")
    assert_same_inputs(dataset, load_as(table, "target=y"))
    assert any(note.startswith("Units:") for note in dataset.notes)
    for new in (path, table):
        np.testing.assert_array_equal(prepare(dataset.preprocessors[0], new), dataset.splits[0].x)


def test_one_word_in_the_first_row_is_an_error_and_no_row_of_units(saved):
    table = make_table().astype(object)
    table.loc[0, "x"] = "oops"
    with pytest.raises(DataError, match="'oops'"):
        load_as(saved(table.to_csv(index=False)), "target=y")


def create_workbook(table):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Quarterly report"])
    workbook.active.merge_cells("A1:C1")
    for row in [list(table), *table.to_numpy().tolist()]:
        workbook.active.append(row)
    return workbook


def test_a_merged_cell_fills_its_rows_and_a_hidden_sheet_is_no_candidate(tmp_path):
    table = make_table(plant=np.repeat(["Oslo", "Graz", "Lyon"], 30))
    workbook = create_workbook(table)
    for state in ("hidden", "veryHidden"):
        workbook.copy_worksheet(workbook.worksheets[0]).sheet_state = state
    for start in (3, 33, 63):
        workbook.worksheets[0].merge_cells(f"C{start}:C{start + 29}")
    workbook.save(tmp_path / "plants.xlsx")
    assert_same_inputs(load_as(tmp_path / "plants.xlsx", "target=y"), load_as(table, "target=y"))


def test_a_formula_without_a_value_is_refused_unless_its_column_is_ignored(tmp_path):
    table = make_table(double=[f"=A{row}*2" for row in range(3, 93)])
    create_workbook(table).save(path := tmp_path / "formulas.xlsx")
    with pytest.raises(DataError, match=r"cell C3 of .* has a formula that was never calculated"):
        load_as(path, "target=y")
    assert kinds(load_as(path, "target=y ignore=double")) == {"x": "number"}


@pytest.mark.parametrize(
    ("name", "is_smooth", "task"),
    [("age", False, "regression"), ("n", True, "regression"), ("intent", False, "multiclass")],
)
def test_evenly_spread_integers_are_a_quantity_if_their_name_or_an_input_shows_it(
    name, is_smooth, task
):
    rng, values = np.random.default_rng(0), np.tile(np.arange(1, 61), 10)
    means = np.sqrt(np.arange(61)) if is_smooth else rng.normal(size=61)
    table = pd.DataFrame({"x": means[values] + rng.normal(size=600), "z": rng.normal(size=600)})
    dataset = load_as(table.assign(**{name: values}), f"target={name}")
    assert dataset.preprocessors[0].signature.task == task


def save_images(directory, images, suffix="png"):
    for index, pixels in enumerate(images):
        (directory / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / "ab"[index % 2] / f"{index}.{suffix}")
    return directory


@pytest.mark.parametrize("stuck_count", [1, 40])
def test_stuck_pixels_do_not_flatten_deep_images(stuck_count, tmp_path):
    images = np.random.default_rng(0).integers(900, 1100, (40, 20, 20), dtype=np.uint16)
    images[:stuck_count, 4, 4], images[:stuck_count, 9, 9] = 65_535, 0
    assert np.ptp(load_as(save_images(tmp_path, images)).splits[0].x[:, 10:]) > 80


def test_a_large_jpeg_is_decoded_at_a_reduced_size_to_about_the_same_pixels(tmp_path, monkeypatch):
    scenes = np.random.default_rng(0).integers(256, size=(8, 6, 6, 3), dtype=np.uint8)
    photos = [Image.fromarray(scene).resize((640, 480), Image.BICUBIC) for scene in scenes]
    directory = save_images(tmp_path, map(np.asarray, photos), "jpg")
    files = sorted(directory.rglob("*.jpg"))
    expected = [Image.open(file).resize((24, 24), Image.BILINEAR) for file in files]
    sizes, resize = set(), Image.Image.resize

    def record_size(image, *arguments):
        sizes.add(image.size)
        return resize(image, *arguments)

    monkeypatch.setattr(Image.Image, "resize", record_size)
    np.testing.assert_allclose(
        load_as(directory, "size=24").splits[0].x, np.int32(expected), atol=8
    )
    assert sizes == {(80, 60)}


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("axis", ["horizontal", "vertical"])
def test_init_flips_images_only_if_that_preserves_their_class(axis, as_array, tmp_path):
    rng, ramp = np.random.default_rng(0), np.linspace(0, 120, 20)
    images = rng.integers(0, 120, (60, 20, 20, 3)) + ramp[:, None]
    images[::2] = images[::2, :, ::-1]
    images = np.uint8(images if axis == "horizontal" else images.swapaxes(1, 2))
    np.savez(tmp_path / "images.npz", x=images, y=np.arange(60) % 2)
    source = tmp_path / "images.npz" if as_array else save_images(tmp_path / "images", images)
    assert ("flip=" in starter_spec(str(source), None, tmp_path)) == (axis == "vertical")


@pytest.mark.parametrize(
    ("name", "message"),
    [("1.HEIC", "HEIC photo.*convert"), ("1.wav", r"audio.*\.npz"), ("1.keras", "trained model")],
)
def test_another_format_is_named_with_what_to_do(name, message, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / name).write_bytes(bytes(range(256)))
    for source in (tmp_path, tmp_path / "a" / name):
        with pytest.raises(DataError, match=message):
            starter_spec(str(source), None, tmp_path)


def test_a_model_is_no_spec():
    with pytest.raises(nasdsl.UsageError, match="is a trained model, not a spec"):
        nasdsl.load("model.keras")


def test_months_and_rates_are_not_read_as_durations_or_dates():
    table = make_table(term=["2W", "1M", "6M"] * 30, tons_per_day=40_000 + np.arange(90) ** 2 % 997)
    assert kinds(load_as(table, "target=y")) == {
        "x": "number",
        "term": "category",
        "tons_per_day": "number",
    }


def test_init_takes_a_path_without_quotes_in_set(cli, tmp_path):
    (tmp_path / "held out").mkdir()
    make_table(120)[:90].to_csv(tmp_path / "train.csv", index=False)
    make_table(120)[90:].to_csv(tmp_path / "held out/test.csv", index=False)
    cli("init", "train.csv", "--set", "test=held out/test.csv", "--set", "validation=0.3")
    data = nasdsl.load(tmp_path / "train.nas").data
    assert (data.test, data.validation) == (str(tmp_path / "held out/test.csv"), 0.3)
