"""A trial's validation predictions at the epochs that each half of the validation rows chose."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from nasdsl.data.split import Array
from nasdsl.store.files import Checkpoints
from nasdsl.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class CrossFit:
    gains: Array
    """By half: the objective on that half, signed so that more is better, over all trainings."""
    predictions: dict[int, Array]
    """By training. The first axis is the half that chose the epoch."""

    @classmethod
    def from_checkpoints(cls, checkpoints: Iterable[bytes | None]) -> Self | None:
        """`checkpoints` are in the order of the trainings. None if none has such predictions."""
        gains, predictions = [], {}
        for training, content in enumerate(checkpoints):
            checkpoint = Checkpoint.from_bytes(content, ["half_predictions"]) if content else None
            if checkpoint and checkpoint.half_predictions:
                gains.append([merit[0] for merit in checkpoint.position.half_merits])
                predictions[training] = np.stack(checkpoint.half_predictions)
        return cls(np.mean(gains, axis=0), predictions) if predictions else None

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            predictions = {int(name): archive[name] for name in archive if name != "gains"}
            return cls(archive["gains"], predictions)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        arrays = {str(training): array for training, array in self.predictions.items()}
        np.savez(file, allow_pickle=False, gains=self.gains, **arrays)
        return file.getvalue()


class CrossFitStore:
    """The `CrossFit` of each ended trial, whose checkpoints may have been discarded."""

    def __init__(self, run_directory: Path) -> None:
        self._files = Checkpoints(run_directory, "predictions")

    def read(self, trial_id: int) -> CrossFit | None:
        content = self._files.read(f"{trial_id}.npz")
        return CrossFit.from_bytes(content) if content else None

    def write(self, trial_id: int, cross_fit: CrossFit) -> None:
        self._files.write(f"{trial_id}.npz", cross_fit.to_bytes())

    def keep_only(self, trial_ids: Iterable[int]) -> None:
        self._files.keep_only({f"{trial_id}.npz" for trial_id in trial_ids})
