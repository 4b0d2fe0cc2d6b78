"""Results go to stdout or a file, which may not be an input; everything else goes to stderr."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING

from nasdsl.errors import UsageError

if TYPE_CHECKING:
    from nasdsl.ir.data import DataSettings
    from nasdsl.run import Run


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def deliver(text: str, file: Path | None) -> None:
    if file is None:
        sys.stdout.write(text)
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    tell(f"Wrote {file}.")


@contextmanager
def without_chatter() -> Iterator[None]:
    """TensorFlow writes its start-up messages straight to the descriptor, not to `sys.stderr`."""
    sys.stderr.flush()
    saved = os.dup(2)  # It stays open, since a library's logger may keep hold of it.
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        with redirect_stderr(os.fdopen(saved, "w", 1, errors="backslashreplace", closefd=False)):
            yield
    finally:
        os.dup2(saved, 2)


def refuse_overwriting(output: Path | None, inputs: Iterable[Path]) -> None:
    """A folder among the inputs stands for the files that are in it."""
    if output is None or not output.exists():
        return
    places = [output, *output.resolve().parents]
    for path in filter(Path.exists, inputs):
        if any(map(path.samefile, places)):
            what = f"a file in {path}" if path.is_dir() else path
            raise UsageError(f"That would overwrite {what}, an input. Name another file with -o.")


def named_files(specs: Iterable[str], data: DataSettings, *others: str | None) -> list[Path]:
    from nasdsl.ir.data import PATH_OPTIONS

    names = (*specs, *(getattr(data, key) for key in PATH_OPTIONS), *others)
    return [Path(name).expanduser() for name in names if isinstance(name, str)]


def run_files(run: Run) -> Iterable[Path]:
    """With the spec and the data that it came from."""
    from nasdsl.ir.own import PLUGIN_FILE
    from nasdsl.store.database import DATABASE
    from nasdsl.store.files import Checkpoints

    yield from (run.path / DATABASE, run.path / PLUGIN_FILE, Checkpoints(run.path).folder)
    yield from (run.path / name / file for name, held in run.exports.items() for file in held.files)
    start = run.working_folder()
    yield from (start / path for path in named_files(run.setup.sources, run.setup.data))
