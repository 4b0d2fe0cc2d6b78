import keras
import numpy as np
import pytest
from sklearn import metrics

from nasdsl.data.assembly import assembled, formula
from nasdsl.data.portable.metrics import best_thresholds, measure, pinball
from nasdsl.emit.builder import instantiate
from nasdsl.emit.recipe import loss_call, wants_one_hot
from nasdsl.ir.metrics import LOSSES, METRICS, on_test_data
from nasdsl.ir.training import Training

SEEDS = pytest.mark.parametrize("seed", range(5))


@SEEDS
def test_multiclass_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, votes = rng.integers(4, size=60), rng.integers(1, 5, size=(60, 4))
    predicted = votes / votes.sum(axis=1, keepdims=True)
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted.argmax(1)),
        "f1": metrics.f1_score(truth, predicted.argmax(1), average="macro"),
        "auc": metrics.roc_auc_score(truth, predicted, multi_class="ovr"),
        "precision": metrics.precision_score(truth, predicted.argmax(1), average="macro"),
        "recall": metrics.recall_score(truth, predicted.argmax(1), average="macro"),
        "iou": metrics.jaccard_score(truth, predicted.argmax(1), average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted.argmax(1)),
    }
    for name, value in expected.items():
        assert measure(name, "multiclass", truth, predicted) == pytest.approx(value)


@SEEDS
@pytest.mark.parametrize(("task", "labels"), [("binary", 1), ("multilabel", 3)])
def test_label_scores_are_scikit_learns(seed, task, labels):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.integers(2, size=(60, labels)), rng.random((60, labels)).round(1)
    average = "binary" if task == "binary" else "macro"
    expected = {
        "accuracy": metrics.accuracy_score(truth.ravel(), predicted.ravel() > 0.5),
        "f1": metrics.f1_score(truth, predicted > 0.5, average=average),
        "auc": metrics.roc_auc_score(truth, predicted),
        "precision": metrics.precision_score(truth, predicted > 0.5, average=average),
        "recall": metrics.recall_score(truth, predicted > 0.5, average=average),
        "iou": metrics.jaccard_score(truth, predicted > 0.5, average=average),
    }
    if task == "binary":
        expected["balanced_accuracy"] = metrics.balanced_accuracy_score(truth, predicted > 0.5)
    for name, value in expected.items():
        assert measure(name, task, truth, predicted) == pytest.approx(value)


@SEEDS
def test_regression_scores_are_scikit_learns(seed):
    truth, predicted = np.random.default_rng(seed).normal(size=(2, 60, 3))
    truth[:, 0] = 1
    expected = {
        "mae": metrics.mean_absolute_error(truth, predicted),
        "rmse": metrics.mean_squared_error(truth, predicted) ** 0.5,
        "r2": metrics.r2_score(truth, predicted),
        "mape": 100 * metrics.mean_absolute_percentage_error(truth, predicted),
    }
    for name, value in expected.items():
        assert measure(name, "regression", truth, predicted) == pytest.approx(value)


def test_a_class_without_validation_examples_is_left_out():
    truth, predicted = np.array([0, 1]), np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]])
    assert measure("auc", "multiclass", truth, predicted) == 1
    assert measure("f1", "multiclass", truth, predicted) == 1


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name, each in METRICS.items() for task in each.tasks if each.in_keras(task)],
)
def test_a_metrics_record_agrees_with_its_formula(name, task):
    record, rng = METRICS[name], np.random.default_rng(0)
    width = 1 if task == "binary" else 3
    truth = rng.integers(2, size=(200, width)).astype("float32")
    if task == "multiclass":
        truth = np.eye(width, dtype="float32")[rng.integers(width, size=200)]
    labels = truth.argmax(axis=1) if task == "multiclass" else truth
    good, bad = (truth * share + rng.random(truth.shape) * (1 - share) for share in (0.3, 0))
    scores = [measure(name.removeprefix("val_"), task, labels, each) for each in (good, bad)]
    assert (scores[0] > scores[1]) == record.maximize

    model = keras.Sequential([keras.Input((width,)), keras.layers.Identity()])
    model.compile(loss=lambda *_: 0.0, metrics=[instantiate(record.in_keras(task))])
    targets = truth if record.needs_one_hot else labels
    logged = model.evaluate(good, targets, return_dict=True, verbose=0)
    assert logged[name.removeprefix("val_")] == pytest.approx(
        scores[0], rel=1e-5, abs=1e-2 if name == "val_pr_auc" else 2e-3
    )


def examples(task, seed):
    rng, width = np.random.default_rng(seed), 1 if task == "binary" else 3
    predicted = rng.uniform(0.05, 0.95, (80, width)).round(1).astype("float32").clip(0.05, 0.95)
    if task == "multiclass":
        return rng.integers(3, size=80), predicted / predicted.sum(axis=1, keepdims=True)
    truth = rng.random(predicted.shape) < predicted / 2
    return np.float32(truth * (3 if task == "regression" else 1)), predicted


@pytest.mark.parametrize(
    ("name", "task"), [(n, task) for n, each in LOSSES.items() for task in each.tasks]
)
def test_a_loss_is_that_of_keras(name, task):
    (truth, predicted), training = examples(task, 0), Training(loss=name)
    targets = np.eye(3)[truth] if wants_one_hot(training, task) else truth
    expected = float(instantiate(loss_call(training, task))(targets, predicted))
    ours = measure(assembled(formula("val_loss", training, task)), task, truth, predicted)
    assert ours == pytest.approx(expected, rel=1e-4)


@SEEDS
@pytest.mark.parametrize(
    ("name", "task"),
    [
        (name.removeprefix("val_"), task)
        for name, each in (METRICS | LOSSES).items()
        for task in each.tasks
        if not name.endswith("loss")
    ],
)
def test_a_weight_counts_like_so_many_copies(name, task, seed):
    truth, predicted = examples(task, seed)
    weights = np.random.default_rng(seed).integers(4, size=len(truth))
    name = pinball(0.9) if name == "quantile" else name
    repeated = measure(name, task, truth.repeat(weights, 0), predicted.repeat(weights, 0))
    assert measure(name, task, truth, predicted, weights) == pytest.approx(repeated)


@SEEDS
def test_average_precision_and_the_best_threshold_are_scikit_learns(seed):
    truth, predicted = examples("binary", seed)
    assert measure("pr_auc", "binary", truth, predicted) == pytest.approx(
        metrics.average_precision_score(truth, predicted)
    )
    best = max(metrics.f1_score(truth, predicted >= level) for level in np.unique(predicted))
    thresholds = best_thresholds("binary", truth, predicted)
    assert measure("f1", "binary", truth, predicted, thresholds=thresholds) == pytest.approx(best)


def test_only_a_metrics_prefix_changes_on_test_data():
    assert on_test_data("val_interval_score") == "test_interval_score"
