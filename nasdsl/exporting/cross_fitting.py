"""The search's choices, repeated on each half of the validation rows to predict the other half.

The epoch, the trial, the ensemble and the thresholds are all chosen without the rows that they
are scored on, from stored predictions alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nasdsl.data.evaluation import Evaluation
from nasdsl.data.scoring import Scorer
from nasdsl.data.split import Array, Rows, Split
from nasdsl.exporting.ensembles import select_votes
from nasdsl.results.cross_fits import CrossFit, CrossFitStore
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun

INTERVAL_INFLATION = 1.25
"""The jackknife holds the models fixed, so it misses the variance of training and choosing them.

The value was measured with `benchmarks/estimates.py`.
"""


@dataclass(frozen=True)
class CrossFitted:
    scorer: Scorer
    """For the validation rows of all folds."""
    halves: Array
    """The half of each of those rows."""
    predictions: Array
    """For all of those rows. The first axis is the half that chose the model."""

    def get_held_out(self) -> Array:
        """Each row's prediction by the model that the other half chose."""
        return np.asarray(self.predictions[1 - self.halves, np.arange(len(self.halves))])

    def get_thresholded(self) -> Array:
        """As `get_held_out`, after the thresholds that the other half chose."""
        scorer, split = self.scorer, self.scorer.split
        split = replace(split, y=split.sample_pixels(split.y))
        evaluation = Evaluation.of(split, scorer.training, scorer.objective, ())
        thresholded = []
        for half, predictions in enumerate(self.predictions):
            is_in_half = self.halves == half
            thresholds = evaluation.thresholds(scorer.rows[is_in_half], predictions[is_in_half])
            thresholded.append(scorer.apply_thresholds(predictions, thresholds))
        return replace(self, predictions=np.stack(thresholded)).get_held_out()

    def transform(self, function: Callable[[Array], Array]) -> CrossFitted:
        return replace(self, predictions=function(self.predictions))


def cross_fit_winner(
    run: StoredRun, splits: Sequence[Split], *, is_ensemble: bool
) -> CrossFitted | None:
    """None if the winner has no stored predictions, as before its first epoch has ended."""
    candidates = _read_cross_fits(run)
    if run.best not in candidates or splits[0].halves is None:
        return None
    trainings = list(candidates[run.best].predictions)
    folds = sorted({run.setup.search.fold(training) for training in trainings})
    if not is_ensemble:  # One network is exported, so repeats are not averaged.
        trainings = [next(n for n in trainings if run.setup.search.fold(n) == f) for f in folds]
    is_chosen_by_score = run.objectives[0] == run.setup.metric
    candidates = {
        result: cross_fit
        for result, cross_fit in candidates.items()
        if cross_fit.predictions.keys() >= set(trainings)
        if is_chosen_by_score or result is run.best
    }
    rows = np.concatenate([splits[fold].sample_rows(splits[fold].validation) for fold in folds])
    halves = np.asarray(splits[0].halves)[rows]
    if not np.ptp(halves):
        return None

    def pool_folds(cross_fit: CrossFit, half: int) -> Array:
        by_fold = [
            [cross_fit.predictions[n][half] for n in trainings if run.setup.search.fold(n) == fold]
            for fold in folds
        ]
        return np.concatenate([np.mean(repeats, axis=0) for repeats in by_fold])

    def select_on_half(half: int) -> Array:
        ranked = sorted(candidates, key=lambda result: -candidates[result].gains[half])
        leaders = ranked[: run.setup.search.ensemble_pool if is_ensemble else 1]
        pool = {result: pool_folds(candidates[result], half) for result in leaders}
        if len(pool) == 1:
            return pool[leaders[0]]
        indices: Rows = np.flatnonzero(halves == half)
        votes = select_votes(
            run, {r: x[indices] for r, x in pool.items()}, splits[0], rows[indices]
        )
        return np.asarray(np.average([pool[result] for result in votes], 0, list(votes.values())))

    scorer = Scorer(
        splits[0], rows, run.best.candidate.training, run.setup.metric, INTERVAL_INFLATION
    )
    return CrossFitted(scorer, halves, np.stack([select_on_half(0), select_on_half(1)]))


def _read_cross_fits(run: StoredRun) -> dict[Result, CrossFit]:
    """A trial that has not ended has them in its checkpoints."""
    store, cross_fits = CrossFitStore(run.path), {}
    open_ids = {row.id for row in run.store.trials() if row.status in ("running", "paused")}
    for result in run.top(len(run.trials)):
        trainings = range(len(result.trainings) if result.id in open_ids else 0)
        cross_fit = CrossFit.from_checkpoints(map(result.checkpoint, trainings))
        if cross_fit := cross_fit or store.read(result.id):
            cross_fits[result] = cross_fit
    return cross_fits
