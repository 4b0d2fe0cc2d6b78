"""Columns that give the target away. A model would score well with one, and be useless without."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from nasdsl.data.portable.cells import NO_VALUE
from nasdsl.data.portable.labels import loose_key
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import ColumnSpec
from nasdsl.data.split import Array, Rows
from nasdsl.errors import DataError
from nasdsl.ir.tasks import Task

ENOUGH_ROWS = 30
ROWS_A_VALUE = 5
ROWS_FOR_A_THRESHOLD = 200
"""In a smaller table, an honest measurement may well part two species."""
SAMPLE = 20_000
TERM_SAMPLE_SIZE = 1_000
MAX_TERM_COLUMNS = 100
TERM_TOLERANCE = 1e-3
"""Of the target's standard deviation. It allows for rounding to cents."""


class LeakError(DataError):
    """`columns` maps each column that gives the target away to how it does."""

    def __init__(self, message: str, columns: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.columns = columns or {}


def leak(
    column: ColumnSpec,
    values: Array,
    y: Array,
    rows: Rows,
    task: Task,
    identifies_groups: Callable[[], bool],
) -> str | None:
    """How the column gives the target away in these rows, if it does.

    Any column with a value for each group decides a target that is constant within groups.
    """
    if len(rows) < ENOUGH_ROWS:
        return None
    if len(rows) > SAMPLE:
        rows = rows[np.random.default_rng(0).choice(len(rows), SAMPLE, replace=False)]
    values, is_number = values[rows], column.kind == "number"
    targets = y[rows].reshape(len(rows), -1).T
    if task == "regression":
        is_target = is_number and any(_same_order(values, target) for target in targets)
        return "it is the target on another scale" if is_target else None
    codes, gaps = _codes(values)
    for target in targets.astype(int):
        if _decides(codes, target) and not identifies_groups():
            return "each of its values goes with one class"
        if _decides(gaps.astype(int), target):
            return "it is filled in for one class only"
        if is_number and _separates(values, target):
            return "each class has its own range of it"
    return None


def find_target_terms(columns: Mapping[str, Array], y: Array, rows: Rows) -> dict[str, str]:
    """The numeric columns whose exact sum, difference or product is the target `y`, with how.

    The coefficients are those of least squares, on the values and then on their logarithms.
    """
    rows = rows[:: len(rows) // TERM_SAMPLE_SIZE + 1]
    names = list(columns)[:MAX_TERM_COLUMNS]
    if len(rows) < max(ENOUGH_ROWS, 2 * len(names)) or len(names) < 2:
        return {}
    values = np.column_stack([*(columns[name][rows] for name in names), y[rows]])
    logarithms = np.log(values, out=np.full_like(values, np.nan), where=values > 0)
    for operation, table in (("sum or difference", values), ("product or ratio", logarithms)):
        table = table[~np.isnan(table[:, -1])]
        if len(table) < ENOUGH_ROWS or not table[:, -1].std():
            continue
        table = table - table.mean(axis=0)
        is_complete = ~np.isnan(table[:, :-1]).any(axis=0)
        x, target = table[:, :-1][:, is_complete], table[:, -1]
        signs = np.zeros(len(names))
        signs[is_complete] = np.linalg.lstsq(x, target)[0].round().clip(-1, 1)
        terms = [name for name, sign in zip(names, signs, strict=True) if sign]
        if terms[1:] and (x @ signs[is_complete] - target).std() < TERM_TOLERANCE * target.std():
            return dict.fromkeys(terms, f"the target is a {operation} of {listed(terms)}")
    return {}


def _codes(values: Array) -> tuple[Array, Array]:
    """A number for each different value, and where the gaps are."""
    if values.dtype.kind == "f":
        return pd.factorize(values, use_na_sentinel=False)[0], np.isnan(values)
    places, spellings = pd.factorize(values)
    keys = np.array(list(map(loose_key, spellings)), object)
    return pd.factorize(keys)[0][places], np.array([key in NO_VALUE for key in keys])[places]


def _decides(codes: Array, classes: Array) -> bool:
    """Whether knowing the code removes 98% of the mistakes of always guessing one class."""
    mistakes = len(classes) - np.bincount(classes).max()
    if mistakes < ROWS_A_VALUE or codes.max() + 1 > len(codes) / ROWS_A_VALUE:
        return False
    width = classes.max() + 1
    pairs, counts = np.unique(codes * width + classes, return_counts=True)
    right = np.zeros(codes.max() + 1, int)
    np.maximum.at(right, pairs // width, counts)
    # A value met once is right by definition, which shows nothing.
    return bool(len(classes) - right[right > 1].sum() <= 0.02 * mistakes)


def _separates(values: Array, classes: Array) -> bool:
    """Whether thresholds tell every class from the others without one mistake."""
    known = ~np.isnan(values)
    values, classes = values[known], classes[known]
    sizes = np.bincount(classes)
    if len(values) < ROWS_FOR_A_THRESHOLD or len(values) - sizes.max() < ROWS_A_VALUE:
        return False
    order = values.argsort()
    changes = np.diff(classes[order]) != 0
    is_one_run_each = changes.sum() == np.count_nonzero(sizes) - 1
    return bool(is_one_run_each and (np.diff(values[order])[changes] > 0).all())


def _same_order(values: Array, target: Array) -> bool:
    known = np.isfinite(values)
    pair = pd.DataFrame({"column": values[known], "target": target[known]})
    return len(pair) >= ENOUGH_ROWS and bool(abs(pair.corr("spearman").iloc[0, 1]) > 0.9999)
