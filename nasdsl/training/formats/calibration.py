"""The examples and input ranges from which a converter derives its int8 scales.

Converters use each tensor's minimum and maximum, so one outlier can leave all other values on a
single int8 level. Clipping the calibration inputs narrows every tensor that depends on them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nasdsl.data.portable.inputs import as_fed, by_name
from nasdsl.data.split import Array, Rows

ClipRanges = dict[str, tuple[Array, Array]]
"""By input name, the lower and upper bound of each channel."""
ChannelValues = dict[str, Array]
"""By input name, an array of shape (value_count, channel_count)."""

TAIL_FRACTIONS = (0.002, 0.01, 0.05)
MAX_VALUES_PER_EXAMPLE = 256
MIN_RANGE_RATIO = 2
"""A narrower range is proposed only if it gains at least one bit in some channel."""


def _get_float_inputs(examples: Any) -> dict[str, Array]:
    """Each has the shape (example_count, position_count, channel_count). Token ids are omitted."""
    return {
        name: values.reshape(len(values), -1, values.shape[-1])
        for name, values in by_name(examples).items()
        if values.dtype.kind == "f"
    }


def sample_channel_values(batches: Iterable[Any]) -> ChannelValues:
    """Evenly spaced order statistics of each example, including its minimum and maximum."""
    samples = defaultdict[str, list[Array]](list)
    for batch in batches:
        for name, values in _get_float_inputs(batch).items():
            _, position_count, channel_count = values.shape
            value_count = min(position_count, MAX_VALUES_PER_EXAMPLE)
            ranks = np.linspace(0, position_count - 1, value_count, dtype=int)
            samples[name].append(np.sort(values, axis=1)[:, ranks].reshape(-1, channel_count))
    return {name: np.concatenate(arrays) for name, arrays in samples.items()}


def find_extreme_rows(
    sample: ChannelValues, blocks: Iterable[Rows], get_inputs: Callable[[Rows], Any]
) -> list[int]:
    """For each input, the row furthest outside the range of `sample`, if it doubles that range.

    A random sample can miss a rare event, which would then saturate the converted model.
    """
    ranges = {name: (values.min(axis=0), values.max(axis=0)) for name, values in sample.items()}
    extremes = dict[str, tuple[float, int]]()
    for rows in blocks if ranges else ():
        for name, values in _get_float_inputs(get_inputs(rows)).items():
            lower, upper = ranges[name]
            widths = np.where(upper > lower, upper - lower, (upper - lower).max() or 1)
            distances = np.maximum(lower - values.min(axis=1), values.max(axis=1) - upper)
            excess = (distances / widths).max(axis=1)
            if excess.max() > extremes.get(name, (MIN_RANGE_RATIO - 1,))[0]:
                extremes[name] = excess.max(), int(rows[excess.argmax()])
    return [row for _, row in extremes.values()]


def _get_inlier_range(values: Array, tail_fraction: float) -> tuple[Array, Array]:
    """An inlier is within one interquantile range of the two quantiles, as in Tukey's fences."""
    lower, upper = np.quantile(values, [tail_fraction, 1 - tail_fraction], 0, method="nearest")
    is_inlier = (values >= lower - (upper - lower)) & (values <= upper + (upper - lower))
    inliers = np.where(is_inlier, values, lower)
    return inliers.min(axis=0), inliers.max(axis=0)


def propose_clip_ranges(sample: ChannelValues) -> list[ClipRanges]:
    """Successively narrower ranges. The list is empty if `sample` has no outliers."""
    proposals = []
    widths = {name: np.ptp(values, axis=0) for name, values in sample.items()}
    for tail_fraction in TAIL_FRACTIONS:
        ranges = {name: _get_inlier_range(x, tail_fraction) for name, x in sample.items()}
        clipped_widths = {name: upper - lower for name, (lower, upper) in ranges.items()}
        if any((MIN_RANGE_RATIO * clipped_widths[name] < widths[name]).any() for name in sample):
            proposals.append(ranges)
            widths = clipped_widths
    return proposals


def clip_inputs(examples: Any, clip_ranges: ClipRanges) -> Any:
    inputs = by_name(examples)
    return as_fed(inputs | {name: inputs[name].clip(*clip_ranges[name]) for name in clip_ranges})
