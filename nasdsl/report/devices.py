"""What a run shows of its converted files."""

from collections.abc import Iterator

from nasdsl.ir.deploy import Conversion
from nasdsl.ir.metrics import on_test_data
from nasdsl.ir.training import FOOTPRINT
from nasdsl.report.wording import show_bytes, show_metric
from nasdsl.results.stored_run import StoredRun


def show_needs(conversion: Conversion) -> str:
    ram = f", {show_bytes(conversion.ram)} of RAM" if conversion.ram else ""
    place = (
        "this machine, not the microcontroller" if conversion.deploy.is_micro else "this machine"
    )
    latency = show_metric("latency", conversion.latency)
    return f"{show_bytes(conversion.flash)} of flash{ram}, {latency} on {place}"


def converted_files(run: StoredRun) -> Iterator[str]:
    """Each with its scores beside those in Keras."""
    best, metric = run.exports.get("best"), run.setup.metric.metric
    for file, conversion in best.conversions.items() if best else ():
        scores = [
            f"{name} {show_metric(name, conversion.scores[name])} "
            f"({show_metric(name, best.scores.get(name))} in Keras)"
            for name in (metric, on_test_data(metric))
            if name in conversion.scores and best
        ]
        if scores:
            yield f"As {conversion.deploy}, it scores {' and '.join(scores)}."
        yield f"{file} ({conversion.deploy.precision}) takes {show_needs(conversion)}."


def leader_rows(run: StoredRun) -> list[list[str]]:
    """With a heading. Empty unless several leaders were converted."""
    deploy, metric = run.setup.deploy, run.setup.metric.metric
    if deploy is None or len(run.conversions) < 2:
        return []
    rows = [["trial", f"{metric} in Keras", f"as {deploy.precision}", "file", "ram", "latency"]]
    for result in run.trials:
        if each := run.conversions.get(result.id):
            scores = result.trainings[result.best_training][metric], each.scores[metric]
            costs = (show_metric(name, getattr(each, name)) for name in (*FOOTPRINT, "latency"))
            rows.append([str(result.id), *(show_metric(metric, x) for x in scores), *costs])
    return rows
