"""JAX: many steps of many trainings in one compiled call, with their state on the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, final

import jax
import keras
import numpy as np

from nasdsl.data.portable.inputs import by_name, count_rows, rows_of
from nasdsl.data.split import Array, Rows
from nasdsl.emit.builder import build_model
from nasdsl.training.backends.jax_data import get_device_arrays
from nasdsl.training.backends.jax_state import create_initial_state
from nasdsl.training.backends.jax_steps import PaddedBatch, StatelessModel
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.padding import round_up_to_power_of_two
from nasdsl.training.predictor import Predict, get_prediction_batch_size
from nasdsl.training.program import PreparedJob, Program
from nasdsl.training.trainer import Heartbeat, Trainer, TrainerState

MAX_STEPS_PER_CALL = 64
MIN_STEPS_PER_CALL = 16
"""Unless a limit below is lower. Otherwise a call has at most an eighth of an epoch."""
MAX_CALL_SECONDS = 0.25


@final
class JaxTrainer(Trainer):
    """Every array of the state has a leading axis of slots, and the program's padded shape.

    A call always has the same shapes. Missing rows, steps and slots are masked.
    """

    def __init__(self, program: Program, sample_job: PreparedJob) -> None:
        super().__init__(program)
        self._arrays, self._model = get_device_arrays(), StatelessModel(program, sample_job)
        self._jobs = [sample_job]
        self._state: Any = None
        self._hyperparameters: Any = None
        self._unpadded_slices: list[Any] = []
        self._host_state: dict[str, list[Array]] = {}
        """The groups of `_state` that have been copied to the host since it last changed."""
        self._penalties: Array = np.empty(0)
        self.steps_per_call = _choose_steps_per_call(program, sample_job)
        batch_size = get_prediction_batch_size(
            program.graph, program.batch_size, program.profile.is_accelerator
        )
        validation_size = max(1, len(sample_job.batches.split.validation))
        self._prediction_rows = min(
            round_up_to_power_of_two(validation_size),
            round_up_to_power_of_two(math.ceil(batch_size / program.stack_size**0.5)),
        )

        self._train_steps = jax.jit(self._map_slots(self._model.train_steps), donate_argnums=0)
        self._predict = jax.jit(self._map_slots(self._model.predict))
        self._compile_functions()

    def load_jobs(
        self, jobs: Sequence[PreparedJob], checkpoints: Sequence[Checkpoint | None]
    ) -> None:
        self.unload_jobs()
        self._jobs = list(jobs)
        states = list(map(_get_starting_state, jobs, checkpoints, strict=True))
        self._unpadded_slices = jax.tree.map(_get_slices, states)
        self._state = self._arrays.copy_to_device(
            jax.tree.map(self._stack_arrays, self._model.variables, *states)
        )
        values = zip(*(job.hyperparameters for job in self._get_slot_jobs()), strict=True)
        self._hyperparameters = self._arrays.copy_to_device(list(map(np.stack, values)))

    def unload_jobs(self) -> bool:
        self._state, self._host_state = None, {}
        return True

    def train_segments(self, rows: Sequence[Rows], loss_sums: Sequence[float]) -> list[float]:
        self._host_state, batch_size = {}, self.program.batch_size
        row_count = max(map(len, rows))
        masked_count = row_count - (0 if self.program.masks_rows else row_count % batch_size)
        call_rows = self.steps_per_call * batch_size
        calls = [
            (start, min(start + call_rows, masked_count), (self.steps_per_call, batch_size))
            for start in range(0, masked_count, call_rows)
        ]
        if masked_count < row_count:
            calls.append((masked_count, row_count, (1, row_count - masked_count)))

        losses: list[Any] = []
        row_counts: list[Array] = []
        for start, end, shape in calls:
            # Dispatch is asynchronous: this call's data is prepared while the last call runs.
            batches, counts = self._gather_batches(
                [slot_rows[start:end] for slot_rows in rows], shape
            )
            jax.block_until_ready(losses[-2:-1])
            self._state, call_losses = self._train_steps(
                self._state, self._hyperparameters, batches
            )
            losses.append(call_losses)
            row_counts.append(counts)
        totals = np.hstack(jax.device_get(losses), dtype=float) * np.hstack(row_counts)
        # A sequential sum does not depend on how the epoch was cut into segments.
        totals = np.column_stack([loss_sums, totals[: len(rows)]]).cumsum(axis=1)
        return list(totals[:, -1].tolist())

    def predict(self, rows: Sequence[Rows], heartbeat: Heartbeat) -> list[Array | None]:
        weights, size = self._state.average or self._state.weights, self._prediction_rows
        results: list[Any] = []
        for start in range(0, max(map(len, rows)), size):
            x = self._gather_inputs(
                self._pad_rows([slot_rows[start:][:size] for slot_rows in rows], (size,))
            )
            jax.block_until_ready(results[-2:-1])
            results.append(self._predict(weights, self._hyperparameters, x))
            heartbeat()
        if not results:
            return [None] * len(rows)
        output_batches, (self._penalties, *_) = zip(*jax.device_get(results), strict=True)
        outputs = np.concatenate(output_batches, axis=1)
        return [
            outputs[slot, : len(slot_rows)] if len(slot_rows) else None
            for slot, slot_rows in enumerate(rows)
        ]

    def get_penalty(self, slot: int) -> float:
        return float(self._penalties[slot])

    def get_scored_weights(self, slot: int) -> list[Array]:
        return self._fetch_group("average" if self.program.averaging_interval else "weights", slot)

    def get_state(self, slot: int) -> TrainerState:
        return TrainerState(*(self._fetch_group(name, slot) for name in TrainerState._fields))

    def update_learning_rate(self, slot: int, update: Callable[[float], float]) -> None:
        variables = self._model.variables.optimizer
        index = list(map(id, variables)).index(id(self._model.optimizer.learning_rate))
        rates = np.array(jax.device_get(self._state.optimizer[index]))
        rates[slot] = update(float(rates[slot]))
        self._state.optimizer[index] = self._arrays.copy_to_device(rates)
        self._host_state.pop("optimizer", None)

    def _map_slots(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.program.stack_size > 1:
            return jax.vmap(function)

        def call_single_slot(*arguments: Any) -> Any:
            result = function(*jax.tree.map(lambda array: array[0], arguments))
            return jax.tree.map(lambda array: array[None], result)

        return call_single_slot

    def _compile_functions(self) -> None:
        """Fill the caches of both functions now, so that no epoch's time includes it."""
        sharding = jax.sharding.SingleDeviceSharding(self._arrays.device)

        def describe_array(array: Any) -> jax.ShapeDtypeStruct:
            shape = (self.program.stack_size, *array.shape)
            return jax.ShapeDtypeStruct(shape, array.dtype, sharding=sharding)

        state = jax.tree.map(describe_array, self._model.variables)
        hyperparameters = list(map(describe_array, self._jobs[0].hyperparameters))
        batches, _ = self._gather_batches([], (self.steps_per_call, self.program.batch_size))
        with ThreadPoolExecutor(1) as executor:  # XLA releases the GIL.
            pending = executor.submit(
                self._train_steps.lower(state, hyperparameters, batches).compile
            )
            x = self._gather_inputs(self._pad_rows([], (self._prediction_rows,)))
            self._predict.lower(state.average or state.weights, hyperparameters, x).compile()
            pending.result()

    def _get_slot_jobs(self) -> list[PreparedJob]:
        """An empty slot reads the data of the first job."""
        return self._jobs + self._jobs[:1] * (self.program.stack_size - len(self._jobs))

    def _stack_arrays(self, variable: keras.Variable, *arrays: Array) -> Array:
        stacked = np.zeros((self.program.stack_size, *variable.shape), variable.dtype)
        for slot, array in enumerate(arrays):
            stacked[slot, ...][_get_slices(array)] = array
        return stacked

    def _fetch_group(self, name: str, slot: int) -> list[Array]:
        if name not in self._host_state:
            self._host_state[name] = jax.device_get(getattr(self._state, name))
        pairs = zip(self._host_state[name], getattr(self._unpadded_slices[slot], name), strict=True)
        return [np.array(array[slot, ...][slices]) for array, slices in pairs]

    def _pad_rows(self, rows: Sequence[Rows], shape: tuple[int, ...]) -> Rows:
        """An array of shape `(slots, *shape)`, filled up with each slot's first training row."""
        padded = np.empty((self.program.stack_size, math.prod(shape)), np.intp)
        padded[:] = [job.batches.split.train[:1] for job in self._get_slot_jobs()]
        for slot, slot_rows in enumerate(rows):
            padded[slot, : len(slot_rows)] = slot_rows
        return padded.reshape(-1, *shape)

    def _gather_inputs(self, rows: Rows) -> Any:
        batches = [job.batches for job in self._get_slot_jobs()]
        # On a CPU, a copy of the inputs would only duplicate the mapped file.
        memory = self._jobs[0].job.device.memory_bytes if self.program.profile.is_accelerator else 0
        return self._arrays.gather_inputs(batches, rows, memory)

    def _gather_batches(
        self, rows: Sequence[Rows], shape: tuple[int, int]
    ) -> tuple[PaddedBatch, Array]:
        """`shape` is `(steps, batch size)`. Also returns each batch's row count on the host."""
        (step_count, batch_size), padded = shape, self._pad_rows(rows, shape)
        lengths = np.zeros((self.program.stack_size, 1), np.int32)
        lengths[: len(rows), 0] = list(map(len, rows))
        counts = np.clip(
            lengths - batch_size * np.arange(step_count, dtype=np.int32), 0, batch_size
        )
        pairs = zip(self._get_slot_jobs(), padded, strict=True)
        targets = [job.batches.get_targets(indices) for job, indices in pairs]
        y, weights = jax.tree.map(lambda *arrays: np.stack(arrays), *targets)
        batches = PaddedBatch(
            self._gather_inputs(padded), *self._arrays.copy_to_device((y, weights, counts))
        )
        return batches, counts


