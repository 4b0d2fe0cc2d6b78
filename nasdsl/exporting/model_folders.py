"""Changing the files of `best/`, `refit/` and `models/` in step with their records."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from nasdsl.emit.header import HEADER
from nasdsl.ir.deploy import FORMAT_OF, Deploy
from nasdsl.ir.own import PLUGIN_FILE
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.files import write_whole
from nasdsl.store.records import Export

EDITABLE = {"model.py", "preparation.py", PLUGIN_FILE, "model.nas"}

logger = logging.getLogger(__name__)


def holds(run: StoredRun, folder: str, record: Export, targets: Iterable[Deploy]) -> bool:
    if (old := run.exports.get(folder)) is None or not old.is_same_model(record):
        return False
    converted = {each.deploy for each in old.conversions.values() if each.is_verified}
    return _present(run, folder, old) == set(old.files) and converted.issuperset(targets)


def put(run: StoredRun, folder: str, record: Export, files: dict[str, bytes]) -> Export:
    """The same model's other files and scores stay; those of another model go."""
    old, kept, scores = run.exports.get(folder, record), set(), record.scores
    edited, conversions = _edited(run, folder, old), record.conversions
    if old.is_same_model(record):
        kept, scores = _present(run, folder, old), old.scores | scores
        record = record.model_copy(update={"estimate": old.estimate})
        for file in old.conversions.keys() & conversions.keys():
            if (before := old.conversions[file].deploy) != conversions[file].deploy:
                logger.warning(
                    f"{run.path / folder / file} is no longer {before}. For that, export with "
                    f"`--format {FORMAT_OF[before.runtime]} --precision {before.precision}`."
                )
        conversions = old.conversions | conversions
        kept -= {HEADER} if "model.tflite" in files else set()  # It holds a copy of the old one.
    elif user_files := edited | _list_added_formats(run, folder, old):
        _set_aside(run, folder, old, user_files)
    written = {file: content for file, content in files.items() if file not in kept & edited}
    digests = {file: _digest(written[file]) for file in EDITABLE & written.keys()}
    is_automatic = record.is_automatic and old.is_automatic
    facts = {"scores": scores, "conversions": conversions, "digests": old.digests | digests}
    record = record.model_copy(update=facts | {"is_automatic": is_automatic})

    # Until the files are all there, the folder is on record as holding no trial.
    _record(run, folder, old.model_copy(update={"trial": 0}), {*files, *old.files})
    _unlink(run, folder, set(old.files) - kept - set(files))
    for file, content in written.items():
        write_whole(run.path / folder / file, content)
    return _record(run, folder, record, {*files, *kept})


def remove(run: StoredRun, folder: str) -> None:
    """Files that nasdsl did not write stay."""
    old = run.exports[folder]
    if edited := _edited(run, folder, old):
        _set_aside(run, folder, old, edited)
    _unlink(run, folder, old.files)
    run.store.write({f"export:{folder}": None})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _edited(run: StoredRun, folder: str, record: Export) -> set[str]:
    """The files that are not known to be as they were written."""
    present = EDITABLE & _present(run, folder, record)
    digests = {file: _digest((run.path / folder / file).read_bytes()) for file in present}
    return {file for file, digest in digests.items() if digest != record.digests.get(file)}


def _list_added_formats(run: StoredRun, folder: str, record: Export) -> set[str]:
    """The model files that an export added to those of the search."""
    present, deploy = _present(run, folder, record), run.setup.deploy
    converted = {file for file, x in record.conversions.items() if x.deploy != deploy}
    converted |= {HEADER} if "model.tflite" in converted else set()
    # Format 1 has no records of conversions.
    converted |= {"model.onnx", "model.tflite"} - record.conversions.keys()
    return {file for file in present if file in converted or file.startswith("savedmodel/")}


def _set_aside(run: StoredRun, folder: str, record: Export, edited: set[str]) -> None:
    """With the model that they were written for, so that they still run."""
    names = (f"trial-{record.trial}{f'-{n}' * (n > 1)}" for n in count(1))
    place = next(path for name in names if not (path := run.path / "edited" / name).exists())
    present = _present(run, folder, record)
    for file in filter(_is_inside, present):
        write_whole(place / file, (run.path / folder / file).read_bytes())
    entries = sorted({Path(file).parts[0] for file in edited})
    logger.warning(
        f"{run.path / folder} no longer holds trial {record.trial}. "
        f"Your {' and '.join(entries)} went to {place}, with that model."
    )


def _present(run: StoredRun, folder: str, record: Export) -> set[str]:
    return {file for file in record.files if (run.path / folder / file).exists()}


def _record(run: StoredRun, folder: str, record: Export, files: set[str]) -> Export:
    record = record.model_copy(update={"files": tuple(sorted(files))})
    run.store.write({f"export:{folder}": record})
    return record


def _is_inside(path: str | Path) -> bool:
    """The names come from the database, which anyone may have written."""
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def _unlink(run: StoredRun, folder: str, files: Iterable[str]) -> None:
    for file in files:
        if _is_inside(path := Path(folder, file)):
            (run.path / path).unlink(missing_ok=True)
            with suppress(OSError):
                (run.path / path.parent).rmdir()
