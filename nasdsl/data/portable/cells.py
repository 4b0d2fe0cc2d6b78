"""One column's cells: text as it is written, or the numbers and times of a typed source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nasdsl.data.portable.labels import GAP_WORDS
from nasdsl.data.portable.wording import spec_names
from nasdsl.errors import DataError

NO_VALUE = (*GAP_WORDS, "none", "missing", ".", "-", "--", "\u2013", "\u2014")
BLANKS = " \t\r\n\0\u00a0\u202f\u3000"


@dataclass(frozen=True)
class Cells:
    name: str
    values: pa.Array  # Null where a cell is empty.
    rows: pd.Index
    file: str | None = None
    decimal: str = "."  # The column's decimal mark in training.
    separator: str | None = None
    trained_separator: str | None = None

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_large_string(self.values.type))

    @property
    def is_timestamps(self) -> bool:
        return bool(pa.types.is_timestamp(self.values.type))

    @cached_property
    def distinct(self) -> tuple[pa.Array, np.ndarray]:
        """The different texts, with "" for an empty cell, and each cell's place among them."""
        values = self.values
        if pa.types.is_boolean(values.type):
            values = pc.if_else(values, "True", "False")
        encoded = values.cast(pa.large_string()).fill_null("").dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()

    def texts(self) -> np.ndarray:
        distinct, places = self.distinct
        return np.asarray(distinct.to_numpy(zero_copy_only=False)[places])

    def matches(self, pattern: str) -> np.ndarray:
        if not self.is_text:
            return np.zeros(len(self.values), bool)
        return as_mask(pc.match_substring_regex(self.values, f"^(?:{pattern})$"))

    def has(self, sign: str) -> bool:
        return self.is_text and bool(pc.match_substring(self.values, sign).true_count)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Where a column of numbers or times has no value."""
        gaps = as_mask(self.values.is_null(nan_is_null=True))
        if self.is_text and (self.plain is None or np.isnan(self.plain).sum() > gaps.sum()):
            gaps |= as_mask(pc.is_in(pc.ascii_lower(self.values), pa.array(NO_VALUE)))
        return gaps

    @cached_property
    def plain(self) -> np.ndarray | None:
        """The numbers, if every cell is empty or is written as Python writes them."""
        return None if self.is_timestamps else as_floats(self.values)

    def take(self, places: np.ndarray) -> "Cells":
        return replace(self, values=self.values.take(places), rows=self.rows[places])

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            place = int(wrong.argmax())
            cell = "" if (value := self.values[place].as_py()) is None else str(value)
            where = f" in {self.file}" if self.file else ""
            raise DataError(
                f"row {self.rows[place]} of the column {self.name!r}{where} holds "
                f"{cell[:60]!r}, which {problem}"
            )


def as_mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False, writable=True))


def as_floats(values: pa.Array) -> np.ndarray | None:
    try:
        values[:20].cast(pa.float64(), safe=False)  # Fails sooner.
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def trimmed(texts: pa.Array) -> pa.Array:
    """Null where nothing is left."""
    texts = pc.utf8_trim(texts, BLANKS)
    return without(texts, pc.equal(texts, ""))


def without(values: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, None, values) if unwanted.true_count else values


def is_empty(column: Any) -> np.ndarray:
    return np.asarray(column.isna()) if isinstance(column, pd.Series) else as_mask(column.is_null())


def arrow_cells(column: Any, name: str, gaps: Sequence[str]) -> pa.Array:
    """Text, numbers, flags or timestamps, with null for empty cells and for those in `gaps`."""
    values = from_pandas(column, name) if isinstance(column, pd.Series) else column
    if not gaps:
        return values
    # -999 may be written -999.0.
    endings = [r"(?:[.,]0*)?" if re.fullmatch(r"-?\d+", gap) else "" for gap in gaps]
    pattern = "|".join(re.escape(gap) + end for gap, end in zip(gaps, endings, strict=True))
    return without(values, pc.match_substring_regex(values.cast(pa.string()), f"^(?:{pattern})$"))


def from_pandas(column: pd.Series, name: str) -> pa.Array:
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Its cells are of several types.
        return as_texts(column, name)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if pa.types.is_duration(kind):
        return pa.array(values.to_pandas().dt.total_seconds(), from_pandas=True)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_decimal(kind):
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return values
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return trimmed(values.cast(pa.large_string()))
    return as_texts(column, name)


def as_texts(column: pd.Series, name: str) -> pa.Array:
    """As a file would have them. A list, such as one of tags, has its items between bars."""

    def text(value: object) -> str:
        if isinstance(value, list | tuple | np.ndarray) and all(type(v) is str for v in value):
            return "|".join(value)
        if isinstance(value, list | tuple | np.ndarray | dict | bytes):
            raise DataError(
                f"the column {name!r} holds bytes or nested values. Give each value a column of "
                f"its own, or leave it out with `ignore={spec_names([name])}`."
            )
        # With a fourth decimal, nobody takes 1.234 for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", str(value)) if type(value) is float else str(value)

    texts = column.astype(object).map(text, na_action="ignore")
    return trimmed(pa.array(texts.astype(object), pa.large_string(), from_pandas=True))
