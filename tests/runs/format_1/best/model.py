"""Trial 2 of parcels.nas

    python model.py train [DATA]    train from scratch
    python model.py predict DATA    answer with the model.keras beside this file, as CSV

Runs on any Keras backend.
"""

import argparse
import csv
import difflib
import io
import itertools
import re
import sys
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers

MODEL = Path(__file__).with_name("model.keras")
DATA = None
SEED = 0
EPOCHS = 4
BATCH_SIZE = 8
LABELS = ("no", "yes")
TARGETS = ("late",)
DECIMAL_MARKS: dict[str, str] = {}


def build_model() -> keras.Model:
    inputs = keras.Input(shape=(8,))
    # dense
    x = layers.Dense(8, activation="relu")(inputs)
    # output
    outputs = layers.Dense(1, activation="sigmoid")(x)
    return keras.Model(inputs, outputs)


def prepare(table: pd.DataFrame) -> np.ndarray:
    """A row of inputs for each row of the table."""
    features = [
        number_features(
            column(table, "weight"), center=10.196296, spread=1.588496, fill=10.3, mark_gaps=True
        ),
        category_features(column(table, "kind"), values=("box", "sack", "tube")),
        date_features(column(table, "sent"), span=(19744.0, 20074.0), cycles=("week",)),
    ]
    return np.hstack(features, dtype=np.float32)


def load_examples(source: str | Path) -> tuple[np.ndarray, np.ndarray, Callable]:
    """Inputs, targets, and the way to hold some of them out."""
    table = read_table(source, TARGETS, DECIMAL_MARKS)
    table = table[has_targets(table, TARGETS)]
    y = binary_flags(target_values(table, TARGETS), LABELS)
    return prepare(table), y, partial(hold_out_evenly, y=y, seed=SEED)


def train(source: str | Path) -> keras.Model:
    """A new model, with the weights of its best epoch."""
    x, y, hold_out = load_examples(source)
    rows, held, _ = divide(np.arange(len(y)), hold_out)
    x, y, x_val, y_val = x[rows], y[rows], x[held], y[held]

    keras.utils.set_random_seed(SEED)
    model = build_model()
    model.compile(
        optimizer=keras.optimizers.Adam(learning_rate=0.03),
        loss=keras.losses.BinaryCrossentropy(),
        metrics=[keras.metrics.BinaryAccuracy(name="accuracy")],
    )
    model.fit(
        x,
        y,
        batch_size=BATCH_SIZE,
        epochs=EPOCHS,
        validation_data=(x_val, y_val),
        callbacks=[
            keras.callbacks.EarlyStopping(
                monitor="val_accuracy", mode="max", patience=4, restore_best_weights=True
            )
        ],
        verbose=2,
    )
    return model


def predict(source: str | Path | pd.DataFrame, model: keras.Model) -> dict[str, Any]:
    """Columns of answers, with a row for each row of the table."""
    return answers(
        model.predict(prepare(rows_to_answer(source, DECIMAL_MARKS)), batch_size=256, verbose=0)
    )


def answers(outputs: np.ndarray) -> dict[str, Any]:
    return class_answers(outputs, "late", LABELS)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", nargs="?", default="train", choices=["train", "predict"])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--model", type=Path, help="the .keras file to write or to read")
    options = parser.parse_args()
    source = options.data or (DATA if options.command == "train" else None)
    if source is None:
        parser.error(f"which data? Write: {options.command} DATA")
    try:
        if options.command == "train":
            path = options.model or (MODEL.with_stem("retrained") if MODEL.exists() else MODEL)
            if path.suffix != ".keras":
                parser.error("the name of a model file ends in .keras")
            train(source).save(path)
            print(f"Saved {path}")
        elif (path := options.model or MODEL).exists():
            model = keras.saving.load_model(path, compile=False)
            sys.stdout.buffer.write(answers_csv(predict(source, model)).encode())
        else:
            parser.error(f"there is no {path}: train first")
    except DataError as error:
        parser.exit(2, f"error: {error}\n")


