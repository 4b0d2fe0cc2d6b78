"""The guided strategies do better than chance, on scores whose best is known."""

from statistics import fmean

import pytest
from strategies.simulation import DATA, DEEP, complete, final_score, planner_for, play, rising

import nasdsl
from nasdsl.ir.training import Objective
from nasdsl.space import Space
from nasdsl.strategies.ranking import pareto_front
from nasdsl.strategies.surrogate.candidates import CandidatePool

SEEDS = range(4)


def searches(search, text=DEEP, **arguments):
    planners = [planner_for(text, f"{search} seed={seed}") for seed in SEEDS]
    return planners, fmean(play(planner, **arguments).seconds for planner in planners)


def mean_best(planners):
    return fmean(max(t.curve[-1]["val_accuracy"] for t in complete(p)) for p in planners)


@pytest.mark.parametrize("strategy", ["auto", "bayesian", "evolution"])
def test_beats_random_search_on_the_same_trials(strategy):
    guided, _ = searches(f"strategy={strategy} trials=30")
    blind, _ = searches("strategy=random trials=30")
    assert mean_best(guided) > mean_best(blind)


def test_the_default_search_trains_under_half_of_its_epochs():
    assert searches("trials=30")[1] < 30 * 9 / 2


@pytest.mark.parametrize(("budget", "glances"), [("trials=20", 5), ("time=180s", 12)])
def test_auto_finishes_a_trial_sooner_when_trials_are_the_budget(budget, glances):
    orders = play(planner_for(DEEP, budget), max_orders=20).orders
    before = orders[: [until for _, _, until in orders].index(9)]
    assert len({trial for trial, _, _ in before}) == glances


def test_auto_learns_that_early_epochs_mislead():
    def late_bloomer(candidate, epoch):
        final = final_score(candidate)
        return final if epoch >= 6 else 0.4 - final / 3 + epoch / 100

    guided, _ = searches("time=180s", score=late_bloomer)
    blind, _ = searches("strategy=random time=180s", score=late_bloomer)
    assert mean_best(guided) > mean_best(blind)


def test_auto_does_not_assume_that_larger_is_better():
    def smaller(candidate, epoch):
        return rising(candidate, epoch) - candidate.params**0.5 / 500

    planners, _ = searches("trials=25", score=smaller)
    for planner in planners:
        best = max(complete(planner), key=lambda trial: trial.curve[-1]["val_accuracy"])
        assert best.candidate.params < 1000


def test_a_front_is_spread_out_with_early_stopping_on():
    planners, _ = searches("trials=30", DEEP + "maximize val_accuracy; minimize params")
    objectives = [
        Objective(metric="val_accuracy", maximize=True),
        Objective(metric="params", maximize=False),
    ]
    for planner in planners:
        sizes = [trial.candidate.params for trial in pareto_front(planner.trials, objectives)]
        assert len(sizes) >= 4
        assert max(sizes) > 10 * min(sizes)
        assert any(trial.status == "stopped" for trial in planner.trials)


def test_fewer_candidates_are_sampled_where_they_are_hard_to_find():
    def samples(text):
        spec = nasdsl.parse(f"{DATA}model {{ dense[5] units=8:512:8 }}\n{text}")
        return CandidatePool(Space(spec, spec.data.signature), seed=0).samples(0)

    assert 20 < len(samples("require params <= 9k")) < len(samples("")) / 4
