"""`nasdsl.search`: a search with its progress display and its reports."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nasdsl.check.overrides import overridden
from nasdsl.compiler import load
from nasdsl.data.sources import combine_arguments
from nasdsl.errors import SearchError, UsageError
from nasdsl.ir.spec import Spec
from nasdsl.report.files import write_reports
from nasdsl.report.progress import watching
from nasdsl.results.jobs import Callbacks
from nasdsl.run import Run
from nasdsl.searching.driver import Request, SearchSession
from nasdsl.searching.driver import search as search_into_folder
from nasdsl.searching.interrupts import Interrupted
from nasdsl.strategies.registry import find_strategy

PathLike = str | os.PathLike[str]


def search(
    spec: Spec | PathLike,
    data: object = None,
    *,
    validation_data: object = None,
    groups: object = None,
    strategy: str | None = None,
    trials: int | None = None,
    time: float | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    first: Mapping[str, object] | None = None,
    workers: int | None = None,
    backend: str = "auto",
    out: PathLike | None = None,
    carry: PathLike | None = None,
    cluster: str | None = None,
    callbacks: Sequence[object] = (),
    verbose: bool = True,
    reports: bool = True,
) -> Run:
    """Search, export the best model and return the run. Called again, it goes on.

    `data` and `validation_data` are a path, a built-in set's name, `(x, y)`, `(x, y, weights)`, a
    DataFrame, a `PyDataset` or a `tf.data.Dataset`. `groups` has a label for each example of
    `data`, and each group stays on one side of every split. `strategy`, `trials`, `time`
    (in seconds), `epochs` and `seed` override the spec. `first` gives the values of a baseline to
    train first. `carry` is an earlier run whose trials count here if they are still valid.
    `backend` is `auto`, `tensorflow`, `jax` or `torch`. `callbacks` are Keras's, and each training
    gets its own copy. Without `reports`, neither `report.html` nor TensorBoard's logs are written.
    """
    overrides = {"strategy": strategy, "trials": trials, "time": time, "seed": seed}
    request = replace(
        request_for(
            spec,
            combine_arguments(data, validation_data, groups),
            epochs=epochs,
            workers=workers,
            **overrides,
        ),
        first=first,
        backend=backend,
        out=None if out is None else Path(out),
        carry=None if carry is None else Path(carry),
        cluster=cluster,
        callbacks=Callbacks.of(callbacks),
    )
    return run_request(request, verbose=verbose, reports=reports)


def request_for(
    spec: Spec | PathLike,
    data: object,
    *,
    epochs: int | None,
    workers: int | None,
    **search: object,
) -> Request:
    spec = overridden(spec if isinstance(spec, Spec) else load(spec), epochs=epochs, **search)
    find_strategy(spec.search.strategy)
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise UsageError(f"`workers` takes a whole number from 1 up, not {workers!r}.")
    return Request(spec, data, epochs, workers=workers)


def run_request(request: Request, *, verbose: bool, reports: bool) -> Run:
    with watching(verbose) as watcher:
        for warning in request.spec.warnings:
            watcher.say(warning.render(request.spec.sources))
        session = search_into_folder(request, watcher)
    if reports:
        write_reports(session.run)
    return _outcome(session)


def _outcome(session: SearchSession) -> Run:
    run = Run(session.run.path, is_live=False)
    if session.signal is not None:
        raise Interrupted(session.signal, run)
    if run.progress.state == "failed":
        raise SearchError(f"The search failed: {run.ending}\nIts trials are in {run.path}.")
    return run
