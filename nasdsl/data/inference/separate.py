"""A column of pictures or text -> the inputs that the model's layers make of it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasdsl.data.column_kinds import DEFAULT_LENGTH
from nasdsl.data.from_images import image_format
from nasdsl.data.inference.words import are_paths
from nasdsl.data.portable.cells import Cells
from nasdsl.data.portable.columns import Picture, Pieces
from nasdsl.data.portable.hub import is_application, model_folder
from nasdsl.data.preprocessor import ColumnSpec, Option
from nasdsl.data.text_model_config import read_text_model_config
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings
from nasdsl.ir.pretrained import BackboneRequest

SHORTEST_LENGTH = 32

logger = logging.getLogger(__name__)


def separate_inputs(
    name: str, cells: Cells, held_out: Sequence[Cells], settings: DataSettings
) -> dict[str, ColumnSpec]:
    """By the names of their arrays. Each pretrained model of text has its own tokenizer's ids."""
    if cells.name in settings.image or (cells.name not in settings.text and are_paths(cells)):
        return {name: _picture(name, cells, settings)}
    kind = {"tokens": "tokens", "values": "text"}.get(settings.inputs[name])
    inputs = {name: ColumnSpec(name=cells.name, kind=kind)} if kind else {}
    for request in (each for each in settings.backbones if each.reads == name):
        feed = request.own_feed if name in inputs else name
        inputs[feed] = _infer_token_column(request, cells, held_out, settings.length)
    return inputs


def _picture(name: str, cells: Cells, settings: DataSettings) -> ColumnSpec:
    if settings.inputs[name] == "tokens":
        raise DataError(f"`embedding` reads text, and {cells.name!r} holds pictures")
    files = [Path(path) for path in set(Picture(cells.name).read(cells)) if path]
    if not files:
        raise DataError(f"the column {cells.name!r} names no image")
    shape, shades = image_format(files, settings)
    options: dict[str, Option] = {"shape": shape, "reduces_jpeg": True}
    options |= {"shades": shades} if shades else {}
    return ColumnSpec(name=cells.name, kind="picture", options=options)


def _infer_token_column(
    request: BackboneRequest, cells: Cells, held_out: Sequence[Cells], length: int | None
) -> ColumnSpec:
    place = request.place
    if is_application(place) or not (model_folder(place) / "tokenizer.json").exists():
        raise DataError(
            f"{request.model} has no tokenizer.json, so it cannot read the text in "
            f"{cells.name!r}. A column of pictures is named with `image=`."
        )
    config = read_text_model_config(place)
    options: dict[str, Any] = {"model": place}
    options |= {"prompt": config.prompt} if config.prompt else {}
    options |= {"lowercase": True} if config.lowercase else {}
    column = Pieces(cells.name, **options)

    def count_tokens(parts: Sequence[Cells], max_length: int) -> list[int]:
        texts = list({text for part in parts for text in column.read(part)})
        return [len(ids) for ids in column.tokenize_texts(texts, max_length)]

    if length is not None:
        if config.position_count and length > config.position_count:
            logger.warning(
                f"`length={length}` exceeds the {config.position_count} positions of "
                f"{request.model}, so texts are truncated at {config.position_count} tokens."
            )
            length = config.position_count
        overhead = len(column.tokenize_texts(["a"], config.token_limit)[0]) - 1
        if length <= overhead:
            raise DataError(
                f"`length={length}` must exceed {overhead}, the number of special and prompt "
                f"tokens that {request.model} adds to each text"
            )
    elif any(request.finetune):  # Trained blocks have a fixed length and process all its padding.
        token_counts = count_tokens([cells], min(DEFAULT_LENGTH, config.token_limit))
        length = int(np.quantile(token_counts, 0.99, method="higher"))
    else:  # `length` covers every part, so that the arrays of the search have one width.
        token_counts = count_tokens([cells, *held_out], config.token_limit)
        length = min(max([SHORTEST_LENGTH, *token_counts]), config.token_limit)
        options["max_length"] = config.token_limit
    return ColumnSpec(name=cells.name, kind="pieces", options=options | {"length": length})
