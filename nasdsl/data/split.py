"""Data as a worker trains on it. This module needs NumPy alone, so workers start quickly."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nasdsl.data.portable.examples import blocks
from nasdsl.data.portable.inputs import as_fed
from nasdsl.data.preprocessor import TargetScale
from nasdsl.ir.data import MAIN, Signature, Transform
from nasdsl.ir.graph import Call

Array = NDArray[Any]
Rows = NDArray[np.intp]

MAX_SAMPLED_PIXELS = 256
MAX_SAMPLED_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class Split:
    """Examples, and the rows of them that train, validate and test.

    Whatever was learned to prepare the examples was learned from the `train` rows alone.
    """

    signature: Signature
    x: Array
    """The main input. It may be memory-mapped, and shared with other splits."""
    y: Array
    """Class numbers, shape (n,), for a multi-class task; else float32 (n, outputs), unscaled.

    Maps have their axes after the first.
    """
    train: Rows
    validation: Rows
    test: Rows
    scaling: dict[str, Call] = field(default_factory=dict)
    """By input, the layer that scales it inside the model."""
    target_scales: dict[Transform, TargetScale] = field(default_factory=dict)
    window: int | None = None
    """When set, example `i` is `x[i : i + window]`, so that overlapping windows are held once."""
    weights: Array | None = None
    named: dict[str, Array] = field(default_factory=dict)
    """The other inputs, and what frozen models have made of any."""
    later_passes: Rows | None = None
    """For each, the rows that take the place of the first so many."""
    halves: Array | None = None
    """For each example, its half of the validation rows, for cross-fitting."""
    blocks: Array | None = None
    """For each example, its block of the validation or test rows, for the jackknife."""

    def sample_pixels(self, values: Array) -> Array:
        """A view of per-pixel targets or predictions on a coarser grid, small enough to store."""
        axes = self.signature.answer_axes
        stride = math.ceil((math.prod(axes) / MAX_SAMPLED_PIXELS) ** (1 / max(len(axes), 1)))
        return values[
            :, *[slice(stride // 2, None, stride) if n > stride else slice(None) for n in axes]
        ]

    def sample_rows(self, values: Array) -> Array:
        """A view of evenly spaced validation rows, if their predictions are too many to store."""
        pixel_count = min(math.prod(self.signature.answer_axes), MAX_SAMPLED_PIXELS)
        size = len(self.validation) * pixel_count * self.signature.outputs
        return values[:: size // MAX_SAMPLED_VALUES + 1]

    def weights_of(self, rows: Rows) -> Array | None:
        return None if self.weights is None else np.asarray(self.weights)[rows]

    def rows_in_epoch(self, epoch: int) -> Rows:
        """The rows that train. A random pipeline's passes take turns."""
        if self.later_passes is None or not (turn := epoch % (len(self.later_passes) + 1)):
            return self.train
        own = self.later_passes[turn - 1]
        return np.where(self.train < len(own), own.take(self.train, mode="clip"), self.train)

    def in_blocks(self, rows: Rows) -> list[Rows]:
        """Few enough at a time for their inputs to be copied."""
        return [rows[block] for block in blocks(len(rows), math.prod(self.signature.shape))]

    def inputs(self, rows: Rows, names: Iterable[str] = (MAIN,)) -> Any:
        """As a network with these inputs takes them."""
        indices = self.get_input_indices(rows)
        return as_fed({name: np.asarray(self.array(name)).take(indices, axis=0) for name in names})

    def get_input_indices(self, rows: Rows) -> Rows:
        """Indices into the input arrays. Windows add a last axis."""
        return rows if self.window is None else rows[..., None] + np.arange(self.window)

    def array(self, name: str) -> Array:
        return self.x if name == MAIN else self.named[name]
