"""Convert a model to int8 with the calibration range that has the lowest training loss."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nasdsl.data.split import Rows, Split
from nasdsl.training.formats.calibration import (
    ChannelValues,
    ClipRanges,
    find_extreme_rows,
    propose_clip_ranges,
    sample_channel_values,
)
from nasdsl.training.formats.fidelity import FidelityCheck
from nasdsl.training.formats.runtimes import ConvertedModel, create_cached_predictor

CALIBRATION_ROW_COUNT = 500
MAX_SCORED_VALUES = 2**25


def sample_training_rows(split: Split) -> Rows:
    return np.random.default_rng(0).permutation(split.train)[:CALIBRATION_ROW_COUNT]


def limit_scored_rows(split: Split, rows: Rows) -> Rows:
    """The first of `rows`, so that per-pixel predictions fit in memory."""
    values_per_row = math.prod(split.signature.answer_axes) * split.signature.outputs
    return rows[: max(1, MAX_SCORED_VALUES // values_per_row)]


def quantize_model(
    split: Split,
    get_examples: Callable[[Rows], Any],
    convert_model: Callable[[Rows, ClipRanges], ConvertedModel],
    create_fidelity_check: Callable[[Rows], FidelityCheck],
) -> ConvertedModel:
    """Start from the full range, and clip outliers only if that lowers the loss.

    Only training rows are used, so the validation score of the result is unbiased.
    """

    def sample_values(rows: Rows) -> ChannelValues:
        return sample_channel_values(map(get_examples, split.in_blocks(rows)))

    rows = sample_training_rows(split)
    if split.x.dtype != np.uint8:  # 8-bit images are expensive to scan and have a bounded range.
        blocks = split.in_blocks(np.setdiff1d(split.train, rows))
        extreme_rows = find_extreme_rows(sample_values(rows), blocks, get_examples)
        rows = np.array([*extreme_rows, *rows], np.intp)
    best_model = convert_model(rows, {})
    if not (proposals := propose_clip_ranges(sample_values(rows))):
        return best_model
    check = create_fidelity_check(limit_scored_rows(split, rows))

    def measure_excess_loss(model: ConvertedModel) -> float:
        predict = create_cached_predictor(model.runner, get_examples)
        return check.measure_excess_loss(predict(check.rows))

    best_excess_loss = measure_excess_loss(best_model)
    for clip_ranges in proposals:
        if best_excess_loss <= check.loss_tolerance:
            break
        model = convert_model(rows, clip_ranges)
        if (excess_loss := measure_excess_loss(model)) < best_excess_loss - check.loss_tolerance:
            best_model, best_excess_loss = model, excess_loss
    return best_model
