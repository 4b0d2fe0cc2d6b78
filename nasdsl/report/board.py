"""TensorBoard's scalars and HParams logs, written without TensorFlow."""

import time
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import (
    HParamsPluginData,
    SessionEndInfo,
    SessionStartInfo,
)
from tensorboard.summary.writer.record_writer import RecordWriter

from nasdsl.report.anatomy import mean_curve
from nasdsl.report.axes import Axis, axes_of
from nasdsl.results.result import Result
from nasdsl.results.scores import Metrics, better
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.database import EpochRow, cannot_write

PREFIX, SUFFIX = "events.out.tfevents", "nasdsl"
NO_EFFECT = "(no effect)"
STATUS = "trial status"
"""With a space, which no decision's name has."""
SESSION_STATUS = {"failed": api_pb2.STATUS_FAILURE, "running": api_pb2.STATUS_RUNNING}


def write_logs(run: StoredRun, folder: Path) -> None:
    """A folder for each trial. Only those that have changed are written again."""
    axes, began = axes_of(run.trials), time.time() - run.progress.elapsed
    experiment = HParamsPluginData(experiment=_experiment(run, axes))
    schema = _hparams_event(metadata.EXPERIMENT_TAG, experiment, began)
    _replace(folder, experiment.SerializeToString(deterministic=True), [schema])
    # The plots leave out a trial that lacks a score, so a failed one gets the worst trial's.
    worst = next((each.metrics for each in reversed(run.trials) if each.metrics), {})
    for result in run.trials:
        hparams = {axis.name: _hparam(axis, result) for axis in axes} | {STATUS: result.status}
        scores = result.metrics or worst
        state = repr((hparams, scores, result.trainings, result.epochs, result.seconds)).encode()
        _replace(folder / _name(result), state, _trial_events(result, hparams, scores, began))


def _name(result: Result) -> str:
    """HParams sorts its table by this, as text."""
    return f"trial-{result.id:04}"


def _replace(folder: Path, state: bytes, events: Iterable[Event]) -> None:
    """A running TensorBoard only notices a file with a later name."""
    ending = f"{blake2b(state, digest_size=8).hexdigest()}.{SUFFIX}"
    old = list(folder.glob(f"{PREFIX}.*.{SUFFIX}"))
    if len(old) == 1 and old[0].name.endswith(ending):
        return
    content = BytesIO()
    writer = RecordWriter(content)
    for event in (Event(file_version="brain.Event:2"), *events):
        writer.write(event.SerializeToString())
    # The logs can be made again, so they do not wait for the disk as `write_whole` does.
    partial = folder / f".{SUFFIX}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content.getvalue())
        partial.replace(folder / f"{PREFIX}.{time.time_ns()}.{ending}")
        for path in old:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error


def _hparam(axis: Axis, result: Result) -> float | str:
    """The plots leave out a trial that lacks a value, so one with no effect gets a stand-in."""
    if axis.name not in result.values:
        return _below(axis) if axis.is_numeric else NO_EFFECT
    return axis.cell(result.values[axis.name])


def _below(axis: Axis) -> float:
    lowest = float(axis.levels[0])
    return 0 if lowest > 0 else lowest - 1


def _experiment(run: StoredRun, axes: list[Axis]) -> api_pb2.Experiment:
    experiment = api_pb2.Experiment(name=run.name)
    for axis in axes:
        # HParams starts with only five of them ticked, and prefers those that differ.
        differs = axis.is_conditional or len(axis.levels) > 1
        info = experiment.hparam_infos.add(name=axis.name, differs=differs)
        info.type = api_pb2.DATA_TYPE_FLOAT64 if axis.is_numeric else api_pb2.DATA_TYPE_STRING
        if not axis.is_numeric:
            info.domain_discrete.extend([*axis.levels, *[NO_EFFECT] * axis.is_conditional])
        elif axis.is_conditional:
            info.description = f"{_below(axis):g} where it has no effect"
    status = experiment.hparam_infos.add(name=STATUS, type=api_pb2.DATA_TYPE_STRING)
    status.domain_discrete.extend(sorted({result.status for result in run.trials}))
    sizes = run.trials[0].sizes if run.trials else ()
    names = [goal.metric for goal in run.objectives]
    names += [*run.setup.reported, *sizes, "epochs", "seconds"]
    for name in dict.fromkeys(names):
        experiment.metric_infos.add(name=api_pb2.MetricName(tag=f"trial/{name}"), display_name=name)
    return experiment


def _trial_events(
    result: Result, hparams: dict[str, Any], scores: Metrics, began: float
) -> Iterator[Event]:
    history, ended = result.history(), began + result.at
    times = _epoch_times(history, began)
    start = SessionStartInfo(group_name=_name(result), start_time_secs=ended - result.seconds)
    for name, value in hparams.items():
        setattr(
            start.hparams[name], "string_value" if isinstance(value, str) else "number_value", value
        )
    data = HParamsPluginData(session_start_info=start)
    yield _hparams_event(metadata.SESSION_START_INFO_TAG, data, ended - result.seconds)
    # HParams shows a tag's last value, and a trial scores its best epoch: hence separate tags.
    best: Metrics = {}
    for epoch, (metrics, at) in enumerate(zip(mean_curve(history), times, strict=True), 1):
        yield _scalars("epoch", metrics, epoch, at)
        best = better(best or metrics, metrics, result.run.setup.metric)
        if epoch < result.epochs:
            yield _scalars("trial", best, epoch, at)
    figures = scores | result.sizes | {"epochs": result.epochs, "seconds": result.seconds}
    yield _scalars("trial", figures, result.epochs, ended)
    status = SESSION_STATUS.get(result.status, api_pb2.STATUS_SUCCESS)
    data = HParamsPluginData(session_end_info=SessionEndInfo(status=status, end_time_secs=ended))
    yield _hparams_event(metadata.SESSION_END_INFO_TAG, data, ended)


def _epoch_times(history: list[EpochRow], began: float) -> list[float]:
    times = {row.epoch: began + row.at for row in history}
    return list(accumulate((times[epoch] for epoch in sorted(times)), max))


def _scalars(group: str, scalars: dict[str, float], step: int, at: float) -> Event:
    event = Event(wall_time=at, step=step)
    for name, value in scalars.items():
        event.summary.value.add(tag=f"{group}/{name}", simple_value=float(value))
    return event


def _hparams_event(tag: str, data: HParamsPluginData, at: float) -> Event:
    described = metadata.create_summary_metadata(data)
    value = Summary.Value(tag=tag, metadata=described, tensor=metadata.NULL_TENSOR)
    return Event(wall_time=at, summary=Summary(value=[value]))
