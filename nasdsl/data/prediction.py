"""Answers for raw data, in the user's labels and units."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nasdsl.data.assembly import data_of
from nasdsl.data.from_pipelines import inputs_of, is_pipeline
from nasdsl.data.from_tables import as_frame
from nasdsl.data.portable.images import is_image
from nasdsl.data.portable.tables import name_key
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.data.sources import as_array, existing, form_of
from nasdsl.data.split import Array
from nasdsl.errors import DataError
from nasdsl.progress import OnProgress, ignore_progress


def prepare(preprocessor: Preprocessor, raw: object) -> Any:
    """What the exported model takes. For a forecast, every whole window, series by series."""
    data = data_of(preprocessor)
    return data.prepare(data.rows_to_answer(_source(preprocessor, raw)))


def predict(
    preprocessor: Preprocessor,
    raw: object,
    run: Callable[[Any], Array],
    progress: OnProgress = ignore_progress,
) -> pd.DataFrame:
    """One answer a row, in order. `run` is the exported model, which is given a block at a time."""
    data, source = data_of(preprocessor), _source(preprocessor, raw)
    rows = data.rows_to_answer(source)
    blocks, pieces, done = list(data.in_blocks(rows)), [], 0
    progress = progress if len(blocks) > 1 else ignore_progress
    progress("Predicting", done, len(rows.examples))
    for block in blocks:
        pieces.append(run(data.prepare(block)))
        progress("Predicting", done := done + len(block.examples), len(rows.examples))
    outputs = np.concatenate(pieces)
    labelled = source if preprocessor.form == "table" else raw
    index = labelled.index if isinstance(labelled, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(data.answers(outputs, rows), index=index)


def _source(preprocessor: Preprocessor, raw: Any) -> Any:
    """A path, a DataFrame, an array or a list of image files."""
    raw = inputs_of(raw) if is_pipeline(raw) else raw
    if preprocessor.form == "table":
        return _table(preprocessor, raw)
    if preprocessor.signature.named:
        if not isinstance(raw, Mapping):
            raise DataError(f"the model takes a dictionary of arrays: {listed(preprocessor.fed)}")
        return raw
    if isinstance(raw, Mapping):
        raise DataError(
            f"the model was trained on {preprocessor.form}: pass an array, a row an example"
        )
    if isinstance(raw, str | os.PathLike):
        source = existing(raw)
        if is_image(Path(source)) or form_of(source) == "images":
            _require_pixels(preprocessor)
            return Path(raw).expanduser()  # The answers name the files as they were given.
        if form_of(source) == "table":
            raise DataError(f"the model was trained on {preprocessor.form}, and {raw} holds none")
        return source
    is_list = isinstance(raw, list | tuple | pd.Series) and len(raw) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in raw):
        _require_pixels(preprocessor)
        return list(map(existing, raw))
    return as_array(raw, "x")


def _require_pixels(preprocessor: Preprocessor) -> None:
    if not preprocessor.takes_images:
        raise DataError("the model was not trained on pixels from 0 to 255: give it an array")


def _table(preprocessor: Preprocessor, raw: Any) -> str | pd.DataFrame:
    columns = (*preprocessor.separate.values(), *preprocessor.columns)
    read = dict.fromkeys(column.name for column in columns)
    names = [name for name in dict.fromkeys([*preprocessor.order, *read]) if name in read]
    if isinstance(raw, str | os.PathLike):
        is_there = os.path.exists(raw)  # noqa: PTH110 (Path.exists raises on a long text)
        if columns[0].kind in ("text", "tokens", "pieces") and not is_there:
            raise DataError(
                f"there is no file {str(raw)[:200]!r}. From Python, pass texts in a list."
            )
        if form_of(existing(raw)) != "table":
            raise DataError(f"the model was trained on a table, and {raw} is not one")
        return str(Path(raw).expanduser())
    if isinstance(raw, pd.Series) and name_key(names[0]) in map(name_key, map(str, raw.index)):
        return pd.DataFrame([raw])
    if isinstance(raw, Mapping):
        raw = pd.DataFrame(raw if all(map(np.ndim, raw.values())) else [raw])
    elif isinstance(raw, list | tuple) and all(isinstance(row, Mapping) for row in raw):
        raw = pd.DataFrame(raw)
    table = as_frame(raw)
    is_numbered = set(names) <= set(map(str, table.columns))
    if table is not raw and table.shape[1] == len(names) and not is_numbered:
        table.columns = names
    return table.set_axis(raw.index) if isinstance(raw, pd.Series) else table
