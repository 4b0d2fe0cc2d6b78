"""A file or a text -> a checked Spec."""

import os
from contextlib import suppress
from pathlib import Path

from nasdsl.check.imports import ReadFile, read_file
from nasdsl.check.passes import check
from nasdsl.diagnostics import SpecError
from nasdsl.errors import UsageError
from nasdsl.ir.spec import Spec
from nasdsl.plugins import load_plugins
from nasdsl.space import ShapesUnknown, Space
from nasdsl.strategies.registry import STRATEGIES

DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".npz", ".npy", ".xlsx", ".jsonl", ".gz")
MODEL_SUFFIXES = (".keras", ".h5", ".onnx", ".tflite")


def load(path: str | os.PathLike[str]) -> Spec:
    """Read a `.nas` file. Raises `SpecError` with all of its mistakes."""
    file = os.fspath(path)
    if file.lower().endswith(DATA_SUFFIXES) or Path(file).is_dir():
        raise UsageError(f"{file} is not a spec. To write one for data: `nasdsl init {file}`.")
    if file.lower().endswith(MODEL_SUFFIXES):
        raise UsageError(
            f"{file} is a trained model, not a spec. To write a spec for data: `nasdsl init DATA`."
        )
    try:
        text = read_file(file)
    except OSError as error:
        hint = " A spec's text goes through `nasdsl.parse` first." * ("{" in file)
        raise UsageError(f"Cannot read the spec {file}: {error.strerror}.{hint}") from None
    return parse(text, file)


def parse(text: str, file: str | Path = "spec.nas", *, read: ReadFile = read_file) -> Spec:
    """Check a spec's text. Its paths start from the folder of `file`, which need not exist."""
    spec = check_text(text, str(file), read)
    # What only the data's shape can settle is checked once the data is there.
    with suppress(ShapesUnknown):
        Space(spec, spec.data.signature)
    return spec


def check_text(
    text: str, file: str, read: ReadFile = read_file, *, is_stored: bool = False
) -> Spec:
    """The checks that need no shapes."""

    def attempt() -> Spec:
        return check(
            text,
            file,
            {name: cls.options for name, cls in STRATEGIES.items()},
            read,
            is_stored=is_stored,
        )

    # Looking for plugins is slow, so it waits until a word is not known.
    try:
        return attempt()
    except SpecError:
        if not load_plugins():
            raise
    return attempt()
