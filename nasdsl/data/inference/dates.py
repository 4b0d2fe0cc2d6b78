"""Whether a column holds dates or times of day, and how they are written."""

import datetime
import re

import numpy as np

from nasdsl.data.inference.words import FEW, MOSTLY, SAMPLE, as_words, sample_of
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.dates import DATE, dates_showing_order, parse_clock, read_days
from nasdsl.data.preprocessor import ColumnSpec, Option
from nasdsl.data.split import Array
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings

YEARS_AHEAD = 10
"""The furthest into the future that a year of two digits is taken to be."""


def time_column(cells: Cells, settings: DataSettings, remedy: str = "") -> ColumnSpec | None:
    """A column of dates or of times of day, if it is one."""
    remedy = remedy or as_words(cells.name)
    if cells.is_timestamps:
        return ColumnSpec(name=cells.name, kind="date")
    sample = sample_of(cells)
    if not cells.is_text or not len(sample.values):
        return None
    is_clock = (~np.isnan(parse_clock(sample))).mean() > MOSTLY
    if sample.matches(DATE).mean() > MOSTLY:
        # Versions, such as 1.2.10, and some clocks look like dates with short years.
        is_doubtful = sample.matches(r"\d\d?\.\d\d?\.\d\d").all()
        is_padded = sample.matches(r"\d\d\.\d\d\.\d\d").all()
        try:
            if not is_doubtful or is_padded or len(cells.distinct[0]) > FEW:
                return _date_column(cells, settings)
        except DataError as error:
            if not is_doubtful or (is_padded and not is_clock and len(cells.distinct[0]) > FEW):
                is_open = not any(dates_showing_order(cells)) and not settings.dates
                advice = f"`dates=dmy`, `dates=mdy`, {remedy}" if is_open else remedy
                raise DataError(f"{error}. Correct it, or write {advice}.") from None
    if is_clock and not (np.isnan(parse_clock(cells)) & ~cells.gaps).any():
        return ColumnSpec(name=cells.name, kind="clock")
    return None


def _date_column(cells: Cells, settings: DataSettings) -> ColumnSpec:
    options: dict[str, Option] = {}
    day_first, month_first = dates_showing_order(cells)
    if settings.dates or day_first or month_first:
        options["day_first"] = (
            settings.dates == "dmy" if settings.dates else day_first >= month_first
        )
    order = bool(options["day_first"]) if options else None
    now = datetime.date.today().year
    days = read_days(cells, order, now + YEARS_AHEAD)
    if not sample_of(cells).matches(r".*\d{4}.*").any():
        options["last_year"] = _last_year(np.unique(years_of(days)), now)
    return ColumnSpec(name=cells.name, kind="date", options=options)


def years_of(days: Array) -> Array:
    moments = days[~np.isnan(days)].astype(np.int64).astype("datetime64[D]")
    return np.asarray(moments.astype("datetime64[Y]").astype(int) + 1970)


def _last_year(years: Array, now: int) -> int:
    """The end of the century that keeps years of two digits closest together."""
    gaps = np.diff(years, append=years[0] + 100)
    latest = int(years[gaps.argmax()])
    return latest + 100 * (latest + 100 <= now + YEARS_AHEAD) + int(gaps.max()) // 2


def is_date_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    pattern = r"(?i)(^|[\W_])(date(time)?|datum|fecha|timestamp)($|[\W_])|^day$"
    return bool(re.search(pattern, words))


def are_day_numbers(values: Array) -> bool:
    """Whether these may be dates that a spreadsheet has counted, from 1982 to 2036."""
    values = values[:SAMPLE][~np.isnan(values[:SAMPLE])]
    return len(np.unique(values)) > FEW and bool((abs(values - 40_000) < 10_000).all())
