"""What simple models score on a search's own splits, for the network to be compared with."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from nasdsl.data.dataset import Dataset
from nasdsl.data.evaluation import Evaluation, Thresholds, get_constant, uses_absolute_error
from nasdsl.data.portable.splits import balanced_order, strata
from nasdsl.data.split import Array, Rows, Split
from nasdsl.ir.data import MAIN, Signature
from nasdsl.ir.training import Objective, Training
from nasdsl.results.scores import mean_metrics
from nasdsl.store.records import Setup, Yardstick

CONSTANT = "a constant"
MOST_VALUES = 6_000_000
"""Of the training inputs, over all folds. Larger data is sampled, so that this takes seconds."""
WORDS_A_TEXT = 20
"""About as many values as a text has, once it is sparse."""
MOST_COEFFICIENTS = 2_000_000
TREE_OUTPUTS = 10
TREE_WORK = 6_000
"""Inputs times outputs times folds. Beyond either of these, there are no trees."""
WIDEST_ROW = 100
"""Wider arrays are taken for flattened pictures or signals."""

Model = Callable[[Split, Rows], Array]
"""Learns from these rows, and predicts the split's validation rows."""


@dataclass(frozen=True)
class Baseline:
    record: Yardstick
    rows: Rows
    """The validation rows of all folds and the test rows, in ascending order."""
    predictions: Array
    """For `rows`. On the test rows, the mean over the folds."""
    thresholds: Thresholds

    def get_predictions(self, rows: Rows) -> Array:
        return self.predictions[self.rows.searchsorted(rows)]


def fit_baselines(dataset: Dataset, setup: Setup, training: Training) -> dict[str, Baseline]:
    """`training` is the winner's, whose loss and thresholds they are judged by."""
    baselines, splits = {}, list(map(_as_one_row, dataset.splits))
    validation, test = np.concatenate([split.validation for split in splits]), splits[0].test
    for name, model, values in _models(dataset, splits[0].signature, training, setup):
        # The best F1 would have a constant give every row the rare label.
        has_thresholds = training.calibrate and (
            name != CONSTANT or setup.metric.metric == "val_f1"
        )
        scored_as = training.model_copy(
            update={"class_weight": "none", "calibrate": has_thresholds}
        )
        start, scores, sampled, on_validation, on_test = time.perf_counter(), [], None, [], []
        for split in splits:
            rows = _sample(split, values * len(dataset.splits)) if values else split.train
            sampled = len(rows) if len(rows) < len(split.train) else sampled
            with warnings.catch_warnings(), threadpool_limits(1):
                warnings.filterwarnings("ignore", module="sklearn")  # On convergence.
                predicted = model(
                    replace(split, validation=np.append(split.validation, test)), rows
                )
            evaluation = Evaluation.of(split, scored_as, setup.metric, setup.reported)
            scores.append(evaluation.validate(predicted[: len(split.validation)]))
            on_validation.append(split.sample_pixels(predicted[: len(split.validation)]))
            on_test.append(split.sample_pixels(predicted[len(split.validation) :]))
        record = Yardstick(
            metrics=mean_metrics(scores), seconds=time.perf_counter() - start, rows=sampled
        )
        sample = replace(splits[0], y=splits[0].sample_pixels(splits[0].y))
        thresholds = replace(evaluation, split=sample).thresholds(
            validation, np.vstack(on_validation)
        )
        rows = np.append(validation, test)
        predictions = np.vstack([*on_validation, np.mean(on_test, axis=0)])[rows.argsort()]
        baselines[name] = Baseline(record, np.sort(rows), predictions, thresholds)
    return baselines


def _as_one_row(split: Split) -> Split:
    """Of several inputs, those that are vectors. Pictures and texts count by their features."""
    signature = split.signature
    if not (signature.named or signature.backbones):
        return split
    whole = [each for each in signature.backbones if len(each.blocks) in each.stops]
    features = {each.reads: each.features(len(each.blocks)) for each in reversed(whole)}
    names = [each.name for each in signature.named if len(each.shape) == 1 and not each.vocab]
    has_row = len(signature.shape) == 1 and not signature.vocab
    arrays = list(map(split.array, [*[MAIN] * has_row, *names, *features.values()]))
    x = np.hstack(arrays) if arrays[1:] else (arrays or [np.empty((len(split.y), 0))])[0]
    flat = signature.model_copy(update={"shape": x.shape[1:], "vocab": None})
    return replace(split, x=x, signature=flat)


