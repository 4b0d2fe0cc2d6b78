"""Checkpoints -> model files, and the scores of the model in them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any, final

import keras
import numpy as np

from nasdsl.data.evaluation import Evaluation
from nasdsl.data.portable.inputs import as_fed, by_name
from nasdsl.data.preprocessor import around
from nasdsl.data.split import Array, Rows, Split
from nasdsl.devices.footprint import footprint
from nasdsl.emit.builder import with_frozen_models
from nasdsl.emit.keras_defaults import keras_defaults
from nasdsl.emit.standalone import averaged
from nasdsl.errors import SearchError
from nasdsl.ir.data import MAIN
from nasdsl.ir.deploy import FORMAT_OF, Conversion, Deploy
from nasdsl.ir.graph import Graph
from nasdsl.ir.metrics import on_test_data
from nasdsl.ir.shrinkage import Shrinkage
from nasdsl.own.plugin import install
from nasdsl.training import formats
from nasdsl.training.backends import get_backend_module
from nasdsl.training.checkpoint import Checkpoint
from nasdsl.training.formats.calibration import ClipRanges, clip_inputs
from nasdsl.training.formats.fidelity import FidelityCheck
from nasdsl.training.formats.quantization import (
    limit_scored_rows,
    quantize_model,
    sample_training_rows,
)
from nasdsl.training.formats.runtimes import (
    ConvertedModel,
    Micro,
    create_cached_predictor,
    measure_seconds,
    runner,
)
from nasdsl.training.job import ConversionJob, Converted, Exported, ExportJob, Network, TimingJob
from nasdsl.training.precision import allow_tf32
from nasdsl.training.predictor import Predict, get_prediction_batch_size, predict_in_batches

CHECKED_EXAMPLES, CHECKED_BY_FROZEN_MODELS = 16, 2
TIMING_CALIBRATION_ROW_COUNT = 2


Build = Callable[[Graph, list[Array] | None], keras.Model]


def _trained(graph: Graph, weights: list[Array] | None) -> keras.Model:
    model = get_backend_module().build_inference_model(graph)
    if weights is not None:
        model.set_weights(weights)
    return model


@dataclass
class Served:
    """Networks as one model, from the user's inputs to answers in the user's units."""

    networks: Sequence[Network]
    splits: Sequence[Split]
    heartbeat: Callable[[], None] = lambda: None
    shrinkage: Shrinkage | None = None

    @property
    def split(self) -> Split:
        return self.splits[self.networks[0].split]

    @cached_property
    def graphs(self) -> list[Graph]:
        splits = [self.splits[network.split] for network in self.networks]
        graphs = [
            around(network.graph, split.scaling, split.target_scales, network.training)
            for network, split in zip(self.networks, splits, strict=True)
        ]
        last = [self.shrinkage.layer] if self.shrinkage else []
        return [graph.between({}, last) for graph in graphs]

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for graph in self.graphs for name in graph.inputs))

    @cached_property
    def _side_by_side(self) -> list[Split]:
        """Those whose preparations make the main input."""
        by_start = {network.start: self.splits[network.split] for network in self.networks}
        return [by_start[start] for start in sorted(by_start)]

    def features(self, rows: Rows, names: Sequence[str] = ()) -> Any:
        """As the head takes them, after any frozen models."""
        x = by_name(self.split.inputs(rows, names or self._names))
        if MAIN in x and self._side_by_side[1:]:
            x[MAIN] = np.concatenate([each.inputs(rows) for each in self._side_by_side], axis=-1)
        return as_fed(x)

    def examples(self, model: keras.Model, rows: Rows) -> Any:
        """As the whole model takes them."""
        self.heartbeat()
        x = self.features(rows, self.split.signature.feeds(self._names))
        return keras.tree.map_structure(lambda x, like: x.astype(like.dtype), x, model.input)

    def head(self, build: Build = _trained) -> keras.Model:
        models = []
        for graph, network in zip(self.graphs, self.networks, strict=True):
            stored = network.checkpoint and Checkpoint.from_bytes(network.checkpoint)
            models.append(build(graph, stored.best_weights if stored else None))
            self.heartbeat()
        votes, starts = zip(*((each.votes, each.start) for each in self.networks), strict=True)
        return averaged(models, votes, starts) if models[1:] else models[0]

    def whole(self, head: keras.Model) -> keras.Model:
        return with_frozen_models(head, self.split.signature)

    def for_inference(self) -> keras.Model:
        from nasdsl.training.formats.convertible import for_inference

        return self.whole(self.head(lambda graph, weights: _trained(for_inference(graph), weights)))

    def convert_model(self, deploy: Deploy, rows: Rows, clip_ranges: ClipRanges) -> ConvertedModel:
        """int8 is calibrated on the inputs of `rows`, clipped to `clip_ranges`."""
        from nasdsl.training.formats.convertible import build

        model = self.whole(self.head(partial(build, precision=deploy.precision)))

        def iterate_examples() -> Iterator[Any]:
            return (clip_inputs(self.examples(model, row), clip_ranges) for row in rows[:, None])

        file = formats.converter(deploy)(model, iterate_examples, deploy.precision)
        needs = None if self.graphs[1:] else footprint(self.graphs[0], deploy)
        is_known = needs and not self.split.signature.backbones
        ram = needs.ram if needs and is_known else None
        return ConvertedModel(file, ram, runner(deploy.runtime, file, ram or 0))


@final
class Reference:
    """A job's model in Keras, which its files must agree with."""

    def __init__(self, job: ExportJob, served: Served, *, scores_validation: bool) -> None:
        install(job.own)
        self._scores_validation = scores_validation
        allow_tf32(False)  # The other runtimes compute in full, and must agree.
        keras.backend.clear_session(free_memory=False)  # Numbers the layers' names from the start.
        self._job, self._split, self.head = job, served.split, served.head()
        self._served, self.model = served, served.whole(self.head)
        count = CHECKED_EXAMPLES if self.model is self.head else CHECKED_BY_FROZEN_MODELS
        self.examples = served.examples(self.model, served.split.train[:count])

    def check(self, answers: Any) -> None:
        formats.check_answers(answers, self.model, self.examples)

    def _create_evaluation(self) -> Evaluation:
        job = self._job
        return Evaluation.of(self._split, job.networks[0].training, job.objective, job.metrics)

    def create_fidelity_check(self, rows: Rows) -> FidelityCheck:
        served, batch_size = self._served, self._job.networks[0].training.batch
        predictions = predict_in_batches(
            partial(get_backend_module().predict_once, self.head),
            served.features,
            rows,
            get_prediction_batch_size(served.graphs[0], batch_size, is_accelerator=False),
            served.heartbeat,
        )
        return FidelityCheck(self._create_evaluation(), rows, self._job.thresholds, predictions)

    def require_no_collapse(self, predict: Callable[[Rows], Array], deploy: Deploy) -> None:
        """A refit or an ensemble of folds has no held-out rows, so training rows are used."""
        rows = self._split.validation
        if not (self._scores_validation and len(rows)):
            rows = limit_scored_rows(self._split, sample_training_rows(self._split))
        if reason := self.create_fidelity_check(rows).describe_collapse(predict(rows)):
            raise SearchError(
                f"The model collapses as {deploy}: {reason}. "
                "Use precision float32, or scale the inputs and remove their outliers."
            )

    def score_model(
        self, predict: Callable[[Rows], Array]
    ) -> tuple[dict[str, float], dict[str, Array]]:
        """The scores and the predictions, as `Exported` has them."""
        job, split, scores, predictions = self._job, self._split, dict[str, float](), {}
        evaluation = self._create_evaluation().of_model(self.head)
        parts = {
            "val": (split.validation, self._scores_validation),
            "test": (split.test, job.score_test),
        }
        for part, (rows, is_scored) in parts.items():
            if is_scored and len(rows):
                outputs = predict(rows)
                predictions[part] = np.array(split.sample_pixels(outputs))
                for name, value in evaluation.scores(rows, outputs, job.thresholds).items():
                    scores[on_test_data(name) if part == "test" else name] = value
        return scores, predictions


