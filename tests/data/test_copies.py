"""No score rests on a copy of a training example."""

import numpy as np
import pandas as pd
import pytest
from data.samples import load, reviews, sales, write_images
from hypothesis import given, settings
from hypothesis import strategies as st

from nasdsl.data.dataset import load_dataset
from nasdsl.data.prediction import prepare
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(80, 4)).round(2), np.arange(80) % 2
FINE, RATINGS = RANDOM.random(80), RANDOM.integers(5, size=(80, 5))


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


FORMS = {
    "arrays": lambda rows: ((X[rows], Y[rows]), {}),
    "images": lambda rows: ((np.tile(X[rows, None, :, None], (1, 4, 1, 1)), Y[rows]), {}),
    "table": lambda rows: (frame(X[rows], Y[rows]).assign(id=range(len(rows))), {"target": ("y",)}),
    "one measurement": lambda rows: ((FINE[rows, None], Y[rows]), {}),
    "ratings": lambda rows: (frame(RATINGS[rows], Y[rows]), {"target": ("y",)}),
    "text": lambda rows: (reviews(80).iloc[rows], {"target": ("mood",)}),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from([{}, {"folds": 3}, {"limit": 60}, {"split": "ordered"}]),
    st.integers(0, 99),
)
def test_copies_stay_on_one_side(form, options, seed):
    random = np.random.default_rng(seed)
    originals = random.permutation(np.repeat(np.arange(80), random.integers(1, 5, 80)))
    given, own = FORMS[form](originals)
    for split in load(given, **own, **options, test=0.2, seed=seed).splits:
        sides = [set(originals[rows]) for rows in (split.train, split.validation, split.test)]
        assert all(sides) and sum(map(len, sides)) == len(set.union(*sides))


def test_independent_copies_are_split_like_any_rows():
    dataset = load((np.tile(X, (3, 1)), np.tile(Y, 3)), copies="independent")
    split = dataset.splits[0]
    assert set(split.train % 80) & set(split.validation % 80)
    assert "160 examples repeating another. Under `copies=independent`" in "".join(dataset.notes)


def test_rows_whose_few_categories_coincide_are_not_copies():
    table = frame(RANDOM.choice(["a", "b", "c"], (900, 3)), 0)
    table["y"] = (table["x0"] == table["x1"]) | (table["x2"] == "a")
    assert "stratified" in load(table, target=("y",)).notes[2]


def test_repeated_measurements_are_not_copies():
    table = frame(np.tile(X[:10], (20, 1)), RANDOM.normal(size=200))
    assert "stratified" in load(table, target=("y",)).notes[1]


def test_copies_of_a_held_out_file_leave_training_and_are_counted(tmp_path):
    frame(X, Y)[70:].to_csv(tmp_path / "test.csv", index=False)
    dataset = load(frame(X, Y)[:75], target=("y",), test=str(tmp_path / "test.csv"))
    split = dataset.splits[0]
    assert (len(split.test), max(*split.train, *split.validation)) == (10, 69)
    assert dataset.left_out == [
        "Left out: 5 examples (6%) with a copy among the held-out examples."
    ]


@pytest.mark.parametrize("table", [frame(X, Y), frame(X > 0, Y)])
def test_the_training_file_is_no_test_set(table, tmp_path):
    table.to_csv(tmp_path / "all.csv", index=False)
    with pytest.raises(DataError, match="80 of the 80 training examples are in the"):
        load(tmp_path / "all.csv", target=("y",), test=str(tmp_path / "all.csv"))


def test_a_test_folder_of_copies_is_refused(tmp_path):
    write_images(tmp_path / "train"), write_images(tmp_path / "test")
    with pytest.raises(DataError, match="12 of the 12 training examples"):
        load(tmp_path)


def test_a_validation_set_that_is_the_test_set_gives_way_to_another(tmp_path):
    held = {
        f"{name}_{part}": array[60:]
        for name, array in (("x", X), ("y", Y))
        for part in ("val", "test")
    }
    np.savez(tmp_path / "a.npz", x_train=X[:60], y_train=Y[:60], **held)
    split = load(tmp_path / "a.npz").splits[0]
    assert (len(split.test), len(split.validation), split.validation.max() < 60) == (20, 12, True)


@pytest.mark.parametrize("time", ["day", ()])
def test_a_forecast_does_not_train_on_the_period_of_its_test_file(time, tmp_path):
    table = sales(shops=["north"]).sort_values("day").drop(columns=[] if time else "day")
    table[60:].to_csv(tmp_path / "test.csv", index=False)
    options = {"target": ("units",), "time": time, "window": 3, "test": str(tmp_path / "test.csv")}
    split = load(table, **options).splits[0]
    assert split.y[split.validation].max() < split.y[split.test].min()


def test_the_groups_of_a_test_file_leave_training(tmp_path):
    table = frame(X, Y).assign(patient=np.arange(80) // 4)
    table[70:].to_csv(tmp_path / "test.csv", index=False)
    dataset = load(table[:70], target=("y",), group="patient", test=str(tmp_path / "test.csv"))
    assert max(*dataset.splits[0].train, *dataset.splits[0].validation) == 67


def test_a_replay_keeps_the_split_where_a_column_tells_nothing_in_training():
    table = frame(X, FINE).assign(rare=0)
    table.iloc[0] = table.iloc[1]
    table.loc[0, "rare"] = 1
    datasets = (load(table, target=("y",), test=0.2, seed=seed) for seed in range(40))
    seed, first = next((n, each) for n, each in enumerate(datasets) if each.preprocessors[0].idle)
    again = load_dataset(
        DataSettings(target=("y",), test=0.2),
        table,
        folds=None,
        seed=seed,
        scratch=None,
        stored=first.preprocessors,
    )
    assert sides(again) == sides(first)
    assert prepare(first.preprocessors[0], table.drop(columns="rare")).shape == (80, 4)


def sides(dataset):
    [split] = dataset.splits
    return [rows.tolist() for rows in (split.train, split.validation, split.test)]
