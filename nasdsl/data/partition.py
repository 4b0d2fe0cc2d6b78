"""The split of the examples: what stops it, and what to say of it."""

from dataclasses import dataclass

import numpy as np

from nasdsl.data.portable.batches import count_classes
from nasdsl.data.portable.examples import TEST, TRAIN, UNUSABLE, VALIDATION, blocks
from nasdsl.data.portable.splits import CrossValidation, Partition, Splitter, example_ends
from nasdsl.data.portable.wording import counted, listed
from nasdsl.data.reading import Reading
from nasdsl.data.split import Rows
from nasdsl.errors import DataError

MAX_SINGLETON_FRACTION = 0.1


@dataclass(frozen=True)
class CheckedPartition:
    rows: Partition
    splitter: Splitter
    notes: list[str]
    left_out: list[str]


def partition(reading: Reading, splitter: Splitter) -> CheckedPartition:
    parts = reading.examples.parts
    has_validation = splitter.keeps_validation_set() and (parts == VALIDATION).any()
    if splitter.validation == 0 and not isinstance(splitter, CrossValidation):
        raise DataError("a search compares candidates on validation rows: raise `validation`")
    pool = (parts == TRAIN) | (parts == VALIDATION) & (not has_validation)
    singleton_notes = _check_singleton_classes(reading, np.flatnonzero(pool))
    rows, manner = splitter.divide(reading.examples), _manner(reading, splitter)
    *left_out, beyond_limit = _unused(reading, splitter, rows)
    _require_trainable(reading, rows, manner)
    train, validation = rows.folds[-1]
    folds = f"{len(rows.folds)} folds, the last with " if len(rows.folds) > 1 else ""
    note = (
        f"Split: {folds}{len(train):,} training, {len(validation):,} validation and "
        f"{len(rows.test):,} test examples; {manner}."
    )
    notes = [note, *singleton_notes, *_copy_notes(reading, splitter), beyond_limit]
    if isinstance(splitter, CrossValidation) and (count := int((parts == VALIDATION).sum())):
        left_out.append(
            f"Folds: the validation set ({counted(count, 'example')}) joins the folds, and so is "
            "trained on. To keep it out of training, name it as `test`, or remove `folds`."
        )
    return CheckedPartition(rows, splitter, list(filter(None, notes)), list(filter(None, left_out)))


def _manner(reading: Reading, splitter: Splitter) -> str:
    parts = reading.examples.parts
    if splitter.keeps_validation_set() and VALIDATION in parts and not splitter.test:
        return "as the data came"
    if splitter.ordered:
        return "in order, later rows held out"
    if reading.examples.groups is not None or reading.examples.offsets is not None:
        return "by whole groups"
    return "stratified" if splitter.groups(reading.examples) is None else "with copies together"


def count_copies(reading: Reading) -> int:
    copies = reading.examples.copies
    return 0 if copies is None else len(copies) - len(np.unique(copies))


def _copy_notes(reading: Reading, splitter: Splitter) -> list[str]:
    if not count_copies(reading):
        return []
    found = f"Copies: {counted(count_copies(reading), 'example')} repeating another."
    if splitter.copies_together:
        return [f"{found} For separate observations, write `copies=independent`."]
    return [f"{found} Under `copies=independent`, scores may be too high for that."]


