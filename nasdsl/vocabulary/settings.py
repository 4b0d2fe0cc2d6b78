"""The words of the top level, and their options."""

import codecs
import re
from dataclasses import dataclass
from typing import get_args

from nasdsl.diagnostics import closest
from nasdsl.ir.data import NO_IGNORE_LABEL
from nasdsl.ir.deploy import FilePrecision, Runtime
from nasdsl.ir.expressions import Value
from nasdsl.ir.metrics import LOSSES, METRICS, metrics_for
from nasdsl.ir.tasks import Task
from nasdsl.ir.training import COSTS, Optimizer, Precision, Schedule
from nasdsl.vocabulary.kinds import (
    POSITIVE,
    RATE,
    Duration,
    Either,
    Flag,
    Kind,
    Real,
    Several,
    Text,
    Whole,
    Words,
    WrongValue,
)
from nasdsl.vocabulary.options import REQUIRED, Option, Word


class Label(Text):
    """A class, a cell or a column's name may also be a number, `true` or `false`."""

    def convert(self, value: Value) -> str:
        return super().convert(str(value) if type(value) in (bool, int, float) else value)


class Encoding(Text):
    def convert(self, value: Value) -> str:
        try:
            "".encode(super().convert(value))
        except LookupError, ValueError:
            raise WrongValue("such as cp1251, latin1 or shift_jis") from None
        return codecs.lookup(str(value)).name


@dataclass(frozen=True)
class MaskValue(Kind):
    @property
    def words(self) -> tuple[str, ...]:
        return (NO_IGNORE_LABEL,)

    def describe(self) -> str:
        return f'an integer, a colour such as "#e0e0c0", or {NO_IGNORE_LABEL}'

    def convert(self, value: Value) -> int | str:
        if type(value) is int:
            return value
        if isinstance(value, str) and re.fullmatch(f"{NO_IGNORE_LABEL}|#[0-9a-fA-F]{{6}}", value):
            return value.lower()
        raise WrongValue


class LossName(Words):
    """The user's own may be added at any time."""

    @property
    def words(self) -> tuple[str, ...]:
        return (*self.choices, *LOSSES)


@dataclass(frozen=True)
class MetricName(Words):
    task: Task | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return (*METRICS, *self.choices)

    def hint(self, word: str) -> str:
        """Every name is near any other that begins with `val_`, so that part is left out."""
        suited = (*metrics_for(self.task), *self.choices) if self.task else self.words
        by_stem = {name.removeprefix("val_"): name for name in suited}
        stem = word.lower().removeprefix("val_")
        if near := closest(METRIC_SPELLINGS.get(stem, stem), by_stem):
            return f"did you mean `{by_stem[near]}`?"
        if self.task:
            return f"this {self.task} task has {', '.join(suited)}"
        classes, numbers = map(", ".join, (metrics_for("binary"), metrics_for("regression")))
        return f"for classes there are {classes}; for numbers, {numbers}"


DEFAULT_PATIENCE = 5
COLUMN = Label("a column's name")
PORTION = Either(Whole(0), Either(RATE, Text("a path")))
METRIC_SPELLINGS = {"acc": "accuracy", "mse": "rmse", "size": "params", "sensitivity": "recall"}
WITH_BETAS = ("auto", "adam", "adamw", "adamax", "nadam", "lion", "muon")

