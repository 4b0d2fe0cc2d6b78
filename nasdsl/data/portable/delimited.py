"""Delimited text, such as CSV and TSV, to a grid of cells that are still text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nasdsl.data.portable.cells import trimmed

SEPARATORS = (
    "\t;|, "  # Where two fit equally well, the earlier is less likely to be there by chance.
)
SAMPLE_ROWS = 200
Grid = list[list[str]]


def with_plain_quotes(text: str, separator: str) -> str:
    """A quote that opens a cell but closes none is made text, so that it swallows no rows."""
    if '"' not in text:
        return text
    ends = re.escape(separator) + r"\r\n"
    closed = rf'"(?= *(?:[{ends}]|\Z))'
    sound = re.compile(
        rf'(?:(?:"(?:[^"\r\n]++|"")*+{closed}|(?! *")|(?={re.escape(separator)}))'
        rf"[^{ends}]*+(?:[{ends}]|\Z))*+"
    )
    quoted, plain = re.compile(rf'"(?:[^"]++|"")*+{closed}'), re.compile(rf"[^{ends}]*")

    def mended(least_evidence: int) -> tuple[str, list[int]]:
        pieces, evidence, at = [], [], 0
        while (stop := end_of(sound, text, at)) < len(text):
            start = text.index('"', stop)
            end = end_of(quoted, text, start)
            cell, swallowed = text[start:end], 0
            if "\n" in cell:
                evidence.append(swallowed := swallowed_separators(text, start, end, separator))
            if not cell or swallowed >= least_evidence:
                end = end_of(plain, text, start)
                cell = '"{}"'.format(text[start:end].replace('"', '""'))
            pieces += [text[at:stop], cell]
            at = end
        return "".join([*pieces, text[at:]]), evidence

    # Prose may have a comma in each of a few lines, so less is enough only if no cell is prose.
    result, evidence = mended(1 if separator == "\t" else 8)
    return mended(2)[0] if min(evidence, default=0) >= 2 else result


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def swallowed_separators(text: str, start: int, end: int, separator: str) -> int:
    """Those of a quoted cell whose lines all look like rows, as between two stray quotes."""
    last = text.find("\n", end)
    lines = text[text.rfind("\n", 0, start) + 1 : len(text) if last < 0 else last].split("\n")
    counts = [line.count(separator) for line in lines if line.strip()]
    return sum(counts[1:]) if len(set(counts)) == 1 else 0


def standard_text(text: str, separator: str) -> str:
    if separator == " ":
        text = re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))
    return with_plain_quotes(text, separator)


def parsed_rows(text: str, separator: str) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    return [[cell.strip() for cell in row] for row in reader]


def usual_width(rows: Grid) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def sniff(text: str, find_header: Callable[[Grid], tuple[int, int]]) -> tuple[str, Grid]:
    """The separator under which the first rows fit their header best, and those rows.

    `find_header` gives the header's row, and how many of the expected columns it names.
    """
    start = text[: end_of(re.compile(rf"(?:[^\r\n]*+(?:\r\n?|\n|\Z)){{1,{SAMPLE_ROWS}}}"), text, 0)]
    # Columns of numbers that are lined up with blanks may have a tab among them.
    is_lined_up = len(re.findall(r"\d  +\d", start)) > 2 * start.count("\t") > 0
    ways = [
        (separator, parsed_rows(standard_text(start, separator), separator))
        for separator in SEPARATORS[is_lined_up:]
    ]

    def fit(way: tuple[str, Grid]) -> tuple[int, bool, float]:
        separator, rows = way
        header, named = find_header(rows)
        width, widths = len(rows[header]), [len(row) for row in rows[header + 1 :] if any(row)]
        # A short row has lost its last, empty cells. Blanks are in any text, so they must be exact.
        is_regular = separator != " " or len(set(widths)) < 2
        splits = sum(1 < each <= width + 1 for each in widths) >= len(widths) / 2
        usual = usual_width(rows[header + 1 :])
        fitting = widths.count(usual) * (abs(usual - width) < 2) / sum(map(any, rows[1:]), 1)
        return named * is_regular, is_regular and splits and width > 1, is_regular * fitting

    return max(ways, key=fit)


def text_columns(text: str, separator: str, width: int) -> list[pa.Array]:
    """Every row of the file, an empty one too. A short row is filled up with empty cells."""
    content, names = standard_text(text, separator).encode(), list(map(str, range(width)))
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    if ragged:
        rows = parsed_rows("\n".join(ragged.values()), separator)
        for place, row in zip(ragged, rows, strict=True):
            if len(row) > width and any(row[width:]):
                raise ValueError(too_wide(place + 1, separator))
        columns = [*itertools.zip_longest(*rows, fillvalue=""), *[[""] * len(rows)] * width]
        places = np.arange(len(table) + len(ragged))
        order = np.r_[np.delete(places, list(ragged)), list(ragged)].argsort()
        table = pa.concat_tables([table, pa.table(columns[:width], schema=table.schema)]).take(
            order
        )
    return [trimmed(column.combine_chunks()) for column in table.columns]


def too_wide(row: int, separator: str) -> str:
    return (
        f"row {row} has more cells than the header: put quotes around any that hold {separator!r}"
    )
