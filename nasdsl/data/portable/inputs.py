"""What a model takes: one array, or a dictionary of arrays where its inputs have names."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MAIN = "input"  # The name of the input that has no other.
PRETRAINED_BATCH = 32
MAX_BATCH_TOKENS = 8192


def by_name(x: Any) -> dict[str, Any]:
    return dict(x) if isinstance(x, Mapping) else {MAIN: x}


def as_fed(x: Mapping[str, Any]) -> Any:
    return x[MAIN] if list(x) == [MAIN] else dict(x)


def input_like(tensor: Any, name: str, width: int | None = None) -> Any:
    """A new `keras.Input`. Its `width` is the size of its last axis, if that is to differ."""
    shape = (*tensor.shape[1:-1], width or tensor.shape[-1])
    own = None if "/" in name else name
    return importlib.import_module("keras").Input(shape, dtype=tensor.dtype, name=own)


def rows_of(x: Any, rows: Any) -> Any:
    return {name: each[rows] for name, each in x.items()} if isinstance(x, dict) else x[rows]


def count_rows(x: Any) -> int:
    return len(by_name(x).popitem()[1])


def outputs_of(model: Any, x: Any) -> np.ndarray:
    """Of a pretrained model. Texts of like length go together, without their padding."""
    x = by_name(x)
    ragged = [name for name, tensor in by_name(model.input).items() if tensor.shape[1] is None]
    if not ragged:
        return np.asarray(model.predict(as_fed(x), PRETRAINED_BATCH, verbose=0))
    order = (x[ragged[0]] >= 0).sum(axis=1).argsort(kind="stable")
    pieces = []
    max_length = max(x[name].shape[1] for name in ragged)
    batch_size = min(PRETRAINED_BATCH, max(1, MAX_BATCH_TOKENS // max_length))
    for start in range(0, len(order), batch_size):
        some = rows_of(x, order[start : start + batch_size])
        some |= {name: without_padding(some[name]) for name in ragged}
        pieces.append(model.predict_on_batch(as_fed(some)))
    return np.asarray(np.concatenate(pieces)[order.argsort()])


def without_padding(ids: np.ndarray) -> np.ndarray:
    return ids[:, : (ids >= 0).sum(axis=1).max()]


def with_features(
    sets: list[Any], names: Sequence[str], frozen: Mapping[str, tuple[str, Any]]
) -> list[Any]:
    """Training sets whose inputs are these. Frozen models run here, once for all the epochs."""
    for place in (0, len(sets) // 2):
        x = by_name(sets[place])
        x |= {name: outputs_of(model, x[source]) for name, (source, model) in frozen.items()}
        sets[place] = as_fed({name: x[name] for name in names})
    return sets
