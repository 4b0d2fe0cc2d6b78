import math
import subprocess
import sys

import numpy as np
import pytest
from strategies.simulation import DATA, DEEP, SMALL

import nasdsl
from nasdsl.errors import UsageError
from nasdsl.strategies.study import Study


def study_of(text=SMALL, **arguments):
    return Study(nasdsl.parse(DATA + text), **arguments)


def train(trial, scores):
    seen = []
    for epoch in trial.epochs:
        seen.append(epoch)
        trial.report(val_accuracy=scores[epoch], seconds=1)
    return seen


def test_settings_default_to_the_specs():
    study = study_of(SMALL + "\nsearch strategy=grid trials=3")
    while trial := study.ask():
        trial.report(val_accuracy=trial.params)
    assert len(study.trials) == 3
    assert study.best.params == max(trial.params for trial in study.trials)
    assert study.ending == "the trial budget is spent"
    assert study.ask() is None


def test_a_flat_table_needs_no_loop_over_epochs():
    study = study_of(DEEP, trials=20)
    while trial := study.ask():
        trial.report(val_accuracy=-abs(math.log10(trial.values["train.lr"]) + 3))
    assert {trial.status for trial in study.trials} == {"complete"}
    assert study.best.values["train.lr"] == 1e-3


@pytest.mark.parametrize("resumable", [False, True])
def test_each_epoch_of_a_trial_comes_once_and_in_order(resumable):
    study, epochs, asks = study_of(DEEP, trials=12, resumable=resumable), {}, 0
    while trial := study.ask():
        asks += 1
        scores = [math.log(trial.params) * (1 - 0.5 / epoch) for epoch in range(1, 10)]
        epochs.setdefault(trial.id, []).extend(train(trial, scores))
    assert all(seen == list(range(len(seen))) for seen in epochs.values())
    assert len(epochs[study.best.id]) == 9
    assert any(trial.status == "stopped" for trial in study.trials)
    assert (asks > 12) == resumable


def test_a_trial_scores_its_best_epoch_and_obeys_patience():
    study = study_of(SMALL + " patience=2 min_delta=0.05", strategy="random")
    trial = study.ask()
    assert train(trial, [0.5, 0.7, 0.72, 0.6, 0.9]) == [0, 1, 2, 3]
    assert (trial.status, trial.score) == ("complete", 0.72)


def test_patience_watches_the_monitor():
    trial = study_of(SMALL + " patience=1 monitor=val_loss", strategy="random").ask()
    for epoch in trial.epochs:
        trial.report(val_accuracy=epoch, val_loss=abs(epoch - 2))
    assert trial.metrics == {"val_accuracy": 3, "val_loss": 1}


def test_reported_seconds_are_the_clock():
    study = study_of(strategy="random", time=4)
    trial = study.ask()
    assert train(trial, [0.5] * 9) == [0, 1, 2, 3]
    assert study.ask() is None
    assert (study.best.status, study.ending) == ("stopped", "the time budget is spent")


def test_failures_never_win():
    study = study_of(strategy="random")
    diverged, raised, fine = study.ask(), study.ask(), study.ask()
    assert train(diverged, [0.99, math.nan]) == [0, 1]
    raised.fail(MemoryError("no room"))
    with pytest.raises(UsageError, match="no trial has a score: no room"):
        study.best  # noqa: B018
    train(fine, [0.1] * 9)
    assert (diverged.status, diverged.score) == ("failed", None)
    assert diverged.reason == "diverged: val_accuracy is nan"
    assert study.best is fine


def test_several_asks_may_be_out_at_once():
    study = study_of(trials=3)
    trials = [study.ask() for _ in range(3)]
    assert study.ask() is None
    assert study.ending is None
    for trial in reversed(trials):
        train(trial, [trial.id] * 9)
    assert (study.best.id, study.best.status) == (3, "complete")


def test_leaving_the_loop_ends_the_training():
    trial = study_of(strategy="random").ask()
    for epoch in trial.epochs:
        trial.report(val_accuracy=epoch)
        if epoch == 2:
            break
    assert (trial.status, trial.score) == ("complete", 2)


def test_front_trades_one_objective_against_the_other():
    study = study_of(SMALL + "\nmaximize val_accuracy\nminimize params", strategy="grid")
    while trial := study.ask():
        tanh = trial.values["dense.activation"] == "tanh"
        trial.report(val_accuracy=min(trial.values["dense.units"], 24) + tanh)
    assert [trial.score for trial in study.front] == [25, 17, 9]


def test_a_spec_without_data_can_be_searched():
    study = Study(nasdsl.parse(DEEP), trials=8)
    while trial := study.ask():
        train(trial, [trial.values["body.0.units"]] * 9)
    assert study.best.score == max(trial.values["body.0.units"] for trial in study.trials)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"accuracy": 0.5}, "needs `val_accuracy`, but the report has accuracy"),
        ({"val_accuracy": [0.5, 0.6]}, "`val_accuracy` must be one number"),
        ({"val_accuracy": 0.5, "seconds": -1}, "seconds must be 0 or more"),
    ],
)
def test_a_bad_report_is_refused_and_can_be_made_again(report, message):
    trial = study_of().ask()
    with pytest.raises(UsageError, match=message):
        trial.report(**report)
    trial.report(val_accuracy=0.5)
    assert trial.score == 0.5
    with pytest.raises(UsageError, match="expects no report"):
        trial.report(val_accuracy=0.6)


def test_an_epoch_without_a_report_is_an_error():
    with pytest.raises(UsageError, match="epoch 0 of trial 1 ended without"):
        list(study_of().ask().epochs)


@pytest.mark.parametrize(
    "arguments", [{"strategy": "tpe"}, {"trials": 0}, {"time": "1h"}, {"seed": 0.5}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        study_of(**arguments)


def test_nothing_heavy_is_imported_before_it_is_needed():
    script = f"""
import sys
import nasdsl.strategies.registry
assert not {{"numpy", "scipy", "sklearn"}} & set(sys.modules)
study = nasdsl.Study(nasdsl.parse({DATA + SMALL!r}), trials=8)
while trial := study.ask():
    trial.report(val_accuracy=trial.params)
assert not {{"keras", "tensorflow", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_build_gives_the_candidates_model():
    trial = study_of().ask()
    assert trial.build().count_params() == trial.params


def test_auto_does_not_train_all_but_the_same_candidate_again():
    study = nasdsl.Study(nasdsl.parse("model { dense 8 }; train lr=1e-4:1e-2:log"), trials=12)
    while trial := study.ask():
        trial.report(val_accuracy=1 - trial.training.lr)
    rates = np.sort([trial.values["train.lr"] for trial in study.trials])
    assert np.diff(np.log10(rates[rates < 2e-4])).min() >= 0.04
