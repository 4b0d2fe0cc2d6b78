"""A made-up training, and a loop that plays it through a planner on simulated workers."""

import copy
import heapq
import math
from dataclasses import dataclass

import nasdsl
from nasdsl.space import Space
from nasdsl.strategies.planner import Planner

DATA = "data shape=20 classes=3\n"
DEEP = """
let act = relu|tanh
model { dense[1..3] name=body units=16:128:x2 activation=act }
train lr=1e-4|1e-3|1e-2|1e-1 epochs=9
"""
SMALL = "model { dense units=8:64:8 activation=relu|tanh }\ntrain epochs=9"
CONTINUOUS = """
model { dense[1..4] name=body units=8:256:log dropout=0.0:0.5 }
train lr=1e-5:1e-1:log optimizer=adam|sgd momentum=0.0:0.9 epochs=4|9
require params <= 5k
"""


def final_score(candidate):
    """Best near a rate of 1e-3, and a little better for each doubling of the size."""
    rate = math.log10(candidate.training.lr or 1e-3)
    return 0.75 - 0.05 * (rate + 3) ** 2 + 0.01 * math.log2(candidate.params)


def rising(candidate, epoch):
    return final_score(candidate) * (1 - 0.3 / (epoch + 1))


def planner_for(text, search, *, resumable=True, **arguments):
    spec = nasdsl.parse(f"{DATA}{text}\nsearch {search}")
    return Planner(Space(spec, spec.data.signature), spec.search, resumable=resumable, **arguments)


@dataclass
class Played:
    seconds: float
    busy_seconds: float
    orders: list
    most_paused: int


def play(planner, *, workers=1, score=rising, seconds=lambda candidate: 1.0, max_orders=None):
    """Train until the planner has no more. A score of NaN fails its trial."""
    played, running = Played(0.0, 0.0, [], 0), []

    def begin(trial):
        cost = (trial.until - len(trial.curve)) * seconds(trial.candidate)
        played.busy_seconds += cost
        played.orders.append((trial.id, trial.candidate.values, trial.until))
        heapq.heappush(running, (played.seconds + cost, trial.id, trial))

    for trial in planner.trials:
        if trial.status == "running":
            begin(trial)
    while True:
        while len(running) < workers and (trial := planner.next(played.seconds, workers)):
            begin(trial)
            paused = sum(trial.status == "paused" for trial in planner.trials)
            played.most_paused = max(played.most_paused, paused)
        if not running:
            planner.finish()
            return played
        if max_orders is not None and len(played.orders) >= max_orders:
            return played
        played.seconds, _, trial = heapq.heappop(running)
        scores = [score(trial.candidate, epoch) for epoch in range(len(trial.curve), trial.until)]
        if any(map(math.isnan, scores)):
            planner.fail(trial, "diverged")
            continue
        trial.curve += [{"val_accuracy": s, "latency": trial.candidate.flops / 1e6} for s in scores]
        trial.costs += [seconds(trial.candidate)] * len(scores)
        planner.release(trial, finished=False, elapsed=played.seconds)
        if trial.status == "running":
            begin(trial)


def stored(trials):
    """The trials as a run store would give them back."""
    copies = [copy.copy(trial) for trial in trials]
    for trial in copies:
        trial.curve, trial.costs = list(trial.curve), list(trial.costs)
    return copies


def complete(planner):
    return [trial for trial in planner.trials if trial.status == "complete"]
