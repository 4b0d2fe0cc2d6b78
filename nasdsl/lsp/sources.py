"""Files as the editor has them: an open one's text comes before what is on disk."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from nasdsl.check.imports import file_of, read_file
from nasdsl.limits import MAX_FILES
from nasdsl.lsp.sketch import Phrase, sketch


@dataclass(frozen=True)
class Sources:
    opened: Mapping[str, str]
    """By normalised path, with every line ending as one newline."""

    def read(self, file: str) -> str:
        return self.opened[file] if file in self.opened else read_file(file)

    def sketch(self, file: str) -> Phrase:
        """Empty for a file that cannot be read."""
        with suppress(OSError, ValueError):
            return sketch(self.read(file), file)
        return Phrase("")

    def reached(self, phrases: list[Phrase]) -> list[str]:
        """The files that these statements import, directly or not; the nearest come first."""
        files = [file for file in map(imported_file, phrases) if file]
        for file in files:
            if len(files) < MAX_FILES:
                further = map(imported_file, self.sketch(file).body)
                files += [other for other in further if other and other not in files]
        return files


def imported_file(phrase: Phrase) -> str | None:
    if phrase.word != "import" or len(phrase.tokens) < 2:
        return None
    source = phrase.tokens[1]
    return file_of(source.text.strip('"'), source.span.file, shipped=source.is_name)
