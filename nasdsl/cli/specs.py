"""The commands that work on specs. None of them imports TensorFlow."""

import json
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nasdsl
from nasdsl.cli.console import (
    deliver,
    named_files,
    refuse_overwriting,
    run_files,
    tell,
    without_chatter,
)
from nasdsl.errors import UsageError

if TYPE_CHECKING:
    from nasdsl.data.preprocessor import Preprocessor
    from nasdsl.ir.spec import Spec
    from nasdsl.space import Space

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A .nas file.")]
Data = Annotated[
    str | None, typer.Option(metavar="PATH", help="Data to use in place of what the spec names.")
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to this file.")
]


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        from nasdsl.own.plugin import load_file

        with without_chatter():
            load_file(file)


Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE.py", callback=_load_plugins, help="Load your own layers, losses and metrics."
    ),
]


def init(
    data: Annotated[str, typer.Argument(help="A table, a folder of images or arrays.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What to predict; `a,b` for several.")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="ROWS", help="Forecast so many rows ahead.")
    ] = None,
    window: Annotated[
        int | None, typer.Option(min=1, metavar="ROWS", help="How far back a forecast looks.")
    ] = None,
    time: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="What orders the rows; `a,b` for several."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What tells series or subjects apart.")
    ] = None,
    future: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="What is known ahead; `a,b` for several."),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An option of the `data` statement."),
    ] = None,
    output: Output = None,
) -> None:
    """Write a starter spec that suits the data."""
    from nasdsl.scaffold.starter import starter_spec
    from nasdsl.syntax.printer import quoted

    name = re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", Path(data).absolute().name)
    file = output or Path(f"{Path(name).stem}.nas")
    if file.exists():
        raise UsageError(f"{file} is there already, and was left alone. Name another file with -o.")
    # The shell has removed any quotes around a path, which a spec needs.
    path_option = r"""^((?:masks|validation|test)=)(?![\d._]+[ekM%\d-]*$)([^"'=]+)$"""
    options = " ".join(re.sub(path_option, lambda m: m[1] + quoted(m[2]), x) for x in set_ or ())
    given = nasdsl.parse(f'data "." {options}\nmodel {{ flatten }}', "--set")
    flags: dict[str, object] = {"horizon": horizon, "window": window}
    for key, names in (("time", time), ("future", future), ("group", group and [group])):
        flags[key] = names and tuple(map(str.strip, ",".join(names).split(",")))
    settings = given.data.model_copy(update={key: value for key, value in flags.items() if value})
    text = starter_spec(data, target, file.absolute().parent, settings)
    deliver(text, file)
    print(f"{text}\nNext: nasdsl search {shlex.quote(str(file))}")


def check(
    file: SpecFile,
    data: Data = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Count exactly, however long that takes.")
    ] = False,
    plugin: Plugins = None,
) -> None:
    """Find a spec's mistakes, and explain its space."""
    from nasdsl.report.space import explain_space, space_figures
    from nasdsl.space.summary import summarise

    spec = nasdsl.load(file)
    for warning in spec.warnings:
        tell(warning.render(spec.sources) + "\n")
    space = _space_of(spec, _preprocessor_for(spec, data))
    summary = summarise(space, insist=exact)
    print(
        json.dumps(space_figures(space, summary), indent=2)
        if as_json
        else explain_space(space, summary)
    )


