"""Splits as files that all the workers on a machine map, so that the data is held once."""

import io
import pickle
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np

from nasdsl.data.split import Array, Split

PIECE_BYTES = 2**25
ALIGNMENT = 64


class ArrayFile(NamedTuple):
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def open(self) -> Array:
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape)


@dataclass(frozen=True)
class Shared:
    """Small enough to go with every job."""

    outline: bytes
    """The pickled splits, with a number in place of each array."""
    arrays: tuple[ArrayFile, ...]

    def open(self) -> list[Split]:
        splits: list[Split] = _Unpickler(self).load()
        return splits


def share(splits: Sequence[Split], folder: Path) -> Shared:
    """An array is written once however many splits have it, and not at all if it is a file."""
    outline, arrays = take_apart(splits)
    return Shared(outline, tuple(_file_behind(array) or _write(array, folder) for array in arrays))


def take_apart(splits: Sequence[Split]) -> tuple[bytes, list[Array]]:
    """An outline for `Shared`, and the arrays that it refers to."""
    outline = io.BytesIO()
    pickler = _Pickler(outline)
    pickler.dump(list(splits))
    return outline.getvalue(), pickler.arrays


def pieces(array: Array) -> Iterator[bytes]:
    """Its bytes, a few at a time, padded so that another array can follow."""
    rows = max(1, PIECE_BYTES // array[:1].nbytes)
    for start in range(0, len(array), rows):
        yield array[start : start + rows].tobytes()
    if padding := -array.nbytes % ALIGNMENT:
        yield bytes(padding)


def _write(array: Array, folder: Path) -> ArrayFile:
    path = folder / uuid.uuid4().hex
    with path.open("wb") as file:
        file.writelines(pieces(array))
    return ArrayFile(path, 0, array.dtype.str, array.shape)


def _file_behind(array: Array) -> ArrayFile | None:
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode == "c" or not array.flags.c_contiguous:
        return None
    if whole.filename is None or not Path(whole.filename).exists():
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return ArrayFile(Path(whole.filename), offset, array.dtype.str, array.shape)


@final
class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: list[Array] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, np.ndarray) or value.size == 0:
            return None
        if all(value is not array for array in self.arrays):
            self.arrays.append(value)
        return [id(array) for array in self.arrays].index(id(value))


@final
class _Unpickler(pickle.Unpickler):
    def __init__(self, shared: Shared) -> None:
        super().__init__(io.BytesIO(shared.outline))
        self._arrays = [file.open() for file in shared.arrays]

    def persistent_load(self, number: Any) -> Array:
        return self._arrays[int(number)]
