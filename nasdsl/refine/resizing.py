"""A range or a choice -> its text, drawn in around some values and pushed out at one end."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from math import ceil, floor, log
from typing import Literal

from nasdsl.expressions.domains import Domain, Interval
from nasdsl.ir.expressions import Choice, Constant, Range, Value
from nasdsl.syntax.printer import show

End = Literal["lower", "upper"]
MARGIN, REACH = 0.1, 0.5
"""As shares of a range: what stays on either side of the values, and what an edge gains."""


def resized(written: Choice | Range, domain: Domain, values: list[Value], edge: End | None) -> str:
    if isinstance(written, Choice):
        return _choice(written, domain, values, edge)
    old = (domain.at(0), domain.at(1))
    if isinstance(domain, Interval):
        ends = _interval_ends(domain, values, edge)
    else:
        ends = _ladder_ends(written, domain, values, edge)
    low, high = (
        part if new == before else Constant(span=part.span, value=new, text=_literal(new))
        for part, new, before in zip((written.low, written.high), ends, old, strict=True)
    )
    return show(written.model_copy(update={"low": low, "high": high}))


def _interval_ends(domain: Interval, values: list[float], edge: End | None) -> tuple[float, float]:
    first, last = domain.low, domain.high

    def at(place: float, rounding: str) -> float:
        exact = first * (last / first) ** place if domain.is_log else first + (last - first) * place
        if domain.is_whole:
            return floor(exact) if rounding == ROUND_FLOOR else ceil(exact)
        width = exact * min(1, log(last / first)) if domain.is_log else last - first
        unit = Decimal(1).scaleb(Decimal(width).adjusted() - 1)
        return float(Decimal(f"{exact:.12g}").quantize(unit, rounding))

    low = max(first, at(domain.position(min(values)) - MARGIN, ROUND_FLOOR))
    high = min(last, at(domain.position(max(values)) + MARGIN, ROUND_CEILING))
    further = [REACH, REACH / 2, REACH / 5]
    if edge == "lower":
        low = _first_sensible([at(-share, ROUND_FLOOR) for share in further], first, low)
    if edge == "upper":
        high = _first_sensible([at(1 + share, ROUND_CEILING) for share in further], last, high)
    return low, high


def _ladder_ends(
    written: Range, domain: Domain, values: list[float], edge: End | None
) -> tuple[float, float]:
    assert domain.size is not None
    last, first = domain.size - 1, domain.nth(0)

    def rung(index: int) -> Value:
        if written.style != "factor":
            return domain.nth(index)
        assert isinstance(written.step, Constant)
        exact = Decimal(repr(first)) * Decimal(repr(written.step.value)) ** index
        if isinstance(domain.nth(last), int):
            return int(exact) if exact == int(exact) else 0  # No size lies below an odd one.
        return float(exact)

    margin = max(_neighbours(values), floor(MARGIN * last))
    low = rung(max(0, round(domain.position(min(values)) * last) - margin))
    high = rung(min(last, round(domain.position(max(values)) * last) + margin))
    reach = 1 if written.style == "factor" else max(1, floor(REACH * last))
    further = [reach, ceil(reach / 2), 1]
    if edge == "lower":
        low = _first_sensible([rung(-steps) for steps in further], first, low)
    if edge == "upper":
        high = _first_sensible([rung(last + steps) for steps in further], rung(last), high)
    return low, high


def _choice(written: Choice, domain: Domain, values: list[Value], edge: End | None) -> str:
    """Three or more numbers show how the series would go on."""
    texts = dict(zip(domain.values(), map(show, written.alternatives), strict=True))
    if not domain.ordered:
        return "|".join(text for value, text in texts.items() if value in values)
    series = sorted(texts)
    low, high, margin = series.index(min(values)), series.index(max(values)), _neighbours(values)
    kept = series[max(0, low - margin) : high + margin + 1]
    shown = [texts[value] for value in kept]
    if edge and len(series) >= 3:
        a, b, end = series[-3:] if edge == "upper" else series[2::-1]
        is_even = round(end - b, 12) == round(b - a, 12) or 0 in (a, b)
        after = 2 * end - b if is_even else end * end / b
        is_whole = all(isinstance(value, int) for value in series)
        after = round(after) if is_whole else float(f"{after:.{6 if is_even else 1}g}")
        if not series[0] <= after <= series[-1] and _first_sensible([after], end, end) == after:
            shown.insert(len(shown) if edge == "upper" else 0, _literal(after))
    return "|".join(shown)


def _neighbours(values: list[Value]) -> int:
    """A single number keeps those beside it, so that something is left to search."""
    return int(len(set(values)) == 1)


def _first_sensible(candidates: list[float], end: float, otherwise: float) -> float:
    """A size stays above 0, and a share stays between 0 and 1."""

    def is_sensible(new: float) -> bool:
        if isinstance(new, int):
            return new > 0
        return new >= 0 and (new < 1 or end > 1)

    return next(filter(is_sensible, candidates), otherwise)


def _literal(number: float) -> str:
    if isinstance(number, float) and 0 < abs(number) < 0.01:
        return f"{Decimal(repr(number)):e}"
    return repr(number)
