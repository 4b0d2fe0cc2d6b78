"""The one definition of each metric and loss. Their formulas are in `data/portable`."""

from collections.abc import Callable
from typing import NamedTuple

from nasdsl.ir.graph import STANDALONE, Call, call
from nasdsl.ir.own import Own
from nasdsl.ir.tasks import TASKS, Asked, Task, tasks_in

CLASSIFICATION = tuple(task for task, kind in TASKS.items() if kind.has_labels)
REGRESSION: tuple[Task, ...] = ("regression",)


class Metric(NamedTuple):
    tasks: tuple[Task, ...]
    in_keras: Callable[[Task], Call | str | None] = lambda task: None
    """What an exported model is compiled with, to log it, if Keras has the same measure."""
    maximize: bool | None = False
    """None for a user's own, where the spec's `maximize` or `minimize` says."""
    needs_one_hot: bool = False
    is_always_reported: bool = False
    tunes_thresholds: bool = False
    """As the objective, it has labels given by the thresholds with the best validation F1."""
    uses_labels: bool = False
    """It scores the labels that thresholds give, and not the probabilities."""
    own: Own | Call | None = None
    """The user's function, or the call that makes one."""


class Loss(NamedTuple):
    tasks: tuple[Task, ...]
    in_keras: str
    """The target of its call. `{}` stands for `Binary` or `Categorical`, as the task needs."""
    needs_one_hot: bool = False
    needs_units: bool = False
    """It would mean something else on standardised targets."""
    sets_objective: bool = False
    """A regression under it does not aim at the mean, and so goes by `val_loss` unless told."""
    own: Own | Call | None = None


def _accuracy(task: Task) -> Call | str:
    return "accuracy" if task == "multiclass" else call("metrics.BinaryAccuracy", name="accuracy")


def _area(name: str, curve: str | None = None) -> Callable[[Task], Call]:
    return lambda task: call(
        "metrics.AUC", curve=curve, multi_label=task != "binary" or None, name=name
    )


def _f1(task: Task) -> Call:
    threshold = None if task == "multiclass" else 0.5
    return call("metrics.F1Score", average="macro", threshold=threshold, name="f1")


def _of_flags(kind: str, name: str) -> Callable[[Task], Call | None]:
    """Keras has no macro average of these."""
    return lambda task: call(f"metrics.{kind}", name=name) if task == "binary" else None


def _plain(kind: str, name: str) -> Callable[[Task], Call]:
    return lambda task: call(f"metrics.{kind}", name=name)


PENALISED = "val_penalised_loss"
"""With the weights' L1 and L2 penalties, as Keras's `val_loss` is."""
METRICS = {
    "val_loss": Metric(CLASSIFICATION + REGRESSION, is_always_reported=True),
    PENALISED: Metric(CLASSIFICATION + REGRESSION),
    "val_accuracy": Metric(CLASSIFICATION, _accuracy, maximize=True, uses_labels=True),
    "val_auc": Metric(CLASSIFICATION, _area("auc"), maximize=True, needs_one_hot=True),
    "val_pr_auc": Metric(
        CLASSIFICATION,
        _area("pr_auc", "PR"),
        maximize=True,
        needs_one_hot=True,
        tunes_thresholds=True,
    ),
    "val_f1": Metric(
        CLASSIFICATION,
        _f1,
        maximize=True,
        needs_one_hot=True,
        tunes_thresholds=True,
        uses_labels=True,
    ),
    "val_precision": Metric(
        CLASSIFICATION, _of_flags("Precision", "precision"), maximize=True, uses_labels=True
    ),
    "val_recall": Metric(
        CLASSIFICATION, _of_flags("Recall", "recall"), maximize=True, uses_labels=True
    ),
    "val_balanced_accuracy": Metric(CLASSIFICATION, maximize=True, uses_labels=True),
    "val_iou": Metric(CLASSIFICATION, maximize=True, uses_labels=True),
    "val_mae": Metric(REGRESSION, _plain("MeanAbsoluteError", "mae"), is_always_reported=True),
    "val_rmse": Metric(REGRESSION, _plain("RootMeanSquaredError", "rmse")),
    "val_r2": Metric(REGRESSION, _plain("R2Score", "r2"), maximize=True, is_always_reported=True),
    "val_mape": Metric(REGRESSION, _plain("MeanAbsolutePercentageError", "mape")),
}
LOSSES = {
    "crossentropy": Loss(CLASSIFICATION, "losses.{}Crossentropy"),
    "focal": Loss(CLASSIFICATION, "losses.{}FocalCrossentropy", needs_one_hot=True),
    "dice": Loss(CLASSIFICATION, "losses.Dice", needs_one_hot=True),
    "mse": Loss(REGRESSION, "losses.MeanSquaredError"),
    "mae": Loss(REGRESSION, "losses.MeanAbsoluteError"),
    "huber": Loss(REGRESSION, "losses.Huber"),
    "logcosh": Loss(REGRESSION, "losses.LogCosh"),
    "mape": Loss(REGRESSION, "losses.MeanAbsolutePercentageError", needs_units=True),
    "poisson": Loss(REGRESSION, "losses.Poisson", needs_units=True),
    "quantile": Loss(REGRESSION, f"{STANDALONE}.Pinball", sets_objective=True),
}
"""`auto` is the first that suits the task."""


def is_maximized(metric: str) -> bool:
    return metric in METRICS and bool(METRICS[metric].maximize)


def metrics_for(asked: Asked) -> list[str]:
    return [name for name, metric in METRICS.items() if {*tasks_in(asked)} & {*metric.tasks}]


def losses_for(asked: Asked) -> list[str]:
    """The targets of a mixed task are learned on one standard scale."""
    suited = [name for name, loss in LOSSES.items() if {*tasks_in(asked)} & {*loss.tasks}]
    return [name for name in suited if isinstance(asked, str) or not LOSSES[name].needs_units]


def on_test_data(metric: str) -> str:
    return metric.replace("val_", "test_", count=1)
