"""Examples from a `keras.utils.PyDataset` or a `tf.data.Dataset`.

A pipeline is recorded to disk once, and all the candidates train on that: none waits for it, all
meet the same examples, and a cluster needs none of its code. One that gives new examples in every
epoch is recorded several times over.
"""

import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Literal

import numpy as np

from nasdsl.data.pipeline_sources import (
    describe_code,
    digest_sources,
    is_keras_pipeline,
    list_operations,
)
from nasdsl.data.portable.arrays import example_hashes
from nasdsl.data.portable.examples import TRAIN, UNUSABLE, VALIDATION, blocks
from nasdsl.data.portable.inputs import as_fed, by_name, count_rows, rows_of
from nasdsl.data.reading import Reading, digest, gather, require_room
from nasdsl.data.split import Array
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings

SECOND_LOOK = 512
"""Examples of the second pass that show whether it repeats the first."""
NEW_SHARE = 0.1
"""With a larger fraction of new examples, the pipeline is random."""
PASS_BYTES, PASS_SECONDS = 4e9, 60
"""Without `passes`, no further pass is begun beyond either."""
ROOM = 2**28
MAX_GENERATOR_BATCHES, MAX_GENERATOR_BYTES, MAX_GENERATOR_SECONDS = 20_000, 1e9, 60
"""A generator of unknown length that exceeds any of these is taken to be endless."""
CONFIRMING_PASSES = 10
"""A pipeline that drops a remainder is read until this many passes in a row add no example."""

Batch = dict[tuple[int, str], Array]
"""By place in `(x, y, weights)`, and by name."""


def is_pipeline(value: object) -> bool:
    keras, tf = map(sys.modules.get, ("keras", "tensorflow"))
    return bool(
        (keras and isinstance(value, keras.utils.PyDataset))
        or (tf and isinstance(value, tf.data.Dataset))
    )


def one_pass(pipeline: Any) -> Iterator[Any]:
    is_keras = is_keras_pipeline(pipeline)
    stages = [] if is_keras else _list_unbounded_stages(pipeline)
    if pipeline.num_batches is None if is_keras else any(x.cardinality() == -1 for x in stages):
        how = "give it a `__len__`" if is_keras else "remove `repeat()`, or add `take(STEPS)`"
        raise DataError(f"the pipeline never ends, so it has no epochs: {how}")
    if not is_keras:
        operations = {op.type for stage in stages for op in list_operations(stage)}
        batches = pipeline.as_numpy_iterator()
        yield from _limit_generator(batches) if "GeneratorDataset" in operations else batches
        return
    pipeline.on_epoch_begin()
    yield from map(pipeline.__getitem__, range(pipeline.num_batches))
    pipeline.on_epoch_end()


def _list_unbounded_stages(dataset: Any) -> list[Any]:
    """The dataset and its single sources, up to a stage that has a known or a limited length."""
    if dataset.cardinality() >= 0 or "Take" in type(dataset).__name__:
        return []
    sources = dataset._inputs()
    return [dataset, *(_list_unbounded_stages(sources[0]) if len(sources) == 1 else ())]


def _limit_generator(batches: Iterator[Any]) -> Iterator[Any]:
    size, deadline = 0, time.monotonic() + MAX_GENERATOR_SECONDS
    for count, batch in enumerate(batches, 1):
        size += sum(values.nbytes for values in _batch(batch).values())
        if (
            count > MAX_GENERATOR_BATCHES
            or size > MAX_GENERATOR_BYTES
            or time.monotonic() > deadline
        ):
            raise DataError(
                f"the pipeline's generator has not ended after {count:,} batches "
                f"({size / 1e6:,.0f} MB). Add `take(STEPS)` with the number of batches in an epoch."
            )
        yield batch


def inputs_of(pipeline: Any) -> Any:
    """Those of one pass, in its order."""
    batches = list(map(_batch, one_pass(pipeline)))
    if not batches:
        raise DataError("the pipeline gives no batches")
    keys = [key for key in batches[0] if key[0] == 0]
    return as_fed({key[1]: np.concatenate([batch[key] for batch in batches]) for key in keys})


def _batch(given: Any) -> Batch:
    parts = given if isinstance(given, tuple | list) else (given,)
    if isinstance(parts[0], tuple | list) or len(parts) > 3:
        raise DataError("a batch is (x, y) or (x, y, weights), and several inputs are a dictionary")
    batch = {
        (place, name): _plain(np.asarray(values), is_input=place == 0)
        for place, part in enumerate(parts)
        for name, values in by_name(part).items()
    }
    if len(sizes := {values.shape[:1] for values in batch.values()}) > 1 or sizes == {()}:
        raise DataError("the pipeline gives single examples, not batches: add `batch(32)`")
    return batch


