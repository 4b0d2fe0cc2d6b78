"""How held-out rows are divided for cross-fitting, and for the jackknife."""

import numpy as np

from nasdsl.data.portable.examples import Examples
from nasdsl.data.portable.splits import Partition, Splitter, hold_out_evenly
from nasdsl.data.split import Array, Rows

BLOCK_COUNT = 30
ORDERED_BLOCK_COUNT = 8
"""Blocks of consecutive rows must be long to be independent."""


def assign_halves(examples: Examples, splitter: Splitter, partition: Partition) -> Array | None:
    """0 or 1 for each example, so that each fold's validation rows form two unrelated halves.

    None if a half would have no weight.
    """
    halves = np.zeros(len(examples.y), np.int8)
    weights = np.ones(len(halves)) if examples.weights is None else examples.weights
    for _, rows in partition.folds:
        if len(rows) < 2:
            return None
        _, second = splitter.hold_out(examples, rows, len(rows) // 2)
        if len(second) in (0, len(rows)):  # The rows are one group, or have one time.
            _, second = hold_out_evenly(rows, len(rows) // 2, examples.y, splitter.seed)
        halves[second] = 1
        if not np.bincount(halves[rows], weights[rows]).all():
            return None
    return halves


def assign_blocks(examples: Examples, splitter: Splitter, partition: Partition) -> Array:
    """A block index for each validation or test example. Related examples share a block."""
    blocks = np.zeros(len(examples.y), np.int8)
    times, groups = splitter.times(examples), splitter.groups(examples)
    for rows in (np.concatenate([rows for _, rows in partition.folds]), partition.test):
        if times is not None:
            indices = _rank_labels(times, rows)
            blocks[rows] = indices * ORDERED_BLOCK_COUNT // (indices.max(initial=0) + 1)
        else:
            indices = np.arange(len(rows)) if groups is None else _rank_labels(groups, rows)
            blocks[rows] = (
                np.random.default_rng(0).permutation(indices.max(initial=0) + 1)[indices]
                % BLOCK_COUNT
            )
    return blocks


def _rank_labels(labels: Array, rows: Rows) -> Rows:
    return np.unique(labels[rows], return_inverse=True)[1]
