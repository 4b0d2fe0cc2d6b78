"""A commented first spec that suits the data's kind and size."""

import math
import os
import re
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from nasdsl.data.sources import existing
from nasdsl.errors import DataError
from nasdsl.executors.hardware import list_gpus, resolve_backend
from nasdsl.ir.data import BUILT_IN, PATH_OPTIONS, DataSettings
from nasdsl.scaffold.models import around, layers_for
from nasdsl.scaffold.survey import FEW_IMAGES, LARGE, MEDIUM, SMALL, Survey, survey
from nasdsl.space.fixed import data_statement
from nasdsl.vocabulary.settings import DATA

TESTED_WITH_FOLDS = 25_000

ENSEMBLE = (
    "# The best networks are averaged into one model. For a single network, remove `ensemble`."
)


def starter_spec(
    data: str, target: str | None, spec_folder: Path, given: DataSettings | None = None
) -> str:
    """`target` names a table's column, or several with commas between them.

    `given` holds the options that the user has chosen.
    """
    source = existing(data)
    with tempfile.TemporaryDirectory(prefix="nasdsl-") as scratch:
        settings = (given or DataSettings()).model_copy(update={"source": source})
        try:
            found = survey(settings, target, Path(scratch))
        except DataError as error:
            option = re.search(r"`(\w+=[^`]+)`", str(error))
            hint = (
                f"\nTo give `init` such an option: --set {shlex.quote(option[1])}" if option else ""
            )
            raise DataError(f"{error}{hint}") from None
    found = replace(found, has_accelerator=bool(list_gpus(resolve_backend())))
    statements = [
        _data(found, spec_folder),
        f"model {{\n{layers_for(found)}\n}}",
        _train(found),
        _search(found),
        _objective(found),
    ]
    heading = (
        "# A starting point: each range or `|` is a choice for the search to make.\n"
        "# `nasdsl check` explains this file, and `nasdsl search` runs it."
    )
    return "\n\n".join([heading, *statements]) + "\n"


def _data(found: Survey, spec_folder: Path) -> str:
    settings, remarks = found.settings, list(found.remarks)
    options = {key: value for key, value in settings if key in DATA.by_name}
    for key in PATH_OPTIONS:
        if isinstance(path := options[key], str) and path not in BUILT_IN:
            options[key] = _path(path, spec_folder)
    # A few hundred test rows would say less than the folds do, and be missed in training.
    is_folded = (found.has_columns or found.is_pretrained) and _folds(found)
    is_enough = found.count >= (TESTED_WITH_FOLDS if is_folded else SMALL) and found.rarest >= 3
    if not found.has_test and settings.test is None and is_enough:
        options["test"] = 0.05 if is_folded else 0.1
        remarks.append("The test rows take no part in the search; they score the winner once.")
    elif not found.has_test and settings.test is None:
        remarks.append(
            "There are no test rows, so the score on new data is estimated by cross-fitting."
        )
    return "\n".join([*(f"# {remark}" for remark in remarks), data_statement(options)])


def _path(source: str, spec_folder: Path) -> str:
    """Relative where the data is near, so that the two can move together."""
    path, folder = Path(source).resolve(), spec_folder.resolve()
    is_near = path.is_relative_to(folder.parent) and folder.parent != Path(folder.anchor)
    is_near = is_near or path.is_relative_to(folder)
    written = Path(os.path.relpath(path, folder) if is_near else source).as_posix()
    return f"./{written}" if written in BUILT_IN else written


def _train(found: Survey) -> str:
    if found.is_pretrained:
        batch, epochs = (64, 20) if found.count < SMALL else (128, 12 if found.count < LARGE else 5)
        return f"train lr=1.5e-3:6e-3:log weight_decay=0.05:1:log batch={batch} epochs={epochs}"
    if found.is_image:
        return _train_images(found)
    return _train_table(found) if found.has_columns else _train_others(found)


def _train_table(found: Survey) -> str:
    batch = min(1024, max(32, 2 ** round(math.log2(2 * found.count**0.5))))
    epochs = 60 if found.count < SMALL else 30 if found.count < LARGE else 10
    decay = around(min(0.2, 0.15 * (4_000 / found.count) ** 0.75), 6)
    length = f"batch={batch} epochs={epochs} patience=6 monitor=val_loss"
    return f"train lr=6e-3:2e-2:log weight_decay={decay} {length}"


