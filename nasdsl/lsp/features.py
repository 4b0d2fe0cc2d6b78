"""What the editor asks about a place in a file, answered in offsets and Markdown."""

from dataclasses import replace
from functools import partial

from nasdsl.diagnostics import Span
from nasdsl.ir.spec import unnumbered
from nasdsl.layers.tensor import show_shape
from nasdsl.lsp.checking import without_errors
from nasdsl.lsp.meanings import Meaning
from nasdsl.lsp.scopes import KEYWORDS
from nasdsl.lsp.shapes import output_shapes
from nasdsl.lsp.sketch import sketch
from nasdsl.lsp.sources import Sources
from nasdsl.lsp.vocabulary import Vocabulary

CURSOR = "_"
"""Put into the text at the cursor, so that there is a name to complete even before any is typed."""
SHAPES_SHOWN = 8


def complete(file: str, offset: int, sources: Sources) -> tuple[Span, list[Meaning]]:
    """The text to replace, and what can replace it. An option's name comes with its `=`."""
    text = sources.read(file)
    marked = sketch(text[:offset] + CURSOR + text[offset:], file)
    found = marked.find(offset + len(CURSOR))
    if found is None:
        return Span(file, offset, offset), []
    phrase, token = found
    vocabulary = Vocabulary(phrase, token, sources, partial(without_errors, file, sources))
    is_free_text = not token.is_name and phrase.word != "import"
    offers = [] if vocabulary.declared or is_free_text else list(vocabulary.meanings().values())
    if token not in phrase.keys:
        offers = [replace(x, name=f"{x.name}=") if x.sort == "option" else x for x in offers]
    # An editor may have closed the quotes already; any other text after the cursor stays.
    end = offset + text.startswith('"', offset) * (not token.is_name)
    return Span(file, token.span.start, end), offers


def hover(file: str, offset: int, sources: Sources) -> tuple[Span, str] | None:
    if not (vocabulary := _vocabulary(file, offset, sources)):
        return None
    phrase, token, meaning = vocabulary.phrase, vocabulary.token, _meaning(vocabulary)
    if meaning is None or not meaning.doc:
        return None
    if token != phrase.tokens[0] or phrase.is_top_level or phrase.word in KEYWORDS:
        return token.span, meaning.doc
    return token.span, f"{_shapes(token.span, sources)}\n\n{meaning.doc}".strip()


def definition(file: str, offset: int, sources: Sources) -> Span | None:
    vocabulary = _vocabulary(file, offset, sources)
    meaning = _meaning(vocabulary) if vocabulary else None
    return meaning.origin if meaning else None


def _vocabulary(file: str, offset: int, sources: Sources) -> Vocabulary | None:
    found = sources.sketch(file).find(offset)
    return Vocabulary(*found, sources, partial(without_errors, file, sources)) if found else None


def _meaning(vocabulary: Vocabulary) -> Meaning | None:
    known, name = vocabulary.meanings(), vocabulary.token.text
    return known.get(name) or known.get(unnumbered(name))


def _shapes(word: Span, sources: Sources) -> str:
    spec = without_errors(word.file, sources)
    if spec is None:
        return ""
    if spec.data.signature is None:
        return "To see shapes, give the data's: `data ... shape=28x28x1 classes=10`."
    shapes, is_allowed = output_shapes(spec, word)
    if not shapes:
        return ""
    shown = [f"`{show_shape(shape)}`" for shape in shapes]
    if len(shown) > SHAPES_SHOWN:
        shown[SHAPES_SHOWN // 2 : -SHAPES_SHOWN // 2] = ["..."]
    remarks = ["in a few candidates" if is_allowed else "in candidates that are ruled out"]
    if spec.text.split() != sources.read(word.file).split():
        remarks.append("without the statements that have errors")
    return f"**Output** ({', '.join(remarks)}): {', '.join(shown)}"
