"""All that a strategy may know: the space, the trials so far and what is left of the budget."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from random import Random

from nasdsl.diagnostics import SpecError
from nasdsl.ir.search import SearchSettings
from nasdsl.space import Candidate, Space
from nasdsl.strategies.costs import Costs, Workload
from nasdsl.strategies.trial import TOO_SLOW, Status, Trial

Admit = Callable[[Candidate], str | None]
"""Gives the reason why a candidate cannot be trained, or None if it can."""

_DRAWS = 100
_CONTINUOUS_DRAWS = 2_000
_MAX_REFUSALS = 5_000
"""How many candidates of a listing may be refused in a row before the rest are given up."""
_MAX_TOO_SLOW = 200
_WORTH_TIMING = 0.05
"""Of the time budget."""
_HOPEFUL_PACE = 0.01


class SearchState:
    def __init__(
        self,
        space: Space,
        settings: SearchSettings,
        resumable: bool,
        trials: Iterable[Trial],
        admit: Admit | None,
        workload: Workload | None,
    ) -> None:
        self.space = space
        self.settings = settings
        self.objectives = space.objectives
        self.resumable = resumable
        """If not, a paused trial goes on at once or never."""
        self.workload = workload
        self.trials: list[Trial] = []
        self.workers = 1
        self.batch_size = 0
        """If set, about this many orders are requested between two results."""
        self.elapsed = 0.0
        self.gave_up = False
        """Whether it stopped looking for the next candidate while some were still unseen."""
        self.is_out_of_time = False
        """Set by a strategy that has more to try, and too little time for it."""
        self._admit = admit
        self._begun: set[Hashable] = set()
        """The points of the candidates, each of which may have trials of several lengths."""
        self._keys: set[Hashable] = set()
        self._fingerprints: set[Hashable] = set()
        self._passed_over: dict[Hashable, str] = {}
        self._costs: Costs | None = None
        self._unlisted: Iterator[Candidate] | None = None
        self._listed: list[Candidate] = []
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._begun.add(trial.candidate.point)
        self._keys.add(trial.candidate.key)
        self._fingerprints.add(trial.candidate.fingerprint)
        self._passed_over.pop(trial.candidate.key, None)
        self.gave_up = False

    def advance(self, elapsed: float, workers: int) -> None:
        """Take note of the clock, and of the epochs that have ended."""
        self.elapsed, self.workers, self._costs = elapsed, workers, None

    def having(self, *statuses: Status) -> list[Trial]:
        return [trial for trial in self.trials if trial.status in statuses]

    @property
    def paused(self) -> list[Trial]:
        """The paused trials that there is still time to finish."""
        paused = self.having("paused")
        if self.settings.time is None:
            return paused
        return [trial for trial in paused if self.costs.to_finish(trial) <= self.time_left]

    @property
    def finishing(self) -> list[Trial]:
        """The running trials that will not pause again."""
        return [t for t in self.having("running") if t.until >= t.training.epochs and not t.look]

    @property
    def can_start(self) -> bool:
        """Whether the trial budget allows another candidate."""
        budget = self.settings.trial_budget
        return budget is None or len(self._begun) < budget

    @property
    def time_left(self) -> float:
        return math.inf if self.settings.time is None else self.settings.time - self.elapsed

    @property
    def costs(self) -> Costs:
        if self._costs is None:
            # Timings from another day must not keep a search from taking new ones.
            is_worth_timing = self.time_left > _WORTH_TIMING * (self.settings.time or 0)
            has_raced = any(trial.look for trial in self.trials)  # Then a look takes them.
            pace = _HOPEFUL_PACE if is_worth_timing and not has_raced else 1.0
            self._costs = Costs(self.trials, pace, self.workload)
        return self._costs

    @property
    def passed_over(self) -> Counter[str]:
        return Counter(self._passed_over.values())

    def tried(self, candidate: Candidate) -> bool:
        """A quick test, which misses a network that was tried under other values."""
        return candidate.key in self._keys

    def accepts(self, candidate: Candidate, *, in_time: bool = True) -> bool:
        """Whether it may be started: it is new, and fits the budget and the machine."""
        is_paid_for = self.can_start or candidate.point in self._begun
        if not is_paid_for or self.tried(candidate):
            return False
        reason = TOO_SLOW if in_time and self._too_slow(candidate) else None
        if reason is None and self._admit is not None:
            reason = self._admit(candidate)
        if reason is not None:
            self._passed_over[candidate.key] = reason
            return False
        return candidate.fingerprint not in self._fingerprints

    def draw(self, rng: Random) -> Candidate | None:
        """A random candidate that may be started, or None if there is none."""
        if not self.can_start:
            return None
        draws = _CONTINUOUS_DRAWS if self.space.continuous else _DRAWS
        samples = iter(lambda: self.space.sample(rng), None)
        drawn = next(self._acceptable(islice(samples, draws)), None)
        if drawn is not None or self.space.continuous:
            self.gave_up = drawn is None and bool(self._passed_over)
            return drawn
        # Nearly everything has been tried, so only a listing finds the rest.
        rest: list[Candidate] = []
        with suppress(SpecError):  # The listing met a continuous range in a rare branch.
            rest.extend(islice(self.untried(), _DRAWS))
        return rng.choice(rest) if rest else None

    def untried(self) -> Iterator[Candidate]:
        """The candidates that may be started, in the order of the grid."""
        return self._acceptable(self._listing()) if self.can_start else iter(())

    def _listing(self) -> Iterator[Candidate]:
        if self._unlisted is None:
            self._unlisted = self.space.enumerate()
        reason = self._passed_over.get
        self._listed = [
            c for c in self._listed if not self.tried(c) and reason(c.key) in (None, TOO_SLOW)
        ]
        slow = [candidate for candidate in self._listed if reason(candidate.key)]
        yield from [candidate for candidate in self._listed if not reason(candidate.key)]
        for candidate in self._unlisted:
            self._listed.append(candidate)
            yield candidate
        yield from slow  # Forecasts change, so these get another look when nothing else is left.

    def _acceptable(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        refused = slow = 0
        for candidate in candidates:
            if self.tried(candidate):
                refused = slow = 0
            elif self.accepts(candidate):
                yield candidate
            elif reason := self._passed_over.get(candidate.key):
                refused += 1
                slow += reason == TOO_SLOW
                if refused >= _MAX_REFUSALS or slow >= _MAX_TOO_SLOW:
                    self.gave_up = True
                    return

    def _too_slow(self, candidate: Candidate) -> bool:
        if self.settings.time is None:
            return False
        return bool(self.costs.to_train([candidate])[0] > self.time_left)
