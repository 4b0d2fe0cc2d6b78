"""The page in a real browser, which has no network."""

import shlex
import shutil

import numpy as np
import pytest
from data.samples import houses, sales
from playwright.sync_api import sync_playwright
from report.recorded import FASHION, HTML, mixed, write_run

import nasdsl
from nasdsl.report.page import render_page
from nasdsl.report.tables import trial_details
from nasdsl.report.wording import show_metric


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a run's page. The test fails if the page complains or asks for anything."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 900})
    file, troubles = tmp_path / "report.html", []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda ask: ask.url == file.as_uri() or troubles.append(ask.url))

    def open_page(run):
        file.write_text(render_page(run), "utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert troubles == []


def column(page, title):
    titles = page.locator("#leaderboard th").all_text_contents()
    cells = page.locator(f"#leaderboard td:nth-child({titles.index(title) + 1})")
    return cells.all_text_contents()


def trial_numbers(page):
    return list(map(int, column(page, "trial")))


def sort_by(page, title):
    page.locator("#leaderboard").get_by_text(title, exact=True).click()


def traces(page, chart):
    return {each["name"]: each for each in page.locator(chart).evaluate("chart => chart.data")}


def test_a_search_can_be_explored(visit, thirty):
    page, best = visit(thirty), thirty.best
    scored = thirty.top(30)
    assert page.inner_text("#winner h2") == f"Winner: trial {best.id}"
    assert page.inner_text(".score") == f"{best.score:.4f} val_accuracy"
    params = page.locator("#layers .params").all_text_contents()
    assert sum(int(cell.replace(",", "") or 0) for cell in params) == best.params
    assert page.inner_text("#code > pre") in best.source()
    assert "2 failed trials 14, 28" in page.inner_text("#failures")

    assert page.locator("#progress .scatterlayer .point").count() >= len(scored)
    assert page.locator("#curves .scatterlayer .js-line").count() == len(scored)
    assert page.locator("#parallel .lines path").count() == 30
    climb = traces(page, "#progress")["best so far"]["y"]
    assert climb == sorted(climb)
    assert climb[-1] == best.score
    page.locator("#measure").get_by_text("val_loss").click()
    losses = [row.metrics["val_loss"] for row in best.history()]
    assert traces(page, "#curves")[f"trial {best.id}"]["y"][:-1] == pytest.approx(losses, rel=1e-4)

    # Sorting takes in the trials that are not shown, and numbers sort as numbers.
    assert trial_numbers(page) == [result.id for result in thirty.trials[:12]]
    sizes = sorted(result.params for result in thirty.trials)
    for expected in (sizes, sizes[::-1]):
        sort_by(page, "params")
        assert [thirty.trial(number).params for number in trial_numbers(page)] == expected[:12]
    page.click("#more")
    sort_by(page, "hidden.2.units")
    deep = [each for each in thirty.trials if each.values["hidden.count"] == 3]
    units = sorted(each.values["hidden.2.units"] for each in deep)
    assert column(page, "hidden.2.units") == [*map(str, units), *"·" * (30 - len(deep))]

    # Dragging over an axis's "no effect" leaves the trials that lack that layer.
    grip = page.locator("#parallel g", has_text="hidden.2.units").locator(".grip")
    grip.scroll_into_view_if_needed()
    box = grip.bounding_box()
    page.mouse.move(box["x"] + 12, box["y"] + box["height"] - 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 12, box["y"] + box["height"] - 22)
    page.mouse.up()
    assert set(trial_numbers(page)) == {each.id for each in thirty.trials if each not in deep}

    place = trial_numbers(page).index(picked := next(x.id for x in scored[1:] if x not in deep))
    page.locator("#leaderboard tbody tr").nth(place).click()
    for chart in ("#progress", "#tradeoff", "#curves"):
        assert f"trial {picked}" in traces(page, chart)


def test_a_filter_by_keyboard_keeps_every_trial_with_that_value(visit, thirty):
    page = visit(thirty)
    page.click("#more")
    page.get_by_label("Filter by hidden.count").focus()
    for count in (3, 2, 1):
        page.keyboard.press("ArrowDown")
        kept = [each for each in thirty.trials if each.values["hidden.count"] == count]
        assert trial_numbers(page) == [each.id for each in kept]
        for chart in ("#progress", "#tradeoff"):
            drawn = traces(page, chart)["complete"]["y"]
            assert drawn == [each.score for each in kept if each.status == "complete"]
        drawn = {number for trace in traces(page, "#curves").values() for number in trace["text"]}
        assert drawn - {None} == {each.id for each in kept if each.epochs}
    page.keyboard.press("Escape")
    assert len(trial_numbers(page)) == 30


def test_a_trial_opens_by_keyboard_and_the_focus_stays(visit, thirty):
    page, second = visit(thirty), thirty.trials[1]
    page.locator("#leaderboard td button").nth(1).focus()
    page.keyboard.press("Enter")
    assert page.inner_text("#trial h2 span") == f"Trial {second.id}: complete"
    assert page.evaluate("document.activeElement.textContent") == str(second.id)
    assert page.locator("#trial tr").count() == len(second.candidate.graph.nodes)
    assert f"Dense({second.values['hidden.0.units']}" in page.inner_text("#trial pre")
    assert traces(page, "#trial-curve")["scored here"]["y"] == pytest.approx([second.score], 1e-4)
    assert f"codegen {thirty.path} --trial {second.id}" in page.inner_text("#trial dl")
    assert f"act {second.values['act']}" in page.locator("#trial .values li").all_text_contents()
    page.click("#close")
    assert page.is_hidden("#trial")
    assert page.evaluate("document.activeElement.textContent") == str(second.id)
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    assert page.is_hidden("#trial")
    page.click("#more")
    page.locator("#leaderboard tbody tr").last.click()
    assert page.inner_text("#trial .reason") == thirty.trials[-1].reason


@pytest.mark.usefixtures("warm")
def test_a_classifiers_mistakes_and_commands_that_work_as_pasted(visit, cli):
    text = "data digits test=100; model { dense 8|16 }; train epochs=2; search grid"
    run = nasdsl.search(nasdsl.parse(text), out="my run", seed=7, epochs=1, verbose=False)
    page = visit(run)
    counts = [int(cell or 0) for cell in page.locator("#confusions td").all_text_contents()]
    matrix = np.reshape(counts, (10, 10))
    assert matrix.sum() == run.setup.validation_size
    assert matrix.trace() / matrix.sum() == pytest.approx(run.best.score)
    recall = f"{matrix[3, 3] / matrix[3].sum():.3f}"
    assert ["3", str(matrix[3].sum()), recall] in [
        [*cells[:2], *cells[3:4]] for cells in map(str.split, trial_details(run.best).splitlines())
    ]
    assert page.locator("#worst img").count() == 12
    assert "a linear model" in page.inner_text("#yardsticks")
    assert str(run.path.absolute() / "best") in page.inner_text("#next")

    assert f"{run.estimate.low:.4f}" in page.inner_text("#estimate")
    assert "score on 100 test examples" in page.inner_text("#estimate")
    for command in page.locator("#next dd").all_text_contents():
        if "NEW" not in command:
            cli(*shlex.split(command)[1:])
    assert "Refitted, it scores test_accuracy" in (run.path / "report.html").read_text()


@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize(
    ("table", "options", "trace"),
    [
        (houses(), "target=price", "examples"),
        (sales(), "target=units time=day group=shop window=7 horizon=1", "forecast"),
    ],
)
def test_a_regression_shows_its_answers_and_worst_rows(visit, table, options, trace):
    spec = nasdsl.parse(f"data {options}; model {{ flatten; dense 8 }}; train epochs=2")
    run = nasdsl.search(spec, table, verbose=False, reports=False)
    page = visit(run)
    assert len(traces(page, "#answers")[trace]["y"]) == run.setup.validation_size
    residuals = np.abs(traces(page, "#residuals")["residuals"]["y"])
    assert residuals.mean() == pytest.approx(run.exports["best"].scores["val_mae"], rel=1e-3)
    assert any(column in page.inner_text("#worst") for column in table)


@pytest.mark.usefixtures("warm")
def test_an_ensemble_of_forecasts_is_the_winner_with_its_error_by_step(visit):
    data = "data target=units time=day group=shop window=7 horizon=3"
    model = "model { flatten; dense 8|16 }; train epochs=2; search grid repeats=2 ensemble=4"
    run = nasdsl.search(nasdsl.parse(f"{data}; {model}"), sales(), verbose=False, reports=False)
    page, scores = visit(run), run.exports["best"].scores
    assert page.inner_text("#winner h2").startswith("Winner: the average of")
    assert page.locator(".score b").first.inner_text() == show_metric("", scores["val_rmse"])
    errors = traces(page, "#ahead")["error"]["y"]
    assert len(errors) == 3 and np.mean(errors) == pytest.approx(scores["val_mae"], rel=1e-3)
    assert "day 2024-" in page.inner_text("#worst")


def test_two_objectives_show_their_front(visit, two_goals):
    page, front = visit(two_goals), two_goals.front
    assert f"± {two_goals.best.spread:.4f}" in page.inner_text(".score")
    assert page.locator("#front td:first-child").all_text_contents() == [str(r.id) for r in front]
    line = traces(page, "#tradeoff")["Pareto front"]
    corners = list(zip(line["x"], line["y"], strict=True))[:-1]
    assert corners == sorted((result.params, result.score) for result in front)


def test_a_large_search_says_which_decisions_mattered(visit, tmp_path):
    run = write_run(tmp_path / "run", trials=600, fate=mixed)
    page = visit(run)
    names = page.locator("#importance td:first-child").all_text_contents()
    assert set(names[:2]) == {"drop", "train.lr"}
    assert page.inner_text("#shown") == "Showing 12 of 600."
    assert page.locator("#parallel .lines path").count() == 600
    low, high = page.locator("#progress.cropped").evaluate("chart => chart.layout.yaxis.range")
    in_view = [result for result in run.top(600) if low < result.score < high]
    assert run.best in in_view
    assert 0.9 < len(in_view) / len(run.top(600)) < 1


def test_one_trial_has_a_curve_and_no_comparison(visit, tmp_path):
    run = write_run(tmp_path / "run", FASHION + "minimize params", 1)
    page = visit(run)
    assert (
        page.locator(".chart:visible").count()
        == page.locator("#curves .scatterlayer .js-line").count()
        == 1
    )
    assert column(page, "val_accuracy") == [f"{run.best.metrics['val_accuracy']:.4f}"]


def test_only_failures_lead_with_the_reason(visit, only_failures):
    page = visit(only_failures)
    assert page.locator("h2").all_text_contents()[:2] == ["No winner", "Failed trials"]
    assert page.inner_text("#failures pre") == only_failures.trials[0].reason
    assert column(page, "status") == ["failed"] * 5


def test_the_page_says_where_the_best_are_at_an_edge(labelled):
    advice = "upper end of <code>8|16|32|64|128</code>; try <code>32|64|128|256</code>"
    assert advice in render_page(labelled)


def test_labels_holding_html_stay_text(visit, labelled):
    page = visit(labelled)
    assert page.inner_text("h1") == "<img src=x>.nas"
    for place in (".values", "#leaderboard", "#failures", "pre.spec", ".pair div"):
        assert HTML in page.text_content(place), place
    assert HTML[:12] in page.text_content("#parallel")
    page.evaluate("Plotly.Fx.hover('progress', [{curveNumber: 0, pointNumber: 0}])")
    assert HTML in page.text_content("#progress .hovertext")
    assert page.locator("img").count() == 0
