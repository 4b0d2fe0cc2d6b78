"""One trial of a run, as users see it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from statistics import stdev
from typing import TYPE_CHECKING, Any

from nasdsl.emit.keras_defaults import import_keras
from nasdsl.emit.recipe import evaluation_calls, optimizer_call
from nasdsl.errors import UsageError
from nasdsl.ir.training import SIZES, Objective
from nasdsl.results.scores import best_training, better, mean_metrics
from nasdsl.space import Candidate
from nasdsl.space.fixed import fixed_spec
from nasdsl.store.database import EpochRow, TrialRow
from nasdsl.store.files import Checkpoints
from nasdsl.strategies.trial import Status

if TYPE_CHECKING:
    import keras

    from nasdsl.data.preprocessor import Preprocessor
    from nasdsl.data.split import Array
    from nasdsl.emit.source import Source
    from nasdsl.results.stored_run import StoredRun

RECORD = (
    *("id", "status", "values", "score", "spread", "scores", "metrics"),
    *("params", "flops", "epochs", "steps", "seconds", "reason"),
)


@dataclass(frozen=True, eq=False)
class Result:
    id: int
    status: Status
    """`complete`, `stopped` or `failed`; during a search, also `running` or `paused`."""
    reason: str = field(repr=False)
    """Why it failed or was stopped."""
    values: dict[str, Any]
    params: int
    flops: int = field(repr=False)
    epochs: int = field(repr=False)
    seconds: float = field(repr=False)
    at: float = field(repr=False)
    """Seconds into the search when it last changed."""
    trainings: list[dict[str, float]] = field(repr=False)
    """For each repeat and fold, the metrics of its best epoch; empty until it has one."""
    run: StoredRun = field(repr=False)
    steps: int | None = field(repr=False)
    """The batches to which the search cut its training, if it did."""
    look: int = field(repr=False)
    """The rung of a short training that only served to rank its candidate; otherwise 0."""
    shards: int = field(repr=False)

    @classmethod
    def of(cls, row: TrialRow, run: StoredRun) -> Result:
        status, reason = row.status, row.reason
        if status in ("running", "paused") and not run.is_live:
            status, reason = "stopped", "the search ended first"
        sizes = (row.params, row.flops, row.epochs, row.seconds)
        order = (row.steps, row.look, row.shards)
        return cls(row.id, status, reason, row.values, *sizes, row.at, row.metrics, run, *order)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The mean over its repeats and folds. A failed trial has none."""
        return mean_metrics(self.scored_trainings)

    @property
    def scored_trainings(self) -> list[dict[str, float]]:
        return [] if self.status == "failed" else list(filter(None, self.trainings))

    @property
    def unscored_trainings(self) -> int:
        return self.run.setup.search.trainings - len(self.scored_trainings)

    @property
    def sizes(self) -> dict[str, int]:
        """With `deploy`, also its `flash` and `ram` as they were known before it was trained."""
        footprint = self.run.setup.deploy and self.candidate.footprint
        return {"params": self.params, "flops": self.flops} | (
            footprint._asdict() if footprint else {}
        )

    def value(self, objective: Objective) -> float | None:
        if objective.metric in SIZES and self.metrics:
            return self.sizes[objective.metric]
        return self.metrics.get(objective.metric)

    @property
    def score(self) -> float | None:
        """The first objective."""
        return self.value(self.run.objectives[0])

    @property
    def scores(self) -> list[float]:
        """The first objective for each repeat and fold, where that is a measured one."""
        metric = self.run.objectives[0].metric
        return [each[metric] for each in self.trainings if metric in each and self.metrics]

    @property
    def spread(self) -> float | None:
        """The standard deviation of `scores`."""
        return stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def best_training(self) -> int:
        """The repeat or fold whose model stands for the trial."""
        return best_training(self.trainings, self.run.setup.metric)

    @property
    def title(self) -> str:
        return f"Trial {self.id} of {self.run.name}"

    @cached_property
    def candidate(self) -> Candidate:
        return self.run.space.restore(self.values).cut_to(self.steps)

    def history(self) -> list[EpochRow]:
        """Every epoch of every training."""
        return self.run.store.epochs(self.id)

    def best_epochs(self, history: list[EpochRow] | None = None) -> dict[int, int]:
        """For each training, the epoch whose weights it keeps."""
        best: dict[int, EpochRow] = {}
        for row in self.history() if history is None else history:
            earlier = best.setdefault(row.training, row)
            if better(earlier.metrics, row.metrics, self.run.setup.metric) is not earlier.metrics:
                best[row.training] = row
        return {training: row.epoch for training, row in best.items()}

    def checkpoint(self, training: int | None = None) -> bytes | None:
        """By default of its best training. None if that was not kept."""
        names = {row.training: row.checkpoint for row in self.run.store.trainings(self.id)}
        number = self.best_training if training is None else training
        return Checkpoints(self.run.path).read(names.get(number))

    def validation_predictions(self, training: int | None = None) -> list[Array]:
        """The kept model's, for each output. Empty if it was not kept, or is of run format 1."""
        from nasdsl.training.checkpoint import Checkpoint

        checkpoint = self.checkpoint(training)
        return Checkpoint.from_bytes(checkpoint, ["predictions"]).predictions if checkpoint else []

    @cached_property
    def thresholds(self) -> tuple[float, ...]:
        """By which the kept model's labels are given."""
        from nasdsl.training.checkpoint import thresholds_in

        has_any = self.candidate.training.has_thresholds(self.run.setup.metric)
        return thresholds_in(self.checkpoint()) if has_any else ()

    @property
    def preprocessor(self) -> Preprocessor:
        """That of its best training's fold."""
        return self.run.setup.preprocessors[self.run.setup.search.fold(self.best_training)]

    def model(self) -> keras.Model:
        """The trained model, compiled. It takes arrays and images as they were given."""
        checkpoint = self.checkpoint()
        if checkpoint is None:
            raise UsageError(
                f"The model of trial {self.id} was not kept. Train it again with "
                f"`run.export(trial={self.id})` or "
                f"`nasdsl export {shlex.quote(str(self.run.path))} --trial {self.id}`."
            )
        self.run.require_its_code()
        import_keras(self.run.setup.backend)
        from nasdsl.emit.builder import build_model, instantiate, with_frozen_models
        from nasdsl.training.checkpoint import Checkpoint

        preprocessor = self.preprocessor
        model = build_model(self.run.jobs.served_graph(self.candidate, preprocessor))
        model.set_weights(Checkpoint.from_bytes(checkpoint).best_weights)
        model = with_frozen_models(model, preprocessor.signature)
        if preprocessor.signature.heads:  # No loss of Keras's own suits them all.
            return model
        training, setup = self.candidate.training, self.run.setup
        steps = setup.workload.steps(self.candidate)
        calls = evaluation_calls(training, preprocessor.signature.task, setup.reported)
        if training.optimizer == "muon":  # A file that is saved from it must need only Keras.
            training = training.model_copy(update={"optimizer": "adam"})
        optimizer = instantiate(optimizer_call(training, steps))
        optimizer.build(model.trainable_variables)
        model.compile(optimizer, instantiate(calls[0]), metrics=list(map(instantiate, calls[1:])))
        return model

    def source(self, changes: Mapping[str, Any] | None = None) -> str:
        """One file of Keras code that builds, trains and runs it, with any values changed."""
        return self.code(changes).one_file()

    def code(self, changes: Mapping[str, Any] | None = None) -> Source:
        from nasdsl.emit.source import Source

        self.run.require_its_code()
        setup, space, candidate = self.run.setup, self.run.space, self.run.jobs.as_trained(self)
        if changes:
            varied = space.vary({**self.values, **changes}, Random(0))
            candidate = space.resolve({**(varied.values if varied else {}), **changes})
            if setup.workload.steps(candidate) == setup.workload.steps(self.candidate.cut_to(None)):
                candidate = candidate.cut_to(self.steps)
        return Source(
            self.run.jobs.graph(candidate, self.preprocessor),
            candidate.training,
            setup.metric,
            self.preprocessor.with_thresholds(self.thresholds),
            setup.data,
            setup.search,
            f"{self.title}, changed" if changes else self.title,
            self.best_training,
            setup.callbacks,
            setup.own,
            setup.backend,
        )

    def to_record(self) -> dict[str, Any]:
        """As plain data."""
        record = {name: getattr(self, name) for name in RECORD}
        if converted := self.run.conversions.get(self.id):
            record["converted"] = converted.model_dump(exclude={"ports", "operations"})
        return record | self.sizes | {"pareto": self in self.run.front}

    def to_row(self) -> dict[str, Any]:
        """The same, flat. A decision named like another column gets a `_` after its name."""
        row = {k: v for k, v in self.to_record().items() if not isinstance(v, dict | list)}
        row |= self.metrics
        if converted := self.run.conversions.get(self.id):
            figures = converted.model_dump(include={"flash", "latency"}) | converted.scores
            row |= {f"converted_{name}": value for name, value in figures.items()}
        taken = {*row, "loss", *self.run.setup.reported}  # A failed trial has no metrics.
        return row | {name + "_" * (name in taken): value for name, value in self.values.items()}

    def fixed_spec(self) -> str:
        """The spec with every decision fixed."""
        setup = self.run.setup
        return fixed_spec(
            self.run.jobs.as_trained(self),
            setup.data,
            setup.objectives,
            setup.search,
            setup.deploy,
        )
