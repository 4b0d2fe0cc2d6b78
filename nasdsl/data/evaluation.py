"""Predictions -> scores. Trials, exports, ensembles and yardsticks are all judged by this code."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nasdsl.data.assembly import assembled, formula
from nasdsl.data.portable.batches import balanced_weights, count_classes
from nasdsl.data.portable.metrics import best_thresholds, measure, weighted_thresholds
from nasdsl.data.split import Array, Rows, Split
from nasdsl.ir.data import Signature
from nasdsl.ir.metrics import METRICS, PENALISED
from nasdsl.ir.training import Objective, Training

Thresholds = tuple[float, ...]


@dataclass(frozen=True)
class Evaluation:
    split: Split
    training: Training
    """It says which loss is `val_loss`, and how labels are chosen."""
    objective: Objective
    metrics: tuple[str, ...]
    penalty: Callable[[], float] = float
    """That of the model's weights."""

    @classmethod
    def of(
        cls, split: Split, training: Training, objective: Objective, metrics: Iterable[str]
    ) -> Self:
        wanted = dict.fromkeys(["val_loss", *metrics])
        return cls(split, training, objective, tuple(name for name in wanted if name in METRICS))

    def thresholds(self, rows: Rows, predicted: Array) -> Thresholds:
        """By which labels are given. These rows choose them, and so must not be the test set."""
        split, task = self.split, self.split.signature.task
        if self.training.tunes_thresholds(self.objective):
            return best_thresholds(task, split.y[rows], predicted, split.weights_of(rows))
        weights = class_weights(split, self.training) if self.training.calibrate else None
        return () if weights is None else weighted_thresholds(task, weights.tolist())

    def scores(self, rows: Rows, predicted: Array, thresholds: Sequence[float]) -> dict[str, float]:
        split, task = self.split, self.split.signature.asked
        given = task, split.y[rows], predicted, split.weights_of(rows), thresholds
        formulas = {name: assembled(formula(name, self.training, task)) for name in self.metrics}
        scores = {name: measure(each, *given) for name, each in formulas.items()}
        return scores | {n: scores[n] + self.penalty() for n in {PENALISED} & scores.keys()}

    def of_model(self, model: Any) -> Self:
        return replace(self, penalty=lambda: float(sum(model.losses)))

    def validate(self, predicted: Array) -> dict[str, float]:
        rows = self.split.validation
        return self.scores(rows, predicted, self.thresholds(rows, predicted))


def class_weights(split: Split, training: Training) -> Array | None:
    if training.class_weight == "none":
        return None
    if training.class_weight == "balanced":
        rows = split.train
        return balanced_weights(split.y[rows], split.signature.classes, split.weights_of(rows))
    return np.array(training.class_weight, np.float32)


def uses_absolute_error(training: Training, objective: Objective) -> bool:
    return objective.metric == "val_mae" or (objective.metric, training.loss) == ("val_loss", "mae")


def get_constant(split: Split, rows: Rows, training: Training, objective: Objective) -> Array:
    """The best prediction for `rows` that ignores the inputs."""
    signature, y, weights = split.signature, split.y[rows], split.weights_of(rows)
    if signature.task == "multiclass" or signature.ignore_label is not None:
        counts = count_classes(y, signature.classes, weights)
        # A binary task's one output is the probability of the last class.
        return np.asarray(counts / counts.sum())[-signature.outputs :]
    is_quantile = (objective.metric, training.loss) == ("val_loss", "quantile")
    if signature.task == "regression" and (is_quantile or uses_absolute_error(training, objective)):
        level = training.quantile if is_quantile else 0.5
        return np.asarray(np.quantile(y, level, axis=0, weights=weights, method="inverted_cdf"))
    return np.asarray(np.average(y, 0, weights))


def get_selection_objective(signature: Signature, objective: Objective) -> Objective:
    """For a classifier the loss, which varies less from sample to sample than other metrics."""
    return Objective.of("val_loss") if signature.kind.has_labels else objective
