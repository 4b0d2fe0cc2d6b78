"""A run folder's place and its files, each of which is written whole or not at all."""

import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import final

from nasdsl.errors import UsageError
from nasdsl.store.database import DATABASE, Store, cannot_write
from nasdsl.store.locks import LEASE, LOCK

RUNS = Path("runs")


def stem_of(spec: str | Path) -> Path:
    return RUNS / Path(spec).stem


def folders_of(stem: Path) -> list[Path]:
    """Those of STEM, STEM-2, ... that exist, in that order."""
    ours = re.compile(rf"{re.escape(stem.name)}(-\d+)?")
    folders = (folder for folder in stem.parent.glob("*") if ours.fullmatch(folder.name))
    return sorted(folders, key=lambda folder: (len(folder.name), folder.name))


def no_run(path: Path) -> UsageError:
    """The path may be inside a run, or the name of a spec, or a folder of runs."""
    for near in (path.parents, folders_of(stem_of(path)), sorted(path.glob("*"))):
        if runs := [str(folder) for folder in near if (folder / DATABASE).is_file()]:
            return UsageError(f"There is no run in {path}. Did you mean {' or '.join(runs[-5:])}?")
    return UsageError(f"There is no run in {path}. A search says where it puts its run.")


def refuse_foreign(folder: Path) -> None:
    """A folder is ours if it holds a run, or nothing but the start of one."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, so the run cannot go there.")
    ours = (LOCK, LEASE, DATABASE, f"{DATABASE}-journal")
    others = [path for path in folder.glob("*") if path.name not in ours]
    if not Store(folder).exists() and others:
        raise UsageError(f"{folder} holds other files, and a run needs an empty folder or its own.")


def write_whole(path: Path, content: bytes) -> None:
    """If it fails, the file is as it was and the run can go on."""
    try:
        replace_file(path, content)
    except OSError as error:
        raise cannot_write(path, error) from error


def replace_file(path: Path, content: bytes) -> None:
    """The file is either as it was or complete, even after a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@final
class Checkpoints:
    """A new one gets a new name, so the one that the database knows is never half written."""

    def __init__(self, run: Path, name: str = "checkpoints") -> None:
        self.folder = run / name

    def read(self, name: str | None) -> bytes | None:
        """None if it was not kept. Training is repeatable, so it can be made again."""
        path = self.folder / (name or "")
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:
        write_whole(self.folder / name, content)

    def keep_only(self, names: Collection[str | None]) -> None:
        for path in self.folder.glob("*"):
            if path.name not in names:
                path.unlink(missing_ok=True)
