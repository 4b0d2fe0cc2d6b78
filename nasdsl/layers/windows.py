"""The arithmetic of sliding a window, for convolution and pooling alike."""

from nasdsl.ir.data import Shape
from nasdsl.layers.tensor import Misfit, Tensor, show_shape
from nasdsl.vocabulary.kinds import Words
from nasdsl.vocabulary.options import Option

Extent = int | tuple[int, ...]

PADDING = Option(
    "padding",
    Words(("valid", "same")),
    "valid",
    "`same` pads so that only the stride shrinks the output. "
    "It is the default inside `residual` and `parallel`.",
)


def per_axis(x: Tensor, name: str, extent: Extent) -> Shape:
    if isinstance(extent, int):
        return (extent,) * len(x.axes)
    if len(extent) != len(x.axes):
        raise Misfit(
            f"a {name} of {show_shape(extent)} does not suit {x.describe()}",
            "give one number, or one for each axis",
        )
    return tuple(extent)


def compact(extent: Shape) -> Extent:
    """One number where all axes agree, so that equal layers are written alike."""
    return extent[0] if len(set(extent)) == 1 else extent


def slide(x: Tensor, window: Shape, stride: Shape, padding: str) -> Shape:
    """The output's axes."""
    if padding != "valid":
        return tuple(-(-size // step) for size, step in zip(x.axes, stride, strict=True))
    if any(width > size for size, width in zip(x.axes, window, strict=True)):
        raise Misfit(
            f"a {show_shape(window)} window does not fit on {x.describe()}",
            "pool less before it, or use `padding=same`",
        )
    spans = zip(x.axes, window, stride, strict=True)
    return tuple((size - width) // step + 1 for size, width, step in spans)
