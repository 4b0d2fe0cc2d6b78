"""Changes to a graph that make it quicker, and leave its weights and its results as they are."""

from collections import Counter
from dataclasses import replace

from nasdsl.ir.graph import Call, Graph, Node, Ref, call
from nasdsl.layers.tables import PIECE_EQUATIONS, PIECE_STEPS

RELU = call("layers.Activation", "relu")


def pieces_by_lookup(graph: Graph) -> Graph:
    """`encode`'s six steps from ranks to their embeddings, as one layer of `tensorflow_layers`."""
    nodes: list[Node] = []
    for node in graph.nodes:
        layer = node.call.target
        if (
            isinstance(layer, Call)
            and layer.name == "EinsumDense"
            and layer.args[0] in PIECE_EQUATIONS
        ):
            first, pieces = nodes[-PIECE_STEPS], nodes[-1]
            assert first.call.name == "Rescaling"
            del nodes[-PIECE_STEPS:]
            lookup = call(
                "layers.PieceLookup", pieces.shape[-1], node.shape[-1], **dict(layer.kwargs)
            )
            node = replace(node, call=lookup(*first.call.args))
        nodes.append(node)
    return Graph(tuple(nodes))


def pooling_first(graph: Graph) -> Graph:
    """ReLU after max pooling, not before: the same values, from a quarter of the work.

    Keras orders weights by their depth, so a layer is only added where it is on every path.
    """
    last_reader = {source: node.id for node in graph.nodes for source in node.call.refs()}
    waiting = set[int]()
    readers = Counter(source for node in graph.nodes for source in node.call.refs())
    nodes: list[Node] = []
    spare_id = max(node.id for node in graph.nodes)
    for node in graph.nodes:
        before = nodes[-1] if nodes else node
        is_pool = node.call.name.startswith("MaxPooling") and node.call.args == (Ref(before.id),)
        waiting.discard(node.id)
        is_on_every_path = not waiting and readers[before.id] == 1
        waiting.add(last_reader.get(node.id, node.id))
        if is_pool and is_on_every_path and (linear := _without_relu(before.call)):
            nodes[-1], spare_id = replace(before, call=linear), spare_id + 1
            nodes.append(replace(node, id=spare_id))
            node = Node(node.id, RELU(Ref(spare_id)), node.shape, origin=node.origin)
        nodes.append(node)
    return Graph(tuple(nodes))


def _without_relu(applied: Call) -> Call | None:
    layer = applied.target
    if layer == RELU:
        return replace(applied, target=call("layers.Activation", "linear"))
    if not isinstance(layer, Call) or "Conv" not in layer.name:
        return None
    others = tuple(item for item in layer.kwargs if item != ("activation", "relu"))
    return (
        replace(applied, target=replace(layer, kwargs=others)) if others != layer.kwargs else None
    )
