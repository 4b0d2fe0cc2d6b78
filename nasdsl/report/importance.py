"""Which decisions mattered: how much of the trials' ranking each one explains.

An effect is clear if shuffled scores seldom give any decision one so large (Westfall and Young,
1993). Each clear one is taken out of the ranking before the others are judged again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nasdsl.report.axes import Axis
from nasdsl.results.result import Result
from nasdsl.results.scores import Metrics
from nasdsl.syntax.printer import brief_value

FEWEST_TRIALS = 8
ENOUGH_TRIALS = 20
MOST_BANDS = 6
SHUFFLES, BY_CHANCE = 1000, 0.025
ALIKE = 0.9
"""Of an effect. Another decision that explains as much, and nothing more, is named with it."""
Array = NDArray[np.float64]
Groups = dict[str, list[int]]
"""For each band of a decision, the trials in it."""


class Band(NamedTuple):
    """The trials that took one value, or neighbouring numbers."""

    label: str
    standing: float
    """Their mean place, from 0 for the worst trial to 1 for the best."""


@dataclass(frozen=True)
class Effect:
    name: str
    share: float
    """Of the variance in rank, less what chance would explain."""
    is_clear: bool
    bands: list[Band]
    """In the order of their values."""
    twins: tuple[str, ...] = ()
    """Decisions that split these trials alike, so that any of them may be the cause."""

    @property
    def best(self) -> Band:
        return max(self.bands, key=lambda band: band.standing)


@dataclass(frozen=True)
class Importance:
    effects: list[Effect]
    """The largest first."""
    trials: int
    epochs: int | None
    """Where unfinished trials count, the epoch at which all were compared."""


def importance(
    results: Sequence[Result], curves: Mapping[int, list[Metrics]], axes: Sequence[Axis]
) -> Importance | None:
    """None where there are too few trials to tell."""
    scored = [result for result in results if result.metrics and curves.get(result.id)]
    # Trainings of other lengths do not compare, so the larger group stands for the search.
    groups = ([result for result in scored if result.look == rung] for rung in (0, 1))
    scored = max(groups, key=len)
    if len(scored) < FEWEST_TRIALS:
        return None
    gains, epochs = _fair_gains(scored, curves)
    ordered = sorted(gains.values())
    ends = [bisect_left(ordered, gain) + bisect_right(ordered, gain) for gain in gains.values()]
    places = np.array(ends) / (2 * len(ordered))
    grouped = {axis.name: _grouped(axis, list(gains)) for axis in axes}
    telling = {
        name: groups
        for name, groups in grouped.items()
        if 1 < len(groups) <= sum(map(len, groups.values())) - 2
    }
    return Importance(_effects(telling, places) if places.var() else [], len(places), epochs)


def _fair_gains(
    scored: list[Result], curves: Mapping[int, list[Metrics]]
) -> tuple[dict[Result, float], int | None]:
    """Trials are compared after equal training: as much as leaves enough of them to compare."""
    goal, needed = scored[0].run.setup.metric, max(ENOUGH_TRIALS, len(scored) // 4)
    complete = [result for result in scored if result.status == "complete"]
    missing = min(needed, len(scored)) - len(complete)
    if missing <= 0:
        return {result: goal.gain(result.metrics[goal.metric]) for result in complete}, None
    lengths = [len(curves[result.id]) for result in scored if result.status != "complete"]
    epochs = sorted(lengths, reverse=True)[missing - 1]
    return {
        result: max(goal.gain(point[goal.metric]) for point in curves[result.id][:epochs])
        for result in scored
        if result.status == "complete" or len(curves[result.id]) >= epochs
    }, epochs


def _effects(decisions: dict[str, Groups], places: Array) -> list[Effect]:
    rng, rest, total = np.random.default_rng(0), places.copy(), len(places) * places.var()

    def effect(name: str, explained: Array, is_clear: bool, twins: Sequence[str] = ()) -> Effect:
        groups = decisions[name].items()
        bands = [Band(label, float(places[at].mean())) for label, at in groups]
        share = max(0.0, float(explained[0] - explained[1:].mean()) / total)
        return Effect(name, share, is_clear, bands, tuple(twins))

    clear: list[Effect] = []
    names, between = list(decisions), dict[str, Array]()
    while names:
        rankings = np.vstack([rest, rng.permuted(np.tile(rest, (SHUFFLES, 1)), axis=1)])
        between = {name: _between(decisions[name], rankings) for name in names}
        scores = np.array([(x - x.mean()) / (x.std() + 1e-9) for x in between.values()])
        if np.mean(scores.max(axis=0) >= scores[:, 0].max() - 1e-9) > BY_CHANCE:
            break
        name = names.pop(int(scores[:, 0].argmax()))
        inside = np.concatenate(list(decisions[name].values()))
        for trials in decisions[name].values():
            rankings[0, trials] += rest[inside].mean() - rest[trials].mean()
        rest = rankings[0]
        twins = [
            other
            for other in names
            if between[other][0] - _between(decisions[other], rest[None])[0]
            >= ALIKE * between[name][0]
        ]
        clear.append(effect(name, between[name], True, twins))
        names = [other for other in names if other not in twins]
    unclear = [effect(name, between[name], False) for name in names]
    return clear + sorted(unclear, key=lambda each: -each.share)


def _between(groups: Groups, rankings: Array) -> Array:
    """For each ranking, the sum of squares between the bands, among the trials that have one."""
    sums = np.array([rankings[:, trials].sum(axis=1) for trials in groups.values()])
    sizes = np.array([[len(trials)] for trials in groups.values()])
    between: Array = (sums**2 / sizes).sum(axis=0) - sums.sum(axis=0) ** 2 / sizes.sum()
    return between


def _grouped(axis: Axis, results: list[Result]) -> Groups:
    by_value: dict[float | str, list[int]] = {}
    for number, result in enumerate(results):
        if axis.name in result.values:
            by_value.setdefault(axis.cell(result.values[axis.name]), []).append(number)
    count = sum(map(len, by_value.values()))
    most = min(MOST_BANDS, max(2, round(sqrt(count / 2))))
    bands: dict[int, list[float | str]] = {}
    passed = 0
    for index, value in enumerate(sorted(by_value)):
        is_banded = axis.is_numeric and len(by_value) > most
        middle = passed + len(by_value[value]) / 2
        bands.setdefault(int(middle * most / count) if is_banded else index, []).append(value)
        passed += len(by_value[value])
    return {
        " to ".join(dict.fromkeys(map(brief_value, (values[0], values[-1])))): [
            number for value in values for number in by_value[value]
        ]
        for values in bands.values()
    }
