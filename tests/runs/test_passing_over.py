"""A search goes on past candidates that it cannot train, and says so when it gives up."""

import pytest
from runs.simulated import Workers, run_search

import nasdsl
from nasdsl.space import Space
from nasdsl.strategies import state
from nasdsl.strategies.planner import Planner

GRID = "data digits\nmodel { dense units=1:40:1 }\ntrain epochs=1\nsearch strategy=grid "


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    monkeypatch.setattr(state, "_MAX_REFUSALS", 5)
    monkeypatch.setattr(state, "_MAX_TOO_SLOW", 5)


def units(candidate):
    return candidate.values["dense.units"]


def played(text, fits=lambda candidate: True, trials=()):
    spec = nasdsl.parse(text)
    planner = Planner(
        Space(spec, spec.data.signature),
        spec.search,
        resumable=True,
        trials=trials,
        admit=lambda candidate: None if fits(candidate) else "too large",
    )
    while trial := planner.next(0.0, 1):
        trial.curve.append({"val_accuracy": 0.5})
        trial.costs.append(1.0)
        planner.release(trial, finished=True)
    return planner


def test_only_refusals_in_a_row_count_also_after_a_resume():
    begun = played(GRID + "trials=10", lambda candidate: units(candidate) % 2)
    planner = played(GRID + "trials=99", lambda candidate: units(candidate) % 2, begun.trials)
    assert [units(trial.candidate) for trial in planner.trials] == list(range(1, 40, 2))
    assert planner.ending == "the space is used up"


def test_candidates_that_are_too_slow_do_not_hide_the_quick_ones(monkeypatch):
    monkeypatch.setattr(state.SearchState, "_too_slow", lambda _, each: units(each) % 2 == 0)
    assert len(played(GRID + "time=1h").trials) == 20


@pytest.mark.parametrize(
    "text", [GRID, GRID.replace("=grid", "=random").replace("epochs=1", "epochs=1 lr=0.1:0.2")]
)
def test_giving_up_is_not_called_a_used_up_space(text, monkeypatch):
    monkeypatch.setattr(state, "_CONTINUOUS_DRAWS", 3)
    planner = played(text + "trials=999", lambda candidate: units(candidate) < 10)
    assert planner.ending == "too many candidates in a row were too large"


@pytest.mark.usefixtures("simulated")
def test_a_look_is_scored_on_few_examples_and_at_a_rate_to_suit_its_length():
    jobs = []
    text = "data digits\nmodel { dense units=8 }\ntrain lr=1e-3|2e-3 batch=1 epochs=9000"
    run_search(text, executor=Workers(fault=lambda _, job: jobs.append(job)), time=600, trials=1)
    look, last = jobs[0], jobs[-2]
    assert look.validation_size == look.training.steps // 4 and last.validation_size is None
    assert look.training.lr == 4 * last.training.lr
