"""Real searches on real workers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import nasdsl

pytestmark = pytest.mark.usefixtures("warm")
SPECS = Path(__file__).parents[2] / "specs"
SMALL = "data digits test=200\nmodel { dense units=8:64:8 dropout=0|0.2 }\ntrain batch=128 lr=1e-2 "


def search(text, **options):
    return nasdsl.search(nasdsl.parse(text), **{"verbose": False, "reports": False} | options)


def digits():
    x, y = load_digits(return_X_y=True)
    return x.reshape(-1, 8, 8, 1), y


def test_the_export_stands_alone_and_reproduces_its_score(tmp_path):
    x, y = digits()
    np.savez("digits.npz", x_train=x[:1200], y_train=y[:1200], x_val=x[1200:], y_val=y[1200:])
    run = search(
        'data "digits.npz"\nmodel { conv units=4|8 norm=batch }\n'
        "train epochs=3 lr=1e-2 precision=float32",
        trials=2,
    )
    script = """
import sys
sys.modules["nasdsl"] = None
sys.path.insert(0, sys.argv[1])
import keras, numpy as np
from model import train
data = np.load("digits.npz")
for model in (keras.saving.load_model(sys.argv[1] + "/model.keras"), train("digits.npz")):
    print("score", (model.predict(data["x_val"], verbose=0).argmax(1) == data["y_val"]).mean())
