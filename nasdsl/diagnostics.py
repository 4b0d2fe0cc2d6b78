"""A problem in a spec as data, and how it is shown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, NamedTuple

from nasdsl.errors import UsageError

EXCERPT_WIDTH = 120


class Span(NamedTuple):
    """Characters `start` up to `end` of a source file."""

    file: str
    start: int
    end: int

    def position(self, text: str) -> tuple[int, int]:
        """Line and column, both counted from 1."""
        return text.count("\n", 0, self.start) + 1, self.start - text.rfind("\n", 0, self.start)


@dataclass(frozen=True)
class Diagnostic:
    span: Span
    message: str
    hint: str = ""
    severity: Literal["error", "warning"] = "error"

    def render(self, sources: Mapping[str, str]) -> str:
        text = sources[self.span.file]
        number, column = self.span.position(text)
        line = text[self.span.start - column + 1 : self.span.start + EXCERPT_WIDTH]
        line = line.partition("\n")[0].rstrip()
        first = max(0, column - EXCERPT_WIDTH)
        before = line[first : column - 1].expandtabs(4)
        rest = line[column - 1 :][:EXCERPT_WIDTH].replace("\t", " ")
        carets = "^" * max(1, min(self.span.end - self.span.start, len(rest)))
        gutter = " " * len(str(number))
        return "\n".join(
            [
                f"{self.severity}: {self.message}",
                f"{gutter} --> {self.span.file}:{number}:{column}",
                f"{gutter}  |",
                f" {number} | {before}{rest}",
                f"{gutter}  | {' ' * len(before)}{carets} {self.hint}".rstrip(),
            ]
        )


class Mistake(Exception):
    """One problem, on its way to whoever collects them."""

    def __init__(self, span: Span, message: str, hint: str = "") -> None:
        self.diagnostic = Diagnostic(span, message, hint)


class SpecError(UsageError):
    """All the mistakes found in a spec."""

    def __init__(self, diagnostics: Iterable[Diagnostic], sources: Mapping[str, str]) -> None:
        self.diagnostics = sorted(dict.fromkeys(diagnostics), key=lambda found: found.span)
        self.sources = dict(sources)
        super().__init__(self.diagnostics, self.sources)

    def __str__(self) -> str:
        return "\n\n".join(found.render(self.sources) for found in self.diagnostics)


def closest(word: str, known: Iterable[str]) -> str | None:
    by_case = {name.lower(): name for name in known}
    return next((by_case[name] for name in get_close_matches(word.lower(), by_case, 1)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a misspelt word: the nearest known one, or else a few of them."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean `{match}`?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"choose from: {listed}" if names else ""
