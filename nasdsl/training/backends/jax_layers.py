"""Replacements for Keras objects inside a compiled JAX program. They have the same variables."""

import math
from functools import partial
from typing import Any, final

import jax
import jax.numpy as jnp
import keras

from nasdsl.training.backends.variables import ElasticNet, bind_variables, get_dropout_substitutes


@final
class PaddedDropout(keras.layers.Dropout):
    """Dropout whose rate may be a variable, and whose masks are those of the unpadded layer.

    `width` is the number of units without padding.
    """

    def __init__(self, *arguments: Any, width: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.width = width

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return inputs
        shape = inputs.shape
        if self.noise_shape:
            shape = tuple(size or shape[axis] for axis, size in enumerate(self.noise_shape))
        # A JAX random number depends only on the key and on its index in the flattened array.
        samples = jax.random.uniform(self.seed_generator.next(), (math.prod(shape),))
        if self.width is not None:
            width = jnp.asarray(self.width.value, jnp.int32)
            starts = width * jnp.arange(math.prod(shape[:-1]))
            samples = jax.vmap(lambda start: jax.lax.dynamic_slice(samples, [start], shape[-1:]))(
                starts
            )
        keep_probability = 1 - keras.ops.convert_to_tensor(self.rate)
        scaled = (inputs / keep_probability).astype(inputs.dtype)
        return jnp.where(samples.reshape(shape) < keep_probability, scaled, 0)


@final
class MaskedBatchNormalization(keras.layers.BatchNormalization):
    """Takes its statistics from the first `row_count` rows, as the last batch is padded."""

    def __init__(self, *arguments: Any, row_count: keras.Variable, **options: Any) -> None:
        super().__init__(*arguments, **options)
        bind_variables(self, _row_count=row_count)

    def _moments(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        is_valid = jnp.arange(len(inputs)) < self._row_count.value
        is_valid = is_valid.reshape(-1, *(1,) * (inputs.ndim - 1))
        if mask is not None:
            is_valid &= mask[..., None]
        average = partial(jnp.mean, axis=self._reduction_axes, where=is_valid)
        mean = average(inputs)
        # One pass over the inputs, as in Keras. Rounding can make the difference negative.
        return mean, jnp.maximum(average(jnp.square(inputs)) - jnp.square(mean), 0)


@final
class BranchlessCosineDecay(keras.optimizers.schedules.CosineDecay):
    """`vmap` turns its conditional, which on a GPU synchronises with the host, into a select."""

    def __call__(self, step: Any) -> Any:
        return jax.vmap(super().__call__)(keras.ops.convert_to_tensor(step)[None])[0]


def _compute_absolute(x: Any) -> Any:
    """JAX gives `abs` a gradient of 1 at zero, which would move padded weights."""
    x = keras.ops.convert_to_tensor(x)
    return x * jax.lax.stop_gradient(jnp.sign(x))


def get_training_substitutes(row_count: keras.Variable) -> dict[str, Any]:
    return get_dropout_substitutes(PaddedDropout) | {
        "layers.BatchNormalization": partial(MaskedBatchNormalization, row_count=row_count),
        "regularizers.L1": lambda l1=0.01: ElasticNet(l1, None, _compute_absolute),
        "regularizers.L1L2": partial(ElasticNet, absolute=_compute_absolute),
        "optimizers.schedules.CosineDecay": BranchlessCosineDecay,
    }
