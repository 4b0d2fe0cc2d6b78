"""TensorFlow: many training steps in one call of one graph. This is the tuned CPU path.

A step is that of `keras.Model.train_step`, without the metrics.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf

from nasdsl.data.portable.inputs import rows_of
from nasdsl.data.split import Array
from nasdsl.emit.builder import build_model, instantiate
from nasdsl.emit.recipe import loss_call
from nasdsl.emit.standalone import Muon
from nasdsl.ir.graph import Graph
from nasdsl.training.backends import generic, tensorflow_layers
from nasdsl.training.backends.stateful import StatefulTrainer
from nasdsl.training.backends.variables import get_dropout_substitutes
from nasdsl.training.batches import Chunk
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.predictor import Predict
from nasdsl.training.program import PreparedJob, Program


@final
class TensorFlowTrainer(StatefulTrainer):
    def __init__(self, program: Program, sample_job: PreparedJob) -> None:
        super().__init__(program, sample_job)
        batches, batch_size = sample_job.batches, program.batch_size
        sample = _get_arrays(batches.get_sample())
        specs = tf.nest.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), sample
        )
        self._train_steps = _trace_function(self._run_steps, tf.TensorSpec((), tf.float64), *specs)
        # With no rows this trains nothing, but makes TensorFlow optimise the graph now.
        self._train_steps(np.zeros(()), *_slice_rows(sample, slice(0)))
        if program.uses_xla:
            # XLA compiles a full and a partial batch now, so that no epoch's time includes it.
            row_count = batch_size + len(batches.split.train) % batch_size
            self._train_chunk(batches.get_sample(row_count), 0.0)
            self._untrained_seed = None

    def load_jobs(
        self, jobs: Sequence[PreparedJob], checkpoints: Sequence[Checkpoint | None]
    ) -> None:
        super().load_jobs(jobs, checkpoints)
        for layer in self.model.layers:
            if isinstance(layer, tensorflow_layers.PooledDropout):
                layer.update_pool()

    def get_callback_model(self) -> keras.Model:
        # A callback may save the model, which must then load with Keras alone.
        loss = loss_call(self._job.job.training, self._job.batches.split.signature.asked)
        self.model.compile(self.optimizer, instantiate(loss))
        return self.model

    def _build_model(self, graph: Graph, *, is_trained: bool) -> keras.Model:
        substitutes = self._substitutes | {"layers.PieceLookup": tensorflow_layers.PieceLookup}
        if is_trained and not self.program.exclusive_job_key:
            dropout = partial(tensorflow_layers.PooledDropout, batch=self.program.batch_size)
            substitutes |= get_dropout_substitutes(dropout) | {
                "layers.BatchNormalization": tensorflow_layers.FusedBatchNormalization,
                "layers.RandomTranslation": tensorflow_layers.MatrixTranslation,
            }
        return build_inference_model(graph, substitutes)

    def _create_predict_function(self, sample: Any) -> Predict:
        return create_predict_function(self._validation_model, sample, self.program.shard_count)

    def _train_chunk(self, chunk: Chunk, loss_sum: float) -> float:
        return float(self._train_steps(np.array(loss_sum), *_get_arrays(chunk)))

    def _run_steps(self, loss_sum: Any, *arrays: Any) -> Any:
        batch_size, run_step = self.program.batch_size, self._run_step
        if self.program.uses_xla:
            run_step = tf.function(run_step, autograph=False, jit_compile=True)

        def run_next_step(start: Any, loss_sum: Any) -> Any:
            end = start + batch_size
            return end, loss_sum + run_step(*_slice_rows(arrays, slice(start, end)))

        row_count = tf.shape(arrays[1])[0]
        return tf.while_loop(
            lambda start, _: start < row_count, run_next_step, (0, loss_sum), parallel_iterations=1
        )[1]

    def _run_step(self, x: Any, y: Any, weights: Any = None) -> Any:
        model, average = self.model, self._average
        with tf.GradientTape() as tape:
            predicted = _call_in_shards(model, x, self.program.shard_count, training=True)
            loss = tf.add_n([self._loss(y, predicted, weights), *model.losses])
        gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
        _apply_gradients(self.optimizer, gradients, model.trainable_weights)
        if average:
            step = self.optimizer.iterations.value.read_value()
            tf.cond(average.is_due(step), lambda: average.update(step), lambda: None)
        return tf.cast(loss, tf.float64) * tf.cast(tf.shape(y)[0], tf.float64)


create_trainer = TensorFlowTrainer
create_host_scope = disable_optimizations = nullcontext
predict_once = generic.predict_once


def build_inference_model(graph: Graph, substitutes: dict[str, Any] | None = None) -> keras.Model:
    model = build_model(graph, substitutes)
    tensorflow_layers.convolve_group_by_group(model)
    return model


def create_predict_function(model: keras.Model, sample: Any, shard_count: int = 1) -> Predict:
    def get_spec(array: Array, tensor: Any) -> Any:
        return tf.TensorSpec(tensor.shape, array.dtype)

    predict = _trace_function(
        lambda x: _call_in_shards(model, x, shard_count, training=False),
        tf.nest.map_structure(get_spec, sample, model.input),
    )
    predict(sample)
    return lambda x: predict(x).numpy()


def has_accelerator() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _call_in_shards(model: keras.Model, x: Any, shards: int, *, training: bool) -> Any:
    """TensorFlow runs them side by side, forwards and backwards. Each is normalised on its own."""
    x = tf.nest.map_structure(lambda each, like: tf.cast(each, like.dtype), x, model.input)
    if shards == 1:
        return model(x, training=training)
    count = tf.shape(tf.nest.flatten(x)[0])[0]
    parts = (
        tf.nest.map_structure(partial(tf.gather, indices=rows), x)
        for rows in tf.split(tf.range(count + -count % shards) % count, shards)
    )
    return tf.concat([model(part, training=training) for part in parts], 0)[:count]


def _get_arrays(chunk: Chunk) -> list[Any]:
    return [part for part in chunk if part is not None]


def _slice_rows(parts: Sequence[Any], rows: slice) -> list[Any]:
    return [rows_of(part, rows) for part in parts]


def _trace_function(function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
    """One graph for any number of rows, so that a last, partial batch needs no second trace."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return lambda *arrays: concrete(*tf.nest.map_structure(tf.constant, arrays))


