"""Cells as numbers. Only true digit groups, a sign and one unit may stand beside the digits."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nasdsl.data.portable.cells import Cells, as_floats, as_mask, without
from nasdsl.data.portable.durations import DURATION_UNIT, read_durations

CURRENCY = r"[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs|kr)\.?"
UNIT = r"%|\p{Sc}|[\pL°][\pL°/. ]{0,11}[23]?"
IN_DOUBT = r"[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:[^\d.,eE][^.,]*)?"  # As 1,234 is.
SURE = 3  # So many different cells show how a whole file is written.


class Numbers(NamedTuple):
    values: np.ndarray  # NaN for a gap, and for a cell that is not a number.
    units: np.ndarray  # Each cell's currency or unit, or "".
    wrong: np.ndarray


def number_pattern(decimal: str) -> str:
    group = rf"[ '\x{{2019}}{',' if decimal == '.' else '.'}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+"
    whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (decimal == ".")  # As in India: 12,34,567.
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?"
    return (
        rf"^(?P<open>\(?)(?P<sign>[+-]?)(?:(?P<before>{CURRENCY}) ?)?(?P<inner>-?)"
        rf"(?P<digits>{digits})(?P<after>-?) ?(?P<unit>{UNIT})?(?P<close>\)?)$"
    )


def plain_numbers(cells: Cells, decimal: str) -> np.ndarray | None:
    """The quick way, for a column with nothing but digits, signs and decimal marks."""
    if not cells.is_text or (decimal == "." and cells.plain is not None):
        return cells.plain
    if decimal == "," and cells.has("."):
        return None
    texts = without(cells.values, pa.array(cells.gaps))
    return as_floats(pc.replace_substring(texts, ",", ".") if decimal == "," else texts)


def parse_numbers(cells: Cells, decimal: str) -> Numbers:
    """Such as `$1,200.50`, `12%`, `850 sq ft`, and an accountant's `(3)` and `3-`."""
    if (plain := plain_numbers(cells, decimal)) is not None:
        return Numbers(plain, np.broadcast_to("", plain.shape), ~np.isfinite(plain) & ~cells.gaps)
    texts, places = cells.distinct
    is_raised = pc.match_substring_regex(texts, r"\d\p{No}")  # 10² must not become 102.
    texts = pc.replace_substring(
        pc.utf8_normalize(without(texts, is_raised), "NFKC"), "\u2212", "-"
    )
    found = pc.extract_regex(texts, number_pattern(decimal))

    def has(name: str, text: str) -> np.ndarray:
        return as_mask(pc.equal(found.field(name), text)).astype(int)

    minus = has("sign", "-") + has("inner", "-") + has("after", "-") + has("open", "(")
    is_sound = as_mask(found.is_valid()) & (has("open", "(") == has("close", ")")) & (minus < 2)
    digits = pc.if_else(is_sound, found.field("digits"), None)
    digits = pc.replace_substring_regex(digits, rf"[^\d{decimal}eE+-]", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    values = values.to_numpy(zero_copy_only=False) * (1 - 2 * minus) / 100.0 ** has("unit", "%")
    units = found.field("before").to_numpy(False) + found.field("unit").to_numpy(False)
    return Numbers(values[places], units[places], ~np.isfinite(values)[places] & ~cells.gaps)


def other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def read_numbers(cells: Cells, unit: str = "") -> np.ndarray:
    """Floats, with NaN for gaps, by the decimal mark and in the unit of training."""
    if unit == DURATION_UNIT:
        return read_durations(cells)
    found = parse_numbers(cells, cells.decimal)
    # The file may have been saved for another country.
    is_resaved = cells.separator not in (None, cells.trained_separator)
    is_foreign = is_resaved and cells.separator == separator_of(other_mark(cells.decimal))
    if cells.is_text and (is_foreign or found.wrong.any()):
        other, in_doubt = parse_numbers(cells, other_mark(cells.decimal)), cells.matches(IN_DOUBT)
        showing = len(np.unique(other.values[found.wrong & ~other.wrong]))
        is_shown = showing >= (1 if is_resaved else SURE) and (is_foreign or not in_doubt.any())
        if is_shown and not other.wrong.any():
            found = other
        elif is_foreign and not (other.wrong & ~found.wrong).any():
            cells.refuse(
                in_doubt,
                "may have decimals or thousands. Add a decimal or drop the mark, or save the file "
                f"with {separator_of(cells.decimal)!r} between its cells",
            )
    cells.refuse(found.wrong, f"is not a number like 1{cells.decimal}5")
    cells.refuse(in_other_units(found, unit), f"is not a number{f' in {unit}' * bool(unit)}")
    return found.values


def in_other_units(found: Numbers, unit: str) -> np.ndarray:
    """A cell may leave its unit out, unless that changes the size of the number."""
    others = np.zeros(len(found.values), bool)
    for written in set(found.units[found.units != ""].tolist()):
        if unit_key(written) != unit_key(unit) and (unit or not is_cell_format(written)):
            others |= found.units == written
    if unit in ("%", "k", "K", "M", "B", "bn"):
        others |= (found.units == "") & (np.abs(found.values) > (unit == "%"))
    return others


def is_cell_format(unit: str) -> bool:
    """Whether a spreadsheet may show it beside a plain number."""
    return bool(pc.match_substring_regex(unit, f"^(?:%|{CURRENCY})$").as_py())


def separator_of(decimal: str) -> str:
    return "," if decimal == "." else ";"


def unit_key(unit: str) -> str:
    """`sq. ft` is `SQ FT`, but `mW` is not `MW`."""
    letters = unit.replace(" ", "").replace(".", "")
    return letters if re.match("[mM][A-Z]", letters) else letters.lower()
