"""The compiler's definitions, and the author's, as an editor shows them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from nasdsl.diagnostics import Span
from nasdsl.ir.spec import Branch
from nasdsl.lsp.scopes import Definition
from nasdsl.syntax.printer import show, show_value
from nasdsl.vocabulary.kinds import WrongValue
from nasdsl.vocabulary.options import REQUIRED, Option, Word

Sort = Literal["keyword", "word", "option", "value", "variable", "function", "file"]


@dataclass(frozen=True)
class Meaning:
    name: str
    sort: Sort
    doc: str = ""
    """Markdown."""
    origin: Span | None = None
    """Where the author defined it."""


def fenced(text: str) -> str:
    """The author's text as code, so that nothing in it is read as Markdown."""
    fence = "`" * max(3, text.count("`") + 1)
    return f"{fence}nas\n{text}\n{fence}"


def of_word(word: Word) -> Meaning:
    options = "\n".join(f"- {_describe(option)}" for option in word.options)
    return Meaning(word.name, "word", f"**{word.name}**: {word.doc}\n\n{options}".strip())


def of_option(option: Option) -> Meaning:
    return Meaning(option.name, "option", _describe(option))


def of_values(option: Option) -> list[Meaning]:
    words = list(option.kind.words)
    with suppress(WrongValue):
        option.kind.convert(True)
        words += ["true", "false"]
    return [Meaning(word, "value", _describe(option)) for word in words]


def of_definition(definition: Definition, sort: Sort | None = None) -> Meaning:
    name = definition.name
    usual: Sort = "word" if definition.kind == "block" else "variable"
    return Meaning(name.text, sort or usual, fenced(definition.phrase.quotation), name.span)


def of_decision(branch: Branch, name: str) -> Meaning:
    values = show(branch.value) if branch.value else branch.text
    return Meaning(name, "variable", f"A decision:\n\n{fenced(values)}", branch.span)


def _describe(option: Option) -> str:
    default = ""
    if option.default is REQUIRED:
        default = "; required"
    elif option.default not in (None, ()):
        default = f"; default `{show_value(option.default)}`"
    return f"`{option.name}`: {option.doc} *Takes {option.kind.describe()}{default}.*"
