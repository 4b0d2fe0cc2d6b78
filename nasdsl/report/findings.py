"""What a run shows, in sentences that the terminal, the page and the notebook share."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from nasdsl.data.portable.wording import counted
from nasdsl.ir.metrics import on_test_data
from nasdsl.ir.training import SIZES, Objective
from nasdsl.report.devices import converted_files
from nasdsl.report.wording import show_metric, show_time
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Export
from nasdsl.strategies.trial import TOO_SLOW, Status

STATUSES: tuple[Status, ...] = ("complete", "running", "paused", "stopped", "failed")
LUCK = "Its lead over the other trials may be luck: `repeats=3` or `folds=3` would tell."
RELATIVE_TOLERANCE = 1e-6
"""Metrics are measured in float32."""


def status_counts(statuses: Iterable[Status]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])


def overview(run: StoredRun) -> list[str]:
    """Why the search ended and what it tried."""
    elapsed = show_time(run.progress.elapsed)
    return [
        f"The search has been going for {elapsed}."
        if run.is_live
        else f"The search ended after {elapsed}: {run.ending.partition(chr(10))[0].rstrip('.')}.",
        _tried(run),
        *(
            f"Some candidates were not trained: {reason}."
            for reason in run.progress.passed_over
            if reason != TOO_SLOW  # Every search with a deadline ends so.
        ),
    ]


def shown_goals(run: StoredRun) -> list[Objective]:
    """Where the objectives are all sizes, a model's quality is still worth seeing."""
    return list(dict.fromkeys([*run.objectives, run.setup.metric]))


def winner_title(run: StoredRun) -> str:
    is_final = not run.is_live and run.best.status == "complete"
    title = "Best trial" if run.ensemble else "Winner"
    return f"{title if is_final else 'Best so far'}: trial {run.best.id}"


def ensemble_title(export: Export) -> str:
    trials = list(dict.fromkeys(member.trial for member in export.members))
    return f"the average of {len(export.members)} networks, from {show_ids(trials)}"


def ensemble_verdict(run: StoredRun) -> list[str]:
    if (ensemble := run.ensemble) is None:
        return []
    return [f"Winner: {ensemble_title(ensemble)}. It scores {_scores_of(run, ensemble)}."]


def show_score(result: Result) -> str:
    """With its spread, where it was trained more than once."""
    metric, spread = result.run.objectives[0].metric, result.spread
    score = show_metric(metric, result.score)
    return score if spread is None else f"{score} ± {_like(score, metric, spread)}"


def caveat(result: Result) -> str | None:
    if result.status == "complete":
        return None
    return f"Not fully trained: it has had {length_of(result)}."


def show_epochs(result: Result) -> str:
    """With the part of one that a budget in steps left."""
    if not (result.steps and result.epochs):
        return str(result.epochs)
    return f"{min(result.epochs, result.run.setup.workload.epochs(result.candidate)):.3g}"


def length_of(result: Result) -> str:
    if not result.epochs:
        return "less than an epoch"
    if result.steps is None:
        return counted(result.epochs, "epoch")
    return f"{show_epochs(result)} epochs{'' if result.look else ', fitted to the time'}"


def how_trained(result: Result, export: Export) -> str:
    if export.members:
        return f"{ensemble_title(export)}{', refitted' * (export.training is None)}"
    return f"trial {result.id}, {_weights(result, export)}"


def _weights(result: Result, export: Export) -> str:
    if export.training is None:
        return f"refitted for {counted(export.epochs, 'epoch')}"
    kept = result.best_epochs().get(export.training)
    weights = f"the weights of epoch {kept} of {export.epochs}" if kept else "less than an epoch"
    return weights if result.status == "complete" else f"{weights}; stopped early"


def remarks(run: StoredRun) -> list[str]:
    """How far the winner's score can be trusted, and what it is worth."""
    comparisons = (*_against_yardsticks(run), _against_baseline(run), _against_noise(run))
    advice = (_explain_missing_estimate(run), _untested(run), _unrefitted(run))
    return list(
        filter(
            None,
            (
                _settled(run),
                _mean(run),
                *_exported(run),
                *converted_files(run),
                _alone(run),
                _thresholds(run),
                *comparisons,
                *advice,
            ),
        )
    )


