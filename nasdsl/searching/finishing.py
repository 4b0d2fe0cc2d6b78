"""The end of a search: its winner is settled, exported, and scored beside the baselines."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from nasdsl.data.dataset import Dataset
from nasdsl.errors import SearchError
from nasdsl.exporting.ensembles import Ensemble
from nasdsl.exporting.exporter import Exporter
from nasdsl.ir.base import Frozen
from nasdsl.results.stored_run import StoredRun
from nasdsl.searching.converting import best_when_converted
from nasdsl.searching.estimates import estimate_by_cross_fitting, estimate_on_test_set
from nasdsl.searching.mistakes import mistakes_of
from nasdsl.searching.watcher import Watcher
from nasdsl.searching.yardsticks import fit_baselines
from nasdsl.store.records import Mistakes
from nasdsl.strategies.registry import find_strategy


def finish(exporter: Exporter, dataset: Dataset | None, watcher: Watcher) -> StoredRun:
    """Without `dataset`, the search was interrupted, and only what it must is done."""
    run, deploy = exporter.run, exporter.run.setup.deploy
    if not run.top(1) or run.best.look:
        run = replace(exporter, targets=()).score_unfinished()
    if not run.top(1):
        return run
    exporter, winner = replace(exporter, run=run), run.best
    conversion_error = None
    if deploy:
        try:
            winner = best_when_converted(exporter, deploy, watcher, is_hurried=not dataset)
        except SearchError as error:
            exporter, conversion_error = replace(exporter, targets=()), error
    elif find_strategy(run.setup.search.strategy).settles_ties:
        winner = run.steadiest_leader()
    if winner is not run.best:
        run.store.write({"progress": run.progress.model_copy(update={"winner": winner.id})})
    run = StoredRun(run.path, is_live=False)
    exporter = replace(exporter, run=run)
    if dataset:
        _export_and_estimate(exporter, dataset, watcher)
    else:
        exporter.export_winners(score_test=False)
    _note_mistakes(run, exporter.ensemble, dataset)
    if conversion_error:
        raise SearchError(f"{conversion_error}\nThe best Keras model is in {run.path}/best.")
    return run


def _export_and_estimate(exporter: Exporter, dataset: Dataset, watcher: Watcher) -> None:
    """The baselines are fitted meanwhile, on a core that the export leaves idle."""
    run = exporter.run
    with ThreadPoolExecutor(1) as thread_pool:
        pending = thread_pool.submit(fit_baselines, dataset, run.setup, run.best.candidate.training)
        test_predictions = exporter.export_winners(score_test=True)
    if error := pending.exception():
        watcher.say(f"There are no baselines: {type(error).__name__}: {error}")
    baselines, best = {} if error else pending.result(), run.exports["best"]
    estimate = best.estimate  # A model is scored on the test set only once.
    if test_predictions is not None:
        thresholds = best.preprocessor.thresholds
        estimate = estimate_on_test_set(exporter, baselines, test_predictions, thresholds)
    if not estimate or estimate.method != "test set":
        estimate = estimate_by_cross_fitting(exporter, baselines)
    records: dict[str, Frozen] = {"export:best": best.model_copy(update={"estimate": estimate})}
    run.store.write(records | {f"yardstick:{name}": x.record for name, x in baselines.items()})


def _note_mistakes(run: StoredRun, ensemble: Ensemble | None, dataset: Dataset | None) -> None:
    """Those of an earlier search go, since their trials may have been trained further."""
    mistakes: dict[str, Mistakes | None] = dict.fromkeys(run.store.facts(Mistakes, "mistakes:"))
    if dataset:
        leaders = dict.fromkeys([*run.top(run.setup.search.keep), *run.front])
        mistakes |= {str(each.id): mistakes_of(each, dataset) for each in leaders}
        if (best := run.exports["best"]).shrinkage and not ensemble:
            mistakes[str(best.trial)] = mistakes_of(run.trial(best.trial), dataset, best)
        mistakes["ensemble"] = mistakes_of(ensemble, dataset) if ensemble else None
    run.store.write({f"mistakes:{name}": each for name, each in mistakes.items()})
