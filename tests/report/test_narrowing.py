from math import log
from random import Random

import pytest
from report.recorded import ROOT, rising_to, write_run

import nasdsl
from nasdsl.refine.narrowing import narrowed_spec
from nasdsl.refine.revisions import leaders_of
from nasdsl.space import Space
from nasdsl.store.records import Export, Member


def narrowed(folder, option, ideal):
    """The option's next range, after a search in which values near `ideal` did best."""
    name = option.partition("=")[0]
    lines = {
        "units": f"model {{ dense {option} }}",
        "dropout": f"model {{ dense units=8 {option} }}",
        "lr": f"model {{ dense units=8 }}\ntrain {option}",
    }

    def score(values):
        [value] = values.values()
        return 0.9 - abs(log((value + 1e-6) / (ideal + 1e-6))) / 100

    run = write_run(folder, f"data digits\n{lines[name]}\n", 100, curve=rising_to(score))
    text = narrowed_spec(run, folder)
    assert nasdsl.parse(text).warnings == ()
    return text.partition(f"{name}=")[2].split()[0]


@pytest.mark.parametrize(
    ("option", "ideal", "expected"),
    [
        ("units=16:256:16", 128, "96:176:16"),
        ("units=16:256:16", 999, "192:368:16"),
        ("units=8:256:x2", 1, "4:32:x2"),
        ("units=8:256:x2", 999, "64:512:x2"),
        ("units=1..8", 1, "1..3"),
        ("units=8|16|32|64|128", 999, "32|64|128|256"),
        ("dropout=0:0.8:0.1", 0, "0:0.2:0.1"),
        ("dropout=0:0.8:0.1", 1, "0.6:0.9:0.1"),
    ],
)
def test_a_range_closes_in_on_the_best_and_widens_at_an_edge(tmp_path, option, ideal, expected):
    assert narrowed(tmp_path, option, ideal) == expected


def test_a_continuous_range_does_so_too(tmp_path):
    def ends(ideal):
        text = narrowed(tmp_path / str(ideal), "lr=1e-4:1e-2:log", ideal)
        return map(float, text.removesuffix(":log").split(":"))

    low, high = ends(1e-3)
    assert 3e-4 < low < 1e-3 < high < 3e-3
    low, high = ends(1)
    assert 1e-3 < low < 1e-2
    assert high == 0.1


def test_a_choice_of_words_keeps_the_best_and_the_untried(tmp_path):
    text = "data digits\nmodel { dense units=8..64 activation=relu|tanh|gelu }\n"
    score = rising_to(lambda values: 0.9 if values["dense.activation"] == "relu" else 0.5)
    run = write_run(tmp_path / "all", text, 30, curve=score)
    assert "activation=relu }" in narrowed_spec(run, tmp_path)
    run = write_run(tmp_path / "one", text, 1, curve=score)
    assert "activation=relu|tanh|gelu }" in narrowed_spec(run, tmp_path)


@pytest.mark.parametrize("name", ["digits", "fashion_cnn", "mobile", "residual", "transformer"])
def test_the_next_spec_keeps_its_comments_and_the_leaders(tmp_path, name):
    text = (ROOT / "specs" / f"{name}.nas").read_text()
    luck = rising_to(lambda values: Random(str(values)).random())
    run = write_run(tmp_path, text, 12, curve=luck)
    after = narrowed_spec(run, tmp_path)
    assert after != text
    assert [line.partition("#")[2] for line in after.splitlines()] == [
        line.partition("#")[2] for line in text.splitlines()
    ]
    space = Space(nasdsl.parse(after), run.space.signature)
    for leader in leaders_of(run):
        assert space.vary(leader.values, Random(0)).fingerprint == leader.candidate.fingerprint


def test_the_data_is_named_as_seen_from_the_new_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "data digits\nmodel { dense units=8..64 }\n"
    run = write_run(tmp_path / "run", text, 3, curve=rising_to(lambda _: 0.9), source="my data.npz")
    assert narrowed_spec(run, tmp_path / "next").startswith('data "../my data.npz"\n')


def test_a_run_with_no_score_cannot_be_narrowed(only_failures, tmp_path):
    with pytest.raises(nasdsl.SearchError, match="No trial has a score"):
        narrowed_spec(only_failures, tmp_path)


def test_an_ensembles_members_stay_candidates(tmp_path):
    run = write_run(tmp_path)
    members = [Member(trial=each.id, training=0, votes=1) for each in (run.best, run.trials[-1])]
    facts = {"training": 0, "epochs": 9, "scores": {}, "files": (), "members": members}
    export = Export(trial=run.best.id, preprocessor=run.best.preprocessor, **facts)
    run.store.write({"export:best": export})
    spec = nasdsl.parse(narrowed_spec(run, tmp_path))
    worst = run.trials[-1].values
    assert Space(spec, run.space.signature).resolve(worst).values == worst
