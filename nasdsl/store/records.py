"""What a run records besides its trials. A change here is a change of the run format."""

from pathlib import Path
from typing import Any, Literal, Self

from nasdsl.data.portable.paths import relocated
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.ir.base import Frozen
from nasdsl.ir.data import PATH_OPTIONS, DataSettings
from nasdsl.ir.deploy import Conversion, Deploy
from nasdsl.ir.metrics import METRICS, metrics_for
from nasdsl.ir.own import OwnCode
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.shrinkage import Shrinkage
from nasdsl.ir.tasks import tasks_in
from nasdsl.ir.training import SIZES, Objective, default_objective, measured_objective
from nasdsl.strategies.costs import Workload

RunState = Literal["searching", "ended", "interrupted", "failed"]
EstimateMethod = Literal["cross-fitting", "test set"]


class Setup(Frozen):
    """What is searched, on which data."""

    file: str
    sources: dict[str, str]
    """The text of the spec and of its imports."""
    epochs: int | None
    """Where it was overridden."""
    search: SearchSettings
    objectives: tuple[Objective, ...]
    data: DataSettings
    """With the source that was really read: None for data from Python."""
    inherited: tuple[str, ...] = ()
    """Options of `data` that hold the default of an earlier format, where the spec is silent."""
    recipe: dict[str, str | bool] = {}  # noqa: RUF012
    """Options of `train` that take the place of today's defaults."""
    fingerprint: str
    source_digest: str | None = None
    """Of the data behind a random pipeline."""
    original_format: int | None = None
    """Set if the run began in an earlier format, whose readers may give another `fingerprint`."""
    preprocessors: tuple[Preprocessor, ...]
    """One for each fold."""
    notes: tuple[str, ...]
    """How the data was read."""
    training_size: int
    validation_size: int
    """The examples that a score rests on, over all folds."""
    test_size: int = 0
    baseline: dict[str, Any] | None = None
    callbacks: tuple[str, ...] = ()
    """The names of their classes."""
    callback_digest: str | None = None
    own: OwnCode | None = None
    deploy: Deploy | None = None
    timed_in: Deploy | None = None
    """Where `latency` is measured; None for Keras."""
    versions: dict[str, str]
    """When the run began."""

    @property
    def backend(self) -> str:
        """The Keras backend with which the run began."""
        return self.versions["backend"]

    @property
    def metric(self) -> Objective:
        return measured_objective(self.objectives, self.preprocessors[0].signature.task)

    @property
    def workload(self) -> Workload:
        return Workload(self.training_size, self.validation_size // len(self.preprocessors))

    @property
    def reported(self) -> tuple[str, ...]:
        """The metrics that are measured after each epoch."""
        signature = self.preprocessors[0].signature
        usual = [default_objective(task).metric for task in tasks_in(signature.asked)]
        usual += [name for name in metrics_for(signature.asked) if METRICS[name].is_always_reported]
        wanted = [goal.metric for goal in self.objectives if goal.metric not in SIZES]
        return tuple(dict.fromkeys(wanted + usual))

    def seen_from(self, folder: Path) -> Self:
        """With the paths of data that has moved together with the run in that folder."""

        def moved[Moved: Frozen](holder: Moved, *keys: str) -> Moved:
            paths = {key: path for key in keys if isinstance(path := getattr(holder, key), str)}
            return holder.model_copy(update={key: relocated(paths[key], folder) for key in paths})

        def models(holder: Any) -> dict[str, object]:
            return {"backbones": tuple(moved(each, "place") for each in holder.backbones)}

        data = moved(self.data, *PATH_OPTIONS).model_copy(update=models(self.data))
        preprocessors = tuple(
            moved(each, "source")
            .with_signature(**models(each.signature))
            .with_pieces(lambda column: {"model": relocated(str(column.options["model"]), folder)})
            for each in self.preprocessors
        )
        return self.model_copy(update={"data": data, "preprocessors": preprocessors})


class Progress(Frozen):
    elapsed: float = 0.0
    """Seconds of searching, over all sessions."""
    state: RunState = "searching"
    ending: str = ""
    """Why it is not searching."""
    passed_over: dict[str, int] = {}  # noqa: RUF012
    """How many candidates were not trained, by reason."""
    winner: int | None = None
    """The trial that beat one with a better score: in a near-tie, or once both were converted."""


class Yardstick(Frozen):
    """What a simple model scores on the run's own splits."""

    metrics: dict[str, float]
    """As for a trial. `val_loss` is by the loss of the trial that led when it was measured."""
    seconds: float
    rows: int | None = None
    """Set where it was fitted to only so many of the training examples."""


class Estimate(Frozen):
    """An exported model's expected score on new data, from examples that chose nothing."""

    metric: str
    """The objective's, without `val_`."""
    value: float
    low: float
    high: float
    """With `low`, a 90% confidence interval."""
    method: EstimateMethod
    beats_baselines: bool
    """Whether the interval of its gain over each baseline lies above 0."""
    example_count: int
    baselines: dict[str, float]
    """Their scores on the same examples."""
    unbeaten: tuple[str, ...]
    """The baselines that it does not beat."""
    superior: tuple[str, ...]
    """The baselines that beat it."""


class ClassFigures(Frozen):
    label: str
    examples: int
    precision: float
    recall: float
    f1: float


class WrongAnswer(Frozen):
    truth: str
    answer: str
    cells: dict[str, str]
    """Of its row, or else its number among the examples."""
    picture: str | None
    """A small PNG, in base 64."""


class Mistakes(Frozen):
    """Of a kept model, on the validation data."""

    examples: int
    worst: tuple[WrongAnswer, ...]
    classes: tuple[ClassFigures, ...] = ()
    confusions: tuple[tuple[int, int, int], ...] = ()
    """The true class, the answer, and how often; the commonest first."""
    pairs: tuple[tuple[float, float], ...] = ()
    """Of a regression: some truths, each with its answer."""
    ahead: tuple[float, ...] = ()
    """Of a forecast: the first target's mean absolute error at each step."""

    @property
    def commonest(self) -> list[tuple[int, int, int]]:
        return [each for each in self.confusions if each[0] != each[1]]

    @property
    def matrix(self) -> list[list[int]]:
        counts = {(truth, answer): count for truth, answer, count in self.confusions}
        places = range(len(self.classes))
        return [[counts.get((truth, answer), 0) for answer in places] for truth in places]


class Member(Frozen):
    """One network of an ensemble."""

    trial: int
    training: int | None
    votes: int


class Export(Frozen):
    """A folder of model files."""

    trial: int
    """Of an ensemble, the leading member's; `training` and `epochs` likewise."""
    training: int | None
    """Which of the trial's repeats and folds it holds; None for a refit."""
    epochs: int
    """How far that training had come."""
    preprocessor: Preprocessor
    scores: dict[str, float]
    """Its own: `val_*`, and `test_*` once those have been measured."""
    files: tuple[str, ...]
    members: tuple[Member, ...] = ()
    """Empty for a single network."""
    digests: dict[str, str] = {}  # noqa: RUF012
    """Of the files that a user may edit, as they were written."""
    is_automatic: bool = False
    """Only searches have written it, so a search may remove it."""
    conversions: dict[str, Conversion] = {}  # noqa: RUF012
    """By file."""
    shrinkage: Shrinkage | None = None
    estimate: Estimate | None = None
    """Of the winner, once a search has ended."""

    @property
    def votes(self) -> dict[int, int]:
        """By trial. A refit of the same trials has the same."""
        votes = {member.trial: member.votes for member in self.members}
        return votes if len(votes) > 1 else {self.trial: 1}

    @property
    def entries(self) -> list[str]:
        """Its files, with each folder named once."""
        return list(dict.fromkeys(file.partition("/")[0] for file in self.files))

    @property
    def identity(self) -> object:
        return self.trial, self.training, self.epochs, self.members, self.shrinkage

    def is_same_model(self, other: Export) -> bool:
        """Before the first epoch ends, nothing on record tells two sets of weights apart."""
        return self.epochs > 0 and self.identity == other.identity