def _unused(reading: Reading, splitter: Splitter, rows: Partition) -> list[str]:
    """A note, or "", on the examples left out for each reason. Refuses to lose most to `group`."""
    examples = reading.examples
    unused = examples.parts != UNUSABLE
    total = int(unused.sum())
    used = [rows.test, rows.copies, *(side for fold in rows.folds for side in fold)]
    unused[np.concatenate(used)] = False
    replaced = unused & (examples.parts == TEST)
    crossing = np.zeros_like(unused)
    if (times := splitter.times(examples)) is not None:
        ends = example_ends(examples, times)
        for cut in (times[held].min() for held in (rows.folds[-1][1], rows.test) if len(held)):
            crossing |= unused & ~replaced & (times < cut) & (ends >= cut)
    why = "whose targets reach into the held-out period"
    if examples.groups is not None:
        why = "whose `group` also has later, held-out rows; remove `group` to keep them"
        if crossing.sum() > total / 2:
            raise DataError(
                f"`group` with a split in order would leave out {crossing.sum():,} of {total:,} "
                "rows, whose group also has later, held-out rows. Remove `group` to validate on "
                "later rows, or write `split=random` to validate on unseen groups."
            )
    shared = "a copy" if examples.groups is None else "a copy or a group"
    shared = shared if examples.offsets is None else "a copy or shared readings"
    reasons = {
        why: crossing.sum(),
        f"with {shared} among the held-out examples": len(rows.copies),
        "of the data's own test set, which `test` replaces": replaced.sum(),
        "beyond `limit`": (unused & ~crossing & ~replaced).sum(),
    }
    return [
        f"Left out: {counted(int(count), 'example')} ({count / total:.0%}) {reason}." * bool(count)
        for reason, count in reasons.items()
    ]


def class_counts(reading: Reading, rows: Rows) -> dict[object, int]:
    preprocessor = reading.preprocessor
    if not preprocessor.signature.kind.has_one_class:
        return {}
    y, counts = reading.examples.y, np.zeros(len(preprocessor.labels), int)
    for block in blocks(len(rows), y[0].size):
        counts += count_classes(y[rows[block]], len(counts))
    return dict(zip(preprocessor.labels, counts.tolist(), strict=True))


def _check_singleton_classes(reading: Reading, rows: Rows) -> list[str]:
    """A note on the classes that have one example, which trains. Too many are an error."""
    counts = {label: count for label, count in class_counts(reading, rows).items() if count}
    singletons = [label for label, count in counts.items() if count == 1]
    if not singletons or reading.preprocessor.signature.answer_axes:
        return []
    subject = f"the class{'es' * (len(singletons) > 1)} {listed(singletons)}"
    if len(counts) - len(singletons) < 2 or len(singletons) > MAX_SINGLETON_FRACTION * len(rows):
        advice = " If the target is a quantity, write `task=regression`."
        raise DataError(
            f"there is only one example of {subject}, which is too few to split. Add examples, "
            f"or merge or remove classes.{advice * (not isinstance(singletons[0], str))}"
        )
    return [f"Classes: there is only one example of {subject}. It trains, and is never scored."]


def _require_labelled_pixels(reading: Reading, **parts: Rows) -> None:
    if reading.preprocessor.signature.ignore_label is None:
        return
    for name, rows in parts.items():
        if len(rows) and not any(class_counts(reading, rows).values()):
            raise DataError(
                f"every pixel of the {name} masks has the value of `ignore_label`: remove the "
                "images that have no labelled pixel"
            )


def _require_trainable(reading: Reading, rows: Partition, manner: str) -> None:
    options = "`split`, `group`, `copies` or `limit`"
    for train, validation in rows.folds:
        if not len(train) or not len(validation):
            raise DataError(
                f"the split ({manner}) leaves no rows to {'validate' if len(train) else 'train'} "
                "on: the data has too few different examples, times or groups for this "
                "`validation`, `test` or `folds`"
            )
        weights = reading.examples.weights
        if weights is not None and not all(
            weights[s].any() for s in (train, validation, rows.test) if len(s)
        ):
            raise DataError(
                "every `weight` is 0 in one part of the split: remove the rows that weigh nothing"
            )
        _require_labelled_pixels(reading, training=train, validation=validation, test=rows.test)
        held = class_counts(reading, np.concatenate([validation, rows.test]))
        unseen = [
            label for label, n in class_counts(reading, train).items() if held[label] > 0 == n
        ]
        if unseen:
            raise DataError(
                f"no training example has the class {listed(unseen)} after splitting "
                f"({manner}). Add examples of it, or change {options}."
            )
