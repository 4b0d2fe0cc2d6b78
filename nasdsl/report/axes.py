"""A run's decisions as typed columns, made from the values that its trials took."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nasdsl.ir.expressions import Value
from nasdsl.report.wording import by_statement, names_in
from nasdsl.results.result import Result
from nasdsl.syntax.printer import brief_value
from nasdsl.vocabulary.kinds import is_number


@dataclass(frozen=True)
class Axis:
    name: str
    is_numeric: bool
    is_conditional: bool
    """Whether there is a trial in which it has no effect."""
    levels: list[Any]
    """The distinct cells, in order."""

    def cell(self, value: Value) -> float | str:
        """A number on a numeric axis, and otherwise text."""
        return value if self.is_numeric else brief_value(value)


def axes_of(results: Sequence[Result]) -> list[Axis]:
    names = by_statement(names_in(result.values for result in results))
    columns: dict[str, list[Value]] = {name: [] for name in names}
    for result in results:
        for name, value in result.values.items():
            columns[name].append(value)
    axes = []
    for name, values in columns.items():
        is_numeric = all(map(is_number, values))
        levels = sorted(set(values if is_numeric else map(brief_value, values)))
        axes.append(Axis(name, is_numeric, len(values) < len(results), levels))
    return axes