def _apply_gradients(optimizer: Any, gradients: list[Any], weights: list[Any]) -> None:
    """`optimizer.apply`, with one kernel a weight where TensorFlow has one with Keras's formula."""
    kind = type(optimizer)
    adam = kind in (keras.optimizers.Adam, keras.optimizers.AdamW, Muon)
    has_kernel = adam or (kind is keras.optimizers.SGD and optimizer.momentum)
    if not has_kernel:
        optimizer.apply(gradients, weights)
        return
    rate = tf.cast(tf.convert_to_tensor(optimizer.learning_rate), tf.float32)
    count = tf.cast(optimizer.iterations.value + 1, tf.float32)
    if adam:
        slot_names = ["m", "v"]
        kernel = tf.raw_ops.ResourceApplyAdam
        settings = {
            "beta1": optimizer.beta_1,
            "beta2": optimizer.beta_2,
            "beta1_power": optimizer.beta_1**count,
            "beta2_power": optimizer.beta_2**count,
            "epsilon": optimizer.epsilon,
        }
    else:
        slot_names = ["accum"]
        kernel = tf.raw_ops.ResourceApplyKerasMomentum
        settings = {"momentum": optimizer.momentum, "use_nesterov": optimizer.nesterov}
    # The optimizer's variables end with the slots of each weight in turn.
    slots = iter(optimizer.variables[-len(slot_names) * len(weights) :])
    for gradient, weight in zip(gradients, weights, strict=True):
        handles = {name: next(slots).value.handle for name in slot_names}
        if gradient is None:
            continue
        if optimizer.clipnorm:
            gradient = tf.clip_by_norm(gradient, optimizer.clipnorm)
        if optimizer.clipvalue:
            gradient = keras.ops.clip(gradient, -optimizer.clipvalue, optimizer.clipvalue)
        if optimizer.weight_decay is not None:
            weight.value.assign_sub(weight.value * (rate * optimizer.weight_decay))
        # An embedding's gradient is sparse, and Keras treats a repeated token its own way.
        is_sparse = isinstance(gradient, tf.IndexedSlices)
        if is_sparse or (kind is Muon and optimizer.orthogonalises(weight)):
            optimizer.update_step(gradient, weight, rate)
        else:
            kernel(var=weight.value.handle, grad=gradient, lr=rate, **handles, **settings)
        if weight.constraint is not None:
            weight.assign(weight.constraint(weight))
    optimizer.iterations.assign_add(1)
