"""Each kind of column: how it is recognised, and what training rows teach about encoding it.

The encoding itself is in `portable/columns.py`, which exports copy.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from nasdsl.data.inference.dates import time_column, years_of
from nasdsl.data.inference.words import SAMPLE
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.columns import CYCLE_DAYS, words
from nasdsl.data.portable.durations import DURATION_UNIT
from nasdsl.data.portable.labels import tidy
from nasdsl.data.portable.wording import counted
from nasdsl.data.preprocessor import ColumnSpec, Option
from nasdsl.data.scaling import rounded
from nasdsl.data.split import Array
from nasdsl.ir.data import DataSettings

MAX_CATEGORIES = 256
"""Without `encode`, each takes an input of its own."""
MAX_FLAGS = 8
"""Under `encode`, a column with more categories is embedded."""
QUANTILES = 48
TAPER_ALONE, TAPER_BESIDE_PIECES = 5, 3
"""Standard deviations."""
DEFAULT_WORDS = 2_000
DEFAULT_TOKENS = 20_000
DEFAULT_LENGTH = 256
JOINERS = "\u200c\u200d"

Options = dict[str, Option]


class ColumnKind(NamedTuple):
    title: str
    learn: Callable[[ColumnSpec, Array, DataSettings], Options]
    """The fields of its class, from the training values. Empty where they tell nothing."""
    recognise: Callable[[Cells, DataSettings], ColumnSpec | None] | None = None
    """Asked, in the order of `KINDS`, about each column that is neither declared nor numbers."""


def recognised(cells: Cells, settings: DataSettings) -> ColumnSpec | None:
    found = (kind.recognise(cells, settings) for kind in KINDS.values() if kind.recognise)
    return next(filter(None, found), None)


def learn_column(column: ColumnSpec, values: Array, settings: DataSettings) -> ColumnSpec | None:
    options = KINDS[column.kind].learn(column, values, settings)
    return column.with_options(options) if options else None


def describe(column: ColumnSpec) -> str:
    """As in "category with 3 values"."""
    kind = KINDS[column.kind].title
    if isinstance(shape := column.options.get("shape"), tuple):
        return f"{kind}, stretched to {shape[0]}x{shape[1]}"
    if "ahead" in column.options:
        return f"{kind}, also for the rows ahead"
    if isinstance(codes := column.options.get("codes"), tuple):
        return f"number, and as category with {counted(len(codes), 'value')}"
    for option, noun in (("values", "value"), ("vocabulary", "word")):
        if isinstance(known := column.options.get(option), tuple):
            return f"{kind} with {counted(len(known), noun)}"
    if unit := column.options.get("unit"):
        kind = "duration in seconds" if unit == DURATION_UNIT else f"{kind} in {unit}"
    return f"{kind} with gaps" if column.options.get("mark_gaps") else kind


def spelling_counts(texts: Array) -> dict[str, int]:
    places, spellings = pd.factorize(texts)
    return dict(zip(spellings.tolist(), np.bincount(places).tolist(), strict=True))


def _number_options(column: ColumnSpec, values: Array, settings: DataSettings) -> Options:
    present = values[~np.isnan(values)]
    gaps = len(present) < len(values)
    if not len(present) or (np.ptp(present) == 0 and not gaps):
        return {}
    center, spread = present.mean(), present.std() if np.ptp(present) else 1.0
    options: Options = {"fill": rounded(float(np.median(present)), spread)}
    if settings.scale == "minmax":
        center, spread = present.min(), np.ptp(present) or 1.0
    if settings.scale != "none":
        options = {"center": rounded(center, spread), "spread": rounded(spread, spread), **options}
    options["extent"] = (float(present.min()), float(present.max()))
    # A forecast's own past may well climb beyond all that training saw.
    if settings.scale == "auto" and column.name not in settings.target:
        # Without pieces, nearly all of the training range stays linear, as it would in an array.
        usual = np.quantile(np.abs(present - center), 0.999, method="higher") / spread
        alone = max(TAPER_ALONE, math.ceil(usual))
        options["taper_from"] = TAPER_BESIDE_PIECES if settings.encodes else alone
    options |= _quantiles(present, settings)
    return options | {"mark_gaps": True} if gaps else options


def _category_options(column: ColumnSpec, keys: Array, settings: DataSettings) -> Options:
    counts = spelling_counts(keys)
    if len(counts) < 2:
        return {}
    if settings.encodes and len(counts) > MAX_FLAGS:
        # Values met once count as unknown, so that training meets unknown values too.
        repeated = tuple(sorted(key for key, count in counts.items() if count > 1))
        return {"values": repeated, "first_id": 0} if repeated else {}
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_CATEGORIES]
    return {"values": tuple(sorted(commonest))}


def _quantiles(present: Array, settings: DataSettings) -> Options:
    """For `encode`, unless two values are all that they hold."""
    if not settings.encodes:
        return {}
    knots = np.quantile(present, np.linspace(0, 1, QUANTILES + 1), method="nearest")
    if len(np.unique(knots)) < 3:
        return {}
    step = np.diff(np.unique(knots)).min()
    return {"quantiles": tuple(rounded(knot, 1e3 * step) for knot in knots)}


def _date_options(column: ColumnSpec, moments: Array, settings: DataSettings) -> Options:
    present = np.unique(moments[~np.isnan(moments)])
    if len(present) < 2:
        return {}
    span, step = np.ptp(present), np.diff(present).min()
    # A cycle is learnable if the dates go round it twice, and fall at several places in it.
    cycles = tuple(name for name, days in CYCLE_DAYS.items() if 2 * step <= days <= span / 2)
    options: Options = (
        {"span": (float(present[0]), float(present[-1]))} if not settings.window else {}
    )
    if not settings.window:
        options |= _quantiles(moments[~np.isnan(moments)], settings)
    if cycles:
        options["cycles"] = cycles
    if options and np.isnan(moments).any():
        options["mark_gaps"] = True
    if options and "last_year" not in column.options:
        options["last_year"] = int(years_of(present[[0, -1]]).mean()) + 50
    return options


def _clock_options(column: ColumnSpec, days: Array, settings: DataSettings) -> Options:
    if len(np.unique(days)) < 2:
        return {}
    return {"mark_gaps": bool(np.isnan(days).any())} | _quantiles(days[~np.isnan(days)], settings)


def _word_options(column: ColumnSpec, texts: Array, settings: DataSettings) -> Options:
    in_order = column.kind == "tokens"
    characters = set().union(*(tidy(text) for text in texts if not text.isascii()))
    marks = "".join(
        sorted(c for c in characters if unicodedata.category(c)[0] == "M" or c in JOINERS)
    )
    most = (settings.vocab or DEFAULT_TOKENS) - 2 if in_order else settings.vocab or DEFAULT_WORDS
    vocabulary = _commonest((words(text, marks) for text in texts), most)
    if not vocabulary:
        return {}
    options: Options = {"marks": marks} if marks else {}
    if in_order:
        filled = texts[texts != ""]
        lengths = [len(words(text, marks)) for text in filled[:: len(filled) // SAMPLE + 1]]
        usual = np.quantile(lengths, 0.95, method="higher")
        options["length"] = settings.length or int(np.clip(usual, 1, DEFAULT_LENGTH))
    return options | {"vocabulary": vocabulary}


def _commonest(texts: Iterable[list[str]], most: int) -> tuple[str, ...]:
    """Words found in one text only are left out, so that training meets unknown words too."""
    counts = Counter(word for text in texts for word in set(text))
    ranked = sorted((-count, word) for word, count in counts.items() if count > 1)
    return tuple(word for _, word in ranked[:most])


def _as_decided(column: ColumnSpec, values: Array, settings: DataSettings) -> Options:
    return column.options


KINDS = {
    "number": ColumnKind("number", _number_options),
    "date": ColumnKind("date", _date_options, time_column),
    "clock": ColumnKind("time of day", _clock_options),
    "category": ColumnKind("category", _category_options),
    "text": ColumnKind("text", _word_options),
    "tokens": ColumnKind("token ids", _word_options),
    "pieces": ColumnKind("text for a pretrained model", _as_decided),
    "picture": ColumnKind("pictures", _as_decided),
}
"""`time_column` finds clocks too. A column that none recognises is categories or text."""
