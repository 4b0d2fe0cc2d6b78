"""Categories, free text and identifiers, and which words stand for gaps."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from nasdsl.data.portable.cells import Cells, as_mask
from nasdsl.data.portable.columns import UNSPACED
from nasdsl.data.portable.dates import DATE, parse_clock
from nasdsl.data.portable.labels import GAP_WORDS, YES_OR_NO, distinct_keys, loose_key, tidy
from nasdsl.data.portable.numbers import parse_numbers
from nasdsl.data.portable.wording import spec_names
from nasdsl.data.preprocessor import ColumnSpec
from nasdsl.data.split import Array
from nasdsl.ir.data import DataSettings

FEW = 20
"""So few different values are categories, however few rows there are."""
MANY = 256
MOSTLY = 0.8
SAMPLE = 2_000
PROSE_WORDS = 4
RARE = 0.05
DOUBTFUL_GAPS = ("na", "n/a", "null")
IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|index)$|^(id[\W_]|row|key$|n[or]\.?$|#$|unnamed|column 1$))|[a-z]I[dD]$"
)
FILE_NAME = (
    r"(?i).*\.(?:avi|avif|bmp|csv|dcm|flac|gif|heic|jfif|jpe?g|json|mat|mov|mp[34]|nii|nii\.gz"
    r"|np[yz]|ogg|pdf|png|ppm|tiff?|txt|wav|webp)"
)
FOLDERS = r"(?:[A-Za-z]:)?[^\s:]*\pL{2}[^\s:]*[/\\][^\s:]*\d[^\s:]*"


def sample_of(cells: Cells) -> Cells:
    """Of the cells that are filled. It can rule a kind out, and never in."""
    filled = np.flatnonzero(~cells.gaps)
    return cells.take(filled[:: len(filled) // SAMPLE + 1])


def as_words(name: str) -> str:
    """The remedy for an input that looks like numbers or dates, and is not."""
    return f"`categorical={spec_names([name])}` or `ignore={spec_names([name])}`"


def is_code(cells: Cells) -> bool:
    """Whether whole numbers are written with leading zeros, as postcodes are."""
    if not cells.is_text:
        return False
    padded = cells.take(np.flatnonzero(as_mask(pc.starts_with(cells.values, "0"))))
    return bool(padded.matches(r"0\d{3,}").any())


def counts_rows(name: str, values: Array) -> bool:
    """Whether these numbers are a counter. In a sorted file, that would give the target away."""
    start = values[:SAMPLE]
    if len(np.unique(start)) < len(start) / 2 or (start % 1 > 0).any() or (values % 1 > 0).any():
        return False
    if np.isnan(values).mean() > RARE:
        return False
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) <= 0.9 * len(values) or len(values) < 3:
        return False
    if IDENTIFIER.search(name) or re.search(r"(?i)(^|[\W_])(idx|num|number|no|nr)$", name):
        return True
    if len(values) <= FEW or re.search(r"(?i)year|\byr|\bage\b", name):
        return False
    steps = np.diff(values)
    is_sorted = (steps > 0).all() or (steps < 0).all()
    is_dense = np.ptp(distinct) < (2 if is_sorted else 1.1) * len(distinct)
    return bool(is_dense or (steps == np.median(steps)).mean() > 0.9)


def are_paths(cells: Cells) -> bool:
    sample = sample_of(cells)
    are_many = len(sample.distinct[0]) > len(sample.values) / 2
    found = sample.matches(FILE_NAME) | (sample.matches(FOLDERS) & are_many)
    return bool(found.sum() > MOSTLY * len(sample.values))


def words_per_cell(cells: Cells) -> float:
    texts = sample_of(cells).texts().tolist()
    # Scripts that leave no spaces between words count a word for every few characters.
    pattern = rf"[\u3040-\u9fff]|{UNSPACED}{{1,4}}|\S+"
    return sum(len(re.findall(pattern, text)) for text in texts) / max(len(texts), 1)


def word_column(cells: Cells, *, alone: bool) -> ColumnSpec | None:
    """Categories or free text; None for an identifier, which a column `alone` never is."""
    distinct = len(cells.distinct[0])
    repeats = distinct <= FEW or distinct <= len(cells.values) / 2
    is_mostly_new = distinct > max(FEW, (len(cells.values) - cells.values.null_count) / 2)
    if not is_mostly_new and distinct <= (FEW if alone else MANY):
        return ColumnSpec(name=cells.name, kind="category")
    if words_per_cell(cells) >= PROSE_WORDS or (alone and not repeats):
        return ColumnSpec(name=cells.name, kind="text")
    return ColumnSpec(name=cells.name, kind="category") if repeats else None


def identifies_rows(cells: Cells) -> bool:
    """For a column that is not read, and so may hold anything."""
    cells = cells.take(np.arange(min(SAMPLE, len(cells.values))))
    found = [parse_numbers(cells, mark) for mark in ".,"]
    if numbers := [reading.values for reading in found if not reading.wrong.any()]:
        if not is_code(cells):
            return counts_rows(cells.name, numbers[0])
    elif cells.is_timestamps or cells.matches(DATE).any() or not np.isnan(parse_clock(cells)).all():
        return False
    return word_column(cells, alone=False) is None


def category_keys(counts: Mapping[str, int], settings: DataSettings) -> dict[str, str]:
    """For each spelling in a column, the category that it stands for; "" is a gap."""
    keys = dict(zip(counts, distinct_keys(list(counts)), strict=True))
    for word in [word for word in counts if loose_key(word) in GAP_WORDS]:
        is_beside_gaps = "" in counts and may_be_a_label(word, counts)
        is_value = is_beside_gaps or is_surely_a_label(word, counts, settings)
        keys[word] = tidy(word) if is_value else ""
    return keys


def is_surely_a_label(word: str, counts: Mapping[str, int], settings: DataSettings) -> bool:
    """`NA` among codes such as `EU` is North America, and `Nat` is a name."""
    if settings.gaps == ("",) or (settings.gaps and loose_key(word) in DOUBTFUL_GAPS):
        return True
    others = [other for other in counts if loose_key(other) not in GAP_WORDS]
    among_codes = all(map(str.isupper, others)) and any(len(other) == 2 for other in others)
    return word in ("Na", "Nan", "Nat") or (
        word == "NA" and among_codes and not _are_yes_or_no(others)
    )


def may_be_a_label(word: str, counts: Mapping[str, int]) -> bool:
    """Whether a word that often marks gaps is too common here to be taken for one."""
    others = [other for other in counts if loose_key(other) not in GAP_WORDS]
    is_common = counts[word] > RARE * sum(counts.values())
    return loose_key(word) in DOUBTFUL_GAPS and is_common and not _are_yes_or_no(others)


def are_yes_or_no(cells: Cells) -> bool:
    return _are_yes_or_no(
        [x for x in cells.distinct[0].to_pylist() if loose_key(x) not in GAP_WORDS]
    )


def _are_yes_or_no(spellings: Sequence[str]) -> bool:
    return all(loose_key(text) in YES_OR_NO for text in spellings)
