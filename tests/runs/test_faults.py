"""Broken workers and broken strategies."""

import time

import pytest
from runs.simulated import Listener, Workers, run_search

from nasdsl.strategies.random_and_grid import Grid
from nasdsl.training.job import Failure, Job

pytestmark = pytest.mark.usefixtures("simulated")


class SomeBroken(Workers):
    """The first workers fail at once, whatever they are given."""

    def __init__(self, broken, kind):
        super().__init__(broken + 1)
        self.broken, self.kind, self.wasted = self.workers()[:broken], kind, 0

    def _call(self, worker, job):
        if worker in self.broken:
            self.wasted += isinstance(job, Job)
            return Failure(self.kind, "the card is on fire")
        time.sleep(0.01)
        return super()._call(worker, job)


@pytest.mark.parametrize(
    ("broken", "kind"), [(1, "crashed"), (4, "crashed"), (1, "hung"), (1, "memory"), (4, "error")]
)
def test_broken_workers_cost_no_trial_and_are_left_out(broken, kind):
    workers, listener = SomeBroken(broken, kind), Listener()
    run = run_search(strategy="grid", trials=20, executor=workers, listener=listener)
    assert [each.status for each in run.trials] == ["complete"] * 20
    assert workers.wasted == 3 * broken
    assert listener.count("The worker worker-0 keeps failing, and is left out.") == 1
    assert run.exports["best"].trial == run.best.id


def test_candidates_that_crash_everywhere_leave_no_worker_out_for_good():
    def crash(number, job):
        return (
            Failure("crashed", "killed")
            if isinstance(job, Job) and job.training.lr == 1e-3
            else None
        )

    snapshots = []
    workers, listener = Workers(2, crash), Listener(snapshots.append)
    run = run_search(strategy="grid", executor=workers, listener=listener)
    assert [each.status for each in run.trials] == ["complete"] * 4 + ["failed"] * 4
    assert snapshots[-1].workers == 2


def test_an_error_in_a_strategy_loses_no_work(monkeypatch):
    def propose(self, rng, original=Grid.propose):
        return original(self, rng) if len(self.state.trials) < 2 else 1 / 0

    monkeypatch.setattr(Grid, "propose", propose)
    run = run_search(strategy="grid")
    assert run.progress.state == "failed"
    assert "ZeroDivisionError" in run.ending and "test_faults.py" in run.ending
    assert [each.status for each in run.trials] == ["complete"] * 2
    assert run.exports["best"].trial == run.best.id


def test_workers_that_the_caller_opened_are_left_open():
    workers = Workers(fault=lambda number, job: 1 / 0)
    workers.close = lambda: pytest.fail("closed")
    assert run_search(executor=workers).progress.state == "failed"
