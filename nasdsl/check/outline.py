"""The tree of decisions, as the checker gathers it."""

from collections.abc import Iterator
from typing import NamedTuple

from nasdsl.ir.expressions import Choice, Expression, Items, Range
from nasdsl.ir.spec import Branch, child
from nasdsl.ir.statements import If
from nasdsl.syntax.printer import show_bare

Branches = tuple[Branch, ...]


class Extent(NamedTuple):
    """What some statements add to a candidate."""

    branches: Branches = ()
    size: float = 0
    """The most statements that they expand to."""


def together(extents: list[Extent], *, exclusive: bool = False) -> Extent:
    sizes = [extent.size for extent in extents]
    branches = tuple(branch for extent in extents for branch in extent.branches)
    return Extent(branches, max(sizes, default=0) if exclusive else sum(sizes))


def under_condition(statement: If, then: Extent, otherwise: Extent) -> Extent:
    condition = show_bare(statement.condition)
    titles = (f"if {condition}", "else" if then.branches else f"unless {condition}")
    branches = tuple(
        Branch(span=statement.span, name="", text=title, children=side.branches)
        for title, side in zip(titles, (then, otherwise), strict=True)
        if side.branches
    )
    return Extent(branches, max(then.size, otherwise.size))


def decisions_in(value: Expression, name: str) -> Iterator[Branch]:
    if isinstance(value, Choice | Range):
        yield Branch(span=value.span, name=name, value=value)
    if isinstance(value, Choice):
        for alternative in value.alternatives:
            yield from decisions_in(alternative, name)
    elif isinstance(value, Items):
        for index, item in enumerate(value.items):
            yield from decisions_in(item, child(name, index))
