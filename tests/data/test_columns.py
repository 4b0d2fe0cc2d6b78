"""Each column is decided once, from its own cells, and new cells are read by that decision."""

import warnings

import numpy as np
import pandas as pd
import pytest
from data.samples import houses, kinds, load, load_as
from hypothesis import given, settings
from hypothesis import strategies as st

from nasdsl.data.assembly import data_of
from nasdsl.data.portable.columns import words
from nasdsl.data.prediction import predict, prepare
from nasdsl.errors import DataError

ROWS = 60
EPOCH = pd.Timestamp(0)
SEEDED = settings(max_examples=40, deadline=None, derandomize=True)


def table_of(cells, **others):
    """The cells over and over as `x`, beside a column and a target that say nothing."""
    count = max(ROWS, len(cells))
    random = np.random.default_rng(0)
    noise = {"noise": random.random(count).round(5), "y": random.choice(["p", "q"], count)}
    return pd.DataFrame({"x": np.resize(np.array(cells, object), count)} | noise | others)


def read_as(table, options="", name="x"):
    """The column's kind, and its values as the model's preparation reads them."""
    preprocessor = load_as(table, f"target=y {options}").preprocessors[0]
    kind = {column.name: column.kind for column in preprocessor.columns}.get(name)
    with warnings.catch_warnings(action="ignore"):
        return kind, data_of(preprocessor).rows_to_answer(table).raw.get(name)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (
            ["(3.5)", "0.12", "4.5-", "1,200.5", "\u22122", "-"],
            [-3.5, 0.12, -4.5, 1200.5, -2, np.nan],
        ),
        (["12%", "0.5", "7.5 %"], [0.12, 0.5, 0.075]),
        (["₹120", "₹ 75", "-₹3", "8"], [120, 75, -3, 8]),
        (["12,34,567", "8,50,000", "950"], [1_234_567, 850_000, 950]),
        (["740 sq ft", "1,210 sq. ft", "95 SQ FT"], [740, 1210, 95]),
        (["1 200", "3'400", "12 345 678"], [1200, 3400, 12_345_678]),
        (["1.200,50 €", "3,25 €"], [1200.5, 3.25]),
        (["\uff11\uff12", "1e3", "+4"], [12, 1000, 4]),
        (["0,5", "1,5", "2"], [0.5, 1.5, 2]),
    ],
)
def test_numbers(cells, values):
    kind, found = read_as(table_of(cells))
    assert kind == "number"
    np.testing.assert_allclose(found[: len(values)], values)


@pytest.mark.parametrize(
    "cells",
    [
        ["5'7", "6'2", "5'10"],
        ["70 5 12", "31 44 2", "9 81 65"],
        ["1", "2,5", "1,4", "3"],
        ["3,1,2", "2", "4,1"],
        ["3.1.12", "3.1.13", "4.2.10"],
        ["2.0.11", "2.1.14"],
        ["1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 19))],
        ["1A", "2A", "3A"],
        ["10²", "10³"],
        ["1", "1-", "2", "2-"],
        ["94110"] * 2500 + ["10001"] * 2500 + ["00602"] * 3,
    ],
    ids=lambda cells: cells[-1],
)
def test_what_only_looks_like_a_number_or_a_date_is_a_category(cells):
    assert read_as(table_of(cells))[0] == "category"


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["14/03/38", "02/11/71", "30/06/99", "09/09/04"], "1938-03-14"),
        (["14/03/29", "02/11/25"], "2029-03-14"),
        (["14-Mar-52", "02-Nov-88"], "1952-03-14"),
        (["20190427T063000", "20200101T000000"], "2019-04-27 06:30"),
        (["04/27/2019 6:30 PM", "01/02/2020 1:00 AM"], "2019-04-27 18:30"),
        (["27.04.2019 06.30.00", "01.02.2020 01.00.00"], "2019-04-27 06:30"),
        (["2019-04-27T08:30:00+02:00", "2020-01-01T00:00:00Z"], "2019-04-27 06:30"),
        (["Apr-19", "May-20"], "2019-04-01"),
    ],
)
def test_dates(cells, first):
    kind, days = read_as(table_of(cells))
    assert (kind, days[0]) == ("date", (pd.Timestamp(first) - EPOCH) / pd.Timedelta(days=1))


