"""Where a model is to run, and what it needs there."""

from typing import Literal, NamedTuple

from nasdsl.ir.base import Frozen

Runtime = Literal["litert", "tflite_micro", "onnx"]
FilePrecision = Literal["float32", "float16", "int8"]
FORMAT_OF: dict[Runtime, str] = {"litert": "tflite", "tflite_micro": "tflite_micro", "onnx": "onnx"}
NO_HALVES = "tflite_micro has no float16"


class Deploy(Frozen):
    """The `deploy` statement."""

    runtime: Runtime = "litert"
    precision: FilePrecision = "float32"

    @classmethod
    def of(cls, runtime: Runtime = "litert", precision: FilePrecision | None = None) -> Deploy:
        usual: FilePrecision = "int8" if runtime == "tflite_micro" else "float32"
        return cls(runtime=runtime, precision=precision or usual)

    @property
    def is_micro(self) -> bool:
        return self.runtime == "tflite_micro"

    @property
    def is_possible(self) -> bool:
        return not (self.is_micro and self.precision == "float16")

    @property
    def file(self) -> str:
        return "model.onnx" if self.runtime == "onnx" else "model.tflite"

    def __str__(self) -> str:
        return f"{self.precision} in {self.runtime}"


class Footprint(NamedTuple):
    """In bytes."""

    flash: int
    ram: int


class Port(NamedTuple):
    """An input or the output of a `.tflite` file."""

    shape: tuple[int, ...]
    dtype: str
    scale: float = 0.0
    """0 unless it is int8. A stored `q` then stands for `(q - zero_point) * scale`."""
    zero_point: int = 0


class Conversion(Frozen):
    """A converted file, as measured in its own runtime."""

    deploy: Deploy
    flash: int
    ram: int | None
    """For tflite_micro, the arena that it has run in. None where it cannot be worked out."""
    latency: float
    """Seconds for one example, on one core of the machine that converted it."""
    scores: dict[str, float]
    """`val_*`, and `test_*` once those have been measured."""
    ports: dict[str, Port] = {}  # noqa: RUF012
    operations: tuple[str, ...] = ()
    """Both for tflite_micro. The output comes last."""
    is_verified: bool = False
    """Whether it passed the comparison with Keras. A resumed search replaces an unverified file."""
