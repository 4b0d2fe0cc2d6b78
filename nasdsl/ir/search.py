"""What a spec says about the search itself."""

from nasdsl.ir.base import Frozen

DEFAULT_TRIALS = 30
POOL_A_MEMBER = 4


class SearchSettings(Frozen):
    """The `search` statement."""

    strategy: str = "auto"
    trials: int | None = None
    time: float | None = None
    """Seconds."""
    repeats: int = 1
    folds: int | None = None
    seed: int = 0
    keep: int = 3
    ensemble: int = 1
    """The most networks in the exported model."""
    options: dict[str, object] = {}  # noqa: RUF012
    """The strategy's own."""

    @property
    def trial_budget(self) -> int | None:
        unbounded = self.trials is None and self.time is None and self.strategy != "grid"
        return DEFAULT_TRIALS if unbounded else self.trials

    @property
    def trainings(self) -> int:
        """How many times each candidate is trained."""
        return self.repeats * (self.folds or 1)

    @property
    def ensemble_trials(self) -> int:
        """The most trials in the exported model. Each brings all its repeats and folds."""
        return max(1, self.ensemble // self.trainings)

    @property
    def ensemble_pool(self) -> int:
        """How many of the best trials its members are chosen from."""
        return POOL_A_MEMBER * self.ensemble_trials if self.ensemble > 1 else 0

    def fold(self, training: int) -> int:
        return training % (self.folds or 1)

    def training_seed(self, training: int) -> int:
        """The same for every candidate, so that they meet the same luck."""
        return (self.seed + 1_000_003 * training) % 2**32
