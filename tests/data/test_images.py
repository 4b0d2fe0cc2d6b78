import numpy as np
import pytest
from data.samples import load, write_images
from PIL import Image

import nasdsl
from nasdsl.data import reading
from nasdsl.data.prediction import predict, prepare
from nasdsl.errors import DataError
from nasdsl.scaffold.starter import starter_spec


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "images")


def test_mixed_sizes_and_modes_become_one_shape(folder):
    (folder / "dark" / "notes.txt").write_text("not an image")
    (folder / "dark" / "._0.jpg").write_text("left by macOS")
    dataset = load(folder)
    split = dataset.splits[0]
    assert (split.x.shape, split.x.dtype) == ((12, 12, 13, 3), np.uint8)
    assert dataset.preprocessors[0].labels == ("dark", "light")
    np.testing.assert_allclose(split.x.mean(axis=(1, 2, 3)), 32 + 190 * split.y[:, 0], atol=12)
    assert "notes.txt" in dataset.left_out[0]


def test_images_are_upright_unclipped_and_on_white(folder, tmp_path):
    sideways, exif = Image.fromarray(np.array([[0, 200]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    sideways.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.full((2, 1), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (1, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    files = [tmp_path / f"{name}.png" for name in ("turned", "deep", "clear")]
    assert prepare(load(folder, shape=(2, 1, 1)).preprocessors[0], files).reshape(
        3, 2
    ).tolist() == [
        [0, 200],
        [100, 100],
        [255, 255],
    ]


@pytest.mark.parametrize("kept", [0, 300])
def test_a_damaged_image_is_named(folder, kept):
    file = folder / "light" / "noise.png"
    Image.effect_noise((40, 40), 64).save(file)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"light.noise\.png"):
        load(folder)


def test_a_large_folder_is_mapped_from_a_file(folder, tmp_path, monkeypatch):
    expected = load(folder, size=(8, 8)).splits[0].x
    monkeypatch.setattr(reading, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr("nasdsl.data.portable.examples.BLOCK_VALUES", 1000)
    splits = load(folder, size=(8, 8), folds=3, scratch=tmp_path / "scratch").splits
    assert isinstance(splits[0].x, np.memmap)
    assert splits[0].x is splits[2].x
    np.testing.assert_array_equal(splits[0].x, expected)


def write_noise(root, *folders, dtype=np.uint8, top=255, suffix="png"):
    """Four different images in each folder."""
    random = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(4):
            values = (random.random((6, 6)) * top).astype(dtype)
            Image.fromarray(values).save(root / folder / f"{number}.{suffix}")
    return root


@pytest.mark.parametrize(
    "folders",
    [
        "train/bus train/train Test/bus Test/train",
        "training_set/bus training_set/train test_set/bus test_set/train",
        "a_train/a_train/bus a_train/a_train/train a_test/a_test/bus a_test/a_test/train",
        "all/train/bus all/train/train all/test/bus all/test/train",
        "bus train holdout/bus holdout/train",
    ],
)
def test_folders_of_sets_are_not_classes(folders, tmp_path):
    dataset = load(write_noise(tmp_path, *folders.split()))
    assert dataset.preprocessors[0].labels == ("bus", "train")
    assert (dataset.splits[0].test.tolist(), dataset.left_out) == (list(range(8, 16)), [])


def test_sets_may_lie_inside_the_classes(tmp_path):
    dataset = load(write_noise(tmp_path, "a/train", "a/test", "b/train", "b/test"))
    assert (dataset.preprocessors[0].labels, len(dataset.splits[0].test)) == (("a", "b"), 8)


def test_a_held_out_folder_inside_the_data_is_not_trained_on(tmp_path):
    root = write_noise(tmp_path, "a", "b", "later/a", "later/b")
    dataset = load(root, test=str(root / "later"))
    assert (dataset.preprocessors[0].labels, len(dataset.splits[0].test)) == (("a", "b"), 8)
    with pytest.raises(DataError, match="is the training folder"):
        load(root, test=str(root))


@pytest.mark.parametrize("unlabelled", ["test", "test/unknown", "holdout"])
def test_a_test_folder_without_classes_is_left_out_and_named(unlabelled, tmp_path):
    dataset = load(write_noise(tmp_path, "sound", "cracked", unlabelled))
    assert (dataset.preprocessors[0].labels, len(dataset.splits[0].y)) == (("cracked", "sound"), 8)
    assert "4 files" in dataset.left_out[0] and f"{unlabelled}/0.png" in dataset.left_out[0]


@pytest.mark.parametrize(
    "names",
    [("control", "test"), ("valid", "invalid", "blood_test"), ("1.1", "1.10"), ("EU", "NA")],
)
def test_class_folders_keep_their_names(names, tmp_path):
    assert set(load(write_noise(tmp_path, *names)).preprocessors[0].labels) == set(names)


@pytest.mark.parametrize(
    ("dtype", "top", "suffix"), [(np.uint16, 1023, "png"), (np.float32, 0.2, "tif")]
)
def test_deep_images_get_the_contrast_of_the_training_images(dtype, top, suffix, tmp_path):
    dataset = load(write_noise(tmp_path / "deep", "a", "b", dtype=dtype, top=top, suffix=suffix))
    x = dataset.splits[0].x
    assert (x.min(), x.max()) == (0, 255) and len(np.unique(x)) > 100
    Image.fromarray(np.full((6, 6), top / 2, dtype)).save(tmp_path / f"grey.{suffix}")
    assert prepare(dataset.preprocessors[0], tmp_path / f"grey.{suffix}").mean() == pytest.approx(
        128, abs=3
    )


def test_the_default_size_is_that_of_upright_images(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 8
    for number in range(8):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        image = Image.new("L", (20, 10), 30 * number)
        image.save(tmp_path / "ab"[number % 2] / f"{number}.jpg", exif=exif)
    assert load(tmp_path).splits[0].signature.shape == (20, 10, 1)
    assert "size=20x10" in starter_spec(str(tmp_path), None, tmp_path)


def test_every_image_is_answered_and_other_files_are_named(folder):
    preprocessor = load(folder).preprocessors[0]
    (folder / "dark" / "0.jpg").rename(folder / "dark" / "0.jfif")
    (folder / "dark" / "9.heic").touch()
    with pytest.warns(nasdsl.DataWarning, match=r"1 file, as not an image \('9.heic'\)"):
        answers = predict(preprocessor, folder / "dark", lambda x: x[:, 0, 0, :1] / 255)
    assert answers["file"][0].endswith("0.jfif") and len(answers) == 6


def test_a_moved_folder_keeps_its_fingerprint(folder):
    assert load(folder).fingerprint == load(folder.rename(folder.with_name("moved"))).fingerprint


def test_each_file_gets_an_answer(folder):
    preprocessor = load(folder).preprocessors[0]
    answers = predict(preprocessor, folder, lambda x: x.mean(axis=(1, 2, 3))[:, None] / 255)
    assert answers["prediction"].tolist() == ["dark"] * 6 + ["light"] * 6
    assert answers["file"][0] == str(folder / "dark" / "0.jpg")


def test_a_folder_without_classes_says_what_is_expected(folder):
    with pytest.raises(DataError, match="make one for each class"):
        load(folder / "dark")


def test_a_list_of_paths_is_answered_in_its_order(folder):
    files = [folder / "light" / "1.png", str(folder / "dark" / "1.png")]
    answers = predict(load(folder).preprocessors[0], files, lambda x: x[:, 0, 0, :1] / 255)
    assert answers["prediction"].tolist() == ["light", "dark"]


def test_size_takes_no_channels():
    with pytest.raises(nasdsl.SpecError, match="shape=28x28x1"):
        nasdsl.parse('data "photos" size=28x28x3\nmodel { flatten }')
