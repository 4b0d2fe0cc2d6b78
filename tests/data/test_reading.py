"""A table gives the same result however it was saved, or a message that names the cause."""
# ruff: noqa: RUF001

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from data.samples import houses, kinds, load, load_as
from hypothesis import given, settings
from hypothesis import strategies as st

from nasdsl.data.portable.table_files import read_table
from nasdsl.data.portable.tables import Layout
from nasdsl.data.prediction import prepare
from nasdsl.errors import DataError


def csv(table=None, **options):
    return (houses() if table is None else table).to_csv(index=False, **options)


def with_prices(spell, **options):
    return csv(houses().assign(price=lambda table: table["price"].map(spell)), **options)


SAVED = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "one column with its own decimal mark": with_prices("{:.2f}".format, sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "blanks": csv(sep=" ", na_rep="?").replace("e 2", "e   2"),
    "Windows-1252": csv().encode("cp1252"),
    "Unicode text": csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "every cell quoted": csv(quoting=1),
    "quotes after spaces": csv(quoting=1).replace('","', '", "'),
    "a unit": with_prices("{:.2f} CHF".format).replace(" CHF", " €"),
    "a note below": csv() + "\nSource: the land registry\n",
    "group names above the header": "where,,what,,,worth,\n" + csv(),
    "a byte-order mark and CRLF": "\ufeff" + csv(lineterminator="\r\n"),
    "a title": "Houses, as sold\n\n" + csv(),
    "a padded title": "Houses,,,,,,\n,,,,,,\n" + csv(),
    "Excel's separator line": "sep=;\n" + csv(sep=";"),
    "empty rows": csv().replace("\n", "\n\n,,,,,,\n", 5) + "\n\n",
    "spaces after commas": csv().replace(",", ", "),
    "another header": csv(houses().rename(columns=lambda name: f" {name.upper()} ")),
    "a separator after each line": csv().replace("\n", ",\n"),
    "full-width letters": csv().replace("Bern", "\uff22ern", 1),
    "upper case": csv().upper(),
    "gaps spelled out": csv(na_rep="N/A"),
    "day first": csv(date_format="%d/%m/%Y"),
    "month first": csv(date_format="%m/%d/%y"),
    "dotted dates": csv(date_format="%d.%m.%Y", sep=";", decimal=","),
    "month names": csv(date_format="%B %d, %Y"),
    "short month names": csv(date_format="%d-%b-%y"),
    "midnight": csv(date_format="%Y-%m-%dT00:00:00Z"),
    "currency and thousands": with_prices("${:,.2f}".format),
    "points between thousands": with_prices(
        lambda price: f"{price:,.2f} €".translate(str.maketrans(",.", ".,")), sep=";", decimal=","
    ),
}


@pytest.fixture(scope="module")
def clean():
    return load(houses(), target=("price",))


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_is_saved(way, saved, clean):
    dataset = load(saved(SAVED[way]), target=("price",))
    np.testing.assert_allclose(dataset.splits[0].x, clean.splits[0].x, atol=1e-6)
    np.testing.assert_array_equal(dataset.splits[0].y, clean.splits[0].y)
    np.testing.assert_array_equal(dataset.splits[0].train, clean.splits[0].train)
    assert dataset.fingerprint == clean.fingerprint


def test_parquet_reads_like_the_frame(tmp_path, clean):
    table = houses().astype({"city": "category", "rooms": "Int64", "floor area": "Float64"})
    table.assign(sold=table["sold"].dt.date).to_parquet(tmp_path / "houses.parquet")
    dataset = load(tmp_path / "houses.parquet", target=("price",))
    np.testing.assert_array_equal(dataset.splits[0].x, clean.splits[0].x)
    assert dataset.fingerprint == clean.fingerprint


