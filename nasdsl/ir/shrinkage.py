"""A model's predictions, averaged with a constant."""

from typing import Any, ClassVar

from nasdsl.ir.base import Frozen
from nasdsl.ir.graph import Call, call


class Shrinkage(Frozen):
    MIN_FACTOR: ClassVar = 0.01
    """It preserves the order of the predictions, which AUC depends on."""

    factor: float
    """The weight of the network's prediction."""
    constant: tuple[float, ...]
    """The training rows' class frequencies or average targets, for each output."""

    @property
    def offsets(self) -> tuple[float, ...]:
        return tuple((1 - self.factor) * value for value in self.constant)

    @property
    def layer(self) -> Call:
        return call("layers.Rescaling", scale=self.factor, offset=self.offsets)

    def apply(self, predictions: Any) -> Any:
        """To a NumPy array, what `layer` does to a tensor."""
        return self.factor * predictions + self.offsets
