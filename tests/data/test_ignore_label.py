"""`ignore_label`: its inference, the encoded targets, and the scores."""

import numpy as np
import pytest
from data.samples import discs, houses, load, load_as
from PIL import Image

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.data.evaluation import class_weights, get_constant
from nasdsl.data.portable.metrics import best_thresholds, measure
from nasdsl.data.scoring import Scorer
from nasdsl.errors import DataError
from nasdsl.ir.data import DataSettings
from nasdsl.ir.training import Objective, Training

IMAGES = discs(24, 8)[0]
METRICS = "crossentropy focal dice accuracy balanced_accuracy f1 precision recall iou auc pr_auc"


def create_masks(values, dtype=np.int32):
    return np.random.default_rng(0).choice(values, IMAGES.shape).astype(dtype)


def save_masks(directory, masks):
    for name, arrays in (("images", IMAGES), ("masks", masks)):
        (directory / name).mkdir()
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(directory / name / f"{index:02}.png")
    return directory / "images", f'masks="{directory / "masks"}"'


@pytest.mark.parametrize(
    ("values", "options", "expected_labels"),
    [
        ([0, 1, 2, 255], "", {0, 1, 2}),
        ([0, 1, 255], "", {0, 1}),
        ([0, 15, 255], "", {0, 15}),
        ([*range(40), 255], "", {*range(40)}),
        ([0, 1, 2, 255], "classes=3", {0, 1, 2}),
        ([0, 255], "", {0, 255}),
        ([0, 128, 255], "", {0, 128, 255}),
        ([0, 85, 170, 255], "", {0, 85, 170, 255}),
        ([0, 1, 2, 255], "ignore_label=none", {0, 1, 2, 255}),
        ([0, 1, 2, 255], "classes=4", {0, 1, 2, 255}),
        ([0, 128, 255], "ignore_label=128", {0, 255}),
        ([0, 1, 2, 3], "ignore_label=0", {1, 2, 3}),
        ([-100, 0, 1, 2], "ignore_label=-100", {0, 1, 2}),
        ([0, 1, 2], "ignore_label=255", {0, 1, 2}),
    ],
)
def test_ignored_pixels_have_no_class(values, options, expected_labels):
    masks = create_masks(values)
    dataset = load_as((IMAGES, masks), options)
    labels, y = dataset.preprocessors[0].labels, dataset.splits[0].y.reshape(masks.shape)
    assert set(labels) == expected_labels
    is_labelled = np.isin(masks, labels)
    assert (y[~is_labelled] == -1).all()
    assert (np.array(labels)[y[is_labelled].astype(int)] == masks[is_labelled]).all()
    is_inferred = "ignore_label" not in options and not is_labelled.all()
    assert any("`ignore_label=none`" in note for note in dataset.notes) == is_inferred


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model { conv 4 padding=same }; train class_weight=[1, 2, 3]", None),
        ("model { conv 4 padding=same }; train class_weight=[1, 2]", 255),
        ("model { conv 4 padding=same; output units=3 }", None),
        ("model { conv 4 padding=same; output units=1 }", 255),
    ],
)
def test_spec_that_counts_255_keeps_it_as_a_class(text, expected):
    data = IMAGES, create_masks([0, 1, 255])
    dataset = load_dataset(nasdsl.parse(text).data, data, folds=None, seed=0, scratch=None)
    assert dataset.splits[0].signature.ignore_label == expected


def test_grey_image_targets_remain_a_regression():
    signature = load((IMAGES, create_masks(range(256), np.uint8))).splits[0].signature
    assert (signature.task, signature.ignore_label) == ("regression", None)


def test_mask_directory_infers_255(tmp_path):
    masks = create_masks([0, 1, 2, 255], np.uint8)
    dataset = load_as(*save_masks(tmp_path, masks))
    np.testing.assert_array_equal(dataset.splits[0].y, masks.astype(np.int8))
    assert any("`ignore_label=none`" in note for note in dataset.notes)


