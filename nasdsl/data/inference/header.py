"""Rows that are not what their place says: an example for a header, and totals for an example."""

import numpy as np
import pandas as pd
import pyarrow as pa

from nasdsl.data.inference.words import MOSTLY, sample_of
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.dates import DATE
from nasdsl.data.portable.numbers import (
    parse_numbers,
)
from nasdsl.data.portable.tables import Table
from nasdsl.errors import DataError

MIN_ROWS_BELOW_UNITS, MAX_ROWS_BELOW_UNITS = 5, 200


def lacks_header(table: Table) -> bool:
    """Whether every name that can tell is like the cells below it: a number, or one of them."""
    verdicts, numbers = [], []
    for cells in map(
        table.column_at, range(len(table.names)) if table.separator or table.sheet else ()
    ):
        name, sample = cells.name, sample_of(cells)
        if not len(sample.values) or name.startswith("column "):
            continue
        first = Cells("", pa.array([name], pa.large_string()), pd.Index([0]))
        if any(parse_numbers(sample, mark).wrong.mean() < 1 - MOSTLY for mark in ".,"):
            readings = [parse_numbers(first, mark) for mark in ".,"]
            verdicts.append(not all(reading.wrong[0] or reading.units[0] for reading in readings))
            numbers.append(readings[0].values[0])
        elif sample.matches(DATE).mean() > MOSTLY:
            verdicts.append(bool(first.matches(DATE)[0]))
        elif name in cells.distinct[0].to_pylist() or first.gaps[0]:
            verdicts.append(True)
        elif len(cells.distinct[0]) <= len(cells.values) / 5:
            verdicts.append(False)
        if verdicts and not verdicts[-1]:
            return False
    steps = set(np.diff(numbers).tolist())
    is_numbering = len(numbers) > 1 and steps == {1} and (numbers[0] in (0, 1) or len(numbers) > 2)
    return bool(verdicts) and not is_numbering


def find_units(table: Table) -> dict[str, str]:
    """The first row's cells by column, if all those above numbers are missing or no numbers."""
    if len(table.rows) < MIN_ROWS_BELOW_UNITS or not (table.separator or table.sheet):
        return {}
    units, numeric_unit_count = {}, 0
    for index in range(len(table.names)):
        try:
            cells = table.column_at(index).take(
                np.arange(min(len(table.rows), MAX_ROWS_BELOW_UNITS))
            )
        except DataError:
            continue
        if not cells.is_text and not cells.gaps[0]:
            return {}
        is_wrong = np.logical_and(*(parse_numbers(cells, mark).wrong for mark in ".,"))
        is_numeric = not is_wrong[1:].any() and not cells.gaps[1:].all()
        if not cells.gaps[0]:
            text = cells.texts()[0]
            if text in cells.texts()[1:] or (is_numeric and not is_wrong[0]):
                return {}
            units[cells.name], numeric_unit_count = text, numeric_unit_count + is_numeric
    return units if numeric_unit_count >= min(2, len(units)) else {}


def refuse_totals(table: Table) -> None:
    if len(table.rows) > 2 and (table.separator or table.sheet):
        is_total = table.column_at(0).matches(r"(?i)(grand )?(totals?|sum):?")
        if is_total[-1] and is_total.sum() == 1:
            raise DataError(f"row {table.rows[-1]} of {table.file} holds totals: remove it")
