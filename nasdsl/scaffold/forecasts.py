"""What a forecast needs besides its horizon: the rows' order, their series, and a window."""

import re

import numpy as np
import pandas as pd

from nasdsl.data.preprocessor import ColumnSpec
from nasdsl.data.reading import Reading
from nasdsl.data.split import Array
from nasdsl.ir.data import DataSettings

PART_OF_A_DAY = r"(?i)(^|[\W_])(h|hr|hour|min|minute|time|period|slot)s?$"
SEASONS = (
    (1, 28, "four weeks"),
    (7, 52, "a year"),
    (30.4, 24, "two years"),
    (91.3, 12, "three years"),
)
"""By the days from row to row: a window, and what it spans."""
LONGEST_WEEK = 200
WINDOWS_IN_A_SERIES = 5


def timeline(reading: Reading, settings: DataSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The `time` and `group` under which no two rows coincide, as far as any columns give that."""
    raw, columns = reading.examples.raw, reading.preprocessor.columns
    time = settings.time or tuple(each.name for each in columns if each.kind == "date")[:1]
    if not time:
        return (), settings.group
    keys = [reading.examples.times if settings.time else raw[time[0]]]
    keys += [] if reading.examples.groups is None else [reading.examples.groups]
    others = [each for each in columns if each.name not in time]
    for column in filter(_is_part_of_a_day, others):
        if _count([*keys, raw[column.name]]) > _count(keys):
            time, keys = (*time, column.name), [*keys, raw[column.name]]
    if settings.group or _count(keys) == len(reading.examples.y):
        return time, settings.group
    # A measurement may part equal times too, but with many more values than there are series.
    sizes = {each.name: _count([raw[each.name]]) for each in others if each.kind != "date"}
    parting = [name for name in sizes if _count([*keys, raw[name]]) == len(reading.examples.y)]
    parting = [
        name for name in parting if sizes[name] <= len(reading.examples.y) / WINDOWS_IN_A_SERIES
    ]
    return time, tuple(sorted(parting, key=sizes.__getitem__)[:1])


def window_for(reading: Reading, horizon: int) -> tuple[int, str]:
    """With the reason for it. `reading` is of single rows, with their `time` and `group`."""
    examples, preprocessor = reading.examples, reading.preprocessor
    rows = len(examples.y) // (1 if examples.groups is None else _count([examples.groups]))
    window, reason = max(8, 4 * horizon), "a few times the horizon"
    order = preprocessor.time[0].name if preprocessor.time else None
    if any((each.name, each.kind) == (order, "date") for each in preprocessor.columns):
        days = np.unique(examples.raw[order])
        spacing = np.median(np.diff(days)) * len(days) / _count([examples.times])
        if (a_day := round(1 / spacing)) > 1:
            is_short = 7 * a_day <= LONGEST_WEEK
            window, reason = (7 * a_day, "a week") if is_short else (2 * a_day, "two days")
        for usual, length, span in SEASONS:
            if abs(spacing / usual - 1) < 0.2:
                window, reason = length, span
    if window > rows // WINDOWS_IN_A_SERIES:
        window, reason = rows // WINDOWS_IN_A_SERIES, "a fifth of a series"
    return (window, reason) if window >= horizon else (horizon, "the horizon")


def _is_part_of_a_day(column: ColumnSpec) -> bool:
    return column.kind == "clock" or (
        column.kind == "number" and bool(re.search(PART_OF_A_DAY, column.name))
    )


def _count(keys: list[Array | None]) -> int:
    """Of their different combinations."""
    return len(pd.DataFrame(dict(enumerate(keys))).drop_duplicates())
