import gzip
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from data.samples import load, load_as

import nasdsl
from nasdsl.data.portable.examples import BLOCK_VALUES
from nasdsl.data.prediction import predict, prepare
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.errors import DataError
from nasdsl.ir.data import BUILT_IN

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(60, 28, 28), dtype=np.uint8)
DIGITS = np.arange(60, dtype=np.uint8) % 10
FEATURES = RANDOM.normal([5, -300, 0], [1, 50, 0], size=(60, 3))


@pytest.fixture
def idx(tmp_path):
    for prefix, rows in (("train", slice(50)), ("t10k", slice(50, None))):
        for name, array in (("images-idx3", PIXELS[rows]), ("labels-idx1", DIGITS[rows])):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = gzip.compress(header + array.tobytes())
            (tmp_path / f"{prefix}-{name}-ubyte.gz").write_bytes(content)
    return tmp_path


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    dataset = load(source="digits")
    split, (x, y) = dataset.splits[0], load_digits(return_X_y=True)
    assert split.signature == BUILT_IN["digits"]
    np.testing.assert_array_equal(split.x.reshape(-1, 64), x)
    np.testing.assert_array_equal(split.y, y)
    assert dataset.preprocessors[0].scaling == Preprocessor.bare(BUILT_IN["digits"]).scaling


def test_arrays_load_without_the_slow_imports():
    code = (
        "import sys; from nasdsl.data.dataset import DataSettings, load_dataset;"
        "load_dataset(DataSettings(), 'digits', folds=None, seed=0, scratch=None);"
        "assert not {'pandas', 'sklearn', 'keras', 'PIL'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_idx_folder_stands_in_for_a_built_in_set(idx):
    dataset = load(idx, source="mnist")
    split = dataset.splits[0]
    assert split.signature == BUILT_IN["mnist"]
    assert (split.x.dtype, dict(split.scaling["input"].kwargs)) == (np.uint8, {"scale": 1 / 255})
    np.testing.assert_array_equal(split.inputs(split.test)[..., 0], PIXELS[50:])
    np.testing.assert_array_equal(prepare(dataset.preprocessors[0], idx), split.inputs(split.test))


def test_the_fingerprint_follows_the_content(idx):
    arrays = {"x_train": PIXELS[:50], "y_train": DIGITS[:50].astype(int), "x_test": PIXELS[50:]}
    np.savez_compressed(idx / "same.npz", **arrays, y_test=DIGITS[50:, None])
    np.savez(idx / "other.npz", **arrays, y_test=DIGITS[50:][::-1])
    same, other = (load(idx / name).fingerprint for name in ("same.npz", "other.npz"))
    assert load(idx).fingerprint == same != other


def test_a_cut_off_file_is_named(idx):
    file = idx / "train-images-idx3-ubyte.gz"
    file.write_bytes(gzip.compress(gzip.decompress(file.read_bytes())[:-9]))
    with pytest.raises(DataError, match=r"train-images-idx3-ubyte\.gz has 39,191 of its 39,200"):
        load(idx)


def test_objects_in_an_npz_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(DataError, match="never unpickled"):
        load(tmp_path / "objects.npz")


@pytest.mark.parametrize(
    ("y", "task", "outputs"),
    [
        (DIGITS % 2 * 2.0 - 1, "binary", 1),
        (np.array(["cat", "dog", "a", "A"] * 15), "multiclass", 4),
        (np.eye(3)[DIGITS % 3], "multiclass", 3),
        (RANDOM.random((60, 4)) < 0.5, "multilabel", 4),
        (np.arange(60) * 3, "regression", 1),
        (FEATURES[:, :2], "regression", 2),
    ],
)
def test_the_targets_decide_the_task(y, task, outputs):
    signature = load((FEATURES, y)).splits[0].signature
    assert (signature.task, signature.outputs) == (task, outputs)


@pytest.mark.parametrize(
    ("scale", "measures"), [("auto", (np.mean, np.std)), ("minmax", (np.min, np.max))]
)
def test_scaling_is_learned_from_training_rows(scale, measures):
    dataset = load((FEATURES, DIGITS), scale=scale)
    preprocessor = dataset.preprocessors[0]
    scaled = FEATURES[dataset.splits[0].train] * preprocessor.scale + preprocessor.offset
    found = [measure(scaled, axis=0) for measure in measures]
    np.testing.assert_allclose(found, [[0, 0, 0], [1, 1, 0]], atol=1e-4)


def test_a_long_prediction_counts_its_rows_and_a_short_one_says_nothing():
    preprocessor, told = load((FEATURES, DIGITS % 2)).preprocessors[0], []

    def counts_for(rows):
        told.clear()
        x = np.zeros((rows, FEATURES.shape[1]))
        predict(preprocessor, x, lambda x: x[:, :1] * 0, lambda *step: told.append(step[1:]))
        return told

    block = BLOCK_VALUES // FEATURES.shape[1]
    assert counts_for(block) == []
    assert counts_for(block + 5) == [(0, block + 5), (block, block + 5), (block + 5, block + 5)]


def test_answers_are_in_the_users_labels():
    preprocessor = load((FEATURES, DIGITS % 2 * 4 + 3)).preprocessors[0]
    answers = predict(preprocessor, FEATURES[:2], lambda x: np.array([[0.25], [0.75]]))
    assert answers.to_dict("list") == {
        "prediction": [3, 7],
        "probability_3": [0.75, 0.25],
        "probability_7": [0.25, 0.75],
    }


def test_size_resizes_arrays_for_training_and_prediction():
    dataset = load((PIXELS, DIGITS), size=(14, 7))
    assert dataset.splits[0].x.shape == (60, 14, 7, 1)
    np.testing.assert_array_equal(prepare(dataset.preprocessors[0], PIXELS), dataset.splits[0].x)


def test_token_ids_are_not_scaled():
    dataset = load((PIXELS[:, 0], DIGITS), tokens=True)
    assert (dataset.splits[0].signature.vocab, dataset.splits[0].scaling) == (256, {})
    with pytest.raises(DataError, match="token ids are whole, from 0 to 255"):
        prepare(dataset.preprocessors[0], np.full((1, 28), 256))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (None, {}, "there is no data"),
        ("nowhere.csv", {}, r"there is no .*nowhere\.csv"),
        ({"x": 1}, {}, "not dict"),
        ((FEATURES, DIGITS[1:]), {}, "each needs one row an example"),
        (([[1], [1, 2]], [0, 1]), {}, "differ in length"),
        ((np.where(FEATURES > 0, np.nan, 1), DIGITS), {}, r"x\[0\] holds NaN"),
        ((FEATURES, np.full(60, np.nan)), {}, "example 0 is not finite"),
        ((FEATURES, np.full(60, 1.5)), {}, "nothing to learn"),
        ((FEATURES, DIGITS), {"shape": (4,), "classes": 10}, r"takes \(examples, 4\)"),
        ((FEATURES, DIGITS), {"shape": (3,), "classes": 4}, "`classes=4`, but the data has 10"),
        ((FEATURES, DIGITS), {"group": "id"}, "add an array `groups`"),
        ((FEATURES, DIGITS), {"target": ("y",)}, "`target` is for a table"),
        ((FEATURES, DIGITS), {"vocab": 9}, "`vocab` is for a model that starts"),
        ((FEATURES, np.array(["a", "b", None] * 20)), {}, "target of example 2 is missing"),
        ((np.array([[1], [1, 2]] * 30, object), DIGITS), {}, "differ in length: pad them"),
    ],
)
def test_mistakes_are_named(given, options, message):
    with pytest.raises(DataError, match=message):
        load(given, **options)


