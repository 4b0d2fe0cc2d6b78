"""The names that an author has defined, as seen from one statement of a sketch."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from nasdsl.ir.expressions import Name
from nasdsl.ir.statements import Assignment, Use, uses
from nasdsl.lsp.sketch import Phrase, Token
from nasdsl.lsp.sources import Sources
from nasdsl.syntax.transformer import labelled

KEYWORDS = {
    "let": "`let width = 64|128` names a value. It is decided once, for all that name it.",
    "block": "`block cell(width, kernel=3) { ... }` defines a new word, used like a layer.",
    "if": "`if depth > 2 { ... }` builds its statements only where the condition holds.",
    "else": "The statements for where the `if` before it does not hold.",
    "require": "`require params <= 500k` rules candidates out before they are trained.",
    "import": '`import resnet` or `import "blocks.nas"` brings in the blocks of another file.',
}


class Definition(NamedTuple):
    kind: Literal["let", "block", "parameter", "index"]
    name: Token
    phrase: Phrase

    @property
    def value(self) -> list[Token]:
        """A `let`'s value, or a parameter's default."""
        return self.phrase.value(self.name.text) if self.kind in ("let", "parameter") else []


def visible(phrase: Phrase, sources: Sources) -> dict[str, Definition]:
    """By the rules of `expressions.scope`. The nearest definition comes last, and wins."""
    root, *lineage = phrase.lineage()
    imported = [
        top for file in sources.reached(root.body)[::-1] for top in sources.sketch(file).body
    ]
    found = [block for block in defined(imported) if block.kind == "block"] + defined(root.body)
    for around in lineage:
        found += [] if around.is_top_level else defined(around.earlier)
        found += introduced(around)
    return {definition.name.text: definition for definition in found}


def defined(phrases: list[Phrase]) -> list[Definition]:
    return [
        Definition("let" if phrase.word == "let" else "block", name, phrase)
        for phrase in phrases
        if phrase.word in ("let", "block")
        for name in phrase.tokens[1:2]
        if name.is_name
    ]


def introduced(phrase: Phrase) -> list[Definition]:
    """The names that a statement gives to its own body: parameters, or an `index`."""
    if phrase.word != "block":
        names = [] if phrase.word in KEYWORDS else phrase.value("index")[:1]
        return [Definition("index", name, phrase) for name in names if name.is_name]
    return [
        Definition("parameter", token, phrase)
        for before, token in pairwise(phrase.tokens)
        if token.is_name and token.brackets == "(" and before.text in ("(", ",")
    ]


def built_before(phrase: Phrase) -> dict[str, Phrase]:
    """The statements that `from=` can name here."""
    owners = [around for around in phrase.lineage()[1:-1] if around.word not in ("if", "else")]
    return {
        label: other
        for owner in owners
        for label, other in _labelled(owner)
        if other.end <= phrase.start
    }


def _labelled(owner: Phrase) -> Iterator[tuple[str, Phrase]]:
    """The statements in a body by the compiler's labels, and those inside them by dotted ones."""
    phrases = list(_uses(owner))
    for use, phrase in zip(uses(labelled(tuple(map(_stand_in, phrases)))), phrases, strict=True):
        yield use.label, phrase
        if not any(token.text == "[" for token in phrase.tokens[1:2]):
            yield from ((f"{use.label}.{label}", inner) for label, inner in _labelled(phrase))


def _uses(owner: Phrase) -> Iterator[Phrase]:
    for phrase in owner.body:
        if phrase.word in ("if", "else"):
            yield from _uses(phrase)
        elif phrase.word not in KEYWORDS and phrase.tokens[0].is_name:
            yield phrase


def _stand_in(phrase: Phrase) -> Use:
    """As much of a statement as decides its label."""
    span = phrase.tokens[0].span
    names = (Name(span=span, name=token.text.strip('"')) for token in phrase.value("name")[:1])
    options = tuple(Assignment(span=span, key="name", value=name) for name in names)
    return Use(span=span, word=phrase.word, options=options)
