"""The ways of searching a table, and their results over many seeds."""

import json
from pathlib import Path

import numpy as np

import nasdsl
from benchmarks.replay.peers import replay_optuna
from benchmarks.replay.tables import Table
from benchmarks.replay.trace import Trace

ONE_WAY = "auto, never resuming"
_ON_FLAT = ["random", "evolution", "auto", "optuna tpe", "optuna gp"]
_ON_MADE_UP = ["random", "bayesian", "hyperband", "auto", "optuna tpe hyperband", "optuna gp"]
_ON_CURVES = [
    *["random", "evolution", "bayesian", "hyperband", "auto", ONE_WAY],
    *["optuna tpe", "optuna tpe median", "optuna tpe halving", "optuna tpe hyperband"],
    *["optuna gp", "optuna gp median"],
]


def methods_for(table: Table) -> list[str]:
    """With one epoch, `bayesian` is `auto`, `hyperband` is `random`, and pruners do nothing."""
    return _ON_FLAT if table.flat else _ON_MADE_UP if table.made_up else _ON_CURVES


def budgets_for(table: Table) -> np.ndarray:
    """In average full trainings."""
    return np.arange(1.0, 61) if table.flat else np.arange(2, 161) / 4


def replay(table: Table, method: str, seed: int) -> Trace:
    budget = float(budgets_for(table)[-1])
    if method.startswith("optuna"):
        _, sampler, *pruner = method.split()
        return replay_optuna(table, sampler, "".join(pruner), budget, seed)
    if table.flat:
        return replay_study(table, method, seed, trials=int(budget))
    return replay_study(table, method, seed, time=budget)


def replay_study(
    table: Table, method: str, seed: int, trials: int | None = None, time: float | None = None
) -> Trace:
    study = nasdsl.Study(
        nasdsl.parse(table.spec),
        strategy=method.split(",")[0],
        seed=seed + 1000,  # The strategies were tuned on low seeds.
        trials=trials,
        time=time,
        resumable=method != ONE_WAY,
    )
    trace = Trace(table)
    while trial := study.ask():
        row = table.row(trial.values)
        for epoch in trial.epochs:
            trial.report(**{table.metric: table.curves[row, epoch]}, seconds=table.epoch_costs[row])
            trace.train(row, epoch)
    return trace


def best_ranks(table: Table, method: str, seeds: int, cache: Path | None) -> np.ndarray:
    """The best rank found, by seed and budget. Seeds that the cache holds are not run again."""
    ranks = json.loads(cache.read_text()) if cache and cache.exists() else []
    for seed in range(len(ranks), seeds):
        ranks.append(replay(table, method, seed).best_ranks(budgets_for(table)))
        if cache:
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.write_text(json.dumps(ranks))
    return np.array(ranks[:seeds])
