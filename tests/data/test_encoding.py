"""Tables as `encode` reads them, the scale of their targets, weights, and columns known ahead."""

import warnings

import numpy as np
import pandas as pd
import pytest
from data.samples import houses, load, load_as, sales

import nasdsl
from nasdsl.data.codes import codes_among
from nasdsl.data.portable.wording import UnfamiliarValuesWarning
from nasdsl.data.prediction import prepare
from nasdsl.data.preprocessor import side_by_side
from nasdsl.errors import DataError
from nasdsl.space import Space

pytestmark = pytest.mark.filterwarnings("ignore:.* training")


def shops(rows=3000, count=400, seed=0):
    random = np.random.default_rng(seed)
    numbers = random.integers(count, size=rows)
    table = pd.DataFrame({"shop": [f"shop {n}" for n in numbers], "size": random.random(rows)})
    return table.assign(y=random.normal(size=count)[numbers] + random.normal(size=rows))


def test_every_repeated_category_has_an_id_that_no_other_column_uses():
    table = shops().assign(town=[f"town {n % 30}" for n in range(3000)])
    dataset = load_as(table, "target=y", "encode")
    split, row = dataset.splits[0], dataset.splits[0].signature.row
    assert (row.ranks, row.ids) == (1, 2)
    shop, town = split.x[:, 1:3].T
    repeated = (table["shop"][split.train].value_counts() > 1).sum()
    assert len(set(shop)) == repeated + 1 > 256
    assert set(shop).isdisjoint(town) and town.max() == row.categories - 1
    new = prepare(dataset.preprocessors[0], table[:1].assign(shop="unheard of"))
    assert new[0, 1] == 0


def test_ranks_are_even_over_the_training_rows_and_end_with_them():
    table = shops().assign(size=lambda t: np.exp(9 * t["size"]))
    dataset = load_as(table, "target=y", "encode")
    ranks = np.sort(dataset.splits[0].x[dataset.splits[0].train, 0])
    np.testing.assert_allclose(ranks, np.linspace(0, 1, len(ranks)), atol=0.02)
    assert prepare(dataset.preprocessors[0], table[:2].assign(size=[-5, 1e12]))[:, 0].tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize("model", ["encode", "flatten"])
def test_a_mistyped_number_cannot_run_away(model):
    table = houses()
    preprocessor = load_as(table, "target=price ignore=[city, kind]", model).preprocessors[0]
    assert np.abs(prepare(preprocessor, table[:1].assign(**{"floor area": 2e6}))).max() < 14


def test_held_out_rows_teach_the_encoding_nothing():
    options, table = "target=y split=ordered validation=500", shops()
    changed = table.copy()
    changed.loc[2500:, ["shop", "size", "y"]] = "new shop", 1e6, -1.0
    changed.loc[2500:, "size"] += np.arange(500)
    assert (
        load_as(changed, options, "encode").preprocessors
        == load_as(table, options, "encode").preprocessors
    )


