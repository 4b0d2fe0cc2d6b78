"""What every strategy must do."""

import math

import pytest
from strategies.simulation import (
    CONTINUOUS,
    DEEP,
    SMALL,
    complete,
    planner_for,
    play,
    rising,
    stored,
)

import nasdsl
from nasdsl.space import Space
from nasdsl.strategies.planner import MAX_PAUSED
from nasdsl.strategies.ranking import pareto_front
from nasdsl.strategies.registry import STRATEGIES

pytestmark = pytest.mark.parametrize("strategy", list(STRATEGIES))
either_way = pytest.mark.parametrize("resumable", [True, False])


def assert_winner_is_fully_trained(planner):
    def score(trial):
        return trial.curve[-1]["val_accuracy"]

    winner = max(complete(planner), key=score)
    assert len(winner.curve) == winner.candidate.training.epochs
    assert all(score(trial) <= score(winner) for trial in planner.trials if trial.curve)


@either_way
@pytest.mark.parametrize(("trials", "workers"), [(1, 1), (2, 4), (14, 1), (14, 4)])
def test_spends_its_trial_budget_and_finishes_the_winner(strategy, resumable, trials, workers):
    planner = planner_for(DEEP, f"strategy={strategy} trials={trials}", resumable=resumable)
    play(planner, workers=workers)
    assert [trial.id for trial in planner.trials] == list(range(1, trials + 1))
    assert {trial.status for trial in planner.trials} <= {"complete", "stopped"}
    assert planner.ending == "the trial budget is spent"
    assert_winner_is_fully_trained(planner)


@pytest.mark.parametrize("workers", [1, 5])
def test_tries_a_small_space_once_and_wholly(strategy, workers):
    planner = planner_for(SMALL, f"strategy={strategy} trials=100")
    play(planner, workers=workers)
    assert len({trial.candidate.key for trial in planner.trials}) == len(planner.trials) == 16
    assert planner.ending == "the space is used up"
    assert_winner_is_fully_trained(planner)


def test_one_network_under_two_names_is_trained_once(strategy):
    text = "let a = 8|16|24\nlet b = 8|16|24\nmodel { dense units=(a + b) }\ntrain epochs=3"
    planner = planner_for(text, f"strategy={strategy} trials=20")
    play(planner, workers=2)
    assert len({trial.candidate.params for trial in planner.trials}) == len(planner.trials) == 5


def test_a_space_without_decisions_is_one_trial(strategy):
    planner = planner_for("model { dense units=8 }", f"strategy={strategy} trials=9")
    play(planner, workers=2)
    assert [trial.status for trial in planner.trials] == ["complete"]


@either_way
@pytest.mark.parametrize("budget", [11, 60])
def test_keeps_to_a_time_budget(strategy, resumable, budget):
    planner = planner_for(DEEP, f"strategy={strategy} time={budget}s", resumable=resumable)
    played = play(planner)
    assert budget - 10 <= played.seconds <= budget
    assert complete(planner)
    assert planner.ending == "the time budget is spent"


@pytest.mark.parametrize("budget", [40, 55, 70])
def test_keeps_time_back_to_finish_a_slow_leader(strategy, budget):
    planner = planner_for(SMALL, f"strategy={strategy} time={budget}s")
    play(
        planner,
        score=lambda candidate, epoch: candidate.params + epoch,
        seconds=lambda candidate: candidate.flops / 1000,
    )
    assert_winner_is_fully_trained(planner)


def test_a_seed_fixes_every_choice_whatever_the_timings(strategy):
    def orders(seed, seconds):
        planner = planner_for(DEEP, f"strategy={strategy} trials=10 seed={seed}")
        return play(planner, seconds=seconds).orders

    first = orders(0, lambda candidate: 1.0)
    assert first == orders(0, lambda candidate: candidate.params)
    assert strategy == "grid" or first != orders(1, lambda candidate: 1.0)


def test_goes_on_from_stored_trials_as_if_never_interrupted(strategy):
    search = f"strategy={strategy} trials=18"
    whole = play(planner_for(DEEP, search)).orders
    trials, pieces = [], []
    while len(pieces) < len(whole):
        planner = planner_for(DEEP, search, trials=stored(trials))
        orders = play(planner, max_orders=7).orders
        pieces += orders[bool(trials) :]  # The order that was running is run again.
        trials = planner.trials
    assert pieces == whole


