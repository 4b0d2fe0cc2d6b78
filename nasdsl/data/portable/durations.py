"""Cells such as `2h 50m`, `1 day 3 hours`, `42:33:00` and `PT45M` as seconds."""

import re

import numpy as np

from nasdsl.data.portable.cells import Cells

DURATION_UNIT = "duration"
UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
DURATION_TERM = (
    r"(\d+(?:[.,]\d+)?) ?"
    r"(weeks?|wks?|w|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)\.?"
)
DURATION_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
DURATION = rf"(?i)(?:PT?)?(?:{DURATION_TERM}(?:,? |T)?)+(?:{DURATION_CLOCK})?|{DURATION_CLOCK}"


def parse_seconds(text: str) -> float:
    terms = re.findall(DURATION_TERM, text.lower())
    for fields in re.findall(DURATION_CLOCK, text):
        terms += zip(filter(None, fields), "hms", strict=False)
    return sum(float(number.replace(",", ".")) * UNIT_SECONDS[unit[0]] for number, unit in terms)


def read_durations(cells: Cells) -> np.ndarray:
    """NaN for gaps. A typed column of durations already holds seconds."""
    if not cells.is_text and cells.plain is not None:
        return cells.plain
    cells.refuse(~cells.matches(f"0|{DURATION}") & ~cells.gaps, "is not a duration like 2h 50m")
    texts, indices = cells.distinct
    seconds = list(map(parse_seconds, texts.to_pylist()))
    return np.where(cells.gaps, np.nan, np.array(seconds, float)[indices])
