"""Commands for a run that work as they are pasted, from any folder."""

import shlex

from nasdsl.ir.own import PLUGIN_FILE
from nasdsl.report.findings import is_untested
from nasdsl.results.stored_run import StoredRun

TRIAL = "{trial}"
"""Stands for a trial's number, which the page fills in."""


def for_the_run(run: StoredRun) -> dict[str, str]:
    """By what each is for."""
    folder, following = run.path.absolute(), run.path.absolute() / "next.nas"
    commands = {
        "Score it on the test data": _export(run),
        "Train it again, on the validation data too": _export(run, refit=True),
        "Predict, with your file in place of NEW": _line(run, "predict", folder, "NEW"),
        "Write its code as one file": _line(run, "codegen", folder),
        "Write a spec narrowed around the best trials": _line(
            run, "results", folder, "--narrow", "-o", following
        ),
        "Search that, keeping the trials that still count": _line(
            run, "search", following, "--carry", folder, *_overrides(run)
        ),
    }
    if not is_untested(run):
        del commands["Score it on the test data"]
    if "refit" in run.exports or run.setup.callbacks:
        del commands["Train it again, on the validation data too"]
    if run.setup.data.source is None or run.setup.callbacks:  # Only Python can pass those again.
        commands.popitem()
    return commands


def for_a_trial(run: StoredRun) -> dict[str, str]:
    folder = run.path.absolute()
    return {
        "Its figures": f"{_line(run, 'results', folder)} --trial {TRIAL}",
        "Its code": f"{_line(run, 'codegen', folder)} --trial {TRIAL}",
        "Its model files": _export(run, TRIAL),
    }


def _overrides(run: StoredRun) -> list[object]:
    """Flags that the next spec may not hold, and without which no trial would carry over."""
    seed, epochs = run.setup.search.seed, run.setup.epochs
    return ["--seed", seed, *(["--epochs", epochs] if epochs else [])]


def _export(run: StoredRun, trial: str = "", *, refit: bool = False) -> str:
    folder = run.path.absolute()
    if run.setup.data.source is None:
        options = f"trial={trial}, " * bool(trial) + "refit=True, " * refit
        return f"nasdsl.open_run({str(folder)!r}).export({options}data=data)"
    return _line(run, "export", folder) + f" --trial {trial}" * bool(trial) + " --refit" * refit


def _line(run: StoredRun, *words: object) -> str:
    plugin = ["--plugin", run.path.absolute() / PLUGIN_FILE] if run.setup.own else []
    return shlex.join(map(str, ["nasdsl", *words, *plugin]))
