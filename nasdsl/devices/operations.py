"""A Graph -> the operations that LiteRT's converter makes of it.

Where the converter may or may not fuse two, they are kept apart, so that no figure is too low.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, final

from nasdsl.devices.boundaries import NARROWS, with_boundaries
from nasdsl.devices.sequences import as_rows
from nasdsl.ir.data import Shape
from nasdsl.ir.deploy import FilePrecision
from nasdsl.ir.graph import Call, Graph, Node, in_running_order

FLOAT, INT8 = 4, 1
"""Bytes a value."""
UNKNOWN = "UNKNOWN"
CONVOLUTIONS = {
    "DepthwiseConv2D": "DEPTHWISE_CONV_2D",
    "Conv2DTranspose": "TRANSPOSE_CONV",
    "Conv3D": "CONV_3D",
    "Conv3DTranspose": "CONV_3D_TRANSPOSE",
}
KERNELS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
TAKE_A_RELU = (*KERNELS, "ADD", "MUL", "SUB")
FIXED_SCALE = ("LOGISTIC", "TANH", "SOFTMAX")
KEEP_THE_SCALE = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE", "PAD", "RESIZE_NEAREST_NEIGHBOR")
ONLY_IN_FLOAT = ("ELU", "SQUARE", "SIN", "CONV_3D", "CONV_3D_TRANSPOSE")
ACTIVATIONS = {
    **{name: name.upper() for name in ("relu", "relu6", "leaky_relu", "elu", "gelu", "tanh")},
    **dict.fromkeys(("silu", "swish"), "LOGISTIC MUL(x)"),
    "linear": "",
    "exponential": "EXP",
    "hard_sigmoid": "ADD(c) MUL(c)",
    "hard_swish": "HARD_SWISH",
    "mish": "EXP ADD(c) LOG TANH MUL(x)",
    "selu": "GREATER(c) MUL(c) EXP(x) SUB(c) MUL(c) SELECT(x)",
    "sigmoid": "LOGISTIC",
    "softmax": "SOFTMAX",
    "softplus": "EXP ADD(c) LOG",
    "softsign": "ABS ADD(c) DIV(x)",
}
"""Each step reads the one before, and also a constant `c` or the activation's input `x`."""
PLAIN = {
    **dict.fromkeys(("Flatten", "Reshape", "expand_dims"), "RESHAPE"),
    **{f"ZeroPadding{rank}D": "PAD" for rank in (1, 2, 3)},
    "tile": "TILE",
    "repeat": "TILE",
    "where": "SELECT_V2",
    "not_equal": "NOT_EQUAL",
    "equal": "EQUAL",
    "any": "REDUCE_ANY",
    "min": "REDUCE_MIN",
    "sin": "SIN",
}
"""One operation each, with a small constant such as a shape."""


class Constant(NamedTuple):
    values: int
    width: int
    channels: int = 0
    """How many scales it has, if it is quantised."""
    is_weights: bool = True


INDICES = Constant(4, 4, is_weights=False)


@dataclass(eq=False)
class Value:
    """A tensor that is computed."""

    shape: Shape
    width: int
    maker: Operation | None = None
    is_shared: bool = False
    """Several layers read it, so nothing can be fused into its maker."""

    @property
    def size(self) -> int:
        return prod(self.shape) * self.width


@dataclass(eq=False)
class Operation:
    name: str
    origin: str
    inputs: tuple[Value, ...]
    constants: tuple[Constant, ...]
    output: Value = field(init=False)
    has_relu: bool = False
    is_scaling: bool = False
    """It multiplies by one number, which a convolution's weights can take over."""


def as_converted(graph: Graph, precision: FilePrecision) -> Graph:
    """What the converter is given."""
    return as_rows(with_boundaries(graph, precision))


def operations(graph: Graph, precision: FilePrecision) -> list[Operation]:
    """Each branch to its end before the next begins, as the file has them."""
    last = Lowering(as_converted(graph, precision), precision).output.maker
    return (
        in_running_order(last, lambda step: (x.maker for x in step.inputs if x.maker))
        if last
        else []
    )


