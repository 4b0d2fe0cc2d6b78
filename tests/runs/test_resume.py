"""The scheduler and the run folder, with simulated workers for speed."""

import errno
import os
import random
import shutil
import signal
import socket
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import pytest
from runs.simulated import (
    SPEC,
    Callback,
    Killed,
    Listener,
    Workers,
    die,
    disk_full,
    run_search,
    stop_after,
    story,
)

import nasdsl
from harness.simulated_workers import SimulatedWorkers
from nasdsl.store import locks
from nasdsl.store.database import sqlite_uri
from nasdsl.store.locks import locked, scratch_folder
from nasdsl.training.job import Failure, Job

pytestmark = pytest.mark.usefixtures("simulated")
STRATEGIES = ["auto", "random", "grid", "evolution", "bayesian", "hyperband"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_interrupted_run_ends_as_an_uninterrupted_one(strategy):
    whole = run_search(strategy=strategy, out="whole")
    with pytest.raises(Killed):
        run_search(strategy=strategy, out="cut", listener=stop_after(2, die))
    ctrl_c = stop_after(2, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert run_search(strategy=strategy, out="cut", listener=ctrl_c).progress.state == "interrupted"
    assert story(run_search(strategy=strategy, out="cut")) == story(whole)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_parallel_workers_with_folds_train_nothing_twice(strategy):
    run = run_search(SPEC + "search folds=2", strategy=strategy, executor=Workers(5), trials=12)
    assert len({each.candidate.key for each in run.trials}) == 12
    assert run.best.status == "complete" and len(run.best.history()) == 18
    assert len(list((run.path / "checkpoints").iterdir())) == 3


def test_a_larger_budget_extends_a_run_and_layout_changes_nothing():
    before = story(run_search(strategy="random"))
    relaid = (
        "# note\ntrain epochs=9 lr=0.001|0.01\nmodel {\n dense[1..2]  units=8:64:8 }\ndata digits"
    )
    run = run_search(relaid, strategy="random", trials=10)
    assert run.path == Path("runs/spec") and len(run.trials) == 10
    assert all(trial in story(run) for trial in before)


def test_a_finished_run_is_left_as_it_is():
    source = run_search().path / "best" / "model.py"
    source.write_text("# mine")
    workers = Workers()
    run_search(executor=workers)
    assert workers.jobs == 0 and source.read_text() == "# mine"


def test_an_edited_space_is_explained_and_its_valid_trials_can_be_carried():
    old, edited, listener = (
        run_search(strategy="random"),
        SPEC.replace("1e-3|", "3e-3|"),
        Listener(),
    )
    with pytest.raises(nasdsl.UsageError, match=r"(?s)`train` line.*\+ train lr=3e-3.*--carry"):
        run_search(edited, out=old.path)
    new = run_search(edited, strategy="random", carry=old.path, listener=listener)
    assert new.path == Path("runs/spec-2") and any("`train` line" in line for line in listener)
    valid = [(each.values, each.score) for each in old.trials if each.values["train.lr"] == 0.01]
    assert valid and sorted(map(str, valid)) == sorted(
        str((each.values, each.score)) for each in new.trials if each.id <= len(valid)
    )
    assert story(nasdsl.open_run(old.path)) == story(old)
    assert run_search(edited, strategy="random").path == new.path


@pytest.mark.parametrize(
    ("change", "named"),
    [("data digits limit=500", "data limit"), ("data digits\nsearch seed=1", "seed")],
)
def test_scores_from_other_data_or_seeds_are_never_mixed(change, named):
    old = run_search()
    for where in ({"out": old.path}, {"carry": old.path}):
        with pytest.raises(nasdsl.UsageError, match=named):
            run_search(SPEC.replace("data digits", change), **where)


def test_a_lost_worker_costs_no_trial_but_a_candidate_that_always_crashes_costs_one():
    crash = Failure("crashed", "killed")
    unlucky = Workers(fault=lambda number, job: crash if number == 3 else None)
    whole = run_search(strategy="grid", out="a")
    assert story(run_search(strategy="grid", out="b", executor=unlucky)) == story(whole)

    poison = whole.best.candidate.graph
    cursed = Workers(
        fault=lambda _, job: (
            crash if isinstance(job, Job) and job.graph == poison and job.training.lr else None
        )
    )
    run = run_search(SPEC.replace("1e-3|", ""), strategy="grid", out="c", executor=cursed)
    assert [each.status for each in run.trials] == ["complete"] * 7 + ["failed"]


def test_a_full_disk_gives_a_clear_error_and_a_run_that_resumes(monkeypatch):
    fill = stop_after(3, lambda: patch.setattr(os, "fsync", disk_full))
    with monkeypatch.context() as patch, pytest.raises(nasdsl.SearchError, match="No space left"):
        run_search(out="run", listener=fill)
    assert story(run_search(out="run")) == story(run_search(out="whole"))


def test_the_time_budget_stops_running_trials_and_a_larger_one_finishes_them():
    slow = SimulatedWorkers(1, epoch_seconds=0.3)
    run = run_search(strategy="grid", trials=1, time=1.5, executor=slow)
    assert run.best.status == "stopped" and 0 < run.best.epochs < 9
    assert run_search(strategy="grid", trials=1, time=60).best.status == "complete"


def test_a_live_run_refuses_a_second_search_but_can_be_read():
    path = run_search().path
    with locked(path):
        with pytest.raises(nasdsl.UsageError, match="Another search"):
            run_search(trials=9)
        assert len(nasdsl.open_run(path).trials) == 8


def test_a_run_can_be_moved():
    shutil.move(run_search().path, "else where?#")
    assert len(run_search(out="else where?#", trials=9).trials) == 9


@pytest.mark.parametrize("name", ["notes.txt", "run.db", "best/model.py"])
def test_a_folder_that_is_not_a_run_is_left_alone(name):
    file = Path("runs/spec", name)
    file.parent.mkdir(parents=True)
    file.write_text("precious " * 100)
    with pytest.raises(nasdsl.UsageError):
        run_search(out="runs/spec")
    assert run_search().path == Path("runs/spec-2")
    assert [path for path in Path("runs/spec").rglob("*") if path.is_file()] == [file]
    assert file.read_text() == "precious " * 100


def test_a_newer_format_is_refused():
    path = run_search().path
    with closing(sqlite3.connect(path / "run.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(nasdsl.UsageError, match=r"format 99.*Upgrade"):
        nasdsl.open_run(path)


def test_a_failed_read_is_not_called_a_failed_write():
    path = run_search(trials=1).path
    with closing(sqlite3.connect(path / "run.db")) as db:
        db.execute("DROP TABLE trials")
    with pytest.raises(nasdsl.SearchError, match=r"Cannot read .*no such table"):
        nasdsl.open_run(path)


def test_trials_can_be_carried_into_a_run_that_has_begun_and_only_once():
    old, wider = run_search(strategy="grid", trials=4), SPEC.replace("8:64:8", "8:72:8")
    run_search(wider, strategy="grid", trials=1)
    for carried in (3, 0):
        workers, listener = Workers(), Listener()
        new = run_search(
            wider, strategy="grid", trials=4, carry=old.path, executor=workers, listener=listener
        )
        assert (
            f"Carried over {carried} of the 4 trials in {old.path}, under new numbers." in listener
        )
        assert (new.path.name, workers.jobs, story(new)) == ("spec-2", 0, story(old))


def test_a_carry_that_is_cut_short_goes_on(monkeypatch):
    def full_after_one(descriptor):
        patch.setattr(os, "fsync", disk_full)

    old = run_search(strategy="grid", trials=4)
    with monkeypatch.context() as patch, pytest.raises(nasdsl.SearchError, match="No space left"):
        patch.setattr(os, "fsync", full_after_one)
        run_search(trials=4, carry=old.path, out="new")
    new = run_search(trials=4, carry=old.path, out="new")
    assert story(new) == story(old) and new.best.checkpoint() == old.best.checkpoint()


def test_an_upgrade_in_mid_run_is_mentioned_and_the_first_versions_are_kept(monkeypatch):
    first, listener = run_search(trials=1).setup.versions, Listener()
    assert first["backend"] == "tensorflow"
    monkeypatch.setattr("nasdsl.searching.driver.version", lambda name: "99")
    assert run_search(trials=2, listener=listener).setup.versions == first
    assert any(f"keras {first['keras']} and now has 99" in line for line in listener)


def test_scores_under_other_callbacks_are_never_mixed():
    old = run_search(trials=2, callbacks=[Callback()])
    for where in ({"out": old.path}, {"carry": old.path}):
        with pytest.raises(nasdsl.UsageError, match=r"callbacks \(Callback before, none now"):
            run_search(**where)
    assert run_search(trials=3, callbacks=[Callback()]).path == old.path


class Unsteady(Workers):
    """Jobs take any time, some trainings run out of patience, and one candidate in eight fails."""

    def _call(self, worker, job):
        time.sleep(random.random() ** 3 / 50)
        if not isinstance(job, Job):
            return super()._call(worker, job)
        luck = random.Random(job.key)
        if luck.random() < 0.12:
            return Failure("diverged", "loss became nan")
        last = luck.randint(3, 12) if job.training.patience else job.training.epochs
        outcome = super()._call(worker, replace(job, until=min(job.until, last), seconds=2e-5))
        return replace(outcome, finished=outcome.finished or outcome.progress >= last)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("workers", "rest"), [(2, ""), (3, " patience=2\nsearch folds=2")])
def test_a_seed_fixes_the_trials_on_several_workers(strategy, workers, rest):
    text, options = SPEC.rstrip() + rest, {"strategy": strategy, "trials": 14}
    runs = [run_search(text, **options, executor=Unsteady(workers), out=out) for out in "ab"]
    stories = [[(t.id, t.status, t.values, t.score) for t in run.trials] for run in runs]
    assert stories[0] == stories[1] and len(stories[0]) == 14


@pytest.mark.parametrize("strategy", ["auto", "random"])
def test_timings_from_a_busy_machine_do_not_end_the_next_search(strategy):
    class Timed(Workers):
        def __init__(self, seconds):
            super().__init__()
            self.seconds = seconds

        def _call(self, worker, job):
            reply = super()._call(worker, job)
            epochs = [
                replace(epoch, seconds=self.seconds) for epoch in getattr(reply, "epochs", ())
            ]
            return replace(reply, epochs=tuple(epochs)) if epochs else reply

    options = {"strategy": strategy, "time": 600, "trials": 12}
    busy = run_search(**options, executor=Timed(1000.0))
    assert len(busy.trials) < 12 and busy.ending == "the time budget is spent"
    assert run_search(**options, executor=Timed(0.1)).ending == "the trial budget is spent"


def test_without_flock_a_live_holder_keeps_the_run_and_a_dead_one_loses_it(monkeypatch, tmp_path):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    with locked(tmp_path):
        marker = (tmp_path / locks.LEASE).read_text()
        with pytest.raises(nasdsl.UsageError, match="Another search"), locked(tmp_path, wait=0.2):
            pass
        assert locks.is_locked(tmp_path)
    assert not locks.is_locked(tmp_path)
    (tmp_path / locks.LEASE).write_text(marker.replace(socket.gethostname(), "a-dead-host"))
    with locked(tmp_path):
        assert "a-dead-host" not in (tmp_path / locks.LEASE).read_text()


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (r"\\nas\my runs\run.db", "file:////nas/my%20runs/run.db"),
        (r"C:\runs#1\run.db", "file:///C:/runs%231/run.db"),
    ],
)
def test_a_windows_path_gives_sqlite_no_host(path, uri):
    assert sqlite_uri(PureWindowsPath(path)) == uri


def test_scratch_files_that_were_still_mapped_are_removed_later(monkeypatch, tmp_path):
    def unlink_unless_mapped(path, *, dir_fd=None, unlink=os.unlink):
        if str(path).endswith(".npy"):
            raise PermissionError(errno.EACCES, "used by another process")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with monkeypatch.context() as windows, scratch_folder() as first:
        windows.setattr(os, "unlink", unlink_unless_mapped)
        (first / "x.npy").touch()
    assert (first / "x.npy").exists()
    with scratch_folder():
        assert not first.exists()
