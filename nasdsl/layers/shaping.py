"""Layers without weights that pool, reshape or resize."""

from math import prod

from nasdsl.ir.data import Shape
from nasdsl.ir.graph import call
from nasdsl.layers.definition import layer
from nasdsl.layers.tensor import MASK, STEP_MASK, Misfit, Tensor, keras_layer, show_shape, unless
from nasdsl.layers.windows import PADDING, Extent, compact, per_axis, slide
from nasdsl.vocabulary.kinds import Several, Size, Whole, Words
from nasdsl.vocabulary.options import REQUIRED, Option

POOLING = (
    Option("size", Size(), 2, "The size of the window."),
    Option("stride", Size(), None, "How far the window moves; by default, its size."),
    PADDING,
)


def _pool(name: str, x: Tensor, size: Extent, stride: Extent | None, padding: str) -> Tensor:
    rank = x.spatial("pooling")
    window, steps = per_axis(x, "size", size), per_axis(x, "stride", stride or size)
    keras = keras_layer(
        f"{name}Pooling{rank}D",
        compact(window),
        strides=unless(compact(window), compact(steps)),
        padding=unless("valid", padding),
    )
    return x.without_padding().then(keras, (*slide(x, window, steps, padding), x.units))


@layer("maxpool", *POOLING)
def maxpool(x: Tensor, size: Extent, stride: Extent | None, padding: str) -> Tensor:
    """The largest value in each window."""
    return _pool("Max", x, size, stride, padding)


@layer("avgpool", *POOLING)
def avgpool(x: Tensor, size: Extent, stride: Extent | None, padding: str) -> Tensor:
    """The mean of each window."""
    return _pool("Average", x, size, stride, padding)


@layer(
    "globalpool",
    Option("mode", Words(("avg", "max"), {"mean": "avg", "average": "avg"}), "avg", "Which."),
)
def globalpool(x: Tensor, mode: str) -> Tensor:
    """The mean or the largest value of each channel, which makes a vector."""
    name = {"avg": "Average", "max": "Max"}[mode]
    pool = keras_layer(f"Global{name}Pooling{x.spatial('globalpool')}D")
    if x.masked and mode == "avg":
        # A row of nothing but padding counts all its steps, where Keras would divide by zero.
        has_tokens = x.giving(call("ops.any", MASK, axis=1, keepdims=True), (1,))
        counted = x.giving(call("ops.equal", MASK, has_tokens), x.axes)
        return x.giving(pool(x, mask=counted), (x.units,))
    if x.masked:
        # Padded steps take the lowest value, so that they never win.
        lowest = x.giving(call("ops.min", x, axis=1, keepdims=True), (1, x.units))
        x = x.giving(call("ops.where", STEP_MASK, x, lowest))
    return x.then(pool, (x.units,))


@layer("flatten")
def flatten(x: Tensor) -> Tensor:
    """All the values as one vector."""
    return x.flattened()


@layer(
    "reshape",
    Option(
        "shape", Several(Whole(-1)), REQUIRED, "Such as `7x7x64`; in `[-1, 64]`, -1 is the rest."
    ),
)
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """The same values in another shape."""
    total, known = prod(x.shape), prod(size for size in shape if size != -1)
    filled = tuple(total // (known or 1) if size == -1 else size for size in shape)
    if prod(filled) != total or shape.count(-1) > 1:
        raise Misfit(
            f"{x.describe()} cannot be reshaped to {show_shape(shape)}",
            f"the sizes must multiply to {total}",
        )
    if filled == x.shape:
        return x
    return x.without_padding().then(keras_layer("Reshape", filled), filled)


@layer(
    "upsample",
    Option("size", Size(), 2, "The factor."),
    Option("mode", Words(("nearest", "bilinear")), "nearest", "`bilinear` is for images."),
)
def upsample(x: Tensor, size: Extent, mode: str) -> Tensor:
    """Make a sequence or an image larger."""
    rank, factors = x.spatial("upsample"), per_axis(x, "size", size)
    if mode != "nearest" and rank != 2:
        raise Misfit(f"{mode} upsampling needs an image, but gets {x.describe()}", "use `nearest`")
    keras = keras_layer(
        f"UpSampling{rank}D", compact(factors), interpolation=unless("nearest", mode)
    )
    axes = (length * factor for length, factor in zip(x.axes, factors, strict=True))
    return x.without_padding().then(keras, (*axes, x.units))


@layer("pad", Option("size", Size(0), 1, "How many zeros go on each side."))
def pad(x: Tensor, size: Extent) -> Tensor:
    """A border of zeros."""
    rank, margins = x.spatial("pad"), per_axis(x, "size", size)
    axes = (length + 2 * margin for length, margin in zip(x.axes, margins, strict=True))
    keras = keras_layer(f"ZeroPadding{rank}D", compact(margins))
    return x.without_padding().then(keras, (*axes, x.units)) if any(margins) else x


@layer("identity", elementwise=True)
def identity(x: Tensor) -> Tensor:
    """The input, unchanged."""
    return x


@layer("zero", elementwise=True)
def zero(x: Tensor) -> Tensor:
    """Zeros in the shape of the input: the missing edge of a cell."""
    return x.then(keras_layer("Rescaling", 0.0))
