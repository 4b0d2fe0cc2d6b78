import numpy as np
import pytest
from data.samples import houses, load
from hypothesis import given, settings
from hypothesis import strategies as st

from nasdsl.errors import DataError


def classes(*sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(y), dtype=float)[:, None], y


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(8, 200), min_size=2, max_size=5),
    st.sampled_from([None, 2, 5]),
    st.integers(0, 9),
)
def test_every_row_is_used_once_and_classes_stay_in_proportion(sizes, folds, seed):
    x, y = classes(*sizes)
    dataset = load((x, y), folds=folds, seed=seed, test=0.25, validation=0.25)
    for split in dataset.splits:
        parts = (split.train, split.validation, split.test)
        assert sorted(np.concatenate(parts)) == list(range(len(y)))
        for rows in parts:
            counts = np.bincount(y[rows], minlength=len(sizes))
            assert counts.min() > 0
            assert np.abs(counts - np.array(sizes) * len(rows) / len(y)).max() < 3
    refit, _ = dataset.refit()
    assert len(refit.validation) == 0
    assert sorted([*refit.train, *refit.test]) == list(range(len(y)))
    if folds:
        assert sorted(np.concatenate([s.validation for s in dataset.splits])) == list(refit.train)


def test_the_seed_fixes_the_split():
    first, again, other = (load(classes(50, 50), seed=s).splits[0].train for s in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (100, {}, (80, 20, 0)),
        (10_000, {}, (9_000, 1_000, 0)),
        (100, {"validation": 30, "test": 0.1}, (60, 30, 10)),
        (10_000, {"limit": 500}, (500, 100, 0)),
        (10_000, {"limit": 500, "folds": 3}, (500, 250, 0)),
    ],
)
def test_amounts(rows, options, expected):
    split = load(classes(rows // 2, rows // 2), **options).splits[0]
    assert (len(split.train), len(split.validation), len(split.test)) == expected
    assert split.y[split.train].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("folds", [None, 4])
@pytest.mark.parametrize("way", [None, "ordered"])
def test_a_group_stays_on_one_side(folds, way):
    street = np.arange(120) // 7
    options = {"target": ("price",), "group": "street", "test": 0.2, "split": way}
    dataset = load(houses().assign(street=street), folds=folds, **options)
    assert "street" not in [entry.name for entry in dataset.preprocessors[0].columns]
    for split in dataset.splits:
        sides = [set(street[rows]) for rows in (split.train, split.validation, split.test)]
        assert all(sides)
        assert sum(map(len, sides)) == len(set.union(*sides))


@pytest.mark.parametrize("folds", [None, 3])
def test_a_time_column_holds_out_later_rows(folds):
    table = houses().assign(sold=lambda table: table["sold"].dt.to_period("M").dt.start_time)
    sold = table["sold"].to_numpy()
    for split in load(table, target=("price",), time="sold", test=0.1, folds=folds).splits:
        assert sold[split.train].max() < sold[split.validation].min()
        assert sold[split.validation].max() < sold[split.test].min()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (classes(30, 1), {}, "only one example of the class 1.*task=regression"),
        (classes(9, 9, 1, 1, 1), {"folds": 5}, "only one example of the classes 2, 3, 4"),
        (classes(30, 30), {"validation": 60}, "leaves none to train on"),
        (classes(30, 30), {"validation": 0}, "raise `validation`"),
        (classes(50, 50, 5), {"split": "ordered"}, "no training example has the class 2"),
        (houses(), {"target": ("price",), "group": "city", "folds": 4}, "3 groups, too few"),
    ],
)
def test_a_split_that_cannot_work_says_why(data, options, message):
    with pytest.raises(DataError, match=message):
        load(data, **options)


def test_every_row_that_a_split_leaves_out_is_counted():
    table = houses().assign(day=np.arange(120), street=np.arange(120) // 10)
    table.loc[119, "street"] = 0
    options = {"target": ("price",), "time": "day", "group": "street", "validation": 20}
    dataset = load(table, **options, limit=60)
    assert "60 training, 20 validation" in dataset.notes[1]
    assert dataset.left_out[0].startswith("Left out: 10 examples (8%) whose `group`")
    assert dataset.notes[2] == "Left out: 30 examples (25%) beyond `limit`."
    table.loc[113:, "street"] = range(7)
    with pytest.raises(DataError, match=r"leave out 70 of 120 rows.*Remove `group`"):
        load(table, **options)
