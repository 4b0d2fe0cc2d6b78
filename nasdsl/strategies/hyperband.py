"""Hyperband (Li and others, 2018), with promotions that wait for nobody (Li and others, 2020)."""

import math
from bisect import bisect
from itertools import accumulate
from random import Random
from typing import final

from nasdsl.space import Candidate
from nasdsl.strategies.base import Order, Strategy, rungs
from nasdsl.strategies.ranking import rank_at
from nasdsl.strategies.trial import Trial
from nasdsl.vocabulary.kinds import Whole
from nasdsl.vocabulary.options import Option


@final
class Hyperband(Strategy):
    """Trains many random candidates briefly, and lets the best share of them go on."""

    options = (
        Option("factor", Whole(2), 3, "One trial in this many goes on, this many times as long."),
        Option("min_epochs", Whole(1), 1, "No trial is judged on fewer epochs than this."),
    )

    def describe(self) -> list[str]:
        example = self.state.space.sample(Random(self.state.settings.seed))
        if example is None:
            return []
        ladder, factor = self._ladder(example), self.option("factor")
        shares = self._shares(len(ladder))
        varies = " (for example)" if "train.epochs" in example.values else ""
        lines = [f"hyperband: the best 1 in {factor} at each step goes on, with its weights"]
        for bracket, share in enumerate(shares):
            path = " -> ".join(map(str, ladder[bracket:]))
            lines.append(f"  {share:4.0%} of trials: {path} epochs{varies}")
        return lines

    def propose(self, rng: Random) -> Order | None:
        state = self.state
        if promotion := self._promotion(round_up=not state.resumable):
            return promotion
        if (candidate := state.draw(rng)) is not None:
            return Order(candidate, self._bracket(candidate, len(state.trials) + 1)[0])
        # No more will arrive, so a rung too small to promote anybody sends on its best.
        return self._promotion(round_up=True)

    def _promotion(self, round_up: bool) -> Order | None:
        """The paused trial nearest its end that is among the best at its rung of its bracket."""
        state = self.state
        paused = set(state.paused)
        if not paused:
            return None
        # Candidates may differ in epochs, so a rung is known by its distance from the end.
        arrivals: dict[tuple[int, int], dict[Trial, int]] = {}
        for trial in state.trials:
            bracket = self._bracket(trial.candidate, trial.id)
            for to_go, epochs in enumerate(reversed(bracket)):
                if to_go and epochs <= len(trial.curve) and trial.status != "failed":
                    arrivals.setdefault((to_go, len(bracket)), {})[trial] = epochs
        for (to_go, _), rung in sorted(arrivals.items()):
            waiting = {trial for trial in paused if rung.get(trial) == len(trial.curve)}
            if not waiting:
                continue
            places = (math.ceil if round_up else math.floor)(len(rung) / self.option("factor"))
            for trial in rank_at(rung, state.objectives)[:places]:
                if trial in waiting:
                    return Order(trial, self._ladder(trial.candidate)[-to_go])
        return None

    def _ladder(self, candidate: Candidate) -> list[int]:
        return rungs(candidate.training.epochs, self.option("factor"), self.option("min_epochs"))

    def _shares(self, brackets: int) -> list[float]:
        """The share of trials in each bracket that gives all brackets equal training."""
        sizes = [self.option("factor") ** (steps - 1) / steps for steps in range(brackets, 0, -1)]
        return [size / sum(sizes) for size in sizes]

    def _bracket(self, candidate: Candidate, trial_id: int) -> list[int]:
        """The epoch counts at which this trial is judged."""
        ladder = self._ladder(candidate)
        # Steps of the golden ratio spread any run of ids evenly over the brackets.
        point = (trial_id - 1) * (math.sqrt(5) - 1) / 2 % 1
        return ladder[bisect(list(accumulate(self._shares(len(ladder))))[:-1], point) :]
