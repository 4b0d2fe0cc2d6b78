import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import pytest
from executors.driving import JOB, finish, is_gone, next_outcome, start_endless, until
from training.networks import curve, digits

import nasdsl
from harness import soak
from nasdsl.errors import MissingExtraError, SearchError, UsageError
from nasdsl.executors import sharing
from nasdsl.executors.dask.executor import ClusterExecutor


@pytest.fixture
def impatient():
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        yield


@pytest.mark.usefixtures("impatient")
def test_workers_join_and_a_killed_one_costs_one_job(start_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "PIECE_BYTES", 50_000)
    with start_cluster(tmp_path) as cluster, ClusterExecutor(cluster.address) as executor:
        executor.share([digits()])
        assert executor.workers() == []
        doomed = cluster.add_worker("--no-nanny")
        [first] = until(executor.idle)
        cluster.add_worker("--no-nanny")
        before = finish(executor, first, JOB)
        trainer = start_endless(executor, first, tmp_path)
        [second] = until(executor.idle)
        assert len(list(tmp_path.rglob("nasdsl-*/data"))) == 2

        doomed.kill()
        assert next_outcome(executor).failure.kind == "crashed"
        assert executor.workers() == [second]
        assert curve(finish(executor, second, JOB)) == curve(before)
        assert is_gone(trainer)

        cluster.scheduler.kill()
        with pytest.raises(SearchError, match="Lost the Dask scheduler"):
            until(lambda: executor.wait(1))


@pytest.mark.usefixtures("impatient", "warm")
def test_a_search_waits_for_workers_and_outlives_its_scheduler(start_cluster, tmp_path, capsys):
    spec = nasdsl.parse("data digits\nmodel { dense 8:512:8 }\ntrain epochs=2")

    def search(trials, **options):
        return nasdsl.search(spec, strategy="grid", trials=trials, reports=False, **options)

    def complete():
        return len(soak.finished_in(tmp_path))

    with start_cluster(tmp_path) as cluster, ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(
            lambda: until((tmp_path / "run/run.db").exists) and cluster.add_worker("--no-nanny")
        )
        run = search(2, cluster=cluster.address, out="run")
        assert "Waiting for the cluster's workers" in capsys.readouterr().err
        assert run.exports["best"].scores["val_accuracy"] == pytest.approx(run.best.score)
        local = search(2, out="local")
        assert [each.metrics for each in run.trials] == [each.metrics for each in local.trials]

        meanwhile.submit(lambda: until(lambda: complete() > 2) and cluster.scheduler.kill())
        with pytest.raises(SearchError, match="Lost the Dask scheduler"):
            search(64, cluster=cluster.address, out="run")
    run = nasdsl.open_run("run")
    assert complete() > 2 and run.exports["best"].trial == run.best.id


def test_a_mismatched_worker_is_named_and_left_out(start_cluster, tmp_path, caplog):
    """Over TLS, which takes nothing but Dask's own settings."""
    pem = str(tmp_path / "self-signed.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    keys = ("ca_file", "scheduler.cert", "worker.cert", "client.cert")
    settings = {f"distributed.comm.tls.{key}": pem for key in keys}
    environment = {f"DASK_{key.upper().replace('.', '__')}": pem for key in settings}
    old = tmp_path / "old/keras-3.0.0.dist-info"
    old.mkdir(parents=True)
    (old / "METADATA").write_text("Name: keras\nVersion: 3.0.0\n")

    with dask.config.set(settings), start_cluster(tmp_path, "tls", **environment) as cluster:
        cluster.add_worker("--no-nanny", PYTHONPATH=str(old.parent))
        refused = pytest.raises(SearchError, match=r"keras is 3\.0\.0 there and 3\.\d+\.\d+ here")
        with ClusterExecutor(cluster.address) as executor, refused:
            until(lambda: executor.wait(1))

        cluster.add_worker("--no-nanny", threads=2)
        with distributed.Client(cluster.address) as client:
            client.wait_for_workers(2)
        caplog.clear()
        with ClusterExecutor(cluster.address) as executor:
            executor.share([digits()])
            _, worker = until(executor.idle)
            assert worker.startswith("tls://127.0.0.1:")
            assert finish(executor, worker, JOB).finished
            assert "is left out: keras is 3.0.0" in caplog.text


def test_a_bad_address_and_a_missing_extra_are_explained(monkeypatch):
    with pytest.raises(UsageError, match="cannot use the address"):
        ClusterExecutor("pigeon://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match="--extra cluster"):
        ClusterExecutor("tcp://127.0.0.1:1")


def test_an_adaptive_cluster_starts_from_nothing_and_ends_with_nothing(tmp_path):
    private = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    private["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **private) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="200ms")
        with ClusterExecutor(cluster.scheduler_address, parallel_jobs=8) as executor:
            executor.share([digits()])
            until(lambda: len(executor.idle()) == 2, seconds=60)
            assert finish(executor, executor.idle()[0], JOB).finished
        until(lambda: not cluster.workers)
