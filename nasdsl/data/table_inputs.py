"""A table's inputs, prepared with what its training rows teach."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from nasdsl.data.assembly import assembled, column_call, data_of
from nasdsl.data.codes import codes_among
from nasdsl.data.column_kinds import describe, learn_column, spelling_counts
from nasdsl.data.inference.table import PATHS, Decisions
from nasdsl.data.inference.words import category_keys
from nasdsl.data.leaks import ROWS_A_VALUE, LeakError, find_target_terms, leak
from nasdsl.data.portable.examples import Examples, blocks
from nasdsl.data.portable.table_data import TableData
from nasdsl.data.portable.wording import listed, spec_names
from nasdsl.data.preprocessor import ColumnSpec, Preprocessor
from nasdsl.data.reading import Learned, gather
from nasdsl.data.split import Array, Rows
from nasdsl.errors import DataError
from nasdsl.ir.data import MAIN, DataSettings, NamedInput, Shape, TableRow
from nasdsl.ir.tasks import Task


class NoColumnsError(DataError):
    pass


@dataclass(frozen=True)
class TableInputs:
    decided: Decisions
    examples: Examples
    settings: DataSettings
    scratch: Path
    checks_leaks: bool
    """False for a stored run's data, which was checked when the run began."""
    _encoded: dict[str, Array] = field(default_factory=dict)
    """The separate inputs, by their columns' specs, since folds share pictures and pieces."""

    def learn(self, train: Rows) -> Learned:
        preprocessor, window = self.decided.preprocessor, self.settings.window
        rows = train if window is None else _covered(train, window)
        columns, idle, left_out = [], list(preprocessor.idle), dict(self.decided.left_out)
        for column in preprocessor.columns:
            values = self._categories.get(column.name, self.examples.raw[column.name])
            if learned := learn_column(column, values[rows], self.settings):
                columns.append(learned)
            else:
                idle.append(column)
                left_out[column.name] = "tells nothing in the training rows"
        require_inputs(
            preprocessor.model_copy(update={"columns": columns}), self.settings, left_out
        )
        if self.checks_leaks:
            self._refuse_leaks(columns, train)
        if window is None and self.settings.encodes:
            columns = [self._with_codes(column, train) for column in columns]
        columns, row, arrangement = self._laid_out(columns)
        layout = {
            "columns": tuple(columns),
            "idle": tuple(idle),
            "arrangement": arrangement * self.settings.encodes,
        }
        preprocessor = preprocessor.model_copy(update=layout).with_signature(
            shape=self._shape(len(arrangement)) if columns else (),
            vocab=_vocab(columns[0]) if columns else None,
            row=row if self.settings.encodes else None,
        )
        preprocessor = self._with_separate(preprocessor, train)
        return Learned(preprocessor, _notes([*columns, *preprocessor.separate.values()]), left_out)

    def _with_separate(self, preprocessor: Preprocessor, train: Rows) -> Preprocessor:
        separate, inputs = {}, {}
        for name, decided in preprocessor.separate.items():
            column = learn_column(decided, self.examples.raw[decided.name][train], self.settings)
            if column is None:
                raise DataError(f"no word of {decided.name!r} is in more than one training text")
            separate[name], reader = column, assembled(column_call(column))
            if column.kind == "picture":
                preprocessor = preprocessor.with_scale(name, 1 / 255)
            if column.kind != "pieces":
                shape = getattr(reader, "shape", (reader.size,))
                inputs[name] = NamedInput(name=name, shape=shape, vocab=_vocab(column))
        main = {"shape": inputs.pop(MAIN).shape} if MAIN in inputs else {}
        preprocessor = preprocessor.model_copy(update={"separate": separate})
        return preprocessor.with_signature(named=tuple(inputs.values()), **main)

    def encode(self, preprocessor: Preprocessor) -> dict[str, Array]:
        """A row of inputs for each row. A forecast's windows are cut from these when needed."""
        data = _data(preprocessor)
        arrays = {MAIN: self._encode_input(data, MAIN, data.shape[-1])} if data.columns else {}
        return arrays | {name: self._encode_separate(preprocessor, name) for name in data.separate}

    def get_comparable(self) -> Array | None:
        """As `TableData.get_comparable`, but the decoded images are kept for `encode`."""
        preprocessor = self.decided.preprocessor
        for name, column in preprocessor.separate.items():
            if column.kind == "picture":
                return self._encode_separate(preprocessor, name)
        return _data(preprocessor).get_comparable(self.examples.raw)

    def _encode_separate(self, preprocessor: Preprocessor, name: str) -> Array:
        if (key := repr(preprocessor.separate[name])) not in self._encoded:
            data = _data(preprocessor)
            self._encoded[key] = self._encode_input(data, name, data.separate[name].size)
        return self._encoded[key]

    def _encode_input(self, data: TableData, name: str, size: int) -> Array:
        count = len(self.examples.y)
        rows = (np.arange(*block.indices(count)) for block in blocks(count, size))
        pieces = (data.input(name, self.examples.raw, block) for block in rows)
        return gather(pieces, count, self.scratch)

    @cached_property
    def _categories(self) -> dict[str, Array]:
        """The cells of each such column, with one spelling for each category."""
        found = {}
        for column in self.decided.preprocessor.columns:
            if column.kind == "category":
                texts = self.examples.raw[column.name]
                keys = category_keys(spelling_counts(texts), self.settings)
                found[column.name] = np.array(list(keys.values()), object)[pd.factorize(texts)[0]]
        return found

    def _with_codes(self, column: ColumnSpec, rows: Rows) -> ColumnSpec:
        values = self.examples.raw[column.name]
        codes = column.kind == "number" and codes_among(values[rows], self.examples.y[rows])
        return column.with_options({"codes": codes, "first_id": 0}) if codes else column

    def _laid_out(
        self, columns: list[ColumnSpec]
    ) -> tuple[list[ColumnSpec], TableRow, tuple[int, ...]]:
        """With ids of their own, and the order in which `encode` reads their features."""
        numbered, ranks, ids, categories, width = [], [], [], 0, 0
        for column in columns:
            if "quantiles" in column.options:
                ranks.append(width)
            first = self.examples.raw[column.name][:1]
            width += assembled(column_call(column)).features(first).shape[1]
            known = column.options.get("codes") or column.options.get("values")
            if "first_id" in column.options and isinstance(known, tuple):
                column = column.with_options({"first_id": categories})
                ids.append(width - 1)
                categories += 1 + len(known)
            numbered.append(column)
        row = TableRow(ranks=len(ranks), ids=len(ids), categories=categories)
        return numbered, row, tuple(dict.fromkeys([*ranks, *ids, *range(width)]))

    def _shape(self, width: int) -> Shape:
        shape = (width,) if self.settings.window is None else (self.settings.window, width)
        declared = self.settings.shape
        if declared is not None and declared != shape:
            raise DataError(
                f"the spec says `shape={'x'.join(map(str, declared))}`, but the table gives "
                f"{math.prod(shape)} inputs once it is encoded: remove `shape`"
            )
        return shape

    def _refuse_leaks(self, columns: list[ColumnSpec], rows: Rows) -> None:
        """A column that the spec names is there on purpose, and so is a table's only column."""
        settings, preprocessor = self.settings, self.decided.preprocessor
        meant = (*settings.known, *settings.categorical, *settings.text, *settings.time)
        if (copies := self.examples.copies) is not None:  # Any value goes with its copies' class.
            rows = rows[np.sort(np.unique(copies[rows], return_index=True)[1])]
        is_alone = len(columns) == 1 and not preprocessor.separate
        y, shift = self.examples.y, 0
        if preprocessor.forecast:  # Only `future` columns are read at the time of the target.
            columns = [column for column in columns if "ahead" in column.options]
            shift = preprocessor.steps_ahead[0]
            y = y if y.ndim == 1 else y[:, : len(preprocessor.targets)]
        leaks = {
            column.name: how
            for task, target in _by_target(y, preprocessor)
            for column in columns
            if column.name not in meant and not is_alone
            if (
                how := leak(
                    column,
                    self.examples.raw[column.name][shift:],
                    target,
                    rows,
                    task,
                    partial(self._identifies_groups, column.name, rows),
                )
            )
        }
        numbers = {
            column.name: self.examples.raw[column.name][shift:]
            for column in columns
            if column.kind == "number" and column.name not in leaks
        }
        for task, target in _by_target(y, preprocessor):
            terms = find_target_terms(numbers, target[:, 0], rows) if task == "regression" else {}
            if len(terms) < len(columns) and terms.keys().isdisjoint(meant):  # Else on purpose.
                leaks |= terms
        if not leaks:
            return
        causes = "; ".join(
            f"the column {name!r} gives the target away: {how}" for name, how in leaks.items()
        )
        remedy = f"Write `ignore={spec_names([*settings.ignore, *leaks])}` in the `data` statement"
        advice = (
            f"{'Remove it from `future`' if preprocessor.forecast else remedy}, or "
            f"{'write ' * bool(preprocessor.forecast)}"
            f"`known={spec_names([*settings.known, *leaks])}` if it really is known before the "
            "target is"
        )
        raise LeakError(f"{causes}. {advice}.", leaks)

    def _identifies_groups(self, name: str, rows: Rows) -> bool:
        """Whether the column only decides the target by having a value for each group."""
        if self.examples.groups is None:
            return False
        values = pd.Series(self.examples.raw[name][rows])
        counts = values.groupby(self.examples.groups[rows]).nunique()
        min_count = max(len(counts) / ROWS_A_VALUE, 2 * len(self.decided.preprocessor.labels))
        return bool(counts.max() <= 1 and values.nunique() > min_count)


