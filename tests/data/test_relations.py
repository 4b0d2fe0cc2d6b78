"""Related examples stay on one side of every split, and unrelated ones are not grouped."""

import numpy as np
import pandas as pd
import pytest
from data.samples import kinds, load_as
from PIL import Image

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.data.sources import combine_arguments
from nasdsl.errors import DataError
from nasdsl.scaffold.starter import starter_spec


def assert_separated(dataset, labels):
    labels = np.asarray(labels)
    for split in dataset.splits:
        parts = [set(labels[rows]) for rows in (split.train, split.validation, split.test)]
        assert sum(map(len, parts)) == len(set().union(*parts))


def get_shared_count(dataset, labels):
    split, labels = dataset.splits[0], np.asarray(labels)
    return len(set(labels[split.train]) & set(labels[split.validation]))


def make_machines(seed=0, machine_count=70, noise=0.1):
    """Between 2 and 8 inspections of each machine, whose state is unrelated to the readings."""
    rng = np.random.default_rng(seed)
    machines = rng.permutation(np.arange(machine_count).repeat(rng.integers(2, 9, machine_count)))
    readings = rng.normal(size=(machine_count, 6))[machines]
    readings += rng.normal(0, noise, readings.shape)
    table = pd.DataFrame(readings.round(3), columns=list("abcdef"))
    table["shift"] = rng.choice(["day", "night"], len(table))
    table["state"] = rng.choice(["worn", "sound"], machine_count)[machines]
    return table, machines


KEY_FORMATS = {
    "text": lambda machines: [f"unit-{7919 * machine % 1000:x}" for machine in machines],
    "consecutive": lambda machines: machines,
    "sparse": lambda machines: 100_000 + 7919 * machines,
}


@pytest.mark.parametrize("key_format", KEY_FORMATS)
@pytest.mark.parametrize("options", ["", "test=0.2", "ignore=k"])
def test_an_entity_key_is_found_whatever_its_type(key_format, options):
    table, machines = make_machines(noise=0.7)
    table["k"] = KEY_FORMATS[key_format](machines)
    dataset = load_as(table, f"target=state {options}", folds=4)
    assert_separated(dataset, machines)
    assert "k" not in kinds(dataset)
    assert any("'k'" in note and "`group=none`" in note for note in dataset.notes)


def test_an_entity_with_a_varying_target_is_found_by_its_repeating_rows():
    table, machines = make_machines()
    rng = np.random.default_rng(1)
    table["wear"] = rng.normal(size=70)[machines] + rng.normal(0, 0.3, len(table))
    assert_separated(load_as(table.assign(k=machines), "target=wear ignore=state"), machines)


def test_a_constant_measurement_of_an_entity_is_no_leak_and_stays_an_input():
    table, machines = make_machines(machine_count=40)
    table, machines = pd.concat([table] * 2, ignore_index=True), np.tile(machines, 2)
    table["a"] += np.random.default_rng(1).normal(0, 0.1, len(table))
    table["mass"] = np.random.default_rng(2).uniform(50, 90, 40).round(2)[machines]
    for given in (table, table.assign(k=machines)):
        dataset = load_as(given, "target=state")
        assert_separated(dataset, machines)
        assert "mass" in kinds(dataset)


def test_rows_without_a_key_are_groups_of_their_own():
    table, machines = make_machines(noise=0.7)
    table["k"] = np.where(machines < 5, "", KEY_FORMATS["text"](machines))
    labels = np.where(machines < 5, -1 - np.arange(len(table)), machines)
    assert_separated(load_as(table, "target=state", folds=3), labels)


@pytest.mark.parametrize("as_array", [False, True])
def test_rows_that_nearly_repeat_are_found_without_a_key(as_array):
    table, machines = make_machines(noise=0.03)
    given = (table[list("abcdef")].to_numpy(), table["state"].to_numpy()) if as_array else table
    target = "" if as_array else "target=state"
    assert_separated(load_as(given, target, folds=3), machines)
    for option in ("group=none", "copies=independent"):
        assert get_shared_count(load_as(given, f"{target} {option}"), machines) > 20


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("target", ["price", "is_sold"])
def test_a_category_with_signal_stays_an_input(seed, target):
    rng = np.random.default_rng(seed)
    towns = rng.integers(60, size=900)
    table = pd.DataFrame(rng.normal(size=(60, 4)).round(4)[towns], columns=list("wxyz"))
    table = table.assign(town_id=towns, area=rng.normal(size=900), age=rng.integers(80, size=900))
    price = 3 * rng.normal(size=60)[towns] + table["area"] + rng.normal(size=900)
    table[target] = price if target == "price" else price > 0
    dataset = load_as(table, f"target={target}")
    assert dataset.preprocessors[0].relations == () and "town_id" in kinds(dataset)