"""
    output = subprocess.check_output([sys.executable, "-c", script, run.path / "best"], text=True)
    loaded, retrained = (float(line[6:]) for line in output.splitlines() if line[:5] == "score")
    assert loaded == pytest.approx(run.best.score, abs=1e-6)
    assert retrained == pytest.approx(loaded, abs=0.01)

    again = nasdsl.search(run.path / "best" / "model.nas", verbose=False, reports=False)
    assert again.best.score == run.best.score


def test_a_seed_fixes_the_whole_search():
    def outcome(seed, out):
        run = search(SMALL + "epochs=2\nsearch strategy=random", trials=2, seed=seed, out=out)
        return [(each.values, each.metrics) for each in run.trials]

    assert outcome(0, "a") == outcome(0, "b") != outcome(1, "c")


def test_a_diverged_trial_fails_and_the_search_goes_on():
    x = np.random.default_rng(0).normal(size=(200, 3))
    spec = "model { dense 8 }\ntrain optimizer=sgd lr=1e9|1e-2 epochs=3\nsearch strategy=grid"
    run = search(spec, data=(x, x.sum(axis=1)))
    assert [each.status for each in run.trials] == ["complete", "failed"]
    assert run.trials[1].reason.startswith("diverged") and run.trials[1].score is None
    assert run.ending == "the space is used up"


def test_folds_and_repeats_give_a_mean_a_spread_and_one_of_the_models():
    run = search(SMALL + "epochs=2\nsearch folds=2 repeats=2 strategy=random", trials=2)
    best = run.best
    assert len(set(best.scores)) > 2 and len(best.history()) == 8
    assert best.score == pytest.approx(np.mean(best.scores))
    assert best.spread == pytest.approx(np.std(best.scores, ddof=1))
    assert run.exports["best"].scores["val_accuracy"] == pytest.approx(max(best.scores))
    assert best in run.within_noise


def test_only_the_best_models_are_kept_and_others_come_back_the_same():
    run = search(SMALL + "epochs=2\nsearch keep=1 strategy=random", trials=3)
    assert len(list((run.path / "checkpoints").iterdir())) == 1
    with pytest.raises(nasdsl.UsageError, match="was not kept"):
        run.trials[2].model()
    exports = run.export(top=3)
    for result, export in zip(run.trials, exports.values(), strict=True):
        assert export.scores["val_accuracy"] == pytest.approx(result.score)
        assert ("test_accuracy" in export.scores) == (result is run.best)


def test_refit_trains_for_the_best_length_and_scores_the_test_set(capsys):
    run = search(SMALL + "epochs=8", trials=1)
    assert run.exports["best"].scores["test_accuracy"] == pytest.approx(run.estimate.value)
    best = max(run.best.history(), key=lambda row: run.objectives[0].merit(row.metrics))
    refit = run.export(refit=True, verbose=True)["refit"]
    assert refit.epochs == best.epoch
    assert capsys.readouterr().err.endswith(f"in epochs: {best.epoch} of {best.epoch}.\n")
    assert refit.scores["test_accuracy"] > 0.8 and "val_accuracy" not in refit.scores
    x, y = digits()
    assert (run.predict(x, refit=True)["prediction"] == y).mean() > 0.8


def test_the_baseline_is_trained_first_and_in_full():
    run = search(SMALL + "epochs=3", trials=3, first={"dense.units": 24, "dense.dropout": 0.2})
    assert (run.baseline.id, run.baseline.status, run.baseline.epochs) == (1, "complete", 3)


def test_the_pareto_front_is_exported():
    run = search(
        SMALL + "epochs=2\nmaximize val_accuracy\nminimize params\nsearch keep=1", trials=5
    )
    assert len(run.front) > 1
    assert {export.trial for export in run.exports.values()} == {each.id for each in run.front}


def test_an_output_activation_acts_in_the_targets_units():
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.maximum(0, 2 + x[:, 0])
    run = search(
        "model { dense 16; output activation=softplus }\ntrain lr=3e-2 epochs=10", data=(x, y)
    )
    assert run.best.metrics["val_r2"] > 0.9


def test_a_candidate_too_large_for_the_machine_is_passed_over():
    run = search("data digits\nmodel { dense 8|1000000000 }\ntrain epochs=1")
    assert len(run.trials) == 1
    assert run.progress.passed_over == {"too large for a worker's memory": 1}


def test_a_deadline_within_the_first_epoch_still_gives_a_model(fashion):
    spec = "data mnist validation=200\nmodel { conv[2] 64; globalpool }\ntrain batch=8 epochs=3"
    run = search(spec, data=fashion, time=3, strategy="random")
    assert (run.best.status, run.best.epochs) == ("stopped", 0)
    assert run.best.score == run.exports["best"].scores["val_accuracy"]
    assert run.ending == "the time budget is spent"


def test_the_source_of_a_training_that_was_cut_to_the_time_repeats_it(fashion):
    """Without shards and bfloat16, and however often its length was changed on the way."""
    model = "model { conv 8|16 norm=batch; maxpool; conv 16 }"
    run = search(
        f"data mnist validation=500\n{model}\ntrain epochs=99 precision=float32",
        data=fashion,
        time=8,
    )
    best = run.best
    assert best.steps and any(result.look for result in run.trials)
    assert f"steps={best.steps} " in (run.path / "best/model.nas").read_text()
    if best.status == "complete":  # Unless the machine stalled.
        again = nasdsl.search(
            run.path / "best/model.nas", out="again", verbose=False, reports=False
        )
        assert again.best.metrics == best.metrics


def test_a_failure_that_repeats_stops_the_search_until_it_is_mended():
    import keras

    def explode(epoch, logs):
        raise RuntimeError("the licence server is down")

    broken = [keras.callbacks.LambdaCallback(on_epoch_end=explode)]
    with pytest.raises(nasdsl.SearchError, match="licence server"):
        search(SMALL + "epochs=1", trials=6, callbacks=broken)
    assert {each.status for each in nasdsl.open_run("runs/spec").trials} == {"failed"}
    assert [each.status for each in search(SMALL + "epochs=1", trials=6).trials] == ["complete"] * 6


def test_a_callback_acts_in_the_search_and_when_a_model_is_trained_again():
    import keras

    callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 1e-2)]
    text = SMALL + "epochs=3\nsearch keep=1 strategy=random"
    search(text, trials=1, callbacks=callbacks)
    run = search(text, trials=2, callbacks=callbacks)
    for result in run.trials:
        assert len({row.metrics["val_loss"] for row in result.history()}) == 1
        assert result.epochs == 3 and result.score > 0.2
    [export] = run.export(trial=run.trials[1].id, callbacks=callbacks).values()
    assert export.scores["val_loss"] == pytest.approx(run.trials[1].metrics["val_loss"])


@pytest.mark.parametrize(
    "name", ["residual", "xception", "inception", "mobile", "lstm", "transformer"]
)
def test_the_examples_train_and_export(name):
    x, y = digits()
    tokens = np.random.default_rng(0).integers(0, 1000, (200, 32))
    data = (tokens, tokens[:, 0] % 2) if name == "transformer" else (x[:200], y[:200])
    run = nasdsl.search(
        SPECS / f"{name}.nas", data, trials=1, epochs=1, verbose=False, reports=False
    )
    export, trial_loss = run.exports["best"], run.best.metrics["val_loss"]
    if export.shrinkage:  # One epoch may leave the network worse than a constant.
        assert export.scores["val_loss"] < 1.02 * run.yardsticks["a constant"].metrics["val_loss"]
    else:
        assert export.scores["val_loss"] == pytest.approx(trial_loss, 1e-4)
    json.dumps(run.best.to_record())


def test_a_quiet_search_still_warns_of_what_it_leaves_out():
    table = pd.DataFrame({"a": np.arange(40) % 7, "y": ["p", "q"] * 19 + [None] * 2})
    with pytest.warns(nasdsl.DataWarning, match=r"2 rows with no target \(38, 39\)"):
        search("data target=y\nmodel { dense 2 }\ntrain epochs=1", data=table)


@pytest.mark.parametrize("target", [np.arange(60) % 3, np.arange(60) % 2, np.linspace(5, 9, 60)])
def test_the_best_model_can_be_evaluated(target, monkeypatch):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez("a.npz", x=x[:40], y=target[:40], x_val=x[40:], y_val=target[40:])
    best = search('data "a.npz"\nmodel { dense 4 }\ntrain epochs=2 schedule=cosine').best
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    scores = best.model().evaluate(x[40:], target[40:], verbose=0, return_dict=True)
    assert {f"val_{name}": score for name, score in scores.items()} == pytest.approx(
        {name: score for name, score in best.metrics.items() if name != "loss"}, rel=1e-4
    )
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
