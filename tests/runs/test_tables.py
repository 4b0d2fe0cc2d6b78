"""Real searches on tables: ensembles, skewed targets, rare classes, weights and yardsticks."""

import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from data.samples import houses, reviews
from emit.test_source import run_script
from sklearn import metrics

import nasdsl
from nasdsl.report.page import render_page
from nasdsl.report.summary import summary

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.filterwarnings("ignore:.* training")]
TRAIN = "train lr=2e-2 batch=64 precision=float32"


def search(table, text, **options):
    table.to_csv("t.csv", index=False)
    return nasdsl.search(
        nasdsl.parse(f'data "t.csv" {text}'), verbose=False, reports=False, **options
    )


def said(run):
    return " ".join(summary(run).split())


def skewed(rows, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"a": random.normal(size=rows), "town": random.choice(list("abcdefghijkl"), rows)}
    )
    return table.assign(
        y=np.exp(2 * table["a"] + random.normal(size=rows)), w=random.uniform(1, 3, rows)
    )


def test_an_ensemble_is_the_mean_of_its_members_in_every_form(tmp_path):
    new = skewed(100, seed=1)
    new.to_csv("new.csv", index=False)
    text = f"""target=y weight=w test="new.csv" transform=log
        model {{ encode bins=6 units=2; dense 32 activation=relu|tanh }}
        {TRAIN} epochs=12
        search strategy=grid folds=2 ensemble=4
        minimize val_mae"""
    run = search(skewed(400).assign(y=lambda t: t["y"] ** 0.3), text)
    export, folder = run.export(formats=["onnx", "tflite", "savedmodel"])["best"], run.path / "best"
    assert len(export.members) == 4 and export.scores["val_mae"] <= run.best.score
    assert "the average of 4 networks" in said(run)
    needs = (folder / "requirements.txt").read_text().split()
    assert {f"numpy=={np.__version__}", f"pandas=={pd.__version__}"} < set(needs)
    assert "Where the ensemble goes wrong" in render_page(run)
    ours, members = run.mistakes(), [run.mistakes(run.trial(number)) for number in export.votes]
    pairs = np.average([each.pairs for each in members], 0, list(export.votes.values()))
    np.testing.assert_allclose(ours.pairs, pairs, rtol=1e-5)

    answers, script = run.predict(new)["y"], run_script(folder / "model.py")
    tested = metrics.mean_absolute_error(new["y"], answers, sample_weight=new["w"])
    assert export.scores["test_mae"] == pytest.approx(tested, rel=1e-4)
    x, model = script["prepare"](script["rows_to_answer"]("new.csv")), run.model()
    parts = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    alone = [
        part(x[:, each.start :][:, : part.input_shape[1]])
        for part, each in zip(parts, script["MEMBERS"], strict=True)
    ]
    np.testing.assert_allclose(
        np.average(alone, 0, [each.votes for each in export.members])[:, 0], answers, rtol=1e-4
    )

    retrained = script["train"]("t.csv")
    np.testing.assert_allclose(script["predict"]("new.csv", retrained)["y"], answers, rtol=2e-3)
    plain = "import keras, sys; sys.modules['nasdsl'] = None; keras.saving.load_model(sys.argv[1])"
    subprocess.run([sys.executable, "-c", plain, folder / "model.keras"], check=True)

    [(name, refit)] = run.export(refit=True).items()
    assert (name, len(refit.members)) == ("refit", 2) and len(run.predict(new, refit=True)) == 100
    assert list(run.export(trial=run.best.id)) == [f"models/trial-{run.best.id}"]
    assert run.predict(new)["y"].equals(answers)


@pytest.mark.parametrize(("limit", "networks"), [(100, 1), (250, 2)])
def test_require_holds_for_the_whole_ensemble(limit, networks):
    text = f"""target=y transform=none
        model {{ dense 5|6 }}
        {TRAIN} epochs=1
        search strategy=grid folds=3 ensemble=6
        require params <= {limit}"""
    run = search(skewed(200), text)
    assert max(1, len(run.exports["best"].members)) == networks
    assert run.model().count_params() <= limit


def test_an_ensemble_takes_one_measured_objective():
    with pytest.raises(nasdsl.SpecError, match="chosen by one validation metric"):
        nasdsl.parse("model { flatten }; search ensemble=3; maximize val_auc; minimize params")
    with pytest.raises(nasdsl.SpecError, match="no penalties"):
        nasdsl.parse("model { flatten }; search ensemble=3; minimize val_penalised_loss")


def test_a_skewed_target_is_learned_on_the_scale_that_validates_best():
    text = f"target=y ignore=[w, town]; model {{ dense 8 }}; {TRAIN} epochs=8; minimize val_mae"
    run = search(skewed(1500), text)
    assert run.best.values == {"data.transform": "log"} and len(run.trials) == 2
    assert run.best.score < run.yardsticks["a constant"].metrics["val_mae"]
    assert "transform=log" in (run.path / "best/model.nas").read_text()
    assert run.predict({"a": 1e30})["y"][0] <= 3.02 * skewed(1500)["y"].max()


def rare(rows, seed):
    random = np.random.default_rng(seed)
    a = random.normal(size=rows)
    return pd.DataFrame(
        {"a": a, "y": np.where(1.5 * a + random.logistic(size=rows) > 3.6, "yes", "no")}
    )


