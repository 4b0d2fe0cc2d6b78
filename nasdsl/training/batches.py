"""A split's examples in batches, in the form in which a network trains on them."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, final

import numpy as np

from nasdsl.data.evaluation import class_weights
from nasdsl.data.portable.batches import epoch_order, get_sample_weights, standardised
from nasdsl.data.portable.inputs import by_name
from nasdsl.data.preprocessor import scale_for
from nasdsl.data.split import Array, Rows, Split
from nasdsl.emit.recipe import wants_one_hot
from nasdsl.ir.data import MAIN
from nasdsl.ir.training import Training

# Trainings with the same seed, such as the candidates of a stack, share each permutation.
_get_permutation = lru_cache(maxsize=8)(epoch_order)


class Chunk(NamedTuple):
    """Consecutive batches. Inputs keep their stored dtype, such as `uint8`."""

    x: Any
    """An array, or a dictionary of arrays."""
    y: Array
    weights: Array | None = None


@final
class Batches:
    def __init__(self, split: Split, training: Training, inputs: Iterable[str] = (MAIN,)) -> None:
        self.split, self.batch_size, self.input_names = split, training.batch, tuple(inputs)
        self.is_masked = split.signature.ignore_label is not None
        self._is_one_hot = wants_one_hot(training, split.signature.task) and not self.is_masked
        self._shuffles = training.shuffle
        scale = scale_for(split.target_scales, training)
        self._scale = None if training.learns_in_units else scale
        self.class_weights = class_weights(split, training)
        weights = split.weights_of(split.train)
        self._mean_weight = 1.0 if weights is None else weights.mean()
        self.steps_per_epoch = math.ceil(len(split.train) / training.batch)
        self.total_steps = training.total_steps(self.steps_per_epoch)

    def count_steps(self, epoch: int) -> int:
        """`train steps=` may shorten the last epoch."""
        return min(self.steps_per_epoch, self.total_steps - epoch * self.steps_per_epoch)

    def count_examples(self, step_count: int) -> int:
        return min(step_count * self.batch_size, len(self.split.train))

    def get_epoch_rows(self, seed: int, epoch: int) -> Rows:
        """The training rows, in the order of that epoch."""
        rows = self.split.rows_in_epoch(epoch)
        return rows.take(_get_permutation(len(rows), seed if self._shuffles else None, epoch))

    def get_inputs(self, rows: Rows) -> Any:
        return self.split.inputs(rows, self.input_names)

    def get_targets(self, rows: Rows) -> tuple[Array, Array | None]:
        """The targets and the sample weights, as the loss takes them."""
        split = self.split
        y, weights = np.asarray(split.y)[rows], split.weights_of(rows)
        if weights is not None:
            weights = np.asarray(weights / self._mean_weight, np.float32)
        if self.class_weights is not None:
            weights = get_sample_weights(y, self.class_weights) * (
                1 if weights is None else weights
            )
        if self._is_one_hot:
            y = (y[..., None] == np.arange(split.signature.outputs)).astype(np.float32)
        if scale := self._scale:
            y = standardised(y, scale.mean, scale.spread, scale.shift)
        return y, weights

    def get_chunk(self, rows: Rows) -> Chunk:
        return Chunk(self.get_inputs(rows), *self.get_targets(rows))

    def get_sample(self, row_count: int = 1) -> Chunk:
        """A chunk that shows the dtypes and shapes of all the others."""
        return self.get_chunk(self.split.train[:row_count])

    def count_batch_bytes(self) -> int:
        sample = self.get_sample()
        return self.batch_size * sum(a.nbytes for a in (sample.y, *by_name(sample.x).values()))
