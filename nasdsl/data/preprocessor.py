"""The decisions that turn raw data into inputs, and outputs into answers, as a run stores them.

No NumPy here.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from nasdsl.ir.base import Frozen
from nasdsl.ir.data import BUILT_IN, MAIN, Signature, TableRow, Transform
from nasdsl.ir.graph import Call, Graph, call
from nasdsl.ir.spec import Spec
from nasdsl.ir.training import Training

if TYPE_CHECKING:
    from nasdsl.space import Space

Label = bool | int | float | str
Relation = Literal["entity", "drift", "groups", "windows", "images", "rows"]
"""An inferred key or time column; a `groups` array or subdirectories; overlaps; near-duplicates."""
Option = bool | int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]


class ColumnSpec(Frozen):
    name: str
    kind: str = Field(pattern="^[a-z]+$")
    """Capitalised, a class of `nasdsl.data.portable.columns`. An input's is a key of `KINDS`."""
    options: dict[str, Option] = Field(default_factory=dict)
    """Its fields."""

    def with_options(self, options: dict[str, Option]) -> Self:
        return self.model_copy(update={"options": self.options | options})


class FileLayout(Frozen):
    """The fields of `nasdsl.data.portable.tables.Layout`."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    width: int | None = None
    separator: str | None = None
    gaps: tuple[str, ...] = ()
    decimal_marks: dict[str, str] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)
    inspects_workbook: bool = False


class Forecast(Frozen):
    window: int
    horizon: int
    longest_step: float | None = None
    """In time from row to row, apart from a few gaps. None without one column of times."""


Levels = float | tuple[float, ...]


class TargetPart(Frozen):
    """One target of a mixed task."""

    name: str
    labels: tuple[Label, ...] = ()
    origin: tuple[float, ...] = ()


class Masks(Frozen):
    folder: str
    values: tuple[int, ...]
    """What a mask holds for each label."""


class TargetScale(Frozen):
    """A regression network learns `(y - mean) / spread`, or that of `log(y + shift)`."""

    mean: tuple[float, ...]
    spread: tuple[float, ...]
    shift: tuple[float, ...] | None = None
    ceiling: float | None = None
    """Of the answers under a logarithm, where a small mistake could give an enormous one."""
    is_floored: bool = False
    """Whether answers stop at 0, as they always do under a logarithm."""

    @property
    def as_rates(self) -> TargetScale:
        """A log link, from the scale of the plain targets: answers start at their mean."""
        logs = tuple(round(math.log(mean or 1), 6) for mean in self.mean)
        return TargetScale(mean=logs, spread=(1.0,) * len(logs), shift=(0.0,) * len(logs))

    @property
    def unbounded_layers(self) -> tuple[Call, ...]:
        """For a loss in the user's units, to which a bound would pass no gradient."""
        return tuple(layer for layer in self.layers if layer.name != "ReLU")

    @property
    def layers(self) -> tuple[Call, ...]:
        """They turn the network's outputs into the user's units."""
        linear = call("layers.Rescaling", scale=self.spread, offset=self.mean)
        if self.shift is None:
            return (linear, call("layers.ReLU")) if self.is_floored else (linear,)
        return (
            linear,
            call("layers.Activation", "exponential"),
            call("layers.Rescaling", scale=1.0, offset=tuple(0.0 - each for each in self.shift)),
            call("layers.ReLU", max_value=self.ceiling),
        )


def scale_for(scales: Mapping[Transform, TargetScale], training: Training) -> TargetScale | None:
    if scales and training.loss == "poisson":
        return scales["none"].as_rates
    return scales.get(training.transform)


def unscaling(scales: Mapping[Transform, TargetScale], training: Training) -> tuple[Call, ...]:
    return scale.layers if (scale := scale_for(scales, training)) else ()


def around(
    graph: Graph,
    scaling: Mapping[str, Call],
    scales: Mapping[Transform, TargetScale],
    training: Training,
) -> Graph:
    """The network between the layers that scale its inputs and restore its targets' units."""
    return graph.between(scaling, unscaling(scales, training))


