"""The state of a training, as an `.npz` file that holds no pickle."""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from nasdsl.data.split import Array
from nasdsl.ir.training import EarlyStopping, Plateau

GROUPS = ("weights", "seeds", "optimizer", "average", "best", "predictions", "half_predictions")


@dataclass
class Position(EarlyStopping, Plateau):
    """How far a training has come."""

    epoch: int = 0
    step: int = 0
    """Batches done in the unfinished epoch."""
    loss_sum: float = 0.0
    seconds: float = 0.0
    """Both of the unfinished epoch."""
    best_metrics: dict[str, float] | None = None
    best_epoch: int | None = None
    """Epochs done when the objective was at its best."""
    thresholds: list[float] = field(default_factory=list)
    """By which that epoch's labels were given."""
    half_merits: list[list[float]] = field(default_factory=list)
    """For each half of the validation rows, the merit of the epoch that is best on it."""
    finished: bool = False


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    weights: list[Array] = field(default_factory=list)
    seeds: list[Array] = field(default_factory=list)
    """The random state of dropout and the like, which Keras does not count among the weights."""
    optimizer: list[Array] = field(default_factory=list)
    average: list[Array] = field(default_factory=list)
    best: list[Array] = field(default_factory=list)
    """Empty while the latest weights, or their average, are the best."""
    predictions: list[Array] = field(default_factory=list)
    """Of the best weights on the validation rows, an array for each output."""
    half_predictions: list[Array] = field(default_factory=list)
    """For each half, that epoch's predictions on a sample of all the validation rows."""
    callbacks: list[dict[str, Any]] = field(default_factory=list)

    @property
    def best_weights(self) -> list[Array]:
        return self.best or self.average or self.weights

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {
            f"{group}/{index}": array
            for group in GROUPS
            for index, array in enumerate(getattr(self, group))
        }
        notes = json.dumps([asdict(self.position), self.callbacks])
        file = io.BytesIO()
        np.savez(file, notes=np.array(notes), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, wanted: Sequence[str] = GROUPS) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            position, callbacks = json.loads(archive["notes"].item())
            groups = {
                group: [archive[name] for name in archive if name.startswith(f"{group}/")]
                for group in wanted
            }
        position.pop("latency", None)  # Of run format 1.
        return cls(Position(**position), callbacks=callbacks, **groups)


def thresholds_in(checkpoint: bytes | None) -> tuple[float, ...]:
    return tuple(Checkpoint.from_bytes(checkpoint, ()).position.thresholds) if checkpoint else ()
