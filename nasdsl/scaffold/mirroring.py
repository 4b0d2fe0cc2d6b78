"""Whether mirroring an image preserves its label, as measured by nearest neighbours."""

import numpy as np

from nasdsl.data.portable.near_duplicates import embed_images
from nasdsl.data.split import Array

SAMPLE_SIZE = 1_000
NEIGHBOR_COUNT = 3
MIN_RETAINED_SIGNAL = 0.7


def is_mirror_invariant(images: Array, classes: Array) -> bool:
    """Whether mirrored images have neighbours of their own class about as often as the originals.

    False if neighbours predict the class no better than chance, since that shows nothing.
    """
    originals, mirrored = embed_images(images), embed_images(images[:, :, ::-1])
    _, indices, counts = np.unique(classes, return_inverse=True, return_counts=True)
    chance = (counts[indices] - 1) / max(len(classes) - 1, 1)

    def get_excess_agreement(queries: Array) -> Array:
        similarities = queries @ originals.T
        np.fill_diagonal(similarities, -np.inf)
        neighbors = similarities.argsort(axis=1)[:, -NEIGHBOR_COUNT:]
        return np.asarray((indices[neighbors] == indices[:, None]).mean(axis=1) - chance)

    before, after = get_excess_agreement(originals), get_excess_agreement(mirrored)
    if before.mean() <= 2 * before.std() / len(classes) ** 0.5:
        return False
    # A few direction-dependent classes, as among road signs, are enough to rule it out.
    for index in np.flatnonzero(counts >= 10):
        losses = (MIN_RETAINED_SIGNAL * before - after)[indices == index]
        if losses.mean() > 3 * losses.std() / len(losses) ** 0.5:
            return False
    return bool(after.mean() >= MIN_RETAINED_SIGNAL * before.mean())
