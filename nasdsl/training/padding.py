"""Pads layer widths to a few sizes, so that candidates of different widths share a program.

A padded unit starts with zero weights on both sides. It outputs zero and receives a zero gradient,
so its weights stay zero and the other units train as they would without it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

from nasdsl.ir.device import DeviceProfile
from nasdsl.ir.graph import Call, Graph, Node
from nasdsl.ir.training import Training

COARSE_WIDTHS = (128, 512)
MIN_EMBEDDING_ROWS = 64
ZERO_PRESERVING_ACTIVATIONS = frozenset(
    {None, "linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish"}
    | {"hard_swish", "mish", "tanh", "softsign"}
)
ZERO_PRESERVING_LAYERS = frozenset({"BatchNormalization", "Dropout", "LeakyReLU", "PReLU"})


def round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def pad_graph(
    graph: Graph, training: Training, example_count: int, profile: DeviceProfile
) -> Graph:
    """Pad hidden dense layers and embedding tables. `example_count` is that of one epoch."""
    if training.optimizer == "ftrl":  # It divides by an accumulator that padding leaves at zero.
        return graph
    consumers: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for source_id in node.call.refs():
            consumers[source_id].append(node)
    # Padding may add half the cost of the compilation that it saves.
    max_extra_flops = profile.compile_seconds / 2 * profile.flops_per_second
    max_extra_flops /= example_count * training.epochs

    widths: dict[int, int] = {}
    for node in graph.nodes:
        if node.call.name != "Dense" or not _preserves_zeros(node):
            continue
        downstream = list(_iter_downstream(node, consumers))
        dense_nodes = [other for other in downstream if other.call.name == "Dense"]
        elementwise_nodes = [other for other in downstream if other.call.name != "Dense"]
        if dense_nodes and all(map(_preserves_zeros, elementwise_nodes)):
            width = node.shape[-1]
            unit_flops = (node.flops + sum(other.flops for other in dense_nodes)) / width
            padded_width = _choose_width(width, max_extra_flops / max(unit_flops, 1))
            widths |= dict.fromkeys(
                (other.id for other in (node, *elementwise_nodes)), padded_width
            )

    shapes = {node.id: node.shape for node in graph.nodes}
    return Graph(tuple(_pad_node(node, widths, shapes) for node in graph.nodes))


def _iter_downstream(node: Node, consumers: Mapping[int, list[Node]]) -> Iterator[Node]:
    """The nodes that read `node`'s units, up to the next dense or incompatible layer."""
    for consumer in consumers[node.id]:
        yield consumer
        if consumer.call.name != "Dense" and _preserves_zeros(consumer):
            yield from _iter_downstream(consumer, consumers)


def _preserves_zeros(node: Node) -> bool:
    layer = node.call.target
    if not isinstance(layer, Call):
        return False
    options = dict(layer.kwargs)
    match layer.name, layer.args:
        case "Activation", (activation,):
            return activation in ZERO_PRESERVING_ACTIVATIONS
        case "Dense", (_,):
            return options.get("activation") in ZERO_PRESERVING_ACTIVATIONS
    return layer.name in ZERO_PRESERVING_LAYERS and not options.keys() & {"axis", "noise_shape"}


def _choose_width(width: int, max_extra_units: float) -> int:
    choices = (*COARSE_WIDTHS, round_up_to_power_of_two(width), width)
    return next(choice for choice in choices if 0 <= choice - width <= max_extra_units)


def _pad_node(node: Node, widths: Mapping[int, int], shapes: Mapping[int, tuple[int, ...]]) -> Node:
    layer = node.call.target
    if not isinstance(layer, Call):
        return node
    width = widths.get(node.id, node.shape[-1])
    params, flops = node.params * width // node.shape[-1], node.flops
    if layer.name == "Dense":
        [source_id] = node.call.refs()
        input_width = widths.get(source_id, shapes[source_id][-1])
        params, flops = (input_width + 1) * width, 2 * input_width * width * prod(node.shape[:-1])
        if node.id in widths:
            layer = replace(layer, args=(width,))
    elif layer.name == "Dropout" and node.id in widths:
        layer = replace(layer, kwargs=(*layer.kwargs, ("width", node.shape[-1])))
    elif layer.name == "Embedding" and layer.args and isinstance(row_count := layer.args[0], int):
        # Folds differ in their number of categories.
        multiple = max(MIN_EMBEDDING_ROWS, round_up_to_power_of_two(row_count) // 8)
        row_count += -row_count % multiple
        layer = replace(layer, args=(row_count, *layer.args[1:]))
        params = row_count * width
    padded_call = replace(node.call, target=layer)
    return Node(node.id, padded_call, (*node.shape[:-1], width), params, flops, node.origin)
