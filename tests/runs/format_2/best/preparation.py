"""How the data of model.py is read, split and prepared, and how its answers are written.

The search ran this same code. What is particular to the data stands at the end.
"""

import argparse
import bz2
import csv
import difflib
import gzip
import importlib
import importlib.util
import io
import itertools
import json
import lzma
import math
import re
import sys
import unicodedata
import warnings
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


class DataError(ValueError):
    """Data that cannot be read. The message says why."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def spec_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def spec_names(names: Sequence[str]) -> str:
    """Column names as the value of an option in a spec."""
    keywords = ("true", "false", "if", "else", "and", "or", "not", "let", "block", "import", "none")
    written = [
        name
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in keywords
        else spec_text(name)
        for name in names
    ]
    return written[0] if len(written) == 1 else f"[{', '.join(written)}]"


class DataWarning(UserWarning):
    """A part of the data was left out, or is unlike the training data."""


class UnfamiliarValuesWarning(DataWarning):
    """The model learned from nothing like these values, so its answers for them are guesses."""


@contextmanager
def printing_data_warnings() -> Iterator[None]:
    """For a command: each as a plain line on stderr, at the end. Deprecations are left out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for warning in caught:
        if issubclass(warning.category, DataWarning):
            print(warning.message, file=sys.stderr)
        elif not issubclass(warning.category, DeprecationWarning | FutureWarning):
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )


def relocated(path: str, near: Path) -> str:
    """The path or, if that is gone, the longest end of it that lies in a folder above `near`."""
    old = Path(path)
    if old.exists() or not old.is_absolute():
        return path
    ends = (Path(*old.parts[start:]) for start in range(1, len(old.parts)))
    places = (folder / end for end in ends for folder in near.absolute().parents)
    return str(next(filter(Path.exists, places), path))


MAIN = "input"  # The name of the input that has no other.


def by_name(x: Any) -> dict[str, Any]:
    return dict(x) if isinstance(x, Mapping) else {MAIN: x}


def as_fed(x: Mapping[str, Any]) -> Any:
    return x[MAIN] if list(x) == [MAIN] else dict(x)


def input_like(tensor: Any, name: str, width: int | None = None) -> Any:
    """A new `keras.Input`. Its `width` is the size of its last axis, if that is to differ."""
    shape = (*tensor.shape[1:-1], width or tensor.shape[-1])
    own = None if "/" in name else name
    return importlib.import_module("keras").Input(shape, dtype=tensor.dtype, name=own)


def rows_of(x: Any, rows: Any) -> Any:
    return {name: each[rows] for name, each in x.items()} if isinstance(x, dict) else x[rows]


def count_rows(x: Any) -> int:
    return len(by_name(x).popitem()[1])


GAP_WORDS = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")


def tidy(value: object) -> str:
    """As it is written, apart from what cannot be seen: spacing, and the form of accents."""
    return unicodedata.normalize("NFKC", " ".join(str(value).split()))


def loose_key(value: object) -> str:
    """The same for values that differ only in case, or in how a number is written."""
    text = tidy(value)
    if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", text):
        return repr(float(text)).removesuffix(".0")
    return text.casefold() if len(text) > 1 else text  # "a" and "A" may be two classes.


def undotted(key: str) -> str:
    return key.removesuffix(".") if key[-2:-1].isalpha() else key


def distinct_keys(spellings: Sequence[str]) -> list[str]:
    """A key for each of one column's spellings. `Paris` and `paris` share one.

    Those that may well differ are their own keys: `mW` and `MW`, `250.1` and `250.10`.
    """
    keys = [loose_key(text) for text in spellings]
    known = set(keys)
    keys = [undotted(key) if undotted(key) in known else key for key in keys]
    alike = defaultdict(set)
    for text, key in zip(spellings, keys, strict=True):
        alike[key].add(tidy(text))
    is_whole = all(re.fullmatch(r"-?\d+", key) or key in GAP_WORDS for key in alike)
    apart = {
        key
        for key, texts in alike.items()
        if len(texts) > 1 and spelling_matters(key, texts, is_whole)
    }
    return [tidy(text) if key in apart else key for text, key in zip(spellings, keys, strict=True)]


def spelling_matters(key: str, texts: set[str], is_whole: bool) -> bool:
    if re.fullmatch(r"[\d.-]+", key):
        # A column of whole numbers may have passed through floats: 7.0 is 7, but 007 is not.
        return not is_whole or len({text.partition(".")[0] for text in texts}) > 1
    is_symbol = any(re.fullmatch(r"\w?[a-z][A-Z]\w?|[A-Z][a-z]", text) for text in texts)
    return is_symbol and key not in ("no", "ok", *GAP_WORDS)


def places_among(values: Iterable[object], known: Sequence[object]) -> list[int]:
    return list(map(place_finder(known), values))


def place_finder(known: Sequence[object]) -> Callable[[object], int]:
    """A value's place in `known`, or -1: as it is written, or else if only one is like it."""
    exact = {tidy(label): place for place, label in enumerate(known)}
    keys = [loose_key(label) for label in known]
    counts = Counter(keys)
    like = dict.fromkeys(GAP_WORDS, exact.get("", -1))
    like |= {key: place for place, key in enumerate(keys) if counts[key] == 1}

    def place_of(value: object) -> int:
        if (place := exact.get(tidy(value))) is not None:
            return place
        return like.get(key := loose_key(value), like.get(undotted(key), -1))

    return place_of


class Target(ABC):
    """`values` have a row for each example, and a column for each target column."""

    def rows(self, y: np.ndarray) -> np.ndarray:
        """An array of targets as such values."""
        return y.reshape(len(y), -1)

    def with_thresholds(self: Any, thresholds: Sequence[float]) -> Any:
        return replace(self, thresholds=thresholds)

    @abstractmethod
    def known(self, values: np.ndarray) -> np.ndarray:
        """Which rows have a target."""

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        """Named columns. A row of NaN gets empty answers."""


