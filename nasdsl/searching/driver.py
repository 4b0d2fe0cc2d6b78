"""One session of a search: from a spec and data to a run folder with its best model."""

import os
import platform
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import nasdsl
from nasdsl.check.overrides import with_defaults
from nasdsl.data.dataset import Dataset, load_dataset
from nasdsl.emit.keras_defaults import configure_environment
from nasdsl.errors import DataError
from nasdsl.executors.base import Executor
from nasdsl.executors.encoding import WorkerEncoder
from nasdsl.executors.hardware import (
    ENDLESS,
    count_devices,
    get_backend_version,
    plan,
    resolve_backend,
)
from nasdsl.executors.local import LocalExecutor
from nasdsl.exporting.ensembles import require_joinable
from nasdsl.exporting.exporter import Exporter
from nasdsl.exporting.reexport import replay
from nasdsl.ir.data import BUILT_IN
from nasdsl.ir.device import COMPILED_BACKENDS
from nasdsl.ir.expressions import Value
from nasdsl.ir.own import PLUGIN_FILE
from nasdsl.ir.spec import Spec
from nasdsl.ir.training import PLAIN_RECIPE
from nasdsl.own.plugin import gathered
from nasdsl.results.jobs import NO_CALLBACKS, Callbacks, JobMaker
from nasdsl.results.stored_run import StoredRun
from nasdsl.searching import failures, resume
from nasdsl.searching.finishing import finish
from nasdsl.searching.interrupts import Interrupts, catching_interrupts
from nasdsl.searching.latency import Gauge, where_to_time
from nasdsl.searching.placement import Placement
from nasdsl.searching.scheduler import Scheduler
from nasdsl.searching.trials import TrialLog
from nasdsl.searching.watcher import Watcher
from nasdsl.space import Candidate, Space
from nasdsl.space.extremes import with_extremes
from nasdsl.store.database import Store
from nasdsl.store.files import folders_of, refuse_foreign, stem_of, write_whole
from nasdsl.store.locks import FolderBusyError, locked, scratch_folder
from nasdsl.store.records import Progress, Setup
from nasdsl.strategies.planner import Planner
from nasdsl.strategies.registry import find_strategy
from nasdsl.syntax.printer import show_value
from nasdsl.training.formats import require_installed


@dataclass(frozen=True)
class Request:
    spec: Spec
    """With any overrides in place."""
    data: object = None
    epochs: int | None = None
    first: Mapping[str, Value] | None = None
    workers: int | None = None
    backend: str = "auto"
    out: Path | None = None
    stem: Path | None = None
    """Without `out`, the run goes to the first of STEM, STEM-2, ... that suits it."""
    passes_busy: bool = False
    """Whether a folder in which another search is at work is passed over, and not an error."""
    carry: Path | None = None
    cluster: str | None = None
    callbacks: Callbacks = NO_CALLBACKS
    executor: Executor | None = None
    """Workers that the caller has opened, and will close."""
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class SearchSession:
    run: StoredRun
    signal: int | None
    """Set if it was interrupted."""


