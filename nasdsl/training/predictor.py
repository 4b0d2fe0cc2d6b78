"""A model's outputs for many rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nasdsl.data.split import Array, Rows
from nasdsl.ir.graph import Graph

Predict = Callable[[Any], Array]

CPU_BATCH_VALUES, CPU_BATCH_ROWS = 2**20, 1024
"""Limits on a batch, whose widest activation then stays in the processor's cache."""
ACCELERATOR_BATCH_FACTOR = 16


def get_prediction_batch_size(graph: Graph, training_batch_size: int, is_accelerator: bool) -> int:
    """`training_batch_size` is known to fit in memory."""
    factor = ACCELERATOR_BATCH_FACTOR if is_accelerator else 1
    widest = max(math.prod(node.shape) for node in graph.nodes)
    row_count = max(factor * CPU_BATCH_VALUES // widest, min(training_batch_size, 32))
    return min(factor * CPU_BATCH_ROWS, row_count)


def predict_in_batches(
    predict: Predict,
    get_inputs: Callable[[Rows], Any],
    rows: Rows,
    batch_size: int,
    heartbeat: Callable[[], None],
) -> Array:
    outputs = []
    for start in range(0, len(rows), batch_size):
        outputs.append(predict(get_inputs(rows[start : start + batch_size])))
        heartbeat()
    return np.vstack(outputs)
