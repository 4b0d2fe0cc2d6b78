"""The variables of a program: its hyperparameters, and the state of its models."""

from collections.abc import Sequence
from functools import partial
from typing import Any, final

import keras
import numpy as np
from keras import ops

from nasdsl.training.hyperparameters import BIND, HYPERPARAMETER


@final
class ElasticNet(keras.regularizers.Regularizer):
    """`L1L2` with coefficients that may be variables. An `l2` of None omits its term."""

    def __init__(self, l1: Any = 0.0, l2: Any = 0.0, absolute: Any = ops.absolute) -> None:
        self.l1, self.l2, self._absolute = l1, l2, absolute

    def __call__(self, x: Any) -> Any:
        penalty = self.l1 * ops.sum(self._absolute(x))
        return penalty if self.l2 is None else penalty + self.l2 * ops.sum(ops.square(x))


def create_argument_variable(shape: tuple[int, ...] = ()) -> keras.Variable:
    """A float32 variable that mixed precision does not cast."""
    return keras.Variable(np.ones(shape, np.float32), trainable=False, autocast=False)


def get_substitutes(hyperparameters: Sequence[keras.Variable]) -> dict[str, Any]:
    """What `instantiate` needs for lifted calls, apart from a backend's dropout layers."""
    return {
        HYPERPARAMETER: hyperparameters.__getitem__,
        BIND: bind_variables,
        "regularizers.L1L2": ElasticNet,
    }


def get_dropout_substitutes(dropout_class: Any) -> dict[str, Any]:
    """Keras's dropout layers branch on their rate in Python, so it cannot be a variable."""
    spatial = {
        f"layers.SpatialDropout{rank}D": partial(
            dropout_class, noise_shape=(None, *(1,) * rank, None)
        )
        for rank in (1, 2, 3)
    }
    return {"layers.Dropout": dropout_class, **spatial}


def get_seed_variables(model: keras.Model) -> list[keras.Variable]:
    """The states of its seed generators, which Keras does not count among the weights."""
    weight_ids = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weight_ids]


def bind_variables(instance: Any, **variables: keras.Variable) -> Any:
    vars(instance).update(variables)  # `setattr` would make Keras track them as weights.
    return instance