def failures(run: StoredRun) -> dict[str, list[int]]:
    """The failed trials by reason, the commonest first."""
    groups: dict[str, list[int]] = {}
    for result in sorted(run.trials, key=attrgetter("id")):
        if result.status == "failed":
            groups.setdefault(result.reason, []).append(result.id)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def export_folders(run: StoredRun) -> dict[int, str]:
    """Where each trial's model is, by its number."""
    exports = sorted(run.exports.items(), reverse=True)
    return {
        export.trial: f"{name}/"
        for name, export in exports
        if name != "refit" and not export.members
    }


def show_ids(ids: list[int], most: int = 8) -> str:
    shown = f"trial{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:most]))}"
    return shown if len(ids) <= most else f"{shown} and {len(ids) - most:,} more"


def _tried(run: StoredRun) -> str:
    statuses, trials = [result.status for result in run.trials], counted(len(run.trials), "trial")
    others = [result.status for result in run.trials if not (result.look and result.metrics)]
    if looks := len(statuses) - len(others):
        counts = filter(None, [counted(looks, "short look"), status_counts(others)])
        return f"{trials}: {', '.join(counts)}."
    if len(set(statuses)) == 1:
        return f"{trials}, {'all ' * (len(statuses) > 1)}{statuses[0]}."
    return f"{trials}: {status_counts(statuses)}." if statuses else "No trial has begun."


def _like(score: str, metric: str, difference: float) -> str:
    """A difference of scores, to as many decimals as the score has."""
    decimals = score.partition(".")[2]
    if decimals.isdecimal() and metric not in SIZES:
        return f"{difference:.{len(decimals)}f}"
    return show_metric(metric, difference)


def _settled(run: StoredRun) -> str | None:
    if run.progress.winner is None:
        return None
    rival = run.trials[1]
    if deploy := run.setup.deploy:
        return f"Trial {rival.id} ranks higher in Keras, but does worse as {deploy}."
    return f"Trial {rival.id} scores {show_score(rival)}, but the winner's val_loss is lower."


def _mean(run: StoredRun) -> str | None:
    if run.best.spread is None:
        return None
    search, count = run.setup.search, len(run.best.scores)
    kind = "trainings" if search.folds and search.repeats > 1 else "folds" if search.folds else ""
    return (
        f"A trial's score is the mean of {count} {kind or 'repeats'}, ± their standard deviation."
    )


def _scores_of(run: StoredRun, export: Export) -> str:
    metric = run.setup.metric.metric
    return " and ".join(
        f"{name} {show_metric(name, export.scores[name])}"
        for name in (metric, on_test_data(metric))
        if name in export.scores
    )


def _exported(run: StoredRun) -> Iterable[str]:
    exports = run.exports
    for folder in ("best", "refit"):
        export = exports.get(folder)
        if export is None or not export.trial:
            continue
        scores = _scores_of(run, export)
        if export.members and folder == "best":
            continue  # It has a heading of its own.
        if not run.is_of_the_winner(export):
            yield f"{folder}/ still holds {show_ids(list(export.votes))}."
        elif scores and folder == "refit":
            yield f"Refitted, it scores {scores}."
        elif scores:
            is_one_of_many = run.setup.search.trainings > 1
            yield f"The exported model{', its best training,' * is_one_of_many} scores {scores}."


def _alone(run: StoredRun) -> str | None:
    if run.setup.search.ensemble == 1 or run.ensemble or run.is_live:
        return None
    return "It is exported alone: no average of the kept networks was both better and allowed."


def _thresholds(run: StoredRun) -> str | None:
    best = run.exports.get("best")
    if not (best and best.preprocessor.thresholds):
        return None
    if best.preprocessor.signature.task != "binary":
        return "Its labels go by a threshold for each class; its probabilities are unchanged."
    label, [threshold] = best.preprocessor.labels[1], best.preprocessor.thresholds
    return f"It answers {label!r} where the probability of that is above {threshold:.3g}."


def is_untested(run: StoredRun) -> bool:
    """Whether there is a test set on which the winner has no score yet."""
    exports = filter(run.is_of_the_winner, run.exports.values())
    is_tested = any(name.startswith("test_") for export in exports for name in export.scores)
    return bool(run.setup.test_size) and not is_tested


