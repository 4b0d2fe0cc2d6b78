"""Several trained networks -> the source of their average."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nasdsl.data.preprocessor import side_by_side, unscaling
from nasdsl.emit.copying import standalone_definitions
from nasdsl.emit.printer import Printer
from nasdsl.emit.source import Source
from nasdsl.ir.graph import Graph


@dataclass(frozen=True)
class MemberSource:
    trial: int
    votes: int
    source: Source


@dataclass(frozen=True)
class EnsembleSource(Source):
    """Its `preprocessor` joins those of the members."""

    members: Sequence[MemberSource] = ()

    @property
    def fold(self) -> None:
        return None

    @property
    def graphs(self) -> list[Graph]:
        return [member.source.graph for member in self.members]

    def _model(self, printer: Printer) -> str:
        plans = {
            f"trial_{member.trial}": replace(member.source.plan, is_alone=False)
            for member in self.members
        }
        # A trial's folds share one function, unless their tables were prepared to other widths.
        names: dict[Graph, str] = {}
        for member in self.members:
            name = f"trial_{member.trial}"
            name += f"_fold_{member.source.fold}" * (name in names.values())
            names.setdefault(member.source.graph, name)
        _, starts = side_by_side([member.source.preprocessor for member in self.members])
        needs = dict.fromkeys(name for plan in plans.values() for name in plan.needs)
        return self._render(
            "ensemble",
            printer,
            standalone=standalone_definitions([*needs, "averaged"]),
            networks={name: printer.network(graph) for graph, name in names.items()},
            plans=plans,
            members=[
                _member(member, names[member.source.graph], start, printer)
                for member, start in zip(self.members, starts, strict=True)
            ],
        )


def _member(member: MemberSource, network: str, start: int, printer: Printer) -> str:
    source, preprocessor = member.source, member.source.preprocessor
    seed = source.search.training_seed(source.number)
    ends = {
        "first": {
            n: layer for n, layer in preprocessor.scaling.items() if n in source.graph.inputs
        },
        "last": unscaling(preprocessor.target_scales, source.training),
    }
    arguments = [
        *(network, f"train_trial_{member.trial}"),
        f"votes={member.votes}, seed={seed}, fold={source.fold}, start={start}",
        *(f"{end}=lambda: {printer.expression(layers)}" for end, layers in ends.items() if layers),
    ]
    return f"Voter({', '.join(arguments)})"