def search(request: Request, watcher: Watcher) -> SearchSession:
    """A search that fails is stored as such, and returned like any other."""
    spec, settings = request.spec, request.spec.search
    if spec.deploy:
        require_installed(spec.deploy.runtime)
    backend = resolve_backend(request.backend)
    with catching_interrupts() as interrupts, ExitStack() as stack:
        configure_environment()  # Keras downloads its data sets in this process.
        scratch = stack.enter_context(scratch_folder())
        # Workers come first, so that they import TensorFlow while the data loads.
        executor = request.executor or stack.enter_context(
            _open_executor(request, backend, scratch)
        )
        encoder = WorkerEncoder(executor, scratch, stack, watcher.progress, backend)
        loading_started = time.monotonic()
        dataset, original_format = _load_data(request, scratch, encoder)
        require_joinable(settings, dataset.preprocessors)
        space = dataset.preprocessors[0].space(spec)
        find_strategy(settings.strategy).check(space)  # Before there is a run folder.
        first = [] if request.first is None else [space.resolve(request.first)]
        setup = _describe(request, backend, dataset, space, first)
        setup = setup.model_copy(update={"original_format": original_format})
        donor = None if request.carry is None else resume.open_to_carry(request.carry, setup)
        folder = _claim_folder(request, setup, watcher, stack)
        if kept := resume.with_earlier_reading(setup, folder, donor):
            dataset = replay(kept, request.data, scratch, encoder)
            setup = _describe(request, backend, dataset, space, first)
            setup = setup.model_copy(
                update={
                    "data": kept.data,
                    "inherited": kept.inherited,
                    "original_format": original_format,
                }
            )
        # The time budget starts when the data is ready.
        request = replace(request, started=request.started + time.monotonic() - loading_started)
        setup = resume.with_earlier_methods(setup, folder, donor)
        if kept or setup.recipe:
            space = dataset.preprocessors[0].space(with_defaults(spec, setup.recipe))
            first = [] if request.first is None else [space.resolve(request.first)]
            setup = setup.model_copy(update={"baseline": first[0].values if first else None})
        if names := request.callbacks.model_users:
            defaults = " ".join(f"{key}={show_value(value)}" for key, value in PLAIN_RECIPE.items())
            watcher.say(
                f"The callbacks ({', '.join(names)}) use the model or its learning rate, so "
                f"`train` defaults to `{defaults}`."
            )
        for note in setup.notes:
            (watcher.warn if note in dataset.left_out else watcher.say)(note)
        if required_bytes := _find_excess_memory(request, executor, space, setup):
            executor.close()  # Fewer workers divide each GPU's memory.
            executor = stack.enter_context(
                _open_executor(request, backend, scratch, required_bytes)
            )
        executor.share(dataset.splits)

        setup, earlier = _open_store(folder, setup, spec, watcher)
        gauge = Gauge(setup, space, executor) if spec.asks_for("latency") else None
        if donor is not None:
            carried = resume.carry(donor, folder, space, gauge)
            watcher.say(
                f"Carried over {carried} of the {len(donor.trials)} trials in {donor.path}, "
                "under new numbers."
            )
        scheduler = _prepare(
            replace(request, backend=backend),
            folder,
            setup,
            space,
            first,
            earlier,
            executor,
            gauge,
            watcher,
            interrupts,
        )
        interrupts.is_patient = True
        _run_to_the_end(scheduler, interrupts)
        had = len({trial.candidate.point for trial in scheduler.log.restored})
        if (
            (budget := settings.trial_budget)
            and had >= budget
            and (donor or earlier.state == "ended")
        ):
            watcher.say(f"No new trial was begun. For that, raise --trials above {had}.")

        if scheduler.busy or scheduler.failure or not executor.workers():
            # Its workers are stuck in their jobs, may be broken, or have all left.
            if executor is not request.executor:
                executor.close()
            executor = stack.enter_context(
                LocalExecutor(*plan(1, backend=backend), scratch, backend=backend)
            )
            executor.share(dataset.splits)
        run, safest = StoredRun(folder, is_live=False), scheduler.safest
        exporter = Exporter(
            run, executor, dataset.splits, request.callbacks, is_automatic=True, safest=safest
        )
        exporter = replace(exporter, targets=[spec.deploy] if spec.deploy else [])
        run = finish(exporter, None if interrupts.number else dataset, watcher)
        return SearchSession(run, interrupts.number)


def _load_data(
    request: Request, scratch: Path, encoder: WorkerEncoder
) -> tuple[Dataset, int | None]:
    """Also returns the original format of the run whose stored decisions read the data, if any."""
    spec = request.spec
    directories = [request.out] if request.out else folders_of(request.stem or stem_of(spec.file))
    for old in resume.list_migrated_setups(directories, request.carry, spec):
        with suppress(DataError):
            return replay(old, request.data, scratch, encoder), old.original_format
    folds, seed = spec.search.folds, spec.search.seed
    return load_dataset(
        spec.data, request.data, folds=folds, seed=seed, scratch=scratch, encoder=encoder
    ), None


def _claim_folder(request: Request, setup: Setup, watcher: Watcher, stack: ExitStack) -> Path:
    stem, busy = request.stem or stem_of(setup.file), set[Path]()
    while True:
        if (folder := request.out) is None:
            folder = resume.choose_folder(stem, busy, setup, request.spec, watcher)
        else:
            refuse_foreign(folder)
            resume.refuse_other_search(folder, setup, request.spec)
        try:
            stack.enter_context(locked(folder))
        except FolderBusyError:
            if not request.passes_busy:
                raise
            busy.add(folder)
        else:
            return folder


def _find_excess_memory(request: Request, executor: Executor, space: Space, setup: Setup) -> int:
    """The bytes that the largest candidate needs, if the default workers on a GPU have too few."""
    devices = list(executor.get_devices().values())
    is_default = not (request.workers or request.executor or request.cluster)
    if not is_default or count_devices(devices) == len(devices):
        return 0
    candidates = with_extremes(space.context, space.probes)
    largest = max(failures.estimate_candidate_bytes(c, setup.training_size) for c in candidates)
    return largest if largest > executor.memory() else 0


def _open_executor(
    request: Request, backend: str, scratch: Path, candidate_bytes: int = 0
) -> Executor:
    settings = request.spec.search
    is_fitted = settings.time and find_strategy(settings.strategy).fits_to_the_deadline
    may_shard = is_fitted and request.spec.data.convolves
    trials = (settings.trial_budget or ENDLESS) if request.spec.outline or may_shard else 1
    if request.cluster is not None:
        from nasdsl.executors.dask.executor import ClusterExecutor

        return ClusterExecutor(
            request.cluster, parallel_jobs=trials * settings.trainings, backend=request.backend
        )
    trials = ENDLESS if request.spec.data.backbones else trials  # They run on every core.
    workers, threads = plan(
        trials * settings.trainings,
        request.workers,
        backend=backend,
        candidate_bytes=candidate_bytes,
    )
    # Handing operations to other threads costs a dense network more than it gains.
    return LocalExecutor(workers, threads, scratch, request.spec.data.convolves, backend=backend)