def distinct_values(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """And the place of each value among them."""
    if values.dtype == np.uint8:  # Masks have too many values to sort.
        present = np.zeros(256, bool)
        present[values] = True
        return np.flatnonzero(present).tolist(), (present.cumsum() - 1)[values]
    if values.dtype.kind not in "OS":
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct.tolist(), positions.reshape(values.shape)
    cells = values.ravel().tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
    texts = [value.decode() if isinstance(value, bytes) else value for value in places]
    return texts, np.fromiter(map(places.get, cells), int, len(cells)).reshape(values.shape)


def label_places(values: np.ndarray, labels: Sequence[Any]) -> np.ndarray:
    """Each value's place in `labels`, or -1 for a gap."""
    distinct, positions = distinct_values(values)
    places = places_among(distinct, labels)
    for value, place in zip(distinct, places, strict=True):
        if place < 0 and loose_key(value) not in GAP_WORDS:
            raise DataError(f"the target holds {value!r}, which is not one of the model's labels")
    return np.asarray(np.array(places, np.int32)[positions])


def with_gaps(values: list[Any]) -> Any:
    """In a form that pandas does not turn into floats for the sake of a None."""
    return np.array(values, object) if None in values else values


def probabilities(outputs: np.ndarray, labels: Sequence[Any]) -> dict[str, Any]:
    return {f"probability_{label}": outputs[:, place] for place, label in enumerate(labels)}


def chosen_labels(task: str, outputs: np.ndarray, thresholds: Any) -> np.ndarray:
    """Flags: each label above its threshold, or the one class that is most times its own."""
    levels = np.array(thresholds if len(thresholds) else 0.5, np.float64)
    if task != "multiclass":
        return outputs > levels
    return np.asarray((outputs / levels).argmax(axis=1)[:, None] == np.arange(outputs.shape[1]))


@dataclass(frozen=True)
class Classes(Target):
    """One of `labels`, from a column of them or from one-hot columns."""

    name: str
    labels: Sequence[Any]
    thresholds: Sequence[float] = ()

    def known(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] > 1:
            return np.ones(len(values), bool)
        return label_places(values[:, 0], self.labels) >= 0

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] > 1:
            return np.asarray(values.astype(float).argmax(axis=1), np.int32)
        return label_places(values[:, 0], self.labels)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        places = chosen_labels("multiclass", outputs, self.thresholds).argmax(axis=1)
        return self.named(places, outputs)

    def named(self, places: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
        answered = np.where(np.isnan(chances[:, 0]), -1, places).tolist()
        labels = [None if place < 0 else self.labels[place] for place in answered]
        return {self.name: with_gaps(labels)} | probabilities(chances, self.labels)


class TwoClasses(Classes):
    """The network's one output is the probability of the second label."""

    def encode(self, values: np.ndarray) -> np.ndarray:
        return super().encode(values).astype(np.float32)[:, None]

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        places = chosen_labels("binary", outputs, self.thresholds)[:, 0]
        return self.named(places, np.hstack([1 - outputs, outputs]))


def as_cells(arrays: np.ndarray) -> np.ndarray:
    """A column with an array in each cell."""
    return np.fromiter(arrays, object, len(arrays))


class Reconstruction(Target):
    """An autoencoder learns its own inputs, so the data needs no target."""

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.zeros((len(values), 1), np.float32)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        return {"reconstruction": as_cells(outputs)}


TRAIN = 0
VALIDATION = 1
TEST = 2
UNUSABLE = 3
PARTS = {"train": TRAIN, "val": VALIDATION, "test": TEST}
BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Examples:
    """Data that has been read, but not yet split."""

    raw: Any  # What `Data.inputs` takes.
    y: np.ndarray
    parts: np.ndarray  # TRAIN, unless the data or the spec set the example apart.
    copies: np.ndarray | None = None  # The same number for copies; None if there are none.
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    ends: np.ndarray | None = None  # The time of an example's last target, where it has several.
    weights: np.ndarray | None = None
    left_out: Sequence[str] = ()  # A sentence on each part of the data that is not here.


@dataclass(frozen=True)
class NewRows:
    """Data to answer. An empty row gets no answer, nor does the start of a forecast's series."""

    raw: Any
    examples: np.ndarray  # Those of `raw` that are answered.
    places: np.ndarray  # The row that each one's answer belongs to.
    count: int  # Of all the rows.
    keys: Mapping[str, Any] = field(default_factory=dict)  # Columns to put beside the answers.


@dataclass(frozen=True, kw_only=True)
class Data(ABC):
    """How one model's data is read, and its answers written."""

    shape: tuple[int, ...]
    target: Target
    fed: Sequence[str] = ()  # The inputs that the model takes, where the data has several.

    @property
    def size(self) -> int:
        """The values in one example's inputs."""
        return math.prod(self.shape)

    @property
    def batch(self) -> int:
        """For predicting. Small examples go many at once, since each call of a model has a cost."""
        return 256 * min(16, max(1, 256 // self.size))

    @abstractmethod
    def read(self, source: Any, held_out: Mapping[str, str]) -> Examples:
        """`held_out` has the paths of a `val` and a `test` set, where they have their own."""

    @abstractmethod
    def rows_to_answer(self, source: Any) -> NewRows: ...

    @abstractmethod
    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        """What the model takes."""

    def prepare(self, rows: NewRows) -> Any:
        return self.inputs(rows.raw, rows.examples)

    def in_blocks(self, rows: NewRows) -> Iterator[NewRows]:
        """A few at a time, so that their inputs need not all fit in memory."""
        for block in blocks(len(rows.examples), self.size):
            yield replace(rows, examples=rows.examples[block], places=rows.places[block])

    def answers(
        self, outputs: np.ndarray, rows: NewRows | None = None, thresholds: Sequence[float] = ()
    ) -> dict[str, Any]:
        """Named columns. With `rows`, they line up with the data, and its keys come first."""
        target = self.target.with_thresholds(thresholds) if thresholds else self.target
        if rows is None:
            return dict(target.answers(outputs))
        lined_up = np.full((rows.count, *outputs.shape[1:]), np.nan, outputs.dtype)
        lined_up[rows.places] = outputs
        answers = {**rows.keys, **target.answers(lined_up)}
        if isinstance(target, Reconstruction):
            answers["error"] = np.full(rows.count, np.nan)
            for block in self.in_blocks(rows):
                squares = (lined_up[block.places] - self.prepare(block)) ** 2
                answers["error"][block.places] = squares.reshape(len(squares), -1).mean(1) ** 0.5
        return answers


def blocks(count: int, width: int) -> Iterator[slice]:
    """Runs of rows small enough to copy, whatever the size of the whole."""
    step = max(1, BLOCK_VALUES // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def part_numbers(sizes: Mapping[str, int]) -> np.ndarray:
    return np.repeat([PARTS.get(part, UNUSABLE) for part in sizes], list(sizes.values())).astype(
        np.int8
    )


BY_CHANCE = 0.02
SPARSE = 0.5


def find_copies(
    hashes: np.ndarray,
    y: np.ndarray,
    parts: np.ndarray,
    columns: Iterable[np.ndarray] | None = None,
) -> np.ndarray | None:
    """For each example, the first that it is a copy of, or itself. None if there are no copies.

    Rows of `columns` can be equal by coincidence. Without them, as for images, none can.
    """
    _, firsts, members, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    rows, originals = np.flatnonzero(sizes[members] > 1), firsts[members]
    differs = (y[rows] != y[originals[rows]]).reshape(len(rows), y[0].size).any(axis=1)
    is_mixed = np.isin(originals[rows], originals[rows[differs]])
    # One input with many targets, as a blank placeholder is, would take over a side of the split.
    are_copies = ~is_mixed | (sizes[members[rows]] < len(hashes) / 2)
    if len(rows) and columns is not None and not repeats_training_set(hashes, parts):
        alike = np.ones(len(firsts))
        for column in columns:
            alike *= chances(column[firsts])
        expected = len(firsts) * alike[members[rows]]
        # Far more equal rows than chance gives show copying, even where each alone could be chance.
        is_copied = len(hashes) - len(firsts) > 3 * len(firsts) * alike.sum() / 2
        are_copies &= expected < (SPARSE if is_copied else BY_CHANCE)
        # Where equal rows mostly differ in their targets, they are separate observations.
        are_copies &= is_mixed[are_copies].sum() <= are_copies.sum() / 2
    rows = rows[are_copies]
    copies = np.arange(len(hashes))
    copies[rows] = originals[rows]
    return copies if len(rows) else None


def chances(column: np.ndarray) -> np.ndarray:
    """For each value, the chance that another row has it too."""
    values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    chance, measured = counts / len(column), values[np.isfinite(values)]
    if len(measured) > 20 and (measured % 1 != 0).any():  # Each could have been any in its range.
        chance[counts == 1] = np.diff(measured).min() / np.ptp(measured)
    return np.asarray(chance[places])


def repeats_training_set(hashes: np.ndarray, parts: np.ndarray) -> bool:
    training = np.sort(hashes[parts == TRAIN])
    held_out = np.setdiff1d(parts, TRAIN)
    return any(np.array_equal(training, np.sort(hashes[parts == part])) for part in held_out)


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


SEPARATORS = (
    "\t;|, "  # Where two fit equally well, the earlier is less likely to be there by chance.
)
SAMPLE_ROWS = 200
Grid = list[list[str]]


def with_plain_quotes(text: str, separator: str) -> str:
    """A quote that opens a cell but closes none is made text, so that it swallows no rows."""
    if '"' not in text:
        return text
    ends = re.escape(separator) + r"\r\n"
    closed = rf'"(?= *(?:[{ends}]|\Z))'
    sound = re.compile(
        rf'(?:(?:"(?:[^"\r\n]++|"")*+{closed}|(?! *")|(?={re.escape(separator)}))'
        rf"[^{ends}]*+(?:[{ends}]|\Z))*+"
    )
    quoted, plain = re.compile(rf'"(?:[^"]++|"")*+{closed}'), re.compile(rf"[^{ends}]*")

    def mended(least_evidence: int) -> tuple[str, list[int]]:
        pieces, evidence, at = [], [], 0
        while (stop := end_of(sound, text, at)) < len(text):
            start = text.index('"', stop)
            end = end_of(quoted, text, start)
            cell, swallowed = text[start:end], 0
            if "\n" in cell:
                evidence.append(swallowed := swallowed_separators(text, start, end, separator))
            if not cell or swallowed >= least_evidence:
                end = end_of(plain, text, start)
                cell = '"{}"'.format(text[start:end].replace('"', '""'))
            pieces += [text[at:stop], cell]
            at = end
        return "".join([*pieces, text[at:]]), evidence

    # Prose may have a comma in each of a few lines, so less is enough only if no cell is prose.
    result, evidence = mended(1 if separator == "\t" else 8)
    return mended(2)[0] if min(evidence, default=0) >= 2 else result


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def swallowed_separators(text: str, start: int, end: int, separator: str) -> int:
    """Those of a quoted cell whose lines all look like rows, as between two stray quotes."""
    last = text.find("\n", end)
    lines = text[text.rfind("\n", 0, start) + 1 : len(text) if last < 0 else last].split("\n")
    counts = [line.count(separator) for line in lines if line.strip()]
    return sum(counts[1:]) if len(set(counts)) == 1 else 0


def standard_text(text: str, separator: str) -> str:
    if separator == " ":
        text = re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))
    return with_plain_quotes(text, separator)


def parsed_rows(text: str, separator: str) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    return [[cell.strip() for cell in row] for row in reader]


def usual_width(rows: Grid) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def sniff(text: str, find_header: Callable[[Grid], tuple[int, int]]) -> tuple[str, Grid]:
    """The separator under which the first rows fit their header best, and those rows.

    `find_header` gives the header's row, and how many of the expected columns it names.
    """
    start = text[: end_of(re.compile(rf"(?:[^\r\n]*+(?:\r\n?|\n|\Z)){{1,{SAMPLE_ROWS}}}"), text, 0)]
    # Columns of numbers that are lined up with blanks may have a tab among them.
    is_lined_up = len(re.findall(r"\d  +\d", start)) > 2 * start.count("\t") > 0
    ways = [
        (separator, parsed_rows(standard_text(start, separator), separator))
        for separator in SEPARATORS[is_lined_up:]
    ]

    def fit(way: tuple[str, Grid]) -> tuple[int, bool, float]:
        separator, rows = way
        header, named = find_header(rows)
        width, widths = len(rows[header]), [len(row) for row in rows[header + 1 :] if any(row)]
        # A short row has lost its last, empty cells. Blanks are in any text, so they must be exact.
        is_regular = separator != " " or len(set(widths)) < 2
        splits = sum(1 < each <= width + 1 for each in widths) >= len(widths) / 2
        usual = usual_width(rows[header + 1 :])
        fitting = widths.count(usual) * (abs(usual - width) < 2) / sum(map(any, rows[1:]), 1)
        return named * is_regular, is_regular and splits and width > 1, is_regular * fitting

    return max(ways, key=fit)


def text_columns(text: str, separator: str, width: int) -> list[pa.Array]:
    """Every row of the file, an empty one too. A short row is filled up with empty cells."""
    content, names = standard_text(text, separator).encode(), list(map(str, range(width)))
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    if ragged:
        rows = parsed_rows("\n".join(ragged.values()), separator)
        for place, row in zip(ragged, rows, strict=True):
            if len(row) > width and any(row[width:]):
                raise ValueError(too_wide(place + 1, separator))
        columns = [*itertools.zip_longest(*rows, fillvalue=""), *[[""] * len(rows)] * width]
        places = np.arange(len(table) + len(ragged))
        order = np.r_[np.delete(places, list(ragged)), list(ragged)].argsort()
        table = pa.concat_tables([table, pa.table(columns[:width], schema=table.schema)]).take(
            order
        )
    return [trimmed(column.combine_chunks()) for column in table.columns]


def too_wide(row: int, separator: str) -> str:
    return (
        f"row {row} has more cells than the header: put quotes around any that hold {separator!r}"
    )


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How the training file was written. Other files are read in the same way."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    width: int | None = None  # Of a file without a header.
    separator: str | None = None
    gaps: Sequence[str] = ()  # Spellings of an empty cell.
    decimal_marks: Mapping[str, str] = field(default_factory=dict)  # By column; "" is the rest.


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[Any]  # Arrow arrays, or pandas Series that are converted when they are read.
    rows: pd.Index  # What messages call each row: in a file, its number there.
    empty: np.ndarray
    layout: Layout
    file: str | None = None
    separator: str | None = None  # This, and the next two, as they were found.
    encoding: str | None = None
    sheet: str | None = None
    index: Mapping[str, pd.Series] = field(default_factory=dict)  # Read only where it is named.

    @cached_property
    def places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[name_key(name)].append(place)
        return dict(places)

    def find(self, name: str) -> list[int]:
        """The columns with this name, or else with it apart from case, spaces and underscores."""
        places = self.places.get(name_key(name), [])
        return [place for place in places if self.names[place] == name] or places

    def column(self, name: str) -> Cells:
        places, where = self.find(name), self.file or "the table"
        if len(places) > 1:
            raise DataError(
                f"{len(places)} columns of {where} are named {name!r}: give each its own name, "
                f"or write `ignore={spec_names([name])}` in the spec"
            )
        if not places and name not in self.index:
            longer = [other for other in self.names if name_key(name) in name_key(other)]
            close = longer[:3] or difflib.get_close_matches(name, self.names, n=1)
            hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
            raise DataError(
                f"{where} has no column {name!r}. {hint}Its columns are {listed(self.names, 30)}."
            )
        return (
            self.column_at(places[0], name) if places else self.cells(name, self.index[name], name)
        )

    def column_at(self, place: int, trained_as: str | None = None) -> Cells:
        return self.cells(self.names[place], self.columns[place], trained_as or self.names[place])

    def cells(self, name: str, column: Any, trained_as: str) -> Cells:
        values, marks = arrow_cells(column, name, self.layout.gaps), self.layout.decimal_marks
        decimal = marks.get(trained_as, marks.get("", "."))
        return Cells(
            name, values, self.rows, self.file, decimal, self.separator, self.layout.separator
        )

    def where(self, wanted: np.ndarray) -> "Table":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return replace(
            self,
            columns=[
                c[wanted] if isinstance(c, pd.Series) else c.filter(mask) for c in self.columns
            ],
            rows=self.rows[wanted],
            empty=self.empty[wanted],
            index={name: level[wanted] for name, level in self.index.items()},
        )


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
DAMAGED_ARCHIVE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_TITLES = 30


def read_table(source: Any, layout: Layout, expected: Sequence[str] = ()) -> Table:
    """A path or a DataFrame. The `expected` columns tell a header from the titles above it."""
    if isinstance(source, pd.DataFrame):
        table = frame_table(source, layout)
    else:
        try:
            table = replace(file_table(Path(source), layout, expected), file=str(source))
        except (OSError, EOFError, ValueError, pa.ArrowException, *DAMAGED_ARCHIVE) as error:
            raise DataError(f"cannot read {source}: {str(error).strip()}") from None
    if not table.names or table.empty.all():
        raise DataError(f"{table.file or 'the table'} has no rows")
    return table


def file_table(path: Path, layout: Layout, expected: Sequence[str]) -> Table:
    if path.is_dir() or path.suffix.lower() in PARQUET:
        frame = pd.read_parquet(path)
        named = [name for name in frame.index.names if name and name not in frame.columns]
        return frame_table(counted_from_one(frame.reset_index(named) if named else frame), layout)
    if path.suffix.lower() in WORKBOOKS:
        return sheet_table(path, layout, expected)
    name, content = unpacked(path)
    text, encoding = decoded(content, layout.encoding)
    if name.endswith((".jsonl", ".ndjson", ".json")):
        frame = pd.read_json(
            io.StringIO(text),
            lines=not name.endswith(".json") or bool(re.match(r"\{.*\}\s*\n\{", text)),
            dtype=False,
            convert_axes=False,
            convert_dates=False,
            precise_float=True,
        )
        return frame_table(counted_from_one(frame), layout)
    if not text.strip():
        raise ValueError("it is empty")
    separator, start = sniff(text, partial(find_header, layout=layout, expected=expected))
    header, _ = find_header(start, layout, expected)
    names, width = start[header], max(map(len, start[header:]))
    columns = text_columns(text, separator, width)
    body = [row for row in start[header + 1 :] if any(row)]
    is_short = bool(body) and all(len(row) == len(names) + 1 and row[-1] for row in body)
    if layout.header and is_short and re.match(r'".*"\r?\n"', text):
        names = ["", *names]  # R writes no name above the rows' own names.
    for column in columns[len(names) :] if layout.header else ():
        if (surplus := np.flatnonzero(~is_empty(column)[header + 1 :])).size:
            raise ValueError(too_wide(header + 2 + surplus[0], separator))
    table = grid_table(columns, names, header, layout)
    return replace(table, separator=separator, encoding=encoding)


def unpacked(path: Path) -> tuple[str, bytes]:
    """The name, in lower case, and the content of a file that may be compressed."""
    if path.suffix.lower() in DECOMPRESS:
        return path.stem.lower(), DECOMPRESS[path.suffix.lower()](path.read_bytes())
    if path.suffix.lower() != ".zip":
        return path.name.lower(), path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"(^|/)\.|/$", name)]
        if len(names) != 1:
            raise ValueError(f"it holds {listed(names, 5)}, and not one table: unpack it")
        return names[0].lower(), archive.read(names[0])