def _by_target(y: Array, preprocessor: Preprocessor) -> Iterator[tuple[Task, Array]]:
    signature = preprocessor.signature
    if not (signature.heads or preprocessor.reconstructs):
        yield signature.task, y
    for task, width in signature.heads:
        own, y = np.hsplit(y, [width])
        yield task, own.argmax(axis=1) if task == "multiclass" else own


def _vocab(column: ColumnSpec) -> int | None:
    words = column.options.get("vocabulary")
    return len(words) + 2 if column.kind == "tokens" and isinstance(words, tuple) else None


def require_inputs(
    preprocessor: Preprocessor, settings: DataSettings, left_out: dict[str, str]
) -> None:
    is_wanted = settings.inputs.get(MAIN, "features") != "features"
    if is_wanted and not preprocessor.columns and MAIN not in preprocessor.separate:
        reasons = "".join(f"; {name!r} {reason}" for name, reason in left_out.items())
        advice = ". To learn from images, name their column with `image=`."
        others = f" and {listed(settings.named_inputs)}" * bool(settings.named_inputs)
        raise NoColumnsError(
            f"the table has no column to learn from besides the target{others}{reasons}"
            f"{advice * (PATHS in left_out.values())}"
        )


def _data(preprocessor: Preprocessor) -> TableData:
    return cast(TableData, data_of(preprocessor))


def _covered(starts: Rows, window: int) -> Rows:
    """The rows inside the windows that begin at `starts`."""
    edges = np.zeros(starts.max() + window + 1, int)
    edges[starts] += 1
    edges[starts + window] -= 1
    return np.flatnonzero(edges.cumsum())


def _notes(columns: list[ColumnSpec]) -> list[str]:
    by_kind = defaultdict(list)
    for column in columns:
        by_kind[describe(column)].append(column.name)
    return [f"Read as {kind}: {listed(names, 40)}." for kind, names in by_kind.items()]
