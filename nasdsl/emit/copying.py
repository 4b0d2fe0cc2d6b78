"""Finds the definitions of nasdsl's own that a script needs, without importing them."""

import ast
import symtable
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PORTABLE = Path(__file__).parent.parent / "data" / "portable"
# Each after those that it imports.
MODULES = (
    *("wording", "paths", "inputs", "labels", "targets", "examples", "copies", "groups"),
    *("file_formats", "near_duplicates", "overlaps", "arrays"),
    *("images", "masks", "hub", "backbones", "cells", "delimited", "tables", "workbooks"),
    *("table_files", "durations"),
    *("numbers", "dates", "columns", "table_data", "splits", "batches", "metrics", "csv_text"),
    *("answer_files", "commands"),
)
PRELUDE = '''
import copy, math, keras, plugin
from types import SimpleNamespace
from functools import partial
from keras import layers, ops

class DataError(ValueError):
    """Data that cannot be read. The message says why."""
'''


@dataclass(frozen=True)
class _Library:
    """The statements that bind each name."""

    imports: dict[str, set[str]]
    definitions: dict[str, str]


def definitions_for(*scripts: str) -> str:
    """Those that the scripts use, and those that they use in turn."""
    definitions, needed = _library().definitions, set()
    waiting = set().union(*map(free_names, scripts))
    while waiting:
        needed.add(name := waiting.pop())
        waiting |= free_names(definitions.get(name, "")) - needed
    return "\n".join(text for name, text in definitions.items() if name in needed)


def standalone_definitions(names: Iterable[str]) -> str:
    """Those of `standalone.py`, which belong beside the network and not in the preparation."""
    definitions = _parsed(Path(__file__).with_name("standalone.py").read_text("utf-8")).definitions
    return "\n".join(definitions[name] for name in names)


def imports_for(script: str) -> str:
    imports = _library().imports
    return "\n".join(sorted(line for name in free_names(script) for line in imports.get(name, ())))


def free_names(script: str) -> set[str]:
    """The global names that it uses and does not define."""
    return set(_globals(symtable.symtable(script, "model.py", "exec"))) - defined_names(script)


def defined_names(script: str) -> set[str]:
    symbols = symtable.symtable(script, "model.py", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals(inner)


@cache
def _library() -> _Library:
    sources = [(PORTABLE / f"{module}.py").read_text(encoding="utf-8") for module in MODULES]
    return _parsed(PRELUDE, *sources)


def _parsed(*sources: str) -> _Library:
    library = _Library({}, {})
    for source in sources:
        lines = source.split("\n")
        for statement in ast.parse(source).body:
            match statement:
                case ast.Import(names) | ast.ImportFrom(names=names):
                    module = getattr(statement, "module", "")
                    for name in () if module.startswith("nasdsl") else names:
                        line = f"from {module} " * bool(module) + f"import {ast.unparse(name)}"
                        bound = name.asname or name.name.partition(".")[0]
                        library.imports.setdefault(bound, set()).add(line)
                case (
                    ast.FunctionDef(defined)
                    | ast.ClassDef(defined)
                    | ast.Assign([ast.Name(defined)])
                ):
                    first = [*getattr(statement, "decorator_list", []), statement][0]
                    text = "\n".join(lines[first.lineno - 1 : statement.end_lineno])
                    library.definitions[defined] = text
    return library
