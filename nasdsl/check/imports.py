"""A spec and the files that it imports -> modules."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from nasdsl.check.findings import Findings
from nasdsl.diagnostics import Mistake, suggest
from nasdsl.ir.expressions import Name
from nasdsl.ir.spec import Module
from nasdsl.ir.statements import Block, Import, Let, Statement
from nasdsl.limits import MAX_CHARACTERS, MAX_FILES
from nasdsl.syntax.parser import parse_text

SHIPPED = Path(__file__).parents[1] / "blocks"
ReadFile = Callable[[str], str]


def file_of(source: str, importer: str, *, shipped: bool) -> str:
    """The name of an imported file. `<resnet>` is one that ships with nasdsl."""
    return f"<{source}>" if shipped else os.path.normpath(Path(importer).parent / source)


def path_of(file: str) -> Path:
    return SHIPPED / f"{file[1:-1]}.nas" if file.startswith("<") else Path(file)


def read_file(file: str) -> str:
    with path_of(file).open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(MAX_CHARACTERS + 1)


@cache
def shipped_blocks() -> dict[str, str]:
    """The word that imports each."""
    return {
        name: path.stem
        for path in sorted(SHIPPED.glob("*.nas"))
        for name in re.findall(r"^block (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    }


@dataclass
class Loader:
    read: ReadFile
    findings: Findings
    sources: dict[str, str] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    """Each after its imports."""
    is_checkable: bool = True

    def load(self, text: str, file: str) -> list[Statement]:
        """Returns the statements that are neither definitions nor imports."""
        self.sources[file] = text
        parsed = parse_text(text, file)
        self.findings.add(parsed.diagnostics)
        self.is_checkable &= parsed.is_checkable
        definitions: dict[str, Let | Block] = {}
        imports, others = [], []
        for statement in parsed.statements:
            if isinstance(statement, Import):
                try:
                    imports.append(self._import(statement, file))
                except Mistake as mistake:
                    self.findings.add([mistake.diagnostic])
                    self.is_checkable = False
            elif not isinstance(statement, Let | Block):
                others.append(statement)
            elif definitions.setdefault(statement.name, statement) is not statement:
                message = f"`{statement.name}` is defined twice"
                self.findings.error(statement.span, message, "rename or remove one of them")
        self._refuse_cycles([item for item in definitions.values() if isinstance(item, Let)])
        self.modules[file] = Module(definitions=tuple(definitions.values()), imports=tuple(imports))
        return others

    def _import(self, statement: Import, importer: str) -> str:
        file = file_of(statement.source, importer, shipped=statement.shipped)
        if file in self.modules:
            return file
        if file in map(os.path.normpath, self.sources):
            message = f"`{statement.source}` imports itself, directly or through other files"
            raise Mistake(statement.span, message, "move the shared blocks to a file of their own")
        if len(self.sources) >= MAX_FILES:
            raise Mistake(statement.span, "too many imports", f"the limit is {MAX_FILES} files")
        try:
            text = self.read(file)
        except (OSError, ValueError) as error:
            raise _unreadable(statement, error) from None
        for other in self.load(text, file):
            message = "an imported file holds only `block`, `let` and `import`"
            self.findings.error(other.span, message, "move this to the spec itself")
        return file

    def _refuse_cycles(self, lets: list[Let]) -> None:
        names = {let.name: let for let in lets}
        needs = {
            let.name: [x.name for x in let.value.walk() if isinstance(x, Name) and x.name in names]
            for let in lets
        }
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = error.args[1]
            hint = f"{' -> '.join(reversed(cycle))}; give it another name"
            self.findings.error(names[cycle[0]].span, f"`{cycle[0]}` is defined by itself", hint)
            self.is_checkable = False


def _unreadable(statement: Import, error: Exception) -> Mistake:
    if not statement.shipped:
        hint = "the path starts from the folder of the importing file"
        reason = getattr(error, "strerror", error)
        return Mistake(statement.span, f"cannot read `{statement.source}`: {reason}", hint)
    shipped = dict.fromkeys(shipped_blocks().values())
    is_file = statement.source.endswith(".nas")
    hint = "a file's name goes in quotes" if is_file else suggest(statement.source, shipped)
    return Mistake(statement.span, f"no blocks named `{statement.source}` ship with nasdsl", hint)
