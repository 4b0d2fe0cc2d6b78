"""Optuna on a table."""

import warnings

import optuna

from benchmarks.replay.tables import Table
from benchmarks.replay.trace import Trace

SAMPLERS = {
    "tpe": lambda seed: optuna.samplers.TPESampler(
        seed=seed, multivariate=True, group=True, n_startup_trials=5
    ),
    "gp": lambda seed: optuna.samplers.GPSampler(
        seed=seed, n_startup_trials=5, deterministic_objective=True
    ),
}
PRUNERS = {
    "": optuna.pruners.NopPruner,
    "median": lambda: optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3),
    "halving": lambda: optuna.pruners.SuccessiveHalvingPruner(1, reduction_factor=3),
    "hyperband": lambda: optuna.pruners.HyperbandPruner(1, reduction_factor=3),
}
_STUCK = 3
"""After this many repeats in a row, the next candidate is drawn at random."""


def replay_optuna(table: Table, sampler: str, pruner: str, budget: float, seed: int) -> Trace:
    """Epochs that an earlier trial of the same candidate paid for are free, as if cached.

    A sampler that keeps proposing what it has tried, as the GP does when pruned, is moved on.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    study = optuna.create_study(
        study_name=f"seed {seed}",  # Hyperband's brackets are drawn from the name.
        direction="maximize" if table.maximize else "minimize",
        sampler=SAMPLERS[sampler](seed),
        pruner=PRUNERS[pruner](),
    )
    samplers = study.sampler, optuna.samplers.RandomSampler(seed)
    trace, paid, repeats = Trace(table), set(), 0
    while trace.spent < budget:
        study.sampler = samplers[repeats >= _STUCK]
        trial = study.ask()
        row = table.row(suggest(trial, table, conditional=sampler == "tpe"))
        repeats = repeats + 1 if (row, 0) in paid else 0
        for epoch, score in enumerate(table.curves[row]):
            if (row, epoch) not in paid:
                paid.add((row, epoch))
                trace.train(row, epoch)
            trial.report(score, epoch + 1)
            if epoch + 1 < table.curves.shape[1] and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
    return trace


def suggest(trial: optuna.Trial, table: Table, conditional: bool) -> dict:
    """Numbers are suggested by index, so that the sampler knows their order.

    The GP models only what every trial has, so it is asked even for layers that are left out.
    """
    values = {}
    for name, choices in table.choices.items():
        stack, *rest = name.split(".")
        unused = bool(rest) and rest[0].isdigit() and int(rest[0]) >= values[f"{stack}.count"]
        if unused and conditional:
            continue
        if isinstance(choices[0], str):
            value = trial.suggest_categorical(name, choices)
        else:
            value = choices[trial.suggest_int(name, 0, len(choices) - 1)]
        if not unused:
            values[name] = value
    return values
