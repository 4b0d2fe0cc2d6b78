"""With `deploy`, the winner is chosen among the leaders by what their converted files score."""

from dataclasses import dataclass

from nasdsl.errors import SearchError
from nasdsl.exporting.exporter import Exporter
from nasdsl.ir.deploy import Conversion, Deploy
from nasdsl.ir.metrics import METRICS
from nasdsl.results.result import Result
from nasdsl.searching.watcher import Watcher

MUCH_MORE_ERROR, LEAST_TO_MATTER = 0.25, 0.01
FLOPS_TO_SPARE = 5e9
"""A kept model that cannot win is scored all the same, if that takes no more."""


@dataclass(frozen=True)
class Converted:
    result: Result
    conversion: Conversion

    @property
    def change(self) -> float:
        """By the conversion, in the score of the one training that was converted."""
        result, goal = self.result, self.result.run.setup.metric
        before = result.trainings[result.best_training][goal.metric]
        return goal.gain(self.conversion.scores[goal.metric] - before)

    @property
    def gain(self) -> float:
        """From the mean of all its folds and repeats."""
        goal = self.result.run.setup.metric
        return goal.gain(self.result.metrics[goal.metric]) + self.change

    @property
    def loses_much(self) -> bool:
        goal = self.result.run.setup.metric
        score = self.result.metrics[goal.metric]
        if goal.maximize and METRICS[goal.metric].own is None:
            return -self.change > MUCH_MORE_ERROR * (1 - score) + LEAST_TO_MATTER
        return -self.change > MUCH_MORE_ERROR * abs(score)


def best_when_converted(
    exporter: Exporter, deploy: Deploy, watcher: Watcher, *, is_hurried: bool
) -> Result:
    """Stores each conversion. Raises `SearchError` if no trial has a usable converted file."""
    run, goal = exporter.run, exporter.run.setup.metric
    is_by_score = run.objectives[0] == goal
    kept = {row.trial for row in run.store.trainings() if row.checkpoint}
    peers = [
        result
        for result in run.top(len(run.trials))
        if result is run.best or (result.id in kept and result.status == "complete")
    ]
    facts: dict[str, Conversion | None] = dict.fromkeys(f"conversion:{n}" for n in run.conversions)
    found: list[Converted] = []
    rejections: list[str] = []
    for place, result in enumerate(peers[:1] if is_hurried else peers):
        if is_by_score:
            is_beaten = any(x.gain >= goal.gain(result.metrics[goal.metric]) for x in found)
        else:
            is_beaten = not all(each.loses_much for each in found)
        is_quick = result.flops * run.setup.validation_size < FLOPS_TO_SPARE
        if is_beaten and not (is_quick and place < run.setup.search.keep):
            break
        watcher.say(f"Scoring trial {result.id} as {deploy}.")
        try:
            facts[f"conversion:{result.id}"] = conversion = exporter.conversion(result, deploy)
        except SearchError as error:
            rejections.append(f"Trial {result.id} cannot win. {error}")
            watcher.say(rejections[-1])
            continue
        if broken := run.space.objection(result.candidate, {"flash": conversion.flash}):
            rejections.append(f"Trial {result.id} cannot win: its file breaks `{broken}`.")
            watcher.say(rejections[-1])
        else:
            found.append(Converted(result, conversion))
    run.store.write(facts)
    if not found:
        raise SearchError(f"No trial has a usable file as {deploy}. {rejections[0]}")
    sound = [] if is_by_score else [each for each in found if not each.loses_much]
    return (sound[0] if sound else max(found, key=lambda each: each.gain)).result
