"""Values and Keras calls -> Python expressions. All text goes through `repr`, and so stays text."""

import keyword
import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import final

from nasdsl.data.assembly import Portable
from nasdsl.ir.data import MAIN
from nasdsl.ir.graph import STANDALONE, Call, Channels, Graph, Ref
from nasdsl.ir.own import PLUGIN, Own

WIDTH = 100
LONGEST_INLINE = 64
RESERVED = ("x", "inputs", "outputs", "keras", "layers", "pretrained", PLUGIN)


@final
class Code(str):
    """An expression that is printed as it is, with the arithmetic that a schedule needs."""

    __slots__ = ()

    def __floordiv__(self, other: int) -> Code:
        return Code(f"{self} // {other}")

    def __sub__(self, other: Code) -> Code:
        return Code(f"{self} - {other}")


@final
class Printer:
    """Prints expressions, setting long sequences aside as named `constants`."""

    def __init__(self) -> None:
        self.constants: dict[str, str] = {}
        self._tensors: dict[int, str] = {}
        self._constant_names: dict[str, str] = {}
        self._identifiers: set[str] = set()

    def expression(self, value: object, name: str = "values") -> str:
        """`name` is for the constant, should the value need one."""
        match value:
            case Code():
                return value
            case Own():
                return f"{PLUGIN}.{value}"
            case Portable():
                return value.partition(".")[2]
            case Ref(node):
                return self._tensors[node]
            case Call("ops.get_item", (tensor, Channels(start, stop))):
                return f"{self.expression(tensor)}[..., {start}:{stop}]"
            case Call(target, args, kwargs):
                function = _qualified(target) if type(target) is str else self.expression(target)
                # A column's constants are named after the column.
                owner = args[0] if args and type(args[0]) is str else value.name
                arguments = [*map(self.expression, args), *self.keywords(dict(kwargs), owner)]
                return f"{function}({', '.join(arguments)})"
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case (Ref() | Call() | Portable(), *_) if isinstance(value, tuple):
                return f"[{', '.join(map(self.expression, value))}]"
            case dict():
                items = (f"{key!r}: {self.expression(item, key)}" for key, item in value.items())
                return f"{{{', '.join(items)}}}"
            case tuple():
                return self._sequence(value, name)
        return repr(value)

    def keywords(self, options: Mapping[str, object], owner: str) -> list[str]:
        return [
            f"{key}={self.expression(value, f'{owner} {key}')}" for key, value in options.items()
        ]

    def network(self, graph: Graph) -> list[str]:
        """A line a node. A tensor is `x` unless something other than the next node reads it."""
        nodes, inputs = graph.nodes, graph.inputs
        previous = {after.id: before.id for before, after in pairwise(nodes)}
        kept = {read for node in nodes for read in node.call.refs() if read != previous[node.id]}
        calls = {name: node.call for name, node in inputs.items()}
        entries = calls[MAIN] if list(calls) == [MAIN] else calls
        self._tensors = {
            node.id: "inputs" if entries is node.call else f"inputs[{name!r}]"
            for name, node in inputs.items()
        }
        lines, origin = [f"inputs = {self.expression(entries)}"], ""
        for node in nodes[len(inputs) :]:
            if node is nodes[-1]:
                name = "outputs"
            elif node.id in kept:
                name = _identifier(node.origin or node.call.name, {*self._tensors.values()})
            else:
                name = "x"
            if node.origin not in (origin, ""):
                origin = node.origin
                lines.append(f"# {one_line(origin)}")
            lines.append(f"{name} = {self.expression(node.call)}")
            self._tensors[node.id] = name
        return lines

    def assigned(self, values: tuple[object, ...]) -> str:
        """A tuple of any length, as the right side of an assignment."""
        items = [self.expression(item) for item in values]
        inline = f"({', '.join(items)}{',' if len(items) == 1 else ''})"
        return inline if len(inline) <= LONGEST_INLINE else _packed(items)

    def _sequence(self, values: tuple[object, ...], name: str) -> str:
        printed = self.assigned(values)
        if "\n" not in printed:
            return printed
        if printed not in self._constant_names:
            identifier = _identifier(f"learned {name}", self._identifiers)
            self._identifiers.add(identifier)
            self._constant_names[printed] = identifier.upper()
            self.constants[identifier.upper()] = printed
        return self._constant_names[printed]


def one_line(text: str) -> str:
    """Safe in a comment and in a docstring."""
    escaped = (char if char.isprintable() and char != "\\" else ascii(char)[1:-1] for char in text)
    return "".join(escaped).replace('"', '\\"')


def _qualified(target: str) -> str:
    if target.startswith(STANDALONE):
        return target.partition(".")[2]
    return target if target.startswith("layers.") else f"keras.{target}"


def _identifier(text: str, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:48]
    if not stem[:1].isalpha() or len(stem) == 1 or keyword.iskeyword(stem) or stem in RESERVED:
        stem = f"from_{stem}"
    numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 3))
    return stem if stem not in taken else next(name for name in numbered if name not in taken)


def _packed(items: list[str]) -> str:
    """Many items a line, where a formatter would give each its own."""
    lines = ["   "]
    for item in items:
        if lines[-1].strip() and len(lines[-1]) + len(item) + 2 > WIDTH:
            lines.append("   ")
        lines[-1] += f" {item},"
    return "\n".join(["(", *lines, ")  # fmt: skip"])
