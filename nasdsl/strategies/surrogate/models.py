"""What one objective will be at the end of training."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain, compress, islice
from typing import NamedTuple, final

import numpy as np
from scipy.special import softmax

from nasdsl.ir.training import Objective
from nasdsl.space import Candidate
from nasdsl.strategies.base import rungs
from nasdsl.strategies.costs import Array
from nasdsl.strategies.surrogate.features import Encoder
from nasdsl.strategies.surrogate.gp import (
    FAITHFUL,
    MISLEADING,
    Kernel,
    Points,
    Posterior,
    fit_kernel,
)
from nasdsl.strategies.trial import Trial

Warp = Callable[[Array], Array]

_FACTOR = 3
_MAX_STEPS = 4
_KERNEL_POINTS = 110
_POSTERIOR_POINTS = 300
"""The work grows with the cube of the points, so a long search keeps the best and the latest."""
_HEADROOM = 0.3
_NEGLIGIBLE = 0.005


def pauses(candidate: Candidate) -> list[int]:
    """The epoch counts at which a trial is looked at."""
    return rungs(candidate.training.epochs, _FACTOR)[-_MAX_STEPS:]


class Normal(NamedTuple):
    """Normal distributions, on a scale where more is better."""

    mean: Array
    deviation: Array


class Surrogate(ABC):
    @abstractmethod
    def update(self, trials: Sequence[Trial]) -> None:
        """Learn from the trials as they stand."""

    @abstractmethod
    def of_candidates(self, candidates: Sequence[Candidate]) -> Normal: ...

    def of_trials(self, trials: Sequence[Trial]) -> Normal:
        return self.of_candidates([trial.candidate for trial in trials])


@final
class ExactSize(Surrogate):
    """A size, which needs no training."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def update(self, trials: Sequence[Trial]) -> None:
        pass

    def of_candidates(self, candidates: Sequence[Candidate]) -> Normal:
        sizes = np.log1p([float(c.size(self._objective.metric) or 0) for c in candidates])
        return Normal(self._objective.gain(1) * sizes, np.full(len(sizes), 1e-6))


class _Reading(NamedTuple):
    trial: Trial
    earliness: float
    gain: float
    """Minus infinity for a trial that failed."""


