"""An ensemble of 2 networks from spec.nas

    python model.py train [DATA]    train from scratch
    python model.py predict DATA    answer with the model.keras beside this file, as CSV

preparation.py reads, splits and prepares the data. Runs on any Keras backend.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from preparation import (
    DECIMAL_MARKS,
    HELD_OUT,
    LABELS,
    MAIN,
    READER,
    SPLITTER,
    answers,
    as_fed,
    by_name,
    in_blocks,
    input_like,
    measure,
    prepare,
    rows_to_answer,
    run_command,
    shuffled_batches,
    training_sets,
)

__all__ = ["LABELS", "build_model", "predict", "train"]

MODEL = Path(__file__).with_name("model.keras")
DATA = None
keras.config.set_image_data_format("channels_last")  # Whatever keras.json says.


def trial_2() -> keras.Model:
    inputs = keras.Input(shape=(10,))
    # encode
    x = inputs[..., 0:2]
    x = layers.Rescaling(4)(x)
    x = keras.ops.expand_dims(x, -1)
    x = keras.ops.subtract(x, keras.ops.arange(4, dtype="float32"))
    x = layers.ReLU(max_value=1.0)(x)
    x = keras.ops.subtract(x, keras.ops.linspace(0.875, 0.125, 4, dtype="float32"))
    x = layers.EinsumDense("bcp,cpu->bcu", (2, 2), kernel_initializer="random_normal")(x)
    encode = layers.Reshape((4,))(x)
    x = inputs[..., 2:10]
    x = layers.Concatenate()([encode, x])
    # dense
    x = layers.Dense(8, activation="relu")(x)
    x = layers.Dropout(0.1)(x)
    # output
    outputs = layers.Dense(1, activation="sigmoid")(x)
    return keras.Model(inputs, outputs)


@dataclass(frozen=True)
class Voter:
    """One trained network of the average."""

    network: Callable[[], keras.Model]
    train: Callable[..., keras.Model]
    votes: int
    seed: int
    fold: int
    start: int  # Where its fold's inputs begin in a prepared example.
    first: Callable[[], dict[str, layers.Layer]] = dict  # These scale its inputs,
    last: Callable[[], list[layers.Layer]] = list  # and these restore its targets' units.

    def build(self) -> keras.Model:
        network = self.network()
        inputs = {name: input_like(x, name) for name, x in by_name(network.input).items()}
        x = as_fed(inputs | {name: layer(inputs[name]) for name, layer in self.first().items()})
        for layer in (network, *self.last()):
            x = layer(x)
        return keras.Model(as_fed(inputs), x)

    def sets(self, source: str | Path) -> list[Any]:
        sets = training_sets(READER, SPLITTER, HELD_OUT, self.fold, source)
        own = by_name(self.network().input)
        for place in (0, len(sets) // 2):
            x = {name: by_name(sets[place])[name] for name in own}
            if MAIN in x:
                x[MAIN] = x[MAIN][..., self.start : self.start + own[MAIN].shape[-1]]
            sets[place] = as_fed(x)
        return sets


class WeightAverage(keras.callbacks.Callback):
    """Keeps in `average` the weights of about the last ninth of the steps.

    This is polynomial-decay averaging (Shamir and Zhang, 2013), which needs no known end.
    """

    def __init__(self, model: keras.Model, average: keras.Model, every: int) -> None:
        super().__init__()
        self.pairs = list(zip(model.weights, average.weights, strict=True))
        self.every = every

    @staticmethod
    def interval(steps_an_epoch: int) -> int:
        """At every step, averaging would take a fifth of a dense network's time."""
        return min(8, max(1, steps_an_epoch // 16))

    def is_due(self, step: Any) -> Any:
        return (step % self.every == 0) | (step < 9 * self.every)

    def update(self, step: Any) -> None:
        share = ops.minimum(1.0, 9 * self.every / ops.cast(step, "float32"))
        for weight, mean in self.pairs:
            mean.assign(share * weight.value + (1 - share) * mean.value)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.is_due(step := int(self.model.optimizer.iterations)):
            self.update(step)


def averaged(
    members: Sequence[keras.Model], votes: Sequence[int], starts: Sequence[int]
) -> keras.Model:
    """One model that gives their weighted mean. Each has its main input at a place in `starts`."""
    own = [by_name(member.input) for member in members]
    inputs, width = {}, 0
    for tensors, start in zip(own, starts, strict=True):
        width = max(width, start + tensors[MAIN].shape[-1]) if MAIN in tensors else width
        for name, like in tensors.items():
            inputs[name] = input_like(like, name, width if name == MAIN else None)
    answers = []
    for member, tensors, count, start in zip(members, own, votes, starts, strict=True):
        x = {name: inputs[name] for name in tensors}
        if MAIN in x and any(starts):
            x[MAIN] = x[MAIN][..., start : start + tensors[MAIN].shape[-1]]
        answers.append(count * member(as_fed(x)))
    return keras.Model(as_fed(inputs), sum(answers[1:], answers[0]) / sum(votes))


class KeepBestEpoch(keras.callbacks.Callback):
    """Scores each epoch in the data's own units, and ends with the weights of the best."""

    def __init__(self, scored: keras.Model, x: Any, score: Any, patience: float = math.inf) -> None:
        super().__init__()
        self.scored, self.x, self.score, self.patience = scored, x, score, patience
        self.best = (-math.inf,)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs |= self.score(self.scored.predict(self.x, batch_size=256, verbose=0))
        merit = (logs["val_accuracy"], -logs["val_loss"])  # The loss breaks ties.
        if merit > self.best:
            self.best, self.epoch, self.weights = merit, epoch, self.scored.get_weights()
        self.model.stop_training |= epoch - self.epoch >= self.patience

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        print(f"Keeping the weights of epoch {self.epoch + 1}.")
        self.scored.set_weights(self.weights)


def train_trial_2(member: Voter, source: str | Path, callbacks: Sequence[Any]) -> keras.Model:
    x, y, x_val, y_val = member.sets(source)
    steps = math.ceil(len(y) / 8)
    keras.utils.set_random_seed(member.seed)
    model = member.build()
    average = member.build()

    def score(outputs: np.ndarray) -> dict[str, float]:
        return {
            "val_loss": measure("crossentropy", "binary", y_val, outputs),
            "val_accuracy": measure("accuracy", "binary", y_val, outputs),
        }

    model.compile(
        optimizer=keras.optimizers.Adam(
            learning_rate=keras.optimizers.schedules.CosineDecay(
                0.02, 4 * steps - 4 * steps // 3, warmup_target=0.02, warmup_steps=4 * steps // 3
            )
        ),
        loss=keras.losses.BinaryCrossentropy(),
    )
    model.fit(
        shuffled_batches(x, y, size=8, seed=member.seed),
        steps_per_epoch=steps,
        epochs=4,
        shuffle=False,
        callbacks=[
            WeightAverage(model, average, every=WeightAverage.interval(steps)),
            KeepBestEpoch(average, x_val, score),
            *callbacks,
        ],
        verbose=2,
    )
    return average


MEMBERS = (
    Voter(trial_2, train_trial_2, votes=1, seed=0, fold=0, start=0),
    Voter(trial_2, train_trial_2, votes=1, seed=1000003, fold=1, start=10),
)


def joined(models: Sequence[keras.Model]) -> keras.Model:
    return averaged(models, [each.votes for each in MEMBERS], [each.start for each in MEMBERS])


def build_model() -> keras.Model:
    return joined([member.build() for member in MEMBERS])


def train(source: str | Path, callbacks: Sequence[keras.callbacks.Callback] = ()) -> keras.Model:
    """A new model, each member trained on the examples and in the order that the search used."""
    return joined([member.train(member, source, copy.deepcopy(callbacks)) for member in MEMBERS])


def predict(source: Any, model: keras.Model) -> dict[str, Any]:
    """Columns of answers for a table, in a file or in memory."""
    rows = rows_to_answer(source, DECIMAL_MARKS)
    outputs = [model.predict(prepare(block), READER.batch, verbose=0) for block in in_blocks(rows)]
    return answers(np.concatenate(outputs), rows)


if __name__ == "__main__":
    run_command(__doc__, DATA, MODEL, train, keras.saving.load_model, predict)
