"""From the user's data to splits that are ready to train on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import final

import numpy as np

from nasdsl.data.assembly import assembled, splitter_call
from nasdsl.data.backbones import Encoder, features_of, found_backbones, resolve_models
from nasdsl.data.ignore_label import validate_ignore_label
from nasdsl.data.partition import CheckedPartition, class_counts, partition
from nasdsl.data.portable.examples import VALIDATION
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import Preprocessor, with_one_shape
from nasdsl.data.reading import Learned, Reading
from nasdsl.data.relations import link_examples
from nasdsl.data.resampling import assign_blocks, assign_halves
from nasdsl.data.scaling import scale_targets, transforms_for
from nasdsl.data.sources import read_examples
from nasdsl.data.split import Array, Rows, Split
from nasdsl.errors import DataError
from nasdsl.ir.data import MAIN, DataSettings, reconstructing
from nasdsl.layers.tensor import show_shape

MOST_SCORED_VALUES = 200_000_000


@final
class Dataset:
    """One split, or one a fold, each with the preprocessor learned from its training rows."""

    def __init__(
        self,
        reading: Reading,
        checked: CheckedPartition,
        settings: DataSettings,
        stored: Sequence[Preprocessor],
        scratch: Path,
        encoder: Encoder | None,
    ) -> None:
        self._reading, self._rows, self._settings = reading, checked.rows, settings
        self._halves = assign_halves(reading.examples, checked.splitter, checked.rows)
        self._blocks = assign_blocks(reading.examples, checked.splitter, checked.rows)
        folds, y = checked.rows.folds, reading.examples.y
        trained_on = np.unique(np.concatenate([train for train, _ in folds]))
        self._transforms = (
            stored[0].signature.transforms
            if stored
            else transforms_for(y[trained_on], reading.preprocessor, settings)
        )
        learned = list(map(Learned, stored)) or [self._learn(train) for train, _ in folds]
        alike = with_one_shape([each.preprocessor for each in learned])
        inputs = list(map(reading.encode, alike))
        _require_scorable(alike[0], checked, reading)
        self._backbones = tuple(found_backbones(settings, alike[0], inputs[0], encoder))
        used = np.unique(np.concatenate([checked.rows.test, trained_on, *(v for _, v in folds)]))
        used = used if reading.later_passes is None else np.arange(len(y))
        self._features = {
            name: features
            for each in self._backbones
            if encoder
            for name, features in features_of(each, inputs[0][each.feed], used, encoder, scratch)
        }
        self.preprocessors = [each.with_signature(backbones=self._backbones) for each in alike]
        self.splits: list[Split] = [
            self._split(preprocessor, arrays, *fold)
            for preprocessor, arrays, fold in zip(self.preprocessors, inputs, folds, strict=True)
        ]
        self.fingerprint: str = reading.fingerprint
        self.source_digest: str | None = reading.source_digest
        self.left_out: list[str] = [
            *checked.left_out,
            *reading.examples.left_out,
            *_column_notes(learned[0].left_out),
        ]
        """Those of the notes that tell of data that is not used."""
        self.notes: list[str] = [
            _task_note(self.preprocessors[0]),
            *_share_notes(reading, folds[-1][0]),
            *["The target is skewed, so its logarithm is tried too."] * (len(self._transforms) - 1),
            *checked.notes,
            *reading.notes,
            *learned[0].notes,
            *self.left_out,
        ]

    def refit(self) -> tuple[Split, Preprocessor]:
        """A split that trains on the training and validation rows together."""
        train = np.unique(np.concatenate([rows for fold in self._rows.folds for rows in fold]))
        preprocessor = self._learn(train).preprocessor.with_signature(backbones=self._backbones)
        inputs = self._reading.encode(preprocessor)
        return self._split(preprocessor, inputs, train, train[:0]), preprocessor

    def _learn(self, train: Rows) -> Learned:
        learned, y = self._reading.learn(train), self._reading.examples.y
        relations = {"relations": self._reading.preprocessor.relations}
        preprocessor = learned.preprocessor.model_copy(update=relations)
        preprocessor = preprocessor.with_signature(transforms=self._transforms)
        if preprocessor.reconstructs:
            y = self._reading.encode(preprocessor)[MAIN]
            own = reconstructing(preprocessor.signature.shape)
            preprocessor = preprocessor.with_signature(
                outputs=own.outputs, answer_axes=own.answer_axes
            )
        if not self._settings.raw_targets:
            preprocessor = scale_targets(y, train, preprocessor)
        return Learned(preprocessor, learned.notes, learned.left_out)

    def cells(self, row: int) -> dict[str, str]:
        """What tells an example apart: a table's row as it was read, for a forecast the latest."""
        preprocessor, examples = self.preprocessors[0], self._reading.examples
        if preprocessor.form == "arrays":  # Counted within the array that it came in.
            is_given = (part := examples.parts[row]) == VALIDATION
            name = "validation example" if is_given else "example"
            return {name: str(np.count_nonzero(examples.parts[:row] == part))}
        if preprocessor.form != "table":
            return {}
        row += preprocessor.forecast.window - 1 if preprocessor.forecast else 0
        kinds = {each.name: each.kind for each in (*preprocessor.idle, *preprocessor.columns)}
        return {name: _shown(values[row], kinds.get(name)) for name, values in examples.raw.items()}

    @property
    def past_targets(self) -> Array:
        """Of a forecast of quantities: each row's own, in the order of the examples."""
        preprocessor, values = self.preprocessors[0], self._reading.examples.raw
        past = np.column_stack([values[name] for name in preprocessor.target_names])
        return np.asarray(past - (preprocessor.target_origin or 0))

    def _split(
        self, preprocessor: Preprocessor, inputs: dict[str, Array], train: Rows, validation: Rows
    ) -> Split:
        y = self._reading.examples.y
        return Split(
            signature=preprocessor.signature,
            x=(x := inputs.get(MAIN, np.empty((len(y), 0), np.float32))),
            y=x if preprocessor.reconstructs else y,
            train=train,
            validation=validation,
            test=self._rows.test,
            scaling=preprocessor.scaling,
            target_scales=preprocessor.target_scales,
            window=preprocessor.forecast.window if preprocessor.forecast else None,
            weights=self._reading.examples.weights,
            named={name: each for name, each in inputs.items() if name != MAIN} | self._features,
            later_passes=self._reading.later_passes,
            halves=self._halves,
            blocks=self._blocks,
        )


