"""Which trainings can run as one vectorised program (a stack), and how many fit in one."""

from collections.abc import Hashable
from math import prod

from nasdsl.ir.device import Device
from nasdsl.ir.graph import Call, Graph
from nasdsl.ir.training import Training
from nasdsl.training.hyperparameters import HyperparameterLifter
from nasdsl.training.padding import pad_graph

STACKABLE_LAYERS = frozenset(
    {"Input", "Dense", "EinsumDense", "Embedding", "Flatten", "Reshape", "Rescaling"}
    | {"Activation", "LeakyReLU", "PReLU", "ReLU", "BatchNormalization", "LayerNormalization"}
    | {"Dropout", "GaussianNoise", "Add", "Concatenate", "Multiply"}
    | {f"Random{name}" for name in ("Contrast", "Flip", "Rotation", "Translation", "Zoom")}
    | {
        f"{name}{rank}D"
        for name in ("Conv", "SpatialDropout", "MaxPooling", "AveragePooling")
        for rank in (1, 2)
    }
    | {f"Global{name}Pooling{rank}D" for name in ("Max", "Average") for rank in (1, 2)}
)
MAX_STACK_SIZE = 32
MAX_STACK_PARAMS = 8_000_000
"""Above this, the optimizer's memory traffic takes longer than a step's kernel launches."""
BYTES_PER_PARAMETER = 32
"""Weights, gradients, two optimizer slots, the best weights, and a checkpoint being written."""
BYTES_PER_ACTIVATION = 12
"""In float32: the value, its gradient, and one intermediate."""
STRUCTURAL_SETTINGS = frozenset(Training.model_fields) - {
    *("lr", "weight_decay", "decay", "decay_steps", "decay_patience", "min_lr", "shuffle"),
    *("epochs", "steps", "patience", "patience_from", "min_delta", "monitor", "transform"),
}
"""The fields of `Training` that a compiled program depends on."""


def has_stackable_layers(graph: Graph) -> bool:
    """Stacked recurrent, attention and custom layers would lose their specialised kernels."""
    return all(
        node.call.name in STACKABLE_LAYERS or str(node.call.target).startswith("ops.")
        for node in graph.nodes
    )


def has_independent_rows(graph: Graph, training: Training) -> bool:
    """Dice and activity penalties combine the rows of a batch regardless of their weights."""
    layers = [node.call.target for node in graph.nodes if isinstance(node.call.target, Call)]
    has_activity_penalty = any("activity_regularizer" in dict(layer.kwargs) for layer in layers)
    return not (training.loss == "dice" or has_activity_penalty)


def estimate_training_bytes(param_count: int, activation_count: int) -> int:
    return BYTES_PER_PARAMETER * param_count + BYTES_PER_ACTIVATION * activation_count


def get_trained_graph(
    graph: Graph, training: Training, example_count: int, device: Device
) -> Graph:
    """`graph` with the widths at which it trains on `device`."""
    is_padded = device.backend == "jax" and has_stackable_layers(graph)
    return pad_graph(graph, training, example_count, device.profile) if is_padded else graph


def get_structure_key(graph: Graph, training: Training) -> Hashable:
    """Equal for trainings that are likely to share a program. `graph` is already padded."""
    settings = tuple(getattr(training, name) for name in STRUCTURAL_SETTINGS)
    return hash((HyperparameterLifter().lift_graph(graph), settings))


def get_max_stack_size(graph: Graph, training: Training, device: Device) -> int:
    """The size up to which a stack costs little more than one training. `graph` is padded.

    `device` must be an accelerator: a CPU has no idle arithmetic units for a second training.
    """
    profile = device.profile
    if not (has_stackable_layers(graph) and has_independent_rows(graph, training)):
        return 1
    activation_count = training.batch * sum(prod(node.shape) for node in graph.nodes)
    idle_flops = profile.estimate_step_seconds(len(graph.nodes), 0) * profile.flops_per_second
    limits = (
        MAX_STACK_SIZE,
        MAX_STACK_PARAMS / max(graph.params, 1),
        idle_flops / max(training.batch * graph.flops, 1),
        device.memory_bytes / 2 / estimate_training_bytes(graph.params, activation_count),
    )
    return max(1, int(min(limits)))