def test_a_finer_label_is_a_leak_and_no_group():
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=600)
    table = pd.DataFrame(rng.normal(size=(600, 4)) + 3 * (codes % 2)[:, None]).add_prefix("x")
    with pytest.raises(DataError, match="'code' gives the target away"):
        load_as(table.assign(code=[f"c{code}" for code in codes], y=codes % 2), "target=y")


def test_a_held_out_file_that_shares_most_entities_is_refused():
    table, machines = make_machines(noise=0.7)
    table["k"] = machines
    with pytest.raises(DataError, match="write `group=none`"):
        load_as(combine_arguments(table[100:], table[:100]), "target=state")


def test_a_key_can_have_several_columns():
    table, machines = make_machines(noise=3)
    table = table.assign(site=machines // 10, unit=machines % 10)
    dataset = load_as(table, "target=state group=[site, unit]", folds=5)
    assert_separated(dataset, machines)
    assert get_shared_count(dataset, machines // 10) > 0
    assert kinds(dataset).keys().isdisjoint(["site", "unit"])


@pytest.mark.parametrize("form", ["npz", "arrays", "frame", "frame and series"])
def test_groups_can_be_given_beside_the_data(form, tmp_path):
    table, machines = make_machines(noise=3)
    x, y = table[list("abcdef")], table["state"]
    np.savez(tmp_path / "data.npz", x=x, y=y == "worn", groups=machines)
    given = {
        "npz": tmp_path / "data.npz",
        "arrays": combine_arguments((x.to_numpy(), y.to_numpy()), None, machines),
        "frame": combine_arguments(table, None, pd.Series(machines).astype(str)),
        "frame and series": combine_arguments((x, y), None, list(machines)),
    }[form]
    dataset = load_as(given, "target=state" * (form == "frame") + " test=0.2", folds=3)
    assert_separated(dataset, machines)
    assert dataset.splits[0].x.shape[1] <= 8


def test_groups_of_the_wrong_length_are_refused():
    with pytest.raises(DataError, match=r"`groups` has shape \(5,\), but there are 40 examples"):
        load_as(combine_arguments((np.eye(40), np.arange(40) % 2), None, np.arange(5)))


def test_a_run_with_groups_refuses_data_without_them(tmp_path):
    x, y = np.eye(40), np.arange(40) % 2
    stored = load_as(combine_arguments((x, y), None, np.arange(40) // 2)).preprocessors
    with pytest.raises(DataError, match="the search had `groups`"):
        load_as((x, y), stored=stored)


def make_windows(recording_count, length, stride, channel_count=2, seed=0):
    """Shuffled windows of 24 steps, with the recording and the start of each."""
    rng = np.random.default_rng(seed)
    recordings = rng.normal(size=(recording_count, length, channel_count)).astype(np.float32)
    starts = np.arange(0, length - 23, stride)
    sources = rng.permutation([(r, start) for r in range(recording_count) for start in starts])
    x = np.stack([recordings[r, start : start + 24] for r, start in sources])
    return x, *sources.T


@pytest.mark.parametrize("layout", ["steps first", "channels first", "flat", "quantised"])
@pytest.mark.parametrize("stride", [1, 12])
def test_overlapping_windows_stay_with_their_recording(layout, stride):
    x, recordings, _ = make_windows(16, 24 + 8 * stride, stride)
    x = {
        "steps first": x,
        "channels first": x.swapaxes(1, 2),
        "flat": x.reshape(len(x), -1),
        "quantised": (3 * x).round(),
    }[layout]
    assert_separated(load_as((x, recordings % 2), "test=0.2", folds=3), recordings)
    assert get_shared_count(load_as((x, recordings % 2), "group=none"), recordings) > 5


@pytest.mark.parametrize("folds", [None, 4])
def test_windows_of_one_long_recording_share_no_readings_across_the_split(folds):
    x, _, starts = make_windows(1, 3000, 4)
    for split in load_as((x, starts // 100 % 2), folds=folds).splits:
        assert np.abs(starts[split.train, None] - starts[split.validation]).min() >= 24
        assert len(split.train) > len(x) / 2


@pytest.mark.parametrize("kind", ["normal", "binary", "padded"])
def test_independent_sequences_are_not_grouped(kind):
    rng = np.random.default_rng(0)
    x = {
        "normal": rng.normal(size=(3000, 16, 1)),
        "binary": rng.integers(2, size=(3000, 16, 1)).astype(float),
        "padded": np.pad(rng.integers(1, 6, (3000, 10, 1)), ((0, 0), (3, 3), (0, 0))) * 1.0,
    }[kind]
    assert load_as((x, rng.integers(2, size=3000))).preprocessors[0].relations == ()


def save_scenes(directory, get_path, scene_count=24):
    """Three versions of each scene. Returns the scene of each file, in the order of reading."""
    rng, scenes = np.random.default_rng(0), {}
    for scene in range(scene_count):
        image = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        for version, (side, quality) in enumerate([(96, 95), (64, 60), (48, 85)]):
            path = directory / get_path(scene, version)
            path.parent.mkdir(parents=True, exist_ok=True)
            resized = image.resize((side, side), Image.BICUBIC)
            resized.point(lambda value: value * rng.uniform(0.9, 0.901)).save(path, quality=quality)
            scenes[path] = scene
    return {path: scenes[path] for path in sorted(scenes)}


def test_near_duplicate_images_stay_on_one_side(tmp_path):
    scenes = save_scenes(tmp_path, lambda scene, version: f"{scene % 2}/{version}_{scene}.jpg")
    labels = list(scenes.values())
    assert_separated(load_as(tmp_path, "size=32 test=0.2", folds=3), labels)
    assert get_shared_count(load_as(tmp_path, "size=32 copies=independent"), labels) > 5
    table = pd.DataFrame({"photo": list(map(str, scenes)), "y": np.array(labels) % 2})
    assert_separated(load_as(table, "target=y image=photo size=32", folds=3), labels)


def test_subdirectories_of_a_class_stay_on_one_side(tmp_path):
    scenes = save_scenes(
        tmp_path, lambda scene, version: f"{scene % 2}/s{scene // 4}/{scene}/{version}.jpg"
    )
    subjects = [f"{scene % 2} {scene // 4}" for scene in scenes.values()]
    for options in ("", "group=directory"):
        assert_separated(load_as(tmp_path, f"size=8 {options}", folds=3), subjects)
    assert get_shared_count(load_as(tmp_path, "size=8 group=none"), subjects) > 0


def make_daily_table(kind, seed):
    rng, days = np.random.default_rng(seed), np.arange(800)
    level = {
        "walk": rng.normal(size=800).cumsum(),
        "yearly": 8 * np.sin(2 * np.pi * days / 365),
        "weekly": 8.0 * (days % 7 < 2),
        "flat": 0,
    }[kind]
    dates = pd.Timestamp("2021-03-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"d": dates, "x": rng.normal(size=800), "y": level + rng.normal(size=800)})
    return table.sample(frac=1, random_state=seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["walk", "yearly", "weekly", "flat"])
def test_only_a_drifting_target_holds_out_the_latest_rows(kind, seed):
    table = make_daily_table(kind, seed)
    for options, is_ordered in (("", kind == "walk"), ("split=random", False)):
        [split] = load_as(table, f"target=y {options}").splits
        dates = table["d"].to_numpy()
        assert (dates[split.train].max() < dates[split.validation].min()) == is_ordered


def test_a_date_of_birth_is_no_time_axis():
    rng = np.random.default_rng(0)
    days = rng.normal(0, 5000, 500).round()
    table = pd.DataFrame({"d": pd.Timestamp("1970") + pd.to_timedelta(days, "D"), "x": days % 3})
    table["y"] = days / 1000 + rng.normal(size=500)
    assert load_as(table, "target=y").preprocessors[0].time == ()


def test_init_declares_what_it_infers(tmp_path):
    table, machines = make_machines(noise=0.7)
    table.assign(k=machines).to_csv(tmp_path / "machines.csv", index=False)
    make_daily_table("walk", 0).to_csv(tmp_path / "walk.csv", index=False)
    grouped = nasdsl.parse(starter_spec(str(tmp_path / "machines.csv"), "state", tmp_path))
    ordered = nasdsl.parse(starter_spec(str(tmp_path / "walk.csv"), "y", tmp_path))
    assert (grouped.data.group, grouped.data.ignore, ordered.data.time) == (("k",), (), ("d",))


@pytest.mark.parametrize("relation", ["entity", "rows", "drift", "windows"])
def test_stored_decisions_give_the_same_split(relation, tmp_path):
    table, machines = make_machines(noise=0.03)
    x, recordings, _ = make_windows(16, 60, 6)
    given, options = {
        "entity": (table.assign(k=machines), "target=state"),
        "rows": (table, "target=state"),
        "drift": (make_daily_table("walk", 0), "target=y"),
        "windows": ((x, recordings % 2), ""),
    }[relation]
    first = load_as(given, options, folds=3)
    settings = nasdsl.parse(f'data "given" {options}\nmodel {{ flatten }}').data
    replayed = load_dataset(
        settings, given, folds=3, seed=0, scratch=tmp_path, stored=first.preprocessors
    )
    assert replayed.fingerprint == first.fingerprint
    for expected, actual in zip(first.splits, replayed.splits, strict=True):
        np.testing.assert_array_equal(actual.train, expected.train)
        np.testing.assert_array_equal(actual.x, expected.x)


def test_a_validation_set_that_joins_the_folds_is_reported():
    x, y = np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) % 2
    dataset = load_as(combine_arguments((x[:60], y[:60]), (x[60:], y[60:])), folds=3)
    assert "(30 examples) joins the folds, and so is trained on" in dataset.left_out[0]


def test_a_future_column_that_gives_the_target_away_is_refused():
    table = make_daily_table("weekly", 0).sort_values("d")
    options = "target=y time=d window=7 horizon=3 future=revenue"
    with pytest.raises(
        DataError, match=r"'revenue' gives the target away.*Remove it from `future`"
    ):
        load_as(table.assign(revenue=2.5 * table["y"]), options)
    assert load_as(table.assign(revenue=2.5 * table["y"].shift(7).fillna(0)), options).splits


@pytest.mark.parametrize("formula", ["a + b", "a - b + c", "a * b", "a / b"])
def test_columns_that_make_up_the_target_are_refused(formula):
    values = np.random.default_rng(0).uniform(10, 90, (200, 4)).round(2)
    table = pd.DataFrame(values, columns=list("abcd"))
    table["y"] = table.eval(formula).round(4)
    with pytest.raises(DataError, match=r"the target is a .* of 'a', 'b'"):
        load_as(table, "target=y")
    assert "a" in kinds(load_as(table, "target=y known=a"))
    assert "a" in kinds(
        load_as(
            table.assign(y=table["y"] + table["y"].std() / 20 * np.sin(table.index)), "target=y"
        )
    )


@pytest.mark.parametrize("folds", [None, 5])
def test_the_only_example_of_a_class_trains(folds):
    y = np.array([2, 3, 3, *[0, 1] * 40])
    dataset = load_as((np.random.default_rng(0).normal(size=(83, 3)), y), folds=folds)
    assert all(0 in split.train for split in dataset.splits)
    assert any("only one example of the class 2" in note for note in dataset.notes)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_an_entity_with_constant_attributes_and_a_nearly_constant_target_is_found(task):
    rng = np.random.default_rng(0)
    people = rng.permutation(np.arange(150).repeat(5))
    attributes = rng.integers([18, 0, 150], [90, 2, 200], (150, 3))[people]
    table = pd.DataFrame(attributes, columns=list("abc")).assign(k=people, d=rng.normal(size=750))
    level = rng.normal(size=150)[people]
    is_flipped = rng.random(750) < 0.03
    table["y"] = (
        level + rng.normal(0, 0.1, 750) if task == "regression" else (level > 0) ^ is_flipped
    )
    assert_separated(load_as(table, "target=y"), people)


def test_a_product_with_many_rows_stays_an_input():
    rng = np.random.default_rng(0)
    models = rng.integers(40, size=2000)
    sizes = rng.normal(size=(40, 2))[models] + rng.normal(0, 0.1, (2000, 2))
    table = pd.DataFrame(np.hstack([sizes, rng.normal(size=(2000, 2))]), columns=list("abcd"))
    table = table.assign(model=models, y=rng.normal(0, 3, 40)[models] + table["c"])
    assert load_as(table, "target=y").preprocessors[0].relations == ()


def test_a_threshold_leak_is_found_among_groups():
    table, machines = make_machines()
    table["repairs"] = machines + 1000 * (table["state"] == "worn")
    with pytest.raises(DataError, match="'repairs' gives the target away: each class has its own"):
        load_as(table.assign(k=machines), "target=state group=k")


@pytest.mark.parametrize("folds", [None, 5])
def test_every_class_validates_where_each_has_one_recording(folds):
    x, recordings, starts = make_windows(12, 600, 8)
    positions = 1000 * recordings + starts
    for split in load_as((x, recordings), folds=folds).splits:
        assert len(set(recordings[split.validation])) == len(set(recordings[split.train])) == 12
        assert np.abs(positions[split.train, None] - positions[split.validation]).min() >= 24


def test_drift_is_found_within_series_and_beside_missing_dates():
    shops = [make_daily_table("walk", seed).assign(shop=f"s{seed}") for seed in range(6)]
    table = pd.concat([shop.assign(y=shop["y"] + 50 * n) for n, shop in enumerate(shops)])
    table.iloc[:9, 0] = pd.NaT
    [split], dates = load_as(table, "target=y").splits, table["d"]
    assert dates.iloc[split.train].max() < dates.iloc[split.validation].min()
    assert set(range(9)) <= set(split.train)
