"""Warnings about data, and names and counts as they appear in messages and specs."""

import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def spec_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def spec_names(names: Sequence[str]) -> str:
    """Column names as the value of an option in a spec."""
    keywords = ("true", "false", "if", "else", "and", "or", "not", "let", "block", "import", "none")
    written = [
        name
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in keywords
        else spec_text(name)
        for name in names
    ]
    return written[0] if len(written) == 1 else f"[{', '.join(written)}]"


class DataWarning(UserWarning):
    """A part of the data was left out, or is unlike the training data."""


class UnfamiliarValuesWarning(DataWarning):
    """The model learned from nothing like these values, so its answers for them are guesses."""


@contextmanager
def printing_data_warnings() -> Iterator[None]:
    """For a command: each as a plain line on stderr, at the end. Deprecations are left out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for warning in caught:
        if issubclass(warning.category, DataWarning):
            print(warning.message, file=sys.stderr)
        elif not issubclass(warning.category, DeprecationWarning | FutureWarning):
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
