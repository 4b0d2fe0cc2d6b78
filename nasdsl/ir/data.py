"""What a spec says about its data, and what a network needs to know of that data."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from nasdsl.ir.base import Frozen
from nasdsl.ir.pretrained import Backbone, BackboneRequest
from nasdsl.ir.tasks import TASKS, Asked, Head, Task, TaskKind

Shape = tuple[int, ...]
Transform = Literal["none", "log"]
ReadAs = Literal["values", "tokens", "features"]
"""What a model makes of an input: its own numbers, ids for `embedding`, or only `pretrained`'s."""
MAIN = "input"
"""The name of the input that has no other."""
NO_GROUP, DIRECTORY_GROUP = ("none",), ("directory",)
"""Values of `group`. In a table, a column of the same name takes precedence."""
NO_IGNORE_LABEL = "none"


class TableRow(Frozen):
    """A table's row as `encode` reads it: ranks, then ids, then values to pass on as they are."""

    ranks: int = 0
    """How many. Each is a number's place among the training values, from 0 to 1."""
    ids: int = 0
    """How many. Each is a category's number, which no other column uses."""
    categories: int = 0
    """All ids are below this."""


class NamedInput(Frozen):
    name: str
    shape: Shape
    vocab: int | None = None


class Signature(Frozen):
    """One example going in, and the answer coming out."""

    shape: Shape
    """Of the main input, as layers other than `pretrained` get it; empty if none does."""
    task: Task
    outputs: int
    """Units of the output layer: 1 for a binary task, else the classes, labels or targets."""
    vocab: int | None = None
    """Set when the input is token ids below this number, with 0 for padding."""
    row: TableRow | None = None
    """Set when the input is a table that was prepared for `encode`."""
    transforms: tuple[Transform, ...] = ("none",)
    """The scales on which the targets may be learned. Among several, the search chooses."""
    named: tuple[NamedInput, ...] = ()
    backbones: tuple[Backbone, ...] = ()
    answer_axes: Shape = ()
    """Set where there is an answer for each pixel or step. `outputs` is then that of one."""
    heads: tuple[Head, ...] = ()
    """Of a mixed task."""
    ignore_label: int | None = None
    """The mask value that is neither learned nor scored. Targets encode it as `IGNORE_INDEX`."""

    @property
    def asked(self) -> Asked:
        return self.heads or self.task

    @property
    def has_masks(self) -> bool:
        return bool(self.answer_axes) and self.kind.has_labels

    def feeds(self, inputs: Iterable[str]) -> list[str]:
        """The arrays that a served model takes, whose network has these inputs."""
        made = {each.features(stop): each.feed for each in self.backbones for stop in each.stops}
        return list(dict.fromkeys(made.get(name, name) for name in inputs))

    @property
    def kind(self) -> TaskKind:
        return TASKS[self.task]

    @property
    def classes(self) -> int:
        return 2 if self.task == "binary" else self.outputs


COLUMN_OPTIONS = (
    *("target", "weight", "ignore", "known", "future"),
    *("categorical", "text", "image", "group", "time"),
)
"""Those of `DataSettings` that name columns."""
TABLE_OPTIONS = (
    *(option for option in COLUMN_OPTIONS if option != "group"),
    *("window", "horizon", "length", "header", "encoding", "sheet", "gaps", "decimal", "dates"),
)
"""Those that no other form of data has a use for."""
PATH_OPTIONS = ("source", "validation", "test", "masks")


