"""CSV that a spreadsheet shows as it is written. No NumPy here."""

import csv
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """None and NaN are written as empty cells."""
    lines: list[str] = []
    # Only a writer that ends its lines with both "\r" and "\n" quotes cells that hold either.
    writer = csv.writer(SimpleNamespace(write=lambda line: lines.append(f"{line[:-2]}\n")))
    writer.writerows(map(csv_cell, row) for row in rows)
    return "".join(lines)


def csv_cell(value: object) -> str:
    if isinstance(value, str):
        return without_formulas(value)
    return "" if value is None or (text := str(value)) == "nan" else text


@lru_cache(maxsize=4096)
def without_formulas(text: str) -> str:
    """After an apostrophe, a spreadsheet shows what it would otherwise run."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return text
    # A spreadsheet that parts cells at `;` or tabs ignores the quotes, and starts a cell there too.
    return re.sub(r'(?s)^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@].)', "'", text)


def answers_csv(answers: Mapping[str, Any]) -> str:
    """Without the columns whose cells are whole arrays."""
    plain = {name: cells for name, cells in answers.items() if not holds_arrays(cells)}
    return csv_text([plain]) + csv_text(zip(*plain.values(), strict=True))


def holds_arrays(cells: Any) -> bool:
    return any(getattr(cell, "ndim", 0) for cell in cells[:1])
