"""Scores from answers and predictions, both in the user's units.

These run after every epoch, in workers that would take a second longer to start with scikit-learn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nasdsl.data.portable.targets import IGNORE_INDEX, chosen_labels


def measure(
    metric: str | Callable[[np.ndarray, np.ndarray], Any],
    task: str | Sequence[tuple[str, int]],
    truth: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None = None,
    thresholds: Sequence[float] = (),
) -> float:
    """A metric without its `val_`, a loss or a function. Each class or target counts the same."""
    truth, predicted = drop_ignored_pixels(task, truth, predicted)
    if not truth.size:  # A subset of sparsely labelled masks may have no labelled pixel.
        return 0.0
    if not callable(metric):
        truth, predicted = by_pixel(truth, predicted)
    shares = row_shares(weights, len(truth))
    if callable(metric):
        y = as_flags(task, truth, predicted) if task == "multiclass" else truth
        values = np.asarray(metric(y.astype(np.float32), predicted.astype(np.float32)), float)
        is_by_row = values.shape[:1] == shares.shape
        return float(np.mean(shares @ values.reshape(len(shares), -1) if is_by_row else values))
    if not isinstance(task, str):
        return mixed_score(metric, task, truth, predicted, weights)
    if task == "regression":
        return regression_score(metric, truth.astype(np.float64), predicted, shares)
    actual = as_flags(task, truth, predicted)
    match metric:
        case "crossentropy" | "focal":
            right = predicted[actual][:, None] if task == "multiclass" else abs(~actual - predicted)
            right = np.clip(right, 1e-7, 1, dtype=np.float64)
            focus = (0.25 if task == "multiclass" else 1) * (1 - right) ** 2
            return float(np.mean(shares @ (-np.log(right) * (focus if metric == "focal" else 1))))
        case "accuracy":
            agrees = actual == chosen_labels(task, predicted, thresholds)
            rows = agrees[actual] if task == "multiclass" else agrees.mean(axis=1)
            return float(np.average(rows, weights=weights))
        case "dice":
            return float(
                1
                - 2 * (shares @ (actual * predicted)).sum() / (shares @ (actual + predicted)).sum()
            )
        case "balanced_accuracy" if task != "multiclass":
            chosen = chosen_labels(task, predicted, thresholds)
            both_sides = np.hstack([actual, ~actual]), np.hstack([chosen, ~chosen])
            return count_score(metric, *both_sides, shares)
        case "f1" | "precision" | "recall" | "balanced_accuracy" | "iou":
            return count_score(metric, actual, chosen_labels(task, predicted, thresholds), shares)
        case "auc" | "pr_auc":
            return mean_area(metric, actual, predicted, shares)
    raise ValueError(f"{metric} is not a metric of a {task} task")


def drop_ignored_pixels(
    task: object, truth: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """If masks have ignored pixels, all the labelled pixels as one image of width 1."""
    if predicted.ndim < 3 or task == "regression" or IGNORE_INDEX not in truth:
        return truth, predicted
    is_labelled = (truth != IGNORE_INDEX).reshape(predicted.shape[:-1])
    new_axes = (0, *range(2, is_labelled.ndim))
    truth, predicted = truth[is_labelled], predicted[is_labelled]
    return np.expand_dims(truth, new_axes), np.expand_dims(predicted, new_axes)


def by_pixel(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel of a map is scored as an example."""
    width, depth = predicted.shape[-1], predicted.ndim - 1
    return truth.reshape(-1, *truth.shape[depth:]), predicted.reshape(-1, width)


def mixed_score(
    metric: str,
    heads: Sequence[tuple[str, int]],
    truth: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None,
) -> float:
    """The mean over the targets that it suits. Their `loss` adds cross-entropies and 1 - R²."""
    scores, start = [], 0
    for task, width in heads:
        own, start = slice(start, start + width), start + width
        y = truth[:, own].argmax(axis=1) if task == "multiclass" else truth[:, own]
        given, is_quantity = (task, y, predicted[:, own], weights), task == "regression"
        if metric == "loss":
            scores.append(
                1 - measure("r2", *given) if is_quantity else measure("crossentropy", *given)
            )
        elif is_quantity == (metric in ("mae", "rmse", "r2", "mape")):
            scores.append(measure(metric, *given))
    return sum(scores) / (1 if metric == "loss" else len(scores))


def row_shares(weights: np.ndarray | None, count: int) -> np.ndarray:
    return np.full(count, 1 / count) if weights is None else weights / weights.sum(dtype=float)