@SEEDED
@given(
    st.lists(st.dates(pd.Timestamp("1700").date(), pd.Timestamp("2200").date()), max_size=4),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m-%d-%Y", "%d %b %Y", "%a, %d %B %Y"]),
)
def test_dates_survive_any_spelling(some, spelling):
    days = [*some, *pd.to_datetime(["2024-01-31", "2020-02-29"]).date]
    found = read_as(table_of([day.strftime(spelling) for day in days]))[1]
    assert found[: len(days)].tolist() == [(day - EPOCH.date()).days for day in days]


def test_the_spec_settles_what_is_in_doubt(saved):
    assert np.diff(read_as(table_of(["01/02/2024", "01/03/2024"]), "dates=mdy")[1])[0] == 1
    assert np.diff(read_as(table_of(["01/02/2024", "01/03/2024"]), "dates=dmy")[1])[0] == 29
    path = saved(table_of(["1.250", "2.500"]).drop(columns="noise").to_csv(index=False, sep=";"))
    assert [read_as(path, f"decimal={mark}")[1][0] for mark in ("point", "comma")] == [1.25, 1250]
    found = read_as(
        table_of(["-999.0", "unknown", *map(str, range(0, 90, 3))]), 'gaps=[-999, "unknown"]'
    )
    np.testing.assert_array_equal(found[1][:3], [np.nan, np.nan, 0])


@pytest.mark.parametrize(
    "cells", [["18:45", "06:00"], ["18.45.00", "06.00.00"], ["6:45 pm", "6:00 AM"]]
)
def test_times_of_day(cells):
    kind, days = read_as(table_of(cells))
    assert (kind, (24 * days[:2]).tolist()) == ("clock", [18.75, 6])


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        (["Paris", "paris", " PARIS", "Rome"], 2),
        (["kB", "KB", "MB", "Mb"], 4),
        (["Mrs", "Mrs.", "Miss"], 2),
        (["No", "no", "NO", "Yes"], 2),
        (["DE", "NA", ""], 3),
        (["red", "blue", "NA", "n/a", "?"], 3),
        (["1.1", "1.10", "V"], 3),
        (["007", "7", "x"], 3),
    ],
)
def test_spellings_are_one_category_only_where_they_mean_the_same(cells, count):
    dataset = load(table_of(cells).drop(columns="noise"), target=("y",))
    assert len(np.unique(dataset.splits[0].x, axis=0)) == dataset.splits[0].x.shape[1] == count


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["NA", "EU", "APAC"], ""),
        (["None", "1", "2"], ""),
        (["410.1", "410.10", "3"], "task=multiclass"),
        (["3-", "3", "4-"], ""),
        (["007", "7", "010"], ""),
        (["1.5 T", "2.0 T", "2.5 T"], ""),
        (["$5", "$10", "$20"], ""),
        (["null", "some", "all"], 'gaps=""'),
    ],
)
def test_labels_stay_as_they_are_written(labels, options, saved):
    table = table_of(labels)
    dataset = load_as(saved(table.to_csv(index=False)), f"target=x {options}")
    outputs = np.eye(3)[dataset.splits[0].y]
    assert predict(dataset.preprocessors[0], table, lambda x: outputs)["x"].tolist() == labels * 20


def test_a_word_that_may_be_a_class_or_a_gap_must_be_settled():
    table = table_of(["north", "south", "NA"])
    with pytest.raises(DataError, match=r"'NA' in 20 rows.*`gaps=\"\"`.*`gaps=NA`"):
        load_as(table, "target=x")
    assert "20 rows with no target" in load_as(table, "target=x gaps=NA").left_out[0]
    for cells in (["yes", "no", "NA"], ["north", "south"] * 29 + ["NA", "?"]):
        assert len(load_as(table_of(cells), "target=x").preprocessors[0].labels) == 2


