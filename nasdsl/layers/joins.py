"""Several tensors -> one."""

from collections.abc import Sequence

from nasdsl.ir.data import Shape
from nasdsl.ir.graph import call
from nasdsl.layers.definition import Layer
from nasdsl.layers.tensor import Misfit, Tensor, keras_layer, show_shape
from nasdsl.vocabulary.kinds import Words
from nasdsl.vocabulary.options import Option

KERAS_NAMES = {"concat": "Concatenate", "add": "Add", "multiply": "Multiply"}
MERGE = Option(
    "merge",
    Words(tuple(KERAS_NAMES), {"sum": "add", "concatenate": "concat"}),
    "concat",
    "How several tensors become one. A vector is spread over a map or a sequence.",
)


def join(tensors: Sequence[Tensor], merge: str) -> Tensor:
    axes = max((x.axes for x in tensors), key=len)
    widths = [x.units for x in tensors]
    if any(x.axes not in ((), axes) for x in tensors) or (merge != "concat" and len({*widths}) > 1):
        shapes = " and ".join(show_shape(x.shape) for x in tensors)
        hint = "give each the same size" + ("" if merge == "concat" else " and the same `units`")
        raise Misfit(f"cannot {merge} {shapes}", hint)
    spread = tuple(x if x.axes == axes else _spread(x, axes, merge) for x in tensors)
    shape = (*axes, sum(widths) if merge == "concat" else widths[0])
    source = keras_layer(KERAS_NAMES[merge])(spread)
    return Tensor(shape, source, masked=any(x.masked for x in tensors))


def _spread(vector: Tensor, axes: Shape, merge: str) -> Tensor:
    shape = (*(1 for _ in axes), vector.units)
    x = vector.then(keras_layer("Reshape", shape), shape)
    if merge != "concat":
        return x
    return x.giving(call("ops.tile", x, (1, *axes, 1)), (*axes, vector.units))


JOIN = Layer("identity", "", (MERGE,), True, build=lambda *xs, merge: join(xs, merge))
"""Written out as `identity from=[a, b] merge=...`."""
