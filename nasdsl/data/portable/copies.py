"""Finding copies of an example, which would make a score too high if a split parted them."""

from collections.abc import Iterable

import numpy as np

from nasdsl.data.portable.examples import TRAIN, blocks

# Equal rows are copies if chance would give fewer such rows than this.
BY_CHANCE = 0.02
SPARSE = 0.5


def row_hashes(x: np.ndarray) -> np.ndarray:
    """64 bits for each row, the same for equal rows."""
    words = np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8)
    words = words if words.shape[1] % 4 else words.view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.concatenate([words[block] @ factors for block in blocks(*words.shape)])


def find_copies(
    hashes: np.ndarray,
    y: np.ndarray,
    parts: np.ndarray,
    columns: Iterable[np.ndarray] | None = None,
) -> np.ndarray | None:
    """For each example, the first that it is a copy of, or itself. None if there are no copies.

    Rows of `columns` can be equal by coincidence. Without them, as for images, none can.
    """
    _, firsts, members, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    rows, originals = np.flatnonzero(sizes[members] > 1), firsts[members]
    differs = (y[rows] != y[originals[rows]]).reshape(len(rows), y[0].size).any(axis=1)
    is_mixed = np.isin(originals[rows], originals[rows[differs]])
    # One input with many targets, as a blank placeholder is, would take over a side of the split.
    are_copies = ~is_mixed | (sizes[members[rows]] < len(hashes) / 2)
    if len(rows) and columns is not None and not repeats_training_set(hashes, parts):
        alike = np.ones(len(firsts))
        for column in columns:
            alike *= chances(column[firsts])
        expected = len(firsts) * alike[members[rows]]
        # Far more equal rows than chance gives show copying, even where each alone could be chance.
        is_copied = len(hashes) - len(firsts) > 3 * len(firsts) * alike.sum() / 2
        are_copies &= expected < (SPARSE if is_copied else BY_CHANCE)
        # Where equal rows mostly differ in their targets, they are separate observations.
        are_copies &= is_mixed[are_copies].sum() <= are_copies.sum() / 2
    rows = rows[are_copies]
    copies = np.arange(len(hashes))
    copies[rows] = originals[rows]
    return copies if len(rows) else None


def chances(column: np.ndarray) -> np.ndarray:
    """For each value, the chance that another row has it too."""
    values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    chance, measured = counts / len(column), values[np.isfinite(values)]
    if len(measured) > 20 and (measured % 1 != 0).any():  # Each could have been any in its range.
        chance[counts == 1] = np.diff(measured).min() / np.ptp(measured)
    return np.asarray(chance[places])


def repeats_training_set(hashes: np.ndarray, parts: np.ndarray) -> bool:
    training = np.sort(hashes[parts == TRAIN])
    held_out = np.setdiff1d(parts, TRAIN)
    return any(np.array_equal(training, np.sort(hashes[parts == part])) for part in held_out)
