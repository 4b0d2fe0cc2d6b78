"""How long training will take, learned from the epochs timed so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from nasdsl.ir.device import CPU, DeviceProfile
from nasdsl.space import Candidate
from nasdsl.strategies.trial import Trial

Array = NDArray[np.float64]

_TRUST = 0.1
_EFFORT_EXPONENT = 0.3
_RECENT = 200
_PATIENCES = 4
"""Until a training has ended, one with `patience` is taken to last this many times as long."""
_VALIDATION_COST = 0.6
_SHARD_EXAMPLES, _SHARD_FLOPS = 32, 1e8
"""Smaller shards make batch normalisation noisy, or take less time than handing them over."""


@dataclass(frozen=True)
class Workload:
    """What a search knows of its trainings before any is timed. A `Study` knows none of it."""

    examples: int
    validation_examples: int = 0
    cores: int = 1
    """The most that can work on one training."""
    can_stretch: bool = True
    """Whether a schedule's length can change on the way, at no cost."""
    profile: DeviceProfile = CPU

    @property
    def validation_share(self) -> float:
        """The time that an epoch's validation takes, roughly, as a share of its training."""
        return _VALIDATION_COST * self.validation_examples / self.examples

    def steps_an_epoch(self, candidate: Candidate) -> int:
        return math.ceil(self.examples / candidate.training.batch)

    def steps(self, candidate: Candidate) -> int:
        return candidate.training.total_steps(self.steps_an_epoch(candidate))

    def epochs(self, candidate: Candidate) -> float:
        """With the part of one that a budget in steps leaves."""
        return self.steps(candidate) / self.steps_an_epoch(candidate)

    def likely_steps(self, candidate: Candidate) -> float:
        return min(
            self.steps(candidate), _likely_epochs(candidate) * self.steps_an_epoch(candidate)
        )

    def rough_step_seconds(self, candidate: Candidate) -> float:
        flops = candidate.trained.flops * self.examples / self.steps_an_epoch(candidate)
        return self.profile.estimate_step_seconds(len(candidate.layers), flops)

    def shards(self, candidate: Candidate, idle: int) -> int:
        """One under `precision=float32`, which promises the very steps of `fit`."""
        batch = 0 if candidate.training.precision == "float32" else candidate.training.batch
        useful = min(batch / _SHARD_EXAMPLES, batch * candidate.trained.flops / _SHARD_FLOPS)
        return max(1, min(self.cores, idle, int(useful)))


def _likely_epochs(candidate: Candidate) -> int:
    epochs, patience = candidate.training.epochs, candidate.training.patience
    return epochs if patience is None else min(epochs, _PATIENCES * max(patience, 1))


class Costs:
    """Forecasts of epochs and seconds. With nothing timed yet, everything takes no time."""

    def __init__(
        self, trials: Sequence[Trial], untested_pace: float = 1.0, workload: Workload | None = None
    ) -> None:
        """Earlier timings are multiplied by `untested_pace` until new ones show the present one."""
        self._workload = workload
        uncut = (trial for trial in trials if not trial.training.steps)
        ended = [t for t in uncut if t.status == "complete" and t.curve][-_RECENT:]
        shares = [len(t.curve) / t.training.epochs for t in ended]
        self._share_trained = fmean(shares) if shares else None

        # A table of final scores, reported in one go, has no training whose size would matter.
        stepwise = any(len(trial.curve) > 1 or trial.status == "paused" for trial in trials)
        self._effort_exponent = _EFFORT_EXPONENT if stepwise else 0.0

        timed = [trial for trial in trials if any(trial.costs)][-_RECENT:]
        self.known = bool(timed)
        earlier = [trial for trial in timed if any(trial.costs[: trial.timed_earlier])]
        prior = np.array((workload.profile if workload else CPU).cost_exponents)
        self._pace = _pace(earlier, timed, prior) or untested_pace
        overheads = [trial.overhead * (self._pace if trial.timed_earlier else 1) for trial in timed]
        self.overhead = median(overheads) if timed else 0.0
        self._exponents, self._offset = _power_law(timed, list(map(self.epoch_cost, timed)), prior)

    def epoch_cost(self, trial: Trial) -> float:
        new = trial.costs[trial.timed_earlier :]
        seconds = fmean(new) if any(new) else self._pace * fmean(trial.costs)
        # A budget in steps may have cut its last epoch short.
        return seconds * max(1, len(trial.costs) / self._most_epochs(trial.candidate))

    def _most_epochs(self, candidate: Candidate) -> float:
        return self._workload.epochs(candidate) if self._workload else math.inf

    def epochs(self, candidate: Candidate) -> float:
        """How many epochs its training will last, which `patience` may cut short."""
        likely: float = _likely_epochs(candidate)
        if self._share_trained is not None:
            likely = candidate.training.epochs * self._share_trained
        return min(likely, self._most_epochs(candidate))

    def epochs_left(self, trial: Trial) -> float:
        return max(self.epochs(trial.candidate) - len(trial.curve), 1)

    def effort(self, candidate: Candidate) -> float:
        """A stand-in for an epoch's seconds that rests on no timing."""
        return float((1 + candidate.trained.flops) ** self._effort_exponent)

    def epoch_seconds(self, candidates: Sequence[Candidate]) -> Array:
        seconds: Array = np.exp(_log_sizes(candidates) @ self._exponents + self._offset)
        return seconds

    def to_train(self, candidates: Sequence[Candidate]) -> Array:
        """Seconds to train each in full."""
        epochs = np.array([self.epochs(candidate) for candidate in candidates])
        seconds: Array = self.overhead + self.epoch_seconds(candidates) * epochs
        return seconds

    def to_finish(self, trial: Trial) -> float:
        """Seconds to train the rest of it."""
        if not trial.costs:
            return float(self.to_train([trial.candidate])[0])
        return self.epoch_cost(trial) * self.epochs_left(trial)


def _pace(earlier: Sequence[Trial], timed: Sequence[Trial], prior: Array) -> float | None:
    """How long epochs take now, as a multiple of what they took, perhaps on a busier machine."""
    retimed = [trial for trial in timed if any(trial.costs[trial.timed_earlier :])]
    if not earlier or not retimed:
        return None
    before = {trial: fmean(trial.costs[: trial.timed_earlier]) for trial in earlier}
    exponents, offset = _power_law(earlier, list(before.values()), prior)
    forecasts = np.exp(_log_sizes([trial.candidate for trial in retimed]) @ exponents + offset)
    return median(
        fmean(trial.costs[trial.timed_earlier :]) / before.get(trial, float(forecast))
        for trial, forecast in zip(retimed, forecasts, strict=True)
    )


def _power_law(
    trials: Sequence[Trial], epoch_seconds: Sequence[float], prior: Array
) -> tuple[Array, float]:
    """Its exponents and its offset, by ridge regression towards the `prior` exponents."""
    if not trials:
        return prior, -np.inf
    sizes, seconds = _log_sizes([trial.candidate for trial in trials]), np.log(epoch_seconds)
    centred = sizes - sizes.mean(axis=0)
    ridge = centred.T @ centred + _TRUST * np.eye(len(prior))
    exponents = prior + np.linalg.solve(ridge, centred.T @ (seconds - sizes @ prior))
    return exponents, float(np.mean(seconds - sizes @ exponents))


def _log_sizes(candidates: Sequence[Candidate]) -> Array:
    sizes = [
        (c.trained.flops, c.trained.params, c.training.batch, len(c.layers)) for c in candidates
    ]
    logs: Array = np.log1p(np.array(sizes, dtype=float).reshape(-1, len(CPU.cost_exponents)))
    return logs
