import os
import pickle
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import loky.process_executor
import numpy as np
import psutil
import pytest
from executors.driving import JOB, doing, finish, is_gone, until
from training.networks import curve, digits, going_on

from nasdsl.executors import sharing, supervisor
from nasdsl.executors.local import LocalExecutor

SCRIPT = """
import pathlib, pickle, signal, sys, time
from nasdsl.executors.local import LocalExecutor
import nasdsl.executors.dask.executor

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
executor = LocalExecutor(1, 1, pathlib.Path("scratch"))
splits, job = pickle.loads(pathlib.Path("work").read_bytes())
executor.share(splits)
for _ in range(2):
    executor.submit("local-0", job)
    [(_, _, outcome)] = executor.wait(100)
    try:
        print(outcome.finished, {"tensorflow", "keras", "pandas"} & set(sys.modules), flush=True)
        while True:
            time.sleep(0.05)  # Short, since a signal that another thread takes does not end it.
    except KeyboardInterrupt:
        pass
"""


def test_workers_of_a_plain_script_are_quiet_closed_and_end_with_it(tmp_path):
    (tmp_path / "work").write_bytes(pickle.dumps(([digits()], JOB)))
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    script = psutil.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, start_new_session=True, **pipes
    )
    try:
        assert script.stdout.readline() == "True set()\n"
        children = script.children(recursive=True)
        assert not any(each.net_connections("inet") for each in (script, *children))
        os.killpg(script.pid, signal.SIGINT)
        assert script.stdout.readline() == "True set()\n"
        assert not any(map(is_gone, children))
    finally:
        script.kill()
    until(lambda: all(map(is_gone, children)), 20)
    assert "Traceback" not in script.communicate()[0]
    assert list((tmp_path / "scratch").iterdir()) == []


def test_workers_are_recycled_and_one_that_dies_idle_costs_no_job(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "SETTLED_MODELS", 1)
    note = tmp_path / "pid"
    with LocalExecutor(1, 1, tmp_path / "scratch") as executor:
        executor.share([digits()])

        def worker_process():
            job = doing(lambda: note.write_text(str(os.getpid())) and None)
            assert finish(executor, "local-0", job).finished
            return psutil.Process(int(note.read_text()))

        first = worker_process()
        paused = finish(executor, "local-0", replace(JOB, until=1))
        assert not is_gone(first)
        leak = doing(lambda: setattr(sys, "leak", np.ones(supervisor.MAX_GROWTH // 4)))
        assert finish(executor, "local-0", leak).finished
        assert is_gone(first)
        second = worker_process()
        second.kill()
        until(lambda: not psutil.pid_exists(second.pid))
        assert len(curve(finish(executor, "local-0", going_on(JOB, paused)))) == 2
    assert list((tmp_path / "scratch").iterdir()) == []


def test_an_array_is_written_once_and_mapped(tmp_path):
    folds = [digits(), replace(digits(), train=np.arange(5), test=np.arange(0))]
    shared = sharing.share(folds, tmp_path)
    first, second = shared.open()
    assert isinstance(first.x, np.memmap)
    assert first.x is second.x
    assert (first.scaling, list(second.train)) == (digits().scaling, [0, 1, 2, 3, 4])
    np.testing.assert_array_equal(first.x, digits().x)


@pytest.mark.parametrize(
    ("view", "copied"),
    [(np.s_[:], False), (np.s_[7:, ..., None], False), (np.s_[::2], True), (np.s_[:, 1:], True)],
)
def test_data_that_is_a_file_already_is_not_copied(tmp_path, view, copied):
    np.save(tmp_path / "x.npy", digits().x)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")[view]
    [split] = sharing.share([replace(digits(), x=x)], tmp_path).open()
    assert (split.x.filename != tmp_path / "x.npy") == copied
    np.testing.assert_array_equal(split.x, x)


def test_a_worker_keeps_its_memory_whatever_dask_has_told_malloc(tmp_path, monkeypatch):
    def count_page_faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(20):
            _ = [bytearray(2**22) for _ in range(10)]
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        (tmp_path / "faults").write_text(str(faults))

    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with LocalExecutor(1, 1, tmp_path) as executor:
        executor.share([digits()])
        finish(executor, "local-0", doing(count_page_faults))
    assert int((tmp_path / "faults").read_text()) < 40_000


def test_loky_still_has_the_private_limit_that_workers_lift():
    assert "_MAX_MEMORY_LEAK_SIZE" in loky.process_executor._process_worker.__code__.co_names
