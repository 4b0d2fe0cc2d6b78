"""A worker's errands with pretrained models."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import keras
import numpy as np

from nasdsl.data.portable.backbones import (
    blocks_of,
    kernels_in,
    picture_core,
    pool_features,
    text_core,
)
from nasdsl.data.split import Array
from nasdsl.data.text_model_config import read_text_model_config
from nasdsl.emit.builder import instantiate
from nasdsl.emit.keras_defaults import keras_defaults
from nasdsl.ir.graph import Call
from nasdsl.ir.pretrained import BackboneRequest, Block
from nasdsl.training.backends import get_backend_module
from nasdsl.training.padding import round_up_to_power_of_two
from nasdsl.training.precision import allow_tf32
from nasdsl.training.predictor import ACCELERATOR_BATCH_FACTOR

PIXELS_AT_ONCE, TOKENS_AT_ONCE = 100_000, 512
"""So that a layer's values stay in the processor's cache."""
MIN_PADDED_TOKENS = 16


@keras_defaults()
def describe(request: BackboneRequest, shape: tuple[int, ...]) -> list[Block]:
    """The FLOPs are those of the kernels."""
    place, is_text = request.place, len(shape) == 1
    core = text_core(place) if is_text else picture_core(place, shape, request.size)[0]

    def shape_of(tensor: Any) -> tuple[int, ...]:
        return tuple(size or shape[0] for size in tensor.shape[1:])

    blocks = []
    for calls in blocks_of(core):
        weights = {id(w): w for call in calls for w in getattr(call.operation, "weights", ())}
        flops = sum(
            2 * math.prod(kernel.shape) * math.prod(shape_of(call.outputs[0])[:-1])
            for call in calls
            for kernel in kernels_in([call])
            if kernel.name.endswith("kernel")
        )
        params = sum(math.prod(weight.shape) for weight in weights.values())
        blocks.append(Block(shape_of(calls[-1].outputs[0]), params, flops))
    mask = keras.Input((None,), dtype="int32") if is_text else None
    modes = read_text_model_config(place).pooling if is_text else ()
    vector = pool_features(core.outputs[0], mask, modes)
    return [*blocks[:-1], blocks[-1]._replace(shape=shape_of(vector))]


@keras_defaults()
def encode(model: Call, x: Array) -> Array:
    allow_tf32(False)  # The export computes these again, and must agree.
    max_values = PIXELS_AT_ONCE if x.ndim > 2 else TOKENS_AT_ONCE
    if get_backend_module().has_accelerator():
        max_values *= ACCELERATOR_BATCH_FACTOR
    is_ragged = _load_model(model).input.shape[1] is None
    if is_ragged and keras.backend.backend() == "jax":  # It compiles once for each text length.
        length = max(MIN_PADDED_TOKENS, round_up_to_power_of_two(x.shape[1]))
        position_count = read_text_model_config(str(model.args[0])).position_count
        length = min(length, position_count or length)
        x = np.pad(x, ((0, 0), (0, length - x.shape[1])), constant_values=-1)
    batch_size = max(1, max_values // math.prod(x.shape[1:3]))
    batches = [x[start : start + batch_size] for start in range(0, len(x), batch_size)]
    return np.concatenate(
        list(map(_get_predict_function(model, x.dtype.str), batches)), dtype=np.float32
    )


_load_model = lru_cache(maxsize=1)(instantiate)


@lru_cache(maxsize=1)
def _get_predict_function(call: Call, dtype: str) -> Callable[[Array], Array]:
    model = _load_model(call)
    sample = np.zeros([size or 1 for size in model.input.shape], dtype)
    return get_backend_module().create_predict_function(model, sample)