def test_tags_are_never_numbers_and_a_row_may_have_none(saved):
    path = saved(table_of(["4,7", "4", "", "5,7"]).to_csv(index=False))
    dataset = load_as(path, "target=x task=multilabel")
    assert dataset.preprocessors[0].labels == ("4", "5", "7")
    assert dataset.splits[0].y[:4].tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", np.arange(400) % 40, "multiclass"),
        ("y", np.arange(404) % 101, "regression"),
        ("visits", np.repeat(np.arange(24), np.arange(24, 0, -1) * 2), "regression"),
        ("sign_class", np.repeat(np.arange(24), np.arange(24, 0, -1) * 2), "multiclass"),
    ],
)
def test_numbered_classes_are_told_from_counts(name, values, task):
    table = pd.DataFrame({"a": np.random.default_rng(0).random(len(values)), name: values})
    assert load(table, target=(name,)).preprocessors[0].signature.task == task


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(5001, 5061),
        np.arange(600, 0, -10),
        np.r_[np.nan, 801:860],
        np.random.default_rng(0).permutation(60) + 70,
    ],
)
def test_a_counter_is_no_input_unless_it_is_known(counter):
    assert read_as(table_of(counter))[0] is None
    assert read_as(table_of(counter), "known=x")[0] == "number"


def test_years_and_hours_are_not_counters():
    table = table_of([1], year=np.arange(1960, 2020), hour=np.arange(60) % 24)
    assert {"year", "hour"} <= set(kinds(load(table, target=("y",))))


@pytest.mark.parametrize("model", ["flatten", "embedding 4"])
def test_the_paths_of_files_are_never_words(model):
    table = table_of([1])[["y"]].assign(
        file=lambda t: "my scans/" + t["y"] + t.index.astype(str) + ".JPG"
    )
    with pytest.raises(DataError, match=r"holds the paths of files|has no text column"):
        load_as(table, "target=y", model)
    assert list(kinds(load(table.assign(a=houses(60)["price"]), target=("y",)))) == ["a"]


@pytest.mark.parametrize("text", ["किताब बहुत अच्छी", "புத்தகம் நன்றாக உள்ளது", "หนังสือ ดี ที่สุด"])
def test_words_keep_their_vowel_signs(text):
    preprocessor = load(table_of([text, "other words"]), target=("y",), text=("x",)).preprocessors[
        0
    ]
    assert set(preprocessor.columns[0].options["vocabulary"]) == {*text.split(), "other", "words"}


def test_phrases_without_spaces_share_their_pieces():
    first, second = (set(words(text, "ัี่้ื")) for text in ("หนังสือเล่มนี้ดีมาก", "ฉันชอบหนังสือของเธอ"))
    assert "หนัง" in first & second


# Cells for new rows: some fit the training file, and some fit only another way of writing it.
NEW_CELLS = {
    "area": ["1,900", "850", "2,5", "1.900", "0,25", "7,75", "", "$40"],
    "listed": ["03/04/2023", "25/06/2023", "06/25/2023", "2023-01-02", "01/02/45", "?"],
    "city": ["Avon", "AVON", "Brill", "Nowhere", "NA", ""],
    "unused": ["1,2", "3,456", "12/31/2020", '5"', "x;y;z", "0,5"],
}
NEW_ROWS = st.fixed_dictionaries(
    {name: st.sampled_from(cells) for name, cells in NEW_CELLS.items()}
)


@pytest.fixture(scope="module")
def rent(tmp_path_factory):
    path = tmp_path_factory.mktemp("rent") / "rent.csv"
    table = houses().rename(columns={"sold": "listed"})[["listed", "price"]]
    table["area"] = [f"{area:,}" for area in range(400, 4000, 30)][::-1][1::2] * 2
    table.assign(city=["Avon", "Brill", "Corby"] * 40).to_csv(
        path, index=False, date_format="%d/%m/%Y"
    )
    return load(path, target=("price",)).preprocessors[0], path.with_name("new.csv")


