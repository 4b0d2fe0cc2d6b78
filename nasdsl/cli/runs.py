"""The commands that make and use run folders."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

import nasdsl
from nasdsl.cli.console import deliver, refuse_overwriting, run_files, tell, without_chatter
from nasdsl.cli.specs import Data, Output, Plugins, SpecFile
from nasdsl.errors import UsageError

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
SHOWN_TRIALS = 20


def search(
    file: SpecFile,
    data: Data = None,
    strategy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="auto, random, grid, evolution, bayesian or hyperband."),
    ] = None,
    trials: Annotated[int | None, typer.Option(help="The most candidates to try.")] = None,
    time: Annotated[
        str | None, typer.Option("--time", metavar="TIME", help="Such as 90s, 10min or 2h.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="The longest that a training runs.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes split, proposals and training.")] = None,
    first: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value of a baseline that is trained first."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="By default, one a core, or several a GPU.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="auto, tensorflow, jax or torch.")
    ] = "auto",
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder; by default, under runs/.")
    ] = None,
    carry: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Bring over that run's valid trials.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Search, and export the best model. Run again, it goes on."""
    from nasdsl.cli.flags import assignments, seconds
    from nasdsl.report.summary import summary
    from nasdsl.searching.interrupts import Interrupted

    try:
        run = nasdsl.search(
            file,
            data,
            strategy=strategy,
            trials=trials,
            time=None if time is None else seconds(time),
            epochs=epochs,
            seed=seed,
            first=assignments("--first", first) if first else None,
            workers=workers,
            backend=backend,
            out=out,
            carry=carry,
            cluster=cluster,
        )
    except Interrupted as interrupted:
        if interrupted.run is not None:
            print(summary(interrupted.run))
        tell("Interrupted. The same command goes on from here.")
        raise typer.Exit(interrupted.status) from None
    print(summary(run))