def test_mask_directory_ignores_a_colour(tmp_path):
    indices = create_masks([0, 1, -1])
    colours = np.uint8([[0, 0, 0], [128, 0, 0], [224, 224, 192]])
    source, options = save_masks(tmp_path, colours[indices])
    dataset = load_as(source, f'{options} ignore_label="#E0E0C0"')
    assert dataset.preprocessors[0].labels == ("#000000", "#800000")
    np.testing.assert_array_equal(dataset.splits[0].y[..., 0], indices)


def test_stored_preprocessor_without_the_field_keeps_255_as_a_class():
    data = IMAGES, create_masks([0, 1, 2, 255])
    original = load(data, ignore_label="none")
    fields = original.preprocessors[0].model_dump(exclude={"signature": {"ignore_label"}})
    stored = [type(original.preprocessors[0]).model_validate(fields)]
    options = {"folds": None, "seed": 0, "scratch": None, "fingerprint": original.fingerprint}
    replayed = load_dataset(DataSettings(), data, stored=stored, **options)
    assert replayed.preprocessors[0].labels == (0, 1, 2, 255)
    assert replayed.splits[0].y.dtype == np.uint8


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (houses(), "target=kind"),
        ((IMAGES, np.arange(24) % 3), ""),
        ((IMAGES, IMAGES / 7), ""),
        ((IMAGES, np.eye(3)[create_masks([0, 1, 2])]), ""),
    ],
    ids=["table", "image classes", "regression maps", "one-hot masks"],
)
def test_ignore_label_requires_masks(data, options):
    with pytest.raises(DataError, match="`ignore_label=255` requires masks"):
        load_as(data, f"{options} ignore_label=255")


def test_ignore_label_rejects_other_words():
    with pytest.raises(nasdsl.SpecError, match="an integer, a colour"):
        load_as(None, "ignore_label=void")


def test_validation_masks_need_a_labelled_pixel(tmp_path):
    np.savez(tmp_path / "val.npz", x=IMAGES + 1, y=np.full(IMAGES.shape, 255))
    with pytest.raises(DataError, match="every pixel of the validation masks"):
        load((IMAGES, create_masks([0, 1, 2])), validation=str(tmp_path / "val.npz"))


@pytest.mark.parametrize("class_count", [2, 3])
def test_scores_are_those_of_the_labelled_pixels(class_count):
    masks = create_masks([0, *range(class_count), 255])
    split = load((IMAGES, masks)).splits[0]
    task, is_labelled = split.signature.task, masks != 255
    predictions = np.random.default_rng(1).dirichlet(np.ones(class_count), masks.shape)
    predictions = predictions[..., -split.signature.outputs :]
    labelled = split.y[is_labelled], predictions[is_labelled]

    thresholds = best_thresholds(task, split.y, predictions)
    assert thresholds == best_thresholds(task, *labelled)
    for metric in [*METRICS.split(), lambda y_true, y_pred: (y_true * y_pred).sum(axis=-1)]:
        expected = measure(metric, task, *labelled, thresholds=thresholds)
        actual = measure(metric, task, split.y, predictions, thresholds=thresholds)
        assert actual == pytest.approx(expected)

    training, objective = Training(class_weight="balanced"), Objective.of("val_iou")
    low, high = Scorer(split, np.arange(len(masks)), training, objective).get_interval(predictions)
    assert low < measure("iou", task, *labelled) < high

    counts = np.bincount(masks[split.train].ravel())[:class_count]
    frequencies = counts / counts.sum()
    constant = get_constant(split, split.train, training, objective)
    assert constant == pytest.approx(frequencies[-split.signature.outputs :])
    assert class_weights(split, training) == pytest.approx(1 / (class_count * frequencies))


def test_subset_without_labelled_pixels_has_a_finite_score():
    truth, predictions = np.full((2, 4, 4), -1), np.full((2, 4, 4, 3), 1 / 3)
    assert measure("crossentropy", "multiclass", truth, predictions) == 0
    assert best_thresholds("multiclass", truth, predictions) == ()
