"""What a budget of trials finds on `fashion_mlp`, and how much training it takes."""

import numpy as np

from benchmarks.replay.methods import replay_study
from benchmarks.replay.summary import typical
from benchmarks.replay.tables import TABLES

BUDGETS = (10, 20, 30)
SEEDS = 40


def main() -> None:
    table = TABLES["fashion_mlp"]()
    print("| rank (full trainings spent) |", *(f"{trials} trials |" for trials in BUDGETS))
    print("| --- " * (len(BUDGETS) + 1) + "|")
    for method in ("auto", "bayesian", "random"):
        cells = []
        for trials in BUDGETS:
            traces = [replay_study(table, method, seed, trials=trials) for seed in range(SEEDS)]
            (rank,) = typical(np.array([trace.best_ranks(np.array([np.inf])) for trace in traces]))
            cells.append(f"{rank:.1f} ({np.mean([trace.spent for trace in traces]):.0f}) |")
        print(f"| {method} |", *cells, flush=True)


if __name__ == "__main__":
    main()