# Reading data and writing answers


class DataError(ValueError):
    """Data that cannot be read. The message says why."""


class EmptyRowsWarning(UserWarning):
    """The answers would not line up if they were pasted beside the file's rows."""


def read_table(
    source: str | Path | pd.DataFrame,
    targets: Sequence[str] = (),
    decimal_marks: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """A table with its numbers as numbers. A text file's rows are indexed by their number in it.

    `decimal_marks` are those of training: the table's under "", and any column's that differed.
    """
    usual = {name_key(name): mark for name, mark in (decimal_marks or {}).items()}
    empty_rows = ""
    if isinstance(source, pd.DataFrame):
        table, decimal = source, frame_mark(source, usual.get(""))
    else:
        path = Path(source)
        try:
            if is_parquet(path):
                table = pd.read_parquet(path)
                decimal = frame_mark(table, usual.get(""))
            else:
                table, decimal = read_csv(path, targets, usual.get(""))
                empty_rows = table.attrs.pop("empty_rows")
        except UnicodeDecodeError:
            raise DataError(
                f'{path} is not in the UTF-8 encoding: save it as "CSV UTF-8"'
            ) from None
        except (OSError, ValueError, csv.Error, pd.errors.ParserWarning) as error:
            raise DataError(f"cannot read {path}: {str(error).strip()}") from None
    keys = [name_key(name) for name in targets]
    columns, marks = [], {"": decimal} if decimal else {}
    for name, cells in table.items():
        key = name_key(name)
        values, mark = with_numbers(cells, (key and usual.get(key)) or decimal or ".", key in keys)
        columns.append(values)
        if mark and mark != (decimal or "."):
            marks[str(name)] = mark
    names = [str(name).strip() for name in table.columns]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{count} columns are named {name!r}: give each its own name")
    if not columns or len(table) == 0:
        raise DataError("the table has no rows")
    result = pd.concat(columns, axis=1, keys=names)
    result.attrs = {"decimal_marks": marks, "empty_rows": empty_rows}
    return result


def rows_to_answer(
    source: str | Path | pd.DataFrame, decimal_marks: Mapping[str, str]
) -> pd.DataFrame:
    """As `read_table`, with a warning if empty rows were skipped above the last row."""
    table = read_table(source, (), decimal_marks)
    if empty := table.attrs["empty_rows"]:
        message = (
            f"Empty rows in {source} get no answer ({empty}), so the answers below them do not "
            "line up with the file. Delete those rows, or write ? in one to have it answered."
        )
        warnings.warn(message, EmptyRowsWarning, stacklevel=2)
    return table


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def frame_mark(table: pd.DataFrame, usual: str | None) -> str | None:
    cells = table.head(500).select_dtypes(exclude="number").to_numpy(object).flat
    return decimal_mark([cell for cell in cells if isinstance(cell, str)], ",", usual)


def csv_layout(path: Path) -> tuple[dict[str, Any], list[str], list[list[str]]]:
    """How pandas is to read the table under any title rows, its columns, and its first rows."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        beginning = "".join(itertools.islice(file, 500))
    separator, rows = max(
        ((mark, csv_rows(beginning, mark)) for mark in ",;\t|"), key=lambda way: regularity(way[1])
    )
    header = header_row(rows)
    names = [name or f"column {place + 1}" for place, name in enumerate(rows[header])]
    body = [row for row in rows[header + 1 :] if len(row) >= len(names)]
    options = {
        "sep": separator,
        "encoding": "utf-8-sig",
        "skiprows": header,
        "index_col": False,
        "keep_default_na": False,
        "na_values": [""],
        "skipinitialspace": True,
        "skip_blank_lines": False,
    }
    return options, names, body


def read_csv(
    path: Path, targets: Sequence[str], usual: str | None
) -> tuple[pd.DataFrame, str | None]:
    """The table without its empty rows, and its decimal mark."""
    options, names, body = csv_layout(path)
    decimal = decimal_mark([cell for row in body for cell in row], options["sep"], usual)
    padded_labels = {  # A label such as 007 keeps its zeros.
        place: "str"
        for place, name in enumerate(names)
        if name_key(name) in map(name_key, targets)
        and any(re.fullmatch(r"0\d+", row[place]) for row in body)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It would drop surplus cells.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        table = pd.read_csv(path, decimal=decimal or ".", dtype=padded_labels, **options)
    numbers = table.index + options["skiprows"] + 2
    table.columns, table.index = names, numbers
    table = table.dropna(how="all").infer_objects()
    if names[-1] == f"column {len(names)}" and table.iloc[:, -1].isna().all():
        table = table.iloc[:, :-1]  # Each line ends with a separator.
    empty = numbers[numbers < table.index.max()].difference(table.index)
    table.attrs["empty_rows"] = ", ".join(map(str, empty[:10])) + ", ..." * (len(empty) > 10)
    if len(table) > 2 and table.iloc[:, 0].dtype.kind == "O":
        is_total = table.iloc[:, 0].astype("str").str.fullmatch(r"(?i)(grand )?(totals?|sum):? *")
        if is_total.iloc[-1] and is_total.sum() == 1:
            raise DataError(f"row {table.index[-1]} holds totals, not an example: remove it")
    return table, decimal


def csv_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the usual number of cells, and that number."""
    widths = Counter(len(row) for row in rows if any(row))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return (count, width) if width > 1 else (0, 0)


def header_row(rows: list[list[str]]) -> int:
    """The first row that is about as full as the table is wide."""
    filled = [sum(map(bool, row)) for row in rows]
    width = min(max(filled, default=0), max(regularity(rows)[1], 1))
    for number, row in enumerate(rows):
        unnamed_index = len(row) == width > 1 and not row[0]
        if filled[number] and filled[number] + unnamed_index > width * 2 / 3:
            return number
    raise DataError("it is empty")


def name_key(name: object) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """The column with this name, apart from case, spaces and underscores."""
    if name in table.columns:
        return table[name]
    found = [other for other in table.columns if name_key(other) == name_key(name)]
    if len(found) == 1:
        return table[found[0]]
    close = found or difflib.get_close_matches(name, list(table.columns), n=1)
    hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    names = ", ".join(map(repr, table.columns[:30]))
    raise DataError(f"the table has no column {name!r}. {hint}Its columns are {names}.")


GAPS = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")
NO_VALUE = (*GAPS, "none", "missing", ".", "-", "--", "\u2013", "\u2014")
ORNAMENTS = "[\\s\u00a0\u202f'\u2019$\u20ac\u00a3\u00a5%()]"
DAY_AND_MONTH = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)\b"
MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE = (
    r"(?i)(?:\d{4}[./-]\d\d?[./-]\d\d?|\d{4}-[01]\d$|\d\d?[./-] ?\d\d?[./-] ?\d\d(?:\d\d)?"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[a-z.]*[ -])?{MONTH_NAME}[ .-]+(?:\d\d?[a-z,]* )?\d\d(?:\d\d)?)"
    r"(?:$|[t ,]+\d\d?:)"
)