DATA = Word(
    "data",
    "The data, and how it is read and split.",
    (
        Option("source", Text("a built-in set, or a path in quotes"), None, "Where it is."),
        Option("target", Several(COLUMN), (), "What to predict; `input` for an autoencoder."),
        Option(
            "transform",
            Words(("auto", "log", "none", "raw")),
            None,
            "The scale on which a regression learns. `auto` tries `log` on a skewed target. "
            "All but `raw` standardise it.",
        ),
        Option("weight", COLUMN, None, "How much each row counts, in the loss and the metrics."),
        Option("ignore", Several(COLUMN), (), "Columns to leave out."),
        Option("known", Several(COLUMN), (), "Columns known before the target is, so no leak."),
        Option("header", Flag(), None, "`false` names the columns 1, 2, ..."),
        Option("encoding", Encoding("an encoding"), None, "If not UTF-8, UTF-16 or Windows-1252."),
        Option("sheet", Label("a sheet's name"), None, "Of a workbook."),
        Option("gaps", Several(Label("a cell's text")), (), "The cells that stand for no value."),
        Option("decimal", Words(("point", "comma")), None, "The mark, where 1,234 is in doubt."),
        Option("dates", Words(("dmy", "mdy")), None, "The order, where 01/02/2024 is in doubt."),
        Option("task", Words(get_args(Task)), None, "By default, the targets decide."),
        Option("positive", Label("a label"), None, "Of two classes, the one that F1 is about."),
        Option(
            "validation", PORTION, None, "A count, a share or a path. 0.1; more for small data."
        ),
        Option("test", PORTION, None, "Held back for the final model: a count, a share or a path."),
        Option("limit", Whole(), None, "Train on at most this many examples."),
        Option("size", Several(Whole()), None, "The height and width to resize images to."),
        Option(
            "split",
            Words(("random", "ordered")),
            None,
            "`ordered` validates on later rows, and `random` infers no order.",
        ),
        Option(
            "group",
            Several(COLUMN),
            (),
            "Rows with the same values in these columns stay on one side of a split. "
            "`directory` groups images by subdirectory, and `none` infers no groups.",
        ),
        Option(
            "copies",
            Words(("together", "independent")),
            None,
            "`independent` lets a split separate duplicates and near-duplicates.",
        ),
        Option(
            "scale", Words(("auto", "standard", "minmax", "none")), "auto", "How inputs are scaled."
        ),
        Option("categorical", Several(COLUMN), (), "Columns to treat as categories."),
        Option("text", Several(COLUMN), (), "Columns of free text, which `from=` can name."),
        Option("image", Several(COLUMN), (), "Columns of paths to images, likewise."),
        Option("masks", Text("a path"), None, "A folder with the classes of each image's pixels."),
        Option(
            "ignore_label",
            MaskValue(),
            None,
            "The mask value that is neither learned nor scored. By default it is 255 if the other "
            "values are small class indices.",
        ),
        Option("passes", Whole(), None, "How many epochs of a random pipeline are recorded."),
        Option("vocab", Whole(2), None, "The number of token ids."),
        Option("length", Whole(), None, "The number of tokens kept of each text."),
        Option("time", Several(COLUMN), (), "The column or columns that order the rows."),
        Option("window", Whole(), None, "How many rows a forecast looks back."),
        Option("horizon", Whole(), None, "How many rows ahead a forecast goes."),
        Option("future", Several(COLUMN), (), "Columns that are known for the rows ahead."),
        Option("shape", Several(Whole()), None, "The shape of one example, such as 28x28x1."),
        Option("classes", Whole(2), None, "With `shape`: the number of classes."),
        Option("outputs", Whole(), None, "With `shape`: the number of values to predict."),
    ),
)

