"""A preprocessor -> the calls that make its portable objects, for nasdsl to run or to print.

No NumPy here until they are run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, final

from nasdsl.data.preprocessor import ColumnSpec, FileLayout, Preprocessor, Relation, TargetPart
from nasdsl.ir.data import MAIN, DataSettings
from nasdsl.ir.graph import Call, call
from nasdsl.ir.metrics import LOSSES, METRICS, PENALISED
from nasdsl.ir.own import OBJECTS, Own
from nasdsl.ir.tasks import Asked
from nasdsl.ir.training import Training

if TYPE_CHECKING:
    from nasdsl.data.portable.examples import Data


@final
class Portable(str):
    """A definition in `nasdsl.data.portable`, as `module.name`."""

    __slots__ = ()


NUMPY, IDX, DIGITS, KERAS_SET = ALL_READERS = tuple(
    Portable(f"arrays.read_{name}") for name in ("numpy", "idx", "digits", "keras_set")
)
LINKS: dict[Relation, Portable] = {
    "windows": Portable("overlaps.link_overlapping_windows"),
    "images": Portable("near_duplicates.link_similar_images"),
    "rows": Portable("near_duplicates.link_similar_rows"),
}


def assembled(value: object) -> Any:
    match value:
        case Own():
            return OBJECTS[value]
        case Portable():
            module, name = value.split(".")
            return getattr(import_module(f"nasdsl.data.portable.{module}"), name)
        case Call(target, args, kwargs):
            options = {key: assembled(option) for key, option in kwargs}
            return assembled(target)(*map(assembled, args), **options)
        case (Call() | Portable(), *_):
            return [assembled(item) for item in value]
        case dict():
            return {key: assembled(item) for key, item in value.items()}
    return value


def data_of(preprocessor: Preprocessor) -> Data:
    data: Data = assembled(
        data_call(preprocessor, ALL_READERS, preprocessor.labels, preprocessor.layout.decimal_marks)
    )
    return data


def data_call(
    preprocessor: Preprocessor, readers: tuple[Portable, ...], labels: object, decimal_marks: object
) -> Call:
    """`labels` and `decimal_marks` are the preprocessor's, or source code that names them."""
    common: dict[str, object] = {
        "shape": preprocessor.signature.shape,
        "target": _target_call(preprocessor, labels),
    }
    common["fed"] = preprocessor.fed or None
    common["link"] = next(filter(None, map(LINKS.get, preprocessor.relations)), None)
    if preprocessor.form == "table":
        return call(
            Portable(f"table_data.{'ForecastData' if preprocessor.forecast else 'TableData'}"),
            **common,
            layout=layout_call(preprocessor.layout, decimal_marks),
            targets=tuple(map(column_call, preprocessor.targets)),
            weight=preprocessor.weight and column_call(preprocessor.weight),
            keys=preprocessor.keys or None,
            group=preprocessor.group or None,
            allows_missing_keys=bool({"entity", "drift"} & {*preprocessor.relations}) or None,
            time=tuple(map(column_call, preprocessor.time)) or None,
            steps=preprocessor.steps_ahead or None,
            longest_step=preprocessor.forecast and preprocessor.forecast.longest_step,
            columns=tuple(map(column_call, preprocessor.columns)),
            idle=tuple(map(column_call, preprocessor.idle)) or None,
            arrangement=preprocessor.arrangement or None,
            separate={k: column_call(v) for k, v in preprocessor.separate.items()} or None,
        )
    common |= {"readers": readers, "has_groups": "groups" in preprocessor.relations or None}
    if named := preprocessor.signature.named:
        shapes = {each.name: each.shape for each in named}
        vocabs = {each.name: each.vocab for each in named if each.vocab}
        if preprocessor.signature.shape:
            shapes[MAIN] = preprocessor.signature.shape
            vocabs |= {MAIN: vocab} if (vocab := preprocessor.signature.vocab) else {}
        return call(Portable("arrays.NamedArrays"), **common, shapes=shapes, vocabs=vocabs)
    if preprocessor.takes_images or preprocessor.resize:
        name = "images.ImageFolderData" if preprocessor.form == "images" else "images.PixelData"
        if masks := preprocessor.masks:
            name = "masks.MaskedImageData"
            common |= {"masks": masks.folder, "values": masks.values}
        resize = preprocessor.resize or preprocessor.form == "images" or None
        common["reduces_jpeg"] = preprocessor.reduces_jpeg or None
        return call(Portable(name), **common, resize=resize, shades=preprocessor.shades or None)
    vocab = preprocessor.signature.vocab
    return call(
        Portable("arrays.TokenData" if vocab else "arrays.ArrayData"), **common, vocab=vocab
    )


