"""Scores of held-out predictions with their uncertainty, by the delete-a-group jackknife."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from nasdsl.data.assembly import assembled, formula
from nasdsl.data.portable.metrics import measure
from nasdsl.data.portable.targets import chosen_labels
from nasdsl.data.resampling import BLOCK_COUNT
from nasdsl.data.split import Array, Rows, Split
from nasdsl.ir.metrics import METRICS, PENALISED
from nasdsl.ir.training import Objective, Training

CONFIDENCE = 0.9
RELATIVE_TOLERANCE = 1e-6
"""Predictions are float32, so a smaller relative difference between scores is no difference."""
MIN_RELATIVE_ERROR_ROWS = 2
"""A standard error is at least that of moving this many rows' worth of the score."""


@dataclass(frozen=True)
class Scorer:
    """Scores predictions for `rows`. A score's sign is that of `objective.metric`."""

    split: Split
    rows: Rows
    training: Training
    objective: Objective
    inflation: float = 1.0
    """The factor by which intervals are wider than the jackknife alone gives."""

    @property
    def is_informative(self) -> bool:
        """False if the rows are all related, or if they all have one class."""
        signature = self.split.signature
        has_one_class = signature.kind.has_one_class and not np.ptp(self._targets)
        return bool(np.ptp(np.asarray(self.split.blocks)[self.rows])) and not has_one_class

    def apply_thresholds(self, predictions: Array, thresholds: Sequence[float]) -> Array:
        """For a metric of labels, the labels as 0 and 1, so that thresholds can differ by row."""
        if not (len(thresholds) and METRICS[self.objective.metric].uses_labels):
            return predictions
        rows = predictions.reshape(-1, predictions.shape[-1])
        labels = chosen_labels(self.split.signature.task, rows, thresholds)
        return labels.reshape(predictions.shape).astype(np.float32)

    def score(self, predictions: Array, indices: Array | slice = slice(None)) -> float:
        weights = self.split.weights_of(self.rows[indices])
        task = self.split.signature.asked
        return measure(self._formula, task, self._targets[indices], predictions[indices], weights)

    def get_interval(self, predictions: Array) -> tuple[float, float]:
        """The `CONFIDENCE` interval, on a scale that respects the metric's range."""
        value, metric = self.score(predictions), METRICS[self.objective.metric]
        margin = (
            self.inflation
            * self._critical_value
            * _get_standard_error(self._score_subsets(predictions))
        )
        if metric.own is None and metric.maximize and self.objective.metric != "val_r2":
            return _get_wilson_interval(value, margin, self._critical_value, len(self.rows))
        error = 1 - value if self.objective.metric == "val_r2" else value
        if metric.own or error <= 0:
            return value - margin, value + margin
        floor = self._critical_value * MIN_RELATIVE_ERROR_ROWS / len(self.rows)
        factor = math.exp(min(math.hypot(margin / error, floor), 10))
        low, high = error / factor, error * factor
        return (1 - high, 1 - low) if self.objective.metric == "val_r2" else (low, high)

    def compare(self, predictions: Array, baseline: Array) -> tuple[float, float]:
        """The gain of `predictions` over `baseline`, and its paired standard error."""
        score = self.score(predictions)
        differences = self._score_subsets(predictions) - self._score_subsets(baseline)
        gain = self.objective.gain(score - self.score(baseline))
        return gain, _get_standard_error(differences) + RELATIVE_TOLERANCE * abs(score)

    def is_better(self, predictions: Array, baseline: Array) -> bool:
        """Whether the interval of the gain lies above 0."""
        gain, standard_error = self.compare(predictions, baseline)
        return gain > self._critical_value * standard_error

    @cached_property
    def _formula(self) -> Any:
        metric = "val_loss" if self.objective.metric == PENALISED else self.objective.metric
        return assembled(formula(metric, self.training, self.split.signature.asked))

    @cached_property
    def _targets(self) -> Array:
        return self.split.sample_pixels(self.split.y)[self.rows]

    @cached_property
    def _subsets(self) -> list[Array]:
        """For each block, a mask of the other rows. With one block, each row is a block."""
        blocks = np.asarray(self.split.blocks)[self.rows]
        blocks = blocks if np.ptp(blocks) else np.arange(len(blocks)) % BLOCK_COUNT
        weights = self.split.weights_of(self.rows)
        masks = [blocks != block for block in np.unique(blocks)]
        masks = [mask for mask in masks if (mask if weights is None else weights[mask]).any()]
        return masks or [np.ones(len(blocks), bool)]

    def _score_subsets(self, predictions: Array) -> Array:
        return np.array([self.score(predictions, mask) for mask in self._subsets])

    @cached_property
    def _critical_value(self) -> float:
        """Of Student's t, by the Cornish-Fisher expansion, since SciPy is slow to import."""
        z, degrees = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), max(len(self._subsets) - 1, 1)
        return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)


def _get_standard_error(scores: Array) -> float:
    return float(math.sqrt(len(scores) - 1) * scores.std())


def _get_wilson_interval(value: float, margin: float, t: float, count: int) -> tuple[float, float]:
    """For a proportion, with the effective sample size that `margin` implies."""
    variance = max(value * (1 - value), 0)
    inverse_size = margin**2 / variance if variance > RELATIVE_TOLERANCE else t**2 / count
    center = (value + inverse_size / 2) / (1 + inverse_size)
    radius = math.sqrt(variance * inverse_size + inverse_size**2 / 4) / (1 + inverse_size)
    return max(min(center - radius, value), 0), min(max(center + radius, value), 1)
