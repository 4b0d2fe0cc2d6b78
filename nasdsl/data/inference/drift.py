"""Whether a target drifts with a date, so that a random split would only test interpolation."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from nasdsl.data.inference.entities import encode_target
from nasdsl.data.portable.groups import get_classes
from nasdsl.data.split import Array

MIN_DATE_COUNT = 30
MAX_MISSING_FRACTION = 0.2
MAX_SERIES_COLUMNS = 50
MAX_DISTANCE_RATIO = 0.6
EPSILON_DAYS = 1e-6
YEAR_DAYS = 364
"""A whole number of weeks, so that rows this far apart have the same weekday."""
MAX_EVENT_YEARS = 20


def is_time_axis(days: Array) -> bool:
    """False for an attribute such as a date of birth: decades of unsorted, irregular dates."""
    is_missing = np.isnan(days)
    days = days[~is_missing]
    if is_missing.mean() > MAX_MISSING_FRACTION or len(dates := np.unique(days)) < MIN_DATE_COUNT:
        return False
    steps, gaps = np.diff(days), np.diff(dates)
    is_sorted = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
    is_regular = np.quantile(gaps, 0.95) <= 4 * np.median(gaps) <= 4.5 * gaps.min()
    return bool(is_sorted or is_regular or np.ptp(dates) < MAX_EVENT_YEARS * YEAR_DAYS)


def has_drift(days: Array, y: Array, columns: Iterable[Array]) -> bool:
    """In the whole table, or within the series that one of the other `columns` identifies."""
    classes = get_classes(y[days.argsort(kind="stable")])
    if len(np.unique(classes[: len(y) // 2])) < len(np.unique(classes)):
        return False  # The latest rows have a class that the earlier rows could not teach.
    if len(np.unique(days)) < MIN_DATE_COUNT:
        return False
    series = [np.zeros(len(days), int)]
    for values in itertools.islice(columns, MAX_SERIES_COLUMNS):
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        is_long = 1 < len(distinct) <= len(days) / MIN_DATE_COUNT
        if is_long and len(np.unique(days + 1j * codes)) > 0.95 * len(days):
            series.append(codes)
    return any(_has_drift_within(codes, days, y) for codes in series)


def _has_drift_within(series: Array, days: Array, y: Array) -> bool:
    """Whether targets on consecutive dates are much closer than those a long time apart.

    The long lags are whole days, weeks and years, so that a season does not count as drift.
    """
    span, spacing = np.ptp(days), np.median(np.diff(np.unique(days)))
    order = np.lexsort((days, series))
    series, target = series[order], encode_target(y[order])
    days = days[order] + 3 * span * series  # One axis, with the series end to end.

    def get_distance_at(lag: float) -> float:
        later = np.searchsorted(days, days + lag)
        earlier = np.flatnonzero((later < len(days)) & (series.take(later, mode="clip") == series))
        if not len(earlier):
            return np.inf
        # Each row is paired with a random row of the later date.
        date_sizes = np.searchsorted(days, days[later[earlier]], "right") - later[earlier]
        return target.get_distance(earlier, later[earlier] + earlier % date_sizes)

    cycle = next((length for length in (7, 1) if 3 * length <= span), span / 3)
    lags = [span / 3 // cycle * cycle, *[YEAR_DAYS] * int(span > YEAR_DAYS + MIN_DATE_COUNT)]
    lags = [lag for lag in lags if lag >= 4 * spacing]
    baseline = min(
        [target.get_random_distance(), *(get_distance_at(lag - EPSILON_DAYS) for lag in lags)]
    )
    # Three standard errors, so that a short table or a rare class does not drift by chance.
    error = 3 * (1 / (len(y) * (1 if target.is_ordinal else baseline) + 1)) ** 0.5
    return bool(get_distance_at(EPSILON_DAYS) < min(MAX_DISTANCE_RATIO, 1 - error) * baseline)
