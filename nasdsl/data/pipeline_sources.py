"""What a pipeline is made of: its code, and the data that it reads.

A random pipeline never gives the same examples twice, so only these can identify it.
"""

import inspect
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from nasdsl.data.portable.paths import is_file
from nasdsl.data.reading import digest

OPAQUE_OPERATIONS = {"GeneratorDataset", "PyFunc", "PyFuncStateless", "EagerPyFunc"}


class UnverifiableSourceError(Exception):
    pass


def is_keras_pipeline(pipeline: Any) -> bool:
    return hasattr(pipeline, "on_epoch_end")


def iterate_stages(dataset: Any) -> Iterator[Any]:
    """A `tf.data.Dataset`, and all those that it reads."""
    yield dataset
    for source in dataset._inputs():
        yield from iterate_stages(source)


def list_operations(stage: Any) -> list[Any]:
    return [op for wrapper in stage._functions() for op in wrapper.function.graph.get_operations()]


def describe_code(pipeline: Any) -> object:
    """The pipeline's operations and plain settings."""
    if is_keras_pipeline(pipeline):
        codes = [method.__code__ for method in _list_methods(pipeline)]
        constants = [x for code in codes for x in code.co_consts if not inspect.iscode(x)]
        # Other integers may be counters, which change as it runs.
        arguments = inspect.signature(type(pipeline)).parameters
        settings = [
            value
            for name, value in vars(pipeline).items()
            if isinstance(value, float | str | bool)
            or (name.lstrip("_") in arguments and _is_integral(value))
        ]
        return [code.co_names for code in codes], constants, settings
    operations = [
        (op.type, op.get_attr("value").SerializeToString() if _is_numeric_constant(op) else None)
        for op in list_operations(pipeline)
    ]
    return type(pipeline).__name__, operations, list(map(describe_code, pipeline._inputs()))


def digest_sources(pipeline: Any) -> str:
    """Of the arrays and files that it reads. A unique value if they cannot all be identified."""
    find_sources = _find_keras_sources if is_keras_pipeline(pipeline) else _find_tensorflow_sources
    try:
        contents = [x for source in find_sources(pipeline) for x in _describe_value(source)]
    except UnverifiableSourceError:
        contents = []
    return digest(*contents) if contents else uuid.uuid4().hex


def _list_methods(pipeline: Any) -> list[Any]:
    members = [member for kind in type(pipeline).__mro__[:-2] for member in vars(kind).values()]
    return list(filter(inspect.isfunction, members))


def _is_integral(value: object) -> bool:
    return all(type(item) is int for item in (value if type(value) is tuple else (value,)))


def _is_numeric_constant(op: Any) -> bool:
    """String constants hold names that TensorFlow numbers anew each time."""
    return bool(op.type == "Const" and op.outputs[0].dtype.is_numeric)


def _find_keras_sources(pipeline: Any) -> Iterator[object]:
    """Its attributes, and the variables that its methods and their helper functions read."""
    yield from (value for value in vars(pipeline).values() if not isinstance(value, int))
    pending, visited = _list_methods(pipeline), set()
    while pending:
        if (function := pending.pop()) not in visited:
            visited.add(function)
            variables = inspect.getclosurevars(function)
            for value in (*variables.globals.values(), *variables.nonlocals.values()):
                if inspect.isfunction(value) and value.__module__ == function.__module__:
                    pending.append(value)
                yield value


def _find_tensorflow_sources(dataset: Any) -> Iterator[object]:
    for stage in iterate_stages(dataset):
        if OPAQUE_OPERATIONS & {op.type for op in list_operations(stage)}:
            raise UnverifiableSourceError
        tensors = [x for wrapper in stage._functions() for x in wrapper.function.captured_inputs]
        tensors += getattr(stage, "_tensors", [])
        yield from (x.numpy() for x in tensors if x.dtype.is_numeric or x.dtype.name == "string")
        if hasattr(getattr(stage, "_filenames", None), "as_numpy_iterator"):
            yield list(stage._filenames.as_numpy_iterator())


def _describe_value(value: Any) -> Iterator[object]:
    """Files count by their size and modification time."""
    if isinstance(value, str | bytes | os.PathLike):
        path = os.fsdecode(value)
        is_directory = bool(path) and os.path.isdir(path)  # noqa: PTH112
        files = sorted(Path(path).rglob("*")) if is_directory else [Path(path)] * is_file(path)
        yield path, [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    elif isinstance(value, Mapping):
        yield from _describe_value(list(value.items()))
    elif isinstance(value, int | float | np.generic | np.dtype):
        yield value
    elif isinstance(value, set | frozenset):
        yield from _describe_value(sorted(value, key=repr))
    elif isinstance(value, list | tuple) and not all(type(item) is int for item in value):
        yield from (description for item in value for description in _describe_value(item))
    elif isinstance(value, list | tuple) or hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            yield from _describe_value(array.ravel().tolist())
        elif not (array.ndim == 1 and np.array_equal(np.sort(array), np.arange(len(array)))):
            yield array  # A permutation is the order of an epoch, and no data.
    elif not (value is None or callable(value) or isinstance(value, _STATELESS_TYPES)):
        raise UnverifiableSourceError


_STATELESS_TYPES = (type(sys), np.random.Generator, np.random.RandomState, Random, range)