def results(
    folder: RunFolder,
    trial: Annotated[int | None, typer.Option(help="One trial, with its layers and curve.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Only so many of the best.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    narrow: Annotated[
        bool, typer.Option("--narrow", help="Print the spec narrowed around the best trials.")
    ] = False,
    output: Output = None,
    plugin: Plugins = None,
) -> None:
    """Show the leaderboard, one trial, or a spec for the next search."""
    from nasdsl.report import tables

    if as_json + as_csv + narrow > 1:
        raise UsageError("Give only one of --json, --csv and --narrow.")
    run = nasdsl.open_run(folder)
    refuse_overwriting(output, run_files(run))
    chosen = run.trials[:top] if trial is None else [run.trial(trial)]
    if narrow:
        from nasdsl.refine.narrowing import narrowed_spec
        from nasdsl.searching.resume import edited_lines

        text = narrowed_spec(run, (output or Path("spec.nas")).absolute().parent)
        if output is not None:
            tell("\n".join(edited_lines(run.spec.text, text)) or "No range could be narrowed.")
    elif as_json:
        records = [result.to_record() for result in chosen]
        if trial is not None:
            records[0]["history"] = [row._asdict() for row in chosen[0].history()]
        goals = [goal.model_dump() for goal in run.objectives]
        estimate = {"estimate": run.estimate and run.estimate.model_dump()}
        facts = {"objectives": goals, "ending": run.ending, "seconds": run.progress.elapsed}
        text = json.dumps(estimate | facts | {"noise": run.noise, "trials": records}) + "\n"
    elif as_csv:
        text = tables.to_csv([result.to_row() for result in chosen])
    elif trial is not None:
        text = tables.trial_details(chosen[0]) + "\n"
    else:
        from nasdsl.report.summary import summary

        text = f"{tables.leaderboard(run, top or SHOWN_TRIALS)}\n\n{summary(run)}\n"
    deliver(text, output)


def report(folder: RunFolder, output: Output = None, plugin: Plugins = None) -> None:
    """Write report.html and TensorBoard's logs, during a search too."""
    from nasdsl.report.files import write_reports
    from nasdsl.report.page import render_page

    run = nasdsl.open_run(folder)
    refuse_overwriting(output, run_files(run))
    if output is None:
        write_reports(run)
        print(folder / "report.html")
    else:
        deliver(render_page(run), output)


def export(
    folder: RunFolder,
    top: Annotated[int, typer.Option(min=1, metavar="K", help="The K best trials.")] = 1,
    trial: Annotated[int | None, typer.Option(help="This trial, not the best.")] = None,
    format_: Annotated[
        list[str] | None,
        typer.Option(
            "--format", metavar="FORMAT", help="onnx, tflite, tflite_micro or savedmodel."
        ),
    ] = None,
    precision: Annotated[
        str | None, typer.Option(metavar="NAME", help="int8 or float16, for tflite and onnx.")
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Train again on training and validation data together.")
    ] = False,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the run's data is now, if it moved.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Write model files, and score the winner on the test set."""
    from nasdsl.report.devices import show_needs
    from nasdsl.report.estimates import describe_interval
    from nasdsl.report.findings import how_trained

    run, formats = nasdsl.open_run(folder), [name.lower() for name in format_ or ()]
    exports = run.export(
        top=top,
        trial=trial,
        formats=formats,
        precision=precision,
        refit=refit,
        data=data,
        verbose=True,
    )
    for name, record in exports.items():
        how = how_trained(run.trial(record.trial), record)
        print(f"{folder / name}: {how}")
        print(f"  {', '.join(record.entries)}")
        if name == "best" and run.estimate:
            print(f"  {describe_interval(run.estimate)}")
        for metric, value in record.scores.items():
            print(f"  {metric} {value:.4f}")
        for file, conversion in record.conversions.items():
            print(f"  {file}, {conversion.deploy}: {show_needs(conversion)}")
            for metric, value in conversion.scores.items():
                print(f"    {metric} {value:.4f}")
    if "refit" in exports and not exports["refit"].scores:
        tell("There is no test score: hold examples back with `test=` on the spec's `data` line.")


def predict(
    folder: RunFolder,
    data: Annotated[str, typer.Argument(help="New data, in the form that was searched on.")],
    trial: Annotated[int | None, typer.Option(help="This exported trial, not the best.")] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Use the model from `export --refit`.")
    ] = False,
    arrays: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="For masks or reconstructions: a .npz, or a PNG folder."),
    ] = None,
    output: Output = None,
    plugin: Plugins = None,
) -> None:
    """Print the best model's predictions as CSV."""
    from nasdsl.data.portable.answer_files import save_arrays
    from nasdsl.data.portable.csv_text import answers_csv, holds_arrays
    from nasdsl.data.portable.wording import printing_data_warnings
    from nasdsl.report.findings import show_ids

    run = nasdsl.open_run(folder)
    for place in (output, arrays):
        refuse_overwriting(place, [Path(data).expanduser(), *run_files(run)])
    with printing_data_warnings(), without_chatter():
        answers = run.predict(data, trial=trial, refit=refit, verbose=True)
    name = "refit" if refit else "best"
    if trial is None and run.top(1) and not run.is_of_the_winner(held := run.exports[name]):
        better = "the ensemble in best/" if run.ensemble else f"trial {run.best.id}"
        tell(
            f"{name}/ still holds {show_ids(list(held.votes))}, and {better} is better. "
            f"For that one, run `nasdsl export {shlex.quote(str(folder))}{' --refit' * refit}`."
        )
    if trial is None and "refit" in run.exports and not refit:
        tell("These come from the model in best/. For the refitted one, add --refit.")
    if (preprocessor := run.setup.preprocessors[0]).forecast:
        rows = answers[preprocessor.answer_names[0]].notna().to_numpy().nonzero()[0]
        for row in rows[-1:]:
            tell(f"Each row's answers are for the rows after it. The last are in row {row + 1:,}.")
    columns = {name: column.to_numpy() for name, column in answers.items()}
    if arrays:
        save_arrays(columns, arrays)
        tell(f"Wrote {arrays}.")
    elif any(map(holds_arrays, columns.values())):
        tell("CSV cannot hold whole arrays. For those, add --arrays FOLDER or --arrays FILE.npz.")
    deliver(answers_csv(columns), output)