class Preprocessor(Frozen):
    signature: Signature
    form: Literal["arrays", "images", "table"] = "arrays"
    source: str | None = None
    """The path or built-in set that was read; None for data from Python."""
    learned: bool = True
    """False for a preprocessor made without data."""
    labels: tuple[Label, ...] = ()
    """The classes or labels in the order of the outputs; a binary task's second is the positive."""
    parts: tuple[TargetPart, ...] = ()
    masks: Masks | None = None
    reconstructs: bool = False
    layout: FileLayout = Field(default_factory=FileLayout)
    targets: tuple[ColumnSpec, ...] = ()
    weight: ColumnSpec | None = None
    columns: tuple[ColumnSpec, ...] = ()
    """Those that make the model's main input."""
    idle: tuple[ColumnSpec, ...] = ()
    """Those that tell nothing in the training rows. They still tell copies apart, for the split."""
    order: tuple[str, ...] = ()
    """The names of the columns in use, as the table has them."""
    separate: dict[str, ColumnSpec] = Field(default_factory=dict)
    """Those that are inputs of their own, by the input's name."""
    fed: tuple[str, ...] = ()
    """The inputs that one model takes, where the data has others too."""
    arrangement: tuple[int, ...] = ()
    """For `encode`: each input's place among the columns' features, or -1 for a zero."""
    keys: tuple[str, ...] = ()
    """The columns that tell rows apart, which are repeated beside the answers."""
    group: tuple[str, ...] = ()
    relations: tuple[Relation, ...] = ()
    """The relations between examples that the split respects, besides a declared `group`."""
    time: tuple[ColumnSpec, ...] = ()
    forecast: Forecast | None = None
    resize: bool = False
    """Whether arrays of images are stretched to the model's shape."""
    shades: tuple[float, ...] = ()
    """Black and white, for images of more than a byte a shade."""
    reduces_jpeg: bool = False
    """Whether large JPEG files are decoded at a reduced size."""
    scale: Levels | None = None
    offset: Levels | None = None
    named_scales: dict[str, tuple[Levels, Levels | None]] = Field(default_factory=dict)
    """The same two for inputs other than the main one."""
    target_origin: tuple[float, ...] = ()
    """Taken from targets that float32 could not tell apart, and added to the answers."""
    target_scales: dict[Transform, TargetScale] = Field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    """Of an exported classifier, for each output. Without them, the likeliest label is given."""

    @classmethod
    def bare(cls, signature: Signature, *, reconstructs: bool = False) -> Self:
        """For a signature alone: classes are numbers, and only built-in images are scaled."""
        brightest = 16 if signature == BUILT_IN["digits"] else 255
        return cls(
            signature=signature,
            learned=False,
            reconstructs=reconstructs,
            labels=tuple(range(signature.classes)) if signature.kind.has_labels else (),
            scale=1 / brightest if signature in BUILT_IN.values() else None,
        )

    @property
    def scales(self) -> dict[str, tuple[Levels, Levels | None]]:
        return ({} if self.scale is None else {MAIN: (self.scale, self.offset)}) | self.named_scales

    @property
    def scaling(self) -> dict[str, Call]:
        """By input, the layer that scales it inside the model."""
        return {
            name: call("layers.Rescaling", scale=scale, offset=offset)
            for name, (scale, offset) in self.scales.items()
        }

    def with_scale(self, name: str, scale: Levels, offset: Levels | None = None) -> Self:
        if name == MAIN:
            return self.model_copy(update={"scale": scale, "offset": offset})
        return self.model_copy(update={"named_scales": self.named_scales | {name: (scale, offset)}})

    def feeding(self, graphs: Iterable[Graph]) -> Self:
        """For a model that is made of these networks."""
        fed = tuple(self.signature.feeds(name for graph in graphs for name in graph.inputs))
        return self.model_copy(update={"fed": () if fed == (MAIN,) else fed})

    def with_pieces(self, options: Callable[[ColumnSpec], dict[str, Option]]) -> Self:
        """With other options for each column that a pretrained model's tokenizer reads."""
        separate = {
            name: column.with_options(options(column)) if column.kind == "pieces" else column
            for name, column in self.separate.items()
        }
        return self.model_copy(update={"separate": separate})

    @property
    def takes_images(self) -> bool:
        """Whether image files can be fed to the model: its input is pixels from 0 to 255."""
        shape = self.signature.shape
        has_pixels = self.form == "images" or self.scale == 1 / 255
        return has_pixels and len(shape) == 3 and shape[2] in (1, 3)

    @property
    def steps_ahead(self) -> tuple[int, ...]:
        """How many rows after a window's first its targets lie."""
        if self.forecast is None:
            return ()
        window, horizon = self.forecast.window, self.forecast.horizon
        steps = tuple(range(window, window + horizon))
        return steps[-1:] if self.signature.kind.has_labels else steps

    def around(self, graph: Graph, training: Training) -> Graph:
        return around(graph, self.scaling, self.target_scales, training)

    def space(self, spec: Spec) -> Space:
        from nasdsl.space import Space  # Workers do without the compiler.

        return Space(spec, self.signature, self.around)

    def with_signature(self, **changes: object) -> Self:
        return self.model_copy(update={"signature": self.signature.model_copy(update=changes)})

    def with_thresholds(self, thresholds: Sequence[float]) -> Self:
        return self.model_copy(update={"thresholds": tuple(thresholds)})

    @property
    def every_label(self) -> tuple[Label, ...]:
        return self.labels + tuple(label for part in self.parts for label in part.labels)

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.targets)

    @property
    def answer_names(self) -> tuple[str, ...]:
        """The heading of the predicted class, or of each predicted value."""
        count = 1 if self.signature.kind.has_labels else self.signature.outputs
        if self.forecast is not None:
            ahead = [step - self.forecast.window + 1 for step in self.steps_ahead]
            return tuple(f"{name}+{step}" for step in ahead for name in self.target_names)
        if len(self.targets) == count:
            return self.target_names
        return ("prediction",) if count == 1 else tuple(f"prediction_{n}" for n in range(count))


