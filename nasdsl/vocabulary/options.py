"""A word that starts a statement (a layer, a structure or a setting), and its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from nasdsl.ir.expressions import Value
from nasdsl.vocabulary.kinds import Kind

REQUIRED: Final = object()


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    default: Value
    """`REQUIRED`, or None where the documentation says what happens without it."""
    doc: str
    inert: bool = False
    """It never changes shapes or costs, so that counting need not try each of its values."""
    when: Callable[[Mapping[str, Value]], bool] | None = None
    """Whether it has an effect, given the other options."""


@dataclass(frozen=True, eq=False)
class Word:
    """Something that can start a statement. Its first option may drop its key."""

    name: str
    doc: str
    options: tuple[Option, ...] = ()
    elementwise: bool = False
    """It treats a sequence's steps and a vector alike."""

    @cached_property
    def by_name(self) -> dict[str, Option]:
        return {option.name: option for option in self.options}

    @cached_property
    def defaults(self) -> dict[str, Value]:
        return {option.name: option.default for option in self.options}
