"""Real signals to real searches."""

import signal

import pytest

import nasdsl
from harness import soak


def test_kills_at_random_moments_lose_nothing(tmp_path):
    run = soak.soak(tmp_path, kills=3)
    assert "failed" not in {each.status for each in run.trials}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_keeps_the_best_so_far_and_leaves_no_process(tmp_path, number, status):
    search = soak.start(tmp_path, "--trials", "10000", "--workers", "1")
    soak.await_progress(tmp_path, search)
    children = search.children(recursive=True)
    assert not any(process.net_connections() for process in [search, *children])
    search.send_signal(number)
    assert search.wait(60) == status
    assert soak.all_gone(children)
    run = nasdsl.open_run(tmp_path / "run")
    soak.check_export(run)
    assert {each.status for each in run.trials} <= {"complete", "stopped"}
