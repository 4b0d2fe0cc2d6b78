"""Where the kept models go wrong on the validation data, noted while that data is at hand."""

import base64
import io
from collections import Counter

import numpy as np
from PIL import Image

from nasdsl.data.dataset import Dataset
from nasdsl.data.evaluation import Thresholds
from nasdsl.data.portable.metrics import as_flags, count_score, row_shares
from nasdsl.data.portable.targets import chosen_labels
from nasdsl.data.split import Array, Rows
from nasdsl.exporting.ensembles import Ensemble
from nasdsl.results.result import Result
from nasdsl.store.records import ClassFigures, Export, Mistakes, WrongAnswer

WORST, MOST_PAIRS = 12, 1000
MOST_CELLS, CELL_LENGTH, THUMBNAIL = 12, 200, 96


def mistakes_of(
    model: Result | Ensemble, dataset: Dataset, export: Export | None = None
) -> Mistakes | None:
    """Over each fold whose model was kept. None for maps, and for targets of different kinds.

    With `export`, its shrinkage and thresholds apply.
    """
    preprocessor = dataset.preprocessors[0]
    by_fold = model.predictions if isinstance(model, Ensemble) else _kept(model)
    if not by_fold or preprocessor.signature.heads or preprocessor.reconstructs:
        return None
    rows = np.concatenate([dataset.splits[fold].validation for fold in by_fold])
    predicted = np.vstack(list(by_fold.values()))
    if len(rows) != len(predicted):  # A short look is scored on fewer.
        return None
    if export and export.shrinkage:
        predicted = export.shrinkage.apply(predicted)
    if preprocessor.signature.kind.has_labels:
        thresholds = export.preprocessor.thresholds if export else model.thresholds
        return _of_labels(dataset, rows, predicted, thresholds)
    return _of_amounts(dataset, rows, predicted)


def _kept(result: Result) -> dict[int, Array]:
    """By fold. Of its repeats, the best training counts if it is among them."""
    return {
        result.run.setup.search.fold(training): found[0]
        for training in (*range(len(result.trainings)), result.best_training)
        if (found := result.validation_predictions(training))
    }


def _of_labels(dataset: Dataset, rows: Rows, predicted: Array, thresholds: Thresholds) -> Mistakes:
    split, labels = dataset.splits[0], list(map(str, dataset.preprocessors[0].labels))
    task = split.signature.task
    actual = as_flags(task, split.y[rows], predicted)
    chosen = chosen_labels(task, predicted, thresholds)
    if task == "binary":
        actual, chosen = (np.hstack([~flags, flags]) for flags in (actual, chosen))
        predicted = np.hstack([1 - predicted, predicted])
    shares = row_shares(split.weights_of(rows), len(rows))

    def figures(place: int) -> ClassFigures:
        flags = actual[:, [place]], chosen[:, [place]]
        scores = {name: count_score(name, *flags, shares) for name in ("precision", "recall", "f1")}
        return ClassFigures(label=labels[place], examples=int(flags[0].sum()), **scores)

    def named(flags: Array) -> str:
        return ", ".join(labels[place] for place in np.flatnonzero(flags)) or "none"

    # How sure it was of a label that is wrong, or against one that is right.
    certainty = np.where(actual != chosen, np.abs(actual - predicted), -1).max(axis=1)
    worst = [place for place in np.argsort(-certainty)[:WORST] if certainty[place] >= 0]
    pairs = zip(actual.argmax(axis=1).tolist(), chosen.argmax(axis=1).tolist(), strict=True)
    counts = Counter(pairs if task != "multilabel" else ())
    return Mistakes(
        examples=len(rows),
        classes=tuple(map(figures, range(len(labels)))),
        confusions=tuple((*pair, count) for pair, count in counts.most_common()),
        worst=tuple(
            _shown(dataset, rows[at], named(actual[at]), named(chosen[at])) for at in worst
        ),
    )


def _of_amounts(dataset: Dataset, rows: Rows, predicted: Array) -> Mistakes:
    """Of the first target, and for a forecast its first step, in the order of the rows."""
    preprocessor, order = dataset.preprocessors[0], np.argsort(rows)
    origin = (*preprocessor.target_origin, 0.0)[0]
    rows, answers = rows[order], predicted[order, 0].astype(float) + origin
    truths = dataset.splits[0].y[rows, 0].astype(float) + origin
    step = 1 if preprocessor.forecast else -(-len(rows) // MOST_PAIRS)
    pairs = np.column_stack([truths, answers])[::step][-MOST_PAIRS:]
    errors = np.abs(predicted[order] - dataset.splits[0].y[rows]).mean(axis=0)
    return Mistakes(
        examples=len(rows),
        ahead=errors[:: len(preprocessor.targets)].tolist() if preprocessor.forecast else (),
        pairs=tuple(map(tuple, pairs.tolist())),
        worst=tuple(
            _shown(dataset, rows[at], f"{truths[at]:,.7g}", f"{answers[at]:,.7g}")
            for at in np.argsort(-np.abs(answers - truths))[:WORST]
        ),
    )


def _shown(dataset: Dataset, row: int, truth: str, answer: str) -> WrongAnswer:
    split = dataset.splits[0]
    arrays = (x[row] for x in (split.x, *split.named.values()) if x.dtype == np.uint8)
    pictures = [x for x in arrays if x.ndim == 3 and x.shape[-1] in (1, 3)]
    cells = list(dataset.cells(row).items())[:MOST_CELLS]
    return WrongAnswer(
        truth=truth,
        answer=answer,
        cells={name: text[:CELL_LENGTH] for name, text in cells},
        picture=_thumbnail(pictures[0]) if pictures else None,
    )


def _thumbnail(pixels: Array) -> str:
    """A PNG in base 64. Pixels that only go up to 16, say, are stretched."""
    pixels = pixels * np.uint8(255 // max(1, pixels.max()))
    image, file = (
        Image.fromarray(pixels.squeeze(-1) if pixels.shape[-1] == 1 else pixels),
        io.BytesIO(),
    )
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
