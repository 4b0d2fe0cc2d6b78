"""A trial, or an ensemble of trials -> a folder of model files."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nasdsl.data.evaluation import Thresholds
from nasdsl.data.portable.hub import TOKENIZER_FILES, model_folder, tokenizer_folder
from nasdsl.data.preprocessor import Preprocessor, side_by_side
from nasdsl.data.split import Array, Split
from nasdsl.emit.ensemble_source import EnsembleSource, MemberSource
from nasdsl.emit.header import HEADER, header
from nasdsl.errors import SearchError
from nasdsl.executors.base import Executor
from nasdsl.exporting import model_folders
from nasdsl.exporting.cross_fitting import CrossFitted, cross_fit_winner
from nasdsl.exporting.ensembles import Ensemble, choose_ensemble, score_ensemble
from nasdsl.exporting.requirements import format_requirements
from nasdsl.exporting.shrinkage import choose_thresholds, fit_shrinkage
from nasdsl.exporting.trainings import Trainings
from nasdsl.ir.data import MAIN
from nasdsl.ir.deploy import Conversion, Deploy
from nasdsl.ir.shrinkage import Shrinkage
from nasdsl.progress import OnProgress, ignore_progress
from nasdsl.results.cross_fits import CrossFit, CrossFitStore
from nasdsl.results.jobs import Callbacks
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Export, Member
from nasdsl.training.checkpoint import thresholds_in
from nasdsl.training.job import ConversionJob, Converted, ExportJob, Job, Network

BEST, REFIT = "best", "refit"

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    members: Sequence[Member]
    preprocessors: Sequence[Preprocessor]
    joined: Preprocessor
    job: ExportJob


@dataclass(frozen=True)
class Exporter:
    """The caller holds the run's lock, and has shared the data with the executor."""

    run: StoredRun
    executor: Executor
    splits: Sequence[Split]
    callbacks: Callbacks
    formats: Sequence[str] = ()
    """Besides Keras's own, those that need no conversion."""
    is_automatic: bool = False
    safest: Sequence[str] = ()
    """The workers that a search has found sound."""
    targets: Sequence[Deploy] = ()
    """What to convert for. Two never share a file's name."""
    progress: OnProgress = ignore_progress
    converted: dict[tuple[object, ...], Converted] = field(default_factory=dict)
    """A winner is converted once, to be chosen and to be written."""

    @cached_property
    def _chosen_ensemble(self) -> Ensemble | None:
        return choose_ensemble(self.run, self.splits)

    @cached_property
    def cross_fitted(self) -> CrossFitted | None:
        return cross_fit_winner(self.run, self.splits, is_ensemble=bool(self._chosen_ensemble))

    @cached_property
    def shrinkage(self) -> Shrinkage | None:
        """The shrinkage of the winning trial or ensemble."""
        return fit_shrinkage(self.cross_fitted) if self.cross_fitted else None

    @cached_property
    def ensemble(self) -> Ensemble | None:
        if not ((ensemble := self._chosen_ensemble) and self.shrinkage):
            return ensemble
        predictions = {fold: self.shrinkage.apply(x) for fold, x in ensemble.predictions.items()}
        return score_ensemble(self.run, self.splits, ensemble.members, predictions)

    @property
    def _trainings(self) -> Trainings:
        return Trainings(self.run, self.executor, self.callbacks, self.progress)

    def export_winners(self, *, score_test: bool) -> Array | None:
        """The ensemble, the best trial or the whole front; what was written before for one goes.

        Returns the winner's predictions on the test set, unless it was scored there before.
        """
        run, test_predictions = self.run, None
        is_tested = run.estimate is not None
        front = run.front if len(run.objectives) > 1 else [run.best]
        winners = {
            _folder(result, is_winner=result is run.best): self._members(result) for result in front
        }
        if self.ensemble:
            winners = {BEST: self.ensemble.members}
        for folder, members in winners.items():
            needs_test = score_test and folder == BEST and bool(run.setup.test_size)
            is_current = model_folders.holds(run, folder, self._record(members), self.targets)
            if is_current and (is_tested or not needs_test):
                continue
            try:
                _, predictions = self._write(members, folder, score_test=needs_test)
                test_predictions = predictions.get("test", test_predictions)
            except SearchError as error:
                if folder == BEST:
                    raise
                logger.warning(f"{run.path / folder}: {error}")
        for folder, export in run.exports.items():
            if export.is_automatic and folder not in winners:
                model_folders.remove(run, folder)
        return test_predictions

    def score_unfinished(self) -> StoredRun:
        """Where no epoch has ended but in looks, the weights that got furthest are scored."""
        run, store = self.run, self.run.store
        looks = [result for result in run.top(1) if result.steps]
        examples = sum((look.steps or 0) * look.candidate.training.batch for look in looks)
        started = [
            row
            for row in store.trainings()
            if row.checkpoint and row.training == 0 and not run.trial(row.trial).metrics
        ]
        if started := [row for row in started if row.progress * run.setup.training_size > examples]:
            furthest = max(started, key=lambda row: row.progress).trial
            export, predictions = self._write(self._members(run.trial(furthest)), BEST)
            scores, goal = export.scores, run.setup.metric
            if "val" in predictions:  # No epoch was chosen, so they serve for both halves.
                sample = self.splits[0].sample_rows(predictions["val"])
                gains = np.full(2, goal.gain(scores[goal.metric]))
                CrossFitStore(run.path).write(
                    furthest, CrossFit(gains, {0: np.stack([sample] * 2)})
                )
            [row] = [row for row in store.trials() if row.id == furthest]
            store.write({}, [replace(row, metrics=[scores, *row.metrics[1:]])])
        return StoredRun(self.run.path, is_live=False)

    def export(self, result: Result | None, refitted: Preprocessor | None) -> tuple[str, Export]:
        """A trial, or else the run's winner, which alone is scored on the test set."""
        ensemble = self.ensemble
        is_winner = result is None or (result is self.run.best and not ensemble)
        result = result or self.run.best
        members = ensemble.members if ensemble and is_winner else self._members(result)
        folder = _folder(result, refit=bool(refitted), is_winner=is_winner)
        return folder, self._write(members, folder, refitted, score_test=is_winner)[0]

    def _members(self, result: Result) -> tuple[Member, ...]:
        return (Member(trial=result.id, training=result.best_training, votes=1),)

    def _record(self, members: Sequence[Member]) -> Export:
        """Before it has files or scores."""
        leader = members[0]
        return Export(
            trial=leader.trial,
            training=leader.training,
            epochs=self._trainings.epochs(leader),
            preprocessor=self.run.trial(leader.trial).preprocessor,
            scores={},
            files=(),
            members=tuple(members) if members[1:] else (),
            is_automatic=self.is_automatic,
            shrinkage=self._get_shrinkage(members),
        )

    def _get_shrinkage(self, members: Sequence[Member]) -> Shrinkage | None:
        """Other trials are exported as they were scored."""
        if self.ensemble:
            return self.shrinkage if members[1:] else None
        is_winner = [result.id for result in self.run.top(1)] == [members[0].trial]
        return self.shrinkage if is_winner else None

    def _thresholds(self, members: Sequence[Member], trained: Job | None) -> Thresholds:
        """Validation rows choose them, so a refit has those of the search's model."""
        if (shrinkage := self._get_shrinkage(members)) and self.cross_fitted:
            return choose_thresholds(self.cross_fitted, shrinkage)
        if self.ensemble and members[1:]:
            return self.ensemble.thresholds
        training = self.run.trial(members[0].trial).candidate.training
        if not training.has_thresholds(self.run.setup.metric):
            return ()
        return thresholds_in((trained or self._trainings.finished(members[:1])[0]).checkpoint)

    def conversion(self, result: Result, target: Deploy) -> Conversion:
        members = self._members(result)
        return self._converted(self._plan(members).job, members, target).conversion

    def _converted(self, job: ExportJob, members: Sequence[Member], target: Deploy) -> Converted:
        if (key := (*members, job.score_test, job.shrinkage, target)) not in self.converted:
            is_scored = target.precision != "float32" or target == self.run.setup.deploy
            order = ConversionJob(job, target, is_scored)
            self.converted[key] = self.executor.convert(order, self.safest)
        return self.converted[key]

    def _plan(self, members: Sequence[Member], refitted: Preprocessor | None = None) -> Plan:
        setup, searched = self.run.setup, members
        if refitted:
            members = list(dict.fromkeys(m.model_copy(update={"training": None}) for m in members))
        jobs = self._trainings.finished(members, refitted)
        thresholds = self._thresholds(searched, None if refitted else jobs[0])
        preprocessors = [refitted or setup.preprocessors[job.split] for job in jobs]
        joined, starts = side_by_side(preprocessors)
        joined = joined.with_thresholds(thresholds).feeding(job.graph for job in jobs)
        networks = tuple(
            Network(job.graph, job.training, job.split, job.checkpoint, member.votes, start)
            for job, member, start in zip(jobs, members, starts, strict=True)
        )
        formats = tuple(dict.fromkeys(["keras", *self.formats]))
        job = ExportJob(networks, setup.metric, setup.reported, thresholds, formats, own=setup.own)
        return Plan(
            members, preprocessors, joined, replace(job, shrinkage=self._get_shrinkage(searched))
        )

    def _write(
        self,
        members: Sequence[Member],
        folder: str,
        refitted: Preprocessor | None = None,
        *,
        score_test: bool = False,
    ) -> tuple[Export, dict[str, Array]]:
        """Returns the record, and the predictions as `Exported` has them."""
        scores = self.ensemble.scores if self.ensemble and members[1:] and not refitted else {}
        run, (members, preprocessors, joined, job) = self.run, self._plan(members, refitted)
        job = replace(job, score_test=score_test)
        with ThreadPoolExecutor(1) as helper:  # The source is written while the worker saves.
            texts = helper.submit(_texts, run, members, preprocessors, joined)
            exported = self.executor.export(job, self.safest)
        files = {name: text.encode() for name, text in texts.result().items()} | exported.files
        files |= _tokenizers(joined)
        known = {
            "preprocessor": joined,
            "scores": scores | exported.scores,
            "shrinkage": job.shrinkage,
        }
        record = self._record(members).model_copy(update=known)
        try:
            for target in self.targets:
                files[target.file], conversion = self._converted(job, members, target)
                if target.is_micro:
                    files[HEADER] = header(files[target.file], conversion, joined).encode()
                conversions = record.conversions | {target.file: conversion}
                record = record.model_copy(update={"conversions": conversions})
        finally:  # A long refit is not lost to a conversion that fails.
            record = model_folders.put(run, folder, record, files)
        return record, exported.predictions