def inputs_of(rent, rows, columns):
    """Of the first row, or None if the file is refused."""
    preprocessor, path = rent
    pd.DataFrame(rows).assign(id="a")[["id", *columns]].to_csv(path, index=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            return prepare(preprocessor, path)[0].tolist()
    except DataError as error:
        assert "row" in str(error)
        return None


@settings(SEEDED, max_examples=80)
@given(NEW_ROWS, st.lists(NEW_ROWS, max_size=4), st.permutations(list(NEW_CELLS)))
def test_a_rows_answer_depends_on_that_row_alone(rent, row, others, columns):
    alone = inputs_of(rent, [row], ["area", "listed", "city"])
    assert inputs_of(rent, [row], columns) == alone
    assert alone is None or inputs_of(rent, [row, *others], columns) in (alone, None)


COLUMNS = [
    ["1,938", "733", "2,400"],
    ["1,3", "2", "2,4"],
    ["0.25", "1.5", "3"],
    ["1.250", "2.125", "7.000"],
    ["13/01/2024", "01/02/2024"],
    ["01/13/2024", "01/02/2024"],
    ["02134", "10001"],
    ["NA", "EU", "AS"],
    ["5'11", "6'0"],
    ["12:30", "23:59"],
    ["12,75", "0,5"],
]


@settings(SEEDED, max_examples=40)
@given(st.sampled_from(COLUMNS), st.lists(st.sampled_from(COLUMNS), max_size=3))
def test_a_columns_reading_does_not_change_with_the_others(tmp_path_factory, cells, others):
    path = tmp_path_factory.getbasetemp() / "columns.csv"
    extra = {f"other {n}": np.resize(column, ROWS) for n, column in enumerate(others)}
    readings = []
    for table in (table_of(cells), table_of(cells, **extra)):
        table.to_csv(path, index=False)
        kind, values = read_as(path)
        readings.append((kind, values.tolist()))
    assert readings[0] == readings[1]


@pytest.mark.parametrize(
    ("separator", "other", "value"),
    [
        (";", "0,5", 1.25),
        (";", "0.5", 1250),
        ("\t", "0.5", 1250),
        (",", "7", 1250),
        (",", "0,5", None),
        (";", "7", None),
    ],
)
def test_the_files_decimal_mark_settles_a_column_in_doubt(separator, other, value, saved):
    table = table_of(["1,250", "2,500"], noise=[other, "8"] * 30)
    path = saved(table.to_csv(index=False, sep=separator))
    if value is None:
        with pytest.raises(DataError, match=r"row 2 .*'1,250'.*`decimal=point`"):
            read_as(path)
    else:
        assert read_as(path)[1][0] == value


GERMAN = {"decimal": ",", "sep": ";"}


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ({"decimal": ","}, 'price,kind\n"1,250",\n', 1.25),
        ({"decimal": ","}, pd.DataFrame({"price": ["1,250"]}), 1.25),
        (GERMAN, "price;kind\n1,250;\n", 1.25),
        (GERMAN, "price;kind\n1.250;\n", 1250),
        (GERMAN, "price,kind\n1.250,\n0.5,\n", 1.25),
        (GERMAN, "price,other\n1.250,0.5\n", "may have decimals or thousands"),
        ({}, 'price,kind\n"1,250",\n', 1250),
        ({}, "price;kind\n1,250;\n7,5;\n", 1.25),
        ({}, "price;kind\n1,250;\n", "may have decimals or thousands"),
        ({}, 'price,kind\n"1,250",\n"1,2",\n', "row 3 .*'1,2', which is not a number"),
        ({}, pd.DataFrame({"price": ["1,250", "1,2"]}), "row 1 .*'1,2'"),
        ({}, "price\tkind\n1,250\t\n1,2\t\n", "row 3 .*'1,2'"),
        ({}, "price,kind\n7,1,500\n", "more cells than the header"),
        ({}, "price\n$12\n", 12),
        ({}, "price\n12 kg\n", "row 2 .* not a number"),
    ],
)
@pytest.mark.filterwarnings("ignore::nasdsl.DataWarning")
def test_new_numbers_are_read_as_in_training(old, new, value, saved):
    path = saved(houses()[["price", "kind"]].to_csv(index=False, **old))
    preprocessor = load(path, target=("kind",), scale="none").preprocessors[0]
    new = saved(new) if isinstance(new, str) else new
    if isinstance(value, str):
        with pytest.raises(DataError, match=value):
            prepare(preprocessor, new)
    else:
        assert prepare(preprocessor, new)[0].tolist() == [value]


