"""Training settings -> the Keras calls for the optimizer, the loss and when to stop."""

from collections.abc import Collection, Iterable
from typing import Any

from nasdsl.ir.graph import STANDALONE, Call, call
from nasdsl.ir.metrics import LOSSES, METRICS, Loss
from nasdsl.ir.tasks import TASKS, Asked, Task
from nasdsl.ir.training import Objective, Training

# Each optimizer's class and Keras's default rate for it, which a schedule needs spelled out.
OPTIMIZERS = {
    "adam": ("Adam", 1e-3),
    "adamw": ("AdamW", 1e-3),
    "sgd": ("SGD", 1e-2),
    "rmsprop": ("RMSprop", 1e-3),
    "nadam": ("Nadam", 1e-3),
    "adagrad": ("Adagrad", 1e-3),
    "adadelta": ("Adadelta", 1e-3),
    "adamax": ("Adamax", 1e-3),
    "ftrl": ("Ftrl", 1e-3),
    "lion": ("Lion", 1e-3),
    "muon": ("Muon", 3e-3),
}
EXPONENTIAL_DECAY, PLATEAU_DECAY = 0.01, 0.1


def optimizer_call(training: Training, steps: Any) -> Call:
    """`steps` is the length of the whole training: a number, or source code that gives one."""
    name, _ = OPTIMIZERS[training.optimizer]
    return call(
        f"{STANDALONE if training.optimizer == 'muon' else 'optimizers'}.{name}",
        learning_rate=schedule_call(training, steps),
        momentum=training.momentum,
        nesterov=training.nesterov or None,
        beta_1=training.beta1,
        beta_2=training.beta2,
        epsilon=training.epsilon,
        clipnorm=training.clipnorm,
        clipvalue=training.clipvalue,
        weight_decay=training.weight_decay,
    )


def schedule_call(training: Training, steps: Any) -> Call | float:
    rate = training.lr or OPTIMIZERS[training.optimizer][1]
    cosine = "optimizers.schedules.CosineDecay"
    match training.schedule:
        case "constant" | "plateau":
            return rate
        case "cosine":
            return call(cosine, rate, steps)
        case "flat_cosine":
            # Warmup-stable-decay (Hägele and others, 2024), by a warmup that starts at its target.
            flat = steps // 3
            return call(cosine, rate, steps - flat, warmup_target=rate, warmup_steps=flat)
        case "warmup_cosine":
            warmup = steps // 10
            return call(cosine, 0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup)
        case "linear":
            return call("optimizers.schedules.PolynomialDecay", rate, steps, end_learning_rate=0.0)
        case "exponential":
            steps, factor = training.decay_steps or steps, training.decay or EXPONENTIAL_DECAY
            return call("optimizers.schedules.ExponentialDecay", rate, steps, decay_rate=factor)


def _loss(training: Training, task: Task) -> Loss:
    return LOSSES[training.loss_for(task)]


def wants_one_hot(training: Training, task: Asked, metrics: Collection[str] = ()) -> bool:
    """Keras smooths labels, and computes some losses and metrics, only on one-hot targets."""
    if task != "multiclass":
        return False
    for_loss = training.label_smoothing > 0 or _loss(training, task).needs_one_hot
    for_metrics = any(METRICS[name].needs_one_hot for name in metrics if name in METRICS)
    return for_loss or for_metrics


def loss_call(training: Training, task: Asked, metrics: Collection[str] = ()) -> Call:
    """`metrics` are those that Keras is to compute from the same targets."""
    if not isinstance(task, str):
        losses = tuple(_loss_call(training, each, TASKS[each].loss_family) for each, _ in task)
        return call(f"{STANDALONE}.ByTarget", losses, tuple(head.outputs for head in task))
    is_sparse = task == "multiclass" and not wants_one_hot(training, task, metrics)
    return _loss_call(training, task, "SparseCategorical" if is_sparse else TASKS[task].loss_family)


def build_masked_loss_call(
    training: Training, task: Asked, ignore_index: int | None = None
) -> Call:
    """The loss for masks with ignored pixels. It takes class indices, never one-hot targets."""
    return call(
        f"{STANDALONE}.MaskedLoss",
        loss_call(training, task),
        ignore_index=ignore_index,
        one_hot=wants_one_hot(training, task) or None,
    )


def _loss_call(training: Training, task: Task, family: str) -> Call:
    loss = _loss(training, task)
    return call(
        loss.in_keras.format(family),
        *filter(None, [loss.own]),
        label_smoothing=training.label_smoothing or None,
        quantile=training.quantile if training.loss_for(task) == "quantile" else None,
    )


def metric_calls(metrics: Iterable[str], task: Asked) -> list[Call | str]:
    calls = (METRICS[name].in_keras(task) for name in metrics if isinstance(task, str))
    return list(filter(None, calls))


def calibrated(loss: Call, training: Training, class_weights: object) -> Call:
    """`class_weights` are numbers, or source code that gives them."""
    is_skewing = training.calibrate and training.class_weight != "none"
    return call(f"{STANDALONE}.Reweighted", loss, class_weights) if is_skewing else loss


def _is_plain(training: Training, task: Task) -> bool:
    """Whether its loss is Keras's own, and takes the targets as they are."""
    return task != "multiclass" and _loss(training, task).in_keras.startswith("losses.")


def evaluation_calls(training: Training, task: Task, metrics: Collection[str]) -> list[Call | str]:
    """A loss and then metrics that take targets as the search has them, classes as numbers."""
    plain = Training(loss=training.loss if _is_plain(training, task) else "auto")
    suited = [
        name for name in metrics if name in METRICS and not wants_one_hot(plain, task, [name])
    ]
    # Keras's F1 takes a column of targets, where users have a flat array.
    suited = [name for name in suited if (task, name) != ("binary", "val_f1")]
    return [loss_call(plain, task), *metric_calls(suited, task)]


def stopping_call(training: Training, objective: Objective) -> Call | None:
    """Where patience goes by a monitor of its own, and not by the best epoch."""
    if training.patience is None or training.has_plain_patience:
        return None
    return call(
        "callbacks.EarlyStopping",
        **_watching(training.watched(objective)),
        patience=training.patience,
        min_delta=training.min_delta or None,
        start_from_epoch=training.patience_from or None,
    )


def plateau_call(training: Training, objective: Objective) -> Call | None:
    if training.schedule != "plateau":
        return None
    return call(
        "callbacks.ReduceLROnPlateau",
        **_watching(training.watched_for_plateaus(objective)),
        factor=training.decay or PLATEAU_DECAY,
        patience=training.decay_patience,
        min_delta=0.0,
        min_lr=training.min_lr or None,
    )


def _watching(watched: Objective) -> dict[str, str]:
    return {"monitor": watched.metric, "mode": "max" if watched.maximize else "min"}
