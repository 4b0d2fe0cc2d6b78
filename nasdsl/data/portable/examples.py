"""What all forms of data have in common: examples to learn from, and new rows to answer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nasdsl.data.portable.targets import Reconstruction, Target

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
    offsets: np.ndarray | None = None  # Windows share readings if these differ by less than 1.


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
    link: Callable[[Examples, np.ndarray], Examples] | None = None  # Marks related examples.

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
    def get_comparable(self, raw: Any) -> np.ndarray | None:
        """The array that `link` compares the examples by, if there is one."""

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


def is_path(source: object) -> bool:
    return isinstance(source, str | Path)
