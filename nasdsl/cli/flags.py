"""Values on the command line are written as they are in a spec."""

from contextlib import suppress

from nasdsl.diagnostics import Mistake
from nasdsl.errors import UsageError
from nasdsl.expressions.evaluator import ConstantReader, Undecided
from nasdsl.expressions.scope import Site
from nasdsl.ir.expressions import Seconds, Value
from nasdsl.ir.statements import Let
from nasdsl.syntax.parser import parse_text


def value_of(text: str) -> Value:
    """What is not a constant stays text, as the values of a `oneof` may be."""
    parsed = parse_text(f"let value = {text}", "flag")
    match parsed.statements:
        case [Let(value=expression)] if not parsed.diagnostics:
            with suppress(Undecided, Mistake):
                return ConstantReader(None).value(expression, Site({}, ""))
    return text.strip()


def assignments(flag: str, texts: list[str]) -> dict[str, Value]:
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(
                f"{flag} takes NAME=VALUE, not `{text}`. `nasdsl check` lists the names."
            )
        values[name.strip()] = value_of(value)
    return values


def seconds(text: str) -> float:
    value = value_of(text)
    if not isinstance(value, Seconds):
        raise UsageError(
            f"--time takes a time with its unit, such as 90s, 10min or 2h, not `{text}`."
        )
    return float(value)
