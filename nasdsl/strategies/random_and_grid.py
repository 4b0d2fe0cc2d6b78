"""Strategies that never look at a score."""

from random import Random
from typing import final

from nasdsl.errors import UsageError
from nasdsl.space import Space
from nasdsl.strategies.base import Order, Strategy, start


@final
class RandomSearch(Strategy):
    """Draws each decision uniformly, counts first, and trains every candidate in full."""

    reads_scores = False

    def propose(self, rng: Random) -> Order | None:
        return start(self.state.draw(rng))


@final
class Grid(Strategy):
    """Trains every candidate in full, in order."""

    reads_scores = False

    @classmethod
    def check(cls, space: Space) -> None:
        if space.continuous:
            decisions = (each for probe in space.probes for each in probe.decisions.values())
            names = dict.fromkeys(f"`{each.name}`" for each in decisions if not each.domain.size)
            raise UsageError(
                "grid search needs a space that can be listed, and this one has a continuous "
                f"range ({', '.join(names)}): give it a step, or choose another strategy"
            )

    def propose(self, rng: Random) -> Order | None:
        return start(next(self.state.untried(), None))
