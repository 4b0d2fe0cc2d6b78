"""Accuracy and speed of bfloat16 beside float32, from the same seeds, on Fashion-MNIST.

python benchmarks/precision.py FOLDER_OF_IDX_FILES [--seeds 8] [--only dense]
"""

import argparse
import math
import random
import tempfile
from pathlib import Path
from statistics import mean, stdev

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.executors.base import Executor
from nasdsl.executors.hardware import plan
from nasdsl.executors.local import LocalExecutor
from nasdsl.space.space import Space
from nasdsl.training.job import Job, Outcome

SPECS = {
    "dense": """
        data fashion_mnist validation=5000 limit=20000
        model { dense units=256 dropout=0.3; dense units=64 dropout=0.3 }
        train batch=128 epochs=10""",
    "conv": """
        data fashion_mnist validation=3000 limit=5120
        model { conv units=32; maxpool; conv[2] units=64 }
        train batch=64 epochs=3""",
    "conv_norm": """
        data fashion_mnist validation=3000 limit=5120
        model { conv units=32 norm=batch; maxpool; conv units=64 norm=batch dropout=0.2 }
        train batch=64 epochs=3""",
}
PRECISIONS = ("float32", "bfloat16")


def run_all(executor: Executor, jobs: list[Job]) -> dict[str, Outcome]:
    waiting, outcomes = list(jobs), {}
    while len(outcomes) < len(jobs):
        for worker in executor.idle()[: len(waiting)]:
            executor.submit(worker, waiting.pop())
        outcomes |= {job.key: outcome for _, job, outcome in executor.wait(1)}
    return outcomes


def compare(name: str, data: str, seeds: int, scratch: Path) -> str:
    spec = nasdsl.parse(f"{SPECS[name]} optimizer=adam schedule=constant average=false")
    with LocalExecutor(*plan(2 * seeds, None), scratch) as executor:
        splits = load_dataset(spec.data, data, folds=None, seed=0, scratch=scratch).splits
        executor.share(splits)
        space = Space(spec, splits[0].signature)
        candidate = space.sample(random.Random(0))
        jobs = [
            Job(
                key=f"{precision} {seed}",
                graph=candidate.graph,
                training=candidate.training.model_copy(update={"precision": precision}),
                split=0,
                seed=seed,
                objective=space.objectives[0],
                metrics=(),
                until=candidate.training.epochs,
                seconds=math.inf,
            )
            for seed in range(seeds)
            for precision in PRECISIONS
        ]
        outcomes = run_all(executor, jobs)

    cells, seconds = [name], []
    for precision in PRECISIONS:
        curves = [outcomes[f"{precision} {seed}"].epochs for seed in range(seeds)]
        best = [100 * max(epoch.metrics["val_accuracy"] for epoch in curve) for curve in curves]
        cells.append(f"{mean(best):.2f} ± {stdev(best):.2f}")
        seconds.append(sum(epoch.seconds for curve in curves for epoch in curve))
    return f"| {' | '.join(cells)} | {seconds[0] / seconds[1]:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--only", choices=SPECS)
    arguments = parser.parse_args()
    print("| network | float32, % | bfloat16, % | speed-up |\n| --- | --- | --- | --- |")
    for name in [arguments.only] if arguments.only else SPECS:
        with tempfile.TemporaryDirectory() as scratch:
            print(compare(name, arguments.data, arguments.seeds, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
