"""How long a proposal takes after many trials, and whether the planner keeps 64 workers busy."""

import argparse
import heapq
import math
import random
from statistics import median
from time import perf_counter

import nasdsl
from nasdsl.space import Candidate, Space
from nasdsl.strategies.planner import Planner
from nasdsl.strategies.trial import Trial

SPEC = """
data shape=28x28x1 classes=10
let act = relu|tanh|gelu
let drop = 0.0:0.5
model { dense[1..4] name=body units=16:512:16 activation=act dropout=drop }
train lr=1e-5:1e-1:log batch=16:256:x2 epochs=9
"""


def accuracy(candidate: Candidate, epoch: int) -> float:
    """A smooth, made-up score with a little noise."""
    rate, drop = math.log10(candidate.values["train.lr"]), candidate.values["drop"]
    final = 0.8 - 0.02 * (rate + 3) ** 2 - (drop - 0.2) ** 2 + 0.01 * math.log(candidate.params)
    return final * (1 - 0.1 / (epoch + 1)) + random.Random(str(candidate.key)).gauss(0, 0.003)


def train(trial: Trial, epoch_seconds: float) -> None:
    for epoch in range(len(trial.curve), trial.until):
        trial.curve.append({"val_accuracy": accuracy(trial.candidate, epoch)})
        trial.costs.append(epoch_seconds)


def plan(search: str, trials: list[Trial] | None = None) -> Planner:
    spec = nasdsl.parse(f"{SPEC}search {search}")
    space = Space(spec, spec.data.signature)
    return Planner(space, spec.search, resumable=True, trials=trials or [])


def play(planner: Planner, orders: int) -> list[float]:
    """The seconds that each order took to plan."""
    seconds = []
    for _ in range(orders):
        started = perf_counter()
        if (trial := planner.next(0.0, 1)) is None:
            break
        seconds.append(perf_counter() - started)
        train(trial, 1.0)
        planner.release(trial, finished=False)
    return seconds


def random_history(count: int) -> list[Trial]:
    planner = plan(f"strategy=random trials={count}")
    play(planner, count)
    return planner.trials


def optuna_gp_seconds(history: list[Trial], proposals: int) -> list[float]:
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    widths = {f"body.{index}.units": IntDistribution(16, 512, step=16) for index in range(4)}
    space = widths | {
        "act": CategoricalDistribution(["relu", "tanh", "gelu"]),
        "drop": FloatDistribution(0, 0.5),
        "body.count": IntDistribution(1, 4),
        "train.lr": FloatDistribution(1e-5, 1e-1, log=True),
        "train.batch": IntDistribution(16, 256, log=True),
    }
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=0))
    for trial in history:
        values = dict.fromkeys(widths, 256) | trial.candidate.values
        score = trial.curve[-1]["val_accuracy"]
        study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=score))
    seconds = []
    for _ in range(proposals):
        started = perf_counter()
        trial = study.ask(space)
        seconds.append(perf_counter() - started)
        study.tell(trial, score)
    return seconds


def busy_share(strategy: str, workers: int, epoch_seconds: float, budget: float) -> float:
    """Training is simulated; planning is timed, and workers wait their turn for it.

    The share is taken up to one full training before the deadline, after which nothing can start.
    """
    planner = plan(f"strategy={strategy} time={budget:.0f}s")
    window = budget - 9 * epoch_seconds
    now = busy = 0.0
    running: list[tuple[float, int, Trial]] = []
    while now < window:
        while running and running[0][0] <= now:
            trial = heapq.heappop(running)[2]
            train(trial, epoch_seconds)
            planner.release(trial, finished=False)
        started = perf_counter()
        trial = planner.next(now, workers) if len(running) < workers else None
        now += perf_counter() - started
        if trial is None:
            now = max(now, running[0][0])
            continue
        ends = now + (trial.until - len(trial.curve)) * epoch_seconds
        busy += max(min(ends, window) - now, 0)
        heapq.heappush(running, (ends, trial.id, trial))
    return busy / (workers * window)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-optuna", action="store_true", help="its GP needs PyTorch")
    arguments = parser.parse_args()

    def show(name: str, seconds: list[float]) -> None:
        print(f"| {name} | {1000 * median(seconds):.0f} ms | {1000 * max(seconds):.0f} ms |")

    play(plan("trials=10"), 10)  # Imports SciPy, which a search does once.
    print("| one order | median | slowest |\n| --- | --- | --- |")
    show("auto, over a search of 30 trials", play(plan("trials=30"), 1000))
    for strategy in ("auto", "bayesian", "hyperband", "evolution"):
        planner = plan(f"strategy={strategy} trials=2000", random_history(1000))
        show(f"{strategy}, after 1,000 trials", play(planner, 30))
    if not arguments.no_optuna:
        show("Optuna GP, after 1,000 trials", optuna_gp_seconds(random_history(1000), 3))
    print("\n| 64 workers, 10 s an epoch | busy |\n| --- | --- |")
    for strategy in ("auto", "hyperband"):
        print(f"| {strategy} | {busy_share(strategy, 64, 10.0, 240.0):.1%} |")


if __name__ == "__main__":
    main()
