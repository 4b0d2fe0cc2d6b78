"""Lambda lifting of numeric hyperparameters, so that one compiled program serves all values.

A lifted call is `bind(layers.Dropout(0.5), rate=hyperparameter(3))`: the object is constructed
with a placeholder, and its attribute is then replaced by variable 3 of the program. An
optimizer's constant `learning_rate` is already a variable, which is loaded with its other state.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from typing import final

import numpy as np

from nasdsl.data.split import Array
from nasdsl.emit.recipe import OPTIMIZERS
from nasdsl.ir.graph import Call, Graph, call

BIND, HYPERPARAMETER = "bind", "hyperparameter"
PLACEHOLDER = 0.5
"""Passes the range checks of all the constructors below."""
LIFTED_PARAMETERS: dict[str, tuple[str, ...]] = {
    "Dropout": ("rate", "*", "width"),
    **{f"SpatialDropout{rank}D": ("rate",) for rank in (1, 2, 3)},
    "BatchNormalization": ("*", "momentum"),
    "Rescaling": ("scale", "offset"),
    "L1": ("l1",),
    "L2": ("l2",),
    "L1L2": ("l1", "l2"),
    "Reweighted": ("loss", "class_weights"),
    "CosineDecay": ("initial_learning_rate", "decay_steps", "*", "warmup_target", "warmup_steps"),
    "PolynomialDecay": ("initial_learning_rate", "decay_steps"),
    "ExponentialDecay": ("initial_learning_rate", "decay_steps", "decay_rate"),
    **{name: ("*", "learning_rate", "weight_decay") for name, _ in OPTIMIZERS.values()},
}
"""By class name. Those before `*` may be positional. Each is an attribute of the same name."""


@final
class HyperparameterLifter:
    """Replaces hyperparameters by variable indices, and collects their `values` in that order."""

    def __init__(self, excluded_classes: Collection[str] = ()) -> None:
        self._excluded_classes = excluded_classes
        self.values: list[Array] = []

    def lift_graph(self, graph: Graph) -> Graph:
        return Graph(tuple(replace(node, call=self.lift_call(node.call)) for node in graph.nodes))

    def lift_call(self, source: Call) -> Call:
        if isinstance(source.target, Call):
            return replace(source, target=self.lift_call(source.target))
        names = (
            () if source.name in self._excluded_classes else LIFTED_PARAMETERS.get(source.name, ())
        )
        variables: dict[str, Call] = {}

        def lift_argument(name: str | None, value: object) -> object:
            if isinstance(value, Call):
                return self.lift_call(value)
            if name is None or name not in names or not isinstance(value, int | float | tuple):
                return value
            variables[name] = call(HYPERPARAMETER, len(self.values))
            self.values.append(np.asarray(value, np.float32))
            return (PLACEHOLDER,) * len(value) if isinstance(value, tuple) else PLACEHOLDER

        positional_names = dict(enumerate(takewhile(lambda name: name != "*", names)))
        template = Call(
            source.target,
            tuple(lift_argument(positional_names.get(i), arg) for i, arg in enumerate(source.args)),
            tuple((name, lift_argument(name, value)) for name, value in source.kwargs),
        )
        return call(BIND, template, **variables) if variables else template
