"""A range's ends and step -> its domain."""

from decimal import Decimal

from nasdsl.diagnostics import Mistake
from nasdsl.expressions.domains import Domain, Interval, Listed, Stepped
from nasdsl.ir.expressions import Range, Value
from nasdsl.limits import MAX_FACTORS, MAX_NUMBER
from nasdsl.syntax.printer import show, show_value
from nasdsl.vocabulary.kinds import is_number


class EmptyRange(Mistake):
    """Where earlier decisions gave the ends, this only rules the candidate out."""


def range_domain(written: Range, numbers: list[Value], takes_fractions: bool) -> Domain:
    for part, number in zip(written.parts, numbers, strict=True):
        if not is_number(number):
            hint = "a range is like `1..4`, `32:256:32`, `16:256:x2` or `1e-4:1e-2:log`"
            raise Mistake(part.span, f"a range needs numbers, not `{show_value(number)}`", hint)
    low, high, *step = numbers
    is_whole = all(isinstance(number, int) for number in numbers)
    if low > high:
        raise EmptyRange(written.span, "this range runs backwards", "put the lower end first")
    if written.style in ("log", "factor") and low <= 0:
        hint = "use a small number, or list the values: `0|1e-4|1e-3`"
        raise Mistake(written.low.span, "a range that multiplies must start above 0", hint)
    if written.style == "run" and not is_whole:
        hint = f"write `{show(written.low)}:{show(written.high)}` for any number between"
        raise Mistake(written.span, "`..` counts in whole numbers", hint)
    if step:
        return (_stepped if written.style == "step" else _multiplied)(written, *numbers)
    if low == high:
        return Listed([low])
    is_whole &= written.style == "run" or not takes_fractions
    if is_whole and written.style != "log":
        return Stepped(low, 1, high - low + 1)
    return Interval(low, high, is_log=written.style == "log", is_whole=is_whole)


def _exact(number: float) -> int | Decimal:
    return number if isinstance(number, int) else Decimal(repr(number))


def _stepped(written: Range, low: float, high: float, step: float) -> Domain:
    if step <= 0:
        raise Mistake(written.span, "the step must be above 0", "a range is `from:to:step`")
    start, stride = _exact(low), _exact(step)
    quotient = Decimal(_exact(high) - start) / stride
    if quotient > MAX_NUMBER:
        raise Mistake(written.span, "this step is too small", "leave it out: `0.0:0.5`")
    domain = Stepped(start, stride, int(quotient) + 1)
    if quotient != int(quotient):
        raise _missed_end(written, domain.nth(domain.size - 1), domain.nth(domain.size))
    return domain


def _multiplied(written: Range, low: float, high: float, factor: float) -> Domain:
    values = [_exact(low)]
    while values[-1] < _exact(high):
        if factor <= 1 or len(values) > MAX_FACTORS:
            hint = f"use a factor such as `x2`; the limit is {MAX_FACTORS} values"
            raise Mistake(written.span, "this factor is too small", hint)
        values.append(values[-1] * _exact(factor))
    plain = [value if isinstance(value, int) else float(value) for value in values]
    if plain[-1] != high:
        raise _missed_end(written, *plain[-2:])
    return Listed(plain)


def _missed_end(written: Range, below: float, above: float) -> Mistake:
    message = f"the steps of this range miss its upper end, {show(written.high)}"
    return Mistake(written.span, message, f"end it at {below} or {above}")