def test_folds_have_one_shape_and_their_inputs_can_be_set_side_by_side():
    table = houses().assign(city=[*["Bern", "Basel"] * 59, "Chur", "Zug"])
    dataset = load_as(table, "target=price", "encode", folds=4)
    assert len({repr(each.columns) for each in dataset.preprocessors}) == 4
    assert len({each.signature for each in dataset.preprocessors}) == 1
    joined, starts = side_by_side([*dataset.preprocessors, dataset.preprocessors[1]])
    assert starts[4] == starts[1]
    np.testing.assert_array_equal(
        prepare(joined, table), np.hstack([split.x for split in dataset.splits])
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_binary", [False, True])
def test_whole_numbers_are_codes_only_where_neighbours_are_unlike(seed, is_binary):
    random = np.random.default_rng(seed)
    values = random.integers(300, size=8000)
    effects = {
        "code": random.normal(size=300),
        "slope": np.arange(300) / 30 - 5,
        "none": np.zeros(300),
    }
    for name, effect in effects.items():
        y = effect[values] + random.logistic(size=8000)
        found = codes_among(1000.0 + 7 * values, (y > 2 if is_binary else y)[:, None].astype(float))
        assert len(found) == (300 if name == "code" else 0), name


def test_a_column_of_codes_is_embedded():
    table = shops().assign(shop=lambda t: 117_000 + t["shop"].str[5:].astype(int))
    dataset = load_as(table, "target=y", "encode")
    assert dataset.splits[0].signature.row.ids == 1
    assert any("as category with" in note and "'shop'" in note for note in dataset.notes)


def test_category_ids_are_never_read_as_amounts():
    spec = nasdsl.parse("model { encode?; dense 4 }")
    signature = load_as(shops(), "target=y", "encode").splits[0].signature
    assert [each.values for each in Space(spec, signature).enumerate()] == [{"encode.count": 1}]
    with pytest.raises(nasdsl.SpecError, match="encode reads the columns of a table"):
        Space(spec := nasdsl.parse("data digits; model { encode }"), spec.data.signature)


@pytest.mark.parametrize(
    ("target", "option", "transforms"),
    [
        (np.exp, "", ("log", "none")),
        (lambda y: np.floor(np.exp(y)), "task=regression", ("log", "none")),
        (np.exp, "transform=none", ("none",)),
        (lambda y: np.exp(y) - 1, "", ("none",)),
        (lambda y: y + 20, "", ("none",)),
        (lambda y: y + 20, "transform=log", ("log",)),
    ],
)
def test_the_logarithm_is_offered_for_a_skewed_target(target, option, transforms):
    dataset = load_as(shops().assign(y=lambda t: target(t["y"])), f"target=y {option}")
    space = Space(nasdsl.parse("model { dense 4 }"), dataset.splits[0].signature)
    assert tuple(each.training.transform for each in space.enumerate()) == transforms


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("target=y transform=log", "the target goes down to -"),
        ("target=shop transform=log", "not a regression"),
        ("target=size weight=y", r"row \d+.*is not a weight"),
        ("target=y weight=shop", "'shop'.*is not a number"),
        ("target=y weight=nothing", "every `weight` is 0"),
        ("target=y future=size", "`future` is for a forecast"),
        ("target=y future=size window=2 horizon=3", "at least its `horizon`"),
        ("target=y future=y window=3", "names the target"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(DataError, match=message):
        load_as(shops(300, 5).assign(nothing=0), options)


def test_a_weight_stays_with_its_row_and_is_no_input():
    table = houses().assign(share=np.arange(120) / 7)
    table.loc[3, ["price", "share"]] = np.nan
    dataset = load_as(table, "target=price weight=share")
    np.testing.assert_array_equal(dataset.splits[0].weights, table["share"].dropna())
    assert "share" not in [column.name for column in dataset.preprocessors[0].columns]
    assert prepare(dataset.preprocessors[0], houses()).shape[0] == 120


def test_a_forecast_reads_future_columns_as_far_as_its_horizon_and_no_others():
    table = sales().assign(price=lambda t: t["units"] + 0.5, share=lambda t: t["units"] + 1)
    options = (
        "target=units time=day group=shop window=4 horizon=3 future=price weight=share scale=none"
        " known=price"
    )
    dataset = load_as(table, options)
    split, preprocessor = dataset.splits[0], dataset.preprocessors[0]
    x, y = split.inputs(split.train), split.y[split.train]
    np.testing.assert_array_equal(x[:, -3:, -1], y + 0.5)
    assert (x[:, :, :-1].max(axis=(1, 2)) < np.maximum(y[:, 0], 2)).all()
    np.testing.assert_array_equal(split.weights[split.train], y[:, 0] + 1)

    north = table[table["shop"] == "north"].sort_values("day")[:7]
    [window] = prepare(preprocessor, north.assign(units=[0, 1, 2, 3, None, None, None]))
    np.testing.assert_array_equal(window, x[0])
    with pytest.warns(UnfamiliarValuesWarning, match="No forecast starts from a series' last 3"):
        prepare(preprocessor, north)
    with pytest.warns(UnfamiliarValuesWarning, match="'price' is empty in 3 rows ahead"):
        prepare(preprocessor, north.assign(units=np.nan, price=np.nan))


def test_a_missing_hour_is_noted_where_the_date_is_a_column_of_its_own():
    hours = pd.concat([sales(9, ["north"]).assign(hr=hour) for hour in range(24)]).sort_values(
        ["day", "hr"]
    )
    notes = load_as(
        hours.iloc[np.arange(len(hours)) != 50], "target=units time=[day, hr] window=3"
    ).notes
    assert any("Time jumps in 1 place;" in note for note in notes)


@pytest.mark.parametrize(("lowest", "is_floored"), [(0, True), (-0.1, False), (50, False)])
def test_answers_stop_at_zero_only_where_the_targets_plainly_do(lowest, is_floored):
    dataset = load_as(
        shops().assign(y=lambda t: t["size"].round(2) * 9 + lowest, size=1), "target=y"
    )
    assert (dataset.preprocessors[0].target_scales["none"].layers[-1].name == "ReLU") == is_floored


def test_an_arrays_columns_keep_their_places_where_a_fold_leaves_one_out():
    x = np.random.default_rng(0).random((60, 3))
    x[:, 0] = np.arange(60) == 7
    dataset = load_as((x, x[:, 1] * 9 + x[:, 2] * 7), "", "encode", folds=3)
    order = np.argsort([len(each.columns) for each in dataset.preprocessors])
    joined, _ = side_by_side([dataset.preprocessors[fold] for fold in order])
    assert joined.columns[0].name == "1"
    np.testing.assert_array_equal(
        prepare(joined, x), np.hstack([dataset.splits[fold].x for fold in order])
    )


def test_an_array_has_the_tables_order_though_a_fold_leaves_a_column_out():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(100, 4)), columns=["a", "rare", "c", "y"])
    table["rare"] = 0.0
    table.loc[load(table, target=("y",), folds=5).splits[0].validation[0], "rare"] = 1
    joined, _ = side_by_side(load(table, target=("y",), folds=5).preprocessors)
    assert [column.name for column in joined.columns][:3] == ["a", "c", "a"]
    x = table.drop(columns="y")
    np.testing.assert_array_equal(prepare(joined, x.to_numpy()), prepare(joined, x))


