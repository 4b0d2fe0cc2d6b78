"""What can be told of an expression's values before any decision is made."""

from collections.abc import Iterator

from nasdsl.diagnostics import Mistake
from nasdsl.expressions.evaluator import ConstantReader, Undecided
from nasdsl.expressions.scope import Deferred, Site
from nasdsl.ir.expressions import Choice, Constant, Expression, Name, Operation, Range, Value
from nasdsl.vocabulary.options import Option

VALUES_TRIED = 3
"""At the start of a range. Its first steps and its end show any value of a wrong kind."""


def leaves(
    expression: Expression, site: Site, *, follow: bool = True
) -> Iterator[tuple[Expression, Site]]:
    """The alternatives that a value can come down to, through choices and names."""
    for part, part_site, bound in _alternatives(expression, site, follow):
        if bound is None:
            yield part, part_site


def names_followed(expression: Expression, site: Site) -> Iterator[Name]:
    """The `let`s and parameters on the way to those alternatives."""
    for part, _, bound in _alternatives(expression, site, follow=True):
        if bound is not None and isinstance(part, Name):
            yield part


def samples(leaf: Expression, site: Site, option: Option | None = None) -> list[Value]:
    """A constant's value, or a range's first few and last; none if a decision comes first."""
    if type(leaf) is Constant:
        return [leaf.value]
    try:
        if not isinstance(leaf, Range):
            return [ConstantReader(None).value(leaf, site)]
        domain = ConstantReader(None).domain(leaf, site, option)
    except Undecided:
        return []
    first = map(domain.nth, range(min(domain.size or 1, VALUES_TRIED)))
    return [*first, domain.at(1.0), *([] if domain.size else [domain.at(0.37)])]


def known_values(leaf: Expression, site: Site) -> list[Value]:
    """As `samples`, where any mistake is reported elsewhere."""
    try:
        return samples(leaf, site)
    except Mistake:
        return []


def possible(expression: Expression, site: Site) -> list[Value] | None:
    """Some of the values that it can take, with the largest among them; None if unknown."""
    found = [known_values(*leaf) for leaf in leaves(expression, site)]
    return [value for values in found for value in values] if all(found) else None


def _alternatives(
    expression: Expression, site: Site, follow: bool
) -> Iterator[tuple[Expression, Site, Deferred | None]]:
    pending, seen = [(expression, site)], set()
    while pending:
        expression, site = pending.pop()
        bound = site.scope.get(expression.name) if type(expression) is Name else None
        if type(bound) is Deferred:
            yield expression, site, bound
            if follow and bound not in seen:
                seen.add(bound)
                pending.append((bound.expression, bound.site))
        elif type(expression) is Choice:
            pending += [(part, site) for part in reversed(expression.alternatives)]
        else:
            if type(expression) is Operation and expression.operator == "if":
                sides = expression.operands[1:]
                pending += [(part, site) for part in sides if not _has_let(part, site)]
            yield expression, site, None


def _has_let(expression: Expression, site: Site) -> bool:
    names = (part.name for part in expression.walk() if isinstance(part, Name))
    return any(isinstance(site.scope.get(name), Deferred) for name in names)
