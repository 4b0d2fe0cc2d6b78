"""What every executor does."""

import os
from dataclasses import replace

import pytest
from executors.driving import JOB, doing, finish, is_gone, next_outcome, start_endless, until
from training.networks import curve, diabetes, digits, export_job, going_on, job_for

from nasdsl.errors import SearchError
from nasdsl.executors.dask.executor import ClusterExecutor
from nasdsl.executors.local import LocalExecutor


@pytest.fixture(scope="module", params=["local", "cluster"])
def start(request, tmp_path_factory, start_cluster):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "local":
        yield lambda **options: LocalExecutor(2, 1, folder, **options)
        return
    with start_cluster(folder) as cluster:
        cluster.add_worker()
        cluster.add_worker("--no-nanny")
        yield lambda **options: ClusterExecutor(cluster.address, **options)


def ready(executor):
    executor.share([digits(), diabetes()])
    until(lambda: len(executor.idle()) == 2)
    return executor


@pytest.fixture(scope="module")
def executor(start):
    with start() as executor:
        yield ready(executor)


def test_jobs_run_side_by_side_each_on_its_split(executor):
    first, second = executor.idle()
    jobs = {first: JOB, second: replace(job_for(diabetes(), key="other"), split=1)}
    for worker, job in jobs.items():
        executor.submit(worker, job)
    assert (executor.idle(), executor.workers()) == ([], [first, second])
    ended = []
    until(lambda: ended.extend(executor.wait(1)) or len(ended) == 2)

    assert {worker: job for worker, job, _ in ended} == jobs
    assert all(job.objective.metric in curve(outcome)[2] for _, job, outcome in ended)
    assert executor.idle() == [first, second]
    assert executor.wait(0) == []
    assert executor.memory() > 2**27


def test_a_training_moves_between_workers_unchanged(executor):
    first, second = executor.idle()
    whole = finish(executor, first, JOB)
    pieces = [finish(executor, first, replace(JOB, seconds=0))]
    pieces.append(finish(executor, second, going_on(JOB, pieces[-1], until=2)))
    pieces.append(finish(executor, first, going_on(JOB, pieces[-1])))
    assert curve(*pieces) == curve(whole)
    assert all(piece.setup_seconds > 0 for piece in pieces)  # Each one loads its checkpoint.


def test_an_export_has_the_recorded_score(executor):
    outcome = finish(executor, executor.idle()[0], JOB)
    exported = executor.export(export_job(JOB, outcome))
    assert list(exported.files) == ["model.keras"]
    assert exported.scores["val_accuracy"] == max(each["val_accuracy"] for each in curve(outcome))
    with pytest.raises(SearchError, match="The export failed"):
        executor.export(export_job(JOB, replace(outcome, checkpoint=b"damaged")))


def test_an_exception_costs_only_its_job(executor):
    worker = executor.idle()[0]
    failure = finish(executor, worker, doing(lambda: 1 / 0)).failure
    assert (failure.kind, failure.reason) == ("error", "ZeroDivisionError: division by zero")
    assert finish(executor, worker, JOB).finished


def test_a_crash_costs_only_its_job(executor):
    worker = executor.idle()[0]
    failure = finish(executor, worker, doing(lambda: os.write(2, b"Oh no") and os._exit(3))).failure
    assert failure.kind == "crashed"
    assert "Oh no" in failure.reason
    assert finish(executor, worker, JOB).finished


def test_a_hung_worker_is_replaced_and_closing_stops_running_jobs(start, tmp_path):
    with ready(start(timeout=4)) as executor:
        first, second = executor.idle()
        healthy = start_endless(executor, first, tmp_path)
        hung = start_endless(executor, second, tmp_path)
        hung.suspend()
        assert next_outcome(executor).failure.kind == "hung"
        assert is_gone(hung)
        assert not is_gone(healthy)
        assert finish(executor, second, JOB).finished
    assert is_gone(healthy)
