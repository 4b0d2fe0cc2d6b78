"""A run -> one HTML page that needs no network."""

import re
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from itertools import groupby
from math import isfinite
from operator import attrgetter
from pathlib import Path
from typing import Any

from nasdsl.errors import UsageError
from nasdsl.ir.expressions import Range
from nasdsl.ir.metrics import is_maximized
from nasdsl.ir.spec import unnumbered
from nasdsl.ir.training import FOOTPRINT
from nasdsl.refine.revisions import Revision, revisions, written_decisions
from nasdsl.report import commands, findings
from nasdsl.report.anatomy import diagram, layer_rows, mean_curve
from nasdsl.report.axes import Axis, axes_of
from nasdsl.report.devices import leader_rows
from nasdsl.report.importance import Effect, importance
from nasdsl.report.markup import ASSETS, render
from nasdsl.report.tables import class_rows
from nasdsl.report.wording import show_metric, show_size, show_time
from nasdsl.results.result import Result
from nasdsl.results.scores import Metrics
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.database import EpochRow

SCRIPTS = ("page.js", "charts.js", "parallel.js", "leaderboard.js", "trial.js")
POINTS_OF_CURVES = 200_000
"""The worst trials' curves are left out of a page that would hold more epochs than this."""
WITH_CODE, WITH_LAYERS = 20, 300
"""So many of the best trials, and the front, have these in the page."""


def render_page(run: StoredRun) -> str:
    histories = {id_: list(rows) for id_, rows in groupby(run.store.epochs(), attrgetter("trial"))}
    curves = {id_: mean_curve(rows) for id_, rows in histories.items()}
    axes, has_winner = axes_of(run.trials), bool(run.top(1))
    found = importance(run.trials, curves, axes)
    mistakes = run.mistakes() if has_winner else None
    body = render(
        "page.html.j2",
        run=run,
        findings=findings,
        leaders=leader_rows(run),
        winner=_winner(run, found.effects if found else []) if has_winner else None,
        importance=found,
        mistakes=mistakes,
        class_rows=class_rows(mistakes),
        commands=commands.for_the_run(run),
        data=_data(run, axes, curves, histories)
        | {name: getattr(mistakes, name, ()) for name in ("pairs", "ahead")},
        style=(ASSETS / "page.css").read_text("utf-8"),
    )
    scripts = [_plotly()] if has_winner else []
    scripts += [(ASSETS / name).read_text("utf-8") for name in SCRIPTS]
    return "".join([body, *(f"\n<script>\n{script}</script>" for script in scripts), "\n"])


def _plotly() -> str:
    """Importing the package would cost more than all the rest of the page."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def _winner(run: StoredRun, effects: list[Effect]) -> dict[str, object]:
    source, sources = run.best.code().model_file(), run.spec.sources
    return {
        "diagram": diagram(layer_rows(run.best)),
        "builder": _builder(source),
        "source": source,
        "edges": [
            (each, " ".join(sources[each.span.file][each.span.start : each.span.end].split()))
            for each in revisions(run)
            if each.edge and not any(_speaks_against(effect, each) for effect in effects)
        ],
    }


def _speaks_against(effect: Effect, revision: Revision) -> bool:
    """All the trials outweigh the few best, where they clearly do best away from that edge."""
    at_the_edge = effect.bands[0 if revision.edge == "lower" else -1]
    return (
        effect.is_clear and unnumbered(effect.name) == revision.name and effect.best != at_the_edge
    )


def _builder(source: str) -> str:
    """The functions that make the network."""
    pattern = r"^def (?:build_model|build_head|frozen_models)\(.*?(?=\n\n\n|\Z)"
    return "\n\n\n".join(re.findall(pattern, source, re.DOTALL | re.MULTILINE)) or source


def _insides(result: Result, place: int, history: list[EpochRow]) -> dict[str, object]:
    """What an opened trial shows."""
    is_on_front = result in result.run.front
    insides: dict[str, object] = {"kept": sorted({*result.best_epochs(history).values()})}
    with suppress(UsageError):  # It may have failed for not fitting a fold.
        if is_on_front or place < WITH_LAYERS:
            insides["layers"] = [
                [f"{row.kind}({row.options})", row.shape, f"{row.params:,}" if row.params else ""]
                for row in layer_rows(result)
            ]
        if is_on_front or place < WITH_CODE:
            insides["code"] = _builder(result.code().bare())
    return insides


def _data(
    run: StoredRun,
    axes: list[Axis],
    curves: dict[int, list[Metrics]],
    histories: dict[int, list[EpochRow]],
) -> dict[str, Any]:
    """What the scripts draw. Trials come best first."""
    measured = [name for name in dict.fromkeys([*run.setup.reported, "loss"]) if name != "latency"]
    scales = _scales(run)
    front, room, trials = set(run.front), POINTS_OF_CURVES, []
    for place, result in enumerate(run.trials):
        curve, history = curves.get(result.id, []), histories.get(result.id, [])
        # A trial's own `at` may be the much later moment when it was given up.
        scored_at = max((row.at for row in history), default=result.at)
        room -= len(curve)
        lines = {name: [_short(point.get(name)) for point in curve] for name in measured}
        trials.append(
            _trial(result, axes)
            | _insides(result, place, history)
            | {"front": result in front, "at": _short(scored_at)}
            | {"curves": lines if room >= 0 else dict.fromkeys(measured, ())}
        )
    return {
        "objectives": [goal.model_dump() for goal in run.objectives],
        "shown": [goal.model_dump() for goal in findings.shown_goals(run)],
        "goal": run.setup.metric.model_dump(),
        "measured": {name: is_maximized(name) for name in measured}
        | {goal.metric: goal.maximize for goal in run.objectives if goal.metric in measured},
        "axes": [asdict(axis) | {"scale": scales.get(unnumbered(axis.name))} for axis in axes],
        "trials": trials,
        "commands": commands.for_a_trial(run),
        "target": run.setup.preprocessors[0].answer_names[0],
        "forecasts": bool(run.setup.preprocessors[0].forecast),
        "elapsed": run.progress.elapsed,
        "baseline": run.baseline.id if run.baseline else None,
    }


def _scales(run: StoredRun) -> dict[str, str]:
    """A range is drawn on the scale that it is searched on. A choice has none."""
    return {
        unnumbered(branch.name): "log" if branch.value.style in ("log", "factor") else "linear"
        for branch in written_decisions(run)
        if isinstance(branch.value, Range)
    }


def _trial(result: Result, axes: list[Axis]) -> dict[str, Any]:
    converted = result.run.conversions.get(result.id)
    figures = ({"latency": converted.latency} if converted else {}) | result.metrics | result.sizes
    goals = findings.shown_goals(result.run)
    shown = {goal.metric: show_metric(goal.metric, result.value(goal)) for goal in goals[1:]}
    shown |= {goals[0].metric: findings.show_score(result), "params": show_size(result.params)}
    shown |= {name: show_metric(name, figures.get(name)) for name in FOOTPRINT if name in figures}
    return {
        "id": result.id,
        "status": result.status,
        "reason": result.reason,
        "scored": bool(result.metrics),
        "figures": {name: value for name, value in figures.items() if isfinite(value)}
        | {"epochs": result.epochs, "time": _short(result.seconds)},
        "shown": shown
        | {"epochs": findings.show_epochs(result), "time": show_time(result.seconds)},
        "values": [
            axis.cell(result.values[axis.name]) if axis.name in result.values else None
            for axis in axes
        ],
    }


def _short(value: float | None) -> float | None:
    return None if value is None or not isfinite(value) else float(f"{value:.5g}")
