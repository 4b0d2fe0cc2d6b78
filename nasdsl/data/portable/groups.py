"""Group labels for related examples, and whether a split can keep each group on one side."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

MIN_GROUP_COUNT = 6
MIN_GROUPS_PER_CLASS = 3
MAX_GROUP_FRACTION = 0.3


def find_components(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Label each of `count` nodes with the lowest index in its connected component."""
    labels = np.arange(count)
    while (labels[left] != labels[right]).any():
        ends = labels[left], labels[right]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while (labels != labels[labels]).any():
            labels = labels[labels]
    return labels


def count_groups_per_class(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each example, the number of groups in which its class occurs."""
    classes = np.unique(classes, return_inverse=True)[1]
    class_count = classes.max() + 1
    pairs = np.unique(groups.astype(np.int64) * class_count + classes)
    return np.bincount(pairs % class_count)[classes]


def get_classes(y: np.ndarray) -> np.ndarray:
    """The class index of each example, or zeros if the task does not have one class each."""
    is_binary = y.shape[1:] == (1,) and ((y == 0) | (y == 1)).all()
    return y.ravel().astype(int) if y.ndim == 1 or is_binary else np.zeros(len(y), int)


def is_splittable(groups: np.ndarray, y: np.ndarray) -> bool:
    """Whether there are enough groups, overall and in the common classes, to hold some out."""
    sizes = np.unique(groups, return_counts=True)[1]
    if len(sizes) < MIN_GROUP_COUNT or sizes.max() > MAX_GROUP_FRACTION * len(groups):
        return False
    has_few_groups = count_groups_per_class(groups, get_classes(y)) < MIN_GROUPS_PER_CLASS
    return bool(has_few_groups.mean() <= MAX_GROUP_FRACTION)


def group_by_directory(files: Sequence[Path], classes: Sequence[object]) -> np.ndarray:
    """Label files by their first subdirectory below the directory that their class shares.

    A file that is directly in that directory is a group of its own.
    """
    directories = [file.parts[:-1] for file in files]
    class_directories: dict[object, set[tuple[str, ...]]] = {}
    for label, directory in zip(classes, directories, strict=True):
        class_directories.setdefault(label, set()).add(directory)
    depths = {
        label: len(Path(os.path.commonpath([Path(*parts) for parts in members])).parts)
        for label, members in class_directories.items()
    }
    first_indices: dict[tuple[str, ...], int] = {}
    return np.array(
        [
            first_indices.setdefault(file.parts[: depths[label] + 1], index)
            for index, (file, label) in enumerate(zip(files, classes, strict=True))
        ]
    )
