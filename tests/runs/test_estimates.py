"""The estimate of the exported model's score on new data."""

import json
from dataclasses import replace

import numpy as np
import pytest
from data.samples import load_as
from emit.test_source import run_script
from runs.searches import search
from sklearn import metrics

from nasdsl.data.scoring import Scorer
from nasdsl.ir.training import Objective, Training
from nasdsl.report.page import render_page
from nasdsl.report.summary import summary


def make_examples(count, signal, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 12)).astype(np.float32)
    return x, (signal * x[:, 0] + rng.normal(size=count) > 0.5).astype(int)


def create_scorer(x, y, metric, options=""):
    split = load_as((x, y), options, folds=3).splits[0]
    training = Training(optimizer="adam", batch=32)
    return Scorer(split, np.arange(len(y)), training, Objective.of(metric))


@pytest.mark.parametrize("metric", ["val_accuracy", "val_loss", "val_auc", "val_rmse", "val_r2"])
def test_the_interval_holds_the_true_score_about_nine_times_in_ten(metric):
    def draw_sample(count, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(count, 1))
        if metric in ("val_rmse", "val_r2"):
            return create_scorer(x, x[:, 0] + rng.normal(size=count), metric), x
        probabilities = 1 / (1 + np.exp(-2 * x))
        return create_scorer(x, rng.random(count) < probabilities[:, 0], metric), probabilities

    population, predictions = draw_sample(50_000, 1000)
    expected, hit_count = population.score(predictions), 0
    for seed in range(60):
        scorer, predictions = draw_sample(150, seed)
        low, high = scorer.get_interval(predictions)
        hit_count += low <= expected <= high
    assert 49 <= hit_count <= 59


def test_a_perfect_score_has_an_interval_and_related_rows_widen_it():
    x, y = make_examples(40, 1, 0)
    low, high = create_scorer(x, y, "val_accuracy").get_interval(y[:, None] * 1.0)
    assert (high, low) == (1, pytest.approx(0.93, abs=0.01))
    x, y = x.repeat(10, axis=0), y.repeat(10)
    widths = [
        np.ptp(create_scorer(x, y, "val_accuracy", options).get_interval(1.0 * (x[:, :1] > 0)))
        for options in ("copies=independent", "")
    ]
    assert widths[1] > 2 * widths[0]


def test_rows_of_one_class_or_one_group_give_no_estimate():
    x, y = make_examples(40, 1, 0)
    scorer = create_scorer(x.repeat(5, axis=0), y.repeat(5), "val_auc")
    assert scorer.is_informative
    assert not replace(scorer, rows=np.flatnonzero(y.repeat(5))).is_informative
    assert not replace(scorer, split=replace(scorer.split, blocks=np.zeros(200))).is_informative


@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize("ensemble", [1, 6])
def test_on_noise_the_estimate_is_at_chance_and_the_model_is_as_good_as_a_constant(ensemble):
    text = f"""model {{ dense 64 }}; train lr=1e-2:1e-1:log epochs=10 batch=16\
        schedule=constant average=false
        search strategy=random trials=4 folds=3 ensemble={ensemble}; maximize val_auc"""
    run = search(text, make_examples(120, 0, 0))
    estimate, (x, y) = run.estimate, make_examples(4000, 0, 1)
    assert estimate.low < 0.5 < estimate.high and estimate.value < run.best.score - 0.03
    assert not estimate.beats_baselines and estimate.method == "cross-fitting"
    assert "no better than a constant" in " ".join(summary(run).split())
    assert "no better than a constant" in render_page(run)
    constant_loss = metrics.log_loss(y, np.full(len(y), y.mean()))
    assert metrics.log_loss(y, run.model().predict(x, verbose=0)) < constant_loss + 0.01
    assert metrics.log_loss(y, run.best.model().predict(x, verbose=0)) > constant_loss + 0.03


@pytest.mark.usefixtures("warm")
def test_the_estimate_of_an_f1_allows_for_its_threshold_and_leads_the_json(cli):
    text = "model { dense 8 }; train lr=2e-2|5e-2 epochs=8; search folds=3; maximize val_f1"
    run, (x, y) = (
        search(text, make_examples(400, 1.5, 0), strategy="grid"),
        make_examples(4000, 1.5, 1),
    )
    estimate = run.estimate
    assert estimate.low < metrics.f1_score(y, run.predict(x)["prediction"]) < estimate.high
    assert estimate.value < run.best.score and "a constant" not in estimate.unbeaten
    assert run.exports["best"].shrinkage is None
    assert summary(run).startswith("Expected on new data: f1 0.")
    printed = json.loads(cli("results", run.path, "--json").stdout)
    assert next(iter(printed.items())) == ("estimate", estimate.model_dump(mode="json"))


@pytest.mark.usefixtures("warm")
def test_a_test_set_is_scored_once_and_gives_the_estimate():
    x, y = make_examples(500, 2, 0)
    np.savez("data.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
    text = 'data "data.npz"; model { dense 8 }; train lr=2e-2 epochs=5'
    run = search(text)
    expected = metrics.accuracy_score(y[300:], run.predict(x[300:])["prediction"])
    assert (run.estimate.method, run.estimate.example_count) == ("test set", 200)
    assert run.estimate.value == pytest.approx(expected)
    assert run.exports["best"].scores["test_accuracy"] == pytest.approx(expected)
    written = (run.path / "best" / "model.keras").stat().st_mtime_ns
    assert search(text).estimate == run.estimate
    assert (run.path / "best" / "model.keras").stat().st_mtime_ns == written


@pytest.mark.usefixtures("warm")
def test_an_ensemble_with_fewer_networks_than_folds_is_scored_on_its_own_folds():
    text = "model { dense 8 }; train lr=2e-2 epochs=5; search folds=4 ensemble=2"
    run = search(text, make_examples(200, 2, 0))
    own_scores = [run.best.scores[member.training] for member in run.ensemble.members]
    assert len(own_scores) == 2
    assert run.ensemble.scores["val_accuracy"] == pytest.approx(np.mean(own_scores))


@pytest.mark.usefixtures("warm")
def test_model_py_repeats_a_split_of_overlapping_windows():
    recordings = np.random.default_rng(0).normal(size=(12, 40, 2)).astype(np.float32)
    x = np.concatenate([recordings[:, start : start + 16] for start in range(0, 24, 4)])
    np.savez("windows.npz", x=x, y=np.tile(np.arange(12) % 2, 6))
    run = search('data "windows.npz"; model { flatten }; train epochs=1')
    *_, x_val, _ = run_script(run.path / "best" / "model.py")["load_sets"]("windows.npz")
    np.testing.assert_array_equal(x_val, x[load_as("windows.npz").splits[0].validation])
    assert len(x_val) % 6 == 0
