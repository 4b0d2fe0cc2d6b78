"""What `precision=auto` may trade exact agreement with `fit` for: bfloat16, or XLA."""

import os
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import keras

from nasdsl.ir.graph import Call, Graph, Node
from nasdsl.ir.training import Training

GAINERS = frozenset({"Dense", "Conv1D", "Conv2D", "Conv3D"})
"""The layers whose arithmetic bfloat16 speeds up."""
FOLLOWERS = frozenset(
    {"Activation", "Add", "BatchNormalization", "Concatenate", "Dropout", "Flatten", "ReLU"}
    | {"DepthwiseConv2D"}
    | {f"{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2)}
)
"""The layers that are safe in bfloat16, which saves casting to float32 and back around them."""
MIN_STEP_FLOPS = 16e6
MIN_FLOPS_A_WEIGHT = 100
"""Below either of these, the casts cost more than the quicker arithmetic saves."""
OLDER_INSTRUCTIONS = ("SSE", "AVX2")

RECURRENT = frozenset({"Bidirectional", "GRU", "LSTM", "SimpleRNN"})
SLOW_UNDER_XLA = ("Conv", "MaxPooling", "AveragePooling", "Random")
MIN_XLA_TIME_STEPS = 8000
"""In an epoch. With fewer, a short trial does not win back the time that compiling takes."""
MAX_XLA_TIME_STEP_FLOPS = 8e6
"""Above this, arithmetic outweighs the overhead that XLA removes."""


def is_recurrent(graph: Graph) -> bool:
    return any(node.call.name in RECURRENT for node in graph.nodes)


def wants_xla(graph: Graph, training: Training, steps: int) -> bool:
    """Recurrent layers run thousands of tiny operations a batch, which XLA fuses."""
    names = {node.call.name for node in graph.nodes}
    if training.precision != "auto" or not is_recurrent(graph):
        return False
    length = max(graph.inputs.values(), key=lambda node: len(node.shape)).shape[0]
    if steps * length < MIN_XLA_TIME_STEPS or keras.backend.backend() != "tensorflow":
        return False
    if _gpus():  # cuDNN is quicker still, but it cannot take the masks of padded text.
        return any(dict(node.call.kwargs).get("mask") for node in graph.nodes)
    is_slow = any(
        part in name and not name.startswith("Global") for name in names for part in SLOW_UNDER_XLA
    )
    return training.batch * graph.flops / length <= MAX_XLA_TIME_STEP_FLOPS and not is_slow


def allow_tf32(allowed: bool) -> None:
    """Unless told not to, NVIDIA GPUs round float32 to 10 bits when they multiply matrices."""
    name = keras.backend.backend()
    backend = import_module(name)
    if name == "tensorflow":
        backend.config.experimental.enable_tensor_float_32_execution(allowed)
    elif name == "jax":
        backend.config.update("jax_default_matmul_precision", None if allowed else "float32")
    elif name == "torch":
        backend.backends.cuda.matmul.allow_tf32 = backend.backends.cudnn.allow_tf32 = allowed


def wants_bfloat16(graph: Graph, training: Training) -> bool:
    if training.precision != "auto":
        return training.precision == "bfloat16"
    return pays(graph, training.batch) and has_bfloat16()


def pays(graph: Graph, batch: int) -> bool:
    gainers = [node for node in graph.nodes if node.call.name in GAINERS]
    flops = batch * sum(node.flops for node in gainers)
    return flops >= max(
        MIN_STEP_FLOPS, MIN_FLOPS_A_WEIGHT * graph.params, 0.8 * batch * graph.flops
    )


@cache
def has_bfloat16() -> bool:
    """Whether the hardware computes in bfloat16 natively; emulated, it is slower than float32."""
    if keras.backend.backend() == "jax":
        [device, *_] = import_module("jax").devices()
        return float(getattr(device, "compute_capability", 0)) >= 8
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    if gpus := _gpus():
        details = tf.config.experimental.get_device_details(gpus[0])
        return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(OLDER_INSTRUCTIONS)
    if is_capped or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False  # Only oneDNN has such kernels. TensorFlow's own are fifty times slower.
    processors = Path("/proc/cpuinfo")
    return processors.exists() and "avx512_bf16" in processors.read_text()


def _gpus() -> list[object]:
    import tensorflow as tf

    return list(tf.config.get_visible_devices("GPU"))


def in_bfloat16(graph: Graph) -> Graph:
    """Weights stay float32, and so do the input's scaling and the output layer."""
    first = next(index for index, node in enumerate(graph.nodes) if node.call.name in GAINERS)
    nodes = list(graph.nodes)
    nodes[first:] = (
        node if node is nodes[-1] or node.origin == "output" else _mixed(node)
        for node in nodes[first:]
    )
    return Graph(tuple(nodes))


def _mixed(node: Node) -> Node:
    layer = node.call.target
    if not isinstance(layer, Call) or layer.name not in GAINERS | FOLLOWERS:
        return node
    layer = replace(layer, kwargs=tuple(dict(layer.kwargs, dtype="mixed_bfloat16").items()))
    return replace(node, call=replace(node.call, target=layer))
