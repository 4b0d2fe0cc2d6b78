"""Tables and curves from the ranks that each method reached."""

from pathlib import Path

import numpy as np

Results = dict[str, np.ndarray]
"""For each method, the best rank by seed and budget."""

_COLOURS = {
    "random": "0.6",
    "evolution": "tab:green",
    "bayesian": "tab:purple",
    "hyperband": "tab:olive",
    "auto": "tab:red",
    "optuna tpe": "tab:blue",
    "optuna gp": "black",
}
_DASHES = {"": "-", "median": "--", "halving": "-.", "hyperband": ":", ", never resuming": "--"}


def typical(ranks: np.ndarray) -> np.ndarray:
    """The geometric mean over seeds."""
    return np.exp(np.log(ranks).mean(axis=0))


def speedup(ours: np.ndarray, peers: list[np.ndarray], budgets: np.ndarray, at: float) -> str:
    """How many times sooner we reach the rank that the best peer has at that budget."""
    goal = min(np.interp(at, budgets, typical(peer)) for peer in peers)

    def needed(ranks: np.ndarray) -> float:
        return budgets[typical(ranks) <= goal * (1 + 1e-9)].min(initial=np.inf)

    theirs = min(map(needed, peers))
    return (
        f"{theirs / needed(ours):.1f}x"
        if needed(ours) < np.inf
        else f"<{theirs / budgets[-1]:.1f}x"
    )


def markdown(title: str, results: Results, budgets: np.ndarray, marks: list[int]) -> str:
    lines = [[title, "seeds", *map(str, marks)], ["---"] * (len(marks) + 2)]
    for method, ranks in results.items():
        at_marks = np.interp(marks, budgets, typical(ranks))
        cells = [f"{rank:.1f}" if rank < 20 else f"{rank:.0f}" for rank in at_marks]
        lines.append([method, str(len(ranks)), *cells])
    for family in ("optuna tpe", "optuna gp", "optuna"):
        peers = [ranks for method, ranks in results.items() if method.startswith(family)]
        if peers and "auto" in results:
            ratios = [speedup(results["auto"], peers, budgets, mark) for mark in marks]
            lines.append([f"auto sooner than the best {family}", "", *ratios])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(panels: dict[str, tuple[np.ndarray, Results]], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(4.2 * columns, 7), 3.1 * rows + 1.2), layout="constrained")
    legend = {}
    for index, (title, (budgets, results)) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, yscale="log", title=title)
        for method, ranks in results.items():
            family = next(name for name in _COLOURS if method.startswith(name))
            (legend[method],) = axes.plot(
                budgets,
                typical(ranks),
                _DASHES[method.removeprefix(family).strip()],
                color=_COLOURS[family],
                linewidth=2.4 if method == "auto" else 1.2,
            )
        axes.set(xlim=(0, budgets[-1]), xlabel="budget, in average full trainings")
        axes.set_ylim(bottom=0.9)
        axes.grid(alpha=0.25)
    figure.supylabel("rank of the best result (1 is the optimum)", fontsize="medium")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
