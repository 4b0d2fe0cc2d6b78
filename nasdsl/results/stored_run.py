"""A run folder, opened for reading."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nasdsl.check.imports import read_file
from nasdsl.check.overrides import overridden, with_defaults
from nasdsl.compiler import check_text
from nasdsl.errors import SearchError, UsageError
from nasdsl.ir.deploy import Conversion
from nasdsl.ir.spec import Spec
from nasdsl.own.plugin import require_loaded
from nasdsl.results.jobs import JobMaker
from nasdsl.results.result import Result
from nasdsl.results.scores import noise_margin
from nasdsl.space import Space
from nasdsl.store.database import Store
from nasdsl.store.files import no_run
from nasdsl.store.locks import is_locked
from nasdsl.store.records import Estimate, Export, Mistakes, Progress, Setup, Yardstick
from nasdsl.strategies.ranking import pareto_front, rank

if TYPE_CHECKING:
    import pandas as pd


class StoredRun:
    """A search as it stood when it was opened."""

    def __init__(self, path: str | os.PathLike[str], *, is_live: bool | None = None) -> None:
        self.path = Path(path)
        self.store = Store(self.path)
        if not self.store.exists():
            raise no_run(self.path)
        self.setup = self.store.fact(Setup, "setup").seen_from(self.path)
        require_loaded(self.setup.own, self.path)
        self.progress = self.store.fact(Progress, "progress")
        self.objectives = self.setup.objectives
        if is_live is None:
            is_live = self.progress.state == "searching" and is_locked(self.path)
        self.is_live = is_live
        converted = self.store.facts(Conversion, "conversion:")
        self.conversions = {int(number): each for number, each in converted.items()}
        """With `deploy`, those of the leaders, by trial."""
        results = [Result.of(row, self) for row in self.store.trials()]
        self.trials = sorted(
            rank(results, self.objectives), key=lambda each: each.id != self.progress.winner
        )
        """Best first: complete trials, then those that were stopped, then those that failed."""

    @property
    def name(self) -> str:
        return Path(self.setup.file).name

    @property
    def ending(self) -> str:
        """Why the search ended."""
        return self.progress.ending or ("it is still going" if self.is_live else "it was killed")

    def require_its_code(self) -> None:
        """Before any of the user's own is run on its weights."""
        require_loaded(self.setup.own, self.path, unchanged=True)

    def working_folder(self) -> Path:
        """Where the search was started, if the spec's path was relative: here, or above the run."""
        file, places = self.setup.file, [Path.cwd(), *self.path.absolute().parents]
        found = [place for place in places if (place / file).is_file()]
        same = (each for each in found if read_file(str(each / file)) == self.setup.sources[file])
        return next(same, (found or places)[0])

    @cached_property
    def spec(self) -> Spec:
        return spec_of(self.setup)

    @cached_property
    def space(self) -> Space:
        return self.setup.preprocessors[0].space(self.spec)

    @cached_property
    def jobs(self) -> JobMaker:
        return JobMaker(self.setup, self.spec)

    @property
    def exports(self) -> dict[str, Export]:
        """By folder: `best`, `refit`, `models/trial-7`."""
        return self.store.facts(Export, "export:")

    @property
    def ensemble(self) -> Export | None:
        """What `best` holds, if that is an ensemble."""
        best = self.exports.get("best")
        return best if best and best.members else None

    @property
    def estimate(self) -> Estimate | None:
        """The expected score on new data of the model in `best`, once a search has ended."""
        best = self.exports.get("best")
        return best.estimate if best else None

    def mistakes(self, result: Result | None = None) -> Mistakes | None:
        """A leader's, or else the winner's. They are noted when a search ends."""
        name = "ensemble" if result is None and self.ensemble else str((result or self.best).id)
        return self.store.facts(Mistakes, "mistakes:").get(name)

    def is_of_the_winner(self, export: Export) -> bool:
        """That is the ensemble in `best`, or else the best trial."""
        ensemble = self.ensemble
        return export.votes == (ensemble.votes if ensemble else {self.best.id: 1})

    @property
    def yardsticks(self) -> dict[str, Yardstick]:
        """By name, once a search has ended."""
        return self.store.facts(Yardstick, "yardstick:")

    @property
    def best(self) -> Result:
        if not self.top(1):
            reasons = [result.reason for result in self.trials if result.status == "failed"]
            raise SearchError(f"No trial has a score. {reasons[0] if reasons else ''}".strip())
        return self.trials[0]

    def top(self, count: int) -> list[Result]:
        return [result for result in self.trials[:count] if result.metrics]

    def trial(self, number: int) -> Result:
        for result in self.trials:
            if result.id == number:
                return result
        raise UsageError(f"{self.path} has no trial {number}: it has {len(self.trials)} trials.")

    @cached_property
    def front(self) -> list[Result]:
        """The trials that no other beats on every objective, and always the winner."""
        front = pareto_front(self.trials, self.objectives)
        if not self.progress.winner:
            return front
        return list(dict.fromkeys([self.best, *front])) if self.objectives[1:] else [self.best]

    @property
    def baseline(self) -> Result | None:
        """The trial that `first` asked for."""
        return next((each for each in self.trials if each.values == self.setup.baseline), None)

    @cached_property
    def noise(self) -> float | None:
        """Scores closer than this cannot be told apart. None where nothing shows how close."""
        scores = [result.scores for result in self.trials if result.status == "complete"]
        return noise_margin(scores, self.objectives[0].metric, self.setup.validation_size)

    @cached_property
    def within_noise(self) -> list[Result]:
        """The complete trials that are as good as the best, for all that the scores can show."""
        if self.noise is None:
            return []
        complete = [result for result in self.trials if result.status == "complete"]
        best = complete[0].score or 0.0
        return [result for result in complete if abs((result.score or 0.0) - best) <= self.noise]

    def steadiest_leader(self) -> Result:
        """Of the kept models within noise of the best, the one with the lowest validation loss.

        The loss has a say from every example, where a count of hits turns on a few close calls.
        """
        best, tied = self.best, self.within_noise[: self.setup.search.keep]
        is_counted = self.objectives[0].maximize and best.preprocessor.signature.kind.has_labels
        if len(self.objectives) > 1 or not is_counted:
            return best
        alike = [
            each for each in tied if each.candidate.training.learns_like(best.candidate.training)
        ]
        return min(alike, key=lambda each: each.metrics["val_loss"], default=best)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each trial, best first. A decision with no effect is a missing value."""
        import pandas as pd

        return pd.DataFrame([result.to_row() for result in self.trials])

    def __repr__(self) -> str:
        return f"<nasdsl.Run {self.path}: {len(self.trials)} trials>"


def spec_of(setup: Setup) -> Spec:
    spec = check_text(
        setup.sources[setup.file], setup.file, setup.sources.__getitem__, is_stored=True
    )
    spec = with_defaults(overridden(spec, epochs=setup.epochs), setup.recipe)
    return spec.model_copy(update={"data": setup.data, "search": setup.search})