def _texts(
    run: StoredRun,
    members: Sequence[Member],
    preprocessors: Sequence[Preprocessor],
    joined: Preprocessor,
) -> dict[str, str]:
    sources = []
    for member, preprocessor in zip(members, preprocessors, strict=True):
        result = run.trial(member.trial)
        graph = run.jobs.graph(result.candidate, preprocessor)
        number = result.best_training if member.training is None else member.training
        source = replace(result.code(), graph=graph, preprocessor=preprocessor, number=number)
        sources.append(MemberSource(member.trial, member.votes, source))
    source, leader = replace(sources[0].source, preprocessor=joined), run.trial(members[0].trial)
    spec = leader.fixed_spec()
    if members[1:]:
        title = f"An ensemble of {len(members)} networks from {run.name}"
        source = EnsembleSource(**vars(replace(source, title=title)), members=sources)
        spec = f"# Trial {leader.id} alone, which leads the ensemble.\n{spec}"
    files = source.files()
    return files | {
        "model.nas": spec,
        "requirements.txt": format_requirements(run.setup, *files.values()),
    }


def _tokenizers(preprocessor: Preprocessor) -> dict[str, bytes]:
    fed = map(preprocessor.separate.get, preprocessor.fed or [MAIN])
    places = [str(column.options["model"]) for column in fed if column and column.kind == "pieces"]
    return {
        Path(tokenizer_folder(place), file.relative_to(folder)).as_posix(): file.read_bytes()
        for place, folder in zip(places, map(model_folder, places), strict=True)
        for pattern in TOKENIZER_FILES
        for file in folder.glob(pattern)
    }


def _folder(result: Result, *, is_winner: bool, refit: bool = False) -> str:
    if is_winner:
        return REFIT if refit else BEST
    return f"models/trial-{result.id}{'-refit' if refit else ''}"