def decoded(content: bytes, encoding: str | None) -> tuple[str, str]:
    # Its own ranking prefers what looks tidy, and so takes UTF-8 rupees for Windows-1252.
    allowed = ["utf_8", "utf_16", encoding or "cp1252"]
    matches = charset_normalizer.from_bytes(content, cp_isolation=allowed, threshold=100)
    found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if found is None or (found.encoding == "cp1252" and found.chaos > 0.5 and not encoding):
        raise ValueError(
            f"it is not text in UTF-8, UTF-16 or {encoding or 'Windows-1252'}. Save it as "
            '"CSV UTF-8", or name its encoding in the spec, as in `encoding=cp1251`.'
        )
    return str(found).removeprefix("\ufeff"), found.encoding


def sheet_table(path: Path, layout: Layout, expected: Sequence[str]) -> Table:
    """The sheet that is named, or else the only one with most of the expected columns."""
    from python_calamine import CalamineError

    try:
        book = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    starts = {
        name: [[str(cell).strip() for cell in row] for row in sheet.head(SAMPLE_ROWS).to_numpy()]
        for name, sheet in book.items()
        if len(sheet) > 1
    }
    if not starts:
        raise ValueError("it is empty")
    found = {name: find_header(start, layout, expected) for name, start in starts.items()}
    most = max(named for _, named in found.values())
    chosen = [name for name in found if name == layout.sheet]
    chosen = chosen or [name for name, (_, named) in found.items() if named == most]
    if len(chosen) > 1:
        raise ValueError(
            f"it has the sheets {listed(chosen)}. Name one in the spec, as in "
            f"`sheet={spec_names(chosen[:1])}`, or save that one alone."
        )
    name = chosen[0]
    columns = [cells.mask(cells == "") for _, cells in book[name].items()]
    header = found[name][0]
    return replace(grid_table(columns, starts[name][header], header, layout), sheet=name)


def find_header(rows: Grid, layout: Layout, expected: Sequence[str]) -> tuple[int, int]:
    """The first row that names most of the expected columns, and how many it names.

    Without any, the first row that is about as full as the table is wide.
    """
    if not layout.header:
        return 0, 0
    keys, filled = set(map(name_key, expected)), [sum(map(bool, row)) for row in rows]
    width = min(max(filled), usual_width(rows))

    def merit(number: int) -> tuple[int, bool]:
        row, is_title = rows[number], filled[number] == 1 and width > 2
        names = [] if is_title or number > MOST_TITLES else [name_key(cell[:500]) for cell in row]
        unnamed_index = len(row) >= width > 1 and not row[0]
        is_full = filled[number] > 0 and filled[number] + unnamed_index > width * 2 / 3
        return len(keys.intersection(names)), is_full

    best = max(range(len(rows)), key=merit)
    return best, merit(best)[0]


