import csv
from io import StringIO

import pytest

from nasdsl.report.tables import to_csv


def read(text, delimiter=","):
    return list(csv.reader(StringIO(text, newline=""), delimiter=delimiter))


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =1+1", "\t=1+1", "\r=1+1", '=HYPERLINK("a","b")']
)
def test_a_formula_stays_text_in_a_heading_and_in_a_cell(text):
    [heading], [cell] = read(to_csv([{text: text}]))
    assert heading == cell
    assert cell.startswith("'")
    assert cell.replace("'", "") == text


@pytest.mark.parametrize("start", ["=1+1", "+A1", "-A1", "@SUM(A1)"])
@pytest.mark.parametrize("separator", ";\t")
def test_a_formula_stays_text_where_cells_part_at_another_separator(separator, start):
    _, cells = read(to_csv([{"label": f"a{separator}{start}"}]), separator)
    assert cells == ["a", f"'{start}"]


def test_a_formula_stays_text_after_a_line_break_or_a_quote():
    _, *rows = read(to_csv([{"id": 1, "label": 'a\n=1+1;"=2+2'}]), ";")
    assert [cell[0] for row in rows for cell in row] == ["1", "'", "'"]


@pytest.mark.parametrize("value", [-1.5, -3, "-1.5e-3", "+7", "-", 'a,"b"', "a\nb", "a\rb", "é=1"])
def test_numbers_and_harmless_text_are_unchanged(value):
    assert read(to_csv([{"a": value, "b": float("nan")}])) == [["a", "b"], [str(value), ""]]


def test_results_has_every_trial_and_decision(cli, thirty):
    rows = csv.DictReader(StringIO(cli("results", thirty.path, "--csv").stdout))
    for row, result in zip(rows, thirty.trials, strict=True):
        assert (row["id"], row["score"]) == (str(result.id), str(result.score or ""))
        assert {name: row[name] for name in result.values} == {
            name: str(value) for name, value in result.values.items()
        }
        assert (row["hidden.2.units"] == "") == (result.values["hidden.count"] < 3)