def _plain(values: Array, is_input: bool) -> Array:
    if values.dtype.kind in "OSU":
        texts = [each.decode() if isinstance(each, bytes) else each for each in values.flat]
        return np.array(texts, object).reshape(values.shape)
    is_narrowed = is_input and values.dtype.kind == "f"
    return values.astype(np.float32, copy=False) if is_narrowed else values


def _hashes(batch: Batch) -> Array:
    def numbers(values: Array) -> Array:
        texts = (repr(row.tolist()).encode() for row in values.reshape(len(values), -1))
        return np.array(list(map(zlib.crc32, texts))) if values.dtype == object else values

    return example_hashes({key: numbers(values) for key, values in batch.items()})


def _record(pipeline: Any, scratch: Path) -> tuple[Batch, Array]:
    """One pass, with numbers in files and texts in memory, and a hash of each example."""
    first: Batch = {}
    texts, hashes, size = defaultdict(list), [], 0
    require_room(ROOM, scratch)
    folder = Path(mkdtemp(dir=scratch))
    for batch in map(_batch, one_pass(pipeline)):
        first = first or batch
        usual, own = ([x.shape[1:] for x in each.values()] for each in (first, batch))
        if usual != own:
            raise DataError(f"batches hold examples of {usual} and of {own}: pad them to one shape")
        require_room(ROOM + size, scratch)  # They will be copied.
        for number, (key, values) in enumerate(batch.items()):
            if values.dtype == object:
                texts[key].append(values)
                continue
            with (folder / str(number)).open("ab") as file:
                size += file.write(values.astype(first[key].dtype, copy=False).tobytes())
        hashes.append(_hashes(batch))
    if not (count := sum(map(len, hashes))):
        raise DataError("the pipeline gives no examples")
    arrays = {
        key: np.concatenate(texts[key])
        if key in texts
        else np.memmap(folder / str(number), like.dtype, "r", shape=(count, *like.shape[1:]))
        for number, (key, like) in enumerate(first.items())
    }
    return arrays, np.concatenate(hashes)


def _in_order(arrays: Batch, hashes: Array, extra: list[Batch], scratch: Path) -> Batch:
    """Sorted by hash, so that no shuffling changes the split. `extra` rows follow `arrays`."""
    order, ordered = hashes.argsort(kind="stable"), {}
    for key, values in arrays.items():
        tail = np.concatenate(
            [values[:0], *(example[key] for example in extra)], dtype=values.dtype
        )
        pieces = (
            _take_rows(values, tail, order[rows]) for rows in blocks(len(order), values[:1].size)
        )
        is_text = values.dtype == object
        ordered[key] = (
            np.concatenate(list(pieces)) if is_text else gather(pieces, len(order), scratch)
        )
        with suppress(AttributeError, OSError):  # Windows keeps a file that is mapped.
            Path(values.filename).unlink()  # type: ignore[attr-defined]
    return ordered


def _take_rows(head: Array, tail: Array, rows: Array) -> Array:
    """Index the concatenation of `head` and `tail` without building it."""
    taken, is_in_tail = np.array(head.take(rows, axis=0, mode="clip")), rows >= len(head)
    taken[is_in_tail] = tail[rows[is_in_tail] - len(head)]
    return taken


def _as_given(arrays: Batch, rows: slice = slice(None)) -> tuple[Any, ...]:
    """`(x, y)` or `(x, y, weights)`."""
    parts = [{name: x[rows] for (at, name), x in arrays.items() if at == n} for n in range(3)]
    x, y, weights = (as_fed(part) if part else None for part in parts)
    return (x, y) if weights is None else (x, y, weights)


def _compare_second_pass(pipeline: Any, first: Array) -> Literal["random", "shuffled", "same"]:
    """`first` has the hashes of the first pass. A dropped remainder is less than one batch."""
    batches = list[Array]()
    for batch in map(_batch, one_pass(pipeline)):
        batches.append(_hashes(batch))
        if sum(map(len, batches)) >= max(SECOND_LOOK, 2 * len(batches[0])):
            break
    if not batches:
        return "same"
    hashes = np.concatenate(batches)
    new_count = len(np.setdiff1d(hashes, first))
    if new_count > max(NEW_SHARE * len(hashes), len(batches[0]) - 1):
        return "random"
    may_drop_remainder = len(first) % len(batches[0]) == 0
    is_shuffled = not np.array_equal(hashes, first[: len(hashes)])
    return "shuffled" if is_shuffled and may_drop_remainder else "same"


