"""One trial's layers and learning curve, as rows for a table and as a drawing of its wiring."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nasdsl.ir.graph import Call, Node, Ref
from nasdsl.layers.tensor import show_shape
from nasdsl.results.result import Result
from nasdsl.results.scores import Metrics, mean_metrics
from nasdsl.store.database import EpochRow
from nasdsl.syntax.printer import brief_value

ROW, LANE = 28, 9
"""In pixels: the height of a row, and the gap between two wires that skip rows."""


class LayerRow(NamedTuple):
    origin: str
    """The statement that asked for it."""
    kind: str
    options: str
    shape: str
    params: int
    inputs: tuple[int, ...]
    """The rows that it reads."""


def layer_rows(result: Result) -> list[LayerRow]:
    graph = result.run.jobs.graph(result.candidate, result.preprocessor)
    rows = {node.id: row for row, node in enumerate(graph.nodes)}
    backbones = result.preprocessor.signature.backbones
    frozen = {each.features(stop): each.model for each in backbones for stop in each.stops}
    models = {node.id: frozen[name] for name, node in graph.inputs.items() if name in frozen}

    def described(node: Node) -> tuple[str, str]:
        if node.id in models:  # To the graph, its features are an input.
            return "Frozen", models[node.id]
        layer = node.call.target
        return node.call.name, _arguments(layer) if isinstance(layer, Call) else ""

    return [
        LayerRow(
            node.origin,
            *described(node),
            show_shape(node.shape),
            node.params,
            tuple(dict.fromkeys(rows[source] for source in node.call.refs())),
        )
        for node in graph.nodes
    ]


def mean_curve(history: Iterable[EpochRow]) -> list[Metrics]:
    """For each epoch, the mean over the repeats and folds that reached it."""
    epochs: dict[int, list[Metrics]] = {}
    for row in history:
        epochs.setdefault(row.epoch, []).append(row.metrics)
    return [mean_metrics(epochs[epoch]) for epoch in sorted(epochs)]


def _arguments(call: Call) -> str:
    keywords = (f"{key}={_argument(value)}" for key, value in call.kwargs)
    return ", ".join([*map(_argument, call.args), *keywords])


def _argument(value: object) -> str:
    if isinstance(value, Call):
        return f"{value.name}({_arguments(value)})"
    if isinstance(value, tuple):
        is_plain = len(value) <= 8 and not any(isinstance(item, Ref) for item in value)
        return f"({', '.join(map(_argument, value))})" if is_plain else "..."
    return brief_value(value)


@dataclass(frozen=True)
class Diagram:
    layers: list[LayerRow]
    dots: list[tuple[int, int]]
    wires: list[str]
    """SVG paths."""
    width: int
    row: int = ROW


def diagram(layers: list[LayerRow]) -> Diagram:
    links = [(source, row) for row, layer in enumerate(layers) for source in layer.inputs]
    # Short skips get the inner lanes, so that wires seldom cross.
    skips = sorted((link for link in links if link[1] - link[0] > 1), key=lambda s: s[1] - s[0])
    lanes: list[dict[int, int]] = []
    """For each lane, the source of the wire beside each row."""
    lane_of = {}
    for source, target in skips:
        rows = range(source, target)
        free = (
            n for n, lane in enumerate(lanes) if all(lane.get(r, source) == source for r in rows)
        )
        number = lane_of[source, target] = next(free, len(lanes))
        if number == len(lanes):
            lanes.append({})
        lanes[number] |= dict.fromkeys(rows, source)

    x = LANE * (len(lanes) + 1)
    dots = [(x, ROW * row + ROW // 2) for row in range(len(layers))]
    wires = []
    for source, target in links:
        (_, top), (_, bottom), bend = dots[source], dots[target], ROW // 2
        side = x - LANE * (lane_of.get((source, target), -1) + 1)
        wires.append(
            f"M{x} {top}Q{side} {top} {side} {top + bend}"
            f"V{bottom - bend}Q{side} {bottom} {x} {bottom}"
        )
    return Diagram(layers, dots, wires, x + LANE)