def decimal_mark(cells: list[str], separator: str, usual: str | None = None) -> str | None:
    """Whether one and a half has a point or a comma: as these cells show, else the `usual` one."""
    votes, unclear = {".": 0, ",": 0}, []
    for cell in cells:
        digits = re.sub(ORNAMENTS, "", cell).strip("+-\u2212")
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
            unclear.append(digits)
        elif marks := [mark for mark in votes if re.fullmatch(number_pattern(mark), digits)]:
            votes[marks[0]] += len(marks) == 1
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    for digits in unclear:
        if usual is None:
            in_doubt = separator == ";" or (separator != "," and "," in digits)
        else:  # The separator may show that the file was saved for another country.
            in_doubt = usual not in digits and separator == {".": ";", ",": ","}[usual]
        if in_doubt:
            raise DataError(
                f"{digits} may have decimals or thousands, and no other number tells which. "
                f"Write it as {digits}0 or as {re.sub('[.,]', '', digits)}."
            )
    return usual


def number_pattern(decimal: str) -> str:
    thousands = "," if decimal == "." else r"\."
    whole = rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d{{1,15}})"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,2}})?"


def with_numbers(cells: pd.Series, decimal: str, is_target: bool) -> tuple[pd.Series, str | None]:
    """Turn cells such as `$1,200.50`, `(3)` and `12%` into numbers, and leave the others.

    Also gives the decimal mark by which they were read.
    """
    if cells.dtype.kind in "biufM":
        return cells, None
    text = cells.astype("str").str.strip()
    digits = text.str.replace(ORNAMENTS, "", regex=True).str.replace("\u2212", "-")
    digits = digits.mask(digits.str.endswith("-"), "-" + digits.str.removesuffix("-"))
    matches = {mark: digits.str.fullmatch(number_pattern(mark)) for mark in (decimal, ".", ",")}
    # A column pasted in from elsewhere may not share the file's decimal mark.
    decimal, is_number = max(matches.items(), key=lambda item: item[1].sum())
    are_labels = is_target and (is_number.mean() < 0.5 or text.str.fullmatch(r"0\d+").any())
    if are_labels or not is_number.any():
        return text, None
    digits = digits.where(is_number).str.replace("," if decimal == "." else ".", "")
    values = digits.str.replace(decimal, ".").astype(float)
    values = values.mask(text.str.endswith("%"), values / 100)
    values = values.mask(text.str.fullmatch(r"\(.*\)"), -values)
    if cells.dtype != "str":  # A mixed column's true numbers have no spelling to undo.
        values = values.mask(cells.map(type).isin([float, int]), pd.to_numeric(text, "coerce"))
        is_number = values.notna()
    if (is_number | is_blank(text)).all():
        return values, decimal
    return values.astype(object).where(is_number, text), decimal


