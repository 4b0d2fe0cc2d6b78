"""Converted files, run by their own runtimes on one core. None of these needs TensorFlow."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import batched
from statistics import quantiles
from typing import Any, NamedTuple, final

import numpy as np

from nasdsl.data.portable.inputs import by_name, count_rows, rows_of
from nasdsl.data.split import Array, Rows
from nasdsl.ir.deploy import Port, Runtime

FEWEST_TIMINGS, SECONDS_OF_TIMING = 5, 0.1
ROWS_PER_BLOCK = 64
"""Reading a block of inputs sends the worker's heartbeat."""
TAKEN_NAMES = {"output", "data", "arena"}
"""In the file, or in the macros of `model.h`."""


def _port(details: Mapping[str, Any]) -> Port:
    shape, dtype = tuple(details["shape"].tolist()[1:]), np.dtype(details["dtype"]).name
    if dtype != "int8":
        return Port(shape, dtype)
    found = details["quantization_parameters"]
    return Port(shape, dtype, float(found["scales"][0]), int(found["zero_points"][0]))


def _stored(values: Array, port: Port) -> Array:
    if port.scale:
        values = np.clip(np.rint(values / port.scale) + port.zero_point, -128, 127)
    return values.astype(port.dtype)


def _real(stored: Array, port: Port) -> Array:
    return (stored.astype(np.float32) - port.zero_point) * np.float32(port.scale or 1)


class Runner(ABC):
    @abstractmethod
    def feed(self, example: Any) -> None:
        """A batch of one, as the Keras model takes it."""

    @abstractmethod
    def invoke(self) -> None: ...

    @abstractmethod
    def answer(self) -> Array: ...

    def __call__(self, examples: Any) -> Array:
        answers = []
        for row in range(count_rows(examples)):
            self.feed(rows_of(examples, slice(row, row + 1)))
            self.invoke()
            answers.append(self.answer())
        return np.concatenate(answers)

    def measure_latency(self, example: Any) -> float:
        """TFLite Micro reuses an input tensor's memory, so `example` is fed before each call."""
        return measure_seconds(self.invoke, setup=partial(self.feed, example))


def measure_seconds(
    function: Callable[[], object], setup: Callable[[], object] = lambda: None
) -> float:
    """The lower quartile of the durations of many calls. `setup` precedes each and is not timed."""
    times, start = list[float](), time.perf_counter()
    while len(times) < FEWEST_TIMINGS or time.perf_counter() - start < SECONDS_OF_TIMING:
        setup()
        before = time.perf_counter()
        function()
        times.append(time.perf_counter() - before)
    return quantiles(times)[0]


@final
class LiteRt(Runner):
    def __init__(self, file: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = interpreter = Interpreter(model_content=file, num_threads=1)
        interpreter.allocate_tensors()
        self._inputs = {each["index"]: _port(each) for each in interpreter.get_input_details()}
        [output] = interpreter.get_output_details()
        self._last, self._output = output["index"], _port(output)

    def feed(self, example: Any) -> None:
        for index, values in zip(self._inputs, by_name(example).values(), strict=True):
            self._interpreter.set_tensor(index, _stored(values, self._inputs[index]))

    def invoke(self) -> None:
        self._interpreter.invoke()

    def answer(self) -> Array:
        return _real(self._interpreter.get_tensor(self._last), self._output)


@final
class Micro(Runner):
    """The reference kernels, which every microcontroller has."""

    def __init__(self, file: bytes, arena: int) -> None:
        from ai_edge_litert.tools import flatbuffer_utils
        from tflite_micro import runtime

        model = flatbuffer_utils.read_model_from_bytearray(file)
        graph, codes = model.subgraphs[0], range(len(model.operatorCodes))
        self.operations = tuple(
            sorted({str(flatbuffer_utils.opcode_to_name(model, n)) for n in codes})
        )
        self._interpreter = interpreter = runtime.Interpreter.from_bytes(file, arena_size=arena)
        self._inputs = [_port(interpreter.get_input_details(n)) for n in range(len(graph.inputs))]
        self._output = _port(interpreter.get_output_details(0))
        names = (graph.tensors[index].name.decode() for index in (*graph.inputs, *graph.outputs))
        self.ports = dict(zip(names, (*self._inputs, self._output), strict=True))

    def feed(self, example: Any) -> None:
        for number, values in enumerate(by_name(example).values()):
            self._interpreter.set_input(_stored(values, self._inputs[number]), number)

    def invoke(self) -> None:
        self._interpreter.invoke()

    def answer(self) -> Array:
        return _real(self._interpreter.get_output(0), self._output)


@final
class OnnxRuntime(Runner):
    def __init__(self, file: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def feed(self, example: Any) -> None:
        self._inputs = file_inputs(example)

    def invoke(self) -> None:
        [self._answer] = self._session.run(None, self._inputs)

    def answer(self) -> Array:
        return np.asarray(self._answer)


def runner(runtime: Runtime, file: bytes, arena: int) -> Runner:
    if runtime == "tflite_micro":
        return Micro(file, arena)
    return LiteRt(file) if runtime == "litert" else OnnxRuntime(file)


class ConvertedModel(NamedTuple):
    file: bytes
    ram: int | None
    runner: Runner


def create_cached_predictor(
    model: Runner, get_examples: Callable[[Rows], Any]
) -> Callable[[Rows], Array]:
    """The returned function runs `model` once for each distinct array of rows."""

    @cache
    def predict_rows(rows: tuple[int, ...]) -> Array:
        blocks = batched(rows, ROWS_PER_BLOCK, strict=False)
        return np.concatenate([model(get_examples(np.array(block))) for block in blocks])

    return lambda rows: predict_rows(tuple(rows.tolist()))


def file_inputs(examples: Any) -> dict[str, Any]:
    """By names that every format allows."""
    plain = {
        re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_"): x
        for name, x in by_name(examples).items()
    }
    distinct = {name.lower() for name in plain if name.isidentifier()} - TAKEN_NAMES
    is_sound = len(distinct) == len(by_name(examples))
    return (
        plain if is_sound else {f"input_{n}": x for n, x in enumerate(by_name(examples).values())}
    )
