"""A Keras model -> a `.tflite` file. Nothing else uses `tf.lite`."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from nasdsl.devices.boundaries import NARROWS, WIDENS
from nasdsl.ir.deploy import FilePrecision
from nasdsl.ir.graph import in_running_order
from nasdsl.training.formats.convertible import frozen
from nasdsl.training.formats.runtimes import file_inputs

Calibration = Callable[[], Iterator[Any]]
OUTPUT = b"output"


def convert(model: keras.Model, examples: Calibration, precision: FilePrecision) -> bytes:
    """`examples` come one at a time, and set the ranges of int8."""
    # Keras's own export allows operations that only TensorFlow runs. LiteRT's built-in ones
    # carry recurrent layers too, if the batch size is fixed and the weights are constants.
    first = next(examples())
    whole = frozen(model, first, batch=1)
    file = (
        _converted(whole, precision)
        if precision == "float32"
        else _in_parts(whole, precision, examples)
    )
    graph = file.subgraphs[0]
    places = {graph.tensors[index].name: index for index in graph.inputs}
    graph.inputs = [places[entry.name.encode()] for entry in whole.inputs]
    names = dict(zip(graph.inputs, map(str.encode, file_inputs(first)), strict=True))
    # In a small model, the other names would take more room than the weights.
    flatbuffer_utils.strip_strings(file)
    for index, name in (names | {graph.outputs[0]: OUTPUT}).items():
        graph.tensors[index].name = name
    _order_by_branch(graph)
    _drop_unused(file)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(file))


def _converted(function: Any, precision: FilePrecision, examples: Calibration | None = None) -> Any:
    """Its inputs and outputs keep their type, and are named as the function's tensors are."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [] if precision == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if precision == "float16" else []
    converter.representative_dataset = examples
    file = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    graph, ends = file.subgraphs[0], [*function.inputs, *function.outputs]
    for index, end in zip([*graph.inputs, *graph.outputs], ends, strict=True):
        graph.tensors[index].name = end.name.encode()
    return file


def _in_parts(whole: Any, precision: FilePrecision, examples: Calibration) -> Any:
    """The parts that stay in float32 are converted apart, or they would be fused with the rest."""
    marks = [each for each in whole.graph.get_operations() if each.type == "Identity"]
    starts, ends = (
        [mark.outputs[0] for mark in marks if mark.name.endswith(side)]
        for side in (NARROWS, WIDENS)
    )
    answer = list(whole.outputs[0].op.inputs)  # The output itself waits for every operation.
    plain = _inputs_behind(ends or answer, whole.inputs, stops=starts)
    feed = whole.prune(whole.inputs, [*plain, *starts])

    def calibration() -> Iterator[Any]:
        for example in examples():
            yield feed(*map(tf.constant, file_inputs(example).values()))

    def part(inputs: list[Any], outputs: list[Any], *how: Any) -> Any:
        return _converted(whole.prune(inputs, outputs), *how)

    core = part(
        [*plain, *starts], ends or answer, precision, calibration if precision == "int8" else None
    )
    heads = _inputs_behind(starts, whole.inputs, stops=[])
    _open_in_int8(core, {x.name.encode() for x in plain} - {x.name.encode() for x in heads})
    if starts:
        _attach(core, part(heads, starts, "float32"), is_before=True)
    if ends:
        _attach(core, part(ends, answer, "float32"), is_before=False)
    elif precision == "int8":
        _close_in_int8(core)
    return core


def _inputs_behind(tensors: list[Any], inputs: list[Any], stops: list[Any]) -> list[Any]:
    seen, pending = {stop.name for stop in stops}, list(tensors)
    while pending:
        if (tensor := pending.pop()).name not in seen:
            seen.add(tensor.name)
            pending += tensor.op.inputs
    return [entry for entry in inputs if entry.name in seen]


def _kind(file: Any, operator: Any) -> Any:
    return flatbuffer_utils.opcode_to_name(file, operator.opcodeIndex)


def _open_in_int8(file: Any, names: set[bytes]) -> None:
    """An input that is only read by its quantisation makes way for the result of that."""
    graph = file.subgraphs[0]
    graph.inputs = list(graph.inputs)
    for place, index in enumerate(graph.inputs):
        readers = [each for each in graph.operators if index in each.inputs]
        name = graph.tensors[index].name
        if name in names and [_kind(file, each) for each in readers] == ["QUANTIZE"]:
            graph.operators.remove(readers[0])
            [graph.inputs[place]] = readers[0].outputs
            graph.tensors[graph.inputs[place]].name = name


def _close_in_int8(file: Any) -> None:
    graph = file.subgraphs[0]
    if _kind(file, graph.operators[-1]) == "DEQUANTIZE":
        graph.outputs = graph.operators.pop().inputs


def _attach(file: Any, part: Any, *, is_before: bool) -> None:
    """The ends of the two that have one name become one tensor."""
    graph, other = file.subgraphs[0], part.subgraphs[0]
    joints = {graph.tensors[i].name: i for i in (graph.inputs if is_before else graph.outputs)}
    names = {i: other.tensors[i].name for i in (*other.inputs, *other.outputs)}
    joined = {-1: -1} | {i: joints[name] for i, name in names.items() if name in joints}

    def moved(indices: Any) -> list[int]:
        return [joined.get(i, len(graph.tensors) + i) for i in indices]

    for operator in other.operators:
        operator.inputs, operator.outputs = moved(operator.inputs), moved(operator.outputs)
        operator.opcodeIndex += len(file.operatorCodes)
    for tensor in other.tensors:
        tensor.buffer += len(file.buffers)
    if is_before:
        graph.inputs = list({*graph.inputs, *moved(other.inputs)} - {*moved(other.outputs)})
        graph.operators[:0] = other.operators
    else:
        graph.outputs = moved(other.outputs)
        graph.operators += other.operators
    graph.tensors += other.tensors
    file.operatorCodes += part.operatorCodes
    file.buffers += part.buffers


def _order_by_branch(graph: Any) -> None:
    """Each to its end before the next begins, so that the memory that it needs is known ahead."""
    makers = {index: each for each in graph.operators for index in each.outputs}
    graph.operators = in_running_order(
        makers[graph.outputs[0]], lambda each: filter(None, map(makers.get, each.inputs))
    )


def _drop_unused(file: Any) -> None:
    """Tensors, buffers and operator codes are numbered afresh. Buffer 0 is always the empty one."""
    codes, buffers = dict[tuple[Any, ...], tuple[int, Any]](), {None: schema.BufferT()}
    numbers: dict[Any, int] = {None: 0}
    for graph in file.subgraphs:
        kept: dict[int, int] = {}
        for holder in (graph, *graph.operators):
            holder.inputs, holder.outputs = (
                [i if i < 0 else kept.setdefault(i, len(kept)) for i in indices]
                for indices in (holder.inputs, holder.outputs)
            )
        graph.tensors = [graph.tensors[index] for index in kept]
        for tensor in graph.tensors:
            buffer = file.buffers[tensor.buffer]
            key = None if buffer.data is None else tensor.buffer
            buffers.setdefault(key, buffer)
            tensor.buffer = numbers.setdefault(key, len(numbers))
        for operator in graph.operators:
            code = file.operatorCodes[operator.opcodeIndex]
            kind = code.builtinCode, code.customCode, code.version
            operator.opcodeIndex, _ = codes.setdefault(kind, (len(codes), code))
    file.buffers, file.operatorCodes = list(buffers.values()), [code for _, code in codes.values()]
    file.metadata = file.metadataBuffer = None
