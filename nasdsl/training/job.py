"""What travels between the scheduler and a worker. Nothing here imports Keras."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from nasdsl.ir.deploy import Conversion, Deploy
from nasdsl.ir.device import Device
from nasdsl.ir.graph import Graph
from nasdsl.ir.own import OwnCode
from nasdsl.ir.shrinkage import Shrinkage
from nasdsl.ir.training import Objective, Training

if TYPE_CHECKING:
    from nasdsl.data.split import Array

MAX_CACHED_PROGRAMS = 16
"""The compiled programs that a worker keeps."""


@dataclass(frozen=True)
class Job:
    """A short stretch of one training. However a training is cut into jobs, it ends the same."""

    key: str
    """Names the training, so that a worker can keep its model warm between jobs."""
    graph: Graph
    """The network alone; the split supplies the scaling."""
    training: Training
    split: int
    """Which of the worker's splits. One without validation rows trains for all its epochs."""
    seed: int
    objective: Objective
    """The metric by which the best epoch's weights are kept."""
    metrics: tuple[str, ...]
    """To report besides `loss`, `val_loss`, the objective and the monitor."""
    until: int
    """Return once this many epochs are done in all."""
    seconds: float
    """Return after about this long, in mid-epoch if need be."""
    checkpoint: bytes | None = None
    callbacks: bytes | None = None
    """A pickled list of the user's Keras callbacks."""
    validation_size: int | None = None
    """Score on at most this many validation examples: the first of one fixed shuffle."""
    shards: int = 1
    """Each batch is cut into so many parts, which run on a core each (data parallelism)."""
    own: OwnCode | None = None
    stack_size: int = 1
    """The number of slots in its program. It does not depend on how many of them are filled."""
    device: Device = Device("tensorflow", memory_bytes=0)  # noqa: RUF009
    """The worker's device, which the executor fills in."""


@dataclass(frozen=True)
class JobStack:
    """Jobs for one worker, which trains those that share a program together."""

    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class Epoch:
    metrics: dict[str, float]
    seconds: float
    """Training and validation, without building the model."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "error", "memory", "crashed", "hung"]
    reason: str

    def deserves_retry(self, failures: int, *, is_worker_suspect: bool = False) -> bool:
        """A crash is seldom the candidate's fault. An error is, unless the worker is suspect."""
        retries = {"crashed": 2, "hung": 1, "diverged": 0}
        return failures <= retries.get(self.kind, int(is_worker_suspect))

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


@dataclass(frozen=True)
class Outcome:
    epochs: tuple[Epoch, ...] = ()
    """Those that ended during this job."""
    progress: float = 0.0
    """Epochs done in all, with the share of an unfinished one."""
    seconds: float = 0.0
    """Of the whole job."""
    setup_seconds: float = 0.0
    """The part of `seconds` spent building and tracing the model."""
    finished: bool = False
    """The training is over: its epochs or its patience ran out, or a callback stopped it."""
    checkpoint: bytes | None = None
    """All that the training needs to go on; once it is finished, only the best weights."""
    failure: Failure | None = None
    has_compiled: bool = False
    """Whether the worker compiled a new program for it."""


@dataclass(frozen=True)
class Network:
    """A training's best weights, or its latest if no epoch was scored."""

    graph: Graph
    training: Training
    split: int
    checkpoint: bytes | None
    """None leaves it untrained."""
    votes: int = 1
    start: int = 0
    """Where its split's inputs begin in those of an ensemble."""


@dataclass(frozen=True)
class ExportJob:
    """Turn one network, or the average of several, into model files."""

    networks: tuple[Network, ...]
    objective: Objective
    metrics: tuple[str, ...]
    thresholds: tuple[float, ...] = ()
    formats: tuple[str, ...] = ("keras",)
    score_test: bool = False
    own: OwnCode | None = None
    shrinkage: Shrinkage | None = None


@dataclass(frozen=True)
class ConversionJob:
    """Turn the same model into a file for a device's runtime."""

    export: ExportJob
    deploy: Deploy
    scores_the_file: bool


@dataclass(frozen=True)
class TimingJob:
    """The latency of an untrained network."""

    network: Network
    deploy: Deploy | None
    """None times it in Keras."""
    own: OwnCode | None = None


@dataclass(frozen=True)
class Errand:
    """A call of a function in `training.features`."""

    function: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class Exported:
    files: dict[str, bytes]
    """By path within the model's folder: `model.keras`, `savedmodel/saved_model.pb`, ..."""
    scores: dict[str, float]
    """`val_*` for one network that has validation rows, and `test_*` when asked."""
    predictions: dict[str, Array] = field(default_factory=dict)
    """Those behind the scores, under `val` and `test`, on the grid of `Split.sample_pixels`."""


class Converted(NamedTuple):
    file: bytes
    conversion: Conversion


InferenceJob = ExportJob | ConversionJob | TimingJob | Errand
Work = Job | JobStack | InferenceJob
"""What an executor takes."""


def requires_tensorflow(work: Work) -> bool:
    """Only TensorFlow converts models. Checkpoints are the same on every backend."""
    match work:
        case ExportJob(formats=formats):
            return formats != ("keras",)
        case TimingJob(deploy=deploy) | ConversionJob(deploy=deploy):
            return deploy is not None
    return False