Lower = Callable[..., Value]
_LOWERINGS: dict[str, Lower] = {}


def _lowers[Method: Lower](*names: str) -> Callable[[Method], Method]:
    """`{}` in a name stands for each of 1, 2 and 3."""

    def register(method: Method) -> Method:
        _LOWERINGS.update({name.format(rank): method for name in names for rank in (1, 2, 3)})
        return method

    return register


@final
class Lowering:
    def __init__(self, graph: Graph, precision: FilePrecision) -> None:
        self._narrow = INT8 if precision == "int8" else FLOAT
        readers = Counter(source for node in graph.nodes for source in node.call.refs())
        wide = set[int]()
        for node in reversed(graph.nodes):
            if node.id in wide or _arguments(node)[:1] == (NARROWS,):
                wide.update(node.call.refs())
        values: dict[int, Value] = {}
        for self._node in graph.nodes:
            node, layer = self._node, self._node.call.target
            self._options: dict[str, Any] = dict(layer.kwargs) if isinstance(layer, Call) else {}
            inputs = [values[source] for source in node.call.refs()]
            if layer == "Input" and not node.params:
                is_wide = node.id in wide or "dtype" in dict(node.call.kwargs)
                value = Value(node.shape, FLOAT if is_wide else self._narrow)
            else:
                value = _LOWERINGS.get(node.call.name, Lowering._unknown)(self, *inputs)
            value.is_shared |= readers[node.id] > 1
            values[node.id] = value
        self.output = value

    def _emit(
        self,
        name: str,
        *inputs: Value,
        constants: tuple[Constant, ...] = (),
        shape: Shape | None = None,
        width: int | None = None,
    ) -> Value:
        """The output is like the node's, and as wide as the last input, unless told."""
        if name in ONLY_IN_FLOAT and inputs[0].width == INT8:
            wide = self._emit("DEQUANTIZE", *inputs, shape=inputs[0].shape, width=FLOAT)
            wide = self._emit(name, wide, constants=constants, shape=shape)
            return self._emit("QUANTIZE", wide, shape=shape, width=INT8)
        operation = Operation(name, self._node.origin, inputs, constants)
        operation.output = Value(shape or self._node.shape, width or inputs[-1].width, operation)
        return operation.output

    def _by_channel(self, name: str, x: Value, count: int | None = None) -> Value:
        constant = Constant(count or x.shape[-1], x.width, x.width == INT8)
        return self._emit(name, x, constants=(constant,), shape=x.shape)

    def _kernel(self, name: str, x: Value, weights: int, shape: Shape) -> Value:
        """It always counts a bias, which batch normalisation would add."""
        is_int8, units = x.width == INT8 and name not in ONLY_IN_FLOAT, shape[-1]
        channels = units if is_int8 else 0
        constants: tuple[Constant, ...] = (
            Constant(weights, INT8 if is_int8 else FLOAT, channels),
            Constant(units, 4, channels),
            *[INDICES] * ("TRANSPOSE" in name),
        )
        return self._emit(name, x, constants=constants, shape=shape)

    def _activate(self, x: Value, function: str | None) -> Value:
        maker = _open_maker(x)
        if function in ("relu", "relu6") and maker and maker.name in TAKE_A_RELU:
            maker.has_relu = True
            return x
        if function == "hard_sigmoid" and maker and maker.name in KERNELS:
            return self._by_channel("MUL", x, 1)  # The bias takes over its sum.
        y = x
        for name, other in re.findall(
            r"(\w+)(?:\((.)\))?", ACTIVATIONS.get(function or "linear", UNKNOWN)
        ):
            if other == "c":
                y = self._by_channel(name, y, 1)
            else:
                y = self._emit(name, *[x] * bool(other), y)
        return y

    def _unknown(self, *inputs: Value) -> Value:
        return self._emit(UNKNOWN, *inputs, width=FLOAT)

    @_lowers("Dropout", "SpatialDropout{}D", "GaussianNoise")
    @_lowers(*(f"Random{x}" for x in ("Flip", "Rotation", "Zoom", "Translation", "Contrast")))
    def _nothing(self, x: Value) -> Value:
        return x

    @_lowers(*PLAIN)
    def _plain(self, *inputs: Value) -> Value:
        name = PLAIN[self._node.call.name]
        width = INT8 if "EQUAL" in name else None
        return self._emit(name, *inputs, constants=(INDICES,), width=width)

    @_lowers("Boundary")
    def _boundary(self, x: Value) -> Value:
        x.is_shared = True
        if self._narrow == FLOAT:
            return x
        if _arguments(self._node) == (NARROWS,):
            return self._emit("QUANTIZE", x, width=INT8)
        return self._emit("DEQUANTIZE", x, width=FLOAT)

    @_lowers("Activation")
    def _activation(self, x: Value) -> Value:
        return self._activate(x, _arguments(self._node)[0])

    @_lowers("LeakyReLU")
    def _leaky(self, x: Value) -> Value:
        return self._activate(x, "leaky_relu")

    @_lowers("PReLU")
    def _prelu(self, x: Value) -> Value:
        return self._by_channel("PRELU", x)

    @_lowers("ReLU")
    def _clip(self, x: Value) -> Value:
        x = self._activate(x, "relu")
        has_top = "max_value" in self._options
        return self._emit("RELU", self._by_channel("MINIMUM", x, 1)) if has_top else x

    @_lowers("Rescaling")
    def _rescale(self, x: Value) -> Value:
        scale, offset, *_ = (*_arguments(self._node), *self._options.values(), None)
        for name, by in (("MUL", scale), ("ADD", offset)):
            if by is not None:
                x = self._by_channel(name, x, len(_each(by)))
        assert x.maker
        x.maker.is_scaling = offset is None and not isinstance(scale, tuple)
        return x

    @_lowers("subtract")
    def _subtract(self, x: Value) -> Value:
        return self._emit("SUB", x, constants=(Constant(self._node.shape[-1], x.width),))

    @_lowers("get_item")
    def _slice(self, x: Value) -> Value:
        return self._emit("STRIDED_SLICE", x, constants=(INDICES,) * 3)

    @_lowers("cumsum")
    def _count(self, mask: Value) -> Value:
        return self._emit("CUMSUM", self._emit("CAST", mask, width=4), constants=(INDICES,))

    @_lowers("BatchNormalization")
    def _batchnorm(self, x: Value, mask: Value | None = None) -> Value:
        if (maker := _open_maker(x)) and maker.name in KERNELS:
            return x
        return self._by_channel("ADD", self._by_channel("MUL", x))

    @_lowers("LayerNormalization")
    def _layernorm(self, x: Value) -> Value:
        def mean(y: Value) -> Value:
            return self._emit("MEAN", y, constants=(INDICES,), shape=one)

        one = (*x.shape[:-1], 1)
        centred = self._emit("SUB", x, centre := mean(x))
        error = self._emit("SQUARE", mean(centred), shape=one)
        variance = mean(self._emit("SQUARED_DIFFERENCE", x, centre))
        variance = self._by_channel("ADD", self._emit("SUB", variance, error, shape=one))
        scale = self._emit("RSQRT", variance, shape=one)
        gain = Constant(x.shape[-1], x.width, x.width == INT8)
        scale = self._emit("MUL", scale, constants=(gain,))
        return self._by_channel("ADD", self._emit("MUL", centred, scale))

    @_lowers("Dense")
    def _dense(self, x: Value) -> Value:
        shape = self._node.shape
        y = self._kernel("FULLY_CONNECTED", x, x.shape[-1] * shape[-1], shape)
        return self._activate(y, self._options.get("activation"))

    @_lowers("Conv2D", "SeparableConv2D", *CONVOLUTIONS)
    def _convolution(self, x: Value) -> Value:
        node, options, kind = self._node, self._options, self._node.call.name
        *axes, units = shape = node.shape
        weights = node.params - options.get("use_bias", True) * units
        if (scaling := _open_maker(x)) and scaling.is_scaling and kind == "Conv2D":
            [x] = scaling.inputs
        # Keras dilates a volume by cutting it into parts.
        if is_spread := len(axes) == 3 and "dilation_rate" in options:
            reach = max(_each(_arguments(node)[-1])) * max(_each(options["dilation_rate"]))
            padded = (*(size + 2 * reach * (size > 1) for size in x.shape[:-1]), x.shape[-1])
            x = self._emit("SPACE_TO_BATCH_ND", x, constants=(INDICES,) * 2, shape=padded)
        if kind.startswith("Separable"):
            depthwise = weights - (weights := x.shape[-1] * units)
            x = self._kernel("DEPTHWISE_CONV_2D", x, depthwise, (*axes, x.shape[-1]))
        y = self._kernel(CONVOLUTIONS.get(kind, "CONV_2D"), x, weights, shape)
        if is_spread:
            y = self._emit("BATCH_TO_SPACE_ND", y, constants=(INDICES,))
        if len(axes) == 3:
            y = self._by_channel("ADD", y)
        return self._activate(y, options.get("activation"))

    @_lowers("MaxPooling{}D", "AveragePooling{}D")
    def _pool(self, x: Value) -> Value:
        kind = self._node.call.name.partition("Pooling")[0].upper()
        return self._emit(f"{kind}_POOL_{len(x.shape) - 1}D", x)

    @_lowers("GlobalMaxPooling{}D", "GlobalAveragePooling{}D")
    def _global_pool(self, x: Value, mask: Value | None = None) -> Value:
        if mask is None:
            name = "REDUCE_MAX" if "Max" in self._node.call.name else "MEAN"
            return self._emit(name, x, constants=(INDICES,))
        counts = self._emit("RESHAPE", mask, constants=(INDICES,), shape=mask.shape)
        counts = self._emit("CAST", counts, shape=mask.shape, width=FLOAT)
        counts = self._emit("QUANTIZE", counts, shape=mask.shape, width=x.width)
        count = self._emit("SUM", counts, constants=(INDICES,), shape=(1,))
        kept = self._emit("SELECT_V2", mask, x, constants=(INDICES,), shape=x.shape)
        return self._emit("DIV", count, self._emit("SUM", kept, constants=(INDICES,)))

    @_lowers("UpSampling{}D")
    def _upsample(self, x: Value) -> Value:
        if len(x.shape) == 3:
            mode = self._options.get("interpolation", "nearest_neighbor")
            return self._emit(f"RESIZE_{mode.upper()}", x, constants=(INDICES,))
        return self._moved(x, *("RESHAPE", "TILE") * (len(x.shape) - 1), "RESHAPE")

    def _moved(self, x: Value, *names: str, shape: Shape | None = None) -> Value:
        """Through operations that only rearrange its values."""
        for name in names:
            x = self._emit(name, x, constants=(INDICES,), shape=shape)
        return x

    @_lowers("Add", "Multiply")
    def _combine(self, y: Value, *others: Value) -> Value:
        name = self._node.call.name[:3].upper()
        for x in others:
            y = self._emit(name, y, x)
        return y

    @_lowers("Concatenate")
    def _concatenate(self, *inputs: Value) -> Value:
        """In int8 they need one scale, which some cannot take on. Others may stay in float32."""

        def origin(x: Value) -> str:
            while x.maker and x.maker.name in KEEP_THE_SCALE:
                x = x.maker.inputs[0]
            return x.maker.name if x.maker else ""

        def rescaled(x: Value) -> Value:
            is_fixed = origin(x) in FIXED_SCALE
            return self._emit("QUANTIZE", x, shape=x.shape) if is_fixed else x

        def widened(x: Value) -> Value:
            if x.maker and x.maker.name == "QUANTIZE" and not x.is_shared:
                return x.maker.inputs[0]
            return self._emit("DEQUANTIZE", x, shape=x.shape, width=FLOAT)

        if inputs[0].width != INT8:
            return self._emit("CONCATENATION", *inputs)
        if "QUANTIZE" not in map(origin, inputs):
            return self._emit("CONCATENATION", *map(rescaled, inputs))
        return self._emit(
            "QUANTIZE", self._emit("CONCATENATION", *map(widened, inputs)), width=INT8
        )

    @_lowers("Embedding")
    def _embed(self, ids: Value) -> Value:
        is_of_a_table = bool(ids.maker and ids.maker.name == "STRIDED_SLICE")
        width = FLOAT if is_of_a_table else self._narrow
        ids = self._emit("CAST", ids, shape=ids.shape) if is_of_a_table else ids
        table = Constant(self._node.params, width, width == INT8)
        return self._emit("GATHER", ids, constants=(table,), width=width)

    @_lowers("EinsumDense")
    def _embed_pieces(self, x: Value) -> Value:
        turn = ["TRANSPOSE"] * (len(x.shape) > 2)
        x = self._moved(x, *turn, "RESHAPE", shape=x.shape)
        x = self._emit("BATCH_MATMUL", x, constants=(Constant(self._node.params, FLOAT),))
        return self._moved(x, "RESHAPE", *turn) if turn else x

    @_lowers("MultiHeadAttention")
    def _attend(self, x: Value, _: Value, mask: Value | None = None) -> Value:
        def moved(y: Value, *names: str) -> Value:
            return self._moved(y, *names, shape=y.shape)

        def projected(y: Value, shape: Shape) -> Value:
            return self._kernel("FULLY_CONNECTED", y, y.shape[-1] * shape[-1], shape)

        (heads, depth), steps = _arguments(self._node), x.shape[0]
        inner, square = (steps, heads * depth), (heads, steps, steps)
        key, query = (moved(projected(x, inner), "RESHAPE") for _ in range(2))
        scores = self._emit(
            "BATCH_MATMUL", moved(query, "TRANSPOSE"), moved(key, "TRANSPOSE"), shape=square
        )
        scores = self._by_channel("MUL", scores, 1)
        if is_masked := mask or dict(self._node.call.kwargs).get("use_causal_mask"):
            hidden = (Constant(steps * steps, INT8), INDICES)
            scores = self._emit(
                "SELECT_V2", *filter(None, [mask]), scores, constants=hidden, shape=square
            )
        scores = self._emit("SOFTMAX", scores, shape=square)
        if is_masked:
            scores = self._emit("SELECT_V2", scores, constants=hidden, shape=square)
        values = moved(projected(x, inner), "RESHAPE", "TRANSPOSE")
        mixed = self._emit("BATCH_MATMUL", scores, values, shape=inner)
        return projected(moved(mixed, "TRANSPOSE", "RESHAPE"), x.shape)

    @_lowers("LSTM", "GRU", "SimpleRNN", "Bidirectional")
    def _recur(self, x: Value, mask: Value | None = None) -> Value:
        """The loop holds its input once more, and every step's state twice."""
        weights = Constant(self._node.params, FLOAT)
        x = self._emit("TRANSPOSE", x, constants=(INDICES,), shape=x.shape)
        steps = (2 * x.shape[0] + 16, self._node.shape[-1])
        for _ in range(self._node.call.name == "Bidirectional"):
            x = self._emit("WHILE", x, shape=x.shape)
        states = self._emit(
            "WHILE", x, constants=(weights, Constant(prod(steps) // 2, FLOAT)), shape=steps
        )
        return self._emit("STRIDED_SLICE", states, constants=(INDICES,) * 3)


def _arguments(node: Node) -> tuple[Any, ...]:
    """Those that make its layer."""
    return node.call.target.args if isinstance(node.call.target, Call) else ()


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _open_maker(x: Value) -> Operation | None:
    """The operation that made it, if what follows can still be fused into that."""
    return x.maker if x.maker and not (x.is_shared or x.maker.has_relu) else None
