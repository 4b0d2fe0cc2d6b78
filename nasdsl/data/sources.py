"""What a user passes as data -> the reader for its form.

That is a path, a built-in set's name, a DataFrame, `(x, y)`, `(x, y, weights)` or a pipeline.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nasdsl.data.assembly import held_out_paths
from nasdsl.data.from_arrays import read_array_examples
from nasdsl.data.from_images import read_image_examples
from nasdsl.data.from_pipelines import recorded
from nasdsl.data.portable.arrays import idx_files
from nasdsl.data.portable.file_formats import refuse_other_formats
from nasdsl.data.portable.images import visible_files
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.data.reading import Reading
from nasdsl.data.tasks import require_plain_input
from nasdsl.errors import DataError
from nasdsl.ir.data import BUILT_IN, DIRECTORY_GROUP, NO_GROUP, TABLE_OPTIONS, DataSettings

UNREADABLE = (".pkl", ".pickle", ".h5", ".hdf5", ".feather", ".tar", ".tgz", ".7z", ".rar")


@dataclass(frozen=True)
class DataArguments:
    data: object
    validation_data: object = None
    groups: object = None


def combine_arguments(data: object, validation_data: object, groups: object = None) -> object:
    """The value that `read_examples` takes as `given`."""
    is_alone = validation_data is None and groups is None
    return data if is_alone else DataArguments(data, validation_data, groups)


def read_examples(
    settings: DataSettings, given: Any, scratch: Path, stored: Preprocessor | None = None
) -> Reading:
    parts: dict[str, Any] = held_out_paths(settings)
    arguments = given if isinstance(given, DataArguments) else DataArguments(given)
    given, groups = arguments.data, arguments.groups
    if arguments.validation_data is not None:
        if settings.validation is not None:
            raise DataError("the spec has `validation`, and `validation_data` is passed: keep one")
        parts["val"] = arguments.validation_data
    if groups is not None and settings.group:
        raise DataError("the spec has `group`, and `groups` is passed: keep one")
    if groups is not None and not (is_frame(given) or isinstance(given, tuple | list | np.ndarray)):
        raise DataError("`groups` labels the rows of arrays or of a DataFrame, passed as `data`")
    given = settings.source if given is None else given
    if given is None:
        raise DataError('there is no data: write `data "PATH"` in the spec, or pass `--data PATH`')
    recording = recorded({"train": given} | parts, settings, scratch)
    form, given = _in_its_form(recording.parts["train"], settings)
    held = {
        part: _in_its_form(each, settings)[1]
        for part, each in recording.parts.items()
        if part != "train"
    }
    if stored and stored.form != form:
        raise DataError(f"The search was on {stored.form}, and this is {form}.")
    if not stored:
        refuse_unsuited_options(settings, form)
    if form == "table" and recording.recipe:
        raise DataError(
            "a pipeline that gives new examples in every epoch must give numbers in arrays: "
            "texts and a table's columns are read only once"
        )
    if form == "table":
        from nasdsl.data.from_tables import read_table_examples  # pandas takes a while to import.

        return read_table_examples(given, settings, held, scratch, stored, groups)
    if form == "arrays":
        given = given if groups is None else (*(*given, None)[:3], groups)
        return recording.completed(
            read_array_examples(given, settings, held, scratch, stored), settings
        )
    if not all(isinstance(each, str) for each in held.values()):
        raise DataError("the data is a folder of images, so `validation_data` must be one too")
    return read_image_examples(Path(given), settings, held, scratch, stored)


def refuse_unsuited_options(settings: DataSettings, form: str) -> None:
    for option in () if form == "table" else settings.given(TABLE_OPTIONS):
        if not (option == "target" and settings.reconstructs):
            raise DataError(f"`{option}` is for a table, but the data is {form}: remove it")
    if form != "table" and settings.group not in ((), NO_GROUP):
        if form == "arrays":
            raise DataError(
                "`group` names columns, but the data is arrays: add an array `groups` to the "
                "file, or pass `groups=` from Python"
            )
        if settings.group != DIRECTORY_GROUP:
            raise DataError("for images, `group` is `directory` or `none`")
    if settings.masks and form != "images":
        raise DataError(f"`masks` is for a folder of images, but the data is {form}: remove it")
    if settings.reconstructs and form != "table":  # A table may have a column of that name.
        require_plain_input(settings)


def _in_its_form(given: Any, settings: DataSettings) -> tuple[str, Any]:
    if isinstance(given, str | os.PathLike):
        return form_of(path := existing(given)), path
    if is_frame(given):
        return "table", given
    if settings.reconstructs and not isinstance(given, tuple):
        given = given, None
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise DataError(
            "data is a path, (x, y), (x, y, weights), a DataFrame, a PyDataset or a "
            f"tf.data.Dataset, not {type(given).__name__}"
        )
    x, y, *weights = given
    if y is None and not settings.reconstructs:
        raise DataError("the data has no y. For an autoencoder, write `data target=input`.")
    if isinstance(x, Mapping):
        x = {str(name): as_array(each, f"x[{name!r}]") for name, each in x.items()}
        has_text = any(each.dtype.kind in "OUST" for each in x.values())
        are_columns = all(each.ndim == 1 for each in x.values())
        if has_text and not are_columns:
            raise DataError("beside text, each input is a column. Pass images by their paths.")
        is_table = are_columns and (has_text or not settings.named_inputs)
    else:
        x = x if is_frame(x) else as_array(x, "x")
        is_table = is_frame(x) or x.dtype.kind in "OUST" or (settings.encodes and x.ndim == 2)
    if not is_table and is_frame(y) and len({kind.kind == "O" for kind in y.dtypes}) > 1:
        y = dict(y.items())
    if not (is_table or y is None or isinstance(y, Mapping)):
        y = as_array(y, "y")
    return "table" if is_table else "arrays", (x, y, *weights)


def existing(source: str | os.PathLike[str]) -> str:
    """A built-in set's name, or the absolute path of something that is there."""
    if isinstance(source, str) and source in BUILT_IN:
        return source
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise DataError(f"there is no {path}. The built-in sets are {', '.join(BUILT_IN)}.")
    return str(path)


def form_of(source: str) -> str:
    path = Path(source)
    if source in BUILT_IN or path.suffix.lower() in (".npz", ".npy") or "ubyte" in path.name:
        return "arrays"
    if path.is_dir():
        files = (file for file in visible_files(path) if not file.name.startswith("_"))
        is_parquet = all(file.suffix.lower() in (".parquet", ".pq", ".crc") for file in files)
        return (
            "arrays"
            if idx_files(path)
            else "table"
            if is_parquet and any(path.iterdir())
            else "images"
        )
    refuse_other_formats([path])
    if path.suffix.lower() in UNREADABLE or path.stem.lower().endswith(".tar"):
        raise DataError(f"cannot read {path.name}: unpack it, or save it as CSV, Parquet or .npz")
    return "table"


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def as_array(values: Any, name: str) -> Any:
    if hasattr(values, "toarray"):
        raise DataError(f"{name} is a sparse matrix: pass `{name}.toarray()`")
    try:
        array = np.asarray(values)
        is_nested = array.dtype.kind == "O" and array.size and np.ndim(array.flat[0])
        return np.array(array.tolist()) if is_nested else array
    except ValueError:
        raise DataError(
            f"the rows of {name} differ in length: pad them to one, as "
            "`keras.utils.pad_sequences` does"
        ) from None