def test_a_forecast_warns_of_a_jump_in_time_that_training_did_not_have():
    days = pd.bdate_range("2024-01-01", periods=100)
    table = pd.DataFrame({"day": days, "units": np.arange(100) * 37 % 101 + 0.5})
    [preprocessor] = load(table, target=("units",), time="day", window=5).preprocessors
    with warnings.catch_warnings(action="error"):
        prepare(preprocessor, table)
    with pytest.warns(UnfamiliarValuesWarning, match="Time jumps"):
        prepare(preprocessor, table.drop(range(90, 95)))


def test_an_example_is_shown_as_its_user_knows_it():
    table = pd.DataFrame({"when": pd.date_range("2024-01-01 07:30", periods=60, freq="31h")})
    table = table.assign(size=np.arange(60) * 37 % 61 / 10 + 0.2, y=np.arange(60) % 2)
    assert load(table, target=("y",)).cells(0) == {"when": "2024-01-01 07:30:00", "size": "0.2"}
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    np.savez("sets.npz", x_train=x[:40], y_train=y[:40], x_val=x[40:], y_val=y[40:])
    dataset = load("sets.npz")
    assert dataset.cells(dataset.splits[0].validation[3]) == {"validation example": "3"}
    assert any(note.endswith("as the data came.") for note in dataset.notes)
