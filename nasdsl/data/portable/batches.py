"""The examples that a network trains on, and the order and the weights in which it meets them."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nasdsl.data.portable.examples import Data
from nasdsl.data.portable.inputs import count_rows, rows_of
from nasdsl.data.portable.paths import relocated
from nasdsl.data.portable.splits import Splitter
from nasdsl.data.portable.targets import IGNORE_INDEX
from nasdsl.data.portable.wording import DataWarning


def training_sets(
    data: Data, splitter: Splitter, held_out: Mapping[str, str], fold: int, source: Any
) -> list[Any]:
    """The inputs, targets and any weights that train, and then those that validate."""
    held_out = {part: relocated(path, Path(__file__)) for part, path in held_out.items()}
    # A test set is read only to keep it out of training, so it need not be there.
    held_out = {part: at for part, at in held_out.items() if part == "val" or Path(at).exists()}
    examples = data.read(source, held_out)
    if data.link and (comparable := data.get_comparable(examples.raw)) is not None:
        examples = data.link(examples, comparable)
    for note in examples.left_out:
        warnings.warn(note, DataWarning, stacklevel=2)
    sets = []
    for rows in splitter.divide(examples).folds[fold]:
        sets += [data.inputs(examples.raw, rows), examples.y[rows]]
        sets += [] if examples.weights is None else [examples.weights[rows]]
    return sets


def standardised(y: np.ndarray, mean: Any, spread: Any, shift: Any = None) -> np.ndarray:
    """What a regression network learns: with a `shift`, the logarithm."""
    values = y if shift is None else np.log(np.maximum(y, 0) + np.array(shift))
    return np.asarray((values - np.array(mean)) / spread, np.float32)


def epoch_order(count: int, seed: int | None, epoch: int) -> np.ndarray:
    """No state is carried from epoch to epoch, so a training can go on anywhere."""
    if seed is None:
        return np.arange(count)
    return np.random.default_rng([seed, epoch]).permutation(count)


def shuffled_batches(*arrays: Any, size: int, seed: int | None) -> Iterator[tuple[Any, ...]]:
    """Epoch after epoch, in the order that the search used."""
    for epoch in itertools.count():
        order = epoch_order(count_rows(arrays[0]), seed, epoch)
        for start in range(0, len(order), size):
            yield tuple(rows_of(array, order[start : start + size]) for array in arrays)


def class_numbers(y: np.ndarray) -> np.ndarray:
    return (y[..., 0] if y.dtype.kind == "f" else y).astype(np.intp)


def count_classes(y: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The number, or the total weight, of the rows or labelled pixels in each class."""
    return np.bincount(class_numbers(y).ravel() - IGNORE_INDEX, weights, classes + 1)[1:]


def get_sample_weights(y: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Ignored pixels get 1, because their weights still scale a batch-level loss such as Dice."""
    indices = class_numbers(y)
    return np.where(indices == IGNORE_INDEX, 1, class_weights[indices])


def balanced_weights(y: np.ndarray, classes: int, weights: np.ndarray | None = None) -> np.ndarray:
    """A weight for each class, so that all count the same. `weights` are those of the rows."""
    totals = count_classes(y, classes, weights)
    return np.array(totals.sum() / (classes * np.where(totals > 0, totals, 1)), np.float32)
