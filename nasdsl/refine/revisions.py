"""What the best trials say about each range and choice of the spec."""

from dataclasses import dataclass
from math import isqrt

from nasdsl.diagnostics import Span
from nasdsl.expressions.domains import Domain
from nasdsl.ir.expressions import Choice, Constant, Expression, Range, Value
from nasdsl.ir.spec import Branch, unnumbered
from nasdsl.refine.resizing import End, resized
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun

FEWEST_LEADERS, MOST_LEADERS = 3, 10
FEWEST_FOR_AN_EDGE = 5
"""Scored trials. With fewer, a best value at the end of its range is chance."""
AT_THE_END, NEAR_THE_END = 0.1, 0.25
"""As shares of a range: where the winner is, and most of the leaders, at an edge."""


@dataclass(frozen=True)
class Revision:
    name: str
    """Without repetition numbers."""
    span: Span
    narrowed: str
    widened: str
    """Narrowed too, on the side that is not the edge."""
    edge: End | None
    """Set only where the range can go further."""


def leaders_of(run: StoredRun) -> list[Result]:
    """The best few trials, with the whole Pareto front or the ensemble's members."""
    first: dict[str, Result] = {}  # A candidate may have trials of several lengths.
    for result in run.top(len(run.trials)):
        first.setdefault(repr(result.values), result)
    best = list(first.values())[: min(MOST_LEADERS, max(FEWEST_LEADERS, isqrt(len(first))))]
    members = map(run.trial, run.ensemble.votes if run.ensemble else ())
    return list(dict.fromkeys([*best, *members, *(run.front if run.objectives[1:] else ())]))


def revisions(run: StoredRun) -> list[Revision]:
    """One for each place in the text, which may stand for many decisions."""
    written = {branch.span: branch for branch in written_decisions(run)}
    chosen: dict[Span, list[tuple[Result, Domain, Value]]] = {}
    for result in leaders_of(run):
        for name, decision in result.candidate.decisions.items():
            if decision.span in written and name in result.candidate.values:
                choice = (result, decision.domain, result.candidate.values[name])
                chosen.setdefault(decision.span, []).append(choice)

    found = []
    for span, branch in written.items():
        domains = {str(domain): domain for _, domain, _ in chosen.get(span, ())}
        if len(domains) != 1 or not _can_be_rewritten(branch.value, *domains.values()):
            continue
        assert isinstance(branch.value, Choice | Range)
        [domain] = domains.values()
        values = [value for _, _, value in chosen[span]]
        winning = [value for result, _, value in chosen[span] if result is run.best]
        is_telling = domain.ordered and len(run.top(FEWEST_FOR_AN_EDGE)) == FEWEST_FOR_AN_EDGE
        edge = _edge(domain, winning, values) if is_telling else None
        if not domain.ordered:
            values += _untried(run, branch, domain)
        narrowed = resized(branch.value, domain, values, None)
        widened = resized(branch.value, domain, values, edge)
        edge = None if widened == narrowed else edge
        found.append(Revision(unnumbered(branch.name), span, narrowed, widened, edge))
    return found


def written_decisions(run: StoredRun) -> list[Branch]:
    return [branch for top in run.spec.outline for branch in top.walk() if branch.value]


def _can_be_rewritten(value: Expression | None, domain: Domain) -> bool:
    if isinstance(value, Range):
        is_question_mark = value.low.span == value.span
        return not is_question_mark and all(isinstance(part, Constant) for part in value.parts)
    return isinstance(value, Choice) and len(value.alternatives) == domain.size


def _untried(run: StoredRun, branch: Branch, domain: Domain) -> list[Value]:
    """Nothing speaks against a value that no trial has had."""
    family = unnumbered(branch.name)
    values = (item for result in run.trials for item in result.values.items())
    tried = {domain.find(value) for name, value in values if unnumbered(name) == family}
    return [value for value in domain.values() if value not in tried]


def _edge(domain: Domain, winning: list[Value], values: list[Value]) -> End | None:
    ends: dict[End, float] = {"lower": 0.0, "upper": 1.0}
    for end, place in ends.items():
        is_won_there = any(abs(domain.position(value) - place) <= AT_THE_END for value in winning)
        near = sum(abs(domain.position(value) - place) <= NEAR_THE_END for value in values)
        if is_won_there and 2 * near > len(values):
            return end
    return None