def _models(
    dataset: Dataset, signature: Signature, training: Training, setup: Setup
) -> Iterator[tuple[str, Model, int]]:
    """Each with its name, and the values that it works through for one example."""
    preprocessor, is_absolute = (
        dataset.preprocessors[0],
        uses_absolute_error(training, setup.metric),
    )
    width, outputs = math.prod(signature.shape), signature.outputs
    is_map = signature.answer_axes or preprocessor.reconstructs
    yield (
        CONSTANT,
        partial(_constant, training, setup.metric),
        dataset.splits[0].y[0].size * bool(is_map),
    )
    if is_map or signature.heads or not width:
        return
    if preprocessor.forecast and not signature.kind.has_labels:
        yield "the seasonal naive", partial(_seasonal_naive, dataset.past_targets), 0
    kinds = [each.kind for each in (*preprocessor.columns, *preprocessor.separate.values())]
    is_text = bool(signature.vocab) or kinds == ["text"]
    is_rows = len(signature.shape) == 1 and (preprocessor.form == "table" or width <= WIDEST_ROW)
    if (signature.vocab or width) * outputs > MOST_COEFFICIENTS:
        return
    if not (is_text or is_rows or signature.row or signature.backbones):
        yield "a linear model", _least_squares, width + outputs
        return
    from nasdsl.searching import sklearn_yardsticks as models

    fits = outputs if signature.task == "multilabel" else 1
    if is_text:
        yield "TF-IDF", models.tf_idf, WORDS_A_TEXT * fits + outputs
        return
    yield "a linear model", models.linear, width * fits + outputs
    is_rows = is_rows and not signature.backbones
    if is_rows and outputs <= TREE_OUTPUTS and width * outputs * len(dataset.splits) <= TREE_WORK:
        yield "boosted trees", partial(models.trees, is_absolute), width


def _sample(split: Split, values: int) -> Rows:
    order = balanced_order(strata(split.y[split.train]), 0)
    rows: Rows = np.sort(split.train[order[: max(100, MOST_VALUES // values)]])
    return rows


def _constant(training: Training, objective: Objective, split: Split, rows: Rows) -> Array:
    signature, value = split.signature, get_constant(split, rows, training, objective)
    shape = (len(split.validation), *signature.answer_axes, signature.outputs)
    return np.broadcast_to(value, shape)


def _seasonal_naive(past: Array, split: Split, rows: Rows) -> Array:
    """Repeats the window's last season, of the length that does best on the training rows."""
    window, ahead = split.window or 1, np.arange(split.signature.outputs // past.shape[1])
    past = np.where(np.isnan(past), np.nanmean(past[rows], axis=0), past)

    def repeated(starts: Rows, season: int) -> Array:
        places = starts[:, None] + window - season + ahead % season
        return np.reshape(past[places], (len(starts), -1))

    some = rows[:: len(rows) * window * len(ahead) // (10 * MOST_VALUES) + 1]
    seasons = range(1, window + 1)
    return repeated(
        split.validation,
        min(seasons, key=lambda s: np.abs(repeated(some, s) - split.y[some]).mean()),
    )


def _least_squares(split: Split, rows: Rows) -> Array:
    """Ridge regression in closed form; for a classifier, on flags for the classes."""
    signature, weights = split.signature, split.weights_of(rows)
    x, y = split.inputs(rows).reshape(len(rows), -1).astype(np.float32), split.y[rows]
    y = y[:, None] == np.arange(signature.outputs) if y.ndim == 1 else y
    centre, mean = x.mean(axis=0), np.average(y, 0, weights)
    spread = x.std(axis=0) + (0.1 * x.std() or 1)  # A pixel that hardly varies must not count much.
    x, y = (x - centre) / spread, y - mean
    if weights is not None:
        x, y = (each * np.sqrt(weights / weights.mean())[:, None] for each in (x, y))
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    gram += np.eye(len(gram)) * (0.1 * np.trace(gram) / len(gram) + 1e-6)
    slopes = x.T @ np.linalg.solve(gram, y) if is_wide else np.linalg.solve(gram, x.T @ y)
    blocks = (
        split.inputs(each).reshape(len(each), -1) for each in split.in_blocks(split.validation)
    )
    predicted = np.vstack([(block - centre) / spread @ slopes + mean for block in blocks])
    if signature.kind.has_labels:
        predicted = predicted.clip(0.01, None if signature.task == "multiclass" else 0.99)
    return (
        predicted / predicted.sum(axis=1)[:, None] if signature.task == "multiclass" else predicted
    )
