"""Layers that train quicker than Keras's own on TensorFlow, and have the same weights."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, final

import keras
import numpy as np
import tensorflow as tf


@final
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """One kernel each way. Keras's twenty passes over the values take as long as a convolution."""

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        usual = self.axis == -1 and self.center and self.scale and not self.renorm
        if not (training and self.trainable and usual and mask is None and inputs.shape.rank > 2):
            return super().call(inputs, training=training, mask=mask)
        values = tf.cast(inputs, self.compute_dtype)
        if inputs.shape.rank != 4:
            values = tf.reshape(values, (-1, 1, math.prod(inputs.shape[1:-1]), inputs.shape[-1]))
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            values, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        # The kernel gives the sample's variance, where Keras keeps the population's.
        count = tf.cast(tf.size(inputs, tf.int64) // inputs.shape[-1], tf.float32)
        variance *= (count - 1) / count
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving.value * self.momentum + value * (1.0 - self.momentum))
        return outputs if inputs.shape.rank == 4 else tf.reshape(outputs, tf.shape(inputs))


@final
class PooledDropout(keras.layers.Dropout):
    """Dropout whose rate may be a variable.

    Drawing a number for each unit at each step takes a fifth of a dense network's time, so in
    bfloat16 a mask is a random slice of one long mask. In float32 the masks are those of `fit`.
    """

    POOL_OFFSETS = 2**17

    def __init__(self, *arguments: Any, batch: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._batch, self.built = batch, False
        self._is_pooled = self.compute_dtype == "bfloat16" and not self.noise_shape

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self._is_pooled:
            size = self.POOL_OFFSETS + self._batch * math.prod(input_shape[1:])
            self._pool = tf.Variable(tf.zeros(size, tf.bfloat16), trainable=False)

    def update_pool(self) -> None:
        """Apply the current rate. The seed only selects offsets, so the pool ignores it."""
        if self._is_pooled:
            [size], rate = self._pool.shape, np.float32(keras.ops.convert_to_numpy(self.rate))
            samples = np.random.default_rng(size).random(size, "float32")
            self._pool.assign(tf.cast((samples >= rate) / (1 - rate), tf.bfloat16))

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return inputs
        shape = tf.shape(inputs)
        if self._is_pooled:
            offset = keras.random.randint((1,), 0, self.POOL_OFFSETS, seed=self.seed_generator)
            return inputs * tf.reshape(tf.slice(self._pool, offset, [tf.size(inputs)]), shape)
        if self.noise_shape:
            shape = [size or shape[axis] for axis, size in enumerate(self.noise_shape)]
        seed = tf.cast(self.seed_generator.next(), tf.int32)
        rate = tf.cast(tf.convert_to_tensor(self.rate), inputs.dtype)
        is_kept = tf.random.stateless_uniform(shape, seed, dtype=inputs.dtype) >= rate
        return inputs * (tf.cast(is_kept, inputs.dtype) * (1 / (1 - rate)))


@final
class MatrixTranslation(keras.layers.RandomTranslation):
    """A shift as two matrix products. A general warp takes longer than a small network does."""

    def transform_images(self, images: Any, transformation: Any, training: bool = True) -> Any:
        if not (training and (self.fill_mode, self.interpolation) == ("reflect", "bilinear")):
            return super().transform_images(images, transformation, training)
        _, height, width, channels = images.shape
        across, down = tf.unstack(transformation["translations"], axis=1)
        rows = _shifting(down, height) @ tf.reshape(images, (-1, height, width * channels))
        columns = tf.transpose(tf.reshape(rows, (-1, height, width, channels)), (0, 2, 1, 3))
        moved = _shifting(across, width) @ tf.reshape(columns, (-1, width, height * channels))
        return tf.transpose(tf.reshape(moved, (-1, width, height, channels)), (0, 2, 1, 3))


def _shifting(offsets: Any, size: int) -> Any:
    """For each offset, a matrix that interpolates linearly, and reflects at the edges."""
    places = tf.range(size, dtype=tf.float32)
    source = places - offsets[:, None]
    source = tf.where(source < 0, -source - 1, source)
    source = tf.clip_by_value(tf.where(source >= size, 2 * size - source - 1, source), 0, size - 1)
    return tf.nn.relu(1 - tf.abs(source[:, :, None] - places))


@final
class PieceLookup(keras.layers.Layer):
    """A piecewise-linear embedding is a line within each bin, so that one row of a table gives it.

    Multiplying all the pieces out takes several times as long as the rest of a small network.
    """

    def __init__(self, bins: int, units: int, kernel_initializer: str) -> None:
        super().__init__()
        self._bins, self._units = bins, units
        self._initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.kernel = self.add_weight((input_shape[-1], self._bins, self._units), self._initializer)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape, self._units)

    def call(self, ranks: Any) -> Any:
        slopes, bins = self.kernel.value, self._bins
        centred = np.tri(bins, k=-1) - (1 - (np.arange(bins) + 0.5) / bins)
        starts = tf.constant(centred, tf.float32) @ slopes
        places = ranks * bins
        within = tf.minimum(tf.floor(places), bins - 1)
        rows = tf.cast(within, tf.int32) + np.arange(slopes.shape[0], dtype=np.int32) * bins
        start, slope = (
            _rows(tf.reshape(each, (-1, self._units)), rows) for each in (starts, slopes)
        )
        return start + (places - within)[..., None] * slope


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _rows(table: Any, rows: Any) -> Any:
    """With a dense gradient, which for a small table is the quicker."""

    def gradient(upstream: Any) -> Any:
        return tf.math.unsorted_segment_sum(upstream, rows, table.shape[0]), None

    return tf.gather(table, rows), gradient


def convolve_group_by_group(model: keras.Model) -> None:
    """Keras gives grouped convolutions to XLA: 50 times slower on a CPU, and closed to ONNX."""
    for layer in model.layers:
        if getattr(layer, "groups", 1) > 1:
            layer.convolution_op = partial(_by_group, layer.convolution_op, layer.groups)


def _by_group(convolve: Callable[[Any, Any], Any], groups: int, inputs: Any, kernel: Any) -> Any:
    pieces = map(
        convolve,
        tf.split(inputs, groups, -1),
        tf.split(tf.convert_to_tensor(kernel), groups, -1),
        strict=True,
    )
    return tf.concat(list(pieces), -1)
