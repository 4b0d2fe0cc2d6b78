"""Splits a job into the structure that is compiled and the values that are its arguments."""

from dataclasses import dataclass
from typing import NamedTuple

import keras

from nasdsl.data.preprocessor import scale_for
from nasdsl.data.split import Array, Split
from nasdsl.emit.recipe import build_masked_loss_call, calibrated, loss_call, optimizer_call
from nasdsl.emit.standalone import WeightAverage
from nasdsl.ir.device import COMPILED_BACKENDS, DeviceProfile
from nasdsl.ir.graph import Call, Graph
from nasdsl.ir.own import OwnCode
from nasdsl.training.batches import Batches
from nasdsl.training.hyperparameters import HyperparameterLifter
from nasdsl.training.job import Job
from nasdsl.training.precision import in_bfloat16, wants_bfloat16, wants_xla
from nasdsl.training.rewrites import pieces_by_lookup, pooling_first
from nasdsl.training.stacking import get_trained_graph, has_independent_rows


@dataclass(frozen=True)
class Program:
    """Everything that compilation depends on. Trainings with equal programs share a trainer."""

    graph: Graph
    """From the stored inputs to the input of the loss."""
    validation_graph: Graph | None
    """In float32, as in an export. None if `graph` itself is validated."""
    optimizer: Call
    loss: Call
    hyperparameter_shapes: tuple[tuple[int, ...], ...]
    batch_size: int
    averaging_interval: int | None
    stored_dtypes: tuple[str, ...]
    has_sample_weights: bool
    allows_tf32: bool
    uses_xla: bool
    """On TensorFlow."""
    shard_count: int
    stack_size: int
    masks_rows: bool
    """Whether a partial batch may be padded with rows whose sample weight is zero."""
    profile: DeviceProfile
    custom_code: OwnCode | None
    exclusive_job_key: str | None
    """The key of the only job that may use it, in which case it is an unmodified Keras model.

    Callbacks may save that model, and `train_on_batch` keeps state of its own.
    """


class PreparedJob(NamedTuple):
    """One job as a trainer receives it."""

    job: Job
    batches: Batches
    program: Program
    hyperparameters: list[Array]
    graph: Graph
    """Without padding or lifting: it defines the shapes and initial values of the weights."""
    optimizer: Call
    """Without lifting: it defines the optimizer's initial state."""


def prepare_job(job: Job, split: Split) -> PreparedJob:
    backend, training = keras.backend.backend(), job.training
    batches = Batches(split, training, job.graph.inputs)
    is_shared = backend in COMPILED_BACKENDS and job.callbacks is None

    network = job.graph
    if is_shared:
        network = get_trained_graph(network, training, len(split.train), job.device)
    target_scale = training.learns_in_units and scale_for(split.target_scales, training)
    graph = network.between(split.scaling, target_scale.unbounded_layers if target_scale else ())
    validation_graph = network.between(split.scaling)
    if is_shared and backend == "tensorflow":
        graph, validation_graph = pieces_by_lookup(graph), pieces_by_lookup(validation_graph)
    if is_shared:
        graph = pooling_first(graph)
    if wants_bfloat16(network, training):
        graph = in_bfloat16(graph)
    has_validation_model = training.average or validation_graph != graph

    optimizer = program_optimizer = optimizer_call(training, batches.total_steps)
    build_loss_call = build_masked_loss_call if batches.is_masked else loss_call
    loss = build_loss_call(training, split.signature.asked)
    if batches.class_weights is not None:
        loss = calibrated(loss, training, tuple(batches.class_weights.tolist()))
    # TensorFlow simplifies constant scaling, which is worth more than one trace for all folds.
    lifter = HyperparameterLifter(["Rescaling"] if backend == "tensorflow" else [])
    if is_shared:
        graph, validation_graph = lifter.lift_graph(graph), lifter.lift_graph(validation_graph)
        program_optimizer, loss = lifter.lift_call(optimizer), lifter.lift_call(loss)

    # `MaskedLoss` divides by the batch's labelled pixel count, which padding rows would change.
    is_paddable = job.own is None and not batches.is_masked
    masks_rows = is_paddable and has_independent_rows(job.graph, training)
    arrays = (split.y, *map(split.array, job.graph.inputs))
    interval = WeightAverage.interval(batches.steps_per_epoch)
    program = Program(
        graph=graph,
        validation_graph=validation_graph if has_validation_model else None,
        optimizer=program_optimizer,
        loss=loss,
        hyperparameter_shapes=tuple(value.shape for value in lifter.values),
        batch_size=training.batch,
        averaging_interval=interval if training.average else None,
        stored_dtypes=tuple(array.dtype.str for array in arrays),
        has_sample_weights=split.weights is not None or batches.class_weights is not None,
        allows_tf32=training.precision != "float32",
        uses_xla=wants_xla(job.graph, training, batches.steps_per_epoch),
        shard_count=job.shards,
        stack_size=job.stack_size if is_shared and masks_rows else 1,
        masks_rows=masks_rows,
        profile=job.device.profile,
        custom_code=job.own,
        exclusive_job_key=None if is_shared else job.key,
    )
    unpadded_graph = job.graph.between(split.scaling)
    return PreparedJob(job, batches, program, lifter.values, unpadded_graph, optimizer)
