"""Own code as a whole: loaded from a file, gathered for a run, and set up in a worker."""

import shlex
import sys
import traceback
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from nasdsl.errors import UsageError
from nasdsl.ir.metrics import METRICS
from nasdsl.ir.own import DEFINED, OBJECTS, PLUGIN, PLUGIN_FILE, OwnCode
from nasdsl.own.decorators import forget_own_code
from nasdsl.own.sources import source_of


def load_file(file: Path) -> None:
    """As a script, it can import the modules beside it."""
    try:
        content, file = file.read_bytes(), file.absolute()
    except OSError as error:
        raise UsageError(f"Cannot read the plugin {file}: {error.strerror}.") from None
    sys.path.append(str(file.parent))
    try:
        exec(compile(content, file, "exec"), {"__name__": PLUGIN, "__file__": str(file)})
    except Exception as error:
        steps = traceback.extract_tb(error.__traceback__)
        lines = [f", line {step.lineno}" for step in steps if step.filename == str(file)]
        raise UsageError(
            f"The plugin {file.name}{''.join(lines[-1:])} failed: {type(error).__name__}: {error}"
        ) from None


def gathered(names: Sequence[tuple[str, str]]) -> OwnCode | None:
    if not names:
        return None
    source = source_of(OBJECTS[DEFINED[key]] for key in names)
    calls = []
    for kind, name in names:
        direction = f", maximize={METRICS[name].maximize}" if kind == "metric" else ""
        own = DEFINED[kind, name]
        calls.append(
            f"nasdsl.layer({name!r})({own})\n"
            if kind == "layer"
            else f"nasdsl.{kind}({own}, name={name!r}{direction})\n"
        )
    return OwnCode(names=tuple(names), source=source, registration="".join(calls))


@lru_cache(maxsize=1)
def install(own: OwnCode | None) -> None:
    """In a worker, which may have held another search's."""
    if own:
        forget_own_code()
        exec(compile(own.plugin_file, PLUGIN_FILE, "exec"), {"__name__": PLUGIN})


def require_loaded(own: OwnCode | None, run: Path, *, unchanged: bool = False) -> None:
    """A run folder may come from anyone, so its code is only ever run if the user loads it."""
    if own is None:
        return
    missing = [f"the {kind} `{name}`" for kind, name in own.names if (kind, name) not in DEFINED]
    loaded = gathered(own.names) if unchanged and not missing else own
    if missing or (loaded and loaded.meaning != own.meaning):
        why = f"uses {' and '.join(missing)}" if missing else "was searched with other code"
        copy = shlex.quote(str(run / PLUGIN_FILE))
        raise UsageError(
            f"{run} {why}. If you trust its copy, add `--plugin {copy}`; in Python, "
            "run that file first."
        )
