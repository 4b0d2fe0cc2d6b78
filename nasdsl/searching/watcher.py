"""What a search tells whoever displays it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nasdsl.ir.training import Objective
from nasdsl.strategies.trial import Trial


@dataclass(frozen=True)
class Snapshot:
    objectives: tuple[Objective, ...]
    trials: Sequence[Trial]
    """All of them, in the order of proposal."""
    budget: int | None
    """Of trials."""
    running: dict[Trial, float]
    """With the epochs done, as a mean over repeats and folds."""
    ended: Sequence[Trial]
    """Since the last snapshot. They are in the store by now."""
    elapsed: float
    remaining: float | None
    """An estimate, in seconds."""
    workers: int


class Watcher(Protocol):
    def say(self, text: str) -> None:
        """A line for the user: how the data was read, where the run is, a warning."""

    def warn(self, text: str) -> None:
        """A line on data that is left out, which must reach the user even from a quiet search."""

    def progress(self, title: str, done: int, count: int) -> None:
        """Of a long step outside the search itself."""

    def update(self, snapshot: Snapshot) -> None:
        """Called whenever something has changed, and every so often in between."""
