"""How much a candidate is expected to improve on the trials that are done."""

from collections.abc import Sequence
from random import Random

import numpy as np
from scipy.special import ndtr

from nasdsl.space import Candidate
from nasdsl.strategies.costs import Array
from nasdsl.strategies.surrogate.models import Normal, Surrogate
from nasdsl.strategies.trial import Trial

_THRESHOLDS = 64


class Acquisition:
    """Expected hypervolume improvement, by Monte Carlo over epsilon-constraints.

    Each draw puts a threshold on every objective but the first. Its value is the constrained
    expected improvement (Gardner and others, 2014): that on the best first objective among the
    trials within the thresholds, times the chance of being within them. With one objective this is
    plain expected improvement.
    """

    def __init__(
        self,
        surrogates: Sequence[Surrogate],
        incumbents: Sequence[Trial],
        sample: Sequence[Candidate],
        rng: Random,
    ) -> None:
        self._surrogates = surrogates
        lead, *others = surrogates
        scores = lead.of_trials(incumbents).mean
        clears = np.ones((len(incumbents), _THRESHOLDS if others else 1), dtype=bool)
        self._thresholds: list[Array] = []
        for surrogate in others:
            held = surrogate.of_trials(incumbents).mean
            possible = np.concatenate([held, surrogate.of_candidates(sample).mean])
            levels = (
                np.array(rng.sample(range(_THRESHOLDS), _THRESHOLDS)) + rng.random()
            ) / _THRESHOLDS
            span = max(np.ptp(possible), 1e-3)
            # Everything clears half the thresholds, so the best lead score is sought at any price.
            thresholds = possible.min() + span * (2 * levels - 1)
            clears &= held[:, None] >= thresholds
            self._thresholds.append(thresholds)
        floor = scores.min() - (0.5 if others else 0.0)
        self._records = np.where(clears, scores[:, None], floor).max(axis=0)

    def of_candidates(self, candidates: Sequence[Candidate]) -> Array:
        return self._of([surrogate.of_candidates(candidates) for surrogate in self._surrogates])

    def of_trials(self, trials: Sequence[Trial]) -> Array:
        return self._of([surrogate.of_trials(trials) for surrogate in self._surrogates])

    def _of(self, predictions: list[Normal]) -> Array:
        lead, *others = predictions
        z = _margins(lead, self._records)
        gain = lead.deviation[:, None] * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        for prediction, thresholds in zip(others, self._thresholds, strict=True):
            gain *= ndtr(_margins(prediction, thresholds))
        improvement: Array = gain.mean(axis=1)
        return improvement


def _margins(prediction: Normal, levels: Array) -> Array:
    """By how many standard deviations each prediction lies above each level."""
    return (prediction.mean[:, None] - levels) / prediction.deviation[:, None]