def layout_call(layout: FileLayout, decimal_marks: object) -> Call:
    options = layout.model_dump(exclude_defaults=True) | {"decimal_marks": decimal_marks}
    return call(Portable("tables.Layout"), **options)


def column_call(column: ColumnSpec) -> Call:
    return call(Portable(f"columns.{column.kind.capitalize()}"), column.name, **column.options)


def _target_call(preprocessor: Preprocessor, labels: object) -> Call:
    if preprocessor.reconstructs:
        return call(Portable("targets.Reconstruction"))
    if preprocessor.parts:
        return call(Portable("targets.Mixed"), tuple(map(_part_call, preprocessor.parts)))
    one, axes = _one_answer_call(preprocessor, labels), preprocessor.signature.answer_axes
    ignore_label = preprocessor.signature.ignore_label
    return call(Portable("targets.Maps"), one, axes, ignore_label=ignore_label) if axes else one


def _part_call(part: TargetPart) -> Call:
    if not part.labels:
        return call(Portable("targets.Quantities"), (part.name,), origin=part.origin or None)
    name = "TwoClasses" if len(part.labels) == 2 else "Classes"
    return call(Portable(f"targets.{name}"), part.name, part.labels)


def _one_answer_call(preprocessor: Preprocessor, labels: object) -> Call:
    thresholds = preprocessor.thresholds or None
    match preprocessor.signature.task:
        case "regression":
            origin = preprocessor.target_origin or None
            return call(Portable("targets.Quantities"), preprocessor.answer_names, origin=origin)
        case "multilabel":
            name = "Flags" if preprocessor.targets[1:] else "Tags"
            return call(Portable(f"targets.{name}"), labels, thresholds=thresholds)
        case task:
            name = "TwoClasses" if task == "binary" else "Classes"
            return call(
                Portable(f"targets.{name}"),
                preprocessor.answer_names[0],
                labels,
                thresholds=thresholds,
            )


def formula(metric: str, training: Training, task: Asked) -> object:
    """What `measure` is given for it. `val_loss` leaves out smoothing and class weights."""
    metric = "val_loss" if metric == PENALISED else metric
    name = metric.removeprefix("val_")
    if name == "loss" and isinstance(task, str):
        name = training.loss_for(task)
    is_loss = metric == "val_loss"
    if own := (LOSSES[name].own if name in LOSSES and is_loss else METRICS[metric].own):
        return own
    return call(Portable("metrics.pinball"), training.quantile) if name == "quantile" else name


def splitter_call(
    settings: DataSettings, preprocessor: Preprocessor, folds: int | None, seed: int
) -> Call:
    has_inferred_time = settings.split is None and bool(preprocessor.time)
    return call(
        Portable("splits.CrossValidation" if folds else "splits.Splitter"),
        count=folds,
        seed=seed,
        validation=None if isinstance(settings.validation, str) else settings.validation,
        test=None if isinstance(settings.test, str) else settings.test,
        limit=settings.limit,
        ordered=settings.is_ordered or has_inferred_time or None,
        copies_together=False if settings.copies == "independent" else None,
    )


def held_out_paths(settings: DataSettings) -> dict[str, str]:
    paths = {"val": settings.validation, "test": settings.test}
    return {part: path for part, path in paths.items() if isinstance(path, str)}
