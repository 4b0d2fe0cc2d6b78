"""The HTML templates. All that they are given is escaped."""

from functools import cache
from pathlib import Path

import jinja2

from nasdsl.data.portable.wording import counted
from nasdsl.ir.metrics import on_test_data
from nasdsl.ir.training import SIZES
from nasdsl.report import estimates, findings, wording
from nasdsl.report.wording import folded, names_in
from nasdsl.results.stored_run import StoredRun
from nasdsl.syntax.printer import show_value

ASSETS = Path(__file__).parent / "assets"
SHOWN_TRIALS = 10


def render(template: str, /, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "show_metric": wording.show_metric,
        "on_test_data": on_test_data,
        "SIZES": SIZES,
        "estimates": estimates,
    }
    environment.filters |= {
        "by_statement": wording.by_statement,
        "counted": counted,
        "folded": wording.folded,
        "size": wording.show_size,
        "time": wording.show_time,
        "thousands": "{:,}".format,
        "value": show_value,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def run_html(run: StoredRun) -> str:
    """A fragment with no scripts and no colours, so that it suits any notebook's theme."""
    shown = run.trials[:SHOWN_TRIALS]
    decisions = [folded(result.values) for result in shown]
    return render(
        "notebook.html.j2",
        run=run,
        findings=findings,
        rows=list(zip(shown, decisions, strict=True)),
        names=names_in(decisions),
    )
