"""Which trained networks to average: greedy selection (Caruana and others, 2004).

It goes by predictions on rows that each network did not train on, so a trial comes with all its
folds and repeats, or not at all.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nasdsl.data.assembly import assembled, formula
from nasdsl.data.evaluation import Evaluation, Thresholds, get_selection_objective
from nasdsl.data.portable.metrics import measure
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.data.split import Array, Rows, Split
from nasdsl.errors import UsageError
from nasdsl.ir.search import SearchSettings
from nasdsl.results.result import Result
from nasdsl.results.scores import mean_metrics
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Member

FEWEST_VOTES = 12
MOST_VALUES = 500_000
"""Of the predictions that members are chosen on."""

Votes = Counter[Result]


@dataclass(frozen=True)
class Ensemble:
    members: tuple[Member, ...]
    """The most votes first."""
    scores: dict[str, float]
    """Like a trial's: the mean over its folds, each scored by its own networks alone."""
    thresholds: Thresholds
    predictions: dict[int, Array]
    """On the validation rows of each fold that it has a network from."""


def require_joinable(search: SearchSettings, preprocessors: Sequence[Preprocessor]) -> None:
    """Only the main input can hold each fold's preparation side by side."""
    first = preprocessors[0]
    if search.ensemble > 1 and search.folds and first.reconstructs and first.form == "table":
        raise UsageError(
            "Each fold scales the table in its own way, so their reconstructions cannot be "
            "averaged. Remove `ensemble` or `folds`."
        )
    if search.ensemble > 1 and any(x.separate != first.separate for x in preprocessors):
        raise UsageError(
            "Each fold learns its own words for a text that `from=` names, so their networks "
            "cannot be averaged. Remove `ensemble` or `folds`, or read the text with `pretrained`."
        )


def choose_ensemble(run: StoredRun, splits: Sequence[Split]) -> Ensemble | None:
    """None where one network is the best that the run allows."""
    search = run.setup.search
    complete = [result for result in run.top(search.ensemble_pool) if result.status == "complete"]
    stored = {result: _read_predictions(result) for result in complete}
    pool = {result: predictions for result, predictions in stored.items() if predictions}
    if not pool:
        return None
    out_of_fold = {
        result: np.vstack([np.mean(x[fold :: len(splits)], axis=0) for fold in range(len(splits))])
        for result, x in pool.items()
    }
    rows = np.concatenate([split.validation for split in splits])
    votes = select_votes(run, out_of_fold, splits[0], rows)
    members = tuple(
        Member(trial=result.id, training=number, votes=count)
        for result, count in votes.most_common()
        for number in _trainings(result, votes)
    )
    if len(members) == 1:
        return None
    by_fold = defaultdict[int, list[Array]](list)
    for member in members:
        training = member.training or 0
        by_fold[search.fold(training)] += [pool[run.trial(member.trial)][training]] * member.votes
    predictions = {fold: np.mean(by_fold[fold], axis=0) for fold in sorted(by_fold)}
    ensemble = score_ensemble(run, splits, members, predictions)
    # A trial from before the search had `ensemble` kept only one network, and cannot join.
    goal = run.setup.metric
    if run.best not in pool and goal.merit(run.best.metrics) >= goal.merit(ensemble.scores):
        return None
    return ensemble


def score_ensemble(
    run: StoredRun,
    splits: Sequence[Split],
    members: tuple[Member, ...],
    predictions: dict[int, Array],
) -> Ensemble:
    training = run.trial(members[0].trial).candidate.training
    evaluation = Evaluation.of(splits[0], training, run.setup.metric, run.setup.reported)
    scores = [replace(evaluation, split=splits[n]).validate(x) for n, x in predictions.items()]
    rows = np.concatenate([splits[fold].validation for fold in predictions])
    thresholds = evaluation.thresholds(rows, np.vstack(list(predictions.values())))
    return Ensemble(members, mean_metrics(scores), thresholds, predictions)


def _read_predictions(result: Result) -> list[Array]:
    """For each training. Empty unless every training was kept."""
    stored = list(map(result.validation_predictions, range(len(result.trainings))))
    return [outputs[0] for outputs in stored] if all(stored) else []


def select_votes(run: StoredRun, pool: dict[Result, Array], split: Split, rows: Rows) -> Votes:
    """`pool` has each candidate's predictions for `rows`."""
    search, task = run.setup.search, split.signature.asked
    objective = get_selection_objective(split.signature, run.setup.metric)
    sign = -1 if objective.maximize else 1
    error = assembled(formula(objective.metric, run.best.candidate.training, task))
    most = MOST_VALUES // split.signature.outputs
    sample = np.random.default_rng(0).permutation(len(rows))[:most]
    truth, weights = split.y[rows[sample]], split.weights_of(rows[sample])
    pool = {result: predicted[sample].astype(float) for result, predicted in pool.items()}

    votes, total, tried = Votes(), np.zeros(()), []
    for count in range(1, max(FEWEST_VOTES, 2 * search.ensemble_trials) + 1):
        errors = {
            result: sign * measure(error, task, truth, (total + predicted) / count, weights)
            for result, predicted in pool.items()
            if result in votes or not votes or _allows(run, [*votes, result], search.trainings)
        }
        chosen = min(errors, key=errors.__getitem__)
        votes, total = votes + Votes([chosen]), total + pool[chosen]
        tried.append((errors[chosen], count, votes))
    return min(tried)[-1]


def _allows(run: StoredRun, results: list[Result], each: int) -> bool:
    """Whether `ensemble` and every `require` hold with so many trainings of each trial."""
    if len(results) * each > run.setup.search.ensemble:
        return False
    if not run.spec.requires:
        return True
    # Folds can differ in size, so each counts as the largest.
    graphs = [[run.jobs.graph(r.candidate, p) for p in run.setup.preprocessors] for r in results]
    params = each * sum(max(graph.params for graph in folds) for folds in graphs)
    flops = each * sum(max(graph.flops for graph in folds) for folds in graphs)
    return all(run.space.allows_sizes(result.candidate, params, flops) for result in results)


def _trainings(result: Result, votes: Votes) -> list[int]:
    """All of them, unless there is no room for even one trial's."""
    counts = range(len(result.trainings), 1, -1)
    count = next((each for each in counts if _allows(result.run, list(votes), each)), 1)
    return list(range(len(result.trainings)))[-count:]