def _find_dropped_examples(pipeline: Any, first: Array) -> tuple[list[Batch], list[int]]:
    """The examples of later passes that the `first` dropped as a remainder, and their hashes."""
    known, examples, added = Counter(first.tolist()), list[Batch](), list[int]()
    passes_left = 1
    while passes_left:
        counts, passes_left = Counter[int](), passes_left - 1
        for batch in map(_batch, one_pass(pipeline)):
            hashes = _hashes(batch).tolist()
            for row, value in enumerate(hashes):
                counts[value] += 1
                if counts[value] > known[value]:
                    known[value], passes_left = counts[value], CONFIRMING_PASSES
                    examples.append({key: x[row : row + 1].copy() for key, x in batch.items()})
                    added.append(value)
            if len(added) >= 2 * len(hashes):
                return [], []  # More than a remainder: a few examples are randomly changed.
    return examples, added


@dataclass(frozen=True)
class Recording:
    parts: dict[str, Any]
    """With arrays in place of each pipeline, and any later passes."""
    recipe: object = None
    """Set where the training examples are new in every epoch."""
    source_digest: str | None = None
    """Of what such a pipeline reads."""

    def completed(self, reading: Reading, settings: DataSettings) -> Reading:
        if self.recipe is None:
            return reading
        examples = reading.examples
        count, held = int((examples.parts == TRAIN).sum()), examples.parts == VALIDATION
        copies = None if settings.copies == "independent" else examples.copies
        if copies is not None and (seen := np.isin(copies[held], copies[~held]).sum()):
            raise DataError(
                f"{seen:,} of the validation examples come from the pipeline too, which would "
                "train on them in changed forms. Take them out of one or the other."
            )
        later = np.flatnonzero(examples.parts == UNUSABLE).reshape(-1, count)
        validation = [*rows_of(by_name(examples.raw), held).values(), examples.y[held]]
        note = (
            f"Pipeline: it gives new examples in every epoch. {len(later) + 1} passes were "
            "recorded, which take turns; `passes=` sets their number."
        )
        fingerprint = digest(*validation, count, self.recipe)
        notes = [*reading.notes, note]
        return replace(
            reading,
            fingerprint=fingerprint,
            notes=notes,
            later_passes=later,
            source_digest=self.source_digest,
        )


def recorded(given: Mapping[str, Any], settings: DataSettings, scratch: Path) -> Recording:
    parts, later, recipe, source_digest = dict(given), {}, None, None
    for part, pipeline in given.items():
        if not is_pipeline(pipeline):
            continue
        start = time.monotonic()
        arrays, hashes = _record(pipeline, scratch)
        second_pass = _compare_second_pass(pipeline, hashes)
        if part == "train" and second_pass == "random":
            _require_own_validation(given, settings)
            recipe, source_digest = describe_code(pipeline), digest_sources(pipeline)
            later = dict(_later_passes(pipeline, arrays, start, settings, scratch))
        elif not settings.is_ordered:
            extra, added = (
                _find_dropped_examples(pipeline, hashes) if second_pass == "shuffled" else ([], [])
            )
            arrays = _in_order(
                arrays, np.append(hashes, np.array(added, np.uint64)), extra, scratch
            )
        parts[part] = _as_given(arrays)
    if settings.passes and recipe is None:
        raise DataError("`passes` is for a pipeline that gives new examples in every epoch")
    return Recording(parts | later, recipe, source_digest)


def _require_own_validation(given: Mapping[str, Any], settings: DataSettings) -> None:
    why = "the pipeline gives new examples in every epoch"
    if settings.limit:
        raise DataError(f"{why}, so `limit` cannot choose among them: shorten the pipeline")
    if "val" not in given or isinstance(settings.test, int | float):
        raise DataError(
            f"{why}, so a part that is held out of it would be trained on in another form. Pass "
            "`validation_data=`, and hold out no `test` rows."
        )


def _later_passes(
    pipeline: Any, first: Batch, start: float, settings: DataSettings, scratch: Path
) -> Iterator[tuple[str, Any]]:
    count, size = count_rows(first), sum(values.nbytes for values in first.values())
    for number in range(1, settings.passes or settings.epochs):
        is_enough = (number + 1) * size > PASS_BYTES or time.monotonic() - start > PASS_SECONDS
        if is_enough and not settings.passes:
            return
        arrays, _ = _record(pipeline, scratch)
        if (found := count_rows(arrays)) < count:
            raise DataError(f"one epoch has {count:,} examples, and a later one only {found:,}")
        yield f"pass {number + 1}", _as_given(arrays, slice(count))
