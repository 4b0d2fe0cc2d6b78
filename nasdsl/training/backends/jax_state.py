"""The initial values of a training's variables, computed without compiling for each shape.

JAX compiles an initializer anew for every shape, which takes longer than a small trial.
"""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache

import keras
import numpy as np
from keras import initializers

from nasdsl.data.split import Array
from nasdsl.emit.builder import build_model, instantiate
from nasdsl.ir.graph import Graph
from nasdsl.training.backends.variables import get_seed_variables
from nasdsl.training.program import PreparedJob
from nasdsl.training.stacking import has_stackable_layers
from nasdsl.training.trainer import TrainerState

UNIFORM_POOL_SIZE = 2**20


@contextmanager
def defer_initialization(graph: Graph) -> Iterator[None]:
    """Variables created in this scope have an initializer and no value, if `graph` allows it.

    Other layers may load or assign their weights while they are built.
    """
    is_deferred = has_stackable_layers(graph)
    try:
        with keras.StatelessScope(initialize_variables=False) if is_deferred else nullcontext():
            yield
    finally:
        # Keras would initialise the deferred variables at the end of the next stateless scope.
        keras.backend.clear_session(free_memory=False)


def create_initial_state(prepared: PreparedJob) -> TrainerState:
    """The values that Keras gives the unpadded model and its optimizer under the job's seed."""
    optimizer = instantiate(prepared.optimizer)
    random.seed(prepared.job.seed)  # Unseeded Keras layers take their seeds from `random`.
    with defer_initialization(prepared.graph):
        model = build_model(prepared.graph)
        optimizer.build(model.trainable_weights)
    weights, seeds, optimizer_values = (
        list(map(_get_initial_value, variables))
        for variables in (model.weights, get_seed_variables(model), optimizer.variables)
    )
    return TrainerState(
        weights, seeds, optimizer_values, weights if prepared.job.training.average else []
    )


def _get_initial_value(variable: keras.Variable) -> Array:
    initializer, shape, size = variable._initializer, variable.shape, math.prod(variable.shape)
    match initializer:
        case None:
            return np.asarray(variable.value)
        case initializers.Zeros() | initializers.Ones():
            return np.full(shape, isinstance(initializer, initializers.Ones), variable.dtype)
        case initializers.RandomUniform(minval=low, maxval=high) if size <= UNIFORM_POOL_SIZE:
            pass
        case initializers.GlorotUniform(input_axes=None) if size <= UNIFORM_POOL_SIZE:
            high = math.sqrt(6 / (size / shape[-1] + size / shape[-2]))
            low = -high
        case _:
            return np.asarray(initializer(shape, dtype=variable.dtype))
    # A JAX random number depends only on the key and on its index in the flattened array.
    return np.asarray(low + (high - low) * _draw_uniform(initializer.seed)[:size].reshape(shape))


@lru_cache(maxsize=32)
def _draw_uniform(seed: int) -> Array:
    return np.asarray(keras.random.uniform((UNIFORM_POOL_SIZE,), seed=seed))
