"""A digest of a Python object's code and options, which is the same in every process."""

import hashlib
import inspect
import re
from collections.abc import Iterator, Sequence
from functools import partial
from types import CodeType, FunctionType

OUTPUT_OPTION = re.compile(r"(^|_)(dir|directory|path|file|filename|filepath|verbose)($|_)")
"""Options that only say where or how much to log, and often hold a timestamp."""
MAX_DEPTH = 10


def digest_objects(objects: Sequence[object]) -> str:
    return hashlib.sha256(repr(list(_describe(list(objects), MAX_DEPTH))).encode()).hexdigest()


def _describe(value: object, depth: int) -> Iterator[object]:
    """Comments, line numbers and the code of Keras itself are left out."""
    children: Sequence[object] = ()
    match value:
        case bool() | int() | float() | str() | None:
            yield value
        case list() | tuple():
            children = value
        case dict():
            children = [item for item in value.items() if not OUTPUT_OPTION.search(str(item[0]))]
        case _ if hasattr(value, "tolist"):
            yield value.tolist()
        case partial():
            children = (value.func, value.args, value.keywords)
        case CodeType():
            yield value.co_code, value.co_names
            children = value.co_consts
        case FunctionType() if not value.__module__.startswith("keras."):
            variables = inspect.getclosurevars(value)
            constants = {
                name: constant
                for name, constant in {**variables.globals, **variables.nonlocals}.items()
                if isinstance(constant, int | float | FunctionType)
            }
            children = (value.__code__, value.__defaults__, sorted(constants.items()))
        case _ if depth == MAX_DEPTH - 1:
            methods = [vars(kind).values() for kind in type(value).__mro__]
            functions = [x for members in methods for x in members if isinstance(x, FunctionType)]
            # Other attributes are state, such as a start time.
            parameters = inspect.signature(type(value).__init__).parameters
            attributes = getattr(value, "__dict__", {}).items()
            children = ({k: v for k, v in attributes if k.lstrip("_") in parameters}, *functions)
    for child in children if depth else ():
        yield from _describe(child, depth - 1)
