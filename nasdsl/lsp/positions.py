"""Offsets in a text <-> the editor's lines and columns.

pygls converts these too, but it also ends a line at a form feed or U+2028, which editors do not.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate


class Lines:
    def __init__(self, text: str, width: Callable[[str], int]) -> None:
        """`width` measures a text in the editor's units, which are UTF-16's unless agreed."""
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]
        self._width = width

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset) - 1
        return line, self._width(self._lines[line][: offset - self._starts[line]])

    def offset(self, line: int, column: int) -> int:
        """A position past the end of its line, or of the text, is at that end."""
        if line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        ends = list(accumulate(map(self._width, self._lines[line])))
        return self._starts[line] + bisect_right(ends, column)
