"""Arrays from NumPy files, IDX files and built-in sets."""

import gzip
import importlib.util
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nasdsl.data.portable.copies import find_copies, row_hashes
from nasdsl.data.portable.examples import PARTS, Data, Examples, NewRows, is_path, part_numbers
from nasdsl.data.portable.inputs import MAIN, as_fed, by_name, count_rows
from nasdsl.data.portable.targets import Reconstruction
from nasdsl.data.portable.wording import listed
from nasdsl.errors import DataError


class Pair(NamedTuple):
    x: Any  # An array, or a dictionary of them.
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None


Arrays = dict[str, np.ndarray]
Pairs = dict[str, Pair]
Join = Callable[[list[np.ndarray]], np.ndarray]
Reader = Callable[[str], Arrays | None]
ARRAY_WORDS = {
    "x": "x|images?|features|inputs?|data",
    "y": "y|labels?|targets?",
    "groups": "groups",
}
PART_WORDS = {
    "train": "train|training",
    "val": "val|valid|validation|dev",
    "test": "test|testing|holdout|heldout|eval",
}
WIDEST_RECORD = 256  # Longer rows are taken for flattened images.
IDX_NAMES = {
    "x_train": "*train?images*idx*",
    "y_train": "*train?labels*idx*",
    "x_test": "*t[1e][0s][kt]?images*idx*",  # t10k or test
    "y_test": "*t[1e][0s][kt]?labels*idx*",
}


def read_numpy(source: str) -> Arrays | None:
    if source.lower().endswith(".npy"):
        return {"x_train": np.load(source, mmap_mode="r", allow_pickle=False)}
    if not source.lower().endswith(".npz"):
        return None
    arrays: Arrays = {}
    with np.load(source, allow_pickle=False) as file:
        for name in file:
            role = array_role(name)
            if role in arrays:
                raise ValueError(f"{name} and another array could both be {role}: keep one")
            arrays[role or name] = file[name] if role else np.empty(0)
    return arrays


def array_role(name: str) -> str | None:
    """`x_val` for `X_dev` or `valid_images`."""
    for array, arrays in ARRAY_WORDS.items():
        for part, parts in PART_WORDS.items():
            pattern = f"({arrays})[_ -]?({parts})|({parts})[_ -]?({arrays})"
            if re.fullmatch(pattern + f"|{arrays}" * (part == "train"), name.lower()):
                return f"{array}_{part}"
    return None


def idx_files(folder: Path) -> dict[str, Path]:
    found = {name: sorted(folder.glob(pattern)) for name, pattern in IDX_NAMES.items()}
    return {name: path for name, paths in found.items() for path in paths if path.is_file()}


def read_idx(source: str) -> Arrays | None:
    path = Path(source)
    files = {"x_train": path} if "ubyte" in path.name and path.is_file() else idx_files(path)
    return {name: idx_array(file) for name, file in files.items()} or None