def _explain_missing_estimate(run: StoredRun) -> str | None:
    if run.is_live or run.estimate or is_untested(run):
        return None
    reason = "the search did not end normally"
    if run.progress.state == "ended":
        reason = "the winner has no cross-fitted predictions, or they cover one class or group"
    return f"These scores chose the model, and so are optimistic. There is no estimate: {reason}."


def _untested(run: StoredRun) -> str | None:
    if run.is_live or not is_untested(run):
        return None
    return f"`nasdsl export` scores it on the {counted(run.setup.test_size, 'test example')}."


def _unrefitted(run: StoredRun) -> str | None:
    if run.is_live or "refit" in run.exports:
        return None
    if run.setup.preprocessors[0].time and run.setup.data.split != "random":
        return "It was trained without the latest rows: `nasdsl export --refit` uses them too."
    if not run.setup.search.folds or run.ensemble:
        return None
    return "Its model was trained without one fold: `nasdsl export --refit` uses them all."


def _against_yardsticks(run: StoredRun) -> Iterable[str]:
    """By validation scores, for a run that has no estimate."""
    goal = run.setup.metric
    ranked = sorted(
        run.yardsticks.items(), key=lambda item: goal.gain(item[1].metrics[goal.metric])
    )
    if not ranked or run.estimate:
        return
    figures = [
        f"{name} {show_metric(goal.metric, each.metrics[goal.metric])}"
        + (f" (from {each.rows:,} examples)" if each.rows else "")
        for name, each in ranked
    ]
    seconds = show_time(sum(each.seconds for _, each in ranked))
    yield f"Untuned baselines on the same split, in {seconds}: {', '.join(figures)}."
    score = (run.ensemble.scores if run.ensemble else run.best.metrics)[goal.metric]
    gains = {name: goal.gain(score - baseline.metrics[goal.metric]) for name, baseline in ranked}
    if unbeaten := [name for name in gains if gains[name] <= RELATIVE_TOLERANCE * abs(score)]:
        yield f"The model does not beat {' or '.join(unbeaten)}."


def _against_baseline(run: StoredRun) -> str | None:
    baseline, best, goal = run.baseline, run.best, run.objectives[0]
    if baseline is None:
        return None
    if baseline is best:
        return "It is your baseline: nothing that was tried did better."
    name = f"your baseline (trial {baseline.id})"
    if baseline.score is None or best.score is None:
        fate = "failed" if baseline.status == "failed" else "has no score"
        return f"There is no comparison: {name} {fate}."
    gain = goal.gain(best.score - baseline.score)
    difference = _like(show_metric(goal.metric, best.score), goal.metric, abs(gain))
    verdict = f"beats {name} by {difference}" if gain > 0 else f"trails {name} by {difference}"
    if run.noise is not None and gain:
        verdict += f", which is {'within' if abs(gain) <= run.noise else 'more than'} noise"
    unfinished = "" if baseline.status == "complete" else ", not fully trained,"
    return (
        f"It {verdict if gain else f'ties with {name}'}. The baseline{unfinished} scores "
        f"{show_score(baseline)} with {baseline.params:,} parameters."
    )


def _against_noise(run: StoredRun) -> str | None:
    best, metric = run.best, run.objectives[0].metric
    if best.status != "complete" or sum(r.status == "complete" for r in run.trials) < 2:
        return None
    if run.ensemble:  # Which of its members leads does not matter.
        return None
    if run.noise is None:
        is_measured = metric not in SIZES
        return LUCK if is_measured else None
    margin = _like(show_metric(metric, best.score), metric, run.noise)
    rivals = [result for result in run.within_noise if result is not best]
    if not rivals:
        return f"No other trial is within noise ({margin}) of it."
    smallest = min(rivals, key=attrgetter("params"))
    is_smaller = smallest.params < best.params
    figures = f"scores {show_score(smallest)} with {smallest.params:,} parameters"
    if len(rivals) == 1:
        size = f"and smaller: it {figures}" if is_smaller else "but no smaller"
        return f"Trial {smallest.id} is within noise ({margin}) of it, {size}."
    size = (
        f"The smallest is trial {smallest.id}, which {figures}" if is_smaller else "None is smaller"
    )
    return f"Within noise ({margin}) of it: {show_ids([result.id for result in rivals])}. {size}."
