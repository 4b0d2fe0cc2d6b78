"""The live view, the leaderboard, the summary, and a run in a notebook."""

from html.parser import HTMLParser
from io import StringIO

import pytest
from report.recorded import HTML, ROOT, rising_to, write_run
from rich.console import Console

import nasdsl
from nasdsl.report import findings
from nasdsl.report.live import frame, live_view
from nasdsl.report.progress import LineLog
from nasdsl.report.summary import summary
from nasdsl.report.tables import leaderboard, trial_details
from nasdsl.report.wording import folded
from nasdsl.searching.watcher import Snapshot
from nasdsl.strategies.trial import Trial


def snapshot(run, running=2):
    """The run, as if its first trials were half-way through an epoch and all others just ended."""
    trials = []
    for result in sorted(run.trials, key=lambda result: result.id):
        status = "running" if result.id <= running else result.status
        curve = [result.metrics] * result.epochs
        trials.append(Trial(result.id, result.candidate, status, 20, curve, reason=result.reason))
    going = {trial: len(trial.curve) + 0.5 for trial in trials[:running]}
    return Snapshot(run.objectives, trials, 1000, going, trials[running:], 4000, 8000, running)


def drawn(run, running, width):
    state, console = snapshot(run, running), Console(file=StringIO(), width=500)
    leaders = [state.trials[result.id - 1] for result in run.top(5)]
    console.print(frame(state, leaders, width))
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def test_the_live_view_shows_running_trials_leaders_and_time_left(thirty):
    lines, best = drawn(thirty, 2, 200), thirty.best
    assert lines[1].startswith("30 of 1,000 trials")
    assert lines[1].endswith("1h 06min, about 2h 13min left")
    assert f"Best so far: trial {best.id}, val_accuracy {best.score:.4f}" in lines
    assert lines[lines.index("Running") + 1].split()[:2] == ["1", "9.5/20"]
    titles, leader = lines[lines.index("Running") - 1], lines[lines.index("Leaders") + 1]
    shown = dict(zip(titles.split(), leader.split(), strict=True))
    assert (shown["trial"], shown["act"]) == (str(best.id), best.values["act"])


@pytest.mark.parametrize("name", ["digits", "mobile", "nas_bench_201", "transformer"])
def test_the_live_view_fits_80_columns_and_24_lines(tmp_path, name):
    text = (ROOT / "specs" / f"{name}.nas").read_text()
    run = write_run(tmp_path, text, 10, curve=rising_to(lambda _: 0.9))
    lines = drawn(run, 8, 80)
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 24
    assert "Running, with 2 more" in lines


def test_the_leaderboard_says_what_it_has_no_room_for(thirty, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = leaderboard(thirty, 5).splitlines()
    assert max(map(len, lines)) <= 80
    assert [int(line.split()[0]) for line in lines[2:7]] == [each.id for each in thirty.top(5)]
    assert lines[7] == "... and 25 more trials"
    assert lines[8].startswith("No room for 2 more decisions")


def test_repetitions_share_a_column_but_a_lists_items_do_not():
    values = {"conv.0.units": 8, "conv.1.units": 4, "resnet.depths.1": 2}
    assert folded(values) == {"conv.units": "8,4", "resnet.depths.1": "2"}


def test_the_summary_weighs_the_winner(thirty, two_goals, only_failures):
    assert findings.remarks(thirty) == [
        "It beats your baseline (trial 1) by 0.0233, which is more than noise. "
        "The baseline scores 0.8347 with 269,322 parameters.",
        "Within noise (0.0035) of it: trials 8, 11. "
        "The smallest is trial 8, which scores 0.8571 with 113,546 parameters.",
        "These scores chose the model, and so are optimistic. There is no estimate: the winner "
        "has no cross-fitted predictions, or they cover one class or group.",
    ]
    assert f"Pareto front: {len(two_goals.front)} trials" in summary(two_goals)
    assert "5 trials, all failed." in summary(only_failures)
    assert "Winner" not in summary(only_failures)


def test_users_text_does_not_steer_a_terminal(labelled, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    with live_view() as view:
        view.update(snapshot(labelled))
    live = capsys.readouterr().err
    assert live.count(HTML) > 1
    LineLog().update(snapshot(labelled))
    for text in (
        live,
        capsys.readouterr().err,
        summary(labelled),
        trial_details(labelled.trial(10)),
    ):
        assert f"{HTML}\\x1b[2J" in " ".join(text.split())
        assert "\x1b[2J" not in text


def test_labels_stay_text_in_a_notebook(labelled):
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = words.append
    parser.feed(nasdsl.open_run(labelled.path)._repr_html_())
    assert {"img", "script"}.isdisjoint(tags)
    assert tags.count("tr") == 11
    assert "<img src=x>.nas" in words
    assert any(HTML in word for word in words)


def test_a_tied_curve_marks_the_epoch_that_was_kept(tmp_path):
    run = write_run(tmp_path, trials=1, curve=lambda values: [0.9] * 3)
    losses = zip(run.best.history(), (0.3, 0.1, 0.2), strict=True)
    epochs = [row._replace(metrics=row.metrics | {"val_loss": loss}) for row, loss in losses]
    run.store.write({}, epochs=epochs)
    [marked] = [line for line in trial_details(run.best).splitlines() if line.endswith(" best")]
    assert int(marked.split()[0]) == run.best.best_epochs()[0] == 2


def test_a_decision_named_like_a_metric_keeps_its_own_column(tmp_path):
    text = "data digits; let loss = 16|32; model { dense units=loss }"
    fates = {1: "complete", 2: "failed"}
    table = write_run(tmp_path, text, 2, curve=lambda values: [0.9], fate=fates.get).to_dataframe()
    assert sorted(table["loss_"]) == [16, 32] and table["loss"].count() == 1


def test_a_log_does_not_repeat_a_count(capsys):
    log = LineLog()
    for done in (0, 0, 0, 2, 0, 2):
        log.progress("Epochs", done, 2)
    assert capsys.readouterr().err.splitlines() == ["Epochs: 0 of 2.", "Epochs: 2 of 2."] * 2
