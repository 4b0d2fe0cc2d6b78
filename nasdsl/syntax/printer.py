"""Values, expressions and statements -> one line of the language."""

import json
import re

from nasdsl.ir.expressions import (
    Choice,
    Constant,
    Dimensions,
    Expression,
    Items,
    Name,
    Operation,
    Range,
    Seconds,
    Value,
)
from nasdsl.ir.statements import Statement, Use, uses

RESERVED = frozenset({"true", "false", "if", "else", "and", "or", "not"})
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# From the loosest to the tightest, as in the grammar.
_ORDER = [("if",), ("or",), ("and",), ("not",), _COMPARISONS, ("+", "-"), ("*", "/", "//", "%")]
_SIGN, _POWER, _ATOM = range(len(_ORDER), len(_ORDER) + 3)
_LEVELS = {name: level for level, names in enumerate(_ORDER) for name in names} | {"^": _POWER}


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def show_value(value: Value) -> str:
    """As it would be written in a spec."""
    match value:
        case bool():
            return str(value).lower()
        case Seconds():
            return f"{value:.15g}s"
        case str():
            is_word = re.fullmatch(r"[^\W\d]\w*", value) and value not in RESERVED
            return str(value) if is_word else quoted(value)
        case Dimensions():
            return "x".join(map(str, value))
        case tuple() | list():
            return f"[{', '.join(map(show_value, value))}]"
    return repr(value)


def brief_value(value: Value) -> str:
    """For tables: rounded, and without quotes."""
    if isinstance(value, str):
        return str(value)
    return f"{value:.4g}" if isinstance(value, float) else show_value(value)


def show(expression: Expression) -> str:
    """As an option's value, so an operation stands in parentheses."""
    match expression:
        case Constant(text=text) | Name(name=text):
            return text
        case Items(items=items):
            return f"[{', '.join(map(show, items))}]"
        case Choice(alternatives=alternatives):
            return "|".join(map(show, alternatives))
        case Range(style="run", low=low, high=high):
            return f"{show(low)}..{show(high)}"
        case Range(style=style, low=low, high=high, step=step):
            last = {"log": ":log", "factor": ":x", "step": ":"}.get(style, "")
            return f"{show(low)}:{show(high)}{last}{show(step) if step else ''}"
    assert isinstance(expression, Operation)
    is_signed = _level(expression) == _SIGN and _level(expression.operands[0]) == _ATOM
    return show_bare(expression) if is_signed else _operand(expression, _ATOM)


def show_bare(expression: Expression) -> str:
    """As a condition, with only the parentheses that it needs."""
    if not isinstance(expression, Operation):
        return show(expression)
    operator, level = expression.operator, _level(expression)
    match operator, expression.operands:
        case "[]", [items, index]:
            return f"{_operand(items, _ATOM)}[{show_bare(index)}]"
        case "if", [condition, yes, no]:
            return f"{_operand(yes, 1)} if {_operand(condition, 1)} else {show_bare(no)}"
        case "not" | "-", [operand]:
            return f"{'not ' if operator == 'not' else '-'}{_operand(operand, level)}"
        case "^", [base, exponent]:
            return f"{_operand(base, _ATOM)} ^ {_operand(exponent, _SIGN)}"
        case _, [left, right] if level < _ATOM:
            first = _operand(left, level + (operator in _COMPARISONS))
            return f"{first} {operator} {_operand(right, level + 1)}"
    return f"{operator}({', '.join(map(show_bare, expression.operands))})"


def _level(expression: Expression) -> int:
    if not isinstance(expression, Operation):
        return _ATOM
    if expression.operator == "-" and len(expression.operands) == 1:
        return _SIGN
    return _LEVELS.get(expression.operator, _ATOM)


def _operand(expression: Expression, least: int) -> str:
    text = show_bare(expression)
    return text if _level(expression) >= least else f"({text})"


def show_use(use: Use) -> str:
    count = "" if use.count is None else f"[{show(use.count)}]" if use.is_indexed else "?"
    parts = [use.word + count, *([show(use.main)] if use.main else [])]
    parts += [f"{option.key}={show(option.value)}" for option in use.options]
    if use.body is not None:
        parts.append(f"{{ {'; '.join(map(show_use, uses(use.body)))} }}")
    return " ".join(parts)


def alternatives_of(body: tuple[Statement, ...]) -> dict[str, Use]:
    """The values of a `oneof`: its statements' names, else their words, else their text."""
    statements = [statement for statement in body if isinstance(statement, Use)]
    titles = [use.plain("name") or use.word for use in statements]
    alternatives: dict[str, Use] = {}
    for title, use in zip(titles, statements, strict=True):
        text = title if titles.count(title) == 1 else show_use(use)
        alternatives[use.label if text in alternatives else text] = use
    return alternatives
