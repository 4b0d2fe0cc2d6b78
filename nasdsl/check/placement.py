"""Checks on the form of a statement, and on where it stands."""

from collections.abc import Collection
from dataclasses import dataclass

from nasdsl.check.findings import Findings
from nasdsl.diagnostics import Span
from nasdsl.expressions.evaluator import SHAPE_NAMES
from nasdsl.ir.statements import Block, Import, Let, Require, Statement, Use, uses
from nasdsl.layers.structures import ONEOF, PARALLEL, STRUCTURES, model_word
from nasdsl.vocabulary.options import Word
from nasdsl.vocabulary.settings import SETTINGS

RESERVED = ("params", "flops", "input", "output", "train", *SHAPE_NAMES)


@dataclass(frozen=True)
class Placement:
    findings: Findings

    def body(self, statements: tuple[Statement, ...], *, exclusive: bool = False) -> None:
        """The statements of an `exclusive` body are alternatives or branches."""
        labels: set[str] = set()
        for statement in statements:
            if isinstance(statement, Require | Import):
                word = type(statement).__name__.lower()
                hint = "move it outside the braces"
                self.findings.error(statement.span, f"`{word}` belongs at the top level", hint)
            elif exclusive and not isinstance(statement, Use):
                message = "only layers, blocks and structures can be alternatives or branches"
                self.findings.error(statement.span, message, "put it inside a `stack { ... }`")
            # The two sides of an `if` may share a name, as only one of them is built.
            own = {use.label: use for use in uses((statement,))}
            for label in labels.intersection(own):
                message = f"two statements here are named `{label}`"
                if name := own[label].given.get("name"):
                    self.findings.error(name.span, message, "rename one of them")
            labels.update(own)

    def definition(self, definition: Let | Block) -> None:
        self._new_name(definition.name, definition.span)
        if isinstance(definition, Let):
            return
        if model_word(definition.name) or definition.name in SETTINGS:
            message = f"`{definition.name}` is a built-in word"
            self.findings.error(definition.span, message, "give the block another name")
        taken = {"name", "index", "from"}
        for parameter in definition.parameters:
            self._new_name(parameter.name, parameter.span)
            if parameter.name in taken:
                message = f"`{parameter.name}` is already an option of this block"
                self.findings.error(parameter.span, message, "give the parameter another name")
            taken.add(parameter.name)

    def use(self, use: Use, words: list[Word], keys: Collection[str]) -> None:
        """`words` are the built-in ones that it can stand for; `keys`, its callees' own."""
        for key in ("name", "index"):
            if key in use.given and not (use.plain(key) or "").isidentifier():
                self.findings.error(
                    use.given[key].span, f"`{key}` takes one word", f"like `{key}=a`"
                )
            elif key in use.given and use.plain(key) in RESERVED:
                self._new_name(use.plain(key) or "", use.given[key].span)
        if "merge" in use.given and "from" not in use.given and "merge" not in keys:
            message = "there is nothing to merge here"
            self.findings.error(use.given["merge"].span, message, "add `from=[a, b]`")
        structures = [word for word in words if word.name in STRUCTURES]
        if structures and not use.body:
            hint = f"put them in braces: `{use.word} {{ ... }}`"
            self.findings.error(use.word_span, f"{use.word} needs statements", hint)
        elif use.body is not None and not structures:
            hint = "group statements with `stack { ... }`"
            self.findings.error(use.word_span, f"{use.word} takes no braces", hint)
        if PARALLEL in words or ONEOF in words:
            self.body(use.body or (), exclusive=True)

    def _new_name(self, name: str, span: Span) -> None:
        if name in RESERVED or "." in name or name in ("true", "false"):
            self.findings.error(span, f"`{name}` cannot be a name of yours", "choose another")