def test_a_larger_budget_extends_a_finished_search(strategy):
    short = planner_for(DEEP, f"strategy={strategy} trials=7")
    play(short)
    longer = planner_for(DEEP, f"strategy={strategy} trials=12", trials=stored(short.trials))
    assert min(trial_id for trial_id, _, _ in play(longer).orders) == 8
    assert len({trial.candidate.key for trial in longer.trials}) == 12


@pytest.mark.parametrize("from_epoch", [0, 2])
def test_goes_on_after_failures(strategy, from_epoch):
    def score(candidate, epoch):
        diverges = candidate.values["dense.activation"] == "relu" and epoch >= from_epoch
        return math.nan if diverges else rising(candidate, epoch)

    planner = planner_for(SMALL, f"strategy={strategy} trials=12")
    play(planner, score=score)
    assert len(planner.trials) == 12
    assert {trial.candidate.values["dense.activation"] for trial in complete(planner)} == {"tanh"}


@pytest.mark.parametrize("constant", [0.5, math.nan])
def test_survives_scores_that_say_nothing(strategy, constant):
    planner = planner_for(DEEP, f"strategy={strategy} trials=9")
    play(planner, score=lambda candidate, epoch: constant)
    assert len(planner.trials) == 9


def test_candidates_too_large_for_the_machine_cost_no_trial(strategy):
    def admit(candidate):
        return "too large" if candidate.params > 600 else None

    planner = planner_for(SMALL, f"strategy={strategy} trials=10", admit=admit)
    play(planner)
    assert sorted({trial.candidate.values["dense.units"] for trial in planner.trials}) == [
        8,
        16,
        24,
    ]
    assert len(planner.trials) == 6
    assert planner.passed_over == {"too large": 10}


def test_a_baseline_is_trained_first_and_in_full(strategy):
    spec = nasdsl.parse(f"data shape=20 classes=3\n{SMALL}")
    values = {"dense.units": 40, "dense.activation": "tanh"}
    baseline = Space(spec, spec.data.signature).resolve(values)
    planner = planner_for(SMALL, f"strategy={strategy} trials=4", first=[baseline, baseline])
    assert play(planner).orders[0] == (1, values, 9)
    assert len({trial.candidate.key for trial in planner.trials}) == 4


def test_searches_a_continuous_conditional_constrained_space(strategy):
    if strategy == "grid":
        with pytest.raises(ValueError, match="continuous"):
            planner_for(CONTINUOUS, "strategy=grid")
        return
    planner = planner_for(CONTINUOUS, f"strategy={strategy} trials=12")
    play(planner, workers=2)
    assert len(planner.trials) == 12
    assert all(trial.candidate.params <= 5000 for trial in planner.trials)
    assert_winner_is_fully_trained(planner)


@pytest.mark.parametrize(
    "objectives",
    [
        "minimize params",
        "minimize latency",
        "minimize flops; maximize val_accuracy",
        "maximize val_accuracy; minimize latency; minimize params",
    ],
)
def test_the_front_of_any_objectives_is_fully_trained(strategy, objectives):
    text = f"{DEEP}\n{objectives}"
    planner = planner_for(text, f"strategy={strategy} trials=10")
    play(planner)
    wanted = nasdsl.parse(text).objectives
    front = pareto_front(planner.trials, wanted)
    assert front
    for trial in planner.trials:
        assert any(
            all(o.gain(leader.value(o)) >= o.gain(trial.value(o)) for o in wanted)
            for leader in front
            if leader.status == "complete"
        )


def test_keeps_many_workers_busy_and_few_trials_paused(strategy):
    planner = planner_for(DEEP, f"strategy={strategy} trials=80")
    idle = [planner.next(0.0, 64) for _ in range(64)].count(None)
    played = play(planner, workers=64)
    assert idle == 0
    assert len({trial.candidate.key for trial in planner.trials}) == 80
    assert played.most_paused <= MAX_PAUSED
