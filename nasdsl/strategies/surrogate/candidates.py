"""The candidates that the model is asked about.

Making a candidate costs far more than scoring one, so they are made in seeded batches that can be
remembered without changing any choice.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from math import copysign
from random import Random

from nasdsl.space import Candidate, Space

_BATCH = 32
_LEAST_BATCH = 4
_DRAWS_A_BATCH = 1_500
"""Batches are smaller where samples are slow: in deep networks, or under a tight `require`."""
_BATCHES = 8
_TRIALS_A_BATCH = 4
"""After this many trials the oldest batch of samples makes way for a new one."""
_NEIGHBOURS = 32
_MUTANTS = 4
_REMEMBERED = 48
_FEW_VALUES = 6
_STEPS = (-0.3, -0.08, 0.08, 0.3)
_TWINS_WITHIN = 0.02
"""As a share of a continuous range."""


class _Metered(Random):
    """Counts its draws: a measure of work that, unlike time, is the same in every run."""

    draws = 0

    def random(self) -> float:
        self.draws += 1
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        self.draws += 1
        return super().getrandbits(k)


class CandidatePool:
    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._seed = seed
        self._batch = lru_cache(2 * _BATCHES)(self._draw_batch)
        self._neighbours: dict[object, list[Candidate]] = {}

    def samples(self, trials: int) -> list[Candidate]:
        """Random candidates, of which a few change as the trials go by."""
        first = trials // _TRIALS_A_BATCH
        return distinct(c for index in range(first, first + _BATCHES) for c in self._batch(index))

    def neighbours(self, candidate: Candidate) -> list[Candidate]:
        """Candidates that differ from this in one value or one layer."""
        found = self._neighbours.pop(candidate.key, None)
        if found is None:
            found = distinct(self._vary(candidate))
        self._neighbours[candidate.key] = found
        if len(self._neighbours) > _REMEMBERED:
            del self._neighbours[next(iter(self._neighbours))]
        return found

    def _draw_batch(self, index: int) -> list[Candidate]:
        rng, batch = _Metered(f"{self._seed}:batch:{index}"), []
        for candidate in islice(iter(lambda: self._space.sample(rng), None), _BATCH):
            batch.append(candidate)
            if len(batch) >= _LEAST_BATCH and rng.draws > _DRAWS_A_BATCH:
                break
        return batch

    def _vary(self, candidate: Candidate) -> Iterator[Candidate | None]:
        rng = Random(f"{self._seed}:{sorted(candidate.values.items())}")
        changes: list[dict[str, object]] = []
        for name, value in candidate.values.items():
            domain = candidate.decisions[name].domain
            if domain.ordered and (domain.size is None or domain.size > _FEW_VALUES):
                here, least = domain.position(value), 1 / (domain.size - 1) if domain.size else 0
                steps = (copysign(max(abs(s) * rng.uniform(0.3, 1.7), least), s) for s in _STEPS)
                others = [domain.at(min(max(here + step, 0.0), 1.0)) for step in steps]
            else:
                others = list(domain.values())
            changes += [{name: other} for other in others if other != value]
        for change in rng.sample(changes, min(len(changes), _NEIGHBOURS)):
            yield self._space.vary(candidate.values | change, rng)
        if any(decision.is_count for decision in candidate.decisions.values()):
            for _ in range(_MUTANTS):
                yield self._space.mutate(candidate, rng)


def distinct(candidates: Iterable[Candidate | None]) -> list[Candidate]:
    return list({c.key: c for c in candidates if c is not None}.values())


def are_twins(one: Candidate, other: Candidate) -> bool:
    """Whether they differ so little that a second training would only repeat the first."""

    def is_alike(name: str) -> bool:
        domain, first, second = one.decisions[name].domain, one.values[name], other.values[name]
        if first == second or domain.size is not None:
            return bool(first == second)
        return abs(domain.position(first) - domain.position(second)) < _TWINS_WITHIN

    return one.values.keys() == other.values.keys() and all(map(is_alike, one.values))
