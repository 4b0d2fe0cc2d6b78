"""Real searches as processes, killed at random moments."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

import nasdsl

SPEC = """
data digits
model { dense[1..2] units=16:256:16 dropout=0|0.2 }
train lr=1e-3|2e-3|5e-3|1e-2 epochs=12
search folds=2
"""
STRATEGIES = ("auto", "random", "grid", "hyperband", "evolution", "bayesian")


def start(folder: Path, *flags: str) -> psutil.Popen:
    (folder / "spec.nas").write_text(SPEC)
    command = [sys.executable, "-m", "nasdsl", "search", "spec.nas", "--out", "run", *flags]
    with (folder / "log.txt").open("a") as log:
        return psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)


def workers_of(search: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [child for child in search.children() if "popen_loky" in " ".join(child.cmdline())]
    return []


def memory_of(process: psutil.Process) -> int:
    """In bytes, with its workers'."""
    return sum(each.memory_info().rss for each in [process, *process.children()])


def trials_in(folder: Path) -> list:
    with suppress(nasdsl.UsageError):
        return nasdsl.open_run(folder / "run").trials
    return []


def finished_in(folder: Path) -> dict[int, tuple]:
    complete = (each for each in trials_in(folder) if each.status == "complete")
    return {each.id: (each.values, each.score, each.at) for each in complete}


def await_progress(folder: Path, search: psutil.Popen) -> None:
    before = sum(each.epochs for each in trials_in(folder))
    while sum(each.epochs for each in trials_in(folder)) == before:
        assert search.poll() is None, (folder / "log.txt").read_text()[-3000:]
        time.sleep(0.1)


def soak(folder: Path, kills: int, seed: int = 0) -> nasdsl.Run:
    """Raises AssertionError if a finished trial is lost or repeated, or the export is wrong."""
    rng, finished, search = Random(seed), {}, None
    for kill in range(kills):
        if search is None:
            search = start(folder, "--trials", "100000", "--strategy", rng.choice(STRATEGIES))
        # Most moments fall in mid-search, and the rest in a start-up.
        if kill == 0 or rng.random() < 0.7:
            await_progress(folder, search)
        time.sleep(rng.uniform(0, 1.5))
        finished |= finished_in(folder)
        if kill % 2 and (workers := workers_of(search)):
            rng.choice(workers).kill()
        else:
            kill_search(search)
            search = None
        assert finished.items() <= finished_in(folder).items(), "a finished trial has changed"
    if search is not None:
        kill_search(search)

    assert start(folder, "--trials", str(len(trials_in(folder)) + 1)).wait() == 0
    run = nasdsl.open_run(folder / "run")
    assert finished.items() <= finished_in(folder).items(), "a finished trial has changed"
    assert len({each.candidate.fingerprint for each in run.trials}) == len(run.trials)
    for each in run.trials:
        folds = [[row.epoch for row in each.history() if row.training == n] for n in (0, 1)]
        assert all(epochs == list(range(1, len(epochs) + 1)) for epochs in folds)
        assert max(map(len, folds)) == each.epochs
    check_export(run)
    return run


def check_export(run: nasdsl.Run) -> None:
    export = run.exports["best"]
    assert (export.trial, export.training) == (run.best.id, run.best.best_training)
    assert abs(export.scores["val_accuracy"] - max(run.best.scores)) < 1e-6
    assert (run.path / "best" / "model.py").read_text() == run.best.code().files()["model.py"]


def kill_search(search: psutil.Popen) -> None:
    children = search.children(recursive=True)
    search.kill()
    search.wait()
    assert all_gone(children), "a worker outlived its search"


def all_gone(processes: list[psutil.Process], seconds: float = 20.0) -> bool:
    def is_alive(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_alive, processes))
