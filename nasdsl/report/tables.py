"""Trials as plain-text tables and as CSV."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from nasdsl.data.portable.csv_text import csv_text
from nasdsl.data.portable.wording import counted
from nasdsl.ir.training import FOOTPRINT
from nasdsl.report import findings
from nasdsl.report.anatomy import layer_rows, mean_curve
from nasdsl.report.devices import show_needs
from nasdsl.report.wording import (
    aligned,
    by_statement,
    decision_columns,
    fitting,
    names_in,
    printable,
    show_bytes,
    show_metric,
    show_time,
)
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Mistakes
from nasdsl.syntax.printer import show_value

WIDTH_OF_A_FILE = 10_000
BAR_WIDTH = 20


def leaderboard(run: StoredRun, limit: int | None = None) -> str:
    """Best first. Decisions that do not fit the terminal are left out, and a note says so."""
    shown = run.trials[:limit]
    if not shown:
        return "No trials."
    facts = _fact_columns(run, shown)
    columns = [["", title, *cells] for title, cells in facts.items()]
    columns += decision_columns(result.values for result in shown)
    width = shutil.get_terminal_size((WIDTH_OF_A_FILE, 0)).columns
    kept = max(len(facts), fitting(columns, width))
    numeric = [index for index, title in enumerate(facts) if title not in ("status", "front")]
    lines = list(filter(None, aligned(list(zip(*columns[:kept], strict=True)), numeric)))
    if hidden := len(run.trials) - len(shown):
        lines.append(f"... and {counted(hidden, 'more trial')}")
    if hidden := len(columns) - kept:
        lines.append(f"No room for {counted(hidden, 'more decision')}: see --trial N or --csv.")
    return "\n".join(lines)


def _fact_columns(run: StoredRun, shown: Sequence[Result]) -> dict[str, list[str]]:
    first, *others = findings.shown_goals(run)
    columns = {
        "trial": [str(result.id) for result in shown],
        "status": [str(result.status) for result in shown],
        first.metric: [findings.show_score(result) for result in shown],
    }
    for goal in others:
        columns[goal.metric] = [show_metric(goal.metric, result.value(goal)) for result in shown]
    for name in (name for name in shown[0].sizes if name != "flops"):
        columns[name] = [show_metric(name, result.sizes.get(name)) for result in shown]
    columns |= {
        "epochs": [findings.show_epochs(result) for result in shown],
        "time": [show_time(result.seconds) for result in shown],
    }
    if len(run.objectives) > 1:
        front = set(run.front)
        columns["front"] = ["yes" if result in front else "" for result in shown]
    return columns


def trial_details(result: Result) -> str:
    run = result.run
    place = f", ranked {run.trials.index(result) + 1:,} of {len(run.trials):,}"
    head = [f"{printable(result.title)}: {result.status}{place if result.metrics else ''}"]
    head += [f"  {printable(line)}" for line in result.reason.splitlines()]
    first = run.objectives[0].metric
    facts = {name: show_metric(name, value) for name, value in result.metrics.items()}
    if result.spread is not None:
        each = ", ".join(show_metric(first, score) for score in result.scores)
        facts[first] = f"{findings.show_score(result)} ({each})"
    facts |= {
        "parameters": f"{result.params:,}",
        "FLOPs": f"{result.flops:,}",
        **{
            name: f"at most {show_bytes(size)}"
            for name, size in result.sizes.items()
            if name in FOOTPRINT
        },
        "training": f"{findings.length_of(result)} in {show_time(result.seconds)}",
    }
    converted = []
    if file := run.conversions.get(result.id):
        scores = [(name, show_metric(name, value)) for name, value in file.scores.items()]
        converted = [f"{file.deploy}: {show_needs(file)}", *aligned(scores)]
    values = [
        (name, printable(show_value(result.values[name]))) for name in by_statement(result.values)
    ]
    sections = {
        "Figures": aligned(list(facts.items())),
        "Converted": converted,
        "By class": aligned(class_rows(run.mistakes(result)), right=range(1, 5)),
        "Decisions": aligned(values),
        "Layers": _layer_table(result),
        "Curve": _curve_table(result),
    }
    blocks = [
        [title, *(f"  {line}" for line in lines)] for title, lines in sections.items() if lines
    ]
    return "\n\n".join("\n".join(block) for block in (head, *blocks))


def class_rows(mistakes: Mistakes | None) -> list[list[str]]:
    """With a heading. The weakest class comes first."""
    names = ["precision", "recall", "f1"]
    rows = [
        [printable(each.label), f"{each.examples:,}", *(f"{getattr(each, n):.3f}" for n in names)]
        for each in sorted(mistakes.classes if mistakes else (), key=lambda each: each.f1)
    ]
    return rows and [["class", "examples", *names], *rows]


def _layer_table(result: Result) -> list[str]:
    rows = [["", "statement", "layer", "output", "params", ""]]
    for number, layer in enumerate(layer_rows(result)):
        is_next_in_line = layer.inputs in ((), (number - 1,))
        wiring = "" if is_next_in_line else f"from {', '.join(map(str, layer.inputs))}"
        params = f"{layer.params:,}" if layer.params else ""
        notes = printable("; ".join(filter(None, (wiring, layer.options))))
        rows.append([str(number), printable(layer.origin), layer.kind, layer.shape, params, notes])
    return aligned(rows, right=(0, 3, 4))


def _curve_table(result: Result) -> list[str]:
    curve, goal = mean_curve(result.history()), result.run.setup.metric
    if not curve:
        return []
    names = [name for name in curve[0] if name not in (goal.metric, "latency")] + [goal.metric]
    scores = [point[goal.metric] for point in curve]
    low, spread, best = min(scores), max(scores) - min(scores), max(curve, key=goal.merit)
    rows = [["epoch", *names, ""]]
    for index, (point, score) in enumerate(zip(curve, scores, strict=True)):
        bar = "#" * (1 + round((BAR_WIDTH - 1) * (score - low) / spread) if spread else 1)
        cells = (show_metric(name, point.get(name)) for name in names)
        rows.append([str(index + 1), *cells, bar + " best" * (point is best)])
    return aligned(rows, right=range(len(names) + 1))


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a `'` in front. A gap is empty."""
    names = names_in(rows)
    cells = ([_cell(row.get(name)) for name in names] for row in rows)
    return csv_text([names, *cells]) if names else ""


def _cell(value: object) -> object:
    return show_value(value) if isinstance(value, list | tuple) else value