@keras_defaults()
def convert(
    job: ConversionJob, splits: Sequence[Split], heartbeat: Callable[[], None] = lambda: None
) -> Converted:
    """An ensemble's networks have trained on each other's validation rows if it has several folds.

    Its validation scores are then the mean of those of each fold's networks, converted alone.
    """
    networks, deploy = job.export.networks, job.deploy
    folds = sorted({network.split for network in networks})
    fold_scores = []
    for fold in folds if job.scores_the_file and folds[1:] else ():
        members = tuple(replace(network, start=0) for network in networks if network.split == fold)
        fold_job = replace(job, export=replace(job.export, networks=members, score_test=False))
        fold_scores.append(convert(fold_job, splits, heartbeat).conversion.scores)
    scores = {name: fmean(x[name] for x in fold_scores) for name in next(iter(fold_scores), ())}
    served = Served(networks, splits, heartbeat, job.export.shrinkage)
    reference = Reference(job.export, served, scores_validation=len(folds) == 1)
    get_examples = partial(served.examples, reference.model)
    with formats.carrying(FORMAT_OF[deploy.runtime]):
        if deploy.precision == "int8":
            converted = quantize_model(
                served.split,
                get_examples,
                partial(served.convert_model, deploy),
                reference.create_fidelity_check,
            )
        else:
            converted = served.convert_model(deploy, served.split.train[:1], {})
        running = converted.runner
        predict = create_cached_predictor(running, get_examples)
        if deploy.precision == "float32":
            reference.check(running(reference.examples))
        else:
            reference.require_no_collapse(predict, deploy)
        conversion = Conversion(
            deploy=deploy,
            flash=len(converted.file),
            ram=converted.ram,
            latency=running.measure_latency(get_examples(served.split.train[:1])),
            scores=scores | reference.score_model(predict)[0] if job.scores_the_file else {},
            ports=running.ports if isinstance(running, Micro) else {},
            operations=running.operations if isinstance(running, Micro) else (),
            is_verified=True,
        )
    return Converted(converted.file, conversion)


