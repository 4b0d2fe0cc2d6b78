"""Assembles the inputs of a compiled call, from arrays on the device where they fit."""

import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from nasdsl.data.portable.inputs import as_fed
from nasdsl.data.split import Array, Rows
from nasdsl.training.batches import Batches

RESIDENT_MEMORY_FRACTION = 0.4
"""Of a worker's device memory. Inputs that do not fit are gathered on the host and streamed."""


@final
class DeviceArrays:
    """Device copies of input arrays, which all the trainers of a process share."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self._copies: dict[int, jax.Array] = {}

    def get_copy(self, array: Array, memory_bytes: int) -> jax.Array | None:
        """None if the copies would exceed their fraction of `memory_bytes`."""
        if id(array) not in self._copies:
            used_bytes = sum(copy.nbytes for copy in self._copies.values())
            if used_bytes + array.nbytes > RESIDENT_MEMORY_FRACTION * memory_bytes:
                return None
            self._copies[id(array)] = jax.device_put(np.asarray(array), self.device)
            weakref.finalize(array, self._copies.pop, id(array))
        return self._copies[id(array)]

    def gather_inputs(self, batches: Sequence[Batches], rows: Rows, memory_bytes: int) -> Any:
        """The inputs of each slot's `rows`, which has the shape `(slots, ...)`."""
        indices, inputs = batches[0].split.get_input_indices(rows), {}
        for name in batches[0].input_names:
            arrays = [slot_batches.split.array(name) for slot_batches in batches]
            copies = [self.get_copy(array, memory_bytes) for array in arrays]
            if all(copy is not None for copy in copies):
                inputs[name] = _gather_rows(copies, self.copy_to_device(indices.astype(np.int32)))
            else:
                pairs = zip(map(np.asarray, arrays), indices, strict=True)
                inputs[name] = self.copy_to_device(
                    np.stack([array.take(i, axis=0) for array, i in pairs])
                )
        return as_fed(inputs)

    def copy_to_device(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self.device)


@cache
def get_device_arrays() -> DeviceArrays:
    """A worker process sees one device."""
    return DeviceArrays(jax.devices()[0])


@jax.jit
def _gather_rows(arrays: Sequence[jax.Array], indices: jax.Array) -> jax.Array:
    return jnp.stack(
        [array.take(indices[i], axis=0, mode="clip") for i, array in enumerate(arrays)]
    )