def grid_table(columns: list[Any], names: list[str], header: int, layout: Layout) -> Table:
    """The table under row `header`, without unnamed empty columns and trailing empty rows."""
    start = header + layout.header
    gaps = [is_empty(column[start:]) for column in columns]
    filled = [place for place, empty in enumerate(gaps) if not empty.all()]
    if layout.header:
        kept = {place: f"column {place + 1}" for place in filled}
        kept = dict(sorted((kept | {n: name for n, name in enumerate(names) if name}).items()))
    else:
        width = max(max(filled, default=0) + 1, min(layout.width or 0, len(columns)))
        kept = {place: str(place + 1) for place in range(width)}
    empty = np.all(gaps, axis=0)
    count = np.flatnonzero(~empty).max(initial=-1) + 1
    body = [columns[place][start : start + count] for place in kept]
    rows = pd.RangeIndex(start + 1, start + count + 1)
    return Table(list(kept.values()), body, rows, empty[:count], layout)


def counted_from_one(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def frame_table(frame: pd.DataFrame, layout: Layout) -> Table:
    names = [str(name).strip() for name in frame.columns]
    if not layout.header and names == list(map(str, range(len(names)))):
        names = [str(place + 1) for place in range(len(names))]
    index = {
        str(name): frame.index.get_level_values(level).to_series()
        for level, name in enumerate(frame.index.names)
        if name is not None
    }
    columns = [cells for _, cells in frame.items()]
    return Table(names, columns, frame.index, np.zeros(len(frame), bool), layout, index=index)


CURRENCY = r"[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs|kr)\.?"
UNIT = r"%|\p{Sc}|[\pL°][\pL°/. ]{0,11}[23]?"
IN_DOUBT = r"[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:[^\d.,eE][^.,]*)?"  # As 1,234 is.
SURE = 3  # So many different cells show how a whole file is written.


class Numbers(NamedTuple):
    values: np.ndarray  # NaN for a gap, and for a cell that is not a number.
    units: np.ndarray  # Each cell's currency or unit, or "".
    wrong: np.ndarray


def number_pattern(decimal: str) -> str:
    group = rf"[ '\x{{2019}}{',' if decimal == '.' else '.'}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+"
    whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (decimal == ".")  # As in India: 12,34,567.
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?"
    return (
        rf"^(?P<open>\(?)(?P<sign>[+-]?)(?:(?P<before>{CURRENCY}) ?)?(?P<inner>-?)"
        rf"(?P<digits>{digits})(?P<after>-?) ?(?P<unit>{UNIT})?(?P<close>\)?)$"
    )


def plain_numbers(cells: Cells, decimal: str) -> np.ndarray | None:
    """The quick way, for a column with nothing but digits, signs and decimal marks."""
    if not cells.is_text or (decimal == "." and cells.plain is not None):
        return cells.plain
    if decimal == "," and cells.has("."):
        return None
    texts = without(cells.values, pa.array(cells.gaps))
    return as_floats(pc.replace_substring(texts, ",", ".") if decimal == "," else texts)


def parse_numbers(cells: Cells, decimal: str) -> Numbers:
    """Such as `$1,200.50`, `12%`, `850 sq ft`, and an accountant's `(3)` and `3-`."""
    if (plain := plain_numbers(cells, decimal)) is not None:
        return Numbers(plain, np.broadcast_to("", plain.shape), ~np.isfinite(plain) & ~cells.gaps)
    texts, places = cells.distinct
    is_raised = pc.match_substring_regex(texts, r"\d\p{No}")  # 10² must not become 102.
    texts = pc.replace_substring(
        pc.utf8_normalize(without(texts, is_raised), "NFKC"), "\u2212", "-"
    )
    found = pc.extract_regex(texts, number_pattern(decimal))

    def has(name: str, text: str) -> np.ndarray:
        return as_mask(pc.equal(found.field(name), text)).astype(int)

    minus = has("sign", "-") + has("inner", "-") + has("after", "-") + has("open", "(")
    is_sound = as_mask(found.is_valid()) & (has("open", "(") == has("close", ")")) & (minus < 2)
    digits = pc.if_else(is_sound, found.field("digits"), None)
    digits = pc.replace_substring_regex(digits, rf"[^\d{decimal}eE+-]", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    values = values.to_numpy(zero_copy_only=False) * (1 - 2 * minus) / 100.0 ** has("unit", "%")
    units = found.field("before").to_numpy(False) + found.field("unit").to_numpy(False)
    return Numbers(values[places], units[places], ~np.isfinite(values)[places] & ~cells.gaps)


def other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def read_numbers(cells: Cells, unit: str = "") -> np.ndarray:
    """Floats, with NaN for gaps, by the decimal mark and in the unit of training."""
    found = parse_numbers(cells, cells.decimal)
    # The file may have been saved for another country.
    is_resaved = cells.separator not in (None, cells.trained_separator)
    is_foreign = is_resaved and cells.separator == separator_of(other_mark(cells.decimal))
    if cells.is_text and (is_foreign or found.wrong.any()):
        other, in_doubt = parse_numbers(cells, other_mark(cells.decimal)), cells.matches(IN_DOUBT)
        showing = len(np.unique(other.values[found.wrong & ~other.wrong]))
        is_shown = showing >= (1 if is_resaved else SURE) and (is_foreign or not in_doubt.any())
        if is_shown and not other.wrong.any():
            found = other
        elif is_foreign and not (other.wrong & ~found.wrong).any():
            cells.refuse(
                in_doubt,
                "may have decimals or thousands. Add a decimal or drop the mark, or save the file "
                f"with {separator_of(cells.decimal)!r} between its cells",
            )
    cells.refuse(found.wrong, f"is not a number like 1{cells.decimal}5")
    cells.refuse(in_other_units(found, unit), f"is not a number{f' in {unit}' * bool(unit)}")
    return found.values


def in_other_units(found: Numbers, unit: str) -> np.ndarray:
    """A cell may leave its unit out, unless that changes the size of the number."""
    others = np.zeros(len(found.values), bool)
    for written in set(found.units[found.units != ""].tolist()):
        if unit_key(written) != unit_key(unit) and (unit or not is_cell_format(written)):
            others |= found.units == written
    if unit in ("%", "k", "K", "M", "B", "bn"):
        others |= (found.units == "") & (np.abs(found.values) > (unit == "%"))
    return others


def is_cell_format(unit: str) -> bool:
    """Whether a spreadsheet may show it beside a plain number."""
    return bool(pc.match_substring_regex(unit, f"^(?:%|{CURRENCY})$").as_py())


def separator_of(decimal: str) -> str:
    return "," if decimal == "." else ";"


def unit_key(unit: str) -> str:
    """`sq. ft` is `SQ FT`, but `mW` is not `MW`."""
    letters = unit.replace(" ", "").replace(".", "")
    return letters if re.match("[mM][A-Z]", letters) else letters.lower()


MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DAY_AND_MONTH = r"(\d\d?)([./-]) ?(\d\d?)[./-] ?(\d{4}|\d\d)"
DATE = (
    r"(?i)\d{8}t\d{4,6}.*|\d{4}-[01]\d|(?:\d{4}[./-]\d\d?[./-]\d\d?"
    rf"|{DAY_AND_MONTH}|{MONTH}(?:-\d\d|[ .-]+\d{{4}})"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[a-z.]*[ /-]?{MONTH}[ ,./-]*|{MONTH}[ .-]+\d\d?[a-z]*,?[ -])"
    r"\d\d(?:\d\d)?)(?:[t ,]+\d\d?[:.]\d\d.*)?"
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


CYCLE_DAYS = {"day": 1, "week": 7, "year": 365.2425}
UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"  # Thai, Lao, Burmese and Khmer.
LONGEST_WORD = 12


@dataclass(frozen=True)
class Column(ABC):
    """The fields after `name` were decided once, from the training data."""

    name: str
    ahead: int = field(default=0, kw_only=True)  # In a forecast: read so many rows later.

    @property
    def size(self) -> int:
        """About how many inputs it gives."""
        return 1

    def read(self, cells: Cells) -> np.ndarray:
        """A value for each cell. One that does not fit is an error."""
        return cells.texts()

    @abstractmethod
    def features(self, values: np.ndarray) -> np.ndarray:
        """A row of inputs for each value."""

    def identity(self, values: np.ndarray) -> np.ndarray:
        """A number for each value, the same where the model sees no difference."""
        return np.where(np.isnan(values), np.inf, values + 0.0)

    def unfamiliar(self, values: np.ndarray) -> str | None:
        """A sentence on any values that are unlike those of training."""
        return None

    def remark(self, how: str, strange: np.ndarray, values: np.ndarray) -> str | None:
        if not strange.any():
            return None
        examples = listed(pd.unique(values[strange]).tolist(), 3)
        return f"{self.name!r} is {how} in {strange.sum():,} of {len(values):,} rows: {examples}."


def ranks(values: np.ndarray, quantiles: Sequence[float]) -> list[np.ndarray]:
    """Each value's place among the quantiles, from 0 to 1. Without quantiles, nothing."""
    if not quantiles:
        return []
    knots, places = np.unique(quantiles, return_inverse=True)
    levels = np.bincount(places, np.linspace(0, 1, len(quantiles))) / np.bincount(places)
    return [np.interp(np.where(np.isnan(values), np.median(quantiles), values), knots, levels)]


def tapered(scores: np.ndarray, bound: float) -> np.ndarray:
    """Beyond the bound they grow as a logarithm, so that an outlier cannot run away."""
    near = np.clip(scores, -bound, bound)
    return np.asarray(near + np.sign(scores) * np.log1p(np.abs(scores - near)))


@dataclass(frozen=True)
class Number(Column):
    """Any rank; the scaled value, with `fill` in gaps; any mark of gaps; any id among `codes`."""

    unit: str = ""
    center: float = 0
    spread: float = 1
    fill: float = 0
    mark_gaps: bool = False
    extent: Sequence[float] = ()
    taper_from: float = np.inf
    quantiles: Sequence[float] = ()
    codes: Sequence[float] = ()
    first_id: int = 0  # That of any other value. Those of `codes` follow.

    @cached_property
    def code_index(self) -> pd.Index:
        return pd.Index(self.codes)

    def read(self, cells: Cells) -> np.ndarray:
        return read_numbers(cells, self.unit)

    def features(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        scaled = (np.where(gaps, self.fill, values) - self.center) / self.spread
        features = [*ranks(values, self.quantiles), tapered(scaled, self.taper_from)]
        features += [gaps] * self.mark_gaps
        if self.codes:
            features.append(self.first_id + 1 + self.code_index.get_indexer(values))
        return np.column_stack(features)

    def unfamiliar(self, values: np.ndarray) -> str | None:
        low, high = self.extent or (-np.inf, np.inf)
        strange = (values < low - (high - low)) | (values > high + (high - low))
        return self.remark(
            f"far outside the training range of {low:g} to {high:g}", strange, values
        )


def loose_codes(texts: np.ndarray) -> np.ndarray:
    places, distinct = pd.factorize(texts)
    return np.asarray(pd.factorize(np.array(list(map(loose_key, distinct)), object))[0][places])


@dataclass(frozen=True)
class Category(Column):
    """An input for each of `values`, where "" is a gap. Any other value sets none."""

    values: Sequence[str] = ()
    first_id: int | None = None  # If set, one input instead: this, or a later id for each value.

    @cached_property
    def place_of(self) -> Callable[[object], int]:
        return place_finder(self.values)

    def places(self, texts: np.ndarray) -> np.ndarray:
        places, distinct = pd.factorize(texts)
        return np.asarray(np.array(list(map(self.place_of, distinct)))[places])

    def features(self, values: np.ndarray) -> np.ndarray:
        places = self.places(values)[:, None]
        if self.first_id is None:
            return np.asarray(places == np.arange(len(self.values)))
        return np.asarray(self.first_id + 1 + places)

    def identity(self, values: np.ndarray) -> np.ndarray:
        return loose_codes(values)

    def unfamiliar(self, values: np.ndarray) -> str | None:
        how = "not among the categories learned in training"
        return self.remark(how, self.places(values) < 0, values)


@dataclass(frozen=True)
class Date(Column):
    """How far each is through `span`, in days since 1970, and its place in each of `cycles`."""

    day_first: bool | None = None
    last_year: int = 2068
    span: Sequence[float] = ()
    cycles: Sequence[str] = ()
    mark_gaps: bool = False
    quantiles: Sequence[float] = ()

    def read(self, cells: Cells) -> np.ndarray:
        return read_days(cells, self.day_first, self.last_year)

    def features(self, values: np.ndarray) -> np.ndarray:
        trend = [np.interp(values, self.span, [-1, 1])] if self.span else []
        return time_features(
            values, ranks(values, self.quantiles) + trend, self.cycles, self.mark_gaps
        )


def time_features(
    days: np.ndarray, others: list[np.ndarray], cycles: Sequence[str], mark_gaps: bool
) -> np.ndarray:
    angles = [2 * np.pi * days / CYCLE_DAYS[cycle] for cycle in cycles]
    features = others + [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    features += [np.isnan(days)] * mark_gaps
    return np.asarray(np.nan_to_num(np.column_stack(features)))


@lru_cache
def word_pattern(marks: str) -> re.Pattern[str]:
    # Chinese and Japanese put no spaces between words, so each of their characters counts as one.
    letter = r"[^\W\u3040-\u9fff]"
    joined = rf"(?:[{re.escape(marks)}]{letter}*)*" if marks else ""
    return re.compile(rf"[\u3040-\u9fff]|{letter}+{joined}")


def words(text: str, marks: str) -> list[str]:
    """`marks` are the vowel signs and accents that are written apart from their letters."""
    found = word_pattern(marks).findall(loose_key(text).casefold())
    if not re.search(UNSPACED, marks):
        return found
    # Without spaces, a whole phrase would be one word, so it gives overlapping pieces.
    pieces = []
    for word in found:
        is_phrase = len(word) > LONGEST_WORD and re.match(UNSPACED, word)
        pieces += [word[at : at + 4] for at in range(len(word) - 3)] if is_phrase else [word]
    return pieces


@dataclass(frozen=True)
class Text(Column):
    """An input for each known word, set where the text has it. Each row has length 1 or 0."""

    vocabulary: Sequence[str] = ()
    marks: str = ""

    @property
    def size(self) -> int:
        return getattr(self, "length", len(self.vocabulary))

    @cached_property
    def places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.vocabulary)}

    def features(self, values: np.ndarray) -> np.ndarray:
        features = np.zeros((len(values), len(self.vocabulary)), np.float32)
        for row, text in enumerate(values):
            if found := [self.places[w] for w in set(words(text, self.marks)) if w in self.places]:
                features[row, found] = len(found) ** -0.5
        return features

    def identity(self, values: np.ndarray) -> np.ndarray:
        return loose_codes(values)


Values = dict[str, np.ndarray]  # By column, as each kind reads them.


def read_tables(
    source: Any, held_out: Mapping[str, str], layout: Layout, expected: Sequence[str]
) -> dict[str, Table]:
    """The table of each part, without its empty rows."""
    sources = {"train": source, **held_out}
    tables = {part: read_table(each, layout, expected) for part, each in sources.items()}
    return {part: table.where(~table.empty) for part, table in tables.items()}


def read_column(column: Column, tables: Sequence[Table]) -> np.ndarray:
    return np.concatenate([column.read(table.column(column.name)) for table in tables])


@dataclass(frozen=True, kw_only=True)
class TableData(Data):
    layout: Layout
    columns: Sequence[Column]  # An ensemble has each once for each fold that prepared it.
    idle: Sequence[Column] = ()  # No inputs, but they tell copies apart when rows are split.
    arrangement: Sequence[int] = ()  # If given, each input's place among their features, or -1.
    separate: Mapping[str, Column] = field(default_factory=dict)  # Inputs of their own, by name.
    targets: Sequence[Column]
    weight: Column | None = None
    keys: Sequence[str] = ()  # Columns that tell rows apart, and are repeated beside the answers.
    group: str | None = None
    time: Sequence[Column] = ()

    @property
    def read_columns(self) -> list[Column]:
        every = (*self.separate.values(), *self.columns)
        return list({column.name: column for column in every}.values())

    @property
    def telling_columns(self) -> list[Column]:
        return list({column.name: column for column in (*self.idle, *self.read_columns)}.values())

    @property
    def size(self) -> int:
        return super().size + sum(column.size for column in self.separate.values())

    def read(self, source: Any, held_out: Mapping[str, str]) -> Examples:
        expected = [column.name for column in (*self.read_columns, *self.targets)]
        return self.examples(read_tables(source, held_out, self.layout, expected))

    def examples(self, by_part: Mapping[str, Table]) -> Examples:
        y, known, left_out = self.read_targets(by_part)
        tables = [table.where(known[part]) for part, table in by_part.items()]
        parts = part_numbers({part: int(rows.sum()) for part, rows in known.items()})
        values = self.values(tables, self.telling_columns)
        identities = self.identities(values)
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(identities))), index=False)
        has_text = self.separate or any(isinstance(each, Text) for each in self.telling_columns)
        copies = find_copies(hashes.to_numpy(), y, parts, None if has_text else identities)
        groups, times, weights = self.groups(tables), self.times(tables), self.weights(tables)
        return Examples(values, y, parts, copies, groups, times, None, weights, left_out)

    def read_targets(self, by_part: Mapping[str, Table]) -> tuple[np.ndarray, Values, list[str]]:
        """Those of the rows that have one; for each part, which do; and a note on the others."""
        y, known, left_out = [], {}, []
        for part, table in by_part.items():
            columns = [read_column(column, [table]) for column in self.targets]
            values = np.column_stack(columns or [np.zeros(len(table.rows))])
            known[part] = self.target.known(values)
            if not known[part].any():
                raise DataError(f"no row of {table.file or 'the table'} has a target")
            y.append(self.target.encode(values[known[part]]))
            if len(rows := table.rows[~known[part]]):
                where = f" of {table.file}" if part != "train" else ""
                found = f"{counted(len(rows), 'row')}{where} with no target"
                left_out.append(f"Left out: {found} ({listed(rows.tolist(), 5)}).")
        return np.concatenate(y), known, left_out

    def values(self, tables: Sequence[Table], columns: Sequence[Column]) -> Values:
        return {column.name: read_column(column, tables) for column in columns}

    def identities(self, values: Values) -> list[np.ndarray]:
        return [column.identity(values[column.name]) for column in self.telling_columns]

    def weights(self, tables: Sequence[Table]) -> np.ndarray | None:
        if self.weight is None:
            return None
        found = []
        for cells in (table.column(self.weight.name) for table in tables):
            found.append(self.weight.read(cells))
            cells.refuse(~(found[-1] >= 0), "is not a weight: each row needs a number from 0 up")
        return np.concatenate(found)

    def groups(self, tables: Sequence[Table]) -> np.ndarray | None:
        if self.group is None:
            return None
        columns = [table.column(self.group) for table in tables]
        for cells in columns:
            cells.refuse(cells.texts() == "", "names no group: every row needs one")
        places, spellings = pd.factorize(np.concatenate([cells.texts() for cells in columns]))
        return np.asarray(np.unique(distinct_keys(spellings), return_inverse=True)[1][places])

    def times(self, tables: Sequence[Table]) -> np.ndarray | None:
        """A number for each row that grows with its time."""
        keys = []
        for column in self.time:
            for cells in (table.column(column.name) for table in tables):
                cells.refuse(cells.gaps, "is not a time: every row needs one")
            keys.append(read_column(column, tables))
        if len(keys) < 2:
            return keys[0] if keys else None
        return (
            np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel().astype(float)
        )

    def rows_to_answer(
        self, source: Any, decimal_marks: Mapping[str, str] | None = None
    ) -> NewRows:
        """A path or a DataFrame. `decimal_marks` take the place of those of training."""
        layout = replace(self.layout, decimal_marks=decimal_marks or self.layout.decimal_marks)
        whole = read_table(source, layout, [column.name for column in self.read_columns])
        is_numbered = whole.names == list(map(str, range(1, len(whole.names) + 1)))
        if layout.width and is_numbered and len(whole.names) != layout.width:
            whole = self.without_targets(whole, layout.width)
        table = whole.where(~whole.empty)
        values = self.values([table], self.read_columns)
        for column in self.read_columns:
            if remark := column.unfamiliar(values[column.name]):
                warnings.warn(remark, UnfamiliarValuesWarning, stacklevel=2)
        keys = {}
        for place in sorted(place for name in self.keys for place in whole.find(name)[:1]):
            cells = whole.columns[place]
            keys[whole.names[place]] = (
                cells.array if isinstance(cells, pd.Series) else cells.to_pylist()
            )
        values, examples, places = self.answerable(table, values)
        return NewRows(
            values, examples, np.flatnonzero(~whole.empty)[places], len(whole.rows), keys
        )

    def without_targets(self, table: Table, width: int) -> Table:
        """Where columns have numbers for names, those after a missing target keep theirs."""
        targets = [column.name for column in self.targets]
        names = [name for name in map(str, range(1, width + 1)) if name not in targets]
        if len(table.names) != len(names):
            raise DataError(
                f"the table has {counted(len(table.names), 'column')} and no header. The model "
                f"needs the {width} of training, or those without the target."
            )
        return replace(table, names=names)

    def answerable(self, table: Table, values: Values) -> tuple[Values, np.ndarray, np.ndarray]:
        """The values, the examples among them, and the row that each example answers."""
        return values, np.arange(len(table.rows)), np.arange(len(table.rows))

    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        return as_fed({name: self.input(name, raw, examples) for name in self.fed or [MAIN]})

    def input(self, name: str, values: Values, rows: np.ndarray) -> np.ndarray:
        column = self.separate.get(name)
        return column.features(values[column.name][rows]) if column else self.features(values, rows)

    def features(self, values: Values, rows: np.ndarray) -> np.ndarray:
        pieces = [
            column.features(values[column.name].take(rows + column.ahead, mode="clip"))
            for column in self.columns
        ]
        if self.arrangement:
            return np.hstack([*pieces, np.zeros((len(rows), 1))], dtype=np.float32).take(
                self.arrangement, axis=1
            )
        return np.hstack(pieces, dtype=np.int32 if pieces[0].dtype == np.int32 else np.float32)