def idx_array(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if len(content) < 8 or content[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if values.size != math.prod(shape):
        raise ValueError(f"{path.name} has {values.size:,} of its {math.prod(shape):,} values")
    return values.reshape(shape)


def read_digits(source: str) -> Arrays | None:
    if source != "digits":
        return None
    # Reading scikit-learn's file is much quicker than importing scikit-learn.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataError("the digits come with scikit-learn: pip install scikit-learn")
    file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    rows = np.loadtxt(file, delimiter=",", dtype=np.uint8)
    return {"x_train": rows[:, :-1].reshape(-1, 8, 8, 1), "y_train": rows[:, -1]}


def read_keras_set(source: str) -> Arrays | None:
    if source not in ("mnist", "fashion_mnist", "cifar10", "cifar100"):
        return None
    datasets = importlib.import_module("keras").datasets
    try:
        (x_train, y_train), (x_test, y_test) = getattr(datasets, source).load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        raise DataError(
            f"the download failed: {error}\n"
            "Give the path of a copy (a folder of IDX files, or a .npz), as in `--data PATH`."
        ) from error
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


def read_arrays(source: str | Path, readers: Sequence[Reader]) -> Arrays:
    """`x_train`, `y_train`, `x_test` and so on, from the first reader that knows the source."""
    try:
        for read in readers:
            if (arrays := read(str(source))) is not None:
                return arrays
        reason = "it holds no arrays in a form that this model reads, such as a .npz file"
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error)
        if "pickle" in reason:
            reason = (
                "it is damaged or holds Python objects, which are never unpickled. "
                "Sequences of unequal length must be padded to one"
            )
    raise DataError(f"cannot read {source}: {reason}")


def target_columns(y: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A dictionary of targets, a column each, by sorted key. One-hot classes become numbers."""
    columns = {}
    for name, given in sorted(y.items(), key=lambda item: str(item[0])):
        values = np.asarray(given).reshape(len(given), -1)
        if values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
            values = values.argmax(axis=1)[:, None]
        for place, column in enumerate(values.T):
            columns[f"{name}_{place}" if values.shape[1] > 1 else str(name)] = column
    if len(set(map(len, columns.values()))) > 1:
        raise DataError(f"the targets {listed(list(y))} differ in length")
    return columns


def paired(x: Any, y: Any, weights: Any = None, groups: Any = None) -> Pair:
    """Without a `y`, as for an autoencoder, there are zeros."""
    x = as_fed({name: np.asarray(each) for name, each in by_name(x).items()})
    has_y = y is not None
    if isinstance(y, Mapping):
        y = np.column_stack([column.astype(object) for column in target_columns(y).values()])
    for name, each in by_name(x).items():
        y = np.zeros(each.shape[:1]) if y is None else np.asarray(y)
        name = "x" if name == MAIN else f"x[{name!r}]"
        if each.ndim == 0 or y.ndim == 0 or len(each) != len(y):
            other = "y" if has_y else "another input"
            raise DataError(
                f"{name} has shape {each.shape} and {other} {y.shape}: "
                "each needs one row an example"
            )
    if len(y) == 0:
        raise DataError("x has no examples")
    if weights is not None:
        weights = np.asarray(weights, float).ravel()
        if len(weights) != len(y) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise DataError(f"the weights must be {len(y):,} numbers from 0 up, one an example")
    return Pair(x, y, weights, None if groups is None else check_groups(groups, len(y)))


def check_groups(groups: Any, count: int) -> np.ndarray:
    """The group labels as text. Each of the `count` examples must have one."""
    labels = np.asarray(groups)
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(f"`groups` has shape {labels.shape}, but there are {count:,} examples")
    labels = labels.ravel().astype(str)
    if (is_missing := np.isin(labels, ("", "nan", "None", "<NA>"))).any():
        raise DataError(f"`groups` has a missing value at index {is_missing.argmax()}")
    return labels


def join_groups(pairs: Pairs) -> np.ndarray | None:
    """Group indices over all the parts. In a part without `groups`, each example is a group."""
    if all(pair.groups is None for pair in pairs.values()):
        return None
    labels = [
        [f"{part}\n{row}" for row in range(len(pair.y))] if pair.groups is None else pair.groups
        for part, pair in pairs.items()
    ]
    return np.unique(np.concatenate(labels), return_inverse=True)[1]


def labelled(arrays: Arrays, part: str, needs_y: bool) -> Pair:
    x, y = arrays.get(f"x_{part}"), arrays.get(f"y_{part}")
    if x is None or (y is None and needs_y):
        names = "x and y, or x_train and y_train" if part == "train" else f"x_{part} and y_{part}"
        raise DataError(f"expected the arrays {names}; found {', '.join(arrays) or 'neither'}")
    if x.shape[:1] == (0,):
        raise DataError(f"x_{part} has no examples")
    return paired(x, y if needs_y else None, groups=arrays.get(f"groups_{part}"))


def read_pairs(
    source: Any, held_out: Mapping[str, Any], readers: Sequence[Reader], needs_y: bool = True
) -> tuple[Pairs, list[str]]:
    """Each part, from a path, `(x, y)` or `(x, y, weights)`, and what was left out."""

    keys = set()

    def given(arrays: Any) -> Pair:
        x, *others = arrays if isinstance(arrays, tuple | list) else (arrays,)
        if needs_y and not others:
            raise DataError("the data is arrays, so each set is (x, y)")
        keys.add(frozenset(by_name(others[0])) if needs_y else None)
        if len(keys) > 1:
            raise DataError("the training and held-out targets have different names")
        return paired(x, others[0] if needs_y else None, *others[1:])

    arrays = read_arrays(source, readers) if is_path(source) else {}
    parts = [part for part in PARTS if part == "train" or f"{'xy'[needs_y]}_{part}" in arrays]
    pairs = {
        part: labelled(arrays, part, needs_y) if is_path(source) else given(source)
        for part in parts
        if part not in held_out
    }
    used = {f"{array}_{part}" for array in ARRAY_WORDS for part in pairs}
    unused = [name for name in arrays if name not in used]
    for part, place in held_out.items():
        if is_path(place):
            other = read_arrays(place, readers)
            pairs[part] = labelled(other, part if f"x_{part}" in other else "train", needs_y)
        else:
            pairs[part] = given(place)
    if len({pair.y[0].size if pair.y.ndim > 1 else 1 for pair in pairs.values()}) > 1:
        raise DataError("the training and held-out targets have different numbers of columns")
    note = f"Left out, as not the `x` and `y` of a set in use: the arrays {listed(unused)}."
    return pairs, [note] if unused else []


def in_memory(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def example_hashes(x: Any) -> np.ndarray:
    hashes = np.zeros(count_rows(x), np.uint64)
    for each in by_name(x).values():
        hashes = hashes * np.uint64(31) + row_hashes(each)
    return hashes


def fits(found: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether examples have this shape, apart from being flat or lacking axes of length 1."""
    same = [n for n in found if n != 1] == [n for n in shape if n != 1]
    return same or (1 in (len(found), len(shape)) and math.prod(found) == math.prod(shape))


@dataclass(frozen=True, kw_only=True)
class ArrayData(Data):
    readers: Sequence[Reader]
    has_groups: bool = False

    def read(self, source: Any, held_out: Mapping[str, str]) -> Examples:
        needs_y = not isinstance(self.target, Reconstruction)
        return self.examples(*read_pairs(source, held_out, self.readers, needs_y))

    def examples(self, pairs: Pairs, left_out: Sequence[str], join: Join = in_memory) -> Examples:
        pieces = [by_name(self.checked(pair.x)) for pair in pairs.values()]
        x = as_fed({name: join([piece[name] for piece in pieces]) for name in pieces[0]})
        y = self.target.encode(join([self.target.rows(pair.y) for pair in pairs.values()]))
        parts = part_numbers({part: len(pair.y) for part, pair in pairs.items()})
        weights = None
        if any(pair.weights is not None for pair in pairs.values()):
            weights = join([np.ones(len(y)) if w is None else w for _, y, w, _ in pairs.values()])
        arrays = list(by_name(x).values())
        is_record = all(each.ndim == 2 and each.shape[1] < WIDEST_RECORD for each in arrays)
        columns = (column for each in arrays for column in each.T) if is_record else None
        copies = find_copies(example_hashes(x), y, parts, columns)
        groups = join_groups(pairs) if self.has_groups else None
        if self.has_groups and groups is None:
            raise DataError(
                "the search had `groups`, which keep related examples together: add them"
            )
        return Examples(x, y, parts, copies, groups, weights=weights, left_out=left_out)

    def get_comparable(self, raw: Any) -> np.ndarray | None:
        """Of several inputs, the largest."""
        return np.asarray(max(by_name(raw).values(), key=np.size))

    def rows_to_answer(self, source: Any) -> NewRows:
        """An array, or a file of arrays: its test set where it has one, else all of it."""
        if is_path(source):
            arrays = read_arrays(source, self.readers)
            if not {"x_test", "x_train"} & set(arrays):
                raise DataError(f"found no examples in {source}: expected an array named x")
            source = arrays.get("x_test", arrays.get("x_train"))
        x = np.asarray(source)
        if x.ndim == 0 or x.size == 0:
            raise DataError("there are no examples to answer: pass an array, a row an example")
        return NewRows(self.checked(x), np.arange(len(x)), np.arange(len(x)), len(x))

    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        return np.asarray(raw[examples])

    def checked(self, x: Any) -> Any:
        """In the model's shape, as bytes or float32."""
        x = self.shaped(x)
        return x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)

    def shaped(self, x: np.ndarray) -> np.ndarray:
        if isinstance(x, dict):
            raise DataError(
                f"x is a dictionary of {listed(list(x))}, but the model takes one array"
            )
        if x.dtype.kind not in "biuf":
            raise DataError(f"x must hold numbers, but its type is {x.dtype}")
        if not fits(x.shape[1:], self.shape):
            wanted = ", ".join(map(str, ("examples", *self.shape)))
            raise DataError(f"x has shape {x.shape}, but the model takes ({wanted})")
        # The extremes are NaN or infinite if any value is, and finding them copies nothing.
        if x.dtype.kind == "f" and not np.isfinite([x.min(), x.max()]).all():
            row = np.argwhere(~np.isfinite(x))[0, 0]
            raise DataError(f"x[{row}] holds NaN or infinity: fill the gaps, or train on a table")
        return x.reshape(len(x), *self.shape)


@dataclass(frozen=True, kw_only=True)
class TokenData(ArrayData):
    vocab: int

    def checked(self, x: np.ndarray) -> np.ndarray:
        x = self.shaped(x)
        if (wrong := (x < 0) | (x >= self.vocab) | (x % 1 != 0)).any():
            raise DataError(
                f"x holds {x[wrong][0]}, but token ids are whole, from 0 to {self.vocab - 1}"
            )
        return x.astype(np.int32, copy=False)


@dataclass(frozen=True, kw_only=True)
class NamedArrays(ArrayData):
    """A dictionary of arrays."""

    shapes: Mapping[str, tuple[int, ...]]
    vocabs: Mapping[str, int]  # Of those that are token ids.

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def rows_to_answer(self, source: Any) -> NewRows:
        x = self.checked(paired(source, None).x, self.fed)
        every = np.arange(count_rows(x))
        return NewRows(x, every, every, len(every))

    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        return as_fed({name: by_name(raw)[name][examples] for name in self.fed or self.shapes})

    def checked(self, x: Any, names: Sequence[str] = ()) -> Any:
        x, checked = by_name(x), {}
        for name in names or self.shapes:
            if name not in x:
                raise DataError(f"the model reads {name!r}, but x has only {listed(list(x))}")
            own: Any = {"shape": self.shapes[name], "target": self.target, "readers": ()}
            vocab = self.vocabs.get(name)
            try:
                checked[name] = (
                    TokenData(**own, vocab=vocab) if vocab else ArrayData(**own)
                ).checked(x[name])
            except DataError as error:
                raise DataError(f"in the input {name!r}, {error}") from None
        return checked
