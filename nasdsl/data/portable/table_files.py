"""Opening a table in any of the forms that people save, and finding its header."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa

from nasdsl.data.portable.cells import is_empty
from nasdsl.data.portable.delimited import (
    SAMPLE_ROWS,
    Grid,
    sniff,
    text_columns,
    too_wide,
    usual_width,
)
from nasdsl.data.portable.tables import Layout, Table, mark_units_row, name_key
from nasdsl.data.portable.wording import listed, spec_names
from nasdsl.data.portable.workbooks import fill_merged_cells, find_uncalculated_cells
from nasdsl.errors import DataError

DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
DAMAGED_ARCHIVE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_TITLES = 30


def read_table(source: Any, layout: Layout, expected: Sequence[str] = ()) -> Table:
    """A path or a DataFrame. The `expected` columns tell a header from the titles above it."""
    if isinstance(source, pd.DataFrame):
        table = frame_table(source, layout)
    else:
        try:
            table = replace(file_table(Path(source), layout, expected), file=str(source))
        except (OSError, EOFError, ValueError, pa.ArrowException, *DAMAGED_ARCHIVE) as error:
            raise DataError(f"cannot read {source}: {str(error).strip()}") from None
    if not table.names or table.empty.all():
        raise DataError(f"{table.file or 'the table'} has no rows")
    return mark_units_row(table)


def file_table(path: Path, layout: Layout, expected: Sequence[str]) -> Table:
    if path.is_dir() or path.suffix.lower() in PARQUET:
        frame = pd.read_parquet(path)
        named = [name for name in frame.index.names if name and name not in frame.columns]
        return frame_table(counted_from_one(frame.reset_index(named) if named else frame), layout)
    if path.suffix.lower() in WORKBOOKS:
        return sheet_table(path, layout, expected)
    name, content = unpacked(path)
    text, encoding = decoded(content, layout.encoding)
    if name.endswith((".jsonl", ".ndjson", ".json")):
        frame = pd.read_json(
            io.StringIO(text),
            lines=not name.endswith(".json") or bool(re.match(r"\{.*\}\s*\n\{", text)),
            dtype=False,
            convert_axes=False,
            convert_dates=False,
            precise_float=True,
        )
        return frame_table(counted_from_one(frame), layout)
    if not text.strip():
        raise ValueError("it is empty")
    separator, start = sniff(text, partial(find_header, layout=layout, expected=expected))
    header, _ = find_header(start, layout, expected)
    names, width = start[header], max(map(len, start[header:]))
    columns = text_columns(text, separator, width)
    body = [row for row in start[header + 1 :] if any(row)]
    is_short = bool(body) and all(len(row) == len(names) + 1 and row[-1] for row in body)
    if layout.header and is_short and re.match(r'".*"\r?\n"', text):
        names = ["", *names]  # R writes no name above the rows' own names.
    for column in columns[len(names) :] if layout.header else ():
        if (surplus := np.flatnonzero(~is_empty(column)[header + 1 :])).size:
            raise ValueError(too_wide(header + 2 + surplus[0], separator))
    table = grid_table(columns, names, header, layout)
    return replace(table, separator=separator, encoding=encoding)


def unpacked(path: Path) -> tuple[str, bytes]:
    """The name, in lower case, and the content of a file that may be compressed."""
    if path.suffix.lower() in DECOMPRESS:
        return path.stem.lower(), DECOMPRESS[path.suffix.lower()](path.read_bytes())
    if path.suffix.lower() != ".zip":
        return path.name.lower(), path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
        if len(names) != 1:
            raise ValueError(f"it holds {listed(names, 5)}, and not one table: unpack it")
        return names[0].lower(), archive.read(names[0])


def decoded(content: bytes, encoding: str | None) -> tuple[str, str]:
    # Its own ranking prefers what looks tidy, and so takes UTF-8 rupees for Windows-1252.
    allowed = ["utf_8", "utf_16", encoding or "cp1252"]
    matches = charset_normalizer.from_bytes(content, cp_isolation=allowed, threshold=100)
    found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if found is None or (found.encoding == "cp1252" and found.chaos > 0.5 and not encoding):
        raise ValueError(
            f"it is not text in UTF-8, UTF-16 or {encoding or 'Windows-1252'}. Save it as "
            '"CSV UTF-8", or name its encoding in the spec, as in `encoding=cp1251`.'
        )
    return str(found).removeprefix("\ufeff"), found.encoding


def sheet_table(path: Path, layout: Layout, expected: Sequence[str]) -> Table:
    """The sheet that is named, or else the only one with most of the expected columns."""
    from python_calamine import CalamineError, SheetVisibleEnum

    try:
        file = pd.ExcelFile(io.BytesIO(path.read_bytes()), engine="calamine")
        names = [
            sheet.name
            for sheet in file.book.sheets_metadata
            if sheet.name in file.sheet_names
            if sheet.visible == SheetVisibleEnum.Visible or sheet.name == layout.sheet
        ]
        book = pd.read_excel(file, names, header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise ValueError(error) from None
    starts = {
        name: [[str(cell).strip() for cell in row] for row in sheet.head(SAMPLE_ROWS).to_numpy()]
        for name, sheet in book.items()
        if len(sheet) > 1
    }
    if not starts:
        raise ValueError("it is empty")
    found = {name: find_header(start, layout, expected) for name, start in starts.items()}
    most = max(named for _, named in found.values())
    chosen = [name for name in found if name == layout.sheet]
    chosen = chosen or [name for name, (_, named) in found.items() if named == most]
    if len(chosen) > 1:
        raise ValueError(
            f"it has the sheets {listed(chosen)}. Name one in the spec, as in "
            f"`sheet={spec_names(chosen[:1])}`, or save that one alone."
        )
    name = chosen[0]
    sheet, header, uncalculated = book[name], found[name][0], {}
    names = starts[name][header]
    if layout.inspects_workbook:
        ranges = file.book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges
        sheet = fill_merged_cells(sheet, ranges, header + layout.header)
        cells = find_uncalculated_cells(path, file.book.sheet_names.index(name))
        labels = dict(enumerate(names)) if layout.header else {n: str(n + 1) for n in cells}
        uncalculated = {labels[index]: cell for index, cell in cells.items() if index in labels}
    columns = [column.mask(column == "") for _, column in sheet.items()]
    return replace(
        grid_table(columns, names, header, layout), sheet=name, uncalculated=uncalculated
    )


def find_header(rows: Grid, layout: Layout, expected: Sequence[str]) -> tuple[int, int]:
    """The first row that names most of the expected columns, and how many it names.

    Without any, the first row that is about as full as the table is wide.
    """
    if not layout.header:
        return 0, 0
    keys, filled = set(map(name_key, expected)), [sum(map(bool, row)) for row in rows]
    width = min(max(filled), usual_width(rows))

    def merit(number: int) -> tuple[int, bool]:
        row, is_title = rows[number], filled[number] == 1 and width > 2
        names = [] if is_title or number > MOST_TITLES else [name_key(cell[:500]) for cell in row]
        unnamed_index = len(row) >= width > 1 and not row[0]
        is_full = filled[number] > 0 and filled[number] + unnamed_index > width * 2 / 3
        return len(keys.intersection(names)), is_full

    best = max(range(len(rows)), key=merit)
    return best, merit(best)[0]


def grid_table(columns: list[Any], names: list[str], header: int, layout: Layout) -> Table:
    """The table under row `header`, without unnamed empty columns and trailing empty rows."""
    start = header + layout.header
    gaps = [is_empty(column[start:]) for column in columns]
    filled = [place for place, empty in enumerate(gaps) if not empty.all()]
    if layout.header:
        kept = {place: f"column {place + 1}" for place in filled}
        kept = dict(sorted((kept | {n: name for n, name in enumerate(names) if name}).items()))
    else:
        width = max(max(filled, default=0) + 1, min(layout.width or 0, len(columns)))
        kept = {place: str(place + 1) for place in range(width)}
    empty = np.all(gaps, axis=0)
    count = np.flatnonzero(~empty).max(initial=-1) + 1
    body = [columns[place][start : start + count] for place in kept]
    rows = pd.RangeIndex(start + 1, start + count + 1)
    return Table(list(kept.values()), body, rows, empty[:count], layout)


def counted_from_one(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def frame_table(frame: pd.DataFrame, layout: Layout) -> Table:
    names = [str(name).strip() for name in frame.columns]
    if not layout.header and names == list(map(str, range(len(names)))):
        names = [str(place + 1) for place in range(len(names))]
    index = {
        str(name): frame.index.get_level_values(level).to_series()
        for level, name in enumerate(frame.index.names)
        if name is not None
    }
    columns = [cells for _, cells in frame.items()]
    return Table(names, columns, frame.index, np.zeros(len(frame), bool), layout, index=index)
