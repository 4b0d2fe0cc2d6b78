"""What a workbook holds besides its cells' values: merged ranges, and formulas without a value."""

import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

UNCALCULATED_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*>'
    rb"<f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)


def fill_merged_cells(sheet: pd.DataFrame, ranges: Any, first_row: int) -> pd.DataFrame:
    """Copy each merged range's value down its first column, from `first_row` on."""
    values = sheet.to_numpy(copy=True)
    for (top, left), (bottom, _) in ranges or ():
        if first_row <= top < len(values) and left < values.shape[1]:
            values[top : bottom + 1, left] = values[top, left]
    return pd.DataFrame(values, dtype=object)


def find_uncalculated_cells(path: Path, sheet_index: int) -> dict[int, str]:
    """By column index, the first cell that has a formula and no value, as scripts write them."""
    member, cells = f"xl/worksheets/sheet{sheet_index + 1}.xml", dict[int, str]()
    if not zipfile.is_zipfile(path):
        return cells
    with zipfile.ZipFile(path) as archive:
        content = archive.read(member) if member in archive.namelist() else b""
    for letters, row in UNCALCULATED_CELL.findall(content) if b"<f" in content else ():
        number = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
        cells.setdefault(number - 1, (letters + row).decode())
    return cells