def _choose_steps_per_call(program: Program, job: PreparedJob) -> int:
    graph, profile, size = program.graph, program.profile, program.stack_size
    may_convolve = any(
        "Conv" in node.call.name or node.call.name == "pretrained" for node in graph.nodes
    )
    # On a CPU, XLA uses its fast convolution kernels only outside loops and conditionals.
    if not profile.is_accelerator and (may_convolve or program.custom_code):
        return 1
    step_flops = size * program.batch_size * graph.flops
    limit = min(
        MAX_STEPS_PER_CALL,
        max(MIN_STEPS_PER_CALL, job.batches.steps_per_epoch / 8),
        MAX_CALL_SECONDS / profile.estimate_step_seconds(len(graph.nodes), step_flops),
        profile.chunk_bytes / (size * job.batches.count_batch_bytes()),
    )
    return max(1, min(round_up_to_power_of_two(int(limit) + 1) // 2, job.batches.steps_per_epoch))


def _get_slices(array: Array) -> tuple[slice, ...]:
    """The index of `array` within a padded one."""
    return tuple(map(slice, array.shape))


def _get_starting_state(job: PreparedJob, checkpoint: Checkpoint | None) -> TrainerState:
    if checkpoint is None:
        return create_initial_state(job)
    if checkpoint.position.finished:  # It holds only the best weights.
        state = create_initial_state(job)
        return state._replace(
            weights=checkpoint.weights, average=checkpoint.weights if state.average else []
        )
    return TrainerState(*(getattr(checkpoint, name) for name in TrainerState._fields))


create_trainer = JaxTrainer
build_inference_model = build_model


def create_predict_function(model: keras.Model, sample: Any) -> Predict:
    arrays = get_device_arrays()
    groups = model.trainable_variables, model.non_trainable_variables
    values = arrays.copy_to_device([[variable.value for variable in group] for group in groups])
    call_model = jax.jit(partial(model.stateless_call, training=False))
    compiled_sizes = defaultdict[Hashable, set[int]](set)  # By the shapes of one row.

    def predict(x: Any) -> Array:
        # A partial batch is padded to a size that is already compiled.
        row_count = count_rows(x)
        sizes = compiled_sizes[tuple(array.shape[1:] for array in by_name(x).values())]
        sizes.add(size := min((size for size in sizes if size >= row_count), default=row_count))
        padded = arrays.copy_to_device(rows_of(x, np.arange(size) % row_count))
        return np.asarray(jax.device_get(call_model(*values, padded)[0])[:row_count])

    return predict


def predict_once(model: keras.Model, x: Any) -> Array:
    return create_predict_function(model, x)(x)


def create_host_scope() -> AbstractContextManager[object]:
    """On a GPU, each eager operation would be compiled for it, which is several times slower."""
    scope: AbstractContextManager[object] = jax.default_device(jax.devices("cpu")[0])
    return scope


@contextmanager
def disable_optimizations() -> Iterator[None]:
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"
