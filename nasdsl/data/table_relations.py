"""The group or time column that a table's split needs, where the spec names none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from nasdsl.data.assembly import data_of
from nasdsl.data.inference.drift import has_drift, is_time_axis
from nasdsl.data.inference.entities import Evidence, find_entity_keys
from nasdsl.data.inference.table import Decisions
from nasdsl.data.portable.examples import TRAIN, VALIDATION, Examples
from nasdsl.data.portable.groups import is_splittable
from nasdsl.data.portable.table_data import TableData, fill_missing_times
from nasdsl.data.portable.tables import Table
from nasdsl.data.portable.wording import spec_names
from nasdsl.data.split import Array, Rows
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings

SAMPLE_ROWS = 20_000
MIN_GROUPED_FRACTION = 0.5
MIN_GROUPED_FRACTION_WITH_CONSTANT_TARGET = 0.1
MAX_WEAK_GROUP_SIZE = 12
"""With weak evidence, a key with more rows for each value is a category, such as a product."""


def infer_table_relation(
    decided: Decisions,
    examples: Examples,
    tables: Sequence[Table],
    settings: DataSettings,
    *,
    infers_group: bool,
) -> tuple[Decisions, Examples]:
    """`tables` hold the rows of `examples`, with the training table first."""
    if settings.is_ordered or decided.preprocessor.group or decided.preprocessor.reconstructs:
        return decided, examples
    is_original = examples.parts == TRAIN
    if examples.copies is not None:
        is_original &= examples.copies == np.arange(len(examples.y))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_original))[:SAMPLE_ROWS]
    keys = _find_keys(decided, examples, tables, settings, rows) if infers_group else {}
    for name, evidence in keys.items():
        grouped = _apply_group(decided, name, examples, settings)
        groups = cast(TableData, data_of(grouped.preprocessor)).groups(tables)
        assert groups is not None
        sizes = np.bincount(groups)[groups]
        is_certain = evidence == "constant target" and not _is_measurement(name, examples)
        min_fraction = (
            MIN_GROUPED_FRACTION_WITH_CONSTANT_TARGET if is_certain else MIN_GROUPED_FRACTION
        )
        is_category = evidence == "weak" and np.median(sizes) > MAX_WEAK_GROUP_SIZE
        if (
            (sizes > 1).mean() >= min_fraction
            and not is_category
            and is_splittable(groups, examples.y)
        ):
            return grouped, replace(examples, groups=groups)
    is_split_inferred = settings.split is None and VALIDATION not in examples.parts
    columns = decided.preprocessor.columns if is_split_inferred else ()
    for column in columns:
        if column.kind != "date" or not is_time_axis(days := examples.raw[column.name]):
            continue
        dated = rows[~np.isnan(days[rows])]
        others = (examples.raw[other.name][dated] for other in columns if other != column)
        if has_drift(days[dated], examples.y[dated], others):
            changes = {
                "time": (column.model_copy(update={"kind": "moment"}),),
                "relations": ("drift",),
            }
            note = (
                f"Order: the target drifts with {column.name!r}, so the latest rows are held out. "
                "To hold out random rows, write `split=random`."
            )
            preprocessor = decided.preprocessor.model_copy(update=changes)
            ordered = Decisions(preprocessor, decided.left_out, [*decided.notes, note])
            return ordered, replace(examples, times=fill_missing_times(days))
    return decided, examples


def _find_keys(
    decided: Decisions,
    examples: Examples,
    tables: Sequence[Table],
    settings: DataSettings,
    rows: Rows,
) -> dict[str, Evidence]:
    """The coarsest keys come first, and among those text, then integers, then measurements."""
    inputs = {
        column.name: examples.raw[column.name][rows] for column in decided.preprocessor.columns
    }
    candidates = dict(_read_unused_columns(tables, [*decided.left_out, *settings.ignore], rows))
    candidates |= {name: values for name, values in inputs.items() if name not in settings.known}
    if separate := decided.preprocessor.separate.values():
        inputs |= {column.name: examples.raw[column.name][rows] for column in separate}
    keys = find_entity_keys(candidates, inputs, examples.y[rows])
    sizes = {name: len(pd.unique(candidates[name])) for name in keys}

    def get_sort_key(name: str) -> tuple[bool, ...]:
        is_finer = sizes[name] > 1.5 * min(sizes.values())
        return is_finer, candidates[name].dtype.kind == "f", _is_measurement(name, examples)

    return {name: keys[name] for name in sorted(keys, key=get_sort_key)}


def _read_unused_columns(
    tables: Sequence[Table], names: Sequence[str], rows: Rows
) -> Iterator[tuple[str, Array]]:
    """An ignored column may be unreadable, or absent from a held-out table."""
    for name in names:
        with suppress(DataError):
            cells, *_ = [table.column(name) for table in tables]
            yield name, cells.take(rows).texts() if cells.plain is None else cells.plain[rows]


def _is_measurement(name: str, examples: Examples) -> bool:
    values = examples.raw.get(name, np.empty(0))
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


def _apply_group(
    decided: Decisions, name: str, examples: Examples, settings: DataSettings
) -> Decisions:
    """The key stops being an input, unless it is a measurement or the spec declares its type."""
    preprocessor = decided.preprocessor
    is_declared = name in (*settings.categorical, *settings.text)
    removed = tuple(
        column
        for column in preprocessor.columns
        if column.name == name and column.kind in ("number", "category")
        if not (is_declared or _is_measurement(name, examples))
    )
    changes = {
        "group": (name,),
        "relations": ("entity",),
        "columns": tuple(column for column in preprocessor.columns if column not in removed),
        "idle": (*preprocessor.idle, *removed),
        "keys": tuple(dict.fromkeys([*preprocessor.keys, *(column.name for column in removed)])),
    }
    note = (
        f"Groups: rows with the same {name!r} are related, so they stay on one side of each split"
        f"{', and that column is no input' * bool(removed)}. To confirm this, write "
        f"`group={spec_names([name])}`; to split them apart, `group=none`."
    )
    left_out = {other: reason for other, reason in decided.left_out.items() if other != name}
    return Decisions(preprocessor.model_copy(update=changes), left_out, [*decided.notes, note])
