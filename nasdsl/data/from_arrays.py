"""Examples from arrays: a built-in set, IDX files, a .npz, or the caller's own."""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import psutil

from nasdsl.data.assembly import ALL_READERS, assembled, data_of
from nasdsl.data.portable.arrays import (
    ArrayData,
    Pairs,
    fits,
    in_memory,
    read_pairs,
    target_columns,
)
from nasdsl.data.portable.examples import blocks
from nasdsl.data.portable.inputs import by_name
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import ColumnSpec, Preprocessor
from nasdsl.data.reading import Reading, digest, gather
from nasdsl.data.scaling import scale_inputs
from nasdsl.data.split import Array
from nasdsl.data.tasks import OWN_INPUTS, array_targets, map_targets
from nasdsl.errors import DataError
from nasdsl.ir.data import MAIN, NO_GROUP, DataSettings, NamedInput, Shape

MAX_VOCAB = 10_000_000
SMALLEST_IMAGE = 8


class ImageOrSequenceError(DataError):
    def __init__(self, height: int, width: int) -> None:
        super().__init__(height, width)

    def __str__(self) -> str:
        size = "x".join(map(str, self.args))
        return (
            f"each example is a {size} grid of numbers. Write `shape={size}x1` in the `data` "
            f"statement if it is an image, or `shape={size}` if it is a sequence of steps."
        )


def read_array_examples(
    given: Any,
    settings: DataSettings,
    held: Mapping[str, Any],
    scratch: Path,
    stored: Preprocessor | None,
) -> Reading:
    """`held` gives the validation and test sets that come apart, as paths or as arrays."""
    source = given if isinstance(given, str) else None
    _require_memory([path for path in (source, *held.values()) if isinstance(path, str)])
    pairs, left_out = read_pairs(given, held, assembled(ALL_READERS), not settings.reconstructs)
    if not settings.named_inputs:
        pairs = {part: pair._replace(x=_only_input(pair.x)) for part, pair in pairs.items()}
    unread = [name for name in by_name(pairs["train"].x) if name not in settings.inputs]
    if unread:
        left_out.append(f"Left out, as the model does not read it: {listed(unread)}.")
    has_names = source is None and isinstance(given[1], Mapping)
    names = list(target_columns(given[1])) if has_names else []
    preprocessor, notes = (stored, []) if stored else _decide(pairs, settings, source, names)
    has_groups = any(pair.groups is not None for pair in pairs.values())
    if has_groups and not stored and settings.group != NO_GROUP:
        preprocessor = preprocessor.model_copy(update={"relations": ("groups",)})
    data = cast(ArrayData, data_of(preprocessor))
    examples = data.examples(pairs, left_out, partial(_joined, scratch))
    x = by_name(examples.raw)
    optional = [array for array in (examples.weights, examples.groups) if array is not None]
    fingerprint = digest(
        *x.values(), examples.y, preprocessor.every_label, examples.parts, *optional
    )
    learn = partial(scale_inputs, x, preprocessor, settings)
    get_comparable = partial(data.get_comparable, examples.raw)
    return Reading(
        examples,
        preprocessor,
        learn,
        lambda _: x,
        fingerprint,
        notes,
        get_comparable=get_comparable,
    )


def _joined(scratch: Path, parts: list[Array]) -> Array:
    """They may be mapped files that are larger than memory."""
    if len(parts) == 1 or len({part.dtype for part in parts}) > 1 or parts[0].dtype == object:
        return in_memory(parts)
    pieces = (part[block] for part in parts for block in blocks(len(part), part[:1].size))
    return gather(pieces, sum(map(len, parts)), scratch)


def _only_input(x: Any) -> Array:
    first, *others = by_name(x).values()
    if others:
        raise DataError(
            f"x has the inputs {listed(list(x))}: say which a layer reads, with `from=`"
        )
    return cast(Array, first)