def test_an_option_for_tables_is_a_mistake_with_a_built_in_set():
    with pytest.raises(nasdsl.SpecError, match="`target` is for a table, and `digits` holds"):
        nasdsl.parse("data digits target=x\nmodel { flatten }")


def test_the_arrays_of_an_npz_are_used_or_named(tmp_path):
    pairs = {"X_train": FEATURES[:40], "train_labels": DIGITS[:40], "extra": DIGITS}
    pairs |= {"x_dev": FEATURES[40:45], "y_dev": DIGITS[40:45]}
    np.savez(tmp_path / "a.npz", **pairs, test_x=FEATURES[45:], test_y=DIGITS[45:])
    dataset = load(tmp_path / "a.npz")
    split = dataset.splits[0]
    assert (len(split.train), len(split.validation), len(split.test)) == (40, 5, 15)
    assert dataset.left_out[0].endswith("the arrays 'extra'.")


def test_an_npz_that_memory_cannot_hold_is_refused(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((60, 1000)), y=DIGITS)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=400_000))
    with pytest.raises(DataError, match=r"a\.npz needs .* GB of memory"):
        load(tmp_path / "a.npz")


def test_a_grid_of_floats_under_a_convolution_must_say_what_it_is():
    grids = (PIXELS / 255, DIGITS)
    with pytest.raises(DataError, match=r"`shape=28x28x1`.*`shape=28x28`"):
        load_as(grids, model="conv 4")
    assert load_as(grids, "shape=28x28x1", "conv 4").splits[0].x.shape == (60, 28, 28, 1)
    assert load_as(grids, model="gru 4").splits[0].x.shape == (60, 28, 28)
    assert load_as((grids[0][:, :, :3], DIGITS), model="conv 4").splits[0].x.shape == (60, 28, 3)
