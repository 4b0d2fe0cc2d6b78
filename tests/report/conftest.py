import pytest
from report.recorded import TWO_GOALS, mixed, write_labelled_run, write_run


@pytest.fixture(scope="session")
def thirty(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("thirty"), fate=mixed, baseline=1)


@pytest.fixture(scope="session")
def two_goals(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("two_goals"), TWO_GOALS, 60, fate=mixed)


@pytest.fixture(scope="session")
def only_failures(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("failures"), trials=5, fate=lambda _: "failed")


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    return write_labelled_run(tmp_path_factory.mktemp("labelled"))
