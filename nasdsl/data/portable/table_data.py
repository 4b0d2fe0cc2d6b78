"""A table's rows as examples: one a row, or for a forecast one a window of rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nasdsl.data.portable.columns import Column, Text
from nasdsl.data.portable.copies import find_copies, row_hashes
from nasdsl.data.portable.examples import PARTS, UNUSABLE, Data, Examples, NewRows, part_numbers
from nasdsl.data.portable.inputs import MAIN, as_fed
from nasdsl.data.portable.labels import distinct_keys
from nasdsl.data.portable.table_files import read_table
from nasdsl.data.portable.tables import Layout, Table
from nasdsl.data.portable.wording import UnfamiliarValuesWarning, counted, listed
from nasdsl.errors import DataError

Values = dict[str, np.ndarray]  # By column, as each kind reads them.


def read_tables(
    source: Any, held_out: Mapping[str, str], layout: Layout, expected: Sequence[str]
) -> dict[str, Table]:
    """The table of each part, without its empty rows."""
    sources = {"train": source, **held_out}
    tables = {part: read_table(each, layout, expected) for part, each in sources.items()}
    return {part: table.where(~table.empty) for part, table in tables.items()}


def read_column(column: Column, tables: Sequence[Table]) -> np.ndarray:
    return np.concatenate([column.read(table.column(column.name)) for table in tables])


def fill_missing_times(times: np.ndarray) -> np.ndarray:
    """A row without a time counts as the earliest, so that it always trains."""
    return np.where(np.isnan(times), np.nanmin(times), times)


@dataclass(frozen=True, kw_only=True)
class TableData(Data):
    layout: Layout
    columns: Sequence[Column]  # An ensemble has each once for each fold that prepared it.
    idle: Sequence[Column] = ()  # No inputs, but they tell copies apart when rows are split.
    arrangement: Sequence[int] = ()  # If given, each input's place among their features, or -1.
    separate: Mapping[str, Column] = field(default_factory=dict)  # Inputs of their own, by name.
    targets: Sequence[Column]
    weight: Column | None = None
    keys: Sequence[str] = ()  # Columns that tell rows apart, and are repeated beside the answers.
    group: Sequence[str] = ()
    allows_missing_keys: bool = False  # A row may then have a group of its own, or no time.
    time: Sequence[Column] = ()

    @property
    def read_columns(self) -> list[Column]:
        every = (*self.separate.values(), *self.columns)
        return list({column.name: column for column in every}.values())

    @property
    def telling_columns(self) -> list[Column]:
        return list({column.name: column for column in (*self.idle, *self.read_columns)}.values())

    @property
    def size(self) -> int:
        return super().size + sum(column.size for column in self.separate.values())

    def read(self, source: Any, held_out: Mapping[str, str]) -> Examples:
        expected = [column.name for column in (*self.read_columns, *self.targets)]
        return self.examples(read_tables(source, held_out, self.layout, expected))

    def examples(self, by_part: Mapping[str, Table]) -> Examples:
        y, known, left_out = self.read_targets(by_part)
        tables = [table.where(known[part]) for part, table in by_part.items()]
        parts = part_numbers({part: int(rows.sum()) for part, rows in known.items()})
        values = self.values(tables, self.telling_columns)
        identities = self.identities(values)
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(identities))), index=False)
        has_text = self.separate or any(isinstance(each, Text) for each in self.telling_columns)
        copies = find_copies(hashes.to_numpy(), y, parts, None if has_text else identities)
        groups, times, weights = self.groups(tables), self.times(tables), self.weights(tables)
        return Examples(values, y, parts, copies, groups, times, None, weights, left_out)

    def get_comparable(self, raw: Any) -> np.ndarray | None:
        """The first image column, or else the numeric columns."""
        for column in self.separate.values():
            if hasattr(column, "shape"):  # Naming `Picture` would add Pillow to every export.
                return column.features(raw[column.name])
        numbers = [raw[name] for name in sorted(raw) if raw[name].dtype.kind == "f"]
        return np.column_stack(numbers) if numbers else None

    def read_targets(self, by_part: Mapping[str, Table]) -> tuple[np.ndarray, Values, list[str]]:
        """Those of the rows that have one; for each part, which do; and a note on the others."""
        y, known, left_out = [], {}, []
        for part, table in by_part.items():
            columns = [read_column(column, [table]) for column in self.targets]
            values = np.column_stack(columns or [np.zeros(len(table.rows))])
            known[part] = self.target.known(values)
            if not known[part].any():
                raise DataError(f"no row of {table.file or 'the table'} has a target")
            y.append(self.target.encode(values[known[part]]))
            if len(rows := table.rows[~known[part]]):
                where = f" of {table.file}" if part != "train" else ""
                found = f"{counted(len(rows), 'row')}{where} with no target"
                left_out.append(f"Left out: {found} ({listed(rows.tolist(), 5)}).")
        return np.concatenate(y), known, left_out

    def values(self, tables: Sequence[Table], columns: Sequence[Column]) -> Values:
        return {column.name: read_column(column, tables) for column in columns}

    def identities(self, values: Values) -> list[np.ndarray]:
        return [column.identity(values[column.name]) for column in self.telling_columns]

    def weights(self, tables: Sequence[Table]) -> np.ndarray | None:
        if self.weight is None:
            return None
        found = []
        for cells in (table.column(self.weight.name) for table in tables):
            found.append(self.weight.read(cells))
            cells.refuse(~(found[-1] >= 0), "is not a weight: each row needs a number from 0 up")
        return np.concatenate(found)

    def groups(self, tables: Sequence[Table]) -> np.ndarray | None:
        groups = None
        for name in self.group:
            columns = [table.column(name) for table in tables]
            for cells in () if self.allows_missing_keys else columns:
                cells.refuse(cells.texts() == "", "names no group: every row needs one")
            texts = np.concatenate([cells.texts() for cells in columns])
            indices, spellings = pd.factorize(texts)
            keys = np.unique(distinct_keys(spellings), return_inverse=True)[1][indices]
            if self.allows_missing_keys:
                is_missing = np.concatenate([cells.gaps for cells in columns])
                keys = np.where(is_missing, keys.max() + is_missing.cumsum(), keys)
            if groups is not None:
                keys = np.unique(groups * (keys.max() + 1) + keys, return_inverse=True)[1]
            groups = keys
        return groups

    def times(self, tables: Sequence[Table]) -> np.ndarray | None:
        """A number for each row that grows with its time."""
        keys = []
        for column in self.time:
            for table in () if self.allows_missing_keys else tables:
                cells = table.column(column.name)
                cells.refuse(cells.gaps, "is not a time: every row needs one")
            keys.append(fill_missing_times(read_column(column, tables)))
        if len(keys) < 2:
            return keys[0] if keys else None
        return (
            np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel().astype(float)
        )

    def rows_to_answer(
        self, source: Any, decimal_marks: Mapping[str, str] | None = None
    ) -> NewRows:
        """A path or a DataFrame. `decimal_marks` take the place of those of training."""
        layout = replace(self.layout, decimal_marks=decimal_marks or self.layout.decimal_marks)
        whole = read_table(source, layout, [column.name for column in self.read_columns])
        is_numbered = whole.names == list(map(str, range(1, len(whole.names) + 1)))
        if layout.width and is_numbered and len(whole.names) != layout.width:
            whole = self.without_targets(whole, layout.width)
        table = whole.where(~whole.empty)
        values = self.values([table], self.read_columns)
        separate = [self.separate[name] for name in self.fed or [MAIN] if name in self.separate]
        for column in (*separate, *{column.name: column for column in self.columns}.values()):
            if remark := column.unfamiliar(values[column.name]):
                warnings.warn(remark, UnfamiliarValuesWarning, stacklevel=2)
        keys = {}
        for place in sorted(place for name in self.keys for place in whole.find(name)[:1]):
            cells = whole.columns[place]
            keys[whole.names[place]] = (
                cells.array if isinstance(cells, pd.Series) else cells.to_pylist()
            )
        values, examples, places = self.answerable(table, values)
        return NewRows(
            values, examples, np.flatnonzero(~whole.empty)[places], len(whole.rows), keys
        )

    def without_targets(self, table: Table, width: int) -> Table:
        """Where columns have numbers for names, those after a missing target keep theirs."""
        targets = [column.name for column in self.targets]
        names = [name for name in map(str, range(1, width + 1)) if name not in targets]
        if len(table.names) != len(names):
            raise DataError(
                f"the table has {counted(len(table.names), 'column')} and no header. The model "
                f"needs the {width} of training, or those without the target."
            )
        return replace(table, names=names)

    def answerable(self, table: Table, values: Values) -> tuple[Values, np.ndarray, np.ndarray]:
        """The values, the examples among them, and the row that each example answers."""
        return values, np.arange(len(table.rows)), np.arange(len(table.rows))

    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        return as_fed({name: self.input(name, raw, examples) for name in self.fed or [MAIN]})

    def input(self, name: str, values: Values, rows: np.ndarray) -> np.ndarray:
        column = self.separate.get(name)
        return column.features(values[column.name][rows]) if column else self.features(values, rows)

    def features(self, values: Values, rows: np.ndarray) -> np.ndarray:
        pieces = [
            column.features(values[column.name].take(rows + column.ahead, mode="clip"))
            for column in self.columns
        ]
        if self.arrangement:
            return np.hstack([*pieces, np.zeros((len(rows), 1))], dtype=np.float32).take(
                self.arrangement, axis=1
            )
        return np.hstack(pieces, dtype=np.int32 if pieces[0].dtype == np.int32 else np.float32)


def window_starts(series: np.ndarray, window: int, ahead: int) -> np.ndarray:
    """The rows at which a window of one series begins that has so many rows after it."""
    last = series[window + ahead - 1 :]
    starts = np.flatnonzero(series[: len(last)] == last)
    if len(starts) == 0:
        parts = f", {window} of its past and {ahead} ahead" * bool(ahead)
        raise DataError(
            f"a forecast needs {window + ahead} rows of one series{parts}, and the longest has "
            f"{np.bincount(series).max():,}{'. Is `group` right?' * bool(len(set(series)) > 3)}"
        )
    return starts


@dataclass(frozen=True, kw_only=True)
class ForecastData(TableData):
    """Example `i` is the window that begins at row `i`, once the rows are in order."""

    steps: Sequence[int]  # How many rows after a window's first its targets lie.
    longest_step: float = 0  # In time from row to row, if training showed one.

    @property
    def lead(self) -> int:
        """How many rows beyond a window its inputs reach."""
        return max(column.ahead for column in self.columns)

    def examples(self, by_part: Mapping[str, Table]) -> Examples:
        found, known_by_part, left_out = self.read_targets(by_part)
        tables, known = list(by_part.values()), np.concatenate(list(known_by_part.values()))
        parts = part_numbers({part: len(table.rows) for part, table in by_part.items()})
        order, series, times = self.timeline(tables, parts)
        starts = window_starts(series, self.shape[0], self.steps[-1] + 1 - self.shape[0])
        starts = starts[known[order[starts[:, None] + self.steps]].all(axis=1)]
        ahead = found[(known.cumsum() - 1)[order[starts[:, None] + self.steps]]]
        shape = () if found.ndim == 1 else (len(self.steps) * found.shape[1],)
        y, usable = np.zeros((len(order), *shape), found.dtype), np.full_like(parts, UNUSABLE)
        y[starts], usable[starts] = ahead.reshape(len(starts), *shape), parts[order[starts]]
        values = {
            name: column[order]
            for name, column in self.values(tables, self.telling_columns).items()
        }
        first, last = (np.roll(times, -step) for step in (self.steps[0], self.steps[-1]))
        copies = None
        if len(tables) > 1:  # A held-out file may overlap the training file.
            rows = row_hashes(np.column_stack([*self.identities(values), times * bool(self.time)]))
            hashes = np.arange(len(order), dtype=np.uint64)
            hashes[starts] = 0
            for step in range(self.steps[0] + 1):
                hashes[starts] = hashes[starts] * np.uint64(31) + rows[starts + step]
            copies = find_copies(hashes, y, usable)
        weights = self.weights(
            [table.where(known_by_part[part]) for part, table in by_part.items()]
        )
        if weights is not None:  # An example weighs as its first target does.
            weights = np.roll(weights[(known.cumsum() - 1)[order]], -self.steps[0])
        return Examples(values, y, usable, copies, None, first, last, weights, left_out)

    def timeline(
        self, tables: Sequence[Table], parts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The order that puts each series together, earliest first; then its series and times.

        No window runs from one group into another, nor from one file into another.
        """
        groups, times = self.groups(tables), self.times(tables)
        series = parts + len(PARTS) * (np.zeros(len(parts), int) if groups is None else groups)
        times = np.arange(len(parts), dtype=float) if times is None else times
        order = np.lexsort((times, series))
        series, times = series[order], times[order]
        if len(repeats := np.flatnonzero((np.diff(times) == 0) & (np.diff(series) == 0))):
            names = np.concatenate([table.rows for table in tables])
            first, second = names[order[repeats[0] : repeats[0] + 2]]
            raise DataError(
                f"rows {first} and {second} have the same time. Remove one; or name a second "
                "column in the spec, as in `time=[Date, Time]`; or, if the table holds several "
                "series, name the column that tells them apart with `group=`."
            )
        return order, series, times

    def answerable(self, table: Table, values: Values) -> tuple[Values, np.ndarray, np.ndarray]:
        order, series, times = self.timeline([table], np.zeros(len(table.rows), int))
        starts = window_starts(series, self.shape[0], self.lead)
        jumps = (np.diff(times) > 1.5 * (self.longest_step or np.inf)) & (np.diff(series) == 0)
        if jumps.any():
            rows = listed(table.rows[order[1:][jumps]].tolist(), 5)
            remark = f"Time jumps before these rows, which spoils forecasts across them: {rows}."
            remedy = "Add the missing rows, with only their time filled if that is all there is."
            warnings.warn(f"{remark} {remedy}", UnfamiliarValuesWarning, stacklevel=3)
        ordered = {name: column[order] for name, column in values.items()}
        if self.lead:
            self.check_rows_ahead(ordered, series)
        return ordered, starts, order[starts + self.shape[0] - 1]

    def check_rows_ahead(self, values: Values, series: np.ndarray) -> None:
        is_ahead = series != np.append(series, [-1] * self.lead)[self.lead :]
        empty = {
            name: pd.isna(each[is_ahead]) | (each[is_ahead] == "") for name, each in values.items()
        }
        remarks = [
            f"{column.name!r} is empty in {counted(int(empty[column.name].sum()), 'row')} ahead, "
            "though the forecast reads it there."
            for column in self.columns
            if column.ahead and empty[column.name].any()
        ]
        if not all(empty[each.name].all() for each in self.targets if each.name in empty):
            remarks.append(
                f"No forecast starts from a series' last {counted(self.lead, 'row')}. To look "
                "beyond the data, add so many, with only their time and `future` columns filled."
            )
        for remark in remarks:
            warnings.warn(remark, UnfamiliarValuesWarning, stacklevel=3)

    def inputs(self, raw: Any, examples: np.ndarray) -> np.ndarray:
        first, window = examples.min(), self.shape[0]
        rows = self.features(raw, np.arange(first, examples.max() + window))
        return np.asarray(rows[examples[:, None] - first + np.arange(window)])
