"""Windows that were cut from the same recording, and share some of its readings."""

from dataclasses import replace

import numpy as np

from nasdsl.data.portable.copies import row_hashes
from nasdsl.data.portable.examples import Examples

MIN_OVERLAP_VALUES = 4
MIN_LINKED_FRACTION = 0.1
MIN_EXCESS_OVER_CHANCE = 5
PROBE_WINDOWS = 256
HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


def link_overlapping_windows(examples: Examples, x: np.ndarray) -> Examples:
    """Set `examples.offsets`. The steps of `x` are along its second axis or its last."""
    for windows in (x, x.swapaxes(1, 2)) if x.ndim == 3 else (x[..., None],):
        if not has_overlap_candidates(windows):
            continue
        predecessors, shifts = find_predecessors(windows)
        if (shifts > 0).mean() >= MIN_LINKED_FRACTION:
            offsets = accumulate_shifts(predecessors, shifts, windows.shape[1])
            return replace(examples, offsets=offsets)
    return examples


def has_overlap_candidates(windows: np.ndarray) -> bool:
    """A quick test: whether the last steps of some windows occur inside other windows."""
    length, channel_count = windows.shape[1:]
    step_count = max(-(-MIN_OVERLAP_VALUES // channel_count), min(length // 4, 16 // channel_count))
    if step_count >= length:
        return False
    hashes, counts = np.unique(row_hashes(windows[:, -step_count:]), return_counts=True)
    sample = windows[:: len(windows) // PROBE_WINDOWS + 1]
    inner = [
        row_hashes(sample[:, start : start + step_count]) for start in range(length - step_count)
    ]
    return bool(np.isin(inner, hashes[counts == 1]).any(axis=0).mean() >= MIN_LINKED_FRACTION / 2)


def find_predecessors(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each window, the one whose end overlaps its start most, and the shift between them.

    A window without a predecessor gets its own index, and a shift of 0.
    """
    count, length, channel_count = windows.shape
    predecessors, shifts = np.arange(count), np.zeros(count, int)
    _, distinct, inverse = np.unique(row_hashes(windows), return_index=True, return_inverse=True)
    # Rolling hashes of each distinct window's first and last `overlap` steps.
    prefixes, suffixes = np.zeros((2, len(distinct)), np.uint64)
    power = np.ones(1, np.uint64)
    for overlap in range(1, length):
        prefixes = prefixes * HASH_BASE + row_hashes(windows[:, overlap - 1])[distinct]
        suffixes = suffixes + power * row_hashes(windows[:, -overlap])[distinct]
        power *= HASH_BASE
        if overlap * channel_count >= MIN_OVERLAP_VALUES:
            later, earlier = match_unique_hashes(prefixes, suffixes)
            predecessors[distinct[later]] = distinct[earlier]
            shifts[distinct[later]] = length - overlap
    return predecessors[distinct[inverse]], shifts[distinct[inverse]]


def match_unique_hashes(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of hashes that occur once on each side, unless chance explains their number."""
    left_values, left_indices, left_counts = np.unique(left, return_index=True, return_counts=True)
    values, indices, counts = np.unique(right, return_index=True, return_counts=True)
    _, in_left, in_right = np.intersect1d(left_values, values, True, return_indices=True)
    matches = np.stack([left_indices[in_left], indices[in_right]])
    is_unique = (left_counts[in_left] == 1) & (counts[in_right] == 1) & (matches[0] != matches[1])
    # Chance gives about as many matches between the sides as it gives pairs within them.
    chance_count = (left_counts == 2).sum() + (counts == 2).sum()
    is_unique &= is_unique.sum() > MIN_EXCESS_OVER_CHANCE * chance_count
    return matches[0, is_unique], matches[1, is_unique]


def accumulate_shifts(predecessors: np.ndarray, shifts: np.ndarray, length: int) -> np.ndarray:
    """Each window's start in units of `length`, on an axis with the recordings end to end.

    Two windows share readings if their offsets differ by less than 1.
    """
    roots, starts = predecessors, shifts
    for _ in range(len(roots).bit_length()):  # Pointer jumping.
        roots, starts = roots[roots], starts + starts[roots]
    extents = np.zeros(len(roots), int)
    np.maximum.at(extents, roots, starts + 2 * length)
    return np.asarray((extents.cumsum() - extents)[roots] + starts) / length