def _train_images(found: Survey) -> str:
    smoothing = " label_smoothing=0.1" * found.signature.kind.has_one_class
    batch, epochs = (
        (32, 60) if found.count < SMALL else (64, 40) if found.count < FEW_IMAGES else (128, 30)
    )
    if found.has_accelerator:  # A larger batch takes a GPU little longer.
        batch, epochs = 2 * batch, 4 * epochs
    if found.signature.answer_axes:  # Each picture holds thousands of examples.
        smoothing, batch = "", 8
    return (
        "# `epochs` is the most: the best network gets as many as there is time for.\n"
        f"train lr=2e-3:6e-3:log weight_decay=0.3{smoothing} batch={batch} epochs={epochs}"
    )


def _train_others(found: Survey) -> str:
    if found.count < SMALL:
        # An epoch is only a few steps here, and a pooled sequence needs hundreds.
        is_sequence = len(found.signature.shape) == 2 and not found.settings.window
        length = "100 patience=15" if found.is_flat or is_sequence else "30 patience=8"
        options = f"batch=32 epochs={length}"
    elif found.count < MEDIUM:
        options = f"batch={128 if found.is_flat else 64} epochs=30 patience=5"
    else:
        options = f"batch={512 if found.is_flat else 128} epochs=15 patience=3"
    return f"train lr=5e-4:1e-2:log {options} monitor=val_loss"


def _search(found: Survey) -> str:
    if found.settings.window:
        return f"{ENSEMBLE}\nsearch ensemble=5 time=45s"
    if found.has_columns or found.is_pretrained:
        return _search_table(found)
    if not found.is_flat:
        values = found.count * max(found.size, math.prod(found.settings.size or ()))
        minutes = 2 if values < 1e6 else 10 if values < 1e8 else 30
        minutes = max(2, minutes // 3) if found.has_accelerator else minutes
        remark = "# More time finds more: run it again with a larger `--time`."
        return f"{remark}\nsearch time={minutes}min"
    if found.count >= SMALL:
        return f"search time={1 if found.count < MEDIUM else 10}min"
    if not (folds := _folds(found)):
        return "search time=20s"
    return (
        "# With so few rows, one validation set would pick a winner by luck; folds use every row.\n"
        f"search folds={folds} time=30s"
    )


def _search_table(found: Survey) -> str:
    if not (folds := _folds(found)):
        return f"{ENSEMBLE}\nsearch ensemble=5 time={'45s' if found.count < LARGE else '5min'}"
    seconds = 25 if found.count < SMALL / 2 else 45
    if found.is_pretrained:  # Heads differ little, and the frozen model has taken its time.
        seconds = 10 if found.count < SMALL else 20 if found.count < TESTED_WITH_FOLDS else 60
    statement = f"search folds={folds} ensemble={4 * folds} time={seconds}s"
    return f"{ENSEMBLE}\n# With folds, every row validates once, and trains the rest.\n{statement}"


def _folds(found: Survey) -> int | None:
    """They leave a group for any test set. A third or later class may be too small for them."""
    settings, has_test = (
        found.settings,
        bool(found.settings.test) or found.count >= TESTED_WITH_FOLDS,
    )
    second_largest = min(sorted(found.classes)[-2:], default=found.count)
    folds = min(5, found.count // 5, min(second_largest, found.groups or found.count) - has_test)
    is_split = settings.is_ordered or settings.validation is not None
    return None if folds < 3 or found.count >= LARGE or is_split else folds


def _objective(found: Survey) -> str:
    if found.signature.has_masks:
        return "# The overlap with the true mask, class by class.\nmaximize val_iou"
    if found.signature.heads:
        return "# The sum of a loss for each target.\nminimize val_loss"
    if found.signature.task == "regression":
        return "minimize val_rmse"
    if found.is_imbalanced:
        return "# Average precision, since accuracy would ignore a rare class.\nmaximize val_pr_auc"
    if found.signature.task == "multilabel":
        return "# Accuracy would reward always giving the commonest answer.\nmaximize val_f1"
    if found.count < SMALL or found.has_columns or found.is_pretrained:
        remark = "# Accuracy moves in coarse steps; the loss tells candidates apart."
        return f"{remark}\nminimize val_loss"
    return "maximize val_accuracy"
