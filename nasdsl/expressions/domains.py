"""The values that one decision can take."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from math import exp, log
from random import Random

from nasdsl.ir.expressions import Value
from nasdsl.syntax.printer import show_value
from nasdsl.vocabulary.kinds import is_number


class Domain(ABC):
    size: int | None
    """None if it is continuous."""
    ordered: bool

    @abstractmethod
    def nth(self, index: int) -> Value:
        """In the order written. A continuous domain has only its lower end, at 0."""

    @abstractmethod
    def find(self, value: Value) -> Value | None:
        """The domain's own copy of an equal value."""

    @abstractmethod
    def position(self, value: Value) -> float:
        """From 0 for the lowest value to 1 for the highest."""

    @abstractmethod
    def at(self, position: float) -> Value:
        """The value nearest to a position."""

    @abstractmethod
    def __str__(self) -> str: ...

    def draw(self, rng: Random) -> Value:
        return self.nth(rng.randrange(self.size)) if self.size else self.at(rng.random())

    def values(self) -> Iterator[Value]:
        return map(self.nth, range(self.size or 0))


class Listed(Domain):
    size: int

    def __init__(self, items: Iterable[Value]) -> None:
        self.items = tuple(dict.fromkeys(items))
        self.size = len(self.items)
        self.ordered = all(map(is_number, self.items))

    @cached_property
    def _ranked(self) -> tuple[Value, ...]:
        return tuple(sorted(self.items)) if self.ordered else self.items

    def nth(self, index: int) -> Value:
        return self.items[index]

    def find(self, value: Value) -> Value | None:
        value = _with_tuples(value)
        return self.items[self.items.index(value)] if value in self.items else None

    def position(self, value: Value) -> float:
        return self._ranked.index(value) / max(1, self.size - 1)

    def at(self, position: float) -> Value:
        return self._ranked[round(_clipped(position) * (self.size - 1))]

    def __str__(self) -> str:
        return "|".join(map(show_value, self.items))


class Stepped(Domain):
    """Evenly spaced values, which are never listed, so that there can be any number of them."""

    size: int
    ordered = True

    def __init__(self, low: int | Decimal, step: int | Decimal, size: int) -> None:
        self.low, self.step, self.size = low, step, size

    def nth(self, index: int) -> Value:
        value = self.low + self.step * index
        return value if isinstance(value, int) else float(value)

    def _index(self, value: float) -> int:
        return round((Decimal(value) - self.low) / self.step)

    def find(self, value: Value) -> Value | None:
        if not is_number(value) or not self.nth(0) <= value <= self.nth(self.size - 1):
            return None
        own = self.nth(self._index(value))
        return own if own == value else None

    def position(self, value: Value) -> float:
        return self._index(value) / max(1, self.size - 1)

    def at(self, position: float) -> Value:
        return self.nth(min(self.size - 1, round(_clipped(position) * (self.size - 1))))

    def __str__(self) -> str:
        low, high = self.nth(0), self.nth(self.size - 1)
        return f"{low}..{high}" if self.step == 1 else f"{low}:{high}:{self.step}"


class Interval(Domain):
    """Any number between two ends. Whole ones only make sense here on a log scale."""

    ordered = True

    def __init__(self, low: float, high: float, *, is_log: bool, is_whole: bool = False) -> None:
        self.low, self.high, self.is_log, self.is_whole = low, high, is_log, is_whole
        self.size = int(high - low) + 1 if is_whole else None

    def nth(self, index: int) -> Value:
        return self.low + index

    def find(self, value: Value) -> Value | None:
        if not is_number(value) or not self.low <= value <= self.high:
            return None
        return (int(value) if value == int(value) else None) if self.is_whole else float(value)

    def position(self, value: Value) -> float:
        low, high, here = map(log if self.is_log else float, (self.low, self.high, value))
        return (here - low) / (high - low)

    def at(self, position: float) -> Value:
        low, high = map(log if self.is_log else float, (self.low, self.high))
        value = low + _clipped(position) * (high - low)
        value = exp(value) if self.is_log else value
        # Rounding to a ten-thousandth of the range keeps results and generated code readable.
        scale = value * min(1.0, high - low) if self.is_log else high - low
        rounded = round(value, 4 - Decimal(scale).adjusted())
        bounded = min(self.high, max(self.low, rounded))
        return round(bounded) if self.is_whole else float(bounded)

    def draw(self, rng: Random) -> Value:
        return self.at(rng.random())

    def __str__(self) -> str:
        return f"{self.low}:{self.high}{':log' if self.is_log else ''}"


def _clipped(position: float) -> float:
    return min(1.0, max(0.0, float(position)))


def _with_tuples(value: Value) -> Value:
    """JSON gives lists back."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