def _require_memory(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            # Joining the parts, or converting them, makes a copy.
            needed = 2 * sum(member.file_size for member in archive.infolist())
            if needed > (free := psutil.virtual_memory().available):
                raise DataError(
                    f"{path} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are "
                    "free. Save a part of it, or smaller types; a folder of images has no limit."
                )


def _decide(
    pairs: Pairs, settings: DataSettings, source: str | None, names: list[str]
) -> tuple[Preprocessor, list[str]]:
    if settings.named_inputs and (options := settings.given(["shape", "size"])):
        raise DataError(f"`{options[0]}` is for data with one input: remove it")
    if settings.vocab and "tokens" not in settings.inputs.values():
        raise DataError("`vocab` is for a model that starts with `embedding`: remove it")
    inputs = {name: _input(name, pairs, settings) for name in settings.inputs}
    main = inputs.pop(MAIN, NamedInput(name=MAIN, shape=()))
    ys, maps = (
        [pair.y for pair in pairs.values()],
        [each.shape[:-1] for each in (main, *inputs.values())],
    )
    if settings.reconstructs:
        targets = OWN_INPUTS
    elif axes := next(
        (each for each in maps if each[1:] and ys[0].shape[1:][: len(each)] == each), ()
    ):
        targets = map_targets(ys, axes, settings)
    else:
        targets = array_targets(
            np.concatenate([y.reshape(len(y), -1) for y in ys]), settings, names
        )
    is_weighted = any(pair.weights is not None for pair in pairs.values())
    preprocessor = targets.preprocessor(
        main.shape,
        main.vocab,
        source=source,
        resize=settings.size is not None,
        weight=ColumnSpec(name="weights", kind="number") if is_weighted else None,
    )
    return preprocessor.with_signature(named=tuple(inputs.values())), targets.notes


def _input(name: str, pairs: Pairs, settings: DataSettings) -> NamedInput:
    parts = [by_name(pair.x) for pair in pairs.values()]
    for part in (part for part in parts if name not in part):
        hint = (
            "begin the model with `from=`" if name == MAIN else "no earlier statement has that name"
        )
        raise DataError(f"the model reads {name!r}, but x has only {listed(list(part))}: {hint}")
    arrays = [part[name] for part in parts]
    is_picture = any(request.reads == name for request in settings.backbones)
    shape = _shape(arrays[0], settings, is_picture)
    if 0 in shape:
        raise DataError(f"x has shape {arrays[0].shape}, so its examples are empty")
    vocab = _vocab(arrays, settings) if settings.inputs[name] == "tokens" else None
    return NamedInput(name=name, shape=shape, vocab=vocab)


def _shape(x: Array, settings: DataSettings, is_picture: bool) -> Shape:
    found: Shape = x.shape[1:] or (1,)
    if settings.size is not None:
        return (settings.size[0], settings.size[-1], *(x.shape[3:] or (1,)))
    if settings.shape is not None:
        return settings.shape
    if settings.signature is not None and fits(found, settings.signature.shape):
        return settings.signature.shape
    if x.ndim != 3:
        return found
    if x.dtype == np.uint8 or is_picture:
        return (*found, 1)
    if (
        settings.convolves
        and not settings.named_inputs
        and max(SMALLEST_IMAGE, max(found) / 2) <= min(found)
    ):
        raise ImageOrSequenceError(*found)
    return found


def _vocab(arrays: list[Array], settings: DataSettings) -> int:
    x = arrays[0]
    if x.ndim not in (2, 2 - bool(settings.named_inputs)) or x.dtype.kind not in "biuf":
        raise DataError(f"`embedding` takes a row of token ids an example; x has shape {x.shape}")
    vocab = settings.vocab or int(max(np.nan_to_num(x.max()) for x in arrays)) + 1
    if vocab > MAX_VOCAB:
        raise DataError(f"x has token ids up to {vocab - 1:,}, and the limit is {MAX_VOCAB:,}")
    return vocab
