"""Tables and curves from each tool's test accuracy over time."""

from math import inf
from pathlib import Path
from statistics import median

Point = tuple[float, float]
"""Seconds since the process began, and a test accuracy."""
Results = dict[str, list[list[Point]]]
"""By entrant and seed."""

NAMES = {
    "plain": "one network under `fit`",
    "kt-random": "KerasTuner, random",
    "kt-hyperband": "KerasTuner, Hyperband",
    "optuna": "Optuna, TPE with a pruner",
}
TITLES = {
    "starter": "nasdsl init, 54,000 images",
    "dense": "mlp_dropout.nas, 50,000 images",
    "conv": "fashion_cnn.nas, 20,000 images",
}


def _ending(runs: list[list[Point]]) -> Point:
    """The medians of when a tool found its last model, and of that model's accuracy."""
    seconds, accuracies = zip(*(points[-1] for points in runs if points), strict=True)
    return median(seconds), median(accuracies)


def _ours(results: Results) -> list[Point]:
    return sorted(_ending(runs) for entrant, runs in results.items() if entrant not in NAMES)


def table(name: str, results: Results) -> str:
    rows = [[TITLES[name], "seeds", "seconds", "test accuracy", "nasdsl is as good"], ["---"] * 5]
    for entrant, runs in results.items():
        seconds, accuracy = _ending(runs)
        needed = min((at for at, ours in _ours(results) if ours >= accuracy), default=inf)
        lead = f"{seconds / needed:.1f}x sooner" if needed < inf else "not in these times"
        title = NAMES.get(entrant, f"nasdsl, `--time {entrant.split()[-1]}s`")
        figures = [str(sum(map(bool, runs))), f"{seconds:.0f}", f"{accuracy:.2%}"]
        rows.append([title, *figures, lead if entrant in NAMES else ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(panels: dict[str, Results], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure, legend = Figure(figsize=(4.2 * len(panels), 3.9), layout="constrained"), {}
    for index, (name, results) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), index, xscale="log", title=TITLES[name])
        [legend["nasdsl"]] = axes.plot(*zip(*_ours(results), strict=True), "o-", color="tab:red")
        for tool, colour in zip(NAMES, ("black", "tab:blue", "tab:cyan", "tab:green"), strict=True):
            for points in filter(None, results.get(tool, ())):
                [legend[NAMES[tool].replace("`", "")]] = axes.step(
                    *zip(*points, strict=True), ".-", where="post", color=colour, linewidth=1
                )
        axes.set(xlabel="seconds, whole process", xticks=[10, 30, 100, 300])
        axes.set_ylim(bottom=max(axes.get_ylim()[0], 0.85))
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.xaxis.set_minor_formatter("")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        axes.grid(alpha=0.25)
    figure.supylabel("test accuracy", fontsize="medium")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)
