"""What a search prints at its end."""

from textwrap import TextWrapper

from nasdsl.data.portable.wording import counted
from nasdsl.ir.training import SIZES, Objective
from nasdsl.report import findings
from nasdsl.report.devices import leader_rows
from nasdsl.report.estimates import describe_estimate, describe_interval
from nasdsl.report.wording import (
    aligned,
    assignments,
    printable,
    show_metric,
    show_reason,
    show_size,
)
from nasdsl.results.stored_run import StoredRun

WIDTH = 80
SHOWN_FAILURES, SHOWN_FRONT = 3, 12
PAGE, TENSORBOARD = "report.html", "tensorboard"


def summary(run: StoredRun) -> str:
    headline = [describe_interval(run.estimate), *describe_estimate(run)] if run.estimate else []
    parts = [_wrapped(headline), _wrapped(findings.overview(run)), _failures(run)]
    if run.top(1):
        parts += [_winner(run), _wrapped(findings.remarks(run)), _leaders(run), _front(run)]
    parts.append(_files(run))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _wrapped(sentences: list[str]) -> list[str]:
    return [line for sentence in sentences for line in _lines(sentence, "", "  ")]


def _lines(text: str, first: str, others: str) -> list[str]:
    wrapper = TextWrapper(WIDTH, first, others, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def _failures(run: StoredRun) -> list[str]:
    groups = list(findings.failures(run).items())
    lines = [
        f"Failed ({findings.show_ids(ids, 4)}): {show_reason(reason)}"
        for reason, ids in groups[:SHOWN_FAILURES]
    ]
    if rest := sum(len(ids) for _, ids in groups[SHOWN_FAILURES:]):
        lines.append(f"{rest:,} more failed; the report has every reason.")
    return _wrapped(lines)


def _winner(run: StoredRun) -> list[str]:
    best, (first, *others) = run.best, findings.shown_goals(run)
    scores = [f"{first.metric} {findings.show_score(best)}"]
    scores += [
        f"{goal.metric} {show_metric(goal.metric, best.value(goal))}"
        for goal in others
        if goal.metric not in SIZES
    ]
    if "val_accuracy" in best.metrics and Objective.of("val_accuracy") not in (first, *others):
        scores.append(f"val_accuracy {show_metric('val_accuracy', best.metrics['val_accuracy'])}")
    size = f"{best.params:,} parameters, {show_size(best.flops)} FLOPs"
    return [
        *_wrapped(findings.ensemble_verdict(run)),
        f"{findings.winner_title(run)}, {', '.join(scores)}",
        *_lines(findings.caveat(best) or "", "  ", "  "),
        *_lines(" ".join(assignments(best.values)), "  ", "  "),
        f"  {size}, {findings.length_of(best)}",
    ]


def _leaders(run: StoredRun) -> list[str]:
    rows = leader_rows(run)
    table = aligned(rows, right=range(len(rows[0]))) if rows else []
    title = "The leaders" + "' best trainings" * (run.setup.search.trainings > 1)
    return table and [f"{title}, converted", *(f"  {line}" for line in table)]


def _front(run: StoredRun) -> list[str]:
    if len(run.objectives) < 2:
        return []
    front, exported = run.front, findings.export_folders(run)
    # Of a long front, an even sample with both ends shows the trade-off.
    places = {round(n * (len(front) - 1) / (SHOWN_FRONT - 1)) for n in range(SHOWN_FRONT)}
    rows = [["trial", *(goal.metric for goal in run.objectives), ""]]
    rows += [
        [
            str(result.id),
            *(show_metric(goal.metric, result.value(goal)) for goal in run.objectives),
            exported.get(result.id, ""),
        ]
        for result in (front[place] for place in sorted(places))
    ]
    sample = f", of which {len(places)} are shown" if len(places) < len(front) else ""
    return [
        f"Pareto front: {counted(len(front), 'trial')}{sample}",
        *(f"  {line}" for line in aligned(rows, right=range(len(run.objectives) + 1))),
    ]


def _files(run: StoredRun) -> list[str]:
    best = run.exports.get("best")
    files = best.entries if best else []
    places = {
        "best": ", ".join(files),
        "refit": "trained again on training and validation data",
        "models": "other trials' models",
        PAGE: "charts and every trial",
        TENSORBOARD: "for tensorboard --logdir",
    }
    rows = [
        [printable(str(run.path / name)), contents]
        for name, contents in places.items()
        if (run.path / name).exists()
    ]
    return aligned(rows) or [f"The run is in {printable(str(run.path))}."]