def codegen(
    source: Annotated[Path, typer.Argument(metavar="SPEC|RUN", help="A spec or a run folder.")],
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Fix a decision.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="A trial of the run, not its best.")] = None,
    data: Data = None,
    bare: Annotated[
        bool, typer.Option("--bare", help="Only the network and its `compile` call.")
    ] = False,
    output: Output = None,
    plugin: Plugins = None,
) -> None:
    """Write standalone Keras source for one candidate."""
    from nasdsl.cli.flags import assignments
    from nasdsl.emit.source import Source
    from nasdsl.ir.training import measured_objective
    from nasdsl.own.plugin import gathered
    from nasdsl.syntax.printer import show_value

    values = assignments("--set", set_ or [])
    if source.is_dir():
        if data is not None:
            raise UsageError("--data is for a spec: a run knows its data.")
        run = nasdsl.open_run(source)
        refuse_overwriting(output, run_files(run))
        result = run.best if trial is None else run.trial(trial)
        code = result.code(values)
        deliver(code.bare() if bare else code.one_file(), output)
        return
    if trial is not None:
        raise UsageError(f"--trial is for a run folder, and {source} is not one.")
    spec = nasdsl.load(source)
    refuse_overwriting(output, named_files(spec.sources, spec.data, data))
    space = _space_of(spec, preprocessor := _preprocessor_for(spec, data))
    if preprocessor and not space.signature:
        raise UsageError("Search first, if only with `--trials 1`, and then write the code.")
    candidate = space.resolve(values)
    graph = candidate.graph
    assert preprocessor is not None
    if unset := [f"{k}={show_value(v)}" for k, v in candidate.values.items() if k not in values]:
        tell(f"Chosen for you (change them with --set): {' '.join(unset)}")
    goal = measured_objective(space.objectives, preprocessor.signature.task)
    title = f"A candidate of {source.name}"
    code = Source(
        graph,
        candidate.training,
        goal,
        preprocessor,
        spec.data,
        spec.search,
        title,
        own=gathered(spec.own),
    )
    deliver(code.bare() if bare else code.one_file(), output)


def fmt(
    files: Annotated[
        list[Path], typer.Argument(metavar="SPEC...", help="Specs, or folders of them.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing; exit with 1 if a file would change.")
    ] = False,
) -> None:
    """Lay specs out in the standard way."""
    from nasdsl.store.files import replace_file
    from nasdsl.syntax.formatter import format_text

    changed = {}
    for file in (
        f for path in files for f in (sorted(path.rglob("*.nas")) if path.is_dir() else [path])
    ):
        try:
            text = file.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
        except UnicodeError:
            raise UsageError(
                f"{file} is not UTF-8, so it was left alone. Save it as that."
            ) from None
        if (formatted := format_text(text, str(file))) != text:
            changed[file] = formatted
    for file, formatted in changed.items():
        if not check:
            try:
                replace_file(file.resolve(), formatted.encode())
            except OSError as error:
                raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
        print(f"{'Would format' if check else 'Formatted'} {file}")
    if check and changed:
        raise typer.Exit(1)


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,
    plugin: Plugins = None,
) -> None:
    """Run the language server on stdin and stdout, for an editor."""
    from nasdsl.lsp.server import serve

    serve()


def _space_of(spec: Spec, preprocessor: Preprocessor | None) -> Space:
    from nasdsl.space import Space

    return preprocessor.space(spec) if preprocessor else Space(spec, None)


def _preprocessor_for(spec: Spec, data: str | None) -> Preprocessor | None:
    """The data is read only where the spec does not give its shape. None if there is none."""
    from nasdsl.data.preprocessor import Preprocessor
    from nasdsl.ir.data import BUILT_IN

    if data is None and (known := spec.data.signature) and not spec.data.backbones:
        return Preprocessor.bare(known, reconstructs=spec.data.reconstructs)
    source = spec.data.source
    if data is None and (source is None or not (source in BUILT_IN or Path(source).exists())):
        missing = f"There is no {source}" if source else "The spec names no data"
        tell(f"{missing}, so shapes and sizes are not known. Pass the data with --data.")
        return None
    from nasdsl.data.dataset import load_dataset
    from nasdsl.store.locks import scratch_folder

    with scratch_folder() as scratch:
        folds, seed = spec.search.folds, spec.search.seed
        dataset = load_dataset(spec.data, data, folds=folds, seed=seed, scratch=scratch)
    tell("\n".join([*dataset.notes, ""]))
    if len(dataset.preprocessors[0].signature.backbones) < len(spec.data.backbones):
        tell("Shapes and sizes are not known until a search has fetched the pretrained model.\n")
    return dataset.preprocessors[0]
