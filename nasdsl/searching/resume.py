"""Which folder a search goes in, and what carries over when its spec or data has changed."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import ndiff
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from nasdsl.check.overrides import with_defaults
from nasdsl.errors import UsageError
from nasdsl.ir.data import PATH_OPTIONS
from nasdsl.ir.spec import Spec
from nasdsl.results.cross_fits import CrossFitStore
from nasdsl.results.stored_run import StoredRun, spec_of
from nasdsl.searching import stored_backbones
from nasdsl.searching.latency import Gauge
from nasdsl.searching.watcher import Watcher
from nasdsl.space import Space
from nasdsl.store.database import Store, TrialRow
from nasdsl.store.files import Checkpoints, folders_of, refuse_foreign
from nasdsl.store.records import Setup

SHOWN_LINES = 8
OWN_CODE = "your own code"
PARTS = {"model": "the model", "train": "the `train` line", "require": "a `require`"}
PARTS |= {"deploy": "the `deploy` line"}


def choose_folder(stem: Path, busy: set[Path], setup: Setup, spec: Spec, watcher: Watcher) -> Path:
    """Whichever of `runs/NAME`, `runs/NAME-2`, ... has this search, or else a new one."""
    taken, latest = set(busy), None
    for folder in (folder for folder in folders_of(stem) if folder not in busy):
        try:
            refuse_foreign(folder)
            if not Store(folder).exists():
                continue
            old = _binding_setup(Store(folder), setup)
            changed = differences(old, setup, spec)
        except UsageError as error:
            watcher.say(str(error))
        else:
            if not changed:
                return folder
            latest = (folder, old, setup, changed)
        taken.add(folder)
    if latest:
        watcher.say(f"{_explained(*latest)}\nThat run stays as it is, and this one starts afresh.")
    folders = (stem if n == 1 else stem.with_name(f"{stem.name}-{n}") for n in count(1))
    return next(folder for folder in folders if folder not in taken)


def list_migrated_setups(
    directories: Iterable[Path], donor: Path | None, spec: Spec
) -> Iterator[Setup]:
    """The runs of an earlier format that `spec` would resume or carry, if their data is the same.

    Today's readers may decode that data differently, or refuse it.
    """
    for directory in filter(None, [*directories, donor]):
        with suppress(UsageError):
            if not Store(directory).exists():
                continue
            old = Store(directory).fact(Setup, "setup").seen_from(directory)
            new = old.model_copy(update={"data": spec.data, "search": spec.search})
            if not old.original_format or _scoring_differences(old, new):
                continue
            if directory == donor or (
                spec_of(old).objectives == spec.objectives and not differences(old, new, spec)
            ):
                inherited = {key: getattr(old.data, key) for key in old.inherited}
                yield old.model_copy(update={"data": spec.data.model_copy(update=inherited)})


def refuse_other_search(folder: Path, setup: Setup, spec: Spec) -> None:
    store = Store(folder)
    old = _binding_setup(store, setup) if store.exists() else None
    if old and (changed := differences(old, setup, spec)):
        explained = _explained(folder, old, setup, changed)
        raise UsageError(f"{explained}\nNothing was changed. Name a new folder with --out.")


def _binding_setup(store: Store, new: Setup) -> Setup:
    """Until a trial has a score, callbacks can be mended."""
    old = store.fact(Setup, "setup")
    if (old.callbacks, old.callback_digest) == (new.callbacks, new.callback_digest):
        return old
    run = StoredRun(store.folder)
    if run.top(1) or (run.trials and not old.recipe):  # Callbacks would change the recipe.
        return old
    return old.model_copy(
        update={"callbacks": new.callbacks, "callback_digest": new.callback_digest}
    )


def differences(old: Setup, new: Setup, spec: Spec) -> list[str]:
    """What keeps two searches from being one. Budgets, strategy, comments and layout do not."""
    changed = _scoring_differences(old, new)
    if old.objectives != new.objectives and old.metric == new.metric:
        changed.append("the objectives")
    if OWN_CODE in changed:  # The old spec may not compile without its own.
        return changed
    before, after = spec_of(old).meaning, with_defaults(spec, old.recipe).meaning
    return changed + [text for part, text in PARTS.items() if before[part] != after[part]]


def open_to_carry(source: Path, setup: Setup) -> StoredRun:
    old = StoredRun(source)
    changed = _scoring_differences(old.setup, setup)
    if not set(setup.reported) <= set(old.setup.reported):
        changed.append("the objectives")
    if "latency" in setup.reported and setup.deploy != old.setup.deploy:
        changed.append("the runtime of `latency`")
    if changed:
        raise UsageError(
            f"No score of {source} holds here, since this differs: {', '.join(changed)}."
        )
    return old


def with_earlier_methods(setup: Setup, folder: Path, donor: StoredRun | None) -> Setup:
    """Scores compare only under one recipe, and latencies in one runtime: those of the first."""
    store = Store(folder)
    if store.exists() and store.trials():
        first = store.fact(Setup, "setup")
        recipe = first.recipe | setup.recipe
    else:
        first = donor.setup if donor else setup
        recipe = first.recipe
    timed_in = setup.timed_in if setup.deploy or first.deploy else first.timed_in
    return setup.model_copy(update={"recipe": recipe, "timed_in": timed_in})


def with_earlier_reading(setup: Setup, folder: Path, donor: StoredRun | None) -> Setup | None:
    """Scores compare only on one split and one preparation, so those of the first trials hold.

    None where they are what the data gives today.
    """
    store = Store(folder)
    own = [store.fact(Setup, "setup").seen_from(folder)] if store.exists() else []
    earlier = own + ([donor.setup] if donor else [])
    is_stale = any(stored_backbones.needs_stored_backbones(each, setup) for each in earlier)
    if not is_stale and all(_reading(each) == _reading(setup) for each in earlier):
        return None
    if donor and (
        _reading(donor.setup) != _reading(earlier[0])
        or stored_backbones.needs_stored_backbones(donor.setup, earlier[0])
    ):
        raise UsageError(
            f"No score of {donor.path} holds in {folder}, since their data is split or prepared "
            "in different ways. Carry it into a new folder with --out."
        )
    first = earlier[0]
    if stored_backbones.has_new_backbone(first, setup):
        raise UsageError("Those trials read the data in an earlier way, and for other models.")
    data = setup.data.model_copy(update={key: getattr(first.data, key) for key in first.inherited})
    preprocessors = [
        preprocessor.model_copy(update={"source": setup.preprocessors[0].source})
        for preprocessor in first.preprocessors
    ]
    kept = {"data": data, "inherited": first.inherited, "preprocessors": tuple(preprocessors)}
    return setup.model_copy(update=kept)


def _reading(setup: Setup) -> object:
    """Apart from where the data is, and how its file was saved."""
    spelling = {"__all__": {"options": {"day_first", "last_year", "unit"}}}
    file: Any = dict.fromkeys(["source", "layout", "keys", "targets", "time", "masks"], True)
    # Pretrained models learn nothing from the data, and a narrowed spec has fewer of them.
    pieces = {n for n, each in setup.preprocessors[0].separate.items() if each.kind == "pieces"}
    apart = file | {"columns": spelling, "separate": pieces, "signature": {"backbones"}}
    preprocessors = [preprocessor.model_dump(exclude=apart) for preprocessor in setup.preprocessors]
    return preprocessors, setup.data.copies


def carry(old: StoredRun, folder: Path, space: Space, gauge: Gauge | None) -> int:
    """Copy the complete trials that are candidates here, and not here yet. Returns how many."""
    store, checkpoints = Store(folder), Checkpoints(folder)
    # Worked out afresh, since another version may have stored them.
    here = store.trials()
    present = {space.restore(row.values).cut_to(row.steps).fingerprint for row in here}
    numbers = count(max((row.id for row in here), default=0) + 1)
    rows: list[TrialRow] = []
    trainings, epochs = [], []
    for row in old.store.trials():
        if row.status != "complete":
            continue
        fingerprint = old.space.restore(row.values).cut_to(row.steps).fingerprint
        candidate = space.vary(row.values, Random(0))
        candidate = candidate and candidate.cut_to(row.steps)
        if fingerprint in present or candidate is None or candidate.fingerprint != fingerprint:
            continue
        if gauge and gauge.refusal(candidate):
            continue
        number = next(numbers)
        rows.append(replace(row, id=number, values=candidate.values, at=0.0))
        epochs += [epoch._replace(trial=number, at=0.0) for epoch in old.store.epochs(row.id)]
        if cross_fit := CrossFitStore(old.path).read(row.id):
            CrossFitStore(folder).write(number, cross_fit)
        for training in old.store.trainings(row.id):
            content = Checkpoints(old.path).read(training.checkpoint)
            name = content and f"{number}-{training.training}-carried.npz"
            if name and content:
                checkpoints.write(name, content)
            trainings.append(training._replace(trial=number, checkpoint=name or None))
    store.write({}, rows, trainings, epochs)
    return len(rows)


def _scoring_differences(old: Setup, new: Setup) -> list[str]:
    """What would make the same candidate score differently."""
    changed = ["the data"] if old.fingerprint != new.fingerprint else []
    if not changed and old.source_digest != new.source_digest:
        changed.append("the data behind the pipeline, or it cannot be shown to be the same")
    if stored_backbones.has_changed_backbone(old, new):
        changed.append("the pretrained model, or what it is given")
    others = new.data.model_dump()
    for key, value in old.data.model_dump().items():
        other = others[key]
        # The fingerprint covers the content of files, wherever they are.
        is_path = key == "source" or (key in PATH_OPTIONS and {type(value), type(other)} == {str})
        is_inherited = key in old.inherited and key not in new.data.given([key])
        if value != other and not (is_path or is_inherited or key == "backbones"):
            changed.append("the model's inputs" if key == "reads" else f"`data {key}`")
    for key in ("seed", "repeats", "folds"):
        if (before := getattr(old.search, key)) != (after := getattr(new.search, key)):
            changed.append(f"`{key}` ({before} before, {after} now)")
    if (old.own and old.own.meaning) != (new.own and new.own.meaning):
        changed.append(OWN_CODE)
    if old.callbacks != new.callbacks:
        before, after = (" and ".join(setup.callbacks) or "none" for setup in (old, new))
        changed.append(f"the callbacks ({before} before, {after} now)")
    elif old.callback_digest not in (None, new.callback_digest):
        changed.append("the code or options of the callbacks")
    return changed + (["the objective"] if old.metric != new.metric else [])


def edited_lines(before: str, after: str) -> list[str]:
    lines = ndiff(before.splitlines(), after.splitlines())
    return [f"  {line}" for line in lines if line[0] in "+-" and line[1:].strip()]


def _explained(folder: Path, old: Setup, new: Setup, changed: list[str]) -> str:
    edits = edited_lines(*("\n".join(setup.sources.values()) for setup in (old, new)))
    if old.epochs != new.epochs:
        edits.insert(0, f"  --epochs was {old.epochs or 'not given'}")
    lines = [
        f"{folder} holds another search. What differs: {', '.join(changed)}.",
        *edits[:SHOWN_LINES],
    ]
    if not _scoring_differences(old, new):
        flag = f"--carry {shlex.quote(str(folder))}"
        lines.append(f"`{flag}` brings over its trials that are still valid.")
    return "\n".join(lines)