def as_flags(task: object, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_numbered = task == "multiclass"
    return np.asarray(
        truth[..., None] == np.arange(predicted.shape[-1]) if is_numbered else truth > 0.5
    )


def regression_score(
    metric: str, truth: np.ndarray, predicted: np.ndarray, shares: np.ndarray
) -> float:
    error = np.abs(predicted - truth)
    match metric:
        case "mae":
            return float(np.mean(shares @ error))
        case "mse" | "rmse":
            return float(np.mean(shares @ error**2) ** (0.5 if metric == "rmse" else 1))
        case "huber":
            return float(np.mean(shares @ np.where(error < 1, error**2 / 2, error - 0.5)))
        case "logcosh":
            return float(np.mean(shares @ (np.logaddexp(error, -error) - np.log(2))))
        case "mape":
            return float(100 * np.mean(shares @ (error / np.maximum(np.abs(truth), 1e-7))))
        case "poisson":
            return float(np.mean(shares @ (predicted - truth * np.log(predicted.clip(0) + 1e-7))))
        case "r2":
            missed, variance = shares @ error**2, shares @ (truth - shares @ truth) ** 2
            # A constant target scores 1 if it is met exactly, and else 0.
            varies = np.ptp(truth, axis=0) > 0
            return float(1 - np.divide(missed, variance, out=np.sign(missed), where=varies).mean())
    raise ValueError(f"{metric} is not a metric of a regression task")


def pinball(quantile: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda truth, predicted: (truth - predicted) * (quantile - (truth < predicted))


def count_score(metric: str, actual: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> float:
    """The mean over the classes that occur or are predicted; for balanced accuracy, that occur."""
    hits, present, claimed = shares @ (actual & chosen), shares @ actual, shares @ chosen
    wholes = {
        "precision": claimed,
        "f1": (present + claimed) / 2,
        "iou": present + claimed - hits,
    }.get(metric, present)
    seen = (present if metric == "balanced_accuracy" else present + claimed) > 0
    ratios = np.divide(hits, wholes, out=np.zeros_like(hits), where=wholes > 0)
    return float(ratios[seen].mean()) if seen.any() else 0.0


def tallies(
    inside: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each different score, the highest first, with its shares inside and outside the class."""
    levels, places = np.unique(-scores[shares > 0], return_inverse=True)
    hits, misses = (np.bincount(places, (shares * side)[shares > 0]) for side in (inside, ~inside))
    return -levels, hits, misses


def mean_area(metric: str, actual: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> float:
    """Each class against the rest, over the classes that have examples on both sides.

    The area under the precision-recall curve is the average precision.
    """
    areas = []
    for inside, scores in zip(actual.T, predicted.T, strict=True):
        _, hits, misses = tallies(inside, scores, shares)
        found = hits.cumsum()
        if not (hits.any() and misses.any()):
            continue
        if metric == "auc":
            areas.append(misses @ (found - hits / 2) / misses.sum() / found[-1])
        else:
            areas.append(hits @ (found / (found + misses.cumsum())) / found[-1])
    return float(np.mean(areas)) if areas else 0.5 if metric == "auc" else 0.0


def best_thresholds(
    task: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, ...]:
    """Those that give the best F1 on these examples."""
    truth, predicted = drop_ignored_pixels(task, truth, predicted)
    if not truth.size:
        return ()
    truth, predicted = by_pixel(truth, predicted)
    actual, shares = as_flags(task, truth, predicted), row_shares(weights, len(truth))
    if task == "multiclass":
        # One power of the classes' rates serves for all, so that few examples can choose it.
        options = [(shares @ predicted + 1e-7) ** power for power in (0, 0.25, 0.5, 0.75, 1)]
        scores = [
            count_score("f1", actual, chosen_labels(task, predicted, each), shares)
            for each in options
        ]
        return tuple(options[np.argmax(scores)].tolist())
    thresholds = []
    for inside, column in zip(actual.T, predicted.T, strict=True):
        levels, hits, misses = tallies(inside, column, shares)
        best = np.argmax(hits.cumsum() / (hits.cumsum() + misses.cumsum() + hits.sum()))
        between = np.append(levels, 0.0)[best : best + 2].mean()
        thresholds.append(float(between) if hits.any() else 0.5)
    return tuple(thresholds)


def weighted_thresholds(task: str, class_weights: Sequence[float]) -> tuple[float, ...]:
    """Those at which true probabilities give the labels that the weights ask for."""
    weights = list(map(float, class_weights))
    if task == "binary":
        return (weights[0] / sum(weights),)
    return tuple(1 / weight for weight in weights)
