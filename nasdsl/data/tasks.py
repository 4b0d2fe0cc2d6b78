"""Which task the targets pose, and what their labels are."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nasdsl.data.ignore_label import (
    describe_ignore_label,
    get_declared_ignore_label,
    resolve_ignore_label,
)
from nasdsl.data.portable.examples import BLOCK_VALUES, blocks
from nasdsl.data.portable.labels import YES_OR_NO, distinct_keys, loose_key, places_among, tidy
from nasdsl.data.portable.targets import distinct_values, tags_in
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import Label, Preprocessor, TargetPart
from nasdsl.data.split import Array
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings, Shape, Signature
from nasdsl.ir.tasks import Head, Task

FEW_CLASSES = 20
FEW_PIXEL_CLASSES = 100
MAX_CLASSES = 10_000
POLARITY = YES_OR_NO | {"-1": 0, "negative": 0, "neg": 0, "positive": 1, "pos": 1}
CLASS_NAME = r"(?i:class|label|categor|species|type|cluster|(^|[\W_])id$)|[a-z]I[dD]$"
FLOAT32_REACH = 2**13
"""So many spreads from 0, float32 rounds a value by a thousandth of the spread."""


@dataclass(frozen=True)
class Targets:
    task: Task
    outputs: int
    labels: tuple[Label, ...] = ()
    origin: tuple[float, ...] = ()
    axes: Shape = ()
    parts: Mapping[str, Targets] = field(default_factory=dict)
    """Of a mixed task, by name."""
    ignore_label: int | None = None
    mask_notes: tuple[str, ...] = ()

    def preprocessor(self, shape: Shape, vocab: int | None = None, **fields: Any) -> Preprocessor:
        signature = Signature(
            shape=shape,
            task=self.task,
            outputs=self.outputs,
            vocab=vocab,
            answer_axes=self.axes,
            heads=tuple(Head(part.task, part.outputs) for part in self.parts.values()),
            ignore_label=self.ignore_label,
        )
        parts = (
            TargetPart(name=n, labels=t.labels, origin=t.origin) for n, t in self.parts.items()
        )
        return Preprocessor(
            signature=signature,
            labels=self.labels,
            target_origin=self.origin,
            parts=tuple(parts),
            reconstructs=self is OWN_INPUTS,
            **fields,
        )

    @property
    def notes(self) -> list[str]:
        note = (
            f"The targets are too close together for float32, so model.keras answers their "
            f"distance from {listed(self.origin)}. `predict` and model.py add that."
        )
        return [note] if self.origin else list(self.mask_notes)

    def with_ignore_label(
        self, ignore_label: int | None, pixel_counts: Mapping[int, int], settings: DataSettings
    ) -> Targets:
        if ignore_label is None:
            return self
        note = describe_ignore_label(ignore_label, pixel_counts, settings)
        return replace(self, ignore_label=ignore_label, mask_notes=(note,))


OWN_INPUTS = Targets("regression", 1)
"""An autoencoder's. Their shape is known once the inputs are prepared."""


def require_plain_input(settings: DataSettings) -> None:
    if settings.tokens or settings.encodes or settings.reads or settings.window:
        raise DataError(
            "an autoencoder gives back the values of its one input, so it cannot use `embedding`, "
            "`encode`, `pretrained`, `window` or a named input"
        )


def each_alone(settings: DataSettings) -> DataSettings:
    """For one target of a mixed task."""
    for option in settings.given(["positive", "classes", "outputs", "window", "transform"]):
        raise DataError(f"`{option}` does not apply to targets of different kinds: remove it")
    return settings.model_copy(update={"task": None})


def mixed_targets(parts: Mapping[str, Targets]) -> Targets:
    return Targets("mixed", sum(part.outputs for part in parts.values()), parts=parts)


def map_targets(maps: Sequence[Array], axes: Shape, settings: DataSettings) -> Targets:
    """Few different whole numbers are classes."""
    pixels = [each.reshape(len(each) * math.prod(axes), -1) for each in maps]
    task, found = declared_task(settings), Counter[Any]()
    for block in (each[rows] for each in pixels for rows in blocks(*each.shape)):
        if block.dtype.kind not in "biuf" or not np.isfinite(block).all():
            raise DataError("a map of answers must hold numbers, with no gaps")
        if task != "regression" and block.shape[1] == 1 and len(found) <= MAX_CLASSES:
            found.update(value_counts(block))
    are_whole = found and all(value % 1 == 0 for value in found)
    declares_classes = task or get_declared_ignore_label(settings) is not None
    first = pixels[0][:BLOCK_VALUES]
    if first.shape[1] > 1 and task != "regression" and ((first == 0) | (first == 1)).all():
        targets = flag_targets(first, (), settings)
        if targets.task == "multilabel":
            raise DataError("each pixel needs just one class, or else `task=regression`")
    elif are_whole and (declares_classes or len(found) <= FEW_PIXEL_CLASSES):
        ignore_label = resolve_ignore_label(found, settings)
        class_counts = {value: count for value, count in found.items() if value != ignore_label}
        targets = class_targets(class_counts, settings)
        targets = targets.with_ignore_label(ignore_label, found, settings)
    else:
        targets = Targets("regression", first.shape[1])
    return replace(targets, axes=axes)