Parts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Partition:
    folds: list[Parts]  # The training and the validation rows: one pair, or one a fold.
    test: np.ndarray
    copies: np.ndarray  # Left out, as each has a copy among the rows that would score it.


def strata(y: np.ndarray) -> np.ndarray:
    """What to keep in proportion: the class, the rarest label, or a band of the target's values."""
    if y.ndim == 1:
        return y
    if y.ndim > 2:
        return np.zeros(len(y), int)
    if ((y == 0) | (y == 1)).all():
        return np.where(y.any(axis=1), (y / (y.sum(axis=0) + 1)).argmax(axis=1), -1)
    bands = min(10, len(y) // 20 + 1)
    return np.asarray(y[:, 0].argsort(kind="stable").argsort() * bands // len(y))


def balanced_order(classes: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle in which every beginning holds the classes in proportion."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    by_class = shuffled[classes[shuffled].argsort(kind="stable")]
    _, firsts, sizes = np.unique(classes[by_class], return_index=True, return_counts=True)
    rank, size = np.arange(len(classes)) - firsts.repeat(sizes), sizes.repeat(sizes)
    # One of each class comes first and one last, so that both sides of a cut get every class.
    place = np.empty(len(classes))
    place[by_class] = np.select([rank == size - 1, rank == 0], [1, 0], (rank + 0.5) / size)
    return shuffled[place[shuffled].argsort(kind="stable")]


def hold_out_evenly(rows: np.ndarray, count: int, y: np.ndarray, seed: int) -> Parts:
    """Hold out random rows, with each kind of target in proportion."""
    order = rows[balanced_order(strata(y[rows]), seed)]
    return np.sort(order[count:]), np.sort(order[:count])


def hold_out_groups(
    rows: np.ndarray, count: int, y: np.ndarray, groups: np.ndarray, seed: int
) -> Parts:
    """Hold out whole groups, about `count` rows in all."""
    names, firsts, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    order = balanced_order(strata(y[rows])[firsts], seed)
    taken = np.abs(sizes[order].cumsum() - count).argmin() + 1
    held = np.isin(groups[rows], names[order[: min(taken, len(names) - 1)]])
    return rows[~held], rows[held]


def hold_out_latest(rows: np.ndarray, count: int, times: np.ndarray, ends: np.ndarray) -> Parts:
    """Hold out the latest rows. An earlier row that `ends` among them goes to neither side."""
    cut = np.sort(times[rows])[-count]
    return rows[ends[rows] < cut], rows[times[rows] >= cut]


def example_ends(examples: Examples, times: np.ndarray) -> np.ndarray:
    """The latest time that each example, or its group, tells of."""
    if examples.groups is None:
        return times if examples.ends is None else examples.ends
    latest = np.full(examples.groups.max() + 1, times.min())
    np.maximum.at(latest, examples.groups, times)
    return np.asarray(latest[examples.groups])


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """`validation` and `test` are counts or shares, in place of sets that came with the data."""

    seed: int
    validation: float | None = None
    test: float | None = None
    limit: int | None = None
    ordered: bool = False  # Hold out the latest examples, and not random ones.
    copies_together: bool = True

    def divide(self, examples: Examples) -> Partition:
        pool, validation, test = (
            np.flatnonzero(examples.parts == part) for part in (TRAIN, VALIDATION, TEST)
        )
        test = test if self.test is None else test[:0]
        if not self.keeps_validation_set():
            pool, validation = np.union1d(pool, validation), validation[:0]
        given = pool
        pool = self.without_copies(examples, pool, np.union1d(validation, test))
        if len(pool) < len(given) / 2:
            what = "are" if examples.groups is None else "are, or have a `group` that is,"
            raise DataError(
                f"{len(given) - len(pool):,} of the {len(given):,} training examples {what} in "
                "the validation or test set too, so its score would mean nothing. Name a set "
                "that the training data does not hold, or draw one from it with `test=0.1`."
            )
        copies, total = [np.setdiff1d(given, pool, assume_unique=True)], len(pool)
        if len(self.without_copies(examples, validation, test)) < len(validation) / 2:
            copies, validation = [*copies, validation], validation[:0]  # Another is drawn.
        pool, drawn = self.set_aside(examples, pool, self.test or 0, total)
        test, folds = np.union1d(test, drawn), []
        for train, held in self.folds(examples, pool, validation, total):
            # A split by time or by groups can still part copies.
            fair = self.without_copies(examples, held, test)
            unseen = self.without_copies(examples, train, np.union1d(held, test))
            copies += [held[~np.isin(held, fair)], train[~np.isin(train, unseen)]]
            folds.append((unseen[-(self.limit or 0) :], fair))
        return Partition(folds, test, np.unique(np.concatenate(copies)))

    def keeps_validation_set(self) -> bool:
        return self.validation is None

    def folds(
        self, examples: Examples, rows: np.ndarray, given: np.ndarray, total: int
    ) -> list[Parts]:
        amount = self.validation
        if amount is None:  # A tenth, rising to a fifth for small data.
            used = min(len(rows), self.limit or len(rows))
            amount = 0 if len(given) else max(used // 10, min(used // 5, 400), 1)
        rows, held = self.set_aside(examples, rows, amount, total)
        return [(self.at_most(examples, rows, self.limit), np.union1d(given, held))]

    def at_most(self, examples: Examples, rows: np.ndarray, limit: int | None) -> np.ndarray:
        return self.hold_out(examples, rows, limit)[1] if limit and limit < len(rows) else rows

    def set_aside(self, examples: Examples, rows: np.ndarray, amount: float, total: int) -> Parts:
        """Hold out a count of rows, or a share of `total`."""
        if not amount:
            return rows, rows[:0]
        count = int(amount) if amount >= 1 else max(1, round(amount * total))
        if count >= len(rows):
            raise DataError(
                f"holding out {count:,} of {len(rows):,} examples leaves none to train on"
            )
        return self.hold_out(examples, rows, count)

    def hold_out(self, examples: Examples, rows: np.ndarray, count: int) -> Parts:
        """The rest of the rows, and about `count` of them."""
        if (times := self.times(examples)) is not None:
            return hold_out_latest(rows, count, times, example_ends(examples, times))
        if (groups := self.groups(examples)) is not None:
            return hold_out_groups(rows, count, examples.y, groups, self.seed)
        return hold_out_evenly(rows, count, examples.y, self.seed)

    def times(self, examples: Examples) -> np.ndarray | None:
        if not self.ordered:
            return None
        return np.arange(len(examples.y)) if examples.times is None else examples.times

    def groups(self, examples: Examples) -> np.ndarray | None:
        """Examples with the same number stay on one side."""
        if examples.groups is None and self.copies_together:
            return examples.copies
        return examples.groups

    def without_copies(self, examples: Examples, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Nor any of their groups."""
        for numbers in (examples.copies, examples.groups) if self.copies_together else ():
            rows = rows if numbers is None else rows[~np.isin(numbers[rows], numbers[held])]
        return rows


@dataclass(frozen=True, kw_only=True)
class CrossValidation(Splitter):
    count: int

    def keeps_validation_set(self) -> bool:
        return False

    def folds(
        self, examples: Examples, rows: np.ndarray, given: np.ndarray, total: int
    ) -> list[Parts]:
        limit = self.limit and self.limit * self.count // (self.count - 1)
        rows, groups = self.at_most(examples, rows, limit), self.groups(examples)
        _, firsts, members, sizes = np.unique(
            rows if groups is None else groups[rows],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        if len(sizes) < self.count + self.ordered:
            found = counted(len(sizes), "different example" if examples.groups is None else "group")
            raise DataError(f"the data has {found}, too few for `folds={self.count}`")
        if self.ordered:
            return self.later_folds(examples, rows)
        classes = strata(examples.y[rows])[firsts]
        order = balanced_order(classes, self.seed)
        order = order[np.lexsort((-sizes[order], classes[order]))]
        fold_of, filled = np.empty(len(sizes), int), [0] * self.count
        for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
            fold_of[group] = emptiest = filled.index(min(filled))
            filled[emptiest] += size
        folds = fold_of[members]
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(self.count)]

    def later_folds(self, examples: Examples, rows: np.ndarray) -> list[Parts]:
        """Together they validate on at most the later half of the rows."""
        size, folds = max(1, len(rows) // (2 * self.count)), []
        for _ in range(self.count):
            held = rows
            if len(rows):
                rows, held = self.hold_out(examples, rows, min(size, len(rows)))
            folds.append((rows, held))
        return folds[::-1]


def training_sets(
    data: Data, splitter: Splitter, held_out: Mapping[str, str], fold: int, source: Any
) -> list[Any]:
    """The inputs, targets and any weights that train, and then those that validate."""
    held_out = {part: relocated(path, Path(__file__)) for part, path in held_out.items()}
    # A test set is read only to keep it out of training, so it need not be there.
    held_out = {part: at for part, at in held_out.items() if part == "val" or Path(at).exists()}
    examples = data.read(source, held_out)
    for note in examples.left_out:
        warnings.warn(note, DataWarning, stacklevel=2)
    sets = []
    for rows in splitter.divide(examples).folds[fold]:
        sets += [data.inputs(examples.raw, rows), examples.y[rows]]
        sets += [] if examples.weights is None else [examples.weights[rows]]
    return sets


def epoch_order(count: int, seed: int | None, epoch: int) -> np.ndarray:
    """No state is carried from epoch to epoch, so a training can go on anywhere."""
    if seed is None:
        return np.arange(count)
    return np.random.default_rng([seed, epoch]).permutation(count)


def shuffled_batches(*arrays: Any, size: int, seed: int | None) -> Iterator[tuple[Any, ...]]:
    """Epoch after epoch, in the order that the search used."""
    for epoch in itertools.count():
        order = epoch_order(count_rows(arrays[0]), seed, epoch)
        for start in range(0, len(order), size):
            yield tuple(rows_of(array, order[start : start + size]) for array in arrays)


def measure(
    metric: str | Callable[[np.ndarray, np.ndarray], Any],
    task: str | Sequence[tuple[str, int]],
    truth: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None = None,
    thresholds: Sequence[float] = (),
) -> float:
    """A metric without its `val_`, a loss or a function. Each class or target counts the same."""
    if not callable(metric):
        truth, predicted = by_pixel(truth, predicted)
    shares = row_shares(weights, len(truth))
    if callable(metric):
        y = as_flags(task, truth, predicted) if task == "multiclass" else truth
        values = np.asarray(metric(y.astype(np.float32), predicted.astype(np.float32)), float)
        is_by_row = values.shape[:1] == shares.shape
        return float(np.mean(shares @ values.reshape(len(shares), -1) if is_by_row else values))
    if not isinstance(task, str):
        return mixed_score(metric, task, truth, predicted, weights)
    if task == "regression":
        return regression_score(metric, truth.astype(np.float64), predicted, shares)
    actual = as_flags(task, truth, predicted)
    match metric:
        case "crossentropy" | "focal":
            right = predicted[actual][:, None] if task == "multiclass" else abs(~actual - predicted)
            right = np.clip(right, 1e-7, 1, dtype=np.float64)
            focus = (0.25 if task == "multiclass" else 1) * (1 - right) ** 2
            return float(np.mean(shares @ (-np.log(right) * (focus if metric == "focal" else 1))))
        case "accuracy":
            agrees = actual == chosen_labels(task, predicted, thresholds)
            rows = agrees[actual] if task == "multiclass" else agrees.mean(axis=1)
            return float(np.average(rows, weights=weights))
        case "dice":
            return float(
                1
                - 2 * (shares @ (actual * predicted)).sum() / (shares @ (actual + predicted)).sum()
            )
        case "balanced_accuracy" if task != "multiclass":
            chosen = chosen_labels(task, predicted, thresholds)
            both_sides = np.hstack([actual, ~actual]), np.hstack([chosen, ~chosen])
            return count_score(metric, *both_sides, shares)
        case "f1" | "precision" | "recall" | "balanced_accuracy" | "iou":
            return count_score(metric, actual, chosen_labels(task, predicted, thresholds), shares)
        case "auc" | "pr_auc":
            return mean_area(metric, actual, predicted, shares)
    raise ValueError(f"{metric} is not a metric of a {task} task")


def by_pixel(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel of a map is scored as an example."""
    width, depth = predicted.shape[-1], predicted.ndim - 1
    return truth.reshape(-1, *truth.shape[depth:]), predicted.reshape(-1, width)


def mixed_score(
    metric: str,
    heads: Sequence[tuple[str, int]],
    truth: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None,
) -> float:
    """The mean over the targets that it suits. Their `loss` adds cross-entropies and 1 - R²."""
    scores, start = [], 0
    for task, width in heads:
        own, start = slice(start, start + width), start + width
        y = truth[:, own].argmax(axis=1) if task == "multiclass" else truth[:, own]
        given, is_quantity = (task, y, predicted[:, own], weights), task == "regression"
        if metric == "loss":
            scores.append(
                1 - measure("r2", *given) if is_quantity else measure("crossentropy", *given)
            )
        elif is_quantity == (metric in ("mae", "rmse", "r2", "mape")):
            scores.append(measure(metric, *given))
    return sum(scores) / (1 if metric == "loss" else len(scores))


def row_shares(weights: np.ndarray | None, count: int) -> np.ndarray:
    return np.full(count, 1 / count) if weights is None else weights / weights.sum(dtype=float)


def as_flags(task: object, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_numbered = task == "multiclass"
    return np.asarray(
        truth[..., None] == np.arange(predicted.shape[-1]) if is_numbered else truth > 0.5
    )


def regression_score(
    metric: str, truth: np.ndarray, predicted: np.ndarray, shares: np.ndarray
) -> float:
    error = np.abs(predicted - truth)
    match metric:
        case "mae":
            return float(np.mean(shares @ error))
        case "mse" | "rmse":
            return float(np.mean(shares @ error**2) ** (0.5 if metric == "rmse" else 1))
        case "huber":
            return float(np.mean(shares @ np.where(error < 1, error**2 / 2, error - 0.5)))
        case "logcosh":
            return float(np.mean(shares @ (np.logaddexp(error, -error) - np.log(2))))
        case "mape":
            return float(100 * np.mean(shares @ (error / np.maximum(np.abs(truth), 1e-7))))
        case "poisson":
            return float(np.mean(shares @ (predicted - truth * np.log(predicted.clip(0) + 1e-7))))
        case "r2":
            missed, variance = shares @ error**2, shares @ (truth - shares @ truth) ** 2
            # A constant target scores 1 if it is met exactly, and else 0.
            varies = np.ptp(truth, axis=0) > 0
            return float(1 - np.divide(missed, variance, out=np.sign(missed), where=varies).mean())
    raise ValueError(f"{metric} is not a metric of a regression task")


def count_score(metric: str, actual: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> float:
    """The mean over the classes that occur or are predicted; for balanced accuracy, that occur."""
    hits, present, claimed = shares @ (actual & chosen), shares @ actual, shares @ chosen
    wholes = {
        "precision": claimed,
        "f1": (present + claimed) / 2,
        "iou": present + claimed - hits,
    }.get(metric, present)
    seen = (present if metric == "balanced_accuracy" else present + claimed) > 0
    ratios = np.divide(hits, wholes, out=np.zeros_like(hits), where=wholes > 0)
    return float(ratios[seen].mean()) if seen.any() else 0.0


def tallies(
    inside: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each different score, the highest first, with its shares inside and outside the class."""
    levels, places = np.unique(-scores[shares > 0], return_inverse=True)
    hits, misses = (np.bincount(places, (shares * side)[shares > 0]) for side in (inside, ~inside))
    return -levels, hits, misses


def mean_area(metric: str, actual: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> float:
    """Each class against the rest, over the classes that have examples on both sides.

    The area under the precision-recall curve is the average precision.
    """
    areas = []
    for inside, scores in zip(actual.T, predicted.T, strict=True):
        _, hits, misses = tallies(inside, scores, shares)
        found = hits.cumsum()
        if not (hits.any() and misses.any()):
            continue
        if metric == "auc":
            areas.append(misses @ (found - hits / 2) / misses.sum() / found[-1])
        else:
            areas.append(hits @ (found / (found + misses.cumsum())) / found[-1])
    return float(np.mean(areas)) if areas else 0.5 if metric == "auc" else 0.0


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """None and NaN are written as empty cells."""
    lines: list[str] = []
    # Only a writer that ends its lines with both "\r" and "\n" quotes cells that hold either.
    writer = csv.writer(SimpleNamespace(write=lambda line: lines.append(f"{line[:-2]}\n")))
    writer.writerows(map(csv_cell, row) for row in rows)
    return "".join(lines)


def csv_cell(value: object) -> str:
    if isinstance(value, str):
        return without_formulas(value)
    return "" if value is None or (text := str(value)) == "nan" else text


@lru_cache(maxsize=4096)
def without_formulas(text: str) -> str:
    """After an apostrophe, a spreadsheet shows what it would otherwise run."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return text
    # A spreadsheet that parts cells at `;` or tabs ignores the quotes, and starts a cell there too.
    return re.sub(r'(?s)^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@].)', "'", text)


def answers_csv(answers: Mapping[str, Any]) -> str:
    """Without the columns whose cells are whole arrays."""
    plain = {name: cells for name, cells in answers.items() if not holds_arrays(cells)}
    return csv_text([plain]) + csv_text(zip(*plain.values(), strict=True))


def holds_arrays(cells: Any) -> bool:
    return any(getattr(cell, "ndim", 0) for cell in cells[:1])


def save_with_thresholds(model: Any, path: Path) -> None:
    """A .keras file has no place for those that a classifier's labels go by."""
    model.save(path)
    beside = path.with_suffix(".thresholds.json")
    if thresholds := getattr(model, "thresholds", ()):
        beside.write_text(json.dumps(list(thresholds)))
    else:
        beside.unlink(missing_ok=True)


def with_thresholds(model: Any, path: Path) -> Any:
    if (beside := path.with_suffix(".thresholds.json")).exists():
        model.thresholds = json.loads(beside.read_text())
    return model


def run_command(
    usage: str | None,
    data: str | None,
    model: Path,
    train: Callable[[str], Any],
    load: Callable[[Path], Any],
    predict: Callable[[str, Any], dict[str, Any]],
    save_arrays: Callable[[dict[str, Any], Path], None] | None = None,
) -> None:
    """Training never overwrites `model`, which may be the winner of a long search."""
    parser = argparse.ArgumentParser(
        description=usage, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", nargs="?", default="train", choices=["train", "predict"])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--model", type=Path, help="the .keras file to write or to read")
    if save_arrays:
        parser.add_argument("--arrays", type=Path, help="a NumPy archive, or a folder, to write")
    options = parser.parse_args()
    source = options.data or (
        relocated(data, model) if data and options.command == "train" else None
    )
    if source is None:
        parser.error(f"which data? Write: {options.command} DATA")
    try:
        with printing_data_warnings():
            if options.command == "train":
                path = options.model or (model.with_stem("retrained") if model.exists() else model)
                if path.suffix != ".keras":
                    parser.error("the name of a model file ends in .keras")
                save_with_thresholds(train(source), path)
                print(f"Saved {path}")
            elif (path := options.model or model).exists():
                answers = predict(source, with_thresholds(load(path), path))
                if save_arrays and options.arrays:
                    save_arrays(answers, options.arrays)
                sys.stdout.buffer.write(answers_csv(answers).encode())
            else:
                parser.error(f"there is no {path}: train first")
    except DataError as error:
        parser.exit(2, f"error: {error}\n")


# What was decided for this data, and learned from its training examples

LABELS = ("no", "yes")
DECIMAL_MARKS = {"": "."}  # By column; "" is the rest.
LEARNED_WEIGHT_QUANTILES = (
    5.3, 7.5, 7.5, 8.0, 8.0, 8.2, 8.2, 8.5, 8.5, 8.7, 8.7, 8.7, 8.7, 8.9, 9.1, 9.1, 9.6, 9.6, 10.1,
    10.1, 10.2, 10.2, 10.2, 10.2, 10.4, 10.5, 10.5, 10.8, 10.8, 11.1, 11.1, 11.3, 11.3, 11.4, 11.4,
    11.6, 11.8, 11.8, 11.9, 11.9, 12.6, 12.6, 12.7, 12.7, 12.9, 12.9, 13.0, 13.0, 13.6,
)  # fmt: skip
LEARNED_SENT_QUANTILES = (
    19725.0, 19736.0, 19736.0, 19746.0, 19746.0, 19751.0, 19783.0, 19783.0, 19817.0, 19817.0,
    19821.0, 19821.0, 19821.0, 19822.0, 19822.0, 19822.0, 19902.0, 19902.0, 19914.0, 19914.0,
    19929.0, 19932.0, 19932.0, 19954.0, 19954.0, 19956.0, 19975.0, 19975.0, 19991.0, 19996.0,
    19996.0, 20006.0, 20006.0, 20009.0, 20019.0, 20019.0, 20037.0, 20037.0, 20038.0, 20060.0,
    20060.0, 20067.0, 20067.0, 20072.0, 20079.0, 20079.0, 20082.0, 20082.0, 20086.0,
)  # fmt: skip
LEARNED_WEIGHT_QUANTILES_2 = (
    7.5, 7.6, 7.6, 7.6, 7.6, 8.5, 8.5, 8.7, 8.7, 8.8, 8.8, 8.9, 8.9, 9.4, 9.4, 9.4, 9.7, 9.7, 9.7,
    9.7, 9.7, 9.7, 10.0, 10.0, 10.3, 10.4, 10.4, 10.7, 10.7, 10.7, 10.7, 10.7, 10.7, 10.7, 10.7,
    10.8, 10.9, 10.9, 11.3, 11.3, 11.6, 11.6, 12.1, 12.1, 12.7, 12.7, 13.0, 13.0, 13.9,
)  # fmt: skip
LEARNED_SENT_QUANTILES_2 = (
    19744.0, 19760.0, 19760.0, 19763.0, 19763.0, 19769.0, 19789.0, 19789.0, 19822.0, 19822.0,
    19835.0, 19837.0, 19837.0, 19838.0, 19838.0, 19848.0, 19856.0, 19856.0, 19861.0, 19861.0,
    19871.0, 19879.0, 19879.0, 19880.0, 19880.0, 19896.0, 19901.0, 19901.0, 19909.0, 19909.0,
    19909.0, 19915.0, 19915.0, 19952.0, 19954.0, 19954.0, 19961.0, 19961.0, 19966.0, 19979.0,
    19979.0, 20038.0, 20038.0, 20044.0, 20044.0, 20044.0, 20069.0, 20069.0, 20074.0,
)  # fmt: skip
LEARNED_TABLEDATA_ARRANGEMENT = (
    0, 6, 1, 2, 3, 4, 5, 7, 8, 9, 10, 16, 11, 12, 13, 14, 15, 17, 18, 19,
)  # fmt: skip
READER = TableData(
    shape=(20,),
    target=TwoClasses("late", LABELS),
    layout=Layout(decimal_marks=DECIMAL_MARKS),
    targets=[Category("late")],
    columns=[
        Number(
            "weight",
            center=10.318519,
            spread=1.929121,
            fill=10.4,
            extent=(5.3, 13.6),
            taper_from=3,
            quantiles=LEARNED_WEIGHT_QUANTILES,
            mark_gaps=True,
        ),
        Category("kind", values=("box", "sack", "tube")),
        Date(
            "sent",
            span=(19725.0, 20086.0),
            quantiles=LEARNED_SENT_QUANTILES,
            cycles=("week",),
            last_year=2074,
        ),
        Number(
            "weight",
            center=10.196296,
            spread=1.588496,
            fill=10.3,
            extent=(7.5, 13.9),
            taper_from=3,
            quantiles=LEARNED_WEIGHT_QUANTILES_2,
            mark_gaps=True,
        ),
        Category("kind", values=("box", "sack", "tube")),
        Date(
            "sent",
            span=(19744.0, 20074.0),
            quantiles=LEARNED_SENT_QUANTILES_2,
            cycles=("week",),
            last_year=2074,
        ),
    ],
    arrangement=LEARNED_TABLEDATA_ARRANGEMENT,
)
SPLITTER = CrossValidation(count=2, seed=0)
HELD_OUT = {}

rows_to_answer, in_blocks = READER.rows_to_answer, READER.in_blocks
prepare, answers = READER.prepare, READER.answers
