"""Cells as dates, counted in days since 1970, and as times of day, counted in days."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.numbers import SURE

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DAY_AND_MONTH = r"(\d\d?)([./-]) ?(\d\d?)[./-] ?(\d{4}|\d\d)"
DATE = (
    r"(?i)\d{8}t\d{4,6}.*|\d{4}-[01]\d|(?:\d{4}[./-]\d\d?[./-]\d\d?"
    rf"|{DAY_AND_MONTH}|{MONTH}(?:-\d\d|[ .-]+\d{{4}})"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[a-z.]*[ /-]?{MONTH}[ ,./-]*|{MONTH}[ .-]+\d\d?[a-z]*,?[ -])"
    r"\d\d(?:\d\d)?)(?:[t ,]+\d\d?[:.]\d\d.*)?"
)
CLOCK = (
    r"(?i)^(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r"|\.(?P<minute2>[0-5]\d)\.(?P<second2>[0-5]\d)) ?(?P<half>[ap]\.?m\.?)?$"
)
LATE_MONTH = r"\d{4}\D(?:1[3-9]|[2-9]\d)"
SERIAL_DAYS = 25_569  # Where spreadsheets count from, in days before 1970.
SHORT_YEAR = r"^([^:]*?(?:[a-zA-Z][ ,./-]*|\d[ ,./-]+))(\d\d)(?=$|[T ,]+\d\d?[:.]\d\d)"


def dates_showing_order(cells: Cells) -> tuple[int, int]:
    """How many different cells can only be day-first, and how many only month-first."""
    texts, late = cells.distinct[0], r"(?:1[3-9]|[23]\d)"
    starts = (rf"^{late}[./-] ?\d\d?[./-]", rf"^\d\d?[./-] ?{late}[./-]")
    first, second = (pc.match_substring_regex(texts, start).true_count for start in starts)
    return first, second


def read_days(cells: Cells, day_first: bool | None, last_year: int) -> np.ndarray:
    """NaN for gaps. A year of two digits is one of the hundred up to `last_year`."""
    if cells.is_timestamps:
        return in_days(cells.values.to_pandas().dt.tz_localize("UTC"))
    if cells.plain is not None and not ((cells.plain < 10_000) | (cells.plain > 80_000)).any():
        return np.asarray(cells.plain - SERIAL_DAYS)
    if day_first is None:  # Training had no such dates, so a whole file may show its own way.
        shown = dates_showing_order(cells)
        day_first = shown[0] > 0 if min(shown) == 0 and max(shown) >= SURE else None
    distinct, places = cells.distinct
    texts = pc.if_else(pc.match_substring_regex(distinct, f"^(?:{DATE})$"), distinct, None)
    if day_first is not None:  # The commonest spellings, all at once.
        order = r"\4-\3-\1\5" if day_first else r"\4-\1-\3\5"
        texts = pc.replace_substring_regex(
            texts, r"^(\d\d?)([./-])(\d\d?)[./-](\d{4})($| \d+:)", order
        )
    days = parse_days(texts.to_pylist(), ["ISO8601"])
    rest = np.flatnonzero(np.isnan(days) & np.asarray(texts.is_valid()))
    spelled = [year_first(text, day_first, last_year) for text in texts.take(rest).to_pylist()]
    in_doubt = rest[np.array([text is None for text in spelled], bool)]
    cells.refuse(
        np.isin(places, in_doubt), "may be day-first or month-first: write it as 2024-01-31"
    )
    # The last of these is a hundred times slower, and would take a 13th month for a day.
    spelled = [text if text and not re.match(LATE_MONTH, text) else None for text in spelled]
    days[rest] = parse_days(
        spelled, ["ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed"]
    )
    example = {None: "", True: " like 31/01/2024", False: " like 01/31/2024"}[day_first]
    cells.refuse(np.isnan(days)[places] & ~cells.gaps, f"is not a date{example}")
    return np.asarray(days[places])


def parse_days(texts: list[str | None], formats: list[str]) -> np.ndarray:
    days, series = np.full(len(texts), np.nan), pd.Series(texts, dtype=object)
    for each in formats:
        if (rest := np.isnan(days) & series.notna().to_numpy()).any():
            days[rest] = in_days(
                pd.to_datetime(series[rest], format=each, errors="coerce", utc=True)
            )
    return days


def year_first(text: str, day_first: bool | None, last_year: int) -> str | None:
    """With its year in full, and in front if the month is a number. None if that is in doubt."""
    if not re.search(r"\d{4}", text.partition(":")[0]):
        text = re.sub(
            SHORT_YEAR, lambda m: f"{m[1]}{last_year - (last_year - int(m[2])) % 100}", text
        )
    if not (found := re.match(DAY_AND_MONTH, text)):
        return text
    first, mark, second, year = int(found[1]), found[2], int(found[3]), found[4]
    if day_first is None and mark != "." and first != second and max(first, second) <= 12:
        return None
    is_day_first = second <= 12 if day_first is None else day_first
    day, month = (first, second) if is_day_first else (second, first)
    time = re.sub(r"^\D+(\d\d?)\.(\d\d)\.", r" \1:\2:", text[found.end() :])
    return f"{year}-{month:02}-{day:02}{time}"


def in_days(moments: pd.Series) -> np.ndarray:
    microseconds = moments.dt.tz_convert(None).to_numpy("datetime64[us]")
    return np.array((microseconds - np.datetime64(0, "us")) / np.timedelta64(1, "D"), float)


def parse_clock(cells: Cells) -> np.ndarray:
    """NaN for a gap, and for a cell that is not a time of day."""
    texts, places = cells.distinct
    found = pc.extract_regex(texts, CLOCK)

    def part(name: str) -> np.ndarray:
        digits = pc.utf8_lpad(found.field(name), 1, "0")
        return np.asarray(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))

    hour = part("hour")
    half = np.array([text[:1].lower() for text in found.field("half").to_pylist()])
    is_valid = np.asarray(found.is_valid()) & (hour <= np.where(half == "", 24, 12))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    seconds = 60 * (part("minute") + part("minute2")) + part("second") + part("second2")
    return np.asarray(np.where(is_valid, hour / 24 + seconds / 86_400, np.nan)[places])
