"""Text -> statements, with every syntax error located."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from nasdsl.diagnostics import Diagnostic, Mistake, Span
from nasdsl.ir.statements import Statement
from nasdsl.limits import (
    MAX_CHARACTERS,
    MAX_EXPRESSION_DEPTH,
    MAX_NESTING,
    MAX_STATEMENTS,
    MAX_TOKENS,
)
from nasdsl.syntax.explain import explain
from nasdsl.syntax.transformer import ToStatements

MAX_SYNTAX_ERRORS = 10
_OTHERS_DEPEND_ON = re.compile(r"[{}]|\b(let|block|import|data|model|name|index)\b")


@dataclass(frozen=True)
class Parsed:
    statements: tuple[Statement, ...]
    """Without the lines that could not be read."""
    diagnostics: tuple[Diagnostic, ...] = ()
    is_checkable: bool = True
    """False when so much is missing that further checks would report false errors."""


class _Refusal(Mistake):
    """A mistake after which the rest of the file cannot be read."""


def parse_text(text: str, file: str) -> Parsed:
    if len(text) > MAX_CHARACTERS:
        hint = f"the limit is {MAX_CHARACTERS:,} characters; is this the right file?"
        return Parsed((), (Diagnostic(Span(file, 0, 0), "this spec is too long", hint),), False)
    diagnostics: list[Diagnostic] = []
    is_checkable = True
    while len(diagnostics) < MAX_SYNTAX_ERRORS:
        try:
            tree, _ = read_tree(text, file)
        except Mistake as mistake:
            diagnostics.append(mistake.diagnostic)
            line, rest = _without_line(text, mistake.diagnostic.span.start)
            if isinstance(mistake, _Refusal) or rest == text:
                break
            is_checkable &= not _OTHERS_DEPEND_ON.search(line)
            text = rest
            continue
        transformer = ToStatements(file)
        statements = transformer.transform(tree)
        is_checkable &= not transformer.diagnostics
        return Parsed(statements, (*diagnostics, *transformer.diagnostics), is_checkable)
    return Parsed((), tuple(diagnostics), False)


def read_tree(text: str, file: str) -> tuple[Tree[Token], list[Token]]:
    """Lark's tree, and the tokens it was made from. The gaps between them hold the comments."""
    parser = _lark().parse_interactive(text)
    tokens: list[Token] = []
    brackets: list[Token] = []
    try:
        for token in _within_limits(parser.lexer_thread.lex(parser.parser_state), file):
            if token[0] == "\n" and brackets and brackets[-1] != "{":
                continue
            # An option's value may not start on the next line, where it would be a statement.
            if len(tokens) > 1 and tokens[-2].type == "KEY" and token.line != tokens[-1].line:
                raise UnexpectedToken(token, set())
            parser.feed_token(token)
            tokens.append(token)
            if token in ("{", "[", "("):
                brackets.append(token)
            elif token in ("}", "]", ")"):
                brackets.pop()
            if len(brackets) > MAX_NESTING:
                raise _too_deep(token, file, f"{MAX_NESTING} levels")
        tree = parser.feed_eof(tokens[-1] if tokens else None)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        found = explain(error, text, file, tokens, brackets)
        is_final = text[found.span.start : found.span.end] in ("{", "}", "\0", "\ufffd")
        raise (_Refusal if is_final else Mistake)(found.span, found.message, found.hint) from None
    _refuse_long_chains(tree, file)
    return tree, tokens


@cache
def _lark() -> Lark:
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout, beside it.
    paths = (root / "grammars" / "nas.lark" for root in (package, package.parent))
    grammar = next(filter(Path.exists, paths)).read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True)


def _within_limits(tokens: Iterable[Token], file: str) -> Iterator[Token]:
    """Ends the reading of a huge file early."""
    statements = length = 0
    for token in tokens:
        length = 0 if token.type == "_END" or token in ("{", "}") else length + 1
        statements += length == 1
        if statements > MAX_STATEMENTS:
            raise _refusal(token, file, "this file is too large", f"{MAX_STATEMENTS:,} statements")
        if length > MAX_TOKENS:
            limit = f"{MAX_TOKENS:,} words, numbers and signs"
            raise _refusal(token, file, "this statement is too long", limit)
        yield token


def _too_deep(where: Token | Tree[Token], file: str, limit: str) -> _Refusal:
    return _refusal(where, file, "this nests too deeply", limit)


def _refusal(where: Token | Tree[Token], file: str, message: str, limit: str) -> _Refusal:
    start = (where.start_pos if isinstance(where, Token) else where.meta.start_pos) or 0
    return _Refusal(Span(file, start, start + 1), message, f"the limit is {limit}")


def _refuse_long_chains(tree: Tree[Token], file: str) -> None:
    """`1 + 1 + ...` and `else if` nest with no brackets."""
    level = [tree]
    for _ in range(MAX_EXPRESSION_DEPTH):
        level = [part for node in level for part in node.children if isinstance(part, Tree)]
    chains = (node for node in tree.find_data("comparison"))
    level += [node for node in chains if len(node.children) > MAX_EXPRESSION_DEPTH]
    for node in level:
        if not node.meta.empty:
            raise _too_deep(node, file, f"{MAX_EXPRESSION_DEPTH} operators in a row")


def _without_line(text: str, position: int) -> tuple[str, str]:
    """The line at `position`, and the text with that line blanked but its braces still paired."""
    start = text.rfind("\n", 0, position) + 1
    line = text[start:].partition("\n")[0]
    code = re.sub(r'"[^"]*"|#.*', "", line)
    opened = code.count("{") - code.count("}")
    stand_in = "_{" * opened + "}" * -opened
    blanked = stand_in.ljust(len(line))[: len(line)]
    return line, text[:start] + blanked + text[start + len(line) :]
