"""Whole numbers that are codes: neighbouring values are no more alike than any others."""

import numpy as np

from nasdsl.data.split import Array

FEWEST_CODES = 20
"""Quantile pieces can tell fewer values apart by themselves."""
ROWS_A_CODE = 3
MOST_CLASSES = 10
SIGNIFICANT = 5
"""Standard errors."""


def codes_among(values: Array, y: Array) -> tuple[float, ...]:
    """The values that repeat, if they tell of the targets in a way that their order does not.

    It is von Neumann's ratio on each value's mean target: the differences between neighbours,
    over those between distant values, both less what noise explains.
    """
    is_there = ~np.isnan(values)
    distinct, places, counts = np.unique(values[is_there], return_inverse=True, return_counts=True)
    common = counts >= ROWS_A_CODE
    repeats = common.sum() >= FEWEST_CODES and counts[common].sum() > len(values) / 2
    if not repeats or (distinct % 1).any():
        return ()
    sizes, near, far, noise = counts[common], 0.0, 0.0, 0.0
    for target in _bounded(y[is_there]):
        means = np.bincount(places, target) / counts
        noise += np.square(target - means[places])[common[places]].sum() / (sizes - 1).sum()
        near += _squared_difference(means[common], sizes, 1)
        far += _squared_difference(means[common], sizes, len(sizes) // 3)
    is_real = near > noise * (1 + SIGNIFICANT * np.sqrt(3 / len(sizes)))
    is_unordered = near - noise > (far - noise) / 2
    return tuple(distinct[counts > 1].tolist()) if is_real and is_unordered else ()


def _bounded(y: Array) -> list[Array]:
    """Flags for the commonest classes, or ranks, so that no outlier counts for much."""
    if y.ndim == 1:
        return [(y == each).astype(float) for each in np.argsort(-np.bincount(y))[:MOST_CLASSES]]
    return [np.sort(each).searchsorted(each) / len(each) for each in y.T[:MOST_CLASSES]]


def _squared_difference(means: Array, sizes: Array, lag: int) -> float:
    """Scaled so that without any effect, it is the variance of one row."""
    differences = np.square(means[lag:] - means[:-lag])
    return float(np.mean(differences / (1 / sizes[lag:] + 1 / sizes[:-lag])))