LOSS = Option(
    "loss",
    LossName(
        ("auto",),
        {
            **{f"{kind}_crossentropy": "crossentropy" for kind in ("binary", "categorical")},
            "sparse_categorical_crossentropy": "crossentropy",
            "mean_squared_error": "mse",
            "mean_absolute_error": "mae",
        },
    ),
    "auto",
    "`auto` is cross-entropy for classes and `mse` for numbers.",
)
TRAIN = Word(
    "train",
    "How each candidate is trained. Any option can be a range.",
    (
        Option(
            "optimizer",
            Words(("auto", *get_args(Optimizer))),
            "auto",
            "`auto` is `muon` where convolutions repay it, and else `adam`.",
        ),
        Option("lr", POSITIVE, None, "The learning rate; by default, the optimizer's.", inert=True),
        Option(
            "momentum",
            RATE,
            None,
            "For `sgd` and `rmsprop`.",
            inert=True,
            when=lambda train: train["optimizer"] in ("sgd", "rmsprop"),
        ),
        Option(
            "nesterov",
            Flag(),
            False,
            "For `sgd`.",
            inert=True,
            when=lambda train: train["optimizer"] == "sgd",
        ),
        *(
            Option(
                f"beta{number}",
                RATE,
                None,
                "For `lion`, and `adam` and its kin.",
                inert=True,
                when=lambda train: train["optimizer"] in WITH_BETAS,
            )
            for number in (1, 2)
        ),
        Option(
            "epsilon",
            POSITIVE,
            None,
            "For all but `sgd`, `lion` and `ftrl`.",
            inert=True,
            when=lambda train: train["optimizer"] not in ("sgd", "lion", "ftrl"),
        ),
        Option("clipnorm", POSITIVE, None, "The largest norm of a weight's gradient.", inert=True),
        Option("clipvalue", POSITIVE, None, "The largest value in a gradient.", inert=True),
        Option("weight_decay", Real(), None, "Decoupled weight decay.", inert=True),
        Option("schedule", Words(get_args(Schedule)), "flat_cosine", "Of the learning rate."),
        Option(
            "decay",
            Real(0.0, 1.0, excluding=0.0),
            None,
            "The factor of `plateau` (0.1) and of `exponential` (0.01).",
            inert=True,
            when=lambda train: train["schedule"] in ("plateau", "exponential"),
        ),
        Option(
            "decay_steps",
            Whole(),
            None,
            "The batches over which `exponential` falls by `decay`; by default, all.",
            inert=True,
            when=lambda train: train["schedule"] == "exponential",
        ),
        Option(
            "decay_patience",
            Whole(),
            2,
            "The epochs with no gain after which `plateau` lowers the rate.",
            inert=True,
            when=lambda train: train["schedule"] == "plateau",
        ),
        Option(
            "min_lr",
            Real(),
            0.0,
            "The lowest rate under `plateau`.",
            inert=True,
            when=lambda train: train["schedule"] == "plateau",
        ),
        Option(
            "average", Flag(), True, "Score and keep a running average of the weights.", inert=True
        ),
        Option("batch", Whole(), 32, "The batch size.", inert=True),
        Option("shuffle", Flag(), True, "Put the examples in a new order each epoch.", inert=True),
        Option("epochs", Whole(1, 100_000), 30, "The longest that a training runs.", inert=True),
        Option("steps", Whole(), None, "The most batches that it runs, in all.", inert=True),
        Option(
            "patience",
            Whole(0),
            None,
            f"Stop after this many epochs with no gain; {DEFAULT_PATIENCE} unless `epochs` is set.",
            inert=True,
        ),
        Option(
            "patience_from",
            Whole(0),
            0,
            "The first epochs, which `patience` does not look at.",
            inert=True,
            when=lambda train: train["patience"] is not None,
        ),
        Option(
            "min_delta",
            Real(),
            0.0,
            "The least change that counts as a gain.",
            inert=True,
            when=lambda train: train["patience"] is not None,
        ),
        Option(
            "monitor",
            MetricName(()),
            None,
            "The metric that `patience` and `plateau` watch: else the objective, and `val_loss`.",
            when=lambda train: train["patience"] is not None or train["schedule"] == "plateau",
        ),
        LOSS,
        Option(
            "quantile",
            Real(0.0, 1.0, excluding=0.0),
            0.5,
            "For `loss=quantile`: the share of the targets that should lie below the answer.",
            inert=True,
            when=lambda train: train["loss"] in ("auto", "quantile"),  # `output` may name it.
        ),
        Option("label_smoothing", RATE, 0.0, "Softens the class labels.", inert=True),
        Option(
            "class_weight",
            Either(Words(("none", "balanced")), Several(POSITIVE)),
            "none",
            "`balanced`, or one weight for each class, in the order that the search lists them.",
        ),
        Option(
            "calibrate",
            Flag(),
            True,
            "Keep probabilities true, shrink a model that beats no constant, and set thresholds.",
            inert=True,
        ),
        Option(
            "precision",
            Words(get_args(Precision)),
            "auto",
            "`auto` uses bfloat16 where it pays.",
            inert=True,
        ),
    ),
)

SEARCH = Word(
    "search",
    "The strategy and its budget. The first budget reached ends the search.",
    (
        Option("strategy", Text("a strategy's name"), "auto", "How candidates are picked."),
        Option("trials", Whole(), None, "The most candidates to try. 30 if there is no budget."),
        Option("time", Duration(), None, "The longest that the search runs."),
        Option("repeats", Whole(1, 100), 1, "Train each candidate this often, from other seeds."),
        Option("folds", Whole(2, 100), None, "Cross-validate each candidate."),
        Option("seed", Whole(0, 2**32 - 1), 0, "Fixes split, proposals, weights and shuffling."),
        Option("keep", Whole(), 3, "How many of the best models stay on disk."),
        Option("ensemble", Whole(1, 100), 1, "Export the best average of up to so many networks."),
    ),
)

DEPLOY = Word(
    "deploy",
    "Where the model is to run. Each candidate must suit it, and the winner is converted for it.",
    (
        Option(
            "runtime",
            Words(
                get_args(Runtime),
                {"tflite": "litert", "tflm": "tflite_micro", "micro": "tflite_micro"},
            ),
            "litert",
            "`litert` for a phone, `tflite_micro` for a microcontroller, or `onnx`.",
        ),
        Option(
            "precision",
            Words(get_args(FilePrecision), {"fp16": "float16", "fp32": "float32"}),
            None,
            "Of the file: by default `int8` for a microcontroller, and else `float32`.",
        ),
    ),
)

_METRIC = Option("metric", MetricName(COSTS), REQUIRED, "The measure.")
MAXIMIZE = Word("maximize", "An objective. Several give a Pareto front.", (_METRIC,))
MINIMIZE = Word("minimize", MAXIMIZE.doc, (_METRIC,))
MODEL = Word("model", "The network, without its output layer.")
SETTINGS = {word.name: word for word in (DATA, MODEL, TRAIN, SEARCH, DEPLOY, MAXIMIZE, MINIMIZE)}
