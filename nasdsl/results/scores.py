"""From epochs to a trial's score, and how large a difference between scores is only noise."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, variance

from nasdsl.ir.training import Objective

STANDARD_ERRORS = 2
RIVALS = 10
"""The runners-up whose differences from the best give the estimate."""

Metrics = dict[str, float]


def better(earlier: Metrics, later: Metrics, objective: Objective) -> Metrics:
    """Of equal merit, the earlier epoch wins, as it does for the weights that a worker keeps."""
    return max(earlier, later, key=objective.merit)


def best_training(scores: list[Metrics], objective: Objective) -> int:
    """The repeat or fold whose model stands for a trial."""
    gains = {n: objective.gain(each[objective.metric]) for n, each in enumerate(scores) if each}
    return max(gains, key=gains.__getitem__, default=0)


def mean_metrics(scores: list[Metrics]) -> Metrics:
    if len(scores) < 2:
        return scores[0] if scores else {}
    return {name: fmean(score[name] for score in scores) for name in scores[0]}


def noise_margin(scores: Sequence[Sequence[float]], metric: str, examples: int) -> float | None:
    """`scores` has those of each complete trial's trainings, best first. None if it is unknown."""
    if not scores or not scores[0]:
        return None
    best, errors = scores[0], []
    if len(best) > 1 and len(scores) > 1:
        # Trials share their folds and seeds, so an easy fold cancels out of the differences.
        gaps = [[a - b for a, b in zip(best, rival, strict=True)] for rival in scores[1:][:RIVALS]]
        errors.append(STANDARD_ERRORS * sqrt(fmean(map(variance, gaps)) / len(best)))
    if metric == "val_accuracy":
        # However often it is trained, a model is only judged on so many examples.
        share = (fmean(best) * examples + 1) / (examples + 2)
        errors.append(sqrt(share * (1 - share) / examples))
    return max(errors, default=None)
