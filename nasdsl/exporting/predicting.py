"""Predictions from a run's exported model."""

import logging
import shlex
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from nasdsl.data import prediction
from nasdsl.data.assembly import data_of
from nasdsl.data.portable.inputs import outputs_of
from nasdsl.data.preprocessor import side_by_side
from nasdsl.emit.keras_defaults import import_keras, keras_defaults
from nasdsl.errors import UsageError
from nasdsl.progress import OnProgress
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Export, Member


def predict(
    run: StoredRun, data: object, trial: int | None, refit: bool, progress: OnProgress
) -> pd.DataFrame:
    export, file = _exported(run, trial, refit)
    preprocessor = export.preprocessor.with_pieces(lambda _: {"export": str(file.parent)})
    is_pretrained, batch = bool(preprocessor.signature.backbones), data_of(preprocessor).batch

    # Loaded late, so that a mistake in the data is reported before Keras's slow start.
    model = cache(partial(_load, run, export, file))

    def outputs(x: Any) -> Any:
        import_keras(run.setup.backend)
        with keras_defaults():
            return outputs_of(model(), x) if is_pretrained else model().predict(x, batch, verbose=0)

    # Each call loads a model of its own, which TensorFlow mistakes for wasteful retracing.
    log = logging.getLogger("tensorflow")
    log.addFilter(_is_not_retracing)
    try:
        return prediction.predict(preprocessor, data, outputs, progress)
    finally:
        log.removeFilter(_is_not_retracing)


def exported_model(run: StoredRun, trial: int | None, refit: bool) -> Any:
    import_keras(run.setup.backend)
    with keras_defaults():
        return _load(run, *_exported(run, trial, refit))


def _load(run: StoredRun, export: Export, file: Path) -> Any:
    import keras

    from nasdsl.emit.builder import build_model, with_frozen_models
    from nasdsl.emit.standalone import averaged

    try:
        return keras.saving.load_model(file, compile=False)
    except TypeError:
        pass  # A later Keras saves arguments that this one rejects, but the weights still fit.
    members = export.members or [Member(trial=export.trial, training=None, votes=1)]
    preprocessors = [
        export.preprocessor
        if each.training is None
        else run.setup.preprocessors[run.setup.search.fold(each.training)]
        for each in members
    ]
    models = [
        build_model(run.jobs.served_graph(run.trial(member.trial).candidate, preprocessor))
        for member, preprocessor in zip(members, preprocessors, strict=True)
    ]
    votes, (_, starts) = [member.votes for member in members], side_by_side(preprocessors)
    model = averaged(models, votes, starts) if export.members else models[0]
    model = with_frozen_models(model, export.preprocessor.signature)
    model.load_weights(file)
    return model


def _exported(run: StoredRun, trial: int | None, refit: bool) -> tuple[Export, Path]:
    run.require_its_code()
    for folder, export in run.exports.items():
        file = run.path / folder / "model.keras"
        is_its_own = export.trial == trial and not export.members
        is_wanted = folder in ("best", "refit") if trial is None else is_its_own
        if is_wanted and export.trial and (export.training is None) == refit and file.exists():
            return export, file
    flags = ("" if trial is None else f" --trial {run.trial(trial).id}") + " --refit" * refit
    command = f"nasdsl export {shlex.quote(str(run.path))}{flags}"
    raise UsageError(f"That model is not exported yet. Run `{command}`.")


def _is_not_retracing(record: logging.LogRecord) -> bool:
    return "tf.function retracing" not in record.getMessage()
