"""Each network's latency, measured once, before it is trained and while nothing else runs."""

from collections.abc import Hashable, Iterable
from operator import attrgetter, ge
from typing import final

from nasdsl.errors import SearchError, UsageError
from nasdsl.executors.base import Executor
from nasdsl.ir.deploy import Deploy
from nasdsl.ir.expressions import Seconds
from nasdsl.space import Candidate, Space
from nasdsl.space.extremes import with_extremes
from nasdsl.store.records import Setup
from nasdsl.strategies.trial import Trial
from nasdsl.training.formats import is_installed
from nasdsl.training.job import Network, TimingJob

OVER_THE_LATENCY_LIMIT = "too slow for `require latency`"


def where_to_time(space: Space) -> Deploy | None:
    """LiteRT ranks networks as devices do, but may not run volumes or the user's own layers."""
    spec, shapes = space.spec, [x.shape for x in space.probes[0].graph.inputs.values()]
    is_unusual = max(map(len, shapes)) > 3 or any(kind == "layer" for kind, _ in spec.own)
    suits_litert = is_installed("litert") and not is_unusual
    return spec.deploy or (Deploy() if suits_litert else None)


@final
class Gauge:
    def __init__(self, setup: Setup, space: Space, executor: Executor) -> None:
        self._setup, self._space, self._executor = setup, space, executor
        self._known: dict[Hashable, float] = {}
        self._too_slow: list[tuple[int, ...]] = []

    def recall(self, trials: Iterable[Trial]) -> None:
        timed = (trial for trial in trials if "latency" in trial.metrics)
        self._known |= {_network(trial.candidate): trial.metrics["latency"] for trial in timed}

    def latency(self, candidate: Candidate) -> float:
        if (key := _network(candidate)) not in self._known:
            network = Network(candidate.graph.trained, candidate.training, 0, None)
            job = TimingJob(network, self._setup.timed_in, self._setup.own)
            self._known[key] = self._executor.latency(job)
        return self._known[key]

    def refusal(self, candidate: Candidate) -> str | None:
        """One that is in every way as large as a slow one is not measured."""
        if "latency" not in self._space.spec.mentioned:
            return None
        sizes = candidate.flops, candidate.params, len(candidate.layers)
        is_larger = any(all(map(ge, sizes, slow, strict=True)) for slow in self._too_slow)
        if is_larger and _network(candidate) not in self._known:
            return OVER_THE_LATENCY_LIMIT
        try:
            measured = Seconds(self.latency(candidate))
        except SearchError as error:
            return str(error).partition("\n")[0]
        if self._space.objection(candidate, {"latency": measured}) is None:
            return None
        if self._space.objection(candidate, {"latency": Seconds(0)}):
            return "outside the range of `require latency`"
        self._too_slow.append(sizes)
        return OVER_THE_LATENCY_LIMIT

    def require_a_chance(self) -> None:
        """Raises `UsageError` if even the smallest networks are too slow."""
        known = with_extremes(self._space.context, self._space.probes)
        smallest = [min(known, key=attrgetter(size)) for size in ("flops", "params")]
        smallest.append(min(known, key=lambda each: (len(each.layers), each.flops)))
        if all(self.refusal(candidate) == OVER_THE_LATENCY_LIMIT for candidate in smallest):
            least = min(map(self.latency, smallest))
            raise UsageError(
                f"No candidate meets `require latency`: the smallest takes {1000 * least:.3g}ms "
                "on this machine. Loosen it, or widen the ranges."
            )


def _network(candidate: Candidate) -> Hashable:
    """The same for a look, and whatever the options of `train`."""
    return candidate.cut_to(None).graph
