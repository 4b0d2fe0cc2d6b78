"""Near-duplicate images and rows: those much nearer to each other than to any other example.

Neighbours are searched within the leaves of random projection trees (Dasgupta and Freund, 2008),
so the time is near-linear in the number of examples.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from nasdsl.data.portable.examples import Examples, blocks
from nasdsl.data.portable.groups import find_components, is_splittable

PROBE_SIZE = 2048  # The leaf that shows whether the data has near-duplicates at all.
LEAF_SIZE = 256
TREE_COUNT = 4
MAX_DIMENSIONS = 96
MAX_CLUSTER_SIZE = 64
MIN_DISTANCE_RATIO = 2.0  # From a cluster's farthest member to the nearest other example.
THUMBNAIL_SIDE = 16
MAX_IMAGE_DISTANCE = 0.1  # Between unit vectors: a correlation of 0.995.
MIN_IMAGE_FRACTION = 0.02
MIN_ROW_FRACTION = 0.3
MIN_CONTINUOUS_COLUMNS = 4


def link_similar_images(examples: Examples, images: np.ndarray) -> Examples:
    """Mark images as duplicates if they differ only slightly, or in brightness and contrast."""
    if not (vectors := embed_images(images)).size:
        return examples

    def select_pairs(distances: np.ndarray) -> np.ndarray:
        return select_isolated_pairs(distances, MAX_IMAGE_DISTANCE)

    distances = get_distances(vectors[next(iterate_leaves(vectors, PROBE_SIZE, seed=0))])
    if (select_pairs(distances) & (distances > 1e-3)).any(axis=1).mean() < MIN_IMAGE_FRACTION:
        return examples
    return merge_duplicates(examples, vectors, select_pairs)


def link_similar_rows(examples: Examples, x: np.ndarray) -> Examples:
    """Mark rows as duplicates if many nearly repeat, in their measurements and their target."""
    vectors = embed_rows(x)
    if vectors.shape[1] < MIN_CONTINUOUS_COLUMNS:
        return examples
    leaf = next(iterate_leaves(vectors, PROBE_SIZE, seed=0))
    distances = get_distances(vectors[leaf])
    is_pair = select_isolated_pairs(distances, np.inf)
    left, right = np.nonzero(is_pair)
    # Exactly equal measurements are attributes of a category, such as the coordinates of a town.
    differing_counts = (vectors[leaf[left]] != vectors[leaf[right]]).sum(axis=1)
    is_pair[left, right] = differing_counts >= MIN_CONTINUOUS_COLUMNS - 1
    if is_pair.any(axis=1).mean() < MIN_ROW_FRACTION:
        return examples
    left, right = np.nonzero(is_pair)
    y, shuffled = examples.y[leaf], np.random.default_rng(0).permutation(right)
    if get_target_distance(y[left], y[right]) > get_target_distance(y[left], y[shuffled]) / 2:
        return examples
    radius = np.quantile(distances[is_pair], 0.95)
    return merge_duplicates(examples, vectors, lambda distances: distances <= radius)


def get_target_distance(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.mean(left != right if left.ndim == 1 else np.square(left - right, dtype=float)))


def embed_images(images: np.ndarray) -> np.ndarray:
    """Thumbnails as unit vectors with a mean of zero."""
    vectors = []
    for block in blocks(len(images), 4 * images[0].size):
        pixels = np.asarray(images[block], np.float32)
        for axis in (1, 2):
            step = -(-pixels.shape[axis] // THUMBNAIL_SIDE)
            end = pixels.shape[axis] // step * step
            phases = [pixels[*[slice(None)] * axis, start:end:step] for start in range(step)]
            pixels = sum(phases[1:], phases[0])
        pixels = pixels.reshape(len(pixels), -1)
        pixels = pixels - pixels.mean(axis=1, keepdims=True)
        vectors.append(project_rows(pixels / (np.linalg.norm(pixels, axis=1)[:, None] + 1e-6)))
    return np.concatenate(vectors)


def embed_rows(x: np.ndarray) -> np.ndarray:
    """The standardised continuous columns, scaled so that distances do not grow with width."""
    x = x.reshape(len(x), -1)
    sample = np.sort(x[:: len(x) // 1000 + 1].astype(float), axis=0)
    is_continuous = (np.diff(sample, axis=0) > 0).sum(axis=0) >= min(len(sample) // 4, 50) + 5
    sample = sample[:, is_continuous]
    if not sample.size:
        return np.empty((len(x), 0))
    mean, scale = np.nanmean(sample, axis=0), np.nanstd(sample, axis=0) * sample.shape[1] ** 0.5
    scaled = ((x[block][:, is_continuous] - mean) / scale for block in blocks(*x.shape))
    return np.concatenate([project_rows(np.nan_to_num(rows.astype(np.float32))) for rows in scaled])


def project_rows(rows: np.ndarray) -> np.ndarray:
    """A fixed random projection, which about preserves distances (Johnson and Lindenstrauss)."""
    if rows.shape[1] <= MAX_DIMENSIONS:
        return rows
    shape = (rows.shape[1], MAX_DIMENSIONS)
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32) / MAX_DIMENSIONS**0.5
    return np.asarray(rows @ matrix)


def iterate_leaves(vectors: np.ndarray, leaf_size: int, seed: int) -> Iterator[np.ndarray]:
    """The row indices in each leaf of one random projection tree."""
    rng, pending = np.random.default_rng(seed), [np.arange(len(vectors))]
    while pending:
        if len(rows := pending.pop()) <= leaf_size:
            yield rows
        else:
            projections = vectors[rows] @ rng.standard_normal(vectors.shape[1], np.float32)
            pending += np.array_split(rows[projections.argpartition(len(rows) // 2)], 2)


def get_distances(vectors: np.ndarray) -> np.ndarray:
    """The Euclidean distance matrix, with infinity on its diagonal."""
    vectors = vectors.astype(float)
    squares = np.square(vectors).sum(axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * vectors @ vectors.T, 0))
    np.fill_diagonal(distances, np.inf)
    return np.asarray(distances)


def select_isolated_pairs(distances: np.ndarray, max_distance: float) -> np.ndarray:
    """Select each row's neighbours up to the last jump by `MIN_DISTANCE_RATIO` in distance."""
    rows = np.flatnonzero(distances.min(axis=1) < max_distance)
    nearest = np.sort(distances[rows], axis=1)[:, : min(MAX_CLUSTER_SIZE, len(distances) // 4) + 1]
    inner, outer = nearest[:, :-1], nearest[:, 1:]
    is_jump = (outer > MIN_DISTANCE_RATIO * inner + 1e-6) & (inner < max_distance)
    radii = np.full(len(distances), -1.0)
    radii[rows] = np.where(is_jump, inner, -1).max(axis=1, initial=-1)
    return np.asarray(distances <= radii[:, None])


def merge_duplicates(
    examples: Examples, vectors: np.ndarray, select_pairs: Callable[[np.ndarray], np.ndarray]
) -> Examples:
    """Add the pairs that `select_pairs` selects from each leaf's distances to `examples.copies`."""
    count = len(vectors)
    exact = np.arange(count) if examples.copies is None else examples.copies
    pairs = [np.stack([np.arange(count), exact])]
    leaf_size, tree_count = (PROBE_SIZE, 1) if count <= PROBE_SIZE else (LEAF_SIZE, TREE_COUNT)
    for seed in range(tree_count):
        for leaf in iterate_leaves(vectors, leaf_size, seed):
            edges = np.nonzero(select_pairs(get_distances(vectors[leaf])))
            pairs.append(np.stack([leaf, leaf[find_components(len(leaf), *edges)]]))
    copies = find_components(count, *np.hstack(pairs))
    return replace(examples, copies=copies) if is_splittable(copies, examples.y) else examples