@keras_defaults()
def export(
    job: ExportJob, splits: Sequence[Split], heartbeat: Callable[[], None] = lambda: None
) -> Exported:
    served, training = (
        Served(job.networks, splits, heartbeat, job.shrinkage),
        job.networks[0].training,
    )
    backend = get_backend_module()
    with backend.disable_optimizations(), tempfile.TemporaryDirectory() as temporary:
        # The exporter has an ensemble's validation scores from stored predictions.
        reference = Reference(job, served, scores_validation=len(job.networks) == 1)
        folder = Path(temporary)
        for name in job.formats:
            with formats.carrying(name):
                source = reference.model if name == "keras" else served.for_inference()
                reference.check(formats.SAVERS[name](source, folder, reference.examples))
            heartbeat()
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        }
    allow_tf32(training.precision != "float32")

    batch_size = get_prediction_batch_size(
        served.graphs[0], training.batch, backend.has_accelerator()
    )

    @cache
    def get_predict_function() -> Predict:
        sample = served.features(served.split.train[:1])
        return backend.create_predict_function(reference.head, sample)

    def predict_rows(rows: Rows) -> Array:
        predict = get_predict_function()
        return predict_in_batches(predict, served.features, rows, batch_size, heartbeat)

    return Exported(files, *reference.score_model(predict_rows))


@keras_defaults()
def latency(job: TimingJob, splits: Sequence[Split]) -> float:
    install(job.own)
    served = Served([job.network], splits)
    model = served.whole(served.head())
    example = served.examples(model, served.split.train[:1])
    if job.deploy is None:
        predict = get_backend_module().create_predict_function(model, example)
        return measure_seconds(partial(predict, example))
    with formats.carrying(FORMAT_OF[job.deploy.runtime]):
        rows = served.split.train[:TIMING_CALIBRATION_ROW_COUNT]
        return served.convert_model(job.deploy, rows, {}).runner.measure_latency(example)