def test_one_changed_cell_changes_the_fingerprint(clean):
    table = houses()
    table.loc[3, "floor area"] += 0.1
    assert load(table, target=("price",)).fingerprint != clean.fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (("a,price\n" + "Москва,1\n" * 9).encode("cp1251"), "`encoding=cp1251`"),
        (csv(header=False), "looks like an example.*`header=false`"),
        ("", "it is empty"),
        ("a,price\n", "no rows"),
        ("a,a,price\n1,2,3\n", "2 columns .* named 'a'.*`ignore=a`"),
        ("a,price\n1,2\n3,4\n5,6,7\n", "row 4 has more cells"),
        ("a;price\n1.234;5\n2.345;6\n", "row 2 .*1.234.* decimals or thousands.*`decimal=point`"),
        ("day,price\n01/02/2024,1.5\n03/04/2024,2.5\n", "row 2 .* '01/02/2024'.*`dates=dmy`"),
        ("day,price\n13/02/2024,1.5\n02/13/2024,2.5\n", "row 3 .* not a date like 31/01/2024"),
        (csv() + "2024-02-30,Bern,1,1,True,1,flat\n", "row 122 .* not a date"),
        (csv() + "2024-02-01,Bern,big,1,True,1,flat\n", 'row 122 .*`ignore="floor area"`'),
        (csv() + "2024-02-01,Bern,inf,1,True,1,flat\n", "row 122 .* not a number"),
        (csv() + "2024-02-01,Bern,1,1,True,inf,flat\n", "row 122 .*'price'.* not a number"),
        (
            csv(houses().assign(wall=[f"{n} {'mc'[n % 3 > 1]}m" for n in range(120)])),
            "row 4 .* unit",
        ),
        ("shop,price\na,1.5\nb,2.5\nTotal,4\n", "row 4 .* holds totals"),
        (csv().replace("price", "prize"), "no column 'price'. Did you mean 'prize'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_is_named(content, message, saved):
    with pytest.raises(DataError, match=message):
        load(saved(content), target=("price",))


def texts(path, name, **layout):
    return read_table(path, Layout(**layout)).column(name).texts().tolist()


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner/houses.csv", content)
        archive.writestr("__MACOSX/inner/._houses.csv", "left by macOS")
    return file.getvalue()


def write_parts(table, folder):
    folder.mkdir()
    table[:70].to_parquet(folder / "part-0.parquet", index=False)
    table[70:].to_parquet(folder / "part-1.parquet", index=False)
    (folder / "_SUCCESS").touch()


WRITERS = {
    "a.csv.gz": lambda table, path: path.write_bytes(gzip.compress(csv(table).encode())),
    "a.csv.bz2": lambda table, path: path.write_bytes(bz2.compress(csv(table).encode())),
    "a.CSV.XZ": lambda table, path: path.write_bytes(lzma.compress(csv(table).encode())),
    "a.zip": lambda table, path: path.write_bytes(zipped(csv(table))),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    "a.jsonl": lambda table, path: table.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "a.json": lambda table, path: table.to_json(path, orient="records", date_format="iso"),
    "indexed.parquet": lambda table, path: table.set_index("sold").to_parquet(path),
    "parts": write_parts,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_reads_like_the_frame(name, tmp_path, clean):
    WRITERS[name](houses(), tmp_path / name)
    dataset = load(tmp_path / name, target=("price",))
    np.testing.assert_array_equal(dataset.splits[0].x, clean.splits[0].x)
    np.testing.assert_array_equal(
        prepare(clean.preprocessors[0], tmp_path / name), clean.splits[0].x
    )
    assert dataset.fingerprint == clean.fingerprint


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xz", "a.zip", "a.xlsx", "a.parquet", "a.jsonl"])
def test_a_damaged_file_is_named(name, saved):
    with pytest.raises(DataError, match=f"cannot read .*{name}"):
        load(saved("not what its name says", name), target=("price",))


def test_a_workbook_gives_the_sheet_with_the_target_or_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["houses", "as sold"]}).to_excel(book, sheet_name="notes")
        houses().to_excel(book, sheet_name="2023", index=False)
        houses(50).drop(columns="kind").to_excel(book, sheet_name="2024", index=False)
    assert len(load_as(tmp_path / "a.xlsx", "target=kind").splits[0].y) == 120
    assert len(load_as(tmp_path / "a.xlsx", "target=price sheet=2024").splits[0].y) == 50
    with pytest.raises(DataError, match=r"the sheets '2023', '2024'.*`sheet="):
        load_as(tmp_path / "a.xlsx", "target=price")
    with pytest.raises(DataError, match="no sheet '2025'"):
        load_as(tmp_path / "a.xlsx", "target=kind sheet=2025")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["£3", "€5", "₹944", "Genève", "m²", "São João"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, cells, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.csv"
    path.write_text("a,b\n" + "".join(f"{cell},1\n" for cell in cells), encoding)
    assert texts(path, "a") == cells


def test_a_named_encoding_is_used_and_new_files_may_be_utf_8(saved):
    content = "город,y\n" + "Москва,0\nВязьма,1\n" * 9
    preprocessor = load_as(
        saved(content.encode("cp1251")), "target=y encoding=cp1251"
    ).preprocessors[0]
    assert prepare(preprocessor, saved("город\nВязьма\n")).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "cells",
    [
        ['"long and dull', "fine", 'on my 40" screen', "bad"],
        ['"long and dull', "fine", "good", 'my screen is 40"'],
        ['"Hello" she said', "fine", 'a "b" c', '"'],
    ],
)
@pytest.mark.parametrize("separator", "\t,")
def test_a_stray_quote_swallows_no_rows(cells, separator, saved):
    rows = ["mood,text", *(f"yes,{cell}" for cell in cells), 'no,"quoted"']
    assert texts(saved("\n".join(rows).replace(",", separator)), "text") == [*cells, "quoted"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text('ab ,;"\n', min_size=1, max_size=9), min_size=2, max_size=6))
