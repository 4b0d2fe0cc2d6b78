"""Chooses the new or paused candidate with the most expected improvement for its cost."""

import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from random import Random

import numpy as np
from threadpoolctl import ThreadpoolController

from nasdsl.ir.training import COSTS, SIZES, Objective
from nasdsl.space import Candidate
from nasdsl.strategies.base import Order
from nasdsl.strategies.costs import Array
from nasdsl.strategies.ranking import pareto_front, rank
from nasdsl.strategies.state import SearchState
from nasdsl.strategies.surrogate.acquisition import Acquisition
from nasdsl.strategies.surrogate.candidates import CandidatePool, are_twins, distinct
from nasdsl.strategies.surrogate.features import Encoder
from nasdsl.strategies.surrogate.models import ExactSize, LearnedSurrogate, Surrogate, pauses
from nasdsl.strategies.trial import Trial

_PAUSED_BEFORE_FINISHING = 12
"""Under a time budget, how many candidates are looked at before the first is finished."""
_ELITE = 4
_CLIMBS = 3
_UPDATES_PER_BATCH = 4
"""How often the model takes account of the orders already in a batch."""
_COST_EXPONENT = 0.75
"""Expected improvement is divided by this power of the cost still to pay."""
_LAST_CHANCE = 3.0
"""The favour shown to a trial that can never be resumed."""
_SAVES_A_TRIAL = 2.0
"""The favour shown to a paused trial where only trials are counted, since it uses up none."""
_WORTH_FINISHING = 0.02
"""In standard deviations: the least improvement to resume for, once nothing can start."""


