"""The compiler, run on a file that is being edited."""

from collections.abc import Iterable
from typing import NamedTuple

from nasdsl.check.top_level import no_model
from nasdsl.compiler import check_text, parse
from nasdsl.diagnostics import Diagnostic, Span, SpecError
from nasdsl.ir.spec import Spec
from nasdsl.lsp.sketch import Phrase, sketch
from nasdsl.lsp.sources import Sources

REPAIRS = 3
"""How often errors are taken out of a text. Each time can bring out more."""


class Problem(NamedTuple):
    diagnostic: Diagnostic
    shown_at: Span
    """Its own place, or the `import` that leads to its file."""


def problems(file: str, sources: Sources) -> list[Problem]:
    text, statements = sources.read(file), sources.sketch(file).body
    words = {phrase.word for phrase in statements}
    # A file of blocks is there to be imported: it needs no model, and uses none of them itself.
    is_library = "block" in words and words <= {"block", "let", "import"}
    found: Iterable[Diagnostic]
    try:
        found = parse(text, file, read=sources.read).warnings
    except SpecError as error:
        found = error.diagnostics
    if is_library:
        found = [one for one in found if one != no_model(file)]
    return [Problem(one, _place(one.span, file, sources)) for one in found]


def _place(span: Span, file: str, sources: Sources) -> Span:
    if span.file == file:
        return span
    imports = (one for one in sources.sketch(file).body if span.file in sources.reached([one]))
    return next((phrase.tokens[1].span for phrase in imports), Span(file, 0, 0))


def without_errors(file: str, sources: Sources) -> Spec | None:
    """The spec less the statements that hold errors. The others keep their places."""
    text = sources.read(file)
    for _ in range(REPAIRS + 1):
        try:
            return check_text(text, file, sources.read)
        except SpecError as error:
            spans = [found.span for found in error.diagnostics if found.span.file == file]
        repaired = _repaired(sketch(text, file), spans)
        if repaired == text:
            break
        text = repaired
    return None


def _repaired(root: Phrase, errors: list[Span]) -> str:
    text, phrases = root.source, list(root.walk())
    if unclosed := sum(not phrase.is_closed for phrase in phrases):
        return text + "\n}" * unclosed
    for error in errors:
        if begun := [phrase for phrase in phrases if phrase.start <= error.start]:
            start, end = begun[-1].start, begun[-1].end
            text = text[:start] + " " * (end - start) + text[end:]
    return text