def test_properly_quoted_cells_stay_whole(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    cells = [*(f"x{cell}x" for cell in cells), "two\nlines"]
    pd.DataFrame({"n": range(len(cells)), "text": cells}).to_csv(path, index=False)
    assert texts(path, "text") == cells


def test_one_column_of_text_is_not_split_at_its_punctuation(saved):
    path = saved('review\nfine; really\n"good, very"\nbad\nawful\n')
    assert texts(path, "review") == ["fine; really", "good, very", "bad", "awful"]


def test_a_long_cell_and_a_long_header_are_read(saved):
    assert len(texts(saved(f'a,b\n"{"word, " * 30_000}end",1\n'), "a")[0]) == 180_003
    wide = pd.DataFrame(np.ones((2, 8000))).add_prefix("a rather long name for column ")
    assert len(read_table(saved(csv(wide, sep=";")), Layout()).names) == 8000


def test_short_rows_keep_their_place(saved):
    assert texts(saved("a,b,c\n1,2,3\n4\n5,6,7\n8,9\n1,2,3,\n"), "b") == ["2", "", "6", "9", "2"]


def test_rows_that_r_has_named_keep_their_columns(saved):
    assert texts(saved('"a" "b" "c"\n"1" 5 6 0\n"2" 7 8 0\n'), "a") == ["5", "7"]


def test_without_a_header_the_columns_are_numbered(saved):
    table = houses().iloc[:, ::-1]
    dataset = load_as(saved(csv(table, header=False)), "header=false target=1")
    assert (len(dataset.splits[0].y), list(kinds(dataset))) == (120, list("234567"))
    without_target = saved(csv(table.drop(columns="kind"), header=False))
    for new in (without_target, table.set_axis(range(7), axis=1)):
        np.testing.assert_array_equal(prepare(dataset.preprocessors[0], new), dataset.splits[0].x)
    with pytest.raises(DataError, match="has 2 columns and no header"):
        prepare(dataset.preprocessors[0], saved("1,2\n"))


@pytest.mark.parametrize("names", [[0, 1, 2], [2019, 2020, 2021], [410.5, 433.1, "y"]])
def test_numbers_can_be_a_header(names, saved):
    table = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=names)
    assert len(load(saved(csv(table)), target=(str(names[-1]),)).splits[0].y) == 30


def test_an_ignored_column_may_hold_anything(saved, tmp_path, clean):
    twice = pd.concat(
        [houses(), houses()[["rooms", "city"]].set_axis(["note"] * 2, axis=1)], axis=1
    )
    houses().assign(note=[b"\xff"] * 120).to_parquet(tmp_path / "a.parquet")
    for path in (saved(csv(twice)), tmp_path / "a.parquet"):
        assert load(path, target=("price",), ignore=("note",)).fingerprint == clean.fingerprint
        with pytest.raises(DataError, match="`ignore=note`"):
            load(path, target=("price",))


def test_stray_quotes_far_apart_are_found_beside_a_cell_of_several_lines(saved):
    rows = ["a,text", '1,"two\nlines"', '2,"big', *["3,plain"] * 9, "", '4,a 12"']
    assert len(texts(saved("\n".join(rows)), "text")) == 13


def test_without_a_header_no_row_is_a_title_and_no_column_is_lost(saved):
    table = read_table(saved("a,,,\nb,,2,x\nc,,3,y\n"), Layout(header=False))
    assert (len(table.rows), table.names) == (3, ["1", "2", "3", "4"])


def test_a_folder_of_parts_that_holds_a_test_set_is_refused(tmp_path):
    for name in ("train", "test"):
        houses().to_parquet(tmp_path / f"{name}-0000.parquet")
    with pytest.raises(DataError, match=r"holds test-0000\.parquet, which would be trained on"):
        load(tmp_path, target=("price",))


def test_text_without_a_header_is_not_split_at_its_blanks(saved):
    rows = "ham\tsee you at 1 then\nspam\twin 2 prizes now or never\n" * 9
    with pytest.raises(DataError, match="`header=false`"):
        load(saved(rows), target=("1",))


def test_cells_beyond_the_last_name_are_no_inputs(saved):
    lines = [f"{line}," for line in csv().splitlines()]
    lines[5] += "spilled"
    assert "'column 8'" in load(saved("\n".join(lines)), target=("price",)).left_out[0]
    with pytest.raises(DataError, match=r"row 2 .* may belong to the cell before"):
        load(saved("\n".join([lines[0], *(f"{line}7" for line in lines[1:])])), target=("price",))
