"""Test accuracy against wall time on Fashion-MNIST, for nasdsl and what its users would do instead.

python -m benchmarks.live [starter] [dense] [conv] [--seeds 5] [--cache FILE]
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nasdsl
from benchmarks.live.processes import NASDSL, run_nasdsl, run_peer
from benchmarks.live.summary import Point, Results, draw, table
from benchmarks.live.tasks import FASHION, TASKS, write_data


class Contest(NamedTuple):
    images: int
    """For training. 6,000 others validate, and the 10,000 of the test set judge."""
    epochs: int | None
    budgets: tuple[int, ...]
    """nasdsl plans for its deadline, so each of its points is a search of its own."""
    rivals: tuple[str, ...]
    rival_seconds: int


TUNERS = ("kt-random", "kt-hyperband", "optuna")
CONTESTS = {
    "starter": Contest(54_000, None, (30, 60, 140, 600), ("plain",), 3_600),
    "dense": Contest(50_000, 10, (8, 12, 20, 40), TUNERS, 200),
    "conv": Contest(20_000, 3, (10, 15, 30), TUNERS, 240),
}


def search(name: str, folder: Path, seed: int, budget: int) -> list[Point]:
    if name in TASKS:
        spec = TASKS[name].write_spec(folder)
    elif not (spec := folder / "starter.nas").exists():
        init = [*NASDSL, "init", str(folder / "data.npz"), "-o", str(spec)]
        subprocess.run(init, check=True, capture_output=True)
    timing = run_nasdsl(spec, "--seed", str(seed), "--time", f"{budget}s")
    scores = nasdsl.open_run(timing.folder).export()["best"].scores
    return [(timing.seconds, scores["test_accuracy"])]


def rival(name: str, folder: Path, seed: int, tool: str) -> list[Point]:
    """A point each time that the model which it would hand over changes."""
    contest, points, best = CONTESTS[name], [], 0.0
    order = {"tool": tool, "task": name, "epochs": contest.epochs, "seed": seed}
    timing = run_peer(folder, limit=contest.rival_seconds, **order)
    for entry in timing.scores:
        if entry["score"] > best:
            best = entry["score"]
            points.append((entry["at"] - timing.started, entry["test"]))
    return points


def hold(name: str, source: Path, seeds: int, cache: Path) -> Results:
    """Measures what the cache lacks."""
    contest, known = CONTESTS[name], json.loads(cache.read_text()) if cache.exists() else {}
    entrants: dict[str, Callable] = {
        f"nasdsl {budget}": partial(search, budget=budget) for budget in contest.budgets
    }
    entrants |= {tool: partial(rival, tool=tool) for tool in contest.rivals}
    results = known.setdefault(name, {})
    with tempfile.TemporaryDirectory() as folder:
        write_data(source, Path(folder), contest.images, 6_000)
        for seed in range(seeds):
            for entrant, measure in entrants.items():
                if len(runs := results.setdefault(entrant, [])) == seed:
                    runs.append(measure(name, Path(folder), seed))
                    cache.write_text(json.dumps(known))
                    print(f"{name}, {entrant}, seed {seed}: {runs[-1]}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.live", description=__doc__)
    parser.add_argument("contests", nargs="*", default=list(CONTESTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=FASHION, help="Fashion-MNIST's IDX files")
    parser.add_argument("--cache", type=Path, help="a file in which results are kept and reused")
    parser.add_argument("--plot", type=Path, default=Path("speed.png"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder, "results.json")
        panels = {name: hold(name, options.data, options.seeds, cache) for name in options.contests}
    for name, results in panels.items():
        print(f"\n{table(name, results)}")
    draw(panels, options.plot)


if __name__ == "__main__":
    main()