@pytest.mark.parametrize(
    "options",
    [
        "class_weight=balanced; maximize val_auc",
        "; maximize val_pr_auc",
        "class_weight=[1, 5]; maximize val_f1",
    ],
)
def test_a_rare_class_gets_true_probabilities_and_is_found(options):
    new = rare(4000, seed=1)
    run = search(
        rare(3000, 0), f"target=y validation=800; model {{ dense 4 }}; {TRAIN} epochs=8 {options}"
    )
    answers, is_rare = run.predict(new), new["y"] == "yes"
    assert answers["probability_yes"].mean() == pytest.approx(is_rare.mean(), abs=0.012)
    [threshold] = run.exports["best"].preprocessor.thresholds
    assert (answers["y"] == "yes").equals(answers["probability_yes"] > threshold)
    assert metrics.recall_score(is_rare, answers["y"] == "yes") > 0.3
    assert f"above {threshold:.3g}" in said(run)
    assert run.export(refit=True)["refit"].preprocessor.thresholds == (threshold,)
    script = run_script(run.path / "best/model.py")
    again = script["predict"](new, script["train"]("t.csv"))
    np.testing.assert_allclose(again["probability_yes"], answers["probability_yes"], atol=2e-3)
    assert np.mean(again["y"] == answers["y"]) > 0.99


def test_weights_decide_what_is_learned():
    table = skewed(600).assign(y=[10.0, 20.5] * 300, w=[9, 1] * 300)
    text = f"target=y weight=w task=regression; model {{ flatten }}; {TRAIN} epochs=10"
    run = search(table, text)
    assert run.predict(table)["y"].mean() == pytest.approx(11.05, abs=0.4)
    assert run.yardsticks["a constant"].metrics["val_rmse"] == pytest.approx(3.15, abs=0.1)


def test_a_forecast_is_set_beside_the_seasonal_naive():
    days = pd.date_range("2024-01-01", periods=300)
    table = pd.DataFrame({"day": days, "y": np.array([3.5, 9, 1, 4, 4, 8, 2])[days.day_of_week]})
    text = f"target=y time=day window=10 horizon=9; model {{ encode 4; flatten }}; {TRAIN} epochs=1"
    run = search(table, text)
    assert run.yardsticks["the seasonal naive"].metrics["val_rmse"] == 0
    assert "the seasonal naive" in run.estimate.superior and "is worse than" in said(run)


@pytest.mark.parametrize("model", ["embedding 2; globalpool", "flatten"])
def test_text_is_set_beside_tf_idf(model):
    text = f"target=mood; model {{ {model} }}; {TRAIN} epochs=1; search folds=2 ensemble=2"
    run = search(reviews(300), text)
    assert set(run.yardsticks) == {"a constant", "TF-IDF"}
    assert run.yardsticks["TF-IDF"].metrics["val_accuracy"] == 1
    assert len(run.exports["best"].members) == 2 and len(run.predict(["a good film"])) == 1


def test_an_estimator_keeps_its_ensemble():
    table = houses().dropna()
    spec = f"model {{ encode; dense 4 }}; {TRAIN} epochs=2; search folds=3 ensemble=3"
    x = table[["floor area", "rooms"]].to_numpy()
    estimator = nasdsl.NASClassifier(spec).fit(x, table["kind"])
    assert sum(isinstance(layer, keras.Model) for layer in estimator.model_.layers) == 3
    assert set(estimator.predict(x)) <= set(table["kind"])


def test_ensemble_added_to_a_finished_search_does_not_replace_a_better_winner():
    text = """target=y transform=log; model { dense 8 }; train lr=3e-2|1e-6 epochs=3
        search strategy=grid folds=2"""
    first = search(skewed(300), text, trials=1)
    run = search(skewed(300), f"{text} ensemble=4")
    assert (run.path, len(run.trials)) == (first.path, 2)
    assert (run.exports["best"].trial, run.exports["best"].members) == (1, ())
    assert "It is exported alone" in said(run)


def test_a_refit_under_the_logarithm_takes_a_negative_target_that_only_validated():
    table = skewed(300)
    table.loc[299, "y"] = -5
    run = search(
        table, f"target=y split=ordered transform=log; model {{ dense 4 }}; {TRAIN} epochs=1"
    )
    run.export(refit=True)
    assert run.predict(table, refit=True)["y"].notna().all()


def test_raw_targets_and_the_penalised_loss_are_those_of_keras():
    table = skewed(200)[["a", "y"]]
    text = f"""target=y transform=raw validation="v.csv"; model {{ dense 4 l2=0.3 }}
        {TRAIN} epochs=3; minimize val_penalised_loss"""
    (held := skewed(50, seed=1)).to_csv("v.csv", index=False)
    run = search(table, text)
    script = run_script(run.path / "best" / "model.py")
    x = script["prepare"](script["rows_to_answer"]("v.csv"))
    assert run.best.score > run.best.metrics["val_loss"] + 0.1
    assert run.best.model().evaluate(x, held["y"], verbose=0)[0] == pytest.approx(
        run.best.score, 1e-4
    )
    assert isinstance(script["train"]("t.csv").layers[-1], keras.layers.Dense)