@final
class LearnedSurrogate(Surrogate):
    """A metric or the latency, which only training tells."""

    def __init__(self, objective: Objective, encoder: Encoder, in_steps: bool) -> None:
        self._objective, self._encoder, self._in_steps = objective, encoder, in_steps
        self._fitted: tuple[list[_Reading], list[tuple[Kernel, float]]] | None = None
        self._posteriors: list[Posterior] = []
        self._chances: Array = np.empty(0)
        self._warp: Warp = np.zeros_like

    def update(self, trials: Sequence[Trial]) -> None:
        readings = {trial: found for trial in trials if (found := self._read(trial))}
        if not any(math.isfinite(found[-1].gain) for found in readings.values()):
            self._posteriors = []
            return
        chosen = _select(readings, _POSTERIOR_POINTS, with_paused=True)
        points, scores, self._warp = self._tabulate(chosen)
        kernels, evidence = zip(*self._kernels(readings), strict=True)
        chances = softmax(evidence)
        likely = chances > _NEGLIGIBLE
        self._chances = chances[likely] / chances[likely].sum()
        self._posteriors = [Posterior(k, points, scores) for k in compress(kernels, likely)]
        if running := [trial for trial in trials if trial.status == "running"]:
            self._posteriors = [
                p.with_kriging_believer(self._finals(running)) for p in self._posteriors
            ]

    def of_candidates(self, candidates: Sequence[Candidate]) -> Normal:
        count = len(candidates)
        features = self._encoder.encode(candidates)
        return self._predict(Points(features, np.zeros(count), np.full(count, -1)))

    def of_trials(self, trials: Sequence[Trial]) -> Normal:
        mean, deviation = self._predict(self._finals(trials))
        gains = np.array([self._gain(trial, None) for trial in trials], dtype=float)
        if not self._posteriors:
            return Normal(mean, deviation)
        reached = self._warp(gains)
        ended = np.array([trial.is_trained for trial in trials], dtype=bool)
        # A trial keeps its best epoch, so it cannot end below where it stands.
        return Normal(np.where(ended, reached, np.maximum(mean, reached)), deviation)

    def _predict(self, finals: Points) -> Normal:
        if not self._posteriors:
            return Normal(np.zeros(len(finals.trials)), np.ones(len(finals.trials)))
        means, deviations = np.stack([p.predict(finals) for p in self._posteriors], axis=1)
        mean = self._chances @ means
        return Normal(mean, np.sqrt(self._chances @ (deviations**2 + (means - mean) ** 2)))

    def _finals(self, trials: Sequence[Trial]) -> Points:
        return self._points(trials, np.zeros(len(trials)))

    def _points(self, trials: Sequence[Trial], earliness: Array) -> Points:
        features = self._encoder.encode([trial.candidate for trial in trials])
        return Points(features, earliness, np.array([trial.id for trial in trials], dtype=np.intp))

    def _gain(self, trial: Trial, epochs: int | None) -> float:
        value = trial.value(self._objective, epochs)
        return (
            -math.inf if value is None or not math.isfinite(value) else self._objective.gain(value)
        )

    def _read(self, trial: Trial) -> list[_Reading]:
        if trial.status == "failed":
            return [_Reading(trial, 0.0, -math.inf)]
        done, epochs = len(trial.curve), trial.training.epochs
        seen = done if trial.is_trained else done + 1
        early = [step for step in pauses(trial.candidate) if step < seen] if self._in_steps else []
        readings = [
            _Reading(trial, math.log(epochs / step, _FACTOR**2), self._gain(trial, step))
            for step in early
        ]
        if trial.is_trained:
            readings.append(_Reading(trial, 0.0, self._gain(trial, None)))
        return [reading for reading in readings if math.isfinite(reading.gain)]

    def _kernels(self, readings: dict[Trial, list[_Reading]]) -> list[tuple[Kernel, float]]:
        """Fitted without the last few trials, so that it seldom needs fitting again."""
        stride = 2 ** max(len(readings).bit_length() - 4, 0)
        settled = dict(islice(readings.items(), len(readings) // stride * stride))
        chosen = _select(settled, _KERNEL_POINTS, with_paused=False)
        if self._fitted is None or self._fitted[0] != chosen:
            points, scores, _ = self._tabulate(chosen)
            priors = [FAITHFUL, MISLEADING] if points.earliness.any() else [FAITHFUL]
            self._fitted = (
                chosen,
                [fit_kernel(points, scores, self._encoder.groups, p) for p in priors],
            )
        return self._fitted[1]

    def _tabulate(self, readings: list[_Reading]) -> tuple[Points, Array, Warp]:
        trials, earliness, gains = zip(*readings, strict=True)
        warp = _warp(np.array(gains), np.array(earliness))
        # Until a trial has ended, the furthest epoch seen stands in for the end.
        points = self._points(trials, np.array(earliness) - min(earliness))
        return points, warp(np.array(gains)), warp


def _select(readings: dict[Trial, list[_Reading]], limit: int, with_paused: bool) -> list[_Reading]:
    """About `limit` readings, of whole trials: the best and the latest in turn."""
    best = sorted(readings, key=lambda trial: readings[trial][-1].gain, reverse=True)
    kept = {trial for trial in readings if with_paused and trial.status == "paused"}
    count = sum(len(readings[trial]) for trial in kept)
    for trial in chain.from_iterable(zip(best, reversed(readings), strict=True)):
        if count >= limit:
            break
        if trial not in kept:
            kept.add(trial)
            count += len(readings[trial])
    return [reading for trial, found in readings.items() if trial in kept for reading in found]


def _warp(gains: Array, earliness: Array) -> Warp:
    """A scale that spreads out the best scores and draws in the worst.

    It is the logarithm of the gap to a little beyond the best, so that a few disastrous trials do
    not make all the good ones look alike. Its unit is the spread among trials at the same epoch.
    Failures count as the worst seen.
    """
    finite = gains[np.isfinite(gains)]
    if not len(finite):
        return np.zeros_like
    best, worst = finite.max(), finite.min()
    headroom = _HEADROOM * (best - np.median(finite) or best - worst or 1.0)
    if len(finite) < len(gains):
        worst -= headroom

    def stretch(values: Array) -> Array:
        stretched: Array = -np.log(best - np.clip(values, worst, best) + headroom)
        return stretched

    scores = stretch(gains)
    _, stage, counts = np.unique(earliness, return_inverse=True, return_counts=True)
    scatter = scores - (np.bincount(stage, scores) / counts)[stage]
    spread = np.sqrt(scatter @ scatter / max(len(scores) - len(counts), 1))
    centre, unit = scores.mean(), float(np.max([spread, scores.std() / 10, 1e-3]))
    return lambda values: (stretch(values) - centre) / unit
