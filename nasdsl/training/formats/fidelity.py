"""Compare a converted model's predictions with those of Keras and of a constant baseline."""

from collections.abc import Sequence
from typing import final

import numpy as np

from nasdsl.data.evaluation import Evaluation, get_constant
from nasdsl.data.split import Array, Rows
from nasdsl.ir.metrics import METRICS
from nasdsl.ir.training import Objective

RELATIVE_TOLERANCE = 0.05
MAX_LOST_FRACTION = 0.5
"""Of the Keras model's improvement over the constant baseline."""
MAX_ROUNDING_VARIANCE_FRACTION = 0.1
"""Of the variance of the Keras model's probabilities."""


@final
class FidelityCheck:
    def __init__(
        self,
        evaluation: Evaluation,
        rows: Rows,
        thresholds: Sequence[float],
        keras_predictions: Array,
    ) -> None:
        self.rows, self._evaluation, self._thresholds = rows, evaluation, thresholds
        self._keras_predictions = keras_predictions
        self._keras_scores = self._score_predictions(keras_predictions)
        constant = get_constant(evaluation.split, rows, evaluation.training, evaluation.objective)
        baseline_predictions = np.broadcast_to(constant, keras_predictions.shape)
        self._baseline_scores = self._score_predictions(baseline_predictions)

    def _score_predictions(self, predictions: Array) -> dict[str, float]:
        return self._evaluation.scores(self.rows, predictions, self._thresholds)

    @property
    def loss_tolerance(self) -> float:
        """The largest difference in loss that is negligible."""
        loss = self._keras_scores["val_loss"]
        return RELATIVE_TOLERANCE * min(abs(loss), abs(self._baseline_scores["val_loss"] - loss))

    def measure_excess_loss(self, predictions: Array) -> float:
        """The loss of `predictions` minus the loss of the Keras model."""
        return self._score_predictions(predictions)["val_loss"] - self._keras_scores["val_loss"]

    def describe_collapse(self, predictions: Array) -> str | None:
        """None unless some metric is nearer to the baseline's value than to the Keras model's."""
        if not np.isfinite(predictions).all():
            return "its outputs are not finite"
        if self._differs_only_by_rounding(predictions):
            return None
        scores = self._score_predictions(predictions)
        for objective in self._list_objectives():
            name = objective.metric
            keras_score, baseline_score = self._keras_scores[name], self._baseline_scores[name]
            improvement = objective.gain(keras_score - baseline_score)
            degradation = objective.gain(keras_score - scores[name])
            is_better_than_baseline = improvement > RELATIVE_TOLERANCE * abs(baseline_score)
            if is_better_than_baseline and degradation > MAX_LOST_FRACTION * improvement:
                return (
                    f"its {name.removeprefix('val_')} is {scores[name]:.4g}, against "
                    f"{keras_score:.4g} in Keras and {baseline_score:.4g} for a constant prediction"
                )
        return None

    def _differs_only_by_rounding(self, predictions: Array) -> bool:
        """int8 rounds probabilities below 1/512 to 0, which inflates the cross-entropy."""
        if not self._evaluation.split.signature.kind.has_labels:
            return False
        squared_error = np.square(predictions - self._keras_predictions).mean()
        variance = self._keras_predictions.var(axis=0).mean()
        return bool(squared_error <= MAX_ROUNDING_VARIANCE_FRACTION * variance)

    def _list_objectives(self) -> list[Objective]:
        """The search's objective, then the other metrics whose direction is known."""
        objective, names = self._evaluation.objective, self._evaluation.metrics
        others = [Objective.of(name) for name in names if METRICS[name].maximize is not None]
        return [objective, *others] if objective.metric in names else others
