"""The exported model's expected score on new data, beside the baselines' on the same rows."""

from collections.abc import Mapping

from nasdsl.data.evaluation import Thresholds
from nasdsl.data.scoring import Scorer
from nasdsl.data.split import Array
from nasdsl.exporting.exporter import Exporter
from nasdsl.searching.yardsticks import Baseline
from nasdsl.store.records import Estimate, EstimateMethod


def estimate_by_cross_fitting(
    exporter: Exporter, baselines: Mapping[str, Baseline]
) -> Estimate | None:
    if (cross_fitted := exporter.cross_fitted) is None:
        return None
    if exporter.shrinkage:
        cross_fitted = cross_fitted.transform(exporter.shrinkage.apply)
    predictions = cross_fitted.get_thresholded()
    return _create_estimate("cross-fitting", cross_fitted.scorer, predictions, baselines)


def estimate_on_test_set(
    exporter: Exporter,
    baselines: Mapping[str, Baseline],
    predictions: Array,
    thresholds: Thresholds,
) -> Estimate | None:
    run, split = exporter.run, exporter.splits[0]
    scorer = Scorer(split, split.test, run.best.candidate.training, run.setup.metric)
    predictions = scorer.apply_thresholds(predictions, thresholds)
    return _create_estimate("test set", scorer, predictions, baselines)


def _create_estimate(
    method: EstimateMethod, scorer: Scorer, predictions: Array, baselines: Mapping[str, Baseline]
) -> Estimate | None:
    if not scorer.is_informative:
        return None
    low, high = scorer.get_interval(predictions)
    references = {
        name: scorer.apply_thresholds(baseline.get_predictions(scorer.rows), baseline.thresholds)
        for name, baseline in baselines.items()
    }
    unbeaten = [name for name, x in references.items() if not scorer.is_better(predictions, x)]
    return Estimate(
        metric=scorer.objective.metric.removeprefix("val_").removeprefix("penalised_"),
        value=scorer.score(predictions),
        low=low,
        high=high,
        method=method,
        beats_baselines=bool(references) and not unbeaten,
        example_count=len(scorer.rows),
        baselines={name: scorer.score(reference) for name, reference in references.items()},
        unbeaten=tuple(unbeaten),
        superior=tuple(
            name for name in unbeaten if scorer.is_better(references[name], predictions)
        ),
    )