def _shown(value: object, kind: str | None) -> str:
    """Dates and times of day are read as days since 1970."""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    if kind not in ("date", "clock"):
        return f"{value:.10g}"
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
    shown = str(moment.time() if kind == "clock" else moment)
    return shown.removesuffix(" 00:00:00")


def _require_scorable(
    preprocessor: Preprocessor, checked: CheckedPartition, reading: Reading
) -> None:
    signature, scored = preprocessor.signature, max(len(held) for _, held in checked.rows.folds)
    if not signature.answer_axes:
        return
    if reading.examples.weights is not None:
        raise DataError("weights are for one answer an example, and these answers are whole maps")
    most = MOST_SCORED_VALUES // (math.prod(signature.answer_axes) * signature.outputs)
    if max(scored, len(checked.rows.test)) > most:
        raise DataError(
            f"answers of this size can be scored for {most:,} examples at once. Hold out fewer, "
            f"with `validation={most}` and `test={most}`, or lower `size`."
        )


def load_dataset(
    settings: DataSettings,
    given: object = None,
    *,
    folds: int | None,
    seed: int,
    scratch: Path,
    stored: Sequence[Preprocessor] = (),
    fingerprint: str | None = None,
    encoder: Encoder | None = None,
) -> Dataset:
    """Read, check, split and prepare the data.

    `given` takes the place of the spec's source: see `sources.py`. Large data goes into files under
    `scratch`, which the caller removes afterwards. A run's `stored` preprocessors are replayed, on
    the data with its `fingerprint` alone. Without an `encoder`, nothing is downloaded or run.
    """
    settings = resolve_models(settings, stored, may_download=encoder is not None)
    reading = read_examples(settings, given, scratch, _with_all_columns(stored))
    validate_ignore_label(settings, reading.preprocessor.signature)
    if reading.later_passes is not None and folds:
        raise DataError("folds of a pipeline that is new in every epoch would leak: remove `folds`")
    if fingerprint not in (None, reading.fingerprint):
        raise DataError("This is not the data that was searched on.")
    reading = link_examples(reading, settings, stored[0] if stored else None)
    splitter = assembled(splitter_call(settings, reading.preprocessor, folds, seed))
    return Dataset(reading, partition(reading, splitter), settings, stored, scratch, encoder)


def _with_all_columns(preprocessors: Sequence[Preprocessor]) -> Preprocessor | None:
    """A column that tells nothing in one fold may be read in another."""
    columns = {
        (column.name, column.options.get("ahead")): column
        for preprocessor in preprocessors
        for column in preprocessor.columns
    }
    return (
        preprocessors[0].model_copy(update={"columns": tuple(columns.values())})
        if preprocessors
        else None
    )


def _task_note(preprocessor: Preprocessor) -> str:
    signature, labels = preprocessor.signature, listed(preprocessor.labels)
    target = f" of {listed(preprocessor.target_names)}" if preprocessor.targets else ""
    if parts := preprocessor.parts:
        labels = "; ".join(f"{x.name!r} is {listed(x.labels, 4) or 'a quantity'}" for x in parts)
    task = signature.kind.description.format(
        target=target, outputs=signature.outputs, labels=labels
    )
    if preprocessor.reconstructs:
        task = "giving the input back"
    elif signature.answer_axes:
        task = f"for each pixel, {task}"
    shapes = {MAIN: signature.shape} | {each.name: each.shape for each in signature.named}
    shapes |= {each.reads: each.shape for each in signature.backbones if not shapes.get(each.reads)}
    inputs = [
        f"{name} " * (len(shapes) > 1) + show_shape(shape)
        for name, shape in shapes.items()
        if shape
    ]
    return f"Task: {task}." + f" Input: {', '.join(inputs)}." * bool(inputs)


def _share_notes(reading: Reading, train: Rows) -> list[str]:
    counts = sorted(class_counts(reading, train).items(), key=lambda item: -item[1])
    total = sum(count for _, count in counts)
    shares = [f"{label!r} {count / total:.1%}" for label, count in counts]
    if not shares:
        return []
    shown = shares if len(shares) <= 6 else [*shares[:3], "...", *shares[-2:]]
    return [
        f"Classes in training: {', '.join(shown)}. Always answering {counts[0][0]!r} has "
        f"accuracy {counts[0][1] / total:.3f} there."
    ]


def _column_notes(left_out: dict[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    return [f"Left out, as it {why}: {listed(names, 40)}." for why, names in by_reason.items()]
