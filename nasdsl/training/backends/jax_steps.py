"""A program's training and inference, as pure functions of the variables of one training."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import keras

from nasdsl.emit.builder import build_model, instantiate
from nasdsl.emit.standalone import WeightAverage
from nasdsl.training.backends.jax_layers import get_training_substitutes
from nasdsl.training.backends.jax_state import defer_initialization
from nasdsl.training.backends.variables import (
    create_argument_variable,
    get_seed_variables,
    get_substitutes,
)
from nasdsl.training.program import PreparedJob, Program
from nasdsl.training.trainer import TrainerState


class PaddedBatch(NamedTuple):
    """Only the first `row_count` rows are trained on. With none, the step changes nothing."""

    x: Any
    y: Any
    weights: Any
    row_count: Any


@final
class StatelessModel:
    def __init__(self, program: Program, sample_job: PreparedJob) -> None:
        self._is_accelerator = program.profile.is_accelerator
        self._hyperparameters = list(map(create_argument_variable, program.hyperparameter_shapes))
        self._row_count = create_argument_variable()
        substitutes = get_substitutes(self._hyperparameters)
        substitutes |= get_training_substitutes(self._row_count)
        self.optimizer = instantiate(program.optimizer, substitutes)
        self._loss = instantiate(program.loss, substitutes)
        with defer_initialization(sample_job.graph):
            self._model = self._validation_model = build_model(program.graph, substitutes)
            self.optimizer.build(self._model.trainable_weights)
            if program.validation_graph:
                self._validation_model = build_model(program.validation_graph, substitutes)
        self._average: WeightAverage | None = None
        if interval := program.averaging_interval:
            self._average = WeightAverage(self._model, self._validation_model, interval)
        self.variables = TrainerState(
            self._model.weights,
            get_seed_variables(self._model),
            self.optimizer.variables,
            self._validation_model.weights if self._average else [],
        )
        """The Keras variable that each array of a state corresponds to."""

    def train_steps(
        self, state: TrainerState, hyperparameters: Sequence[Any], batches: PaddedBatch
    ) -> tuple[TrainerState, jax.Array]:
        """`batches` has a leading axis of steps. Returns the new state and each step's loss."""
        # On an accelerator, a conditional copies its predicate to the host.
        is_branchless, is_single_step = self._is_accelerator, len(batches.y) == 1

        def train_step(state: TrainerState, batch: PaddedBatch) -> tuple[TrainerState, jax.Array]:
            is_valid = batch.row_count > 0
            update = partial(self._update_weights, hyperparameters, batch)
            carry = state, jnp.float32(0)
            state, loss = _apply_if(is_valid, update, carry, is_branchless or is_single_step)
            if self._average:
                is_due = is_valid & self._average.is_due(state.optimizer[0])
                average = _apply_if(
                    is_due, partial(self._update_average, state), state.average, is_branchless
                )
                state = state._replace(average=average)
            return state, loss

        if is_single_step:  # Even an unrolled scan puts its body in a separate computation.
            state, loss = train_step(state, jax.tree.map(lambda array: array[0], batches))
            return state, loss[None]
        return jax.lax.scan(train_step, state, batches)

    def predict(
        self, weights: Sequence[Any], hyperparameters: Sequence[Any], x: Any
    ) -> tuple[jax.Array, jax.Array]:
        """The outputs, and the regularisation loss."""
        model = self._validation_model
        variables, values = [*model.weights, *self._hyperparameters], [*weights, *hyperparameters]
        with _create_scope(variables, values):
            return model(x, training=False), sum(model.losses, jnp.float32(0))

    def _update_weights(
        self, hyperparameters: Sequence[Any], batch: PaddedBatch, carry: tuple[TrainerState, Any]
    ) -> tuple[TrainerState, jax.Array]:
        state, model = carry[0], self._model
        variables = [*chain(*self.variables), *self._hyperparameters, self._row_count]
        values = [*chain(*state), *hyperparameters, batch.row_count]
        indices = {id(variable): index for index, variable in enumerate(variables)}
        trainable = [values[indices[id(weight)]] for weight in model.trainable_weights]

        def compute_loss(trainable: list[Any]) -> tuple[jax.Array, list[Any]]:
            scope = _create_scope([*variables, *model.trainable_weights], [*values, *trainable])
            with scope:
                predicted = model(batch.x, training=True)
                loss = self._loss(batch.y, predicted, _mask_weights(batch, predicted.ndim - 1))
                return sum(model.losses, loss), list(map(scope.get_current_value, variables))

        (loss, values), gradients = jax.value_and_grad(compute_loss, has_aux=True)(trainable)
        with _create_scope(variables, values) as scope:
            self.optimizer.apply(gradients)
        groups = (list(map(scope.get_current_value, group)) for group in self.variables)
        return TrainerState(*groups), loss

    def _update_average(self, state: TrainerState, average: list[Any]) -> list[Any]:
        assert self._average
        variables = [*self.variables.weights, *self.variables.average]
        with _create_scope(variables, [*state.weights, *average]) as scope:
            self._average.update(state.optimizer[0])
        return list(map(scope.get_current_value, self.variables.average))


def _apply_if(
    predicate: Any, function: Callable[[Any], Any], value: Any, is_branchless: bool
) -> Any:
    if is_branchless:
        return jax.tree.map(partial(jnp.where, predicate), function(value), value)
    return jax.lax.cond(predicate, function, lambda value: value, value)


def _create_scope(variables: Sequence[keras.Variable], values: Sequence[Any]) -> Any:
    mapping = list(zip(variables, values, strict=True))
    return keras.StatelessScope(mapping, collect_losses=True, initialize_variables=False)


def _mask_weights(batch: PaddedBatch, rank: int) -> Any:
    """Sample weights with which Keras's mean over the batch is the mean over its valid rows."""
    size = len(batch.y)
    mask = (jnp.arange(size) < batch.row_count) * (size / jnp.maximum(batch.row_count, 1))
    if batch.weights is None:
        return mask.reshape(-1, *(1,) * (rank - 1))
    return batch.weights * mask.reshape(-1, *(1,) * (batch.weights.ndim - 1))
