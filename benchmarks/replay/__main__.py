"""Replay nasdsl's strategies beside Optuna's on tables of trained candidates."""

import argparse
from pathlib import Path

from benchmarks.replay.methods import best_ranks, budgets_for, methods_for
from benchmarks.replay.summary import draw, markdown
from benchmarks.replay.tables import TABLES, TUNED_ON


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.replay", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--only", nargs="+", default=[""], help="methods that start with these")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--gp-seeds", type=int, help="fewer for Optuna's GP, which is slow")
    parser.add_argument("--cache", type=Path, help="a folder in which results are kept and reused")
    parser.add_argument("--plot", type=Path, default=Path("replay.png"))
    arguments = parser.parse_args()
    gp_seeds = arguments.seeds if arguments.gp_seeds is None else arguments.gp_seeds

    panels = {}
    for name in arguments.tables:
        table, results = TABLES[name](), {}
        for method in methods_for(table):
            seeds = gp_seeds if method.startswith("optuna gp") else arguments.seeds
            if not seeds or not method.startswith(tuple(arguments.only)):
                continue
            cache = arguments.cache and arguments.cache / name / f"{method}.json"
            results[method] = best_ranks(table, method, seeds, cache)
        title = name if name in TUNED_ON else f"{name} (not tuned on)"
        marks = [15, 30, 60] if table.flat else [5, 10, 20, 40]
        print(markdown(title, results, budgets_for(table), marks), end="\n\n", flush=True)
        panels[title] = budgets_for(table), results
    draw(panels, arguments.plot)


if __name__ == "__main__":
    main()
