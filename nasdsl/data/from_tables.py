"""Examples from a table in a file or a DataFrame."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from nasdsl.data.assembly import assembled, column_call, data_of, layout_call
from nasdsl.data.inference.dates import time_column
from nasdsl.data.inference.header import find_units, refuse_totals
from nasdsl.data.inference.numbers import number_form
from nasdsl.data.inference.table import Decider, Decisions, names_in_use, spelled_as_in
from nasdsl.data.portable.arrays import PART_WORDS, check_groups, paired, target_columns
from nasdsl.data.portable.columns import Category, Picture
from nasdsl.data.portable.examples import part_numbers
from nasdsl.data.portable.labels import GAP_WORDS, loose_key
from nasdsl.data.portable.numbers import is_cell_format
from nasdsl.data.portable.table_data import ForecastData, TableData, read_column, read_tables
from nasdsl.data.portable.tables import Table, mark_units_row
from nasdsl.data.portable.wording import counted, listed
from nasdsl.data.preprocessor import ColumnSpec, FileLayout, Preprocessor
from nasdsl.data.reading import Reading, digest
from nasdsl.data.split import Array
from nasdsl.data.table_inputs import TableInputs, require_inputs
from nasdsl.data.table_relations import infer_table_relation
from nasdsl.data.tasks import require_plain_input
from nasdsl.errors import DataError
from nasdsl.ir.data import COLUMN_OPTIONS, NO_GROUP, DataSettings

WEIGHTS = "(weights)"
"""The column for those that come beside `x` and `y`."""
GROUPS = "(groups)"
"""The column for the argument `groups`."""


def read_table_examples(
    given: Any,
    settings: DataSettings,
    held: Mapping[str, Any],
    scratch: Path,
    stored: Preprocessor | None,
    groups: Any = None,
) -> Reading:
    _check_options(settings)
    infers_group = not settings.group
    if isinstance(given, tuple | list):
        sets = [each for each in (given, *held.values()) if isinstance(each, tuple)]
        is_weighted, own = any(len(each) > 2 for each in sets), _as_table(given[0]).columns
        given, settings = _joined(given, settings, is_weighted, own)
        held = {
            part: _joined(each, settings, is_weighted, own)[0] if isinstance(each, tuple) else each
            for part, each in held.items()
        }
    elif any(isinstance(each, tuple) for each in held.values()):
        raise DataError("the data is a whole table, so `validation_data` must be one too")
    if groups is not None:
        given = given.assign(**{GROUPS: check_groups(groups, len(given))})
        held = {part: _add_singleton_groups(table, part) for part, table in held.items()}
        settings = settings.model_copy(update={"group": (GROUPS,)})
    if stored:
        settings = settings.model_copy(update={"header": stored.layout.header})
    tables = open_tables(given, settings, held, stored.layout if stored else None)
    settings = spelled_as_in(tables["train"], settings)
    if not settings.target:
        require_plain_input(settings)
    for table in tables.values():
        refuse_totals(table)
    if stored:
        decided = Decisions(stored, {}, [])
    else:
        decided = Decider(tables, settings).decide(given if isinstance(given, str) else None)
    preprocessor = decided.preprocessor
    data = cast(TableData, data_of(preprocessor))
    tables = {part: replace(table, layout=data.layout) for part, table in tables.items()}
    require_inputs(preprocessor, settings, decided.left_out)
    examples = data.examples(tables)

    notes = []
    if preprocessor.weight:
        notes.append(f"Weights: each row counts by {preprocessor.weight.name!r}, in scores too.")
    if isinstance(data, ForecastData):
        used, values = list(tables.values()), {}
        sizes = {part: len(table.rows) for part, table in tables.items()}
        order, series, times = data.timeline(used, part_numbers(sizes))
        days = read_column(data.time[0], used)[order] if data.time[1:] else None
        notes += _forecast_notes(preprocessor, series, times, days)
        if len(data.time) == 1 and not stored:
            preprocessor = _with_longest_step(preprocessor, series, times)
            decided = replace(decided, preprocessor=preprocessor)
    else:
        known = data.read_targets(tables)[1]
        used = [table.where(known[part]) for part, table in tables.items()]
        order, values = np.arange(len(examples.y)), examples.raw
        if not stored:
            decided, examples = infer_table_relation(
                decided, examples, used, settings, infers_group=infers_group
            )
    contents = [
        _content(_read_plainly(name, used, preprocessor, values, settings)[order])
        for name in names_in_use(used[0], settings)
    ]
    pictures = [column for column in data.read_columns if isinstance(column, Picture)]
    contents += [digest(column.identity(values[column.name])) for column in pictures]
    fingerprint = digest(examples.parts, examples.y, preprocessor.every_label, *contents)
    inputs = TableInputs(decided, examples, settings, scratch, checks_leaks=not stored)
    return Reading(
        examples,
        decided.preprocessor,
        inputs.learn,
        inputs.encode,
        fingerprint,
        [*_file_notes(tables["train"]), *decided.notes, *notes],
        get_comparable=inputs.get_comparable,
    )


def _add_singleton_groups(table: Any, part: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"`groups` cannot be matched with {table}: name a column with `group=`")
    return table.assign(**{GROUPS: [f"({part} {row})" for row in range(len(table))]})


def open_tables(
    given: Any, settings: DataSettings, held: Mapping[str, Any], stored: FileLayout | None = None
) -> dict[str, Table]:
    layout = FileLayout(
        encoding=settings.encoding,
        sheet=settings.sheet,
        header=settings.header is not False,
        gaps=settings.gaps,
        inspects_workbook=stored.inspects_workbook if stored else True,
    )
    expected = [name for option in COLUMN_OPTIONS for name in settings.names_in(option)]
    expected = [name for name in expected if (name,) != NO_GROUP]
    if isinstance(given, str) and Path(given).is_dir():
        _refuse_held_out_parts(Path(given), held)
    tables = read_tables(given, held, assembled(layout_call(layout, {})), expected)
    table, source = tables["train"], tables["train"].file or "a DataFrame"
    if units := stored.units if stored else find_units(table):
        with_units = replace(table.layout, units=units)
        tables = {part: mark_units_row(replace(x, layout=with_units)) for part, x in tables.items()}
        tables = {part: x.where(~x.empty) for part, x in tables.items()}
    applies = {
        "encoding": table.encoding,
        "header": table.separator or table.sheet or not table.file,
        "sheet": table.sheet,
    }
    for option in settings.given(applies):
        if not applies[option]:
            raise DataError(f"`{option}` does not apply to {source}: remove it")
    if settings.sheet not in (None, table.sheet):
        raise DataError(f"{source} has no sheet {settings.sheet!r}. Did you mean {table.sheet!r}?")
    return tables


def _refuse_held_out_parts(folder: Path, held: Mapping[str, str]) -> None:
    """All the files in a folder are read as one table."""
    pattern = rf"(?i)(^|[\W_])({PART_WORDS['val']}|{PART_WORDS['test']})([\W_]|$)"
    places = [Path(path).resolve() for path in held.values() if isinstance(path, str)]
    for file in folder.rglob("*"):
        name = str(file.relative_to(folder))
        if re.search(pattern, name) or file.resolve() in places:
            raise DataError(
                f"{folder} holds {name}, which would be trained on. Name the training file or "
                "folder as the data, and the others with `validation=` and `test=`."
            )


def as_frame(values: Any) -> pd.DataFrame:
    """A DataFrame as it is; an array or a Series with its columns numbered."""
    if isinstance(values, pd.DataFrame):
        return values
    array = np.asarray(values)
    if array.ndim not in (1, 2):
        raise DataError(f"a table has rows and columns, but this has shape {array.shape}")
    return pd.DataFrame(array).infer_objects()


def _check_options(settings: DataSettings) -> None:
    if settings.window is None and settings.horizon is not None:
        raise DataError("`horizon` needs `window`, the number of past rows that a forecast reads")
    if settings.future and settings.window is None:
        raise DataError("`future` is for a forecast: add `window` and `horizon`, or remove it")
    if settings.future and (settings.window or 0) < (settings.horizon or 1):
        raise DataError(
            f"with `future`, the `window` must be at least its `horizon`, {settings.horizon}"
        )
    if settings.encodes and settings.tokens:
        raise DataError("a model starts with `encode` or with `embedding`, and this has both")
    if settings.window is not None and settings.split == "random":
        raise DataError("overlapping windows would leak under `split=random`: remove that option")
    if settings.window is not None and settings.group not in ((), NO_GROUP) and not settings.time:
        raise DataError("a forecast with `group` needs `time`, the column that aligns its series")
    if settings.window is not None and settings.tokens:
        raise DataError("a window holds numbers, so its model cannot start with `embedding`")
    if settings.size is not None and not (settings.image or settings.named_inputs):
        raise DataError("`size` is for images, but the data is a table with no `image` column")
    if settings.window is not None and (settings.reads or settings.image):
        raise DataError("a forecast has one input, its window of numbers")


def _as_table(x: Any) -> pd.DataFrame:
    if isinstance(x, Mapping):
        x = pd.DataFrame(paired(x, None).x)
    return as_frame(x).rename(columns=str)


def _joined(
    given: Sequence[Any], settings: DataSettings, is_weighted: bool, columns: pd.Index
) -> tuple[pd.DataFrame, DataSettings]:
    """`x` with the columns of `y` and any weights, matched by position, and settings to match.

    An array takes the training table's `columns`.
    """
    x, y, weights = _as_table(given[0]), *(*given[1:], None)[:2]
    if isinstance(given[0], np.ndarray) and x.shape[1] == len(columns):
        x = x.set_axis(columns, axis=1)
    if is_weighted:
        weights = paired(np.zeros(len(x)), None, np.ones(len(x)) if weights is None else weights)[2]
        x = x.assign(**{WEIGHTS: weights})
        settings = settings.model_copy(update={"weight": WEIGHTS})
    if settings.reconstructs:
        return x, settings
    if isinstance(y, Mapping):
        y = pd.DataFrame(target_columns(y))
        kinds = {"task": settings.task or ("mixed" if y.shape[1] > 1 else None)}
        settings = settings.model_copy(update=kinds)
    if isinstance(y, pd.Series):
        y = y.to_frame("target" if y.name is None else y.name)
    elif not isinstance(y, pd.DataFrame):
        y = as_frame(y)
        y.columns = ["target"] if y.shape[1] == 1 else [f"target_{n}" for n in y.columns]
    if len(x) != len(y):
        raise DataError(f"x has {counted(len(x), 'row')} and y has {len(y):,}")
    own = [str(name).strip() for name in y.columns]
    if set(own) == set(settings.target):
        y = y.iloc[:, list(map(own.index, settings.target))]
    elif isinstance(given[1], Mapping) and len(settings.target) > 1:
        raise DataError(f"y has the targets {listed(own)}, and not {listed(settings.target)}")
    names = settings.target if len(settings.target) == y.shape[1] else own
    # A column of x with the target's name stays an input, so that the check for leaks sees it.
    unique = tuple(f"{name} (y)" if name in x.columns else name.strip() for name in names)
    table = pd.concat([x, y.set_axis(unique, axis=1).set_axis(x.index)], axis=1)
    return table, settings.model_copy(update={"target": unique})


def _file_notes(table: Table) -> list[str]:
    notes = [f"Sheet: {table.sheet!r}."] if table.sheet else []
    if units := list(table.layout.units.values()):
        notes.append(f"Units: the row below the header ({listed(units, 5)}) is skipped.")
    if table.encoding == "cp1252":
        notes.append(
            "Encoding: Windows-1252. If letters look wrong, name another with `encoding=`."
        )
    return notes


def _with_longest_step(preprocessor: Preprocessor, series: Array, times: Array) -> Preprocessor:
    """Weekends and nights may be regular jumps, so it is not the usual step."""
    assert preprocessor.forecast is not None
    longest = np.quantile(np.diff(times)[np.diff(series) == 0], 0.99, method="lower")
    forecast = preprocessor.forecast.model_copy(update={"longest_step": float(f"{longest:.4g}")})
    return preprocessor.model_copy(update={"forecast": forecast})


def _forecast_notes(
    preprocessor: Preprocessor, series: Array, times: Array, days: Array | None
) -> list[str]:
    """`days` are the first of several time columns. Then `times` are only ranks."""
    assert preprocessor.forecast is not None
    horizon, window = preprocessor.forecast.horizon, preprocessor.forecast.window
    notes = [f"Forecast: {counted(horizon, 'row')} ahead, from the last {window}."]
    steps = np.diff(times)[np.diff(series) == 0]
    jumps = int((steps > 1.5 * np.median(steps)).sum())
    if days is not None and len(sizes := np.diff(np.flatnonzero(np.diff(days)))):
        jumps += int((sizes < np.median(sizes)).sum())
    if jumps:
        notes.append(f"Time jumps in {counted(jumps, 'place')}; windows count rows, not time.")
    return notes


def _read_plainly(
    name: str,
    tables: Sequence[Table],
    preprocessor: Preprocessor,
    values: Mapping[str, Array],
    settings: DataSettings,
) -> Array:
    """As numbers, dates or text, whatever its role. A run knows its data by these."""
    column = next(
        (each for each in (*preprocessor.columns, *preprocessor.targets) if each.name == name), None
    )
    if (
        column in preprocessor.targets
        and preprocessor.labels
        and isinstance(preprocessor.labels[0], str)
    ):
        return read_column(Category(name), tables)
    with suppress(DataError):
        if column is None or column.kind not in ("number", "date"):
            cells = tables[0].column(name)
            if form := number_form(cells, ""):
                column = ColumnSpec(name=name, kind="number", options={"unit": form.unit})
            else:
                column = time_column(cells, settings)
        elif name in values and not column.options.get("unit"):
            return values[name]
        unit = str(column.options.get("unit", "")) if column else ""
        if column and column.kind != "clock" and (not unit or is_cell_format(unit)):
            return read_column(assembled(column_call(column)), tables)
    return read_column(Category(name), tables)


def _content(values: Array) -> str:
    """Of the values, whatever their spelling."""
    if values.dtype.kind == "f":
        # Parsers differ in the last bit of a double.
        mantissa, exponent = np.frexp(np.nan_to_num(values, nan=np.pi))
        return digest(mantissa.astype(np.float32) + 0, exponent)
    places, spellings = pd.factorize(values)
    found = pd.Categorical(["" if key in GAP_WORDS else key for key in map(loose_key, spellings)])
    return digest(found.categories.tolist(), found.codes[places])
