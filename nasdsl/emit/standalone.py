"""The parts of the training recipe that Keras lacks. Workers run them, and `model.py` copies them.

Each works on any backend, and needs no other but those in `data.portable`.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from nasdsl.data.portable.backbones import pretrained as pretrained
from nasdsl.data.portable.inputs import MAIN, as_fed, by_name, input_like


class Muon(keras.optimizers.Adam):
    """Muon (Jordan and others, 2024) for convolution and attention kernels; Adam for the rest.

    Keras's own Muon leaves just these kernels to Adam.
    """

    def orthogonalises(self, variable: Any) -> bool:
        return len(variable.shape) > 2 and min(variable.shape[-1], max(variable.shape[:-1])) > 1

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not self.orthogonalises(variable):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, 0.9 * momentum + gradient)
        x = ops.reshape(gradient + 0.9 * momentum, (-1, variable.shape[-1]))
        x, is_tall = x / (ops.norm(x) + 1e-7), x.shape[0] > x.shape[1]
        for _ in range(4):  # Newton-Schulz steps bring every singular value near 1.
            gram = ops.transpose(x) @ x if is_tall else x @ ops.transpose(x)
            mix = 2.0315 * gram @ gram - 4.775 * gram
            x = 3.4445 * x + (x @ mix if is_tall else mix @ x)
        # As under Adam at most, each weight moves by about the learning rate.
        step = learning_rate * max(x.shape) ** 0.5 * x
        self.assign_sub(variable, ops.reshape(step, variable.shape))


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


class StopAfter(keras.callbacks.Callback):
    """Ends a training after so many batches, in mid-epoch if need be."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = int(self.model.optimizer.iterations) >= self.steps


class Reweighted(keras.losses.Loss):
    """The loss as if each class were `class_weights` times as common as it is.

    Weighted examples make it seem so. With this, the model itself still learns true probabilities.
    """

    def __init__(self, loss: keras.losses.Loss, class_weights: Sequence[float]) -> None:
        super().__init__()
        self.loss, self.class_weights = loss, list(map(float, class_weights))

    def call(self, y_true: Any, y_pred: Any) -> Any:
        outputs = y_pred.shape[-1]
        odds = ops.concatenate([1 - y_pred, y_pred], axis=-1) if outputs == 1 else y_pred
        odds = odds * ops.convert_to_tensor(self.class_weights)
        return self.loss.call(y_true, odds[..., -outputs:] / ops.sum(odds, axis=-1, keepdims=True))


class MaskedLoss(keras.losses.Loss):
    """`loss` over the pixels whose class index is not `ignore_index`.

    `y_true` holds class indices. With `one_hot`, they are one-hot encoded for `loss`.
    """

    def __init__(
        self, loss: keras.losses.Loss, ignore_index: int = -1, one_hot: bool = False
    ) -> None:
        super().__init__()
        self.loss, self.ignore_index, self.one_hot = loss, ignore_index, one_hot

    def call(self, y_true: Any, y_pred: Any) -> Any:
        rank = len(y_pred.shape)
        y_true = y_true if len(y_true.shape) == rank else y_true[..., None]
        mask = ops.not_equal(y_true, self.ignore_index)
        if self.one_hot:
            y_true = ops.one_hot(ops.cast(y_true[..., 0], "int32"), y_pred.shape[-1])
        # These constants add nothing to a sum over pixels, as in Dice, and have a finite logarithm.
        losses = self.loss.call(ops.where(mask, y_true, 0.0), ops.where(mask, y_pred, 1e-7))
        if len(losses.shape) < rank - 1:  # The loss has already reduced over the pixels.
            return losses
        weights = ops.cast(mask if len(losses.shape) == rank else mask[..., 0], losses.dtype)
        return losses * ops.divide_no_nan(weights, ops.mean(weights))


class Pinball(keras.losses.Loss):
    """Least where the share `quantile` of the targets lies below the answers."""

    def __init__(self, quantile: float) -> None:
        super().__init__()
        self.quantile = quantile

    def call(self, y_true: Any, y_pred: Any) -> Any:
        error = y_true - y_pred
        return ops.mean(ops.maximum(self.quantile * error, (self.quantile - 1) * error), axis=-1)


class OwnLoss(keras.losses.Loss):
    """A function of `y_true` and `y_pred`, or another loss, as one that takes weights."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = getattr(function, "call", function)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


class ByTarget(keras.losses.Loss):
    """The sum of a loss for each of the targets, whose outputs stand side by side."""

    def __init__(self, losses: Sequence[keras.losses.Loss], widths: Sequence[int]) -> None:
        super().__init__()
        self.losses, self.starts = losses, [sum(widths[:n]) for n in range(1, len(widths))]

    def call(self, y_true: Any, y_pred: Any) -> Any:
        parts = (ops.split(each, self.starts, axis=-1) for each in (y_true, y_pred))
        return sum(loss.call(*own) for loss, *own in zip(self.losses, *parts, strict=True))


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
