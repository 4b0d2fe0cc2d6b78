"""Whether a column holds numbers, in which unit, and by which decimal mark."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from nasdsl.data.inference.words import FEW, sample_of
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.durations import DURATION, DURATION_CLOCK, DURATION_TERM, DURATION_UNIT
from nasdsl.data.portable.numbers import (
    IN_DOUBT,
    Numbers,
    in_other_units,
    is_cell_format,
    other_mark,
    parse_numbers,
    plain_numbers,
    unit_key,
)
from nasdsl.data.portable.wording import spec_names
from nasdsl.data.split import Array


@dataclass(frozen=True)
class NumberForm:
    decimal: str | None = None
    """The mark that its cells show, if they show one."""
    is_in_doubt: bool = False
    """Whether its cells fit either mark, with other values, as 1,234 does."""
    unit: str = ""
    may_be_lists: bool = False
    """Of choices, as `1,3` and `2,4` are."""


def number_form(cells: Cells, remedy: str) -> NumberForm | None:
    """None for a column that is not numbers. A few other cells among many numbers are an error."""
    if not cells.is_text:
        is_flags = pa.types.is_boolean(cells.values.type)
        return None if cells.is_timestamps or is_flags else NumberForm()
    if plain_numbers(cells, ".") is not None and not cells.has("."):
        return NumberForm()
    sample = sample_of(cells)
    if cells.plain is None and _are_durations(sample) and _are_durations(cells):
        return NumberForm(unit=DURATION_UNIT)
    if cells.plain is None and _are_lists(sample) and _are_lists(cells):
        return None if cells.matches(".*,.*,.*").any() else NumberForm(",", may_be_lists=True)
    for mark in ".,":
        is_shown = sample.matches(rf"-?0?[{mark}]\d*|.*[{mark}](?:\d?\d?|\d{{4,}})").any()
        if is_shown and plain_numbers(cells, mark) is not None:
            return NumberForm(mark)
    if len(sample.values) and min(parse_numbers(sample, m).wrong.mean() for m in ".,") > 0.5:
        return None
    readings = {mark: parse_numbers(cells, mark) for mark in ".,"}
    best = min(readings.values(), key=lambda reading: reading.wrong.sum())
    unit, is_few = _unit(best, cells), len(cells.distinct[0]) <= FEW
    if (misfits := best.wrong | in_other_units(best, unit)).any():
        _refuse_few_misfits(cells, best, misfits, remedy)
        return None
    if is_few and cells.matches(r"\d-|[\d.]+\pL+").any():
        return None  # Grades such as 2- and 1A, and not an accountant's minus or a unit.
    marks = [mark for mark, reading in readings.items() if not reading.wrong.any()]
    if len(marks) == 1:
        return NumberForm(marks[0], unit=unit)
    return NumberForm(is_in_doubt=bool(cells.matches(IN_DOUBT).any()), unit=unit)


def _are_durations(cells: Cells) -> bool:
    """It takes several units. With one throughout, the cells are numbers in that unit."""
    if not (cells.matches(f"0|{DURATION}") | cells.gaps).all():
        return False
    texts = " ".join(cells.distinct[0].to_pylist()).lower()
    units = {unit for _, unit in re.findall(DURATION_TERM, texts)}
    initials = {unit[0] for unit in units}
    may_be_months = "m" in units and initials.isdisjoint("hs")  # As in 2W, 6M.
    hours = [int(hour) for hour, _, _ in re.findall(DURATION_CLOCK, texts)]
    if hours:  # Otherwise they are times of day.
        return bool(units) or max(hours) > 24
    return len(initials) > 1 and not may_be_months


def _are_lists(cells: Cells) -> bool:
    """Whether the cells list a few small numbers, in order or more than two at a time."""
    if not (cells.matches(r"[1-9]\d?(?:, ?[1-9]\d?)*") | cells.gaps).all():
        return False
    texts = [text for text in cells.distinct[0].to_pylist() if "," in text]
    lists = [list(map(int, text.split(","))) for text in texts]
    are_halves = all(items[1:] == [5] for items in lists)
    in_order = all(items == sorted(set(items)) and items[-1] <= FEW for items in lists)
    return not are_halves and (in_order or max(map(len, lists)) > 2)


def _unit(found: Numbers, cells: Cells) -> str:
    places, units = pd.factorize(found.units)
    keys, counts = np.array(list(map(unit_key, units))), np.bincount(places)
    unit = str(units[np.where(keys == "", 0, counts).argmax()])
    is_usual = counts[keys == unit_key(unit)].sum() > (~cells.gaps).sum() / 2
    return unit if is_usual or is_cell_format(unit) else ""


def _refuse_few_misfits(cells: Cells, found: Numbers, misfits: Array, remedy: str) -> None:
    """Taken for categories or identifiers, such numbers would lose their size."""
    if len(np.unique(found.values[~found.wrong & ~cells.gaps])) <= 10:
        return
    if not found.wrong.any() and len(cells.distinct[0]) <= FEW:
        return  # 1 year, 2 years: these few are as good as categories.
    share, units = misfits.sum() / (~cells.gaps).sum(), set(found.units.tolist())
    spellings = set(cells.texts()[misfits].tolist())
    are_units = not found.wrong.any() and len(units) < 5 and not units & set("ACDEF")
    if share <= 0.1 or (share < 0.5 and len(spellings) <= 5) or are_units:
        gaps = f"`gaps={spec_names(sorted(spellings)[:5])}` or " * (len(spellings) <= 5)
        like = " in the unit of the others" * (not found.wrong[misfits.argmax()])
        cells.refuse(misfits, f"is not a number{like}. Correct it, or write {gaps}{remedy}.")


def decimal_marks(
    columns: Sequence[tuple[Cells, NumberForm]], declared: str | None
) -> dict[str, str]:
    """The file's mark under "", and that of each column with another.

    The file's settles the columns that are in doubt. It is the one that the other columns show,
    unless the separator speaks against it.
    """
    if declared:
        return {"": "." if declared == "point" else ","}
    shown = {form.decimal for _, form in columns if not form.may_be_lists} - {None}
    separator = columns[0][0].separator if columns else None
    for cells, form in columns:
        if separator in (",", None):
            is_clear = shown != {","}
        else:
            is_clear = len(shown) == 1 or not (
                form.is_in_doubt and (separator == ";" or cells.has(","))
            )
        if form.is_in_doubt and not is_clear:
            remedy = "Write `decimal=point` or `decimal=comma`."
            cells.refuse(cells.matches(IN_DOUBT), f"may have decimals or thousands. {remedy}")
    has_commas = any(form.decimal == "," for _, form in columns)
    mark = "," if "." not in shown and (shown or (has_commas and separator == ";")) else "."
    own = [cells.name for cells, form in columns if form.decimal == other_mark(mark)]
    return {"": mark} | dict.fromkeys(own, other_mark(mark))


def gap_marker(values: Array) -> int | None:
    """A negative number, such as -999, that recurs far below all the others."""
    lowest = np.fmin.reduce(values)
    if not (lowest <= -9 and lowest % 1 == 0 and (values == lowest).sum() >= 3):
        return None
    others = values[values > lowest]
    return int(lowest) if len(others) and others.min() > lowest / 4 else None