def side_by_side(preprocessors: Sequence[Preprocessor]) -> tuple[Preprocessor, list[int]]:
    """One whose input holds the inputs of them all, and where on its last axis each one's begins.

    Each fold prepares a table in its own way. Other data is scaled inside the model.
    """
    if not preprocessors[0].signature.shape:
        return preprocessors[0], [0] * len(preprocessors)
    first, starts, width = preprocessors[0], list[int](), 0
    columns, arrangement = list[ColumnSpec](), list[int]()
    for number, each in enumerate(preprocessors):
        earlier = [other.columns for other in preprocessors[:number]]
        if each.columns in earlier:
            starts.append(starts[earlier.index(each.columns)])
        else:
            starts.append(width)
            columns += each.columns
            before = sum(place >= 0 for place in arrangement)
            arrangement += [place + before if place >= 0 else -1 for place in each.arrangement]
            width += each.signature.shape[-1]
    joined = first.model_copy(update={"columns": tuple(columns), "arrangement": tuple(arrangement)})
    return joined.with_signature(shape=(*first.signature.shape[:-1], width)), starts


def with_one_shape(preprocessors: Sequence[Preprocessor]) -> list[Preprocessor]:
    """Rows for `encode`, padded alike, so that one trace of a network serves all the folds."""
    rows = [row for each in preprocessors if (row := each.signature.row)]
    if not rows:
        return list(preprocessors)
    kinds = [
        (places[: row.ranks], places[row.ranks :][: row.ids], places[row.ranks + row.ids :])
        for row, places in zip(rows, (each.arrangement for each in preprocessors), strict=True)
    ]
    widths = [max(map(len, kind)) for kind in zip(*kinds, strict=True)]
    row = TableRow(ranks=widths[0], ids=widths[1], categories=max(each.categories for each in rows))
    alike = []
    for each, own in zip(preprocessors, kinds, strict=True):
        places: tuple[int, ...] = ()
        for kind, width in zip(own, widths, strict=True):
            places += kind + (-1,) * (width - len(kind))
        shape = (*each.signature.shape[:-1], len(places))
        alike.append(
            each.model_copy(update={"arrangement": places}).with_signature(shape=shape, row=row)
        )
    return alike