def declared_task(settings: DataSettings) -> Task | None:
    declared = settings.signature if settings.shape else None
    return settings.task or (declared.task if declared else None)


def array_targets(values: Array, settings: DataSettings, names: Sequence[str] = ()) -> Targets:
    """`values` has a row for each example, and no gaps. Columns with `names` decide one by one."""
    if settings.task == "mixed" or (names[1:] and not declared_task(settings)):
        names = names or [f"prediction_{place}" for place in range(values.shape[1])]
        columns, alone = zip(names, values.T[..., None], strict=True), each_alone(settings)
        return mixed_targets({name: array_targets(column, alone) for name, column in columns})
    if values.dtype.kind == "O":
        if all(isinstance(value, int | float) for value in values.flat):
            values = np.array(values.tolist())
        elif gaps := [n for n, row in enumerate(values) if any(map(_is_missing, row))]:
            raise DataError(f"the target of example {gaps[0]} is missing")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise DataError(f"the target of example {row} is not finite")
    task, is_numeric = declared_task(settings), values.dtype.kind in "iuf"
    if task == "regression" or (task is None and is_numeric and are_quantities(values, settings)):
        try:
            return quantity_targets(values.astype(float), settings)
        except (TypeError, ValueError) as error:
            raise DataError(f"a regression target must hold numbers: {error}") from None
    if values.shape[1] > 1:
        return flag_targets(values, (), settings)
    counts = value_counts(values)
    return class_targets(tag_counts(counts) if task == "multilabel" else counts, settings)


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def value_counts(values: Array) -> dict[Any, int]:
    distinct, positions = distinct_values(values)
    return dict(zip(distinct, np.bincount(positions.ravel()).tolist(), strict=True))


def tag_counts(counts: Mapping[Any, int]) -> dict[str, int]:
    tags = Counter[str]()
    for cell, count in counts.items():
        tags.update(dict.fromkeys(tags_in(cell), count))
    return tags


def are_quantities(values: Array, settings: DataSettings, name: str | None = None) -> bool:
    """Whether numbers are for a regression. `name` is that of a table's one target column."""
    if values.shape[1] > 1:
        return not ((values == 0) | (values == 1)).all()
    distinct, counts = np.unique(values, return_counts=True)
    if (distinct % 1 != 0).any() or settings.outputs:
        return True
    if len(distinct) <= 2 or settings.classes:
        return False
    if len(values) < 2 * len(distinct) or settings.window is not None:
        return True
    if len(distinct) <= FEW_CLASSES:
        return False
    if not are_numbered(distinct) or (name is None and values.dtype.kind == "f"):
        return True
    # Counts and percentages run from 0 too, but counts thin out and percentages end at 100.
    are_even = 10 * counts.min() >= counts.max() and distinct[-1] != 100
    return name is not None and not are_even and not re.search(CLASS_NAME, name)


def are_numbered(distinct: Array) -> bool:
    """Whether these different whole numbers count up from 0 or 1, without holes."""
    return distinct[0] in (0, 1) and int(distinct[-1]) - int(distinct[0]) == len(distinct) - 1


def quantity_targets(values: Array, settings: DataSettings) -> Targets:
    origin = [
        round(float(mean), -math.floor(math.log10(spread)))
        if abs(mean) > FLOAT32_REACH * spread > 0 and not settings.raw_targets
        else 0.0
        for mean, spread in zip(values.mean(axis=0), values.std(axis=0), strict=True)
    ]
    targets = Targets("regression", values.shape[1], origin=tuple(origin) if any(origin) else ())
    return _as_declared(targets, settings)


