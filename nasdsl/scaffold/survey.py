"""A look at data that has no spec yet, and the settings that it calls for."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nasdsl.data.assembly import assembled, held_out_paths, splitter_call
from nasdsl.data.backbones import has_the_extra
from nasdsl.data.from_arrays import ImageOrSequenceError
from nasdsl.data.from_images import image_format, images_in
from nasdsl.data.from_tables import open_tables
from nasdsl.data.inference.header import lacks_header
from nasdsl.data.inference.ordinal import QUANTITY_NAME
from nasdsl.data.inference.table import names_in_use
from nasdsl.data.inference.words import IDENTIFIER, PROSE_WORDS, are_paths, words_per_cell
from nasdsl.data.leaks import LeakError
from nasdsl.data.partition import class_counts, count_copies, partition
from nasdsl.data.portable.columns import Picture
from nasdsl.data.portable.examples import TEST, TRAIN
from nasdsl.data.portable.groups import get_classes
from nasdsl.data.portable.images import is_image, read_images
from nasdsl.data.portable.tables import Table
from nasdsl.data.portable.wording import listed, spec_names
from nasdsl.data.reading import Learned, Reading
from nasdsl.data.sources import form_of, read_examples, refuse_unsuited_options
from nasdsl.data.split import Rows
from nasdsl.data.table_inputs import NoColumnsError
from nasdsl.data.tasks import FEW_CLASSES, are_numbered
from nasdsl.errors import DataError
from nasdsl.ir.data import BUILT_IN, MAIN, NO_GROUP, DataSettings, Shape, Signature, reconstructing
from nasdsl.scaffold.forecasts import timeline, window_for
from nasdsl.scaffold.mirroring import SAMPLE_SIZE, is_mirror_invariant
from nasdsl.scaffold.pretrained import (
    DINO,
    SIDES,
    WITHOUT_THE_EXTRA,
    model_for_texts,
    side_for_photos,
)

POSTCODE = r"(?i)(^|[\W_])(zip|zip.?code|post(al)?.?code)$"
QUANTITY_REMARK = "The target's numbers are a quantity. For classes, write task=multiclass."
USUAL_TARGETS = ("target", "label", "y")
SMALL, MEDIUM, LARGE = 2_000, 50_000, 100_000
FEW_IMAGES = 20_000
ENOUGH_FOR_EMBEDDING = 10_000
QUICK_SIDE = 64
POOLED_BY = 4
"""A network that answers for each pixel halves the picture twice, and doubles it again."""
IMBALANCED = 4
"""A class is rare where another is so many times as common."""


@dataclass(frozen=True)
class Survey:
    settings: DataSettings
    signature: Signature
    count: int
    """Of the examples that are not set apart as a validation or test set."""
    classes: tuple[int, ...] = ()
    """How many of those each class has."""
    has_test: bool = False
    is_table: bool = False
    groups: int | None = None
    remarks: tuple[str, ...] = ()
    """The reasons for the settings, a line each."""
    encoders: Mapping[str, str | None] = field(default_factory=dict)
    """For each input of photos or prose: its pretrained model, or None to learn from scratch."""
    has_row: bool = True
    """Whether the table has other columns beside those."""
    is_autoencoder: bool = False
    has_accelerator: bool = False
    """Whether a search on this machine would train on a GPU."""
    allows_flip: bool = False
    """Whether mirroring the images preserves their labels."""

    @property
    def is_pretrained(self) -> bool:
        return bool(self.encoders) and self.is_flat

    @property
    def size(self) -> int:
        return math.prod(self.signature.shape)

    @property
    def is_flat(self) -> bool:
        """Whether the network trains on plain vectors, as it does behind a frozen model."""
        is_vector = len(self.signature.shape) == 1 and not self.signature.vocab
        return all(self.encoders.values()) if self.encoders else is_vector

    @property
    def has_columns(self) -> bool:
        return self.is_table and self.is_flat and not (self.encoders or self.is_autoencoder)

    @property
    def is_image(self) -> bool:
        shape = self.signature.shape
        is_picture = len(shape) == 3 and min(shape[:2]) >= 4
        return not self.is_flat and (is_picture or bool(self.encoders)) and not self.is_autoencoder

    @property
    def rarest(self) -> int:
        return min(self.classes, default=self.count)

    @property
    def is_imbalanced(self) -> bool:
        return IMBALANCED * self.rarest < max(self.classes, default=0)


@dataclass
class _Draft:
    settings: DataSettings
    scratch: Path
    remarks: list[str] = field(default_factory=list)
    encoders: dict[str, str | None] = field(default_factory=dict)

    def use(self, name: str, model: str | None) -> bool:
        """Whether the input gets this pretrained model."""
        if model and not has_the_extra():
            self.remarks += [line for line in WITHOUT_THE_EXTRA if line not in self.remarks]
        elif model:
            self.encoders[name] = model
        return name in self.encoders

    def size_photos(self, names: Sequence[str], files: Sequence[Path]) -> Shape:
        """Gives their shape."""
        settings = self.settings
        (*sides, channels), _ = image_format(files, settings, longest=max(SIDES))
        is_plain = not (settings.masks or settings.reconstructs)
        side = side_for_photos(len(files), min(sides)) if is_plain else None
        used = [self.use(name, DINO if side else None) for name in names]
        if not (settings.size or settings.shape):
            shrink, step = min(1, QUICK_SIDE / max(sides)), 1 if is_plain else POOLED_BY
            own = [step * math.ceil(each * shrink / step) for each in sides]
            sides = [side, side] if side and any(used) else own
            self.change("A larger `size` shows more detail, and takes longer.", size=tuple(sides))
        return (*sides, channels)

    def change(self, remark: str, **options: object) -> None:
        self.settings = self.settings.model_copy(update=options)
        self.remarks.append(remark)

    def ignore(self, reasons: dict[str, str]) -> None:
        given = self.settings
        for name, reason in reasons.items():
            if name not in (*given.group, given.weight, *given.time, *given.future, *given.known):
                self.change(f"{name!r} is ignored: {reason}.", ignore=(*self.settings.ignore, name))

    def read(self) -> Reading:
        return read_examples(self.settings, None, self.scratch)

    def learn(self, reading: Reading) -> Learned:
        splitter = assembled(splitter_call(self.settings, reading.preprocessor, None, 0))
        return reading.learn(partition(reading, splitter).rows.folds[0][0])

    def survey(self, reading: Reading, signature: Signature) -> Survey:
        parts = reading.examples.parts
        rows = np.flatnonzero(parts == TRAIN)
        counts = {label: count for label, count in class_counts(reading, rows).items() if count}
        classes, labels = tuple(counts.values()), reading.preprocessor.labels
        is_open = signature.task == "binary" and self.settings.positive is None
        if is_open and classes[-1] > IMBALANCED * classes[0]:
            self.change("The rare class is the one that scores are about.", positive=str(labels[0]))
        groups = reading.examples.groups
        return Survey(
            self.settings,
            signature,
            len(rows),
            classes,
            has_test=TEST in parts,
            is_table=reading.preprocessor.form == "table",
            groups=None if groups is None else len(np.unique(groups[rows])),
            remarks=(*reading.examples.left_out, *self.remarks),
            encoders=self.encoders,
            is_autoencoder=reading.preprocessor.reconstructs,
            allows_flip=_measure_flip(reading, rows),
        )


def survey(settings: DataSettings, target: str | None, scratch: Path) -> Survey:
    source, draft = str(settings.source), _Draft(settings, scratch)
    if (form := form_of(source)) == "table":
        return _survey_table(draft, target)
    if target == MAIN:
        settings = draft.settings = settings.model_copy(update={"target": (MAIN,)})
    elif target is not None:
        raise DataError(f"`--target` names a column of a table, but the data is {form}")
    refuse_unsuited_options(settings, form)
    if form == "images":
        return _survey_images(Path(source), draft)
    if source in BUILT_IN and source != "digits":  # These would have to be downloaded.
        return Survey(
            settings,
            settings.signature or BUILT_IN[source],
            50_000,
            has_test=True,
            allows_flip=source.startswith("cifar"),
            is_autoencoder=settings.reconstructs,
        )
    try:
        reading = read_examples(settings.model_copy(update={"convolves": True}), None, scratch)
    except ImageOrSequenceError as error:
        height, width = error.args
        kind, shape = (
            ("an image", (height, width, 1)) if height == width else ("a sequence", error.args)
        )
        other = "drop the `x1` for a sequence" if height == width else "add `x1` for an image"
        draft.change(f"Each example is taken for {kind}: {other}.", shape=shape)
        reading = draft.read()
    signature = reading.preprocessor.signature
    return draft.survey(
        reading, reconstructing(signature.shape) if settings.reconstructs else signature
    )


def _survey_images(folder: Path, draft: _Draft) -> Survey:
    settings = draft.settings
    found, left_out = images_in(folder, held_out_paths(settings), settings)
    shape, classes = (
        draft.size_photos([MAIN], list(found["train"])),
        Counter(found["train"].values()),
    )
    signature = Signature(shape=shape, task="multiclass", outputs=len(classes))
    if settings.masks or settings.reconstructs:
        masked = signature.model_copy(update={"answer_axes": shape[:2]})
        signature, classes = masked if settings.masks else reconstructing(shape), Counter()
    else:
        draft.remarks.insert(0, "Each subfolder is a class.")
    allows_flip = False
    if classes and not draft.encoders:
        examples = np.array(list(found["train"].items()), object)
        files, labels = examples[_sample_rows(len(examples))].T
        images = read_images(files.tolist(), (32, 32, shape[2]), (), reduces_jpeg=True)
        allows_flip = is_mirror_invariant(images, labels)
    return Survey(
        draft.settings,
        signature,
        len(found["train"]),
        tuple(classes.values()),
        "test" in found,
        remarks=(*left_out, *draft.remarks),
        encoders=draft.encoders,
        is_autoencoder=settings.reconstructs,
        allows_flip=allows_flip,
    )


def _sample_rows(count: int) -> Rows:
    return np.sort(np.random.default_rng(0).permutation(count)[:SAMPLE_SIZE])


def _measure_flip(reading: Reading, rows: Rows) -> bool:
    """For images in an array."""
    preprocessor, rows = reading.preprocessor, rows[_sample_rows(len(rows))]
    x = reading.get_comparable() if preprocessor.form == "arrays" else None
    if x is None or x.ndim != 4 or not preprocessor.signature.kind.has_one_class:
        return False
    y = reading.examples.y[rows]
    return y.ndim < 3 and is_mirror_invariant(x[rows], get_classes(y))


def _survey_table(draft: _Draft, target: str | None) -> Survey:
    table = _choose_targets(draft, target)
    is_plain = not (draft.settings.horizon or draft.settings.window or draft.settings.reconstructs)
    if is_plain:
        _find_photos(draft, table)
    if draft.settings.horizon or draft.settings.window:
        _plan_forecast(draft)
    elif draft.settings.future:
        raise DataError("`--future` is for a forecast: say how many rows ahead, with `--horizon`")
    reading = draft.read()
    if draft.settings.task is None and _choose_task(draft, reading):
        reading = draft.read()
    if _declare_relation(draft, reading):
        reading = draft.read()
    try:
        learned = draft.learn(reading)
    except LeakError as error:
        leaks = error.columns.items()
        draft.ignore({name: f"{how}, which gives the target away" for name, how in leaks})
        draft.remarks.append("A column that really is known before the target goes in `known=`.")
        learned = draft.learn(reading := draft.read())
    draft.ignore({name: f"it {reason}" for name, reason in learned.left_out.items()})
    columns, signature, remarks = (
        learned.preprocessor.columns,
        learned.preprocessor.signature,
        draft.remarks,
    )
    texts = [column.name for column in columns if column.kind == "text"]
    for name in texts if is_plain else ():
        if draft.use(name, model_for_texts(reading.examples.raw[name])):
            named = dict.fromkeys([*draft.settings.text, name])
            draft.settings = draft.settings.model_copy(update={"text": tuple(named)})
    texts = [name for name in texts if name not in draft.encoders]
    is_long = len(reading.examples.y) >= ENOUGH_FOR_EMBEDDING and is_plain and not draft.encoders
    if texts and len(columns) == 1 and is_long:
        draft.change("The model reads this text a word at a time.", text=(columns[0].name,))
        signature = signature.model_copy(update={"vocab": signature.shape[0]})
    elif texts:
        remarks.append(f"{texts[0]!r} is read as a bag of words, without their order.")
        remarks.append("To read that text alone, in order, start the model with `embedding`.")
    for column in columns if len(columns) > 1 and not draft.settings.window else ():
        is_named = IDENTIFIER.search(column.name) or re.search(POSTCODE, column.name)
        if column.kind in ("number", "category") and is_named:
            _declare_code(draft, column.name, reading)
    has_time = bool(learned.preprocessor.time)
    dated = [column.name for column in columns if column.kind == "date" and not has_time]
    for name in dated:
        time = f"time={spec_names([name])}"
        how = f"write {time} in place of `group`" if draft.settings.group else f"add {time}"
        remarks.append(f"To validate on the latest rows only, {how}.")
    if dated and signature.task == "regression":
        remarks.append("To forecast from earlier rows, run `nasdsl init` again with `--horizon`.")
    if not signature.shape:  # Its one input is a column of pictures.
        signature = signature.model_copy(update={"shape": signature.named[0].shape})
    has_row = any(column.name not in draft.encoders for column in columns)
    return replace(draft.survey(reading, signature), has_row=has_row)


def _find_photos(draft: _Draft, table: Table) -> None:
    """Columns of paths to images that are there."""
    settings, files = draft.settings, {}
    for name in names_in_use(table, settings):
        with suppress(DataError):
            if name in settings.image or (
                name not in settings.target and are_paths(table.column(name))
            ):
                files[name] = list(map(Path, filter(None, Picture(name).read(table.column(name)))))
    files = {name: paths for name, paths in files.items() if paths and all(map(is_image, paths))}
    if not files:
        return
    draft.size_photos(list(files), [file for paths in files.values() for file in paths])
    draft.encoders = dict.fromkeys(files) | draft.encoders
    reads = dict.fromkeys(files, "values")
    changes = {"image": tuple(files), "reads": reads | {MAIN: "values"}}
    draft.settings = draft.settings.model_copy(update=changes)
    try:
        draft.learn(draft.read())
    except NoColumnsError:
        others = set(names_in_use(table, settings)) - {*files, *settings.target}
        draft.settings = draft.settings.model_copy(update={"reads": reads})
        draft.ignore(dict.fromkeys(sorted(others), "it tells nothing"))
    except LeakError:
        pass  # It is dealt with as in any table.


def _choose_targets(draft: _Draft, target: str | None) -> Table:
    wanted = tuple(map(str.strip, target.split(","))) if target else draft.settings.target

    def opened() -> Table:
        settings = draft.settings.model_copy(update={"target": wanted})
        return open_tables(settings.source, settings, {})["train"]

    table = opened()
    if draft.settings.header is None and lacks_header(table):
        draft.change(
            "The first row is an example, so the columns are called 1, 2, ...", header=False
        )
        table = opened()
    usual = [name for name in (*USUAL_TARGETS, Path(str(table.file)).stem) if table.find(name)]
    if target and table.find(target):
        wanted = (target,)
    elif not wanted and draft.settings.header is False:
        is_text = words_per_cell(table.column(table.names[-1])) >= PROSE_WORDS
        end, wanted = ("first", (table.names[0],)) if is_text else ("last", (table.names[-1],))
        draft.remarks.append(f"The {end} column is taken for the target. Is that right?")
    elif not (wanted := wanted or tuple(usual[:1])):
        raise DataError(
            "which column is to be predicted? Name it with `--target NAME`. "
            f"The columns are {listed(table.names, 30)}."
        )
    is_own = wanted == (MAIN,) and not table.find(MAIN)
    names = wanted if is_own else tuple(table.column(name).name for name in wanted)
    draft.settings = draft.settings.model_copy(update={"target": names})
    return table


def _plan_forecast(draft: _Draft) -> None:
    def single_rows() -> Reading:
        plain = draft.settings.model_copy(update={"window": None, "horizon": None, "future": ()})
        plain = plain.model_copy(update={"split": "random", "group": plain.group or NO_GROUP})
        return read_examples(plain, None, draft.scratch)

    time, group = timeline(single_rows(), draft.settings)
    if time != draft.settings.time:
        draft.change(f"The rows are put in order by {listed(time)}.", time=time)
    if not time:
        draft.remarks.append("There are no dates, so the file's order is taken for that of time.")
    if group != draft.settings.group:
        draft.change(f"Each {listed(group)} is a series of its own.", group=group)
    if draft.settings.window is None:
        window, reason = window_for(single_rows(), draft.settings.horizon or 1)
        draft.change(
            f"Each forecast looks back over {window} rows, which is {reason}.", window=window
        )
    if not draft.settings.future:
        draft.remarks.append("Name columns that are known ahead, such as holidays, in `future`.")


def _choose_task(draft: _Draft, reading: Reading) -> bool:
    """Says so where whole numbers could be classes or a quantity. True if that changes the task."""
    labels, y = reading.preprocessor.labels, reading.examples.y
    if reading.preprocessor.reconstructs:
        return False
    if len(labels) > 2 and type(labels[0]) is not str:
        rarest = min(class_counts(reading, np.arange(len(y))).values())
        names = reading.preprocessor.target_names
        if len(labels) > FEW_CLASSES / 2 and re.search(QUANTITY_NAME, names[0]):
            draft.change(QUANTITY_REMARK, task="regression")
            return True
        if len(labels) > FEW_CLASSES or len(labels) <= 4 or rarest >= 5:
            remark = "The target's numbers are classes. For a quantity, write task=regression."
            draft.change(remark, task="multiclass")
            return False
        draft.change("Some of the target's values are too rare to be classes.", task="regression")
        return True
    if not labels and y.shape[1] == 1 and (y % 1 == 0).all() and are_numbered(np.unique(y)):
        draft.change(QUANTITY_REMARK, task="regression")
    return False


def _declare_relation(draft: _Draft, reading: Reading) -> bool:
    """Write an inferred `time` or `group` into the spec. Returns whether the settings changed."""
    preprocessor, settings = reading.preprocessor, draft.settings
    if "drift" in preprocessor.relations:
        name = preprocessor.time[0].name
        # A declared `time` allows no missing values.
        is_complete = not np.isnan(reading.examples.raw[name]).any()
        remark = f"The target drifts with {name!r}, so the latest rows validate."
        draft.change(remark, time=(name,) * is_complete)
        draft.remarks.append("To validate on random rows, add split=random.")
        return True
    if "entity" not in preprocessor.relations:
        return False
    [name] = preprocessor.group
    draft.remarks.append(f"Rows with the same {name!r} are related, and stay on one side of each")
    draft.remarks.append("split. To split them apart, write group=none.")
    if any(column.name == name for column in preprocessor.columns):
        return False
    draft.settings = settings.model_copy(update={"group": (name,)})
    try:
        is_equivalent = count_copies(draft.read()) == count_copies(reading)
    except DataError:  # Unlike an inferred key, a declared one is neither ignored nor missing.
        is_equivalent = False
    draft.settings = draft.settings if is_equivalent else settings
    return is_equivalent


def _declare_code(draft: _Draft, name: str, reading: Reading) -> None:
    values, categorical = reading.examples.raw[name], draft.settings.categorical
    if values.dtype.kind == "f" and not (values % 1 > 0).any():
        draft.change(f"{name!r} is a code, not a quantity.", categorical=(*categorical, name))
