"""One peer's search, as a program: `python -m benchmarks.live.peers ORDER.json`.

Each finished trial appends its best validation accuracy, and for a new leader its test
accuracy, to `scores.jsonl` beside the order.
"""

import json
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.live.tasks import TASKS, read_part

CORES = len(os.sched_getaffinity(0))


@dataclass
class Order:
    tool: str
    task: str
    data: str
    folder: str
    epochs: int
    seed: int = 0
    trials: int = 1000
    candidates: Sequence[dict[str, Any]] = ()
    best: float = 0.0
    testing_seconds: float = 0.0

    @cached_property
    def fitting(self) -> dict[str, Any]:
        x, y = read_part(Path(self.data), "train")
        validation = read_part(Path(self.data), "val")
        batch = TASKS[self.task].batch
        return {"x": x, "y": y, "validation_data": validation, "batch_size": batch, "verbose": 0}

    def record(self, score: float, model: Callable[[], Any]) -> None:
        """Testing is no part of a search, so the clock stands meanwhile."""
        now = time.time()
        entry = {"at": now - self.testing_seconds, "score": score}
        if score > self.best and not self.candidates:
            x, y = read_part(Path(self.data), "test")
            entry["test"] = float((model().predict(x, 256, verbose=0).argmax(axis=1) == y).mean())
            self.best, self.testing_seconds = score, self.testing_seconds + time.time() - now
        with (Path(self.folder) / "scores.jsonl").open("a") as log:
            log.write(json.dumps(entry) + "\n")


def plain(order: Order) -> None:
    """No search: the network and the recipe that an expert would write down."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(order.seed)
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for widths in ([16], [32, 32], [64, 64]):
        for width in widths:
            model.add(layers.Conv2D(width, 3, padding="same", use_bias=False))
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.ReLU())
        model.add(layers.MaxPool2D())
    for layer in (layers.Flatten(), layers.Dropout(0.25), layers.Dense(10, activation="softmax")):
        model.add(layer)
    x, y = read_part(Path(order.data), "train")
    steps = 4 * math.ceil(len(x) / 128)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 5, warmup_target=6e-3, warmup_steps=steps // 5
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=128, epochs=4, verbose=0)
    order.record(1.0, lambda: model)


def keras_tuner(order: Order) -> None:
    """As its guide shows: one process, with a build function and `tuner.search`."""
    import keras
    import keras_tuner as kt

    keras.utils.set_random_seed(order.seed)

    def build(hp: Any) -> Any:
        def choose(name: str, values: Sequence[Any]) -> Any:
            if order.candidates:
                return order.candidates[hp.Int("candidate", 0, len(order.candidates) - 1)][name]
            if isinstance(values, range):
                return hp.Int(name, values[0], values[-1], values.step)
            return hp.Choice(name, list(values))

        return TASKS[order.task].model(choose)

    kind, budget = {
        "kt-given": (kt.GridSearch, {}),
        "kt-random": (kt.RandomSearch, {"max_trials": order.trials}),
        "kt-hyperband": (kt.Hyperband, {"max_epochs": order.epochs, "hyperband_iterations": 100}),
    }[order.tool]

    class Tuner(kind):  # type: ignore[valid-type, misc]
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            order.record(trial.score, lambda: self.load_model(trial))

    # KerasTuner takes a seed of 0 for no seed.
    tuner = Tuner(build, "val_accuracy", seed=order.seed + 1, directory=order.folder, **budget)
    tuner.search(epochs=order.epochs, **order.fitting)


def _expert(order: Order, taken: Any, worker: int) -> None:
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(order.candidates):
            return
        values = order.candidates[number]
        model = TASKS[order.task].model(lambda name, _: values[name], steps_per_execution=32)  # noqa: B023
        history = model.fit(epochs=order.epochs, **order.fitting).history
        order.record(max(history["val_accuracy"]), lambda: model)  # noqa: B023


def _optuna(order: Order, taken: Any, worker: int) -> None:
    """TPE with a median pruner, on the expert's set-up."""
    import keras
    import optuna
    from optuna.storages.journal import JournalFileBackend

    keras.utils.set_random_seed(order.seed * CORES + worker)

    def objective(trial: optuna.Trial) -> float:
        def choose(name: str, values: Sequence[Any]) -> Any:
            return values[trial.suggest_int(name, 0, len(values) - 1)]

        model, scores = TASKS[order.task].model(choose, steps_per_execution=32), []

        def report(epoch: int, logs: dict[str, float]) -> None:
            scores.append(logs["val_accuracy"])
            trial.report(max(scores), epoch)
            model.stop_training = trial.should_prune()

        callback = keras.callbacks.LambdaCallback(on_epoch_end=report)
        keep_best = keras.callbacks.EarlyStopping(
            "val_accuracy", patience=order.epochs, restore_best_weights=True
        )
        model.fit(epochs=order.epochs, callbacks=[callback, keep_best], **order.fitting)
        order.record(max(scores), lambda: model)
        if len(scores) < order.epochs:
            raise optuna.TrialPruned
        return max(scores)

    optuna.create_study(
        study_name="search",
        storage=optuna.storages.JournalStorage(JournalFileBackend(f"{order.folder}/journal.log")),
        load_if_exists=True,
        direction="maximize",
        sampler=optuna.samplers.TPESampler(
            seed=order.seed * CORES + worker, n_startup_trials=5, multivariate=True, group=True
        ),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    ).optimize(objective)


def on_every_core(work: Callable[[Order, Any, int], None], order: Order) -> None:
    """One single-threaded process a core."""
    threads = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
    os.environ.update(dict.fromkeys(threads, "1"))
    context = multiprocessing.get_context("spawn")
    taken = context.Value("i", 0)
    processes = [context.Process(target=work, args=(order, taken, n)) for n in range(CORES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    given = Order(**json.loads(Path(sys.argv[1]).read_text()))
    if given.tool.startswith("kt-"):
        keras_tuner(given)
    elif given.tool == "plain":
        plain(given)
    else:
        on_every_core({"expert": _expert, "optuna": _optuna}[given.tool], given)
