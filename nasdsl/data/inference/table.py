"""A table and a spec -> how each of its columns is read. What the spec declares comes first."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from nasdsl.data import tasks
from nasdsl.data.assembly import assembled, column_call
from nasdsl.data.column_kinds import recognised, spelling_counts
from nasdsl.data.inference import dates, words
from nasdsl.data.inference.header import lacks_header
from nasdsl.data.inference.numbers import NumberForm, decimal_marks, gap_marker, number_form
from nasdsl.data.inference.ordinal import is_ordinal
from nasdsl.data.inference.separate import separate_inputs
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.columns import Category
from nasdsl.data.portable.labels import GAP_WORDS, loose_key
from nasdsl.data.portable.numbers import is_cell_format
from nasdsl.data.portable.table_data import read_column
from nasdsl.data.portable.tables import Table
from nasdsl.data.portable.wording import listed, spec_names
from nasdsl.data.preprocessor import ColumnSpec, FileLayout, Forecast, Option, Preprocessor
from nasdsl.data.split import Array
from nasdsl.errors import DataError
from nasdsl.ir.data import COLUMN_OPTIONS, MAIN, NO_GROUP, DataSettings

IDENTIFIES = "identifies rows"
PATHS = "holds the paths of files"


@dataclass(frozen=True)
class Decisions:
    preprocessor: Preprocessor
    left_out: dict[str, str]
    """Why each of the other columns is no input."""
    notes: list[str]


def spelled_as_in(table: Table, settings: DataSettings) -> DataSettings:
    """With every column named as the table spells it."""
    if settings.header is None and lacks_header(table):
        raise DataError(
            f"the first row of {table.file} looks like an example: {listed(table.names, 5)}. "
            "Write `header=false` to call the columns 1, 2, ..., or else `header=true`."
        )
    if settings.reconstructs and not table.find(MAIN):
        settings = settings.model_copy(update={"target": ()})  # An autoencoder has none.
    elif not settings.target:
        raise DataError(
            f"which column is to be predicted? Write `target={spec_names(table.names[-1:])}` or "
            f"another in the `data` statement. The columns are {listed(table.names, 30)}."
        )
    if settings.group == NO_GROUP and not table.find(NO_GROUP[0]):
        settings = settings.model_copy(update={"group": ()})
    spelled: dict[str, Any] = {}
    for option in settings.given(COLUMN_OPTIONS):
        value = getattr(settings, option)
        try:
            found = [
                own for name in settings.names_in(option) for own in _own_names(table, name, option)
            ]
        except DataError as error:
            raise DataError(f"`{option}`: {error}") from None
        spelled[option] = found[0] if isinstance(value, str) else tuple(dict.fromkeys(found))
    settings = settings.model_copy(update=spelled)
    for option in spelled:
        both = [name for name in settings.names_in(option) if name in settings.ignore]
        if both and option != "ignore":
            raise DataError(f"{listed(both)} is in both `{option}` and `ignore`: keep one")
    return settings


def _own_names(table: Table, name: str, option: str) -> list[str]:
    """An ignored column is never read, so it may hold anything and share its name."""
    places = table.find(name) if option == "ignore" else []
    return [table.names[place] for place in places] or [table.column(name).name]


def names_in_use(table: Table, settings: DataSettings) -> list[str]:
    named = (
        *settings.target,
        *settings.known,
        *settings.future,
        *settings.categorical,
        *settings.time,
        *settings.text,
        *settings.image,
        *settings.group,
        settings.weight,
    )
    from_index = [name for name in table.index if name in named]
    return [
        name for name in dict.fromkeys([*table.names, *from_index]) if name not in settings.ignore
    ]


@dataclass
class Decider:
    """The training table decides. Held-out tables only add their labels."""

    tables: Mapping[str, Table]
    settings: DataSettings
    _cells: dict[str, Cells] = field(default_factory=dict)

    def decide(self, source: str | None) -> Decisions:
        settings, targets = self.settings, self._targets()
        columns, separate, left_out = self._inputs()
        self._check_word_options([*columns, *separate.values()])
        time, notes = self._time(columns)
        pictures, forecast = [each for each in separate.values() if each.kind == "picture"], None
        if settings.window:
            forecast = Forecast(window=settings.window, horizon=settings.horizon or 1)
        preprocessor = targets.preprocessor(
            (settings.window, 1) if settings.window else (1,),
            form="table",
            source=source,
            layout=self._layout,
            targets=self._target_columns,
            weight=self._weight,
            columns=(*columns, *self._future(columns, left_out)),
            order=tuple(self._names),
            separate=separate,
            keys=self._keys(left_out, [column.name for column in (*time, *pictures)]),
            group=settings.group,
            time=time,
            forecast=forecast,
        )
        if forecast and targets.task == "regression":
            preprocessor = preprocessor.with_signature(outputs=targets.outputs * forecast.horizon)
        return Decisions(preprocessor, left_out, [*targets.notes, *notes, *self._doubts(columns)])

    @cached_property
    def _table(self) -> Table:
        """Rows with no target, such as a note below the table, have no say."""
        table = self.tables["train"]
        if self.settings.window or self.settings.task == "multilabel" or not self.settings.target:
            return table
        filled = [table.column(name).values.is_valid() for name in self.settings.target]
        if not (wanted := np.all(filled, axis=0)).any():
            raise DataError(f"no row has a value for the target {listed(self.settings.target)}")
        return table.where(wanted)

    def cells(self, name: str) -> Cells:
        if name not in self._cells:
            self._cells[name] = self._table.column(name)
        return self._cells[name]

    @cached_property
    def _names(self) -> list[str]:
        return names_in_use(self._table, self.settings)

    @cached_property
    def _overflow(self) -> set[str]:
        """The columns beyond the header's last name."""
        names = reversed(self._table.names)
        unnamed = set(takewhile(re.compile(r"column \d+").fullmatch, names))
        return unnamed if len(unnamed) < len(self._table.names) else set()

    def _remedy(self, name: str) -> str:
        return "`task=multiclass`" if name in self.settings.target else words.as_words(name)

    @cached_property
    def _forms(self) -> dict[str, NumberForm]:
        """Of the columns that hold numbers, and are not declared to be anything else."""
        settings = self.settings
        declared = {*settings.categorical, *settings.text, *settings.image, *settings.group}
        if tasks.declared_task(settings) not in (None, "regression", "mixed"):
            declared.update(settings.target)
        roles = (*settings.target, *settings.time, *filter(None, [settings.weight]))
        names = self._names if settings.inputs.get(MAIN) == "values" else roles
        forms = {
            name: number_form(self.cells(name), self._remedy(name))
            for name in names
            if name not in declared or name in settings.time
        }
        return {name: form for name, form in forms.items() if form}

    @cached_property
    def _layout(self) -> FileLayout:
        table, settings = self._table, self.settings
        columns = [(self.cells(name), form) for name, form in self._forms.items()]
        return FileLayout(
            encoding=settings.encoding,
            sheet=table.sheet,
            header=settings.header is not False,
            width=len(table.names) if settings.header is False else None,
            separator=table.separator,
            gaps=settings.gaps,
            units=dict(table.layout.units),
            inspects_workbook=table.layout.inspects_workbook,
            decimal_marks=decimal_marks(columns, settings.decimal),
        )

    def _number(self, name: str) -> ColumnSpec | None:
        form, is_comma = self._forms.get(name), self._layout.decimal_marks[""] == ","
        if form is None or (form.may_be_lists and not is_comma):
            return None
        return ColumnSpec(
            name=name, kind="number", options={"unit": form.unit} if form.unit else {}
        )

    def _values(self, column: ColumnSpec) -> Array:
        cells, marks = self.cells(column.name), self._layout.decimal_marks
        decimal = marks.get(column.name, marks[""])
        if column.kind == "number" and decimal == "." and cells.plain is not None:
            cells.refuse(np.isinf(cells.plain), "is not a number")
            return cells.plain
        cells = replace(cells, decimal=decimal, trained_separator=cells.separator)
        return np.asarray(assembled(column_call(column)).read(cells))

    @cached_property
    def _quantities(self) -> Array | None:
        """The targets of a regression, in the rows that have them all."""
        settings, task = self.settings, tasks.declared_task(self.settings)
        numbers = [self._number(name) for name in settings.target]
        if not numbers or self._mixed_columns:
            return None
        if task != "regression" and (
            task or not all(numbers) or any(map(self._is_spelled_as_labels, settings.target))
        ):
            return None
        values = np.column_stack(list(map(self._values, self._targets_as_numbers)))
        values = values[~np.isnan(values).any(axis=1)]
        if not len(values):
            raise DataError(f"no row has a value for the target {listed(settings.target)}")
        is_regression = task or tasks.are_quantities(values, settings, settings.target[0])
        is_regression = is_regression or self._is_ordinal_target(values[:, 0])
        return values if is_regression else None

    def _is_ordinal_target(self, values: Array) -> bool:
        """For a target whose many consecutive integers could number classes."""
        name, settings = self.settings.target[0], self.settings
        if settings.classes or settings.target[1:] or len(np.unique(values)) <= tasks.FEW_CLASSES:
            return False
        inputs = [
            column for other in self._forms if other != name if (column := self._number(other))
        ]
        target = self._values(self._targets_as_numbers[0])
        return is_ordinal(name, target, map(self._values, inputs))

    def _is_spelled_as_labels(self, name: str) -> bool:
        cells, unit = self.cells(name), self._forms[name].unit
        has_words = bool(unit) and not is_cell_format(unit)
        is_padded = bool(cells.matches(r"0\d+").any())
        return is_padded or (has_words and len(cells.distinct[0]) <= words.FEW)

    @cached_property
    def _mixed_columns(self) -> tuple[ColumnSpec, ...]:
        """The targets, where they are neither all quantities nor all yes-or-no."""
        settings, task = self.settings, tasks.declared_task(self.settings)
        if task != "mixed" and (task or settings.window or len(settings.target) < 2):
            return ()
        flags = [words.are_yes_or_no(self.cells(name)) for name in settings.target]
        numbers = [
            None if is_flag else self._quantity(name)
            for name, is_flag in zip(settings.target, flags, strict=True)
        ]
        if task is None and (all(flags) or all(numbers)):
            return ()
        return tuple(
            number or ColumnSpec(name=name, kind="category")
            for name, number in zip(settings.target, numbers, strict=True)
        )

    def _quantity(self, name: str) -> ColumnSpec | None:
        """Under `task=mixed`, whole numbers may be classes, as a target's are when it is alone."""
        if not (number := self._number(name)) or self._is_spelled_as_labels(name):
            return None
        values = self._values(number)[:, None]
        is_sure = self.settings.task is None or tasks.are_quantities(values, self.settings, name)
        return number if is_sure else None

    @cached_property
    def _target_columns(self) -> tuple[ColumnSpec, ...]:
        if self._mixed_columns:
            return self._mixed_columns
        if self._quantities is None:
            return tuple(ColumnSpec(name=name, kind="category") for name in self.settings.target)
        return self._targets_as_numbers

    @property
    def _targets_as_numbers(self) -> tuple[ColumnSpec, ...]:
        names = self.settings.target
        return tuple(self._number(name) or ColumnSpec(name=name, kind="number") for name in names)

    def _targets(self) -> tasks.Targets:
        settings, names = self.settings, self.settings.target
        if not names:
            return tasks.OWN_INPUTS
        if self._quantities is not None:
            return tasks.quantity_targets(self._quantities, settings)
        for name in names if settings.task is None else ():
            found = dates.time_column(self.cells(name), settings, self._remedy(name))
            if found and found.kind == "date":
                raise DataError(f"the target {name!r} holds dates: predict a number of days")
        tables = list(self.tables.values())
        texts = [read_column(Category(name), tables) for name in names]
        if self._mixed_columns:
            parts = zip(self._mixed_columns, texts, strict=True)
            return tasks.mixed_targets({each.name: self._part(each, read) for each, read in parts})
        if len(names) > 1:
            values = np.column_stack(texts)
            gaps = [
                text for text in spelling_counts(values.ravel()) if loose_key(text) in GAP_WORDS
            ]
            return tasks.flag_targets(values[~np.isin(values, gaps).any(axis=1)], names, settings)
        counts = spelling_counts(texts[0])
        if settings.task == "multilabel":
            counts = tasks.tag_counts(counts)
            gaps = [tag for tag in counts if loose_key(tag) in GAP_WORDS]
            gaps = [tag for tag in gaps if not words.is_surely_a_label(tag, counts, settings)]
            return tasks.class_targets({t: n for t, n in counts.items() if t not in gaps}, settings)
        return tasks.class_targets(tasks.typed(self._labels(names[0], counts)), settings)

    def _part(self, column: ColumnSpec, read: Array) -> tasks.Targets:
        alone = tasks.each_alone(self.settings)
        if column.kind == "number":
            values = self._values(column)
            return tasks.quantity_targets(values[~np.isnan(values), None], alone)
        labels = self._labels(column.name, spelling_counts(read))
        return tasks.class_targets(tasks.typed(labels), alone)

    def _labels(self, name: str, counts: dict[str, int]) -> dict[str, int]:
        """Without the gaps. A word that could as well be a class is an error."""
        labels = Counter(counts)
        del labels[""]
        for word in [word for word in labels if loose_key(word) in GAP_WORDS]:
            if words.is_surely_a_label(word, counts, self.settings):
                continue
            if words.may_be_a_label(word, counts):
                raise DataError(
                    f"the target {name!r} holds {word!r} in {counts[word]:,} rows, which may be a "
                    f'class or a gap. Write `gaps=""` to keep it as a class, or '
                    f"`gaps={spec_names([word])}` to leave those rows out."
                )
            del labels[word]
        return labels

    def _inputs(self) -> tuple[list[ColumnSpec], dict[str, ColumnSpec], dict[str, str]]:
        """The main input's columns, the inputs that stand apart, and what is left out."""
        settings = self.settings
        # A forecast reads the past of its target, and which series that is.
        roles: tuple[str | None, ...] = (
            ()
            if settings.window
            else (
                *settings.target,
                *(name for name in settings.group if name not in settings.known),
            )
        )
        if settings.weight not in (*settings.known, *settings.target):
            roles += (settings.weight,)
        names = [name for name in self._names if name not in roles]
        apart = {name: self._table.column(name).name for name in settings.named_inputs}
        for name in (name for name in apart.values() if name not in names):
            raise DataError(f"{name!r} is a target, a group, a weight or ignored, and so no input")
        names = [name for name in names if name not in apart.values()]
        left_out = dict.fromkeys(names, "is part of `input`, which the model does not read")
        if sole := self._sole_column(names):
            apart[MAIN], left_out = sole, dict.fromkeys(names, self._why_unread(sole))
            del left_out[sole]
        separate: dict[str, ColumnSpec] = {}
        for name, column in apart.items():
            held_out = [
                table.column(column) for table in self.tables.values() if table is not self._table
            ]
            separate |= separate_inputs(name, self.cells(column), held_out, settings)
        if MAIN in apart or MAIN not in settings.inputs:
            words_alone = MAIN in separate and separate[MAIN].kind in ("text", "tokens")
            return [separate.pop(MAIN)] if words_alone else [], separate, left_out
        kinds = {name: self._input(name, alone=len(names) == 1 and not apart) for name in names}
        columns = [kind for kind in kinds.values() if isinstance(kind, ColumnSpec)]
        return columns, separate, {n: kind for n, kind in kinds.items() if isinstance(kind, str)}

    def _sole_column(self, names: list[str]) -> str | None:
        """The one that is the main input, where that is a picture or a text and not a row."""
        settings = self.settings
        if settings.image and not settings.named_inputs and not settings.tokens:
            return settings.image[0]
        is_pretrained = any(request.reads == MAIN for request in settings.backbones)
        if settings.inputs.get(MAIN, "values") == "values" and not is_pretrained:
            return None
        return next((name for name in settings.text if name in names), None) or self._wordiest(
            names
        )

    def _why_unread(self, sole: str) -> str:
        if sole in self.settings.image:
            return f"is not {sole!r}, the model's one input; `from=` reads several"
        return (
            f"is not the text that `{'embedding' if self.settings.tokens else 'pretrained'}` reads"
        )

    @property
    def _weight(self) -> ColumnSpec | None:
        name = self.settings.weight
        return None if name is None else self._number(name) or ColumnSpec(name=name, kind="number")

    def _future(self, columns: list[ColumnSpec], left_out: Mapping[str, str]) -> list[ColumnSpec]:
        """Each again, a horizon later: the window's last rows then hold all the rows ahead."""
        settings = self.settings
        for name in settings.future:
            if name in settings.target:
                raise DataError(f"`future` names the target {name!r}, which is not known ahead")
            if name not in (column.name for column in columns):
                why = left_out.get(name, "is the `weight`")
                raise DataError(f"`future` names {name!r}, which {why}: name it in `known` too")
        ahead: dict[str, Option] = {"ahead": settings.horizon or 1}
        return [column.with_options(ahead) for column in columns if column.name in settings.future]

    def _wordiest(self, names: list[str]) -> str:
        columns = [self.cells(name) for name in names]
        texts = [cells for cells in columns if cells.is_text and not words.are_paths(cells)]
        texts = [cells for cells in texts if cells.matches(r"(?s).*\pL.*").any()]
        if not texts:
            word, more = (
                ("embedding", "") if self.settings.tokens else ("pretrained", ", nor `image=`")
            )
            raise DataError(
                f"the model starts with `{word}`, but the table has no text column{more}"
            )
        return max(texts, key=words.words_per_cell).name

    def _input(self, name: str, *, alone: bool) -> ColumnSpec | str:
        """The column, or why it is no input."""
        settings, cells = self.settings, self.cells(name)
        if name in settings.image:
            return "holds pictures that no `from=` names"
        if name in settings.text:
            return ColumnSpec(name=name, kind="text")
        if name in (*settings.categorical, *settings.group):
            return ColumnSpec(name=name, kind="category")
        if name in settings.target:
            return self._target_columns[settings.target.index(name)]
        number, is_known = self._number(name), name in settings.known
        if name in self._overflow and not is_known:
            remedy = f"Write `ignore={spec_names([name])}`, or name it in `known`."
            if cells.values.null_count < words.MOSTLY * len(cells.values):
                cells.refuse(~cells.gaps, f"may belong to the cell before it. {remedy}")
            return "has no name and few cells, which may belong to the column before"
        is_whole = number is not None and self._forms[name].decimal is None
        if is_whole and name not in settings.time and words.is_code(cells):
            code = words.word_column(cells, alone=False)
            # Times such as 0930 have leading zeros too.
            if code or not (is_known or alone or cells.matches(r"\d{0,4}").all()):
                return code or IDENTIFIES
        is_named_date = number and not number.options and dates.is_date_name(name)
        if number and is_named_date and dates.are_day_numbers(self._values(number)):
            return ColumnSpec(name=name, kind="date")
        if number:
            orders_windows = settings.window is not None and name in settings.time[:1]
            is_counter = orders_windows or words.counts_rows(name, self._values(number))
            return IDENTIFIES if is_counter and not (alone or is_known) else number
        if found := recognised(cells, settings):
            return found
        if words.are_paths(cells):
            return PATHS
        unique = ColumnSpec(name=name, kind="category") if is_known else IDENTIFIES
        return words.word_column(cells, alone=alone) or unique

    def _doubts(self, columns: list[ColumnSpec]) -> list[str]:
        """On numbers that may stand for something else."""
        every = {column.name: column for column in (*columns, *self._target_columns)}
        numbers = {
            name: self._values(each) for name, each in every.items() if each.kind == "number"
        }
        notes = []
        integers = {name: values for name, values in numbers.items() if not (values % 1 > 0).any()}
        if days := [name for name, values in integers.items() if dates.are_day_numbers(values)]:
            notes.append(f"If {listed(days)} holds a spreadsheet's day numbers, save it as dates.")
        markers = {name: gap_marker(values) for name, values in numbers.items()}
        for marker in sorted(set(filter(None, markers.values()))):
            names = listed([name for name in markers if markers[name] == marker], 5)
            notes.append(f"If {marker} stands for a gap in {names}, write `gaps={marker}`.")
        return notes

    def _check_word_options(self, columns: list[ColumnSpec]) -> None:
        kinds = {column.kind for column in columns}
        if self.settings.length and "tokens" not in kinds and not self.settings.reads:
            raise DataError("`length` is for a model that starts with `embedding`: remove it")
        if self.settings.vocab and not kinds & {"text", "tokens"}:
            raise DataError("`vocab` is for free text, and there is none. Name it with `text=`.")

    def _time(self, columns: list[ColumnSpec]) -> tuple[tuple[ColumnSpec, ...], list[str]]:
        """The columns that order the rows, and a note if the spec does not name them."""
        settings = self.settings
        if settings.time or not settings.is_ordered:
            return tuple(map(self._moment, settings.time)), []
        counted = [self._number(name) for name in self._names if self._may_count_time(name)]
        clocks = [*(column for column in columns if column.kind == "date"), *filter(None, counted)]
        steps = {column.name: np.diff(self._values(column)) for column in clocks}
        steps = {n: step for n, step in steps.items() if step.any() and not np.isnan(step).any()}
        for name, step in steps.items():
            if (step > 0).all() or (step < 0).all():
                return (self._moment(name),), [f"Order: by {name!r}, earliest first."]
        if not any((step >= 0).all() for step in steps.values()):
            for name, step in steps.items():
                if (settings.window and not self._number(name)) or (step <= 0).all():
                    raise DataError(
                        f"the rows are not in the order of {name!r}, earliest first. Write "
                        f"`time={spec_names([name])}`, or `ignore` it to keep the file's order."
                    )
        return (), []

    def _may_count_time(self, name: str) -> bool:
        """As years do, and dates such as 20240131."""
        if name in self.settings.target or not (number := self._number(name)):
            return False
        values = self._values(number)
        are_dates = ((values > 19e6) & (values < 21e6)).all()
        return bool(
            are_dates or re.search(r"(?i)(^|[\W_])(date|day|period|time(stamp)?|year)$", name)
        )

    def _moment(self, name: str) -> ColumnSpec:
        cells = self.cells(name)
        if self._number(name):
            return ColumnSpec(name=name, kind="moment")
        found = dates.time_column(cells, self.settings, "another `time`")
        if found is None:
            cells.refuse(~cells.gaps, "is not a number, a date or a time of day, as `time` needs")
            raise DataError(f"the column {name!r} is empty, so it cannot be the `time`")
        return found if found.kind == "clock" else found.model_copy(update={"kind": "moment"})

    def _keys(self, left_out: Mapping[str, str], time: list[str]) -> tuple[str, ...]:
        keys = {*self.settings.group, *time}
        keys |= {name for name, reason in left_out.items() if reason in (IDENTIFIES, PATHS)}
        unread = [name for name in left_out if name not in keys]
        for name in (*self.settings.ignore, *unread):
            with suppress(DataError):  # What is wrong with a column that is not read is no matter.
                if words.identifies_rows(self._table.column(name)):
                    keys.add(name)
        return tuple(name for name in self._table.names if name in keys)