def is_blank(cells: pd.Series) -> pd.Series:
    """Where a column of numbers or dates has no value."""
    if cells.dtype.kind in "biufM":
        return cells.isna()
    return cells.isna() | cells.astype("str").str.lower().isin(NO_VALUE)


def refuse(cells: pd.Series, wrong: np.ndarray, expected: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise DataError(
            f"row {cells.index[row]} of the column {cells.name!r} holds "
            f"{str(cells.iloc[row])[:60]!r}, which is not {expected}"
        )


def numbers(cells: pd.Series) -> np.ndarray:
    """Floats, with NaN for gaps."""
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    refuse(cells, ~np.isfinite(values) & ~is_blank(cells).to_numpy(), "a number")
    return np.asarray(values)


def categories(cells: pd.Series) -> pd.Categorical:
    """Each cell in one spelling, with "" for gaps."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    keys = ["" if pd.isna(value) else category_key(value) for value in distinct.tolist()]
    return pd.Categorical(["" if key in GAPS else key for key in keys])[codes]


def day_comes_first(cells: pd.Series) -> bool | None:
    """Whether 01/02/2024 is in February, going by the other dates; None if they do not tell."""
    text = pd.Series(cells.unique(), dtype="str")
    text = text[text.str.match(DAY_AND_MONTH)]
    late_day_first = text.str.match(r"(?:1[3-9]|[23]\d)").any()
    late_day_second = text.str.match(r"\d+\D+(?:1[3-9]|[23]\d)").any()
    if late_day_first and late_day_second:
        raise DataError(f"the column {cells.name!r} mixes day-first and month-first dates")
    if late_day_first or late_day_second:
        return bool(late_day_first)
    return True if text.str.match(r"\d+\.").any() else None


def dates(cells: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Moments in UTC, with NaT for gaps. `day_first` settles dates that could be read both ways."""
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True)
    text, order = cells.astype("str"), day_comes_first(cells)
    day_first = day_first if order is None else order
    if day_first is None:
        advice = "clearly day-first or month-first: write dates as 2024-01-31"
        refuse(cells, text.str.match(DAY_AND_MONTH).to_numpy(), advice)
    text = text.where(text.str.match(DATE))
    # ISO 8601 is parsed a hundred times quicker than the rest.
    iso = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    text = text.str.replace(r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", iso, regex=True)
    year_first = text.str.match(r"\d{4}")
    options = {"errors": "coerce", "utc": True}
    moments = pd.to_datetime(text.where(year_first), format="ISO8601", **options).dt.as_unit("us")
    for first, rest in ((False, year_first & moments.isna()), (bool(day_first), ~year_first)):
        others = pd.to_datetime(text[rest], format="mixed", dayfirst=first, **options)
        moments[rest] = others.dt.as_unit("us").array
    refuse(cells, (moments.isna() & ~is_blank(cells)).to_numpy(), "a date")
    return moments


def days(cells: pd.Series, day_first: bool | None = None) -> np.ndarray:
    """Dates as days since 1970, with NaN for gaps."""
    since = dates(cells, day_first) - pd.Timestamp(0, unit="s", tz="UTC")
    return np.asarray(since / pd.Timedelta(days=1), float)


CYCLE_DAYS = {"day": 1, "week": 7, "year": 365.2425}


def number_features(
    cells: pd.Series, center: float = 0, spread: float = 1, fill: float = 0, mark_gaps: bool = False
) -> np.ndarray:
    """The scaled number, with `fill` in gaps, and perhaps a second input that marks the gaps."""
    values = numbers(cells)
    gaps = np.isnan(values)
    scaled = (np.where(gaps, fill, values) - center) / spread
    return np.column_stack([scaled, gaps] if mark_gaps else [scaled])


def category_features(cells: pd.Series, values: Sequence[str]) -> np.ndarray:
    """An input for each known value; "" is a gap. A value never seen in training sets none."""
    places = categories(cells).set_categories(values).codes
    return np.asarray(places[:, None] == np.arange(len(values)))


def date_features(
    cells: pd.Series,
    span: Sequence[float] = (),
    cycles: Sequence[str] = (),
    mark_gaps: bool = False,
    day_first: bool | None = None,
) -> np.ndarray:
    """How far each date is through `span`, in days since 1970, and its place in each cycle."""
    moments = days(cells, day_first)
    features = [np.interp(moments, span, [-1, 1])] if span else []
    for cycle in cycles:
        angle = 2 * np.pi * moments / CYCLE_DAYS[cycle]
        features += [np.sin(angle), np.cos(angle)]
    if mark_gaps:
        features.append(np.isnan(moments))
    return np.column_stack([np.nan_to_num(feature) for feature in features])


def category_key(value: object) -> str:
    """One spelling for values that differ only in case, spaces or how a number is written."""
    text = unicodedata.normalize("NFKC", " ".join(str(value).split()))
    if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", text):
        return repr(float(text)).removesuffix(".0")
    return text.casefold() if len(text) > 1 else text  # "a" and "A" may be two classes.


def looked_up(values: np.ndarray, numbers: dict[str, int], expected: str) -> np.ndarray:
    comparable = values.astype(str) if values.dtype.kind in "OS" else values
    distinct, positions = np.unique(comparable, return_inverse=True)
    keys = [category_key(value) for value in distinct.tolist()]
    for key in keys:
        if key not in numbers:
            raise DataError(f"the target holds {key!r}, which is not {expected}")
    return np.array([numbers[key] for key in keys], np.int32)[positions].reshape(values.shape)


def class_numbers(values: np.ndarray, labels: Sequence[object]) -> np.ndarray:
    """Each example's place in `labels`, from one column of labels or from one-hot columns."""
    if values.shape[1] > 1:
        return np.asarray(values.argmax(axis=1), np.int32)
    numbers = {category_key(label): number for number, label in enumerate(labels)}
    return looked_up(values[:, 0], numbers, "one of the classes")


def binary_flags(values: np.ndarray, labels: Sequence[object]) -> np.ndarray:
    """1 for the second of two labels, 0 for the first."""
    return class_numbers(values, labels).astype(np.float32)[:, None]


def has_targets(table: pd.DataFrame, targets: Sequence[str]) -> np.ndarray:
    known = np.ones(len(table), bool)
    for name in targets:
        cells = column(table, name)
        known &= cells.notna().to_numpy() if cells.dtype.kind in "biuf" else categories(cells) != ""
    return known


def target_values(table: pd.DataFrame, targets: Sequence[str]) -> np.ndarray:
    return np.column_stack([column(table, name).to_numpy() for name in targets])


Parts = tuple[np.ndarray, np.ndarray]


def strata(y: np.ndarray) -> np.ndarray:
    """What to keep in proportion: the class, the rarest label, or a band of the target's values."""
    if y.ndim == 1:
        return y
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


def set_aside(
    rows: np.ndarray, amount: float, hold_out: Callable[[np.ndarray, int], Parts], total: int
) -> Parts:
    """Hold out a count of rows, or a share of `total`."""
    if not amount:
        return rows, rows[:0]
    count = int(amount) if amount >= 1 else max(1, round(amount * total))
    if count >= len(rows):
        raise DataError(f"holding out {count:,} of {len(rows):,} examples leaves none to train on")
    return hold_out(rows, count)


def divide(
    rows: np.ndarray,
    hold_out: Callable[[np.ndarray, int], Parts],
    validation: float | None = None,
    test: float = 0,
    limit: int | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that train, validate and test."""
    total = len(rows)
    rows, test_rows = set_aside(rows, test, hold_out, total)
    if validation is None:  # A tenth, rising to a fifth for small data.
        used = min(len(rows), limit or len(rows))
        validation = max(used // 10, min(used // 5, 400), 1)
    rows, validation_rows = set_aside(rows, validation, hold_out, total)
    if limit is not None and limit < len(rows):
        _, rows = hold_out(rows, limit)
    return rows[-(limit or 0) :], validation_rows, test_rows


def class_answers(outputs: np.ndarray, target: str, labels: Sequence[Any]) -> dict[str, Any]:
    """The likeliest label of each example, and the probability of every label."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    likeliest = [None if np.isnan(row[0]) else labels[row.argmax()] for row in outputs]
    return {target: with_gaps(likeliest)} | probabilities(outputs, labels)


def with_gaps(labels: list[Any]) -> Any:
    """In a form that pandas does not turn into floats for the sake of a None."""
    return np.array(labels, object) if None in labels else labels


def probabilities(outputs: np.ndarray, labels: Sequence[Any]) -> dict[str, Any]:
    return {f"probability_{label}": outputs[:, place] for place, label in enumerate(labels)}


def answers_csv(answers: Mapping[str, Any]) -> str:
    columns = (np.asarray(answers[name]) for name in answers)
    return csv_text([answers]) + csv_text(zip(*columns, strict=True))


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
    return "" if value is None or str(value) == "nan" else str(value)


@lru_cache(maxsize=4096)
def without_formulas(text: str) -> str:
    """After an apostrophe, a spreadsheet shows what it would otherwise run."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return text
    # A spreadsheet that parts cells at `;` or tabs ignores the quotes, and starts a cell there too.
    return re.sub(r'(?s)^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@].)', "'", text)


if __name__ == "__main__":
    main()
