"""What `auto` does when its time allows only a few trainings, or not even one.

It is successive halving (Jamieson and Talwalkar, 2016) on *looks*: trainings of a few steps, each
with a whole schedule of its own, which ranks networks far better than the start of a long one
does. Most of the time is kept for the leader, whose training ends at the deadline.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import chain
from random import Random
from statistics import median

from nasdsl.ir.training import Objective
from nasdsl.space import Candidate
from nasdsl.strategies.base import Order
from nasdsl.strategies.costs import Workload
from nasdsl.strategies.state import SearchState
from nasdsl.strategies.surrogate.candidates import distinct
from nasdsl.strategies.surrogate.policy import Policy
from nasdsl.strategies.trial import Trial

_FEW_TRAININGS = 6
"""A race is run where a worker has time for fewer full trainings than this."""
_FEW_FOR_AN_ENSEMBLE = 1.5
"""An ensemble gains more from a few full trainings than from a better choice of one."""
_DOUBT = 4
"""The factor by which a forecast may be too low, before any timing or once a race is under way."""

_LOOKS_SHARE = 0.2
_FACTOR = 3
_FEWEST_AT_A_RUNG = 2.5
_SIZES = (0.5, 0.375, 0.25, 0.125, 0.0)
_ENOUGH_STEPS = 800
"""A network that cannot get so many, or all of its own, is too large for the time."""
_LOOK_STEPS, _LOOK_SECONDS = 64, 0.4
"""A first look has the more of these, as a shorter one would mostly wait for its trace."""
_LOOKS_IN_THE_TIME, _FEWEST_STEPS = 40, 16
"""It is cut so that this many fit, but not below so many steps."""
_SIZE_EXPONENT = 0.75
"""Looks of equal steps favour networks too large to train; looks of equal time, too small ones."""
_USEFUL_EPOCHS, _USEFUL_STEPS = 5, 2_000
"""Past the more of these, further steps gain less than a larger network would."""
_LOOKS_AT_A_NETWORK = 3
"""Beyond this, other networks come first: a look tells little of the best rate for a long run."""
_LEARNING_EXPONENT = 0.25
"""Early on, the error falls as this power of the steps."""

_RESERVE = 1.25
"""The time kept back for the leaders, as a multiple of their forecast."""
_SHARE_TO_FILL = 0.9
"""Of the time left, by a training whose pace is only forecast."""
_MUCH_LONGER = 1.25
_GAIN_A_CORE = 0.6


class Race:
    def __init__(self, state: SearchState, workload: Workload, policy: Policy) -> None:
        self._state, self._workload, self._policy = state, workload, policy
        self._time = state.settings.time or math.inf
        found = filter(None, map(state.space.middle, _SIZES))
        self._diagonal = distinct(found) or [state.space.sample(Random(state.settings.seed))]
        """From the middle of the space down to its smallest networks."""

    @property
    def is_on(self) -> bool:
        state, middle = self._state, self._diagonal[0]
        if any(not trial.look and trial.until < trial.training.epochs for trial in state.trials):
            return False  # The search has gone the usual way.
        if self._looks and not state.can_start:
            return True  # Only a race can still finish what was looked at.
        has_begun = any(
            trial.look > 1 or (trial.candidate.budget and not trial.look) for trial in state.trials
        )
        doubt = _DOUBT if has_begun or not state.costs.known else 1
        seconds = doubt * self._workload.likely_steps(middle) * self._likely_step_seconds(middle)
        few = _FEW_FOR_AN_ENSEMBLE if state.settings.ensemble > 1 else _FEW_TRAININGS
        return seconds * state.settings.trainings > self._time / few

    def propose(self, rng: Random) -> Order | None:
        state, running = self._state, self._state.having("running")
        is_timed = any(trial.costs[trial.timed_earlier :] for trial in state.trials)
        if not (is_timed or running) and (look := self._newcomer(rng)):
            return look  # Timings from another day may be far off.
        ended = [self._work(t) / _speedup(t.shards) for t in self._finalists if t.is_trained]
        if ended and state.time_left < self._waves * min(ended) / 2:
            state.is_out_of_time = True
            return None
        if set(running).isdisjoint(self._finalists) and (look := self._next_look(rng)):
            return look
        if any(trial.look for trial in running):
            return None
        taken = sum(trial.shards for trial in running) * state.settings.trainings
        final = self._final(state.workers - taken)
        return final if final or running or state.is_out_of_time else self._newcomer(rng)

    # Looks

    @property
    def _looks(self) -> list[Trial]:
        return [trial for trial in self._state.trials if trial.look]

    @cached_property
    def _judge(self) -> Objective:
        """On few examples the loss is steadier than a count of hits, if all learn the same loss."""
        example = self._diagonal[0]
        is_classifier = example.signature and example.signature.kind.has_labels
        alike = (each.training.learns_like(example.training) for each in self._policy.samples())
        by_loss = is_classifier and all(alike)
        return Objective.of("val_loss") if by_loss else self._state.objectives[0]

    def _ranked(self, rung: int | None = None) -> list[Trial]:
        """The looks that have ended: the longest first, then each network's best, then the rest."""
        ended = [t for t in self._looks if t.is_trained and rung in (None, t.look)]
        ended.sort(key=self._error)
        best = {(look.look, _network(look.candidate)): look for look in reversed(ended)}
        leading = set(best.values())
        return sorted(ended, key=lambda look: (-look.look, look not in leading))

    def _error(self, look: Trial) -> float:
        """As if its length had followed the latest timings, and not those known at its start."""
        score = look.metrics[self._judge.metric]
        examples = self._workload.steps(look.candidate) * look.training.batch
        advantage = examples / self._useful_examples(look.candidate.cut_to(None)) ** _SIZE_EXPONENT
        return float((1 - score if self._judge.maximize else score) * advantage**_LEARNING_EXPONENT)

    def _next_look(self, rng: Random) -> Order | None:
        state, first = self._state, self._ranked(1)
        if not first:
            return self._newcomer(rng)
        # Looks on one accelerator overlap, so their seconds can add up to more than have passed.
        spent = sum(map(self._seconds, self._looks))
        if self._workload.profile.is_accelerator:
            spent = min(spent, state.elapsed * state.workers)
        left = state.time_left * state.workers
        in_full = max(self._seconds_in_full(trial) for trial in self._ranked()[:_FACTOR])
        allowed = max(
            _LOOKS_SHARE * (spent + left), spent + left - _RESERVE * in_full * state.workers
        )

        # Each rung gets an equal share, which must pay for a few looks.
        setup, training = state.costs.overhead, median(sum(trial.costs) for trial in first)
        rungs = 1
        while _FEWEST_AT_A_RUNG * (setup + training * _FACTOR**rungs) <= allowed / (rungs + 1):
            rungs += 1
        due = min(rungs, 1 + int(rungs * spent / allowed))
        for rung in chain(range(due, 0, -1), range(due + 1, rungs + 1)):
            if spent + setup + training * _FACTOR ** (rung - 1) / 2 <= allowed:
                order = self._newcomer(rng) if rung == 1 else next(self._promotions(rung), None)
                if order is not None:
                    return order
        return None

    def _newcomer(self, rng: Random) -> Order | None:
        """The first few span the sizes. A model of their scores picks the rest."""
        if not self._state.can_start:
            return None
        first_looks = [trial for trial in self._looks if trial.look == 1]
        seen = Counter(_network(look.candidate) for look in first_looks)
        suggested = sorted(
            self._policy.suggestions(first_looks, self._judge, rng),
            key=lambda candidate: seen[_network(candidate)] >= _LOOKS_AT_A_NETWORK,
        )
        place = self._diagonal.index(self._reference)
        sizes = [*self._diagonal[place:][:2], *reversed(self._diagonal[:place])]
        fewest = min(_ENOUGH_STEPS, self._affordable_steps(self._reference) / 2)
        is_any_too_slow = False
        for candidate in chain(sizes, suggested):
            if self._affordable_steps(candidate) < min(fewest, self._workload.steps(candidate)):
                is_any_too_slow = True
            elif order := self._look(candidate, 1):
                return order
        self._state.is_out_of_time |= is_any_too_slow
        return None

    def _promotions(self, rung: int) -> Iterator[Order]:
        below = self._ranked(rung - 1)
        best = below[: max(2, len(below) // _FACTOR)] if len(below) > 1 else []
        return filter(None, (self._look(trial.candidate.cut_to(None), rung) for trial in best))

    def _look(self, candidate: Candidate, rung: int) -> Order | None:
        """None if it has been taken, or would be too large a part of the candidate's training."""
        if any((t.look, t.candidate.point) == (rung, candidate.point) for t in self._state.trials):
            return None
        reference, batch = self._reference, candidate.training.batch
        ratio = self._useful_examples(candidate) / self._useful_examples(reference)
        first = self._first_steps * reference.training.batch / batch * ratio**_SIZE_EXPONENT
        cut = candidate.cut_to(math.ceil(first * _FACTOR ** (rung - 1)))
        is_brief = rung == 1 or self._workload.steps(cut) <= self._affordable_steps(candidate) / 2
        if is_brief and self._state.accepts(cut, in_time=False):
            return Order(cut, look=rung)
        return None

    @cached_property
    def _reference(self) -> Candidate:
        """The first to be looked at. Like the length of its look, it rests on no timing."""
        rough = self._workload.rough_step_seconds
        needs = {c: min(_ENOUGH_STEPS, self._workload.steps(c)) * rough(c) for c in self._diagonal}
        return next((c for c in needs if needs[c] * self._waves <= self._time), self._diagonal[-1])

    @cached_property
    def _first_steps(self) -> float:
        step = self._workload.rough_step_seconds(self._reference) * self._waves
        steps = min(max(_LOOK_STEPS, _LOOK_SECONDS / step), self._time / _LOOKS_IN_THE_TIME / step)
        return min(max(steps, _FEWEST_STEPS), self._workload.steps(self._reference) / _FACTOR**2)

    def _affordable_steps(self, candidate: Candidate) -> float:
        """How many its last training could have."""
        steps = (1 - _LOOKS_SHARE) * self._time / self._waves / self._likely_step_seconds(candidate)
        shards = self._workload.shards(candidate, self._state.workers)
        return min(self._workload.steps(candidate), steps * _speedup(shards))

    def _useful_examples(self, candidate: Candidate) -> float:
        """Those of its last training, where repeats count less (Muennighoff and others, 2023)."""
        most = max(_USEFUL_STEPS, _USEFUL_EPOCHS * self._workload.steps_an_epoch(candidate))
        steps = -most * math.expm1(-self._affordable_steps(candidate) / most)
        return steps * candidate.training.batch

    # The last training

    @property
    def _finalists(self) -> list[Trial]:
        looked_at = {trial.candidate.point for trial in self._looks}
        return [t for t in self._state.trials if not t.look and t.candidate.point in looked_at]

    def _final(self, workers: int) -> Order | None:
        """The best candidate that has not had all the training that there is time for."""
        state, leaders = self._state, self._ranked()
        if workers < min(state.settings.trainings, state.workers):
            return None
        finalists = self._finalists
        rivals = [trial for trial in finalists if trial.status != "failed"]
        longest = max((self._work(trial) for trial in rivals if trial.costs), default=0.0)
        failed = [trial.values for trial in finalists if trial.status == "failed"]
        for look in (each for each in leaders if each.values not in failed):
            order = self._fitted(look, workers)
            assert isinstance(order.subject, Candidate)
            steps = self._workload.steps(order.subject)
            own = [self._workload.steps(t.candidate) for t in rivals if t.values == look.values]
            if own and steps <= _MUCH_LONGER * max(own):
                continue
            if order.subject.budget and steps < self._workload.steps(look.candidate):
                state.is_out_of_time = True
                return None  # The look itself is the better model.
            # A training that is much shorter than an earlier one will not win.
            if order.subject.budget and steps * self._step_seconds(look) < longest / _MUCH_LONGER:
                state.is_out_of_time = True
            elif state.accepts(order.subject, in_time=False):
                return order
        return None

    def _fitted(self, look: Trial, workers: int) -> Order:
        state, candidate = self._state, look.candidate.cut_to(None)
        seconds = _SHARE_TO_FILL * (state.time_left - look.overhead)
        if self._seconds_in_full(look) <= seconds:
            return Order(candidate)
        shards = self._workload.shards(candidate, workers // state.settings.trainings)
        steps = self._workload.steps(candidate) * seconds / self._seconds_in_full(look)
        steps = max(1, steps * _speedup(shards))
        is_cut = steps < self._workload.steps(candidate)
        return Order(candidate.cut_to(int(steps) if is_cut else None), shards=shards)

    # Timings

    @property
    def _waves(self) -> int:
        """How many of a trial's folds and repeats each worker has to train in turn."""
        return math.ceil(self._state.settings.trainings / self._state.workers)

    def _likely_step_seconds(self, candidate: Candidate) -> float:
        state, workload = self._state, self._workload
        if not state.costs.known:
            return workload.rough_step_seconds(candidate)
        [seconds] = state.costs.epoch_seconds([candidate]) / state.settings.trainings
        return float(seconds / workload.steps_an_epoch(candidate))

    def _step_seconds(self, trial: Trial) -> float:
        steps = self._workload.steps_an_epoch(trial.candidate) * self._state.settings.trainings
        return self._state.costs.epoch_cost(trial) / steps

    def _seconds_in_full(self, look: Trial) -> float:
        steps = self._workload.steps(look.candidate.cut_to(None))
        return self._waves * steps * self._step_seconds(look)

    def _work(self, trial: Trial) -> float:
        """The seconds that one core would need for one of its trainings."""
        steps = min(
            self._workload.steps(trial.candidate),
            len(trial.costs) * self._workload.steps_an_epoch(trial.candidate),
        )
        return steps * self._step_seconds(trial) * _speedup(trial.shards)

    def _seconds(self, look: Trial) -> float:
        is_running = look.status == "running"
        return self._state.costs.to_finish(look) if is_running else look.overhead + sum(look.costs)


def _network(candidate: Candidate) -> Hashable:
    return candidate.layers, candidate.params, candidate.flops


def _speedup(shards: int) -> float:
    return 1 + _GAIN_A_CORE * (shards - 1)
