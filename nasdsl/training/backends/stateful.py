"""The base class of the trainers whose one slot is a Keras model with its own variables."""

import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from nasdsl.data.split import Array, Rows
from nasdsl.emit.builder import instantiate
from nasdsl.emit.standalone import WeightAverage
from nasdsl.ir.graph import Graph
from nasdsl.training.backends.variables import (
    create_argument_variable,
    get_seed_variables,
    get_substitutes,
)
from nasdsl.training.batches import Chunk
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.precision import is_recurrent
from nasdsl.training.predictor import Predict, get_prediction_batch_size, predict_in_batches
from nasdsl.training.program import PreparedJob, Program
from nasdsl.training.trainer import Heartbeat, Trainer, TrainerState


class StatefulTrainer(Trainer):
    def __init__(self, program: Program, sample_job: PreparedJob) -> None:
        super().__init__(program)
        self._job = sample_job
        self._hyperparameters = list(map(create_argument_variable, program.hyperparameter_shapes))
        self._substitutes = (
            get_substitutes(self._hyperparameters) if not program.exclusive_job_key else {}
        )
        self.model = self._build_seeded_model(sample_job.job.seed)
        self._untrained_seed: int | None = sample_job.job.seed
        """The seed whose initial weights `model` holds, until it is first loaded."""
        self._seeds = get_seed_variables(self.model)
        self.optimizer = instantiate(program.optimizer, self._substitutes)
        self.optimizer.build(self.model.trainable_weights)
        # Each of the optimizer's variables starts as a constant.
        self._optimizer_constants = [
            variable.numpy().flat[0] for variable in self.optimizer.variables
        ]
        self._loss = instantiate(program.loss, self._substitutes)

        self._validation_model = self._scored_model = self.model
        if program.validation_graph:
            self._validation_model = self._build_model(program.validation_graph, is_trained=False)
        self._average: WeightAverage | None = None
        if program.averaging_interval:
            self._scored_model = self._validation_model
            self._average = WeightAverage(
                self.model, self._scored_model, program.averaging_interval
            )

        batches = sample_job.batches
        self._chunk_rows = program.batch_size * max(
            1, program.profile.chunk_bytes // batches.count_batch_bytes()
        )
        self._prediction_rows = program.shard_count * get_prediction_batch_size(
            program.validation_graph or program.graph,
            program.batch_size,
            program.profile.is_accelerator,
        )
        with self._preserve_seeds():
            self._predict = self._create_predict_function(batches.get_sample().x)

    @abstractmethod
    def _build_model(self, graph: Graph, *, is_trained: bool) -> keras.Model: ...

    @abstractmethod
    def _create_predict_function(self, sample: Any) -> Predict:
        """For `_validation_model`."""

    @abstractmethod
    def _train_chunk(self, chunk: Chunk, loss_sum: float) -> float:
        """Train on its batches in turn, and add its examples' losses to `loss_sum`."""

    def load_jobs(
        self, jobs: Sequence[PreparedJob], checkpoints: Sequence[Checkpoint | None]
    ) -> None:
        [self._job], [checkpoint] = jobs, checkpoints
        _assign_all(self._hyperparameters, self._job.hyperparameters)
        if checkpoint is None:
            self._initialize_variables()
        else:
            _assign_all(self.model.weights, checkpoint.weights)
            if not checkpoint.position.finished:
                _assign_all(self._seeds, checkpoint.seeds)
                _assign_all(self.optimizer.variables, checkpoint.optimizer)
        if self._average:
            average = checkpoint.average if checkpoint else []
            _assign_all(self._scored_model.weights, average or self.model.weights)
        self._untrained_seed = None

    def train_segments(self, rows: Sequence[Rows], loss_sums: Sequence[float]) -> list[float]:
        [segment], [loss_sum] = rows, loss_sums
        for start in range(0, len(segment), self._chunk_rows):
            chunk = self._job.batches.get_chunk(segment[start : start + self._chunk_rows])
            loss_sum = self._train_chunk(chunk, loss_sum)
        return [loss_sum]

    def predict(self, rows: Sequence[Rows], heartbeat: Heartbeat) -> list[Array | None]:
        if not len(rows[0]):
            return [None]
        if self._validation_model is not self._scored_model:
            _assign_all(self._validation_model.weights, self._scored_model.weights)
        get_inputs, batch_size = self._job.batches.get_inputs, self._prediction_rows
        with self._preserve_seeds():
            return [predict_in_batches(self._predict, get_inputs, rows[0], batch_size, heartbeat)]

    def get_penalty(self, slot: int) -> float:
        return float(sum(self._validation_model.losses))

    def get_scored_weights(self, slot: int) -> list[Array]:
        return list(self._scored_model.get_weights())

    def get_state(self, slot: int) -> TrainerState:
        return TrainerState(
            self.model.get_weights(),
            [variable.numpy() for variable in self._seeds],
            [variable.numpy() for variable in self.optimizer.variables],
            self._scored_model.get_weights() if self._average else [],
        )

    def update_learning_rate(self, slot: int, update: Callable[[float], float]) -> None:
        rate = float(keras.ops.convert_to_numpy(self.optimizer.learning_rate))
        self.optimizer.learning_rate = update(rate)

    def _build_seeded_model(self, seed: int) -> keras.Model:
        # Unseeded Keras layers take their seeds from `random`. `set_random_seed` would also
        # clear TensorFlow's kernel cache, and with it the graphs of the cached trainers.
        random.seed(seed)
        return self._build_model(self.program.graph, is_trained=True)

    def _initialize_variables(self) -> None:
        if self._untrained_seed != (seed := self._job.job.seed):
            _assign_all(self.model.variables, self._build_seeded_model(seed).variables)
        # Before it is built, an optimizer has only its step count and any constant learning rate.
        values = instantiate(self._job.optimizer).variables
        slots = list(zip(self.optimizer.variables, self._optimizer_constants, strict=True))
        values += [np.full(slot.shape, constant) for slot, constant in slots[len(values) :]]
        _assign_all(self.optimizer.variables, values)

    @contextmanager
    def _preserve_seeds(self) -> Iterator[None]:
        """Recurrent layers draw dropout masks during inference, which must not affect training."""
        seeds = self._seeds if is_recurrent(self.program.graph) else []
        values = [seed.numpy() for seed in seeds]
        yield
        _assign_all(seeds, values)


def _assign_all(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
