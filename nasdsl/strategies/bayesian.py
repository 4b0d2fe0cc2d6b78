"""Bayesian optimisation: `bayesian` trains in full, and `auto` in steps (freeze-thaw)."""

from abc import abstractmethod
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, final

from nasdsl.ir.training import COSTS
from nasdsl.strategies.base import Order, Strategy
from nasdsl.vocabulary.kinds import Whole
from nasdsl.vocabulary.options import Option

if TYPE_CHECKING:
    from nasdsl.strategies.race import Race
    from nasdsl.strategies.surrogate.policy import Policy


class ModelBased(Strategy):
    @abstractmethod
    def _plan(self) -> tuple[int, bool]:
        """How many random candidates come first, and whether trials are trained in steps."""

    @cached_property
    def _policy(self) -> Policy:
        from nasdsl.strategies.surrogate.policy import Policy

        return Policy(self.state, *self._plan())

    def propose(self, rng: Random) -> Order | None:
        return self._policy.choose(rng)


@final
class Auto(ModelBased):
    """Learns final scores from candidates and their first epochs, and trains what promises most."""

    fits_to_the_deadline = settles_ties = True

    def _plan(self) -> tuple[int, bool]:
        # Only a full training can join an ensemble, and a stack lasts as long as its longest one.
        return 5, self.state.settings.ensemble == 1 and not self.state.batch_size

    @cached_property
    def _race(self) -> Race | None:
        from nasdsl.strategies.race import Race

        state, (goal, *others) = self.state, self.state.objectives
        if state.workload is None or state.settings.time is None or others or goal.metric in COSTS:
            return None
        return Race(state, state.workload, self._policy)

    def propose(self, rng: Random) -> Order | None:
        return self._race.propose(rng) if self._race and self._race.is_on else super().propose(rng)


@final
class Bayesian(ModelBased):
    """Trains in full whichever candidate a model of the scores expects to improve most."""

    options = (Option("initial", Whole(1), 5, "How many random candidates come first."),)

    def _plan(self) -> tuple[int, bool]:
        return self.option("initial"), False
