"""Exporting from a run whose search is over, which means reading its data again."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

from nasdsl.data.backbones import Encoder
from nasdsl.data.dataset import Dataset, load_dataset
from nasdsl.devices.footprint import Unsupported, footprint
from nasdsl.errors import DataError, UsageError
from nasdsl.executors.encoding import WorkerEncoder
from nasdsl.executors.hardware import plan, resolve_backend
from nasdsl.executors.local import LocalExecutor
from nasdsl.exporting.exporter import Exporter
from nasdsl.ir.deploy import FORMAT_OF, NO_HALVES, Deploy, FilePrecision
from nasdsl.progress import OnProgress
from nasdsl.results.jobs import Callbacks
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.database import Store
from nasdsl.store.files import no_run
from nasdsl.store.locks import locked, scratch_folder
from nasdsl.store.records import Export, Setup
from nasdsl.training.formats import FORMATS, SAVERS, require_installed


def export_later(
    path: Path,
    top: int,
    trial: int | None,
    formats: Sequence[str],
    refit: bool,
    data: object,
    callbacks: Callbacks,
    precision: str | None,
    progress: OnProgress,
) -> dict[str, Export]:
    """Only the winner is scored on the test set, so that the test set chooses nothing."""
    for name in formats:
        if name not in FORMATS:
            raise UsageError(f"There is no format `{name}`: choose from {', '.join(FORMATS)}.")
    if not Store(path).exists():
        raise no_run(path)
    with locked(path), ExitStack() as stack:
        # Opened under the lock, so that its ranking is the latest.
        run = StoredRun(path, is_live=False)
        run.require_its_code()
        leaders = [result for result in run.top(top) if not result.look]
        chosen = leaders or [run.best] if trial is None else [run.trial(trial)]
        targets = _targets(formats, precision, run.setup.deploy)
        for result in chosen:
            _check(result, refit, callbacks, targets)
        if data is None and run.setup.data.source is None:
            raise UsageError(
                "This run's data came from Python. Pass it again: `run.export(data=...)`."
            )
        scratch = stack.enter_context(scratch_folder())
        networks = len(run.ensemble.votes) if refit and trial is None and run.ensemble else 1
        backend = resolve_backend(preferred=run.setup.backend)
        size = plan(networks, backend=backend)
        executor = stack.enter_context(LocalExecutor(*size, scratch, backend=backend))
        encoder = WorkerEncoder(executor, scratch, stack, progress)
        dataset = _read_again(run.setup, data, scratch, encoder)
        saved = [name for name in formats if name in SAVERS]
        exporter = Exporter(
            run, executor, dataset.splits, callbacks, saved, targets=targets, progress=progress
        )
        if trial is None and exporter.ensemble and any(target.is_micro for target in targets):
            raise UsageError(
                "A microcontroller gets one network, and this run's model is an ensemble. "
                f"For its best one, add `--trial {run.best.id}`."
            )
        everything, preprocessor = dataset.refit() if refit else (None, None)
        executor.share([*dataset.splits, *filter(None, [everything])])
        # An ensemble takes the best trial's place, unless more trials are asked for.
        wanted: list[Result | None] = [*chosen]
        if trial is None and exporter.ensemble:
            wanted = [None, *chosen] if top > 1 else [None]
        return dict(exporter.export(result, preprocessor) for result in wanted)


def _targets(formats: Sequence[str], precision: Any, deploy: Deploy | None) -> list[Deploy]:
    """A run's own `deploy` holds unless a format or a precision takes its place."""
    if precision not in (None, *get_args(FilePrecision)):
        raise UsageError(f"The precision is one of {', '.join(get_args(FilePrecision))}.")
    runtimes = [runtime for runtime, name in FORMAT_OF.items() if name in formats]
    if not runtimes and (precision or deploy):
        runtimes = [deploy.runtime if deploy else "litert"]
    targets = {}
    for runtime in runtimes:
        require_installed(runtime)
        is_its_own = deploy and deploy.runtime == runtime and not precision
        target = deploy if deploy and is_its_own else Deploy.of(runtime, precision)
        if not target.is_possible:
            raise UsageError(f"{NO_HALVES}: use int8 or float32.")
        targets[target.file] = target  # The microcontroller's file runs in LiteRT too.
    return list(targets.values())


def _check(result: Result, refit: bool, callbacks: Callbacks, targets: list[Deploy]) -> None:
    if not result.metrics:
        raise UsageError(f"Trial {result.id} has no model: {result.reason}")
    for target in targets:
        try:
            footprint(result.run.jobs.served_graph(result.candidate, result.preprocessor), target)
        except Unsupported as lack:
            raise UsageError(
                f"Trial {result.id} cannot be converted: {lack}. A search with "
                f"`deploy runtime={target.runtime} precision={target.precision}` avoids that."
            ) from None
    searched_with = result.run.setup.callbacks
    if callbacks.names != searched_with and (refit or result.checkpoint() is None):
        raise UsageError(
            f"Trial {result.id} has to be trained again, with the callbacks of its search: "
            f"`run.export(callbacks=[{', '.join(f'{name}(...)' for name in searched_with)}])`."
        )


def _read_again(setup: Setup, data: object, scratch: Path, encoder: Encoder) -> Dataset:
    try:
        return replay(setup, data, scratch, encoder)
    except DataError as error:
        hint = "If the run's data has moved, name it with --data."
        if setup.data.source is None:
            hint = "Pass the same `data`, `validation_data` and `groups` as to the search."
        raise DataError(f"{error}\n{hint}") from None


def replay(setup: Setup, data: object, scratch: Path, encoder: Encoder | None = None) -> Dataset:
    """The run's data, read and split as it was when the run began."""
    return load_dataset(
        setup.data,
        data,
        folds=setup.search.folds,
        seed=setup.search.seed,
        scratch=scratch,
        stored=setup.preprocessors,
        fingerprint=setup.fingerprint,
        encoder=encoder,
    )
