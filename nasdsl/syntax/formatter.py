"""Text -> the same tokens and comments in the canonical layout."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lark import Token, Tree

from nasdsl.diagnostics import SpecError
from nasdsl.syntax.parser import parse_text, read_tree

INDENT = "  "
OPENERS = ("{", "[", "(")
CLOSERS = ("}", "]", ")")
NO_SPACE_AFTER = ("[", "(", "..", ":", "|", "=", "-")
NO_SPACE_BEFORE = ("]", ")", "..", ":", "|", "=", ",", "?")


def format_text(text: str, file: str) -> str:
    """The spec in its canonical layout. Raises `SpecError` on a syntax error."""
    if mistakes := parse_text(text, file).diagnostics:
        raise SpecError(mistakes, {file: text})
    tree, tokens = read_tree(text, file)
    page = _Page()
    for piece in _pieces(text, tree, tokens):
        page.add(piece)
    return "".join(f"{line}\n" for line in page.lines)


@dataclass(frozen=True)
class _Piece:
    """A token, with what stands between it and the one before. The last has no text."""

    text: str
    gap: str
    starts_statement: bool = False
    is_spaced: bool = False
    opens_lines: bool = False
    """It is the `{` of a body that takes several lines."""

    @property
    def comments(self) -> list[str]:
        """One for each line that the gap touches, empty where that line has none."""
        return ["".join(line.partition("#")[1:]).rstrip() for line in self.gap.split("\n")]


def _pieces(text: str, tree: Tree[Token], tokens: list[Token]) -> Iterator[_Piece]:
    # Of the signs, the tree holds only the operators that stand between two operands.
    operators = {
        part.start_pos
        for node in tree.iter_subtrees()
        if node.data in ("binary", "comparison")
        for part in node.children
        if isinstance(part, Token)
    }
    tall = {node.meta.start_pos for node in tree.find_data("body") if _is_tall(node)}
    before: list[Token] = []
    follows_end = True
    for token in tokens:
        if token.type == "_END":
            follows_end = True
            continue
        gap = text[before[-1].end_pos if before else 0 : token.start_pos]
        is_spaced = bool(before) and _is_spaced(before, token, operators)
        yield _Piece(str(token), gap, follows_end, is_spaced, token.start_pos in tall)
        before.append(token)
        follows_end = token == "{"
    yield _Piece("", text[before[-1].end_pos if before else 0 :])


def _is_tall(body: Tree[Token]) -> bool:
    return body.meta.line != body.meta.end_line


def _is_spaced(before: list[Token], token: Token, operators: set[int | None]) -> bool:
    """Whether a space sets the token apart from those before it on its line."""
    previous = before[-1]
    third, second = ([""] * 2 + [earlier.type for earlier in before[-3:-1]])[-2:]
    if "LET" in (third, second) or operators & {previous.start_pos, token.start_pos}:
        return True
    if token.type in ("_INDEX", "_CALL") or (second, token) == ("BLOCK", "("):
        return False
    if (previous, token) == ("{", "}"):
        return False
    return previous not in NO_SPACE_AFTER and token not in NO_SPACE_BEFORE


@dataclass(frozen=True)
class _Bracket:
    opener: _Piece
    level: int
    """Of its closer, where that starts a line. Its contents are one deeper."""


class _Page:
    """Lays pieces out on lines."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._brackets = [_Bracket(_Piece("{", "", opens_lines=True), -1)]
        self._level = 0

    def add(self, piece: _Piece) -> None:
        inside = self._brackets[-1]
        # A word that would go on with the line before is kept from it by its `;`.
        needs_semicolon = not inside.opener.opens_lines or re.match(r"else\b", piece.text)
        is_later = piece.starts_statement and piece.text != "}" and self._last_character() != "{"
        if is_later and needs_semicolon and self.lines:
            self.lines[-1] += ";"
        if self._breaks_before(piece):
            self._start_line(piece)
        else:
            self.lines[-1] += " " * (piece.is_spaced or self.lines[-1].strip() == "|") + piece.text
        if piece.text in OPENERS:
            level = inside.level + 1 if piece.text == "{" else self._level
            self._brackets.append(_Bracket(piece, level))
        elif piece.text in CLOSERS:
            self._brackets.pop()

    def _last_character(self) -> str:
        return self.lines[-1][-1] if self.lines else ""

    def _breaks_before(self, piece: _Piece) -> bool:
        if not piece.text or any(piece.comments):
            return True
        if piece.starts_statement or piece.text == "}":
            return self._brackets[-1].opener.opens_lines
        if piece.text == "{" or (piece.text == "else" and self.lines[-1].strip() == "}"):
            return False
        return "\n" in piece.gap

    def _start_line(self, piece: _Piece) -> None:
        inside = self._brackets[-1]
        is_outermost = piece.starts_statement or piece.text in ("", "}", "{", "else")
        continues = inside.opener.text == "{" and not is_outermost
        level = inside.level + 1 + continues
        self._write_comments(piece, level)
        if piece.text:
            self._level = inside.level if piece.text in CLOSERS else level
            self.lines.append(INDENT * self._level + piece.text)

    def _write_comments(self, piece: _Piece, level: int) -> None:
        """Blank lines stay too: one at a time, and none at either end of a body or the file."""
        comments = piece.comments
        allows_blank = self._last_character() not in ("", *OPENERS)
        if self.lines and (trailing := comments.pop(0)):
            self.lines[-1] += f"  {trailing}"
        # The gap's last line is the piece's own.
        for comment in comments[:-1] if piece.text else comments:
            if comment or allows_blank:
                self.lines.append(INDENT * level + comment if comment else "")
            allows_blank = bool(comment)
        if piece.text in ("", *CLOSERS) and self.lines[-1:] == [""]:
            self.lines.pop()
