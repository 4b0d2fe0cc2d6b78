"""The layer that reads a table's columns."""

from math import prod

from nasdsl.ir.graph import Channels, call
from nasdsl.layers.definition import layer
from nasdsl.layers.joins import join
from nasdsl.layers.tensor import Misfit, Tensor, keras_layer
from nasdsl.vocabulary.kinds import Whole
from nasdsl.vocabulary.options import Option

PIECE_EQUATIONS = ("bcp,cpu->bcu", "bscp,cpu->bscu")
"""For a row, and for a window of rows: columns by pieces, to columns by units."""
PIECE_STEPS = 5
"""The calls before that product, which training replaces together with it."""


@layer(
    "encode",
    Option("bins", Whole(1, 256), 16, "The quantile pieces that each number is cut into."),
    Option("units", Whole(), 8, "The width of each column's embedding."),
)
def encode(x: Tensor, bins: int, units: int) -> Tensor:
    """A table's columns: numbers by quantile pieces, and categories by embeddings."""
    if x.row is None:
        reason = f"encode reads the columns of a table, but gets {x.describe()}"
        raise Misfit(reason, "put it first, in a model of a table")
    ranks, ids, parts = x.row.ranks, x.row.ids, []
    if ranks:
        parts.append(_pieces(_channels(x, 0, ranks), bins, units))
    if ids:
        embed, weights = keras_layer("Embedding", x.row.categories, units), x.row.categories * units
        vectors = _channels(x, ranks, ranks + ids).then(
            embed, (*x.axes, ids, units), params=weights
        )
        parts.append(_side_by_side(vectors))
    if x.units > ranks + ids:
        parts.append(_channels(x, ranks + ids, x.units))
    return join(parts, "concat") if len(parts) > 1 else parts[0]


def _channels(x: Tensor, start: int, stop: int) -> Tensor:
    return x.giving(call("ops.get_item", x, Channels(start, stop)), (*x.axes, stop - start))


def _pieces(ranks: Tensor, bins: int, units: int) -> Tensor:
    """Piecewise-linear embeddings (Gorishniy and others, 2022). Piece j rises across bin j."""
    x = ranks.then(keras_layer("Rescaling", bins))
    x = x.giving(call("ops.expand_dims", x, -1), (*ranks.shape, 1))
    starts = call("ops.arange", bins, dtype="float32")
    x = x.giving(call("ops.subtract", x, starts), (*ranks.shape, bins))
    x = x.then(keras_layer("ReLU", max_value=1.0))
    means = call(
        "ops.linspace", round(1 - 0.5 / bins, 7), round(0.5 / bins, 7), bins, dtype="float32"
    )
    x = x.giving(call("ops.subtract", x, means))
    embed = keras_layer(
        "EinsumDense",
        PIECE_EQUATIONS[len(ranks.axes)],
        (*ranks.shape, units),
        kernel_initializer="random_normal",
    )
    weights = ranks.units * bins * units
    flops = 2 * weights * ranks.positions
    return _side_by_side(x.then(embed, (*ranks.shape, units), params=weights, flops=flops))


def _side_by_side(vectors: Tensor) -> Tensor:
    shape = (*vectors.shape[:-2], prod(vectors.shape[-2:]))
    return vectors.then(keras_layer("Reshape", shape), shape)
