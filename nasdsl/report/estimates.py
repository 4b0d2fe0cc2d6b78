"""The estimate of the score on new data, in sentences."""

from nasdsl.data.portable.wording import counted
from nasdsl.report.wording import show_metric
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Estimate


def format_score(estimate: Estimate, value: float) -> str:
    return show_metric(f"val_{estimate.metric}", value)


def describe_interval(estimate: Estimate) -> str:
    value, low, high = (
        format_score(estimate, x) for x in (estimate.value, estimate.low, estimate.high)
    )
    return f"Expected on new data: {estimate.metric} {value} (90% interval {low} to {high})."


def describe_comparison(estimate: Estimate) -> list[str]:
    """Each baseline with its score on the same examples."""

    def list_baselines(names: list[str], conjunction: str) -> str:
        items = [f"{name} ({format_score(estimate, estimate.baselines[name])})" for name in names]
        return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))

    beaten = [name for name in estimate.baselines if name not in estimate.unbeaten]
    tied = [name for name in estimate.unbeaten if name not in estimate.superior]
    verdicts = [
        ("The model is worse than", list(estimate.superior), "and"),
        ("On this evidence, the model is no better than", tied, "or"),
        ("The model beats", beaten, "and"),
    ]
    return [f"{text} {list_baselines(names, word)}." for text, names, word in verdicts if names]


def describe_estimate(run: StoredRun) -> list[str]:
    """The sentences that follow `describe_interval`. Empty if the run has no estimate."""
    if (estimate := run.estimate) is None:
        return []
    sentences = describe_comparison(estimate)
    if shrinkage := run.exports["best"].shrinkage:
        sentences.append(
            f"The network alone did not clearly beat a constant in validation, so the exported "
            f"predictions are {1 - shrinkage.factor:.0%} that constant and {shrinkage.factor:.0%} "
            "the network's."
        )
    is_tested = estimate.method == "test set"
    samples = [
        f"{name[0].upper()}{name[1:]} learned from {counted(baseline.rows, 'example')} only."
        for name, baseline in run.yardsticks.items()
        if baseline.rows and name != "a constant"
    ]
    examples = counted(
        estimate.example_count, "test example" if is_tested else "validation example"
    )
    method = "is the exported model's score on" if is_tested else "is cross-fitted on"
    return [
        *sentences,
        *samples,
        f"The estimate {method} {examples}.",
        "The validation scores below chose the model, and so are optimistic.",
    ]