def test_another_unit_is_refused():
    preprocessor = load(table_of(["$5", "$7.50"]), target=("y",)).preprocessors[0]
    with pytest.raises(DataError, match=r"'€5', which is not a number in \$"):
        prepare(preprocessor, table_of(["€5"]))


def test_a_date_in_the_other_order_is_refused(rent):
    rows = {"area": [900] * 2, "city": ["Avon"] * 2, "listed": ["03/04/2023", "06/25/2023"]}
    with pytest.raises(DataError, match=r"row 1 .*'06/25/2023', which is not a date like 31/01"):
        prepare(rent[0], rows)


def test_where_training_showed_no_order_a_whole_file_may():
    table = houses()
    preprocessor = load(table, target=("price",)).preprocessors[0]
    spelled = table.assign(sold=table["sold"].dt.strftime("%m/%d/%y"))
    np.testing.assert_array_equal(prepare(preprocessor, spelled), prepare(preprocessor, table))
    with pytest.raises(DataError, match="may be day-first or month-first"):
        prepare(preprocessor, table[:2].assign(sold=["03/04/2023", "06/25/2023"]))


def test_an_empty_row_gets_an_empty_answer(saved):
    preprocessor = load(houses()[["rooms", "kind"]], target=("kind",), scale="none").preprocessors[
        0
    ]
    path = saved("Title\nrooms,kind\n\n1,\n,\n?,\n3,\n\n")
    answers = predict(preprocessor, path, lambda x: np.eye(3)[x[:, 0].astype(int) % 3])
    assert answers["kind"].fillna("").tolist()[::4] == ["", "flat"]
    assert answers["probability_flat"].isna().tolist() == [True, False, True, False, False]


@pytest.mark.parametrize("unit", ["%", "K"])
def test_a_unit_that_changes_the_size_cannot_be_left_out(unit):
    with pytest.raises(DataError, match=r"row 30 .*'44', which is not a number in the unit"):
        read_as(table_of([f"{n * 3}{unit}" for n in range(30)] + ["44"]))


def test_a_declared_order_of_dates_is_held_to():
    with pytest.raises(DataError, match="'01/25/2024', which is not a date like 31/01"):
        read_as(table_of(["01/02/2024", "01/25/2024"]), "dates=dmy")


def test_a_spreadsheets_day_numbers_are_dates_in_a_column_of_dates():
    table = houses()
    counted = table.assign(sold=(table["sold"] - pd.Timestamp("1899-12-30")).dt.days)
    preprocessor = load(table, target=("price",)).preprocessors[0]
    np.testing.assert_array_equal(prepare(preprocessor, counted), prepare(preprocessor, table))
    assert "'sold' holds a spreadsheet's day" in "".join(load(counted, target=("price",)).notes)


@pytest.mark.parametrize("name", ["scans/{}/{}", "{} photo {}.heic"])
def test_paths_are_known_by_their_shape(name):
    table = table_of([1]).assign(x=lambda t: list(map(name.format, t["y"], t.index, strict=True)))
    assert read_as(table, "known=noise")[0] is None


def test_a_number_that_may_mark_gaps_is_pointed_out():
    dataset = load(table_of(["-200", "3.5", "-1.5", "12"]), target=("y",))
    assert "If -200 stands for a gap in 'x', write `gaps=-200`." in dataset.notes
