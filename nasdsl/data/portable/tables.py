"""A table whose cells stay as they are written, until a column is read."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nasdsl.data.portable.cells import Cells, arrow_cells
from nasdsl.data.portable.wording import listed, spec_names
from nasdsl.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How the training file was written. Other files are read in the same way."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    width: int | None = None  # Of a file without a header.
    separator: str | None = None
    gaps: Sequence[str] = ()  # Spellings of an empty cell.
    decimal_marks: Mapping[str, str] = field(default_factory=dict)  # By column; "" is the rest.
    units: Mapping[str, str] = field(default_factory=dict)  # By column, in a row below the header.
    inspects_workbook: bool = False  # For merged cells, and formulas that have no value.


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[Any]  # Arrow arrays, or pandas Series that are converted when they are read.
    rows: pd.Index  # What messages call each row: in a file, its number there.
    empty: np.ndarray
    layout: Layout
    file: str | None = None
    separator: str | None = None  # This, and the next two, as they were found.
    encoding: str | None = None
    sheet: str | None = None
    index: Mapping[str, pd.Series] = field(default_factory=dict)  # Read only where it is named.
    uncalculated: Mapping[str, str] = field(default_factory=dict)  # By column, one such formula.

    @cached_property
    def places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[name_key(name)].append(place)
        return dict(places)

    def find(self, name: str) -> list[int]:
        """The columns with this name, or else with it apart from case, spaces and underscores."""
        places = self.places.get(name_key(name), [])
        return [place for place in places if self.names[place] == name] or places

    def column(self, name: str) -> Cells:
        places, where = self.find(name), self.file or "the table"
        if len(places) > 1:
            raise DataError(
                f"{len(places)} columns of {where} are named {name!r}: give each its own name, "
                f"or write `ignore={spec_names([name])}` in the spec"
            )
        if not places and name not in self.index:
            longer = [other for other in self.names if name_key(name) in name_key(other)]
            close = longer[:3] or difflib.get_close_matches(name, self.names, n=1)
            hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
            raise DataError(
                f"{where} has no column {name!r}. {hint}Its columns are {listed(self.names, 30)}."
            )
        return (
            self.column_at(places[0], name) if places else self.cells(name, self.index[name], name)
        )

    def column_at(self, place: int, trained_as: str | None = None) -> Cells:
        return self.cells(self.names[place], self.columns[place], trained_as or self.names[place])

    def cells(self, name: str, column: Any, trained_as: str) -> Cells:
        if name in self.uncalculated:
            raise DataError(
                f"the cell {self.uncalculated[name]} of {self.file} has a formula that was never "
                "calculated. Open the workbook in a spreadsheet program, and save it."
            )
        values, marks = arrow_cells(column, name, self.layout.gaps), self.layout.decimal_marks
        decimal = marks.get(trained_as, marks.get("", "."))
        return Cells(
            name, values, self.rows, self.file, decimal, self.separator, self.layout.separator
        )

    def where(self, wanted: np.ndarray) -> "Table":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return replace(
            self,
            columns=[
                c[wanted] if isinstance(c, pd.Series) else c.filter(mask) for c in self.columns
            ],
            rows=self.rows[wanted],
            empty=self.empty[wanted],
            index={name: level[wanted] for name, level in self.index.items()},
        )


def mark_units_row(table: Table) -> Table:
    """Count the first row as empty if it has the units that `table.layout` lists."""
    units = {name: unit for name, unit in table.layout.units.items() if table.find(name)}
    first_row = np.arange(len(table.rows)) == table.empty.argmin()
    first = table.where(first_row) if units else table
    if not units or any(first.column(name).texts()[0] != unit for name, unit in units.items()):
        return table
    return replace(table, empty=table.empty | first_row)


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()
