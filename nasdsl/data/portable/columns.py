"""The kinds of column. Each reads its cells in one way, and turns them into a model's inputs."""

import math
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.dates import parse_clock, read_days
from nasdsl.data.portable.hub import model_folder, tokenize_texts, tokenizer_folder
from nasdsl.data.portable.images import read_images
from nasdsl.data.portable.labels import loose_key, place_finder
from nasdsl.data.portable.numbers import parse_numbers, read_numbers
from nasdsl.data.portable.paths import is_file
from nasdsl.data.portable.wording import listed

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


@dataclass(frozen=True)
class Clock(Column):
    """A time of day, as a point on a circle."""

    mark_gaps: bool = False
    quantiles: Sequence[float] = ()

    def read(self, cells: Cells) -> np.ndarray:
        days = parse_clock(cells)
        cells.refuse(np.isnan(days) & ~cells.gaps, "is not a time of day")
        return days

    def features(self, values: np.ndarray) -> np.ndarray:
        return time_features(values, ranks(values, self.quantiles), ["day"], self.mark_gaps)


class Moment(Date):
    """A column that only orders the rows, by numbers or by dates."""

    def read(self, cells: Cells) -> np.ndarray:
        is_numbers = parse_numbers(cells, cells.decimal).wrong.mean() < 0.5
        return read_numbers(cells) if is_numbers else super().read(cells)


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


def describe_truncation(name: str, lengths: Sequence[int], limit: int, unit: str) -> str | None:
    row_count = sum(length > limit for length in lengths)
    if not row_count:
        return None
    return (
        f"{name!r} is longer than {limit:,} {unit} in {row_count:,} of {len(lengths):,} rows. "
        f"The model reads only the first {limit:,}."
    )


@dataclass(frozen=True)
class Tokens(Text):
    """The ids of the first `length` words: 0 pads, 1 is an unknown word, known ones start at 2."""

    length: int = 1

    def features(self, values: np.ndarray) -> np.ndarray:
        tokens = np.zeros((len(values), self.length), np.int32)
        for row, text in enumerate(values):
            found = words(text, self.marks)[: self.length]
            ids = [self.places.get(word, -1) + 2 for word in found] or [1]
            tokens[row, : len(ids)] = ids
        return tokens

    def unfamiliar(self, values: np.ndarray) -> str | None:
        lengths = [len(words(text, self.marks)) for text in values]
        return describe_truncation(self.name, lengths, self.length, "words")


@dataclass(frozen=True)
class Pieces(Text):
    """The ids from a pretrained model's tokenizer, padded with -1 to at least `length`."""

    model: str = ""
    length: int = 1
    max_length: int = 0  # Texts are truncated at this many tokens, or at `length` if it is 0.
    prompt: str = ""
    lowercase: bool = False
    export: str = ""  # A folder with a copy of the tokenizer; by default, that of this file.

    @property
    def size(self) -> int:
        return self.max_length or self.length

    def tokenize_texts(self, texts: Sequence[str], max_length: int) -> list[list[int]]:
        copy = Path(self.export or Path(__file__).parent, tokenizer_folder(self.model))
        directory = copy if copy.is_dir() else model_folder(self.model)
        texts = [self.prompt + text for text in texts]
        texts = [text.lower() for text in texts] if self.lowercase else texts
        return tokenize_texts(directory, texts, max_length)

    def features(self, values: np.ndarray) -> np.ndarray:
        sequences = self.tokenize_texts(values.tolist(), self.size)
        padded = np.full((len(values), max([self.length, *map(len, sequences)])), -1, np.int32)
        for row, ids in enumerate(sequences):
            padded[row, : len(ids)] = ids
        return padded

    def unfamiliar(self, values: np.ndarray) -> str | None:
        lengths = [len(ids) for ids in self.tokenize_texts(values.tolist(), self.size + 1)]
        return describe_truncation(self.name, lengths, self.size, "tokens")


@dataclass(frozen=True)
class Picture(Column):
    """Paths of images, from the table's folder. An empty cell gives a white image."""

    shape: Sequence[int] = ()
    shades: Sequence[float] = ()
    reduces_jpeg: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, cells: Cells) -> np.ndarray:
        folder = Path(cells.file or "here").absolute().parent
        texts = np.where(cells.gaps, "", cells.texts())
        paths = [text and str(folder / text.replace("\\", "/")) for text in texts]
        missing = np.array([bool(path) and not is_file(path) for path in paths])
        cells.refuse(missing, f"is not a file. Paths start from {folder}")
        return np.array(paths, object)

    def features(self, values: np.ndarray) -> np.ndarray:
        return read_images(values.tolist(), self.shape, self.shades, self.reduces_jpeg)

    def identity(self, values: np.ndarray) -> np.ndarray:
        sums = {path: zlib.crc32(Path(path).read_bytes()) for path in set(values) if path}
        return np.array([sums.get(path, 0) for path in values])
