"""The candidates of a spec, as strategies see them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from random import Random

from nasdsl.diagnostics import Mistake, SpecError
from nasdsl.expressions.evaluator import Decision
from nasdsl.ir.data import Signature
from nasdsl.ir.expressions import Value
from nasdsl.ir.spec import Spec
from nasdsl.ir.training import default_objective
from nasdsl.space.candidate import Candidate
from nasdsl.space.enumeration import in_order
from nasdsl.space.interpreter.builder import NeedsData
from nasdsl.space.interpreter.context import Around, Context
from nasdsl.space.interpreter.fitting import check_task
from nasdsl.space.interpreter.single import Attempt, Choose, attempt
from nasdsl.space.probing import is_continuous, probe
from nasdsl.space.resolving import resolve
from nasdsl.space.sampling import DRAWS, Values, drawing, find, mutated, wander


class ShapesUnknown(SpecError):
    """The spec reads a shape, and there is no data to give one."""


def like(candidate: Candidate) -> Choose:
    """Its values where they apply, and else the first."""

    def choose(decision: Decision) -> Value:
        own = decision.domain.find(candidate.values.get(decision.name))
        return decision.domain.nth(0) if own is None else own

    return choose


class Space:
    """Raises `SpecError` if the spec does not suit the data or has no possible candidate."""

    def __init__(
        self, spec: Spec, signature: Signature | None, around: Around | None = None
    ) -> None:
        self.spec, self.context = spec, Context(spec, signature, around)
        self.signature = self.context.signature
        task = signature.task if signature else spec.data.task or "multiclass"
        has_masks = signature.has_masks if signature else bool(spec.data.masks)
        usual = default_objective(task, spec.data.losses, has_masks=has_masks)
        self.objectives = spec.objectives or (usual,)
        try:
            if signature:
                check_task(spec, signature)
            self.probes = probe(self.context)
            """Some allowed candidates; at least one."""
        except Mistake as mistake:
            kind = ShapesUnknown if isinstance(mistake, NeedsData) else SpecError
            raise kind([mistake.diagnostic], spec.sources) from None

    @cached_property
    def continuous(self) -> bool:
        return is_continuous(self.context, self.probes)

    def attempt(self, choose: Choose) -> Attempt:
        return attempt(self.context, choose)

    def sample(self, rng: Random) -> Candidate:
        """Each decision is drawn uniformly, unless few candidates are allowed."""
        complete = drawing(self.context, rng)
        found = find(complete, rng)
        if isinstance(found, Candidate):
            return found
        return wander(rng.choice(self.probes), complete, rng)

    def middle(self, size: float = 0.5) -> Candidate | None:
        """A sound first guess: each range at its middle, and the first of any other choice.

        What decides the network's size is at `size`, from 0 to 1, instead.
        """

        def choose(decision: Decision) -> Value:
            domain, is_size = decision.domain, not decision.is_inert
            return domain.at(size if is_size else 0.5) if domain.ordered else domain.nth(0)

        made = self.attempt(choose)
        return made if isinstance(made, Candidate) else None

    def vary(self, values: Values, rng: Random) -> Candidate | None:
        """Keep these values where they apply, and draw the rest."""
        varied = drawing(self.context, rng)(values)
        return varied if isinstance(varied, Candidate) else None

    def mutate(self, candidate: Candidate, rng: Random) -> Candidate | None:
        """Add, drop or change one layer or value, and keep the rest."""
        for _ in range(DRAWS):
            child = self.vary(mutated(candidate.values, candidate.decisions, rng), rng)
            if child is not None and child.values != candidate.values:
                return child
        return None

    def enumerate(self) -> Iterator[Candidate]:
        """Every allowed candidate, lazily, with the last decision changing fastest."""
        seen = set()
        for made in in_order(self.context):
            if isinstance(made, Candidate) and made.key not in seen:
                # Two ways may differ only in decisions that `from=` cut off.
                if self.spec.rewires:
                    seen.add(made.key)
                yield made

    def resolve(self, values: Values) -> Candidate:
        """The candidate with these values. Other decisions take their first, where allowed."""
        return resolve(self.context, values)

    def restore(self, values: Values) -> Candidate:
        """A stored trial's. It was allowed then, whatever another version makes of its size."""
        return resolve(self.context.without_requires, values)

    def objection(self, candidate: Candidate, measured: dict[str, float]) -> str | None:
        """The `require` that it breaks with these figures."""
        made = attempt(replace(self.context, measured=measured), like(candidate))
        return None if isinstance(made, Candidate) else made.cause.message

    def allows_sizes(self, candidate: Candidate, params: int, flops: int) -> bool:
        """Whether it would meet every `require` if it were so large, as a part of an ensemble."""
        others = {"params": params - candidate.params, "flops": flops - candidate.flops}
        context = replace(self.context, others=others)
        return isinstance(attempt(context, like(candidate)), Candidate)