def _describe(
    request: Request, backend: str, dataset: Dataset, space: Space, first: list[Candidate]
) -> Setup:
    spec, given = request.spec, request.data
    source = spec.data.source if given is None else None
    if isinstance(given, str | os.PathLike):
        source = str(given if given in BUILT_IN else Path(given).expanduser().absolute())
    return Setup(
        file=spec.file,
        sources=spec.sources,
        epochs=request.epochs,
        search=spec.search,
        objectives=space.objectives,
        data=spec.data.model_copy(update={"source": source}),
        recipe=PLAIN_RECIPE if request.callbacks.model_users else {},
        fingerprint=dataset.fingerprint,
        source_digest=dataset.source_digest,
        preprocessors=tuple(dataset.preprocessors),
        notes=tuple(dataset.notes),
        validation_size=sum(len(split.validation) for split in dataset.splits),
        training_size=max(len(split.train) for split in dataset.splits),
        test_size=len(dataset.splits[0].test),
        baseline=first[0].values if first else None,
        callbacks=request.callbacks.names,
        callback_digest=request.callbacks.digest,
        own=gathered(spec.own),
        deploy=spec.deploy,
        timed_in=where_to_time(space),
        versions={
            "nasdsl": nasdsl.__version__,
            "keras": version("keras"),
            backend: get_backend_version(backend),
            "backend": backend,
            "python": platform.python_version(),
        },
    )


def _open_store(folder: Path, setup: Setup, spec: Spec, watcher: Watcher) -> tuple[Setup, Progress]:
    """Returns the setup as stored, and how far the run had come before."""
    store = Store(folder)
    if not store.exists():
        store.create()
        store.write({"setup": setup, "progress": Progress()})
        if setup.own:
            write_whole(folder / PLUGIN_FILE, setup.own.plugin_file.encode())
        watcher.say(f"The run is in {folder}.")
        return setup, Progress()
    resume.refuse_other_search(folder, setup, spec)
    old, earlier = store.fact(Setup, "setup"), store.fact(Progress, "progress")
    watcher.say(f"Going on with the run in {folder}.")
    for name, before in old.versions.items():
        if (now := setup.versions.get(name, before)) != before:
            watcher.say(f"It began with {name} {before} and now has {now}, so scores may shift.")
    kept = {
        "baseline": setup.baseline or old.baseline,
        "versions": old.versions,
        "notes": old.notes,
        "original_format": old.original_format,
    }
    setup = setup.model_copy(update=kept)
    store.write({"setup": setup})
    return setup, earlier


def _prepare(
    request: Request,
    folder: Path,
    setup: Setup,
    space: Space,
    first: list[Candidate],
    earlier: Progress,
    executor: Executor,
    gauge: Gauge | None,
    watcher: Watcher,
    interrupts: Interrupts,
) -> Scheduler:
    log = TrialLog(folder, setup, space)
    if earlier.state == "failed":
        # Whatever made every trial fail may have been mended since.
        for trial in log.restored:
            if trial.status == "failed" and not failures.has_diverged(trial):
                log.reopen(trial)
    if gauge:
        gauge.recall(log.restored)
        if "latency" in space.spec.mentioned and not log.restored:
            gauge.require_a_chance()
    planner = Planner(
        space,
        setup.search,
        resumable=True,
        trials=log.restored,
        first=first,
        workload=replace(
            setup.workload,
            cores=executor.cores,
            can_stretch=request.backend in COMPILED_BACKENDS and not request.callbacks.names,
        ),
        admit=lambda candidate: (
            failures.too_large(candidate, executor.memory(), setup.training_size)
            or (gauge.refusal(candidate) if gauge else None)
        ),
    )
    for line in planner.describe():
        watcher.say(line)
    if not executor.workers():
        watcher.say("Waiting for the cluster's workers.")
    return Scheduler(
        planner,
        Placement(space, setup, planner.max_batch_size),
        log,
        JobMaker(setup, space.spec, request.callbacks),
        executor,
        watcher,
        clock=lambda: earlier.elapsed + time.monotonic() - request.started,
        is_interrupted=lambda: interrupts.number is not None,
        gauge=gauge,
    )


def _run_to_the_end(scheduler: Scheduler, interrupts: Interrupts) -> None:
    scheduler.run()
    trials = scheduler.planner.trials
    if scheduler.failure:
        scheduler.end("failed", scheduler.failure)
    elif interrupts.number is not None:
        scheduler.end("interrupted", "it was interrupted")
    elif all(trial.status == "failed" for trial in trials):
        scheduler.end("failed", failures.why_nothing_trained(trials, scheduler.planner))
    else:
        # A trial that the deadline cut short stays open, for a larger budget to finish.
        cut_short = scheduler.log.running
        scheduler.planner.finish()
        for trial in cut_short:
            trial.status, trial.reason = "running", ""
        scheduler.end(
            "ended",
            "the time budget is spent" if scheduler.time_left <= 0 else scheduler.planner.ending,
        )
