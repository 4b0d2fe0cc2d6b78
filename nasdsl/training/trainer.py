"""The interface that each backend implements in `nasdsl.training.backends`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras

from nasdsl.data.split import Array, Rows
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.program import PreparedJob, Program

Heartbeat = Callable[[], None]


class TrainerState(NamedTuple):
    """The variables of one training, with their true shapes. See `Checkpoint`."""

    weights: list[Array]
    seeds: list[Array]
    optimizer: list[Array]
    average: list[Array]


class Trainer(ABC):
    """A compiled program with `program.stack_size` slots, each of which holds one training.

    Sequence arguments and results have one item for each loaded slot.
    """

    steps_per_call = 1
    """`train_segments` is most efficient for a multiple of this many steps."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def load_jobs(
        self, jobs: Sequence[PreparedJob], checkpoints: Sequence[Checkpoint | None]
    ) -> None:
        """Fill the slots. A job without a checkpoint is initialised from its seed."""

    def unload_jobs(self) -> bool:
        """Free the slots, if they are stored apart from the program. Returns whether they were."""
        return False

    @abstractmethod
    def train_segments(self, rows: Sequence[Rows], loss_sums: Sequence[float]) -> list[float]:
        """Train each slot on its rows, in batches, and add their losses to its sum."""

    @abstractmethod
    def predict(self, rows: Sequence[Rows], heartbeat: Heartbeat) -> list[Array | None]:
        """The outputs of the scored weights, or None for a slot that has no rows."""

    @abstractmethod
    def get_penalty(self, slot: int) -> float:
        """The regularisation loss of the weights that `predict` last used."""

    @abstractmethod
    def get_scored_weights(self, slot: int) -> list[Array]:
        """The running average under `train average=true`, and otherwise the trained weights."""

    @abstractmethod
    def get_state(self, slot: int) -> TrainerState: ...

    @abstractmethod
    def update_learning_rate(self, slot: int, update: Callable[[float], float]) -> None:
        """Only for an optimizer without a schedule."""

    def get_callback_model(self) -> keras.Model:
        """The compiled model that Keras callbacks receive. It needs an `exclusive_job_key`."""
        raise NotImplementedError(f"{type(self).__name__} does not support callbacks.")