class Policy:
    def __init__(self, state: SearchState, initial: int, in_steps: bool) -> None:
        self._state, self._initial, self._in_steps = state, initial, in_steps
        self._pool = CandidatePool(state.space, state.settings.seed)
        self._threads = ThreadpoolController()
        self._queue = deque[Candidate]()
        """What remains of the batch that the model last chose."""
        self._queue_version: tuple[int, int] = (0, 0)
        if not state.resumable:
            self._paused_before_finishing, self._favour = 1, _LAST_CHANCE
        elif state.settings.time is None:
            self._paused_before_finishing, self._favour = initial, _SAVES_A_TRIAL
        else:
            self._paused_before_finishing, self._favour = _PAUSED_BEFORE_FINISHING, 1.0

    def choose(self, rng: Random) -> Order | None:
        state = self._state
        scored = [trial for trial in self._trials if trial.curve and trial.status != "failed"]
        if leader := self._first_to_finish():
            return Order(leader)
        if len(self._trials) < self._initial or not scored:
            if (candidate := state.draw(rng)) is not None:
                return self._order(candidate)
            if not scored:
                return None
        if order := self._pop_queued_order():
            return order
        # The matrices are small, and the cores belong to the workers.
        with self._threads.limit(limits=1, user_api="blas"):
            return self._most_promising(scored, rng)

    def samples(self) -> list[Candidate]:
        return self._pool.samples(0) or [self._state.trials[0].candidate]

    def suggestions(self, looks: list[Trial], judge: Objective, rng: Random) -> Iterator[Candidate]:
        """Candidates by their expected improvement on these looks, the best first."""
        samples, ended = self._pool.samples(len(looks)), [t for t in looks if t.is_trained]
        if len(looks) < self._initial or not ended:
            yield from rng.sample(samples, len(samples))
            return
        with self._threads.limit(limits=1, user_api="blas"):
            surrogate = LearnedSurrogate(judge, self._encoder, in_steps=False)
            surrogate.update(looks)
            elite = [trial.candidate.cut_to(None) for trial in rank(ended, [judge])[:_ELITE]]
            near = distinct([*samples, *(c for each in elite for c in self._pool.neighbours(each))])
            values = Acquisition([surrogate], ended, samples, rng).of_candidates(near)
        yield from (near[place] for place in np.argsort(-values))

    @property
    def _trials(self) -> list[Trial]:
        """A look's score is on a scale of its own."""
        return [trial for trial in self._state.trials if not trial.look]

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.samples())

    def _first_to_finish(self) -> Trial | None:
        """The leader, once the model needs its first final score."""
        state = self._state
        paused = state.paused
        if state.having("complete") or state.finishing:
            return None
        if len(paused) < self._paused_before_finishing:
            return None
        return rank(paused, state.objectives)[0]

    @cached_property
    def _surrogates(self) -> list[Surrogate]:
        """One for each objective, with a metric in the lead if there is one."""
        state = self._state
        return [
            ExactSize(objective)
            if objective.metric in SIZES
            else LearnedSurrogate(objective, self._encoder, self._in_steps)
            for objective in sorted(state.objectives, key=lambda o: o.metric in COSTS)
        ]

    def _most_promising(self, scored: list[Trial], rng: Random) -> Order | None:
        state = self._state
        for surrogate in self._surrogates:
            surrogate.update(self._trials)
        samples = self._pool.samples(len(state.trials))
        incumbents = [t for t in state.having("complete", "running") if not t.look] or scored
        acquisition = Acquisition(self._surrogates, incumbents, samples, rng)

        paused = state.paused
        improvements = acquisition.of_trials(paused)
        values = improvements / self._cost_to_finish(paused) ** _COST_EXPONENT
        to_beat = values.max(initial=-1.0) * self._favour
        if state.can_start:
            near = [c for t in self._elite(scored, rng) for c in self._pool.neighbours(t.candidate)]
            ranked = self._rank_candidates(acquisition, [*samples, *near], to_beat)
            if state.batch_size:
                self._fill_queue(ranked, rng)
                if order := self._pop_queued_order():
                    return order
            better = (candidate for value, candidate in ranked if value > to_beat)
            if (found := next(filter(self._is_untried, better), None)) is not None:
                return self._order(found)
        if paused and improvements[values.argmax()] >= _WORTH_FINISHING:
            return self._order(paused[values.argmax()])
        if (candidate := state.draw(rng)) is None:
            return None
        return self._order(paused[values.argmax()] if to_beat > 0 else candidate)

    def _elite(self, scored: list[Trial], rng: Random) -> list[Trial]:
        """The trials whose neighbours are looked at."""
        objectives = self._state.objectives
        if len(objectives) > 1:
            front = pareto_front(scored, objectives)
            return rng.sample(front, min(len(front), _ELITE))
        return rank(scored, objectives)[:_ELITE]

    def _fill_queue(self, ranked: list[tuple[float, Candidate]], rng: Random) -> None:
        """Sample a batch in proportion to acquisition values (Kirsch and others, 2023).

        Updating the model for each order would take longer than a stack takes to train.
        """
        keys = [rng.expovariate() / max(value, 1e-300) for value, _ in ranked]
        count = math.ceil(self._state.batch_size / _UPDATES_PER_BATCH)
        self._queue = deque(ranked[index][1] for index in np.argsort(keys)[:count])
        self._queue_version = self._get_results_version()

    def _pop_queued_order(self) -> Order | None:
        if self._queue and self._queue_version != self._get_results_version():
            self._queue.clear()
        while self._queue:
            if self._is_untried(candidate := self._queue.popleft()):
                return self._order(candidate)
        return None

    def _get_results_version(self) -> tuple[int, int]:
        """It changes whenever a trial reports epochs or fails."""
        trials = self._state.trials
        return sum(len(trial.curve) for trial in trials), len(self._state.having("failed"))

    def _is_untried(self, candidate: Candidate) -> bool:
        return self._state.accepts(candidate) and not any(
            are_twins(candidate, trial.candidate) for trial in self._trials
        )

    def _rank_candidates(
        self, acquisition: Acquisition, candidates: list[Candidate], to_beat: float
    ) -> list[tuple[float, Candidate]]:
        """By descending value, with the neighbours that hill climbing above `to_beat` visits."""
        state = self._state
        valued: dict[Hashable, tuple[float, Candidate]] = {}
        summit = None
        for _ in range(_CLIMBS + 1):
            fresh = [c for c in distinct(candidates) if c.key not in valued and not state.tried(c)]
            values = self._value(acquisition, fresh)
            valued |= {c.key: (v, c) for c, v in zip(fresh, values, strict=True) if v >= 0}
            top = max(valued.values(), key=itemgetter(0), default=None)
            if top is None or top[1] is summit or top[0] <= to_beat:
                break
            summit = top[1]
            candidates = self._pool.neighbours(summit)
        return sorted(valued.values(), key=itemgetter(0), reverse=True)

    def _value(self, acquisition: Acquisition, candidates: Sequence[Candidate]) -> Array:
        """Improvement per cost; negative for a candidate that there is no time to finish."""
        state = self._state
        values = acquisition.of_candidates(candidates)
        if self._by_the_clock:
            cost = state.costs.to_train(candidates)
            values = np.where(cost <= state.time_left, values, -1.0)
        else:
            cost = np.array([state.costs.epochs(c) * state.costs.effort(c) for c in candidates])
        return values / cost**_COST_EXPONENT if self._in_steps else values

    def _cost_to_finish(self, trials: Sequence[Trial]) -> Array:
        costs = self._state.costs
        if self._by_the_clock:
            return np.maximum([costs.to_finish(trial) for trial in trials], 1e-9)
        return np.array([costs.epochs_left(t) * costs.effort(t.candidate) for t in trials])

    @property
    def _by_the_clock(self) -> bool:
        """Without a time budget no timing counts, so that a seed fixes every choice."""
        return self._state.settings.time is not None and self._state.costs.known

    def _order(self, subject: Candidate | Trial) -> Order:
        if not self._in_steps:
            return Order(subject)
        if isinstance(subject, Candidate):
            return Order(subject, pauses(subject)[0])
        return Order(subject, next(s for s in pauses(subject.candidate) if s > len(subject.curve)))
