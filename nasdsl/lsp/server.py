"""The Language Server Protocol over standard input and output."""

import asyncio
import gc
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import final

from nasdsl import __version__
from nasdsl.check.imports import path_of
from nasdsl.compiler import parse
from nasdsl.diagnostics import Span, SpecError
from nasdsl.errors import MissingExtraError
from nasdsl.lsp import features
from nasdsl.lsp.checking import Problem, problems
from nasdsl.lsp.meanings import Sort
from nasdsl.lsp.positions import Lines
from nasdsl.lsp.sources import Sources
from nasdsl.plugins import load_plugins
from nasdsl.syntax.formatter import format_text

try:
    from lsprotocol import types
    from pygls.lsp.server import LanguageServer
    from pygls.uris import to_fs_path
except ImportError:
    raise MissingExtraError("The language server", "lsp") from None

KINDS: dict[Sort, types.CompletionItemKind] = {
    "keyword": types.CompletionItemKind.Keyword,
    "word": types.CompletionItemKind.Class,
    "option": types.CompletionItemKind.Property,
    "value": types.CompletionItemKind.EnumMember,
    "variable": types.CompletionItemKind.Variable,
    "function": types.CompletionItemKind.Function,
    "file": types.CompletionItemKind.File,
}
Changed = (
    types.DidOpenTextDocumentParams
    | types.DidChangeTextDocumentParams
    | types.DidSaveTextDocumentParams
    | types.DidCloseTextDocumentParams
)


@final
class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("nasdsl", __version__, types.TextDocumentSyncKind.Full)
        # Proving that no candidate fits can take seconds, which completion must not wait for.
        self.checker = ThreadPoolExecutor(1)
        self.turn = asyncio.Lock()
        self.unchecked: list[str] = []

    def uris(self) -> dict[str, str]:
        """Of the open files."""
        return {_file(one.uri): one.uri for one in self.workspace.text_documents.values()}

    def sources(self) -> Sources:
        documents = self.workspace.text_documents.values()
        return Sources({_file(one.uri): re.sub("\r\n?", "\n", one.source) for one in documents})

    def lines(self, text: str) -> Lines:
        return Lines(text, self.workspace.position_codec.client_num_units)

    def question(self, uri: str, position: types.Position) -> tuple[str, int, Sources]:
        file, sources = _file(uri), self.sources()
        lines = self.lines(sources.read(file))
        return file, lines.offset(position.line, position.character), sources

    def range(self, span: Span, sources: Sources) -> types.Range:
        lines = self.lines(sources.read(span.file))
        start, end = (types.Position(*lines.position(at)) for at in (span.start, span.end))
        return types.Range(start, end)

    def location(self, span: Span, sources: Sources) -> types.Location:
        uri = self.uris().get(span.file) or path_of(span.file).absolute().as_uri()
        return types.Location(uri, self.range(span, sources))


server = Server()


def serve() -> None:
    """Run until the editor ends the session."""
    load_plugins()
    # The first compilation builds the parser and the validators.
    parse("model { dense units=1 }")
    # Neither a full collection nor the checker's turn at the interpreter may delay an answer.
    gc.freeze()
    sys.setswitchinterval(0.0005)
    server.start_io()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
async def check(params: Changed) -> None:
    """Check the file and those that import it. Edits that come meanwhile share one more check."""
    uri, sources = params.text_document.uri, server.sources()
    changed = _file(uri)
    if changed not in sources.opened:
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
    importers = [f for f in sources.opened if changed in sources.reached(sources.sketch(f).body)]
    server.unchecked = list(dict.fromkeys([changed, *importers, *server.unchecked]))
    async with server.turn:
        while server.unchecked:
            await _publish(server.unchecked.pop(0))


async def _publish(file: str) -> None:
    sources = server.sources()
    if file not in sources.opened:
        return
    found = await asyncio.wrap_future(server.checker.submit(problems, file, sources))
    if server.sources().opened.get(file) != sources.opened[file] or file in server.unchecked:
        return
    uri = server.uris()[file]
    diagnostics = [_diagnostic(problem, sources) for problem in found]
    version = server.workspace.get_text_document(uri).version
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(uri, diagnostics, version)
    )


def _diagnostic(problem: Problem, sources: Sources) -> types.Diagnostic:
    found, related = problem.diagnostic, None
    message = f"{found.message}\n{found.hint}".strip()
    if found.span != problem.shown_at:
        location = server.location(found.span, sources)
        related = [types.DiagnosticRelatedInformation(location, found.message)]
        message = f"{path_of(found.span.file).name}:{location.range.start.line + 1}: {message}"
    return types.Diagnostic(
        server.range(problem.shown_at, sources),
        message,
        types.DiagnosticSeverity[found.severity.title()],
        source="nasdsl",
        related_information=related,
    )


@server.feature(
    types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=[*'=|."'])
)
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    file, offset, sources = server.question(params.text_document.uri, params.position)
    span, offers = features.complete(file, offset, sources)
    replaced = server.range(span, sources)
    return [
        types.CompletionItem(
            offer.name,
            kind=KINDS[offer.sort],
            documentation=_markdown(offer.doc) if offer.doc else None,
            sort_text=f"{rank:05}",
            text_edit=types.TextEdit(replaced, offer.name),
        )
        for rank, offer in enumerate(offers)
    ]


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    file, offset, sources = server.question(params.text_document.uri, params.position)
    found = features.hover(file, offset, sources)
    return types.Hover(_markdown(found[1]), server.range(found[0], sources)) if found else None


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def definition(params: types.DefinitionParams) -> types.Location | None:
    file, offset, sources = server.question(params.text_document.uri, params.position)
    origin = features.definition(file, offset, sources)
    return server.location(origin, sources) if origin else None


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def reformat(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    """A text with a syntax error stays as it is: the error is on show already."""
    uri, sources = params.text_document.uri, server.sources()
    file = _file(uri)
    text = formatted = sources.read(file)
    with suppress(SpecError):
        formatted = format_text(text, file)
    whole = server.range(Span(file, 0, len(text)), sources)
    return [] if formatted == text else [types.TextEdit(whole, formatted)]


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _file(uri: str) -> str:
    """A buffer that was never saved has no path, and goes by its URI."""
    return os.path.normpath(to_fs_path(uri) or uri)
