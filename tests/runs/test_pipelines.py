"""`PyDataset` and `tf.data`, fixed or new in every epoch."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from data.samples import load_as, reviews
from runs.searches import search
from runs.simulated import Listener, Workers
from sklearn.datasets import load_digits

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.data.sources import combine_arguments
from nasdsl.searching import driver

X, Y = load_digits(return_X_y=True)


class Noise(keras.utils.PyDataset):
    """Never the same example twice."""

    def __init__(self, spread=1.0):
        super().__init__()
        self.spread = spread

    def __len__(self):
        return 4

    def __getitem__(self, index):
        x = np.random.default_rng().normal(0, self.spread, (4, 20))
        return x, x[:, :10].sum(axis=1)


def held_out():
    x = np.random.default_rng(0).normal(size=(100, 20))
    return x, x[:, :10].sum(axis=1)


def shuffled(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays).shuffle(2000).batch(50)


def test_a_shuffled_pipeline_is_the_same_data_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr("nasdsl.data.reading.IN_MEMORY_BYTES", 1000)
    data = combine_arguments(shuffled(X[:1500], Y[:1500]), shuffled(X[1500:], Y[1500:]))
    first, second = (load_as(data, scratch=tmp_path) for _ in range(2))
    split = first.splits[0]
    assert first.fingerprint == second.fingerprint and isinstance(split.x, np.memmap)
    assert (len(split.train), len(split.validation), split.later_passes) == (1500, 297, None)
    found = {(row.tobytes(), label) for row, label in zip(split.x, split.y, strict=True)}
    assert found == {(row.tobytes(), label) for row, label in zip(np.float32(X), Y, strict=True)}


def test_predict_takes_a_pipeline_in_its_own_order():
    x, y = held_out()
    pipeline = tf.data.Dataset.from_tensor_slices((x, y)).batch(32)
    run = nasdsl.search(nasdsl.parse("model { dense 4 }; train epochs=1"), pipeline, verbose=False)
    assert run.predict(pipeline).equals(run.predict(x))


def test_texts_dictionaries_and_weights_come_through(tmp_path):
    texts = reviews()
    dataset = load_as(shuffled(texts["review"], texts["mood"]), "", "embedding 4", scratch=tmp_path)
    assert dataset.preprocessors[0].labels == ("bad", "good") and dataset.splits[0].signature.vocab
    spec = nasdsl.parse("model { dense 4 from=[a, b] }")
    data = shuffled({"a": X[:, :9], "b": X[:, 9:]}, Y, Y + 1.0)
    [split] = load_dataset(spec.data, data, folds=None, seed=0, scratch=tmp_path).splits
    assert split.named["b"].shape == (1797, 55) and (split.weights == split.y + 1).all()


@pytest.mark.usefixtures("warm")
def test_a_random_pipeline_gives_new_examples_in_each_epoch_and_resumes():
    text = "model { dense 16|32|64 activation=none }; train lr=1e-2 epochs=40 batch=4"
    options = {"validation_data": held_out(), "strategy": "hyperband"}
    run = search(text, Noise(), trials=2, **options)
    once = search(f"data passes=1; {text}", Noise(), trials=1, **options)
    assert run.best.score < once.best.score / 2
    more = search(text, Noise(), trials=3, **options)
    assert more.path == run.path and len(more.trials) == 3
    assert more.export(data=Noise(), validation_data=held_out(), refit=True)["refit"].epochs
    with pytest.raises(nasdsl.UsageError, match="What differs: the data"):
        search(text, Noise(2.0), out=run.path, **options)


def test_a_changed_augmentation_is_other_data(tmp_path):
    def fingerprint(spread):
        noisy = shuffled(np.float32(X), Y).map(
            lambda x, y: (x + tf.random.normal(tf.shape(x), 0, spread), y)
        )
        return load_as(
            combine_arguments(noisy, (X[:99] + 9, Y[:99])), "passes=2", scratch=tmp_path
        ).fingerprint

    assert fingerprint(0.1) == fingerprint(0.1) != fingerprint(0.2)
    whole = (
        load_as(combine_arguments(Noise(n), held_out()), "passes=1", scratch=tmp_path)
        for n in (1, 2)
    )
    assert len({dataset.fingerprint for dataset in whole}) == 2


def test_a_random_pipeline_may_not_hold_the_validation_examples(tmp_path):
    images = np.float32(X).reshape(-1, 8, 8, 1)
    flipped = shuffled(images, Y).map(lambda x, y: (tf.image.random_flip_left_right(x), y))
    with pytest.raises(nasdsl.DataError, match="validation examples come from the pipeline too"):
        load_as(combine_arguments(flipped, (images[:50], Y[:50])), "passes=2", scratch=tmp_path)
    with pytest.raises(nasdsl.DataError, match="must give numbers in arrays"):
        load_as(combine_arguments(Noise(), held_out()), "passes=2", "encode", scratch=tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Noise, "would be trained on in another form. Pass `validation_data=`"),
        (lambda: shuffled(X, Y).repeat(), "never ends"),
        (lambda: shuffled(X, Y).unbatch(), "not batches"),
        (lambda: shuffled(X, Y).take(0), "no examples"),
        (lambda: shuffled(X), "has no y"),
        (lambda: shuffled(X, Y).concatenate(shuffled(X[:, :9], Y)), "pad them to one shape"),
    ],
)
def test_a_pipeline_that_cannot_serve_says_why(make, message, tmp_path):
    with pytest.raises(nasdsl.DataError, match=message):
        load_as(make(), scratch=tmp_path)


def test_an_endless_generator_is_refused_unless_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("nasdsl.data.from_pipelines.MAX_GENERATOR_BATCHES", 30)
    signature = tf.TensorSpec((None, 64), tf.float64), tf.TensorSpec((None,), tf.int64)
    batches = list(zip(np.array_split(X, 40), np.array_split(Y, 40), strict=True))
    endless = tf.data.Dataset.from_generator(
        lambda: itertools.cycle(batches), output_signature=signature
    )
    with pytest.raises(nasdsl.DataError, match=r"not ended after 31 batches.*take\(STEPS\)"):
        load_as(endless.prefetch(1), scratch=tmp_path)
    assert len(load_as(endless.take(40), scratch=tmp_path).splits[0].y) == len(Y)
    with pytest.raises(nasdsl.DataError, match="never ends"):
        load_as(shuffled(X, Y).repeat().filter(lambda x, y: True), scratch=tmp_path)


@pytest.mark.parametrize("count", [190, 700])
def test_a_pipeline_that_drops_its_remainder_gives_all_its_examples(count, tmp_path):
    examples = tf.data.Dataset.from_tensor_slices((X[:count], Y[:count]))
    expected = load_as(examples.batch(64), scratch=tmp_path).fingerprint
    dropping = examples.shuffle(count, seed=0).batch(64, drop_remainder=True)
    assert load_as(dropping, scratch=tmp_path).fingerprint == expected


class Augmented(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y, self.order = x, y, np.random.default_rng().permutation(len(y))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[index::4]
        return self.x[rows] + np.random.default_rng().normal(size=(len(rows), 64)), self.y[rows]


def augment_tensors(x, y):
    return shuffled(np.float32(x), y).map(lambda x, y: (x + tf.random.normal(tf.shape(x)), y))


def augment_in_python(x, y):
    def add_noise(x, y):
        noisy = tf.numpy_function(lambda x: x + np.random.default_rng().random(), [x], x.dtype)
        return noisy, y

    return shuffled(x, y).map(add_noise)


@pytest.mark.parametrize("create", [Augmented, augment_tensors, augment_in_python])
def test_a_random_pipeline_resumes_only_on_data_that_is_known_to_be_the_same(create, simulated):
    def search_path(labels):
        data = combine_arguments(create(X[:200], labels), (X[200:300], Y[200:300]))
        spec = nasdsl.parse("model { dense 4 }; train epochs=1; search trials=1")
        return driver.search(driver.Request(spec, data, executor=Workers()), Listener()).run.path

    first = search_path(Y[:200])
    assert (search_path(Y[:200].copy()) == first) == (create is not augment_in_python)
    assert search_path(Y[:200][::-1]) != first
