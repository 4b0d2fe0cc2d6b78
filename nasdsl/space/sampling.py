"""Random candidates: rejection sampling, mutation, and hill climbing under a tight `require`."""

import re
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from random import Random

from nasdsl.expressions.domains import Domain
from nasdsl.expressions.evaluator import Decision
from nasdsl.ir.expressions import Value
from nasdsl.space.candidate import Candidate
from nasdsl.space.interpreter.context import Context
from nasdsl.space.interpreter.single import Attempt, Rejection, attempt

DRAWS = 30
"""Tried before climbing."""
CLIMBS, CLIMB_STEPS, WANDER_STEPS = 3, 400, 30
COUNT_SHARE = 0.25
"""Of mutations that add or drop a layer, however many other decisions there are."""
STEP_SHARE = 0.7
"""Of changes to an ordered value that go to one nearby."""
STEP_SPREAD = 0.15
REDRAWS = 50
Values = Mapping[str, Value]
Complete = Callable[[Values], Attempt]
"""Makes an attempt from some of its values."""


def keeping(context: Context, otherwise: Callable[[Domain], Value], values: Values) -> Attempt:
    """Keep these values where they apply, and have `otherwise` pick the rest."""

    def choose(decision: Decision) -> Value:
        kept = decision.domain.find(values[decision.name]) if decision.name in values else None
        return otherwise(decision.domain) if kept is None else kept

    return attempt(context, choose)


def drawing(context: Context, rng: Random) -> Complete:
    return lambda values: keeping(context, lambda domain: domain.draw(rng), values)


def diagonal(context: Context, position: float, values: Values | None = None) -> Attempt:
    """Every other decision at one position between its lowest and its highest value."""
    return keeping(context, lambda domain: domain.at(position), values or {})


def within(budget: int, attempts: Iterator[Attempt]) -> Iterator[Attempt]:
    """The first attempts, until they have taken this much work."""
    for made in attempts:
        yield made
        budget -= made.work
        if budget <= 0:
            return


def draws(context: Context, rng: Random) -> Iterator[Attempt]:
    while True:
        yield attempt(context, lambda decision: decision.domain.draw(rng))


def find(complete: Complete, rng: Random) -> Attempt:
    """An allowed candidate, or else the nearest miss."""
    misses = []
    for _ in range(DRAWS):
        made = complete({})
        if isinstance(made, Candidate) or not made.decisions:
            return made
        misses.append(made)
    misses.sort(key=attrgetter("distance"))
    for index in range(CLIMBS):
        made = _climb(misses[index], complete, rng)
        if isinstance(made, Candidate):
            return wander(made, complete, rng)
        misses[index] = made
    return min(misses, key=attrgetter("distance"))


def wander(candidate: Candidate, complete: Complete, rng: Random) -> Candidate:
    """Move about among the allowed candidates, so as not to stay on the edge of their region."""
    for _ in range(WANDER_STEPS):
        step = complete(mutated(candidate.values, candidate.decisions, rng))
        candidate = step if isinstance(step, Candidate) else candidate
    return candidate


def _climb(miss: Rejection, complete: Complete, rng: Random) -> Attempt:
    sizes = (decision.domain.size or CLIMB_STEPS for decision in miss.decisions.values())
    patience, stalled = min(CLIMB_STEPS // 4, 5 * sum(sizes)), 0
    for _ in range(CLIMB_STEPS + 5 * len(miss.values)):
        made = complete(mutated(miss.values, miss.decisions, rng))
        if isinstance(made, Candidate):
            return made
        stalled = 0 if made.distance < miss.distance else stalled + 1
        miss = made if made.distance <= miss.distance else miss
        if stalled > patience:
            break
    return miss


def mutated(
    values: Mapping[str, Value], decisions: Mapping[str, Decision], rng: Random
) -> dict[str, Value]:
    """The values to keep. Those that the change brings into play are missing."""
    free = [decision for decision in decisions.values() if decision.domain.size != 1]
    if not free:
        return dict(values)
    counts = [decision for decision in free if decision.is_count]
    decision = rng.choice(counts if counts and rng.random() < COUNT_SHARE else free)
    old = values[decision.name]
    new = _another(decision.domain, old, rng)
    changed = {**values, decision.name: new}
    if decision.is_count and decision.domain.ordered and isinstance(old, int):
        return _renumbered(changed, decision.owner, rng.randint(0, min(old, new)), new - old)
    return changed


def _another(domain: Domain, old: Value, rng: Random) -> Value:
    if domain.ordered and rng.random() < STEP_SHARE:
        least = 1 / (domain.size - 1) if domain.size else 0.01
        step = rng.choice((-1, 1)) * max(least, abs(rng.gauss(0, STEP_SPREAD)))
        for new in (domain.at(domain.position(old) + move) for move in (step, -step)):
            if new != old:
                return new
    others = (domain.draw(rng) for _ in range(REDRAWS))
    return next((new for new in others if new != old), old)


def _renumbered(values: dict[str, Value], path: str, start: int, change: int) -> dict[str, Value]:
    """Open or close a gap at repetition `start`, so that the other layers keep their values."""
    numbered = re.compile(rf"{re.escape(path)}\.(\d+)((?:\..*)?)")
    kept = {}
    for name, value in values.items():
        match = numbered.fullmatch(name)
        if match is None or int(match[1]) < start:
            kept[name] = value
        elif int(match[1]) + change >= start:
            kept[f"{path}.{int(match[1]) + change}{match[2]}"] = value
    return kept