def flag_targets(values: Array, names: tuple[str, ...], settings: DataSettings) -> Targets:
    """From several columns: a yes or no for each label, or one-hot classes."""
    width, task = values.shape[1], declared_task(settings)
    for place, cells in enumerate(values.T):
        if any(loose_key(value) not in YES_OR_NO for value in distinct_values(cells)[0]):
            name = repr(names[place]) if names else f"column {place} of y"
            raise DataError(
                f"{name} holds {listed(distinct_values(cells)[0], 5)}, and not yes or no. "
                "For targets of different kinds, write `task=mixed`."
            )
    distinct, positions = distinct_values(values)
    flags = np.array([YES_OR_NO[loose_key(value)] for value in distinct])[positions]
    is_one_hot = (flags.sum(axis=1) == 1).all()
    if task is None:
        task = "multilabel" if names or not is_one_hot else "binary" if width == 2 else "multiclass"
    elif task != "multilabel" and not (is_one_hot and (task != "binary" or width == 2)):
        raise DataError(f"a {task} task has one target column, or a one-hot column for each class")
    if settings.positive is not None:
        raise DataError("`positive` is for one target column with two classes: remove it")
    targets = Targets(task, 1 if task == "binary" else width, names or tuple(range(width)))
    return _as_declared(targets, settings)


def class_targets(counts: Mapping[Any, int], settings: DataSettings) -> Targets:
    """From how often each label, or each tag, is written."""
    if len(counts) > 10 * MAX_CLASSES or len(totals := _merged(counts)) > MAX_CLASSES:
        raise DataError(
            f"the target has {len(counts):,} different values, and the limit is {MAX_CLASSES:,} "
            "classes. If it is a quantity, write `task=regression`."
        )
    labels, every = tuple(totals), range(settings.classes or 0)
    if labels and all(type(label) is int and label in every for label in labels):
        labels = tuple(every)
    if len(labels) < 2:
        raise DataError(
            f"the target is always {listed(labels) or 'empty'}, so there is nothing to learn"
        )
    task = declared_task(settings) or ("binary" if len(labels) == 2 else "multiclass")
    if task == "binary":
        if len(labels) > 2:
            raise DataError(f"a binary task has 2 classes, but the target has {listed(labels)}")
        labels = labels if _positive(labels, totals, settings.positive) else labels[::-1]
    return _as_declared(Targets(task, 1 if task == "binary" else len(labels), labels), settings)


def _merged(counts: Mapping[Any, int]) -> dict[Label, int]:
    """The labels in order, each in its commonest spelling, and how often it is met."""
    if not any(isinstance(value, str) for value in counts):
        is_whole = all(type(value) is float and value % 1 == 0 for value in counts)
        return {int(value) if is_whole else value: counts[value] for value in sorted(counts)}
    by_count = sorted(counts, key=lambda value: (counts[value], str(value)))
    keys = distinct_keys(list(map(str, by_count)))
    spellings, totals = dict(zip(keys, by_count, strict=True)), Counter[str]()
    for key, value in zip(keys, by_count, strict=True):
        totals[key] += counts[value]
    return {str(spellings[key]).strip(): totals[key] for key in sorted(totals)}


def typed(counts: Mapping[str, int]) -> Mapping[Any, int]:
    """A table's labels as numbers or flags, where that loses nothing of how they are written."""
    texts = list(map(tidy, counts))
    values: list[Any]
    if all(text.lower() in ("true", "false") for text in texts):
        values = [text.lower() == "true" for text in texts]
    elif all(re.fullmatch(r"(0|-?[1-9]\d*)(\.0+)?", text) for text in texts):
        values = [int(text.partition(".")[0]) for text in texts]
    elif all(re.fullmatch(r"-?(0|[1-9]\d{0,9})(\.\d{0,4}[1-9]|\.0)?", text) for text in texts):
        values = list(map(float, texts))
    else:
        return counts
    totals = Counter[Any]()
    for value, count in zip(values, counts.values(), strict=True):
        totals[value] += count
    return totals if len(totals) == len(set(distinct_keys(texts))) else counts


def _positive(labels: tuple[Label, ...], totals: Mapping[Label, int], chosen: str | None) -> int:
    """The place of the class that matters: the chosen one, else the yes, else the rarer."""
    if chosen is not None:
        if (place := places_among([chosen], labels)[0]) < 0:
            raise DataError(f"`positive` is {chosen!r}, but the classes are {listed(labels)}")
        return place
    answers = [POLARITY.get(loose_key(label)) for label in labels]
    if set(answers) == {0, 1}:
        return answers.index(1)
    return int(totals.get(labels[1], 0) <= totals.get(labels[0], 0))


def _as_declared(targets: Targets, settings: DataSettings) -> Targets:
    if settings.positive is not None and targets.task != "binary":
        raise DataError("`positive` is for one target column with two classes: remove it")
    option, declared = (
        ("classes", settings.classes) if settings.classes else ("outputs", settings.outputs)
    )
    found = len(targets.labels) or targets.outputs
    if declared and settings.window is None and declared not in (found, targets.outputs):
        raise DataError(f"the spec says `{option}={declared}`, but the data has {found}")
    return targets
