"""Data that has been read, but neither split nor learned from."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nasdsl.data.portable.examples import Examples, blocks
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.data.split import Array, Rows
from nasdsl.errors import DataError

IN_MEMORY_BYTES = 2**25


@dataclass(frozen=True)
class Learned:
    preprocessor: Preprocessor
    notes: Sequence[str] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each column that the model does not read was left out."""


@dataclass(frozen=True)
class Reading:
    examples: Examples
    preprocessor: Preprocessor
    """As far as it is known before the split: the task, the labels and each column's kind."""
    learn: Callable[[Rows], Learned]
    """Completes the preprocessor from these training rows alone."""
    encode: Callable[[Preprocessor], dict[str, Array]]
    """The inputs of every example, by name."""
    fingerprint: str
    notes: Sequence[str] = ()
    later_passes: Rows | None = None
    source_digest: str | None = None
    """Of the data behind a random pipeline, which `fingerprint` does not cover."""
    get_comparable: Callable[[], Array | None] = lambda: None
    """The values that show overlapping windows and near-duplicates."""


def digest(*contents: object) -> str:
    hasher = hashlib.sha256()
    for content in contents:
        if isinstance(content, np.ndarray):
            hasher.update(repr((content.shape, content.dtype.str)).encode())
            for rows in blocks(len(content), math.prod(content.shape[1:])):
                hasher.update(np.ascontiguousarray(content[rows]).data)
        else:
            hasher.update(repr(content).encode())
    return hasher.hexdigest()


def require_room(size: int, scratch: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(scratch).free):
        raise DataError(
            f"the prepared data needs {size / 1e9:.1f} GB in {scratch}, which has "
            f"{free / 1e9:.1f} GB free. Make room, or lower `size` for images or `vocab` for text."
        )


def gather(pieces: Iterable[Array], count: int, scratch: Path) -> Array:
    """Join `count` rows: in memory if they are few, else in a file that processes can share."""
    pieces = iter(pieces)
    first = next(pieces)
    size = count * first[0].nbytes
    if size <= IN_MEMORY_BYTES:
        return np.concatenate([first, *pieces])
    require_room(size, scratch)
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (count, *first.shape[1:])}
    with tempfile.NamedTemporaryFile(suffix=".npy", dir=scratch, delete=False) as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(first.tobytes())
        for piece in pieces:
            file.write(piece.tobytes())
    mapped: Array = np.load(file.name, mmap_mode="r")
    return mapped