class DataSettings(Frozen):
    """The `data` statement. None means that the data decides."""

    source: str | None = None
    """A built-in set's name, or a path."""
    target: tuple[str, ...] = ()
    transform: Transform | Literal["auto", "raw"] | None = None
    weight: str | None = None
    ignore: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    """Columns that are known before the target is, however well they predict it."""
    future: tuple[str, ...] = ()
    """Those that a forecast also reads for the rows ahead."""
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    gaps: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    task: Task | None = None
    positive: str | None = None
    validation: int | float | str | None = None
    """A count, a share or a path; `test` likewise."""
    test: int | float | str | None = None
    limit: int | None = None
    """Train on at most this many examples."""
    size: Shape | None = None
    """Height and width to which images are resized."""
    split: Literal["random", "ordered"] | None = None
    group: tuple[str, ...] = ()
    """Column names, or `NO_GROUP` or `DIRECTORY_GROUP`."""
    copies: Literal["together", "independent"] | None = None
    scale: Literal["auto", "standard", "minmax", "none"] = "auto"
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    masks: str | None = None
    ignore_label: int | str | None = None
    """A mask value, a colour such as "#e0e0c0", or `NO_IGNORE_LABEL`."""
    passes: int | None = None
    vocab: int | None = None
    length: int | None = None
    time: tuple[str, ...] = ()
    window: int | None = None
    horizon: int | None = None
    shape: Shape | None = None
    classes: int | None = None
    outputs: int | None = None
    tokens: bool = False
    """Whether the model starts with `embedding`, and so wants token ids."""
    encodes: bool = False
    """Whether the model starts with `encode`, and so wants ranks and category ids."""
    reads: dict[str, ReadAs] = Field(default_factory=dict)
    """By input, unless the model has only the main one, and no `pretrained`."""
    backbones: tuple[BackboneRequest, ...] = ()
    raw_targets: bool = False
    """Whether a regression's targets must not be scaled, as when `output` has an activation."""
    convolves: bool = Field(False, exclude=True)
    """Whether the model has convolutions, to which an image is not a sequence."""
    losses: tuple[str, ...] = Field((), exclude=True)
    """Those that the spec names."""
    implied_class_counts: tuple[int, ...] = Field((), exclude=True)
    """The spec's values of `output units`, and the lengths of its `class_weight` lists."""
    epochs: int = Field(1, exclude=True)
    """The most that any candidate trains for."""

    @property
    def inputs(self) -> dict[str, ReadAs]:
        return self.reads or {MAIN: "tokens" if self.tokens else "values"}

    @property
    def named_inputs(self) -> list[str]:
        return [name for name in self.reads if name != MAIN]

    @property
    def reconstructs(self) -> bool:
        """Whether it is an autoencoder, unless a table has a column of that name."""
        return self.target == (MAIN,)

    @property
    def is_ordered(self) -> bool:
        """Naming a time column holds out later rows, unless the spec asks for a random split."""
        return self.split == "ordered" or (self.split is None and bool(self.time or self.window))

    def given(self, options: Iterable[str]) -> list[str]:
        return [option for option in options if getattr(self, option) not in (None, ())]

    def names_in(self, option: str) -> tuple[str, ...]:
        """Of an option that names one column or several."""
        value = getattr(self, option)
        return (value,) if isinstance(value, str) else tuple(value or ())

    @property
    def signature(self) -> Signature | None:
        """The signature, where it is known without reading any data."""
        if self.reconstructs:
            shape = self.shape or (self.source in BUILT_IN and BUILT_IN[str(self.source)].shape)
            return reconstructing(shape) if shape and self.size is None else None
        if self.shape is None:
            return BUILT_IN.get(self.source or "") if self.size is None else None
        if self.encodes or self.task == "mixed" or (self.classes is None and self.outputs is None):
            return None
        by_classes: Task = "binary" if self.classes == 2 else "multiclass"
        task = self.task or (by_classes if self.classes else "regression")
        outputs = 1 if task == "binary" else self.classes or self.outputs or 1
        axes = self.shape[:-1] if self.masks else ()
        return Signature(
            shape=self.shape,
            task=task,
            outputs=outputs,
            vocab=self.vocab,
            answer_axes=axes,
            ignore_label=self.ignore_label if axes and isinstance(self.ignore_label, int) else None,
        )


def reconstructing(shape: Shape) -> Signature:
    return Signature(shape=shape, task="regression", outputs=shape[-1], answer_axes=shape[:-1])


BUILT_IN = {
    name: Signature(shape=shape, task="multiclass", outputs=classes)
    for name, shape, classes in [
        ("digits", (8, 8, 1), 10),
        ("mnist", (28, 28, 1), 10),
        ("fashion_mnist", (28, 28, 1), 10),
        ("cifar10", (32, 32, 3), 10),
        ("cifar100", (32, 32, 3), 100),
    ]
}
