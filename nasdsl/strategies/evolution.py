"""Regularised evolution (Real, Aggarwal, Huang and Le, 2019)."""

from random import Random
from typing import final

from nasdsl.strategies.base import Order, Strategy, start
from nasdsl.strategies.ranking import rank
from nasdsl.vocabulary.kinds import Whole
from nasdsl.vocabulary.options import Option

_FOUNDERS = 6
"""Random candidates before the first mutation: few, because most searches are short."""
_TOURNAMENTS = 8
_MUTATIONS = 8


@final
class Evolution(Strategy):
    """Mutates the best of a few recent trials: adds, drops or changes one layer or value."""

    options = (
        Option("population", Whole(2), 20, "How many of the latest trials may be parents."),
        Option("tournament", Whole(1), 10, "How many of them compete to be each parent."),
    )

    def propose(self, rng: Random) -> Order | None:
        state = self.state
        size = self.option("population")
        population = rank(state.having("complete")[-size:], state.objectives)
        if len(population) < min(size, _FOUNDERS):
            return start(state.draw(rng))
        entrants = min(self.option("tournament"), len(population))
        for attempt in range(_TOURNAMENTS):
            # A strong parent runs out of untried children, so the tournaments get smaller.
            places = rng.sample(range(len(population)), max(entrants - attempt, 1))
            parent = population[min(places)].candidate
            for _ in range(_MUTATIONS):
                child = state.space.mutate(parent, rng)
                if child is not None and state.accepts(child):
                    return Order(child)
        return start(state.draw(rng))
