"""Trainings -> the jobs that workers run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from nasdsl.data.preprocessor import Preprocessor
from nasdsl.errors import UsageError
from nasdsl.ir.graph import Graph
from nasdsl.ir.spec import Spec
from nasdsl.own.callback_effects import uses_model
from nasdsl.own.digests import digest_objects
from nasdsl.space import Candidate, Space
from nasdsl.store.records import Setup
from nasdsl.strategies.trial import Trial
from nasdsl.training.job import Job

if TYPE_CHECKING:
    from nasdsl.results.result import Result

SLICE_SECONDS = 2.0
"""A job's usual length: the most that a crash loses and that Ctrl-C waits for."""
SLICE_SECONDS_A_MILLION = 2.0
"""More for each million parameters, so that checkpoints stay a small share of the time."""
LOOK_EXAMPLES = 500
"""The fewest that a look is scored on. It gets one for every four that it has learned from."""
MOST_RATE_FACTOR = 4


@dataclass(frozen=True)
class Callbacks:
    """The user's Keras callbacks. A run stores their names alone, so opening one runs no code."""

    names: tuple[str, ...] = ()
    pickled: bytes | None = None
    digest: str | None = None
    """Of their code and options."""
    model_users: tuple[str, ...] = ()
    """The names of those that do more than log or stop a training."""

    @classmethod
    def of(cls, callbacks: Sequence[object]) -> Self:
        if not callbacks:
            return cls()
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(list(callbacks))
        except Exception as error:
            raise UsageError(f"The callbacks cannot be sent to the workers: {error}") from error
        return cls(
            tuple(type(callback).__name__ for callback in callbacks),
            pickled,
            digest_objects(callbacks),
            tuple(type(callback).__name__ for callback in callbacks if uses_model(callback)),
        )


NO_CALLBACKS = Callbacks()


@dataclass
class JobMaker:
    setup: Setup
    spec: Spec
    callbacks: Callbacks = NO_CALLBACKS

    def __post_init__(self) -> None:
        self._spaces: dict[object, Space] = {}

    def graph(self, candidate: Candidate, preprocessor: Preprocessor) -> Graph:
        """Folds and refits can differ in shape, since each learns its own categories."""
        signature = preprocessor.signature
        if signature != candidate.signature:
            if signature not in self._spaces:
                self._spaces[signature] = preprocessor.space(self.spec)
            candidate = self._spaces[signature].resolve(candidate.values).cut_to(candidate.budget)
        return candidate.graph

    def served_graph(self, candidate: Candidate, preprocessor: Preprocessor) -> Graph:
        return preprocessor.around(self.graph(candidate, preprocessor), candidate.training)

    def job(
        self,
        trial: Trial | Result,
        training: int,
        until: int,
        checkpoint: bytes | None,
        limit: float,
        stack_size: int = 1,
    ) -> Job:
        candidate, fold = trial.candidate, self.setup.search.fold(training)
        seen = (candidate.budget or 0) * candidate.training.batch
        params = stack_size * candidate.trained.params
        seconds = SLICE_SECONDS + SLICE_SECONDS_A_MILLION * params / 1e6
        return Job(
            key=f"{_unique_to(candidate, trial.look)}-{training}",
            graph=self.graph(candidate, self.setup.preprocessors[fold]).trained,
            training=self.as_trained(trial).training,
            split=fold,
            seed=self.setup.search.training_seed(training),
            objective=self.setup.metric,
            metrics=self.setup.reported,
            until=until,
            seconds=min(seconds, limit),
            checkpoint=checkpoint,
            callbacks=self.callbacks.pickled,
            validation_size=max(LOOK_EXAMPLES, seen // 4) if trial.look else None,
            shards=trial.shards,
            own=self.setup.own,
            stack_size=stack_size,
        )

    def as_trained(self, trial: Trial | Result) -> Candidate:
        """The best rate falls as a training gets longer, so a look's is raised to match.

        Muon is left alone: its best rate hardly moves.
        """
        candidate, training, workload = (
            trial.candidate,
            trial.candidate.training,
            self.setup.workload,
        )
        is_searched = "train.lr" in candidate.values and training.optimizer != "muon"
        if not (trial.look and training.lr and is_searched):
            return candidate
        brevity = workload.likely_steps(candidate.cut_to(None)) / workload.steps(candidate)
        rate = training.lr * min(max(brevity, 1) ** (1 / 3), MOST_RATE_FACTOR)
        return replace(candidate, train=candidate.train | {"lr": rate})


def _unique_to(candidate: Candidate, look: int) -> str:
    """The same when a training's length is changed on the way."""
    return (candidate if look or not candidate.budget else candidate.cut_to(None)).fingerprint
