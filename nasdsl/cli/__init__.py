"""The `nasdsl` command. Each command imports what it needs, so that the quick ones stay quick."""

import atexit
import gc
import sys
from io import TextIOWrapper
from typing import Annotated, cast

import typer

import nasdsl
from nasdsl.cli import runs, specs
from nasdsl.errors import NasdslError, UsageError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    specs.init,
    specs.check,
    runs.search,
    runs.results,
    runs.report,
    runs.export,
    runs.predict,
    specs.codegen,
    specs.fmt,
    specs.lsp,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nasdsl {nasdsl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Search for a Keras model from a few lines of spec."""


def main() -> None:
    atexit.register(gc.freeze)  # The last collection would take a seventh of a quick command.
    # Results hold users' labels, which the locale's encoding may lack.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        app(prog_name="nasdsl")
    except nasdsl.SpecError as error:
        _leave(str(error), 2)
    except NasdslError as error:
        _leave(f"error: {error}", 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _leave(f"error: {error}", 1)


def _leave(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)
