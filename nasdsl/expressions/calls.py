"""Matching a statement with the layer, structure or block that its word stands for."""

from nasdsl.diagnostics import Mistake, Span
from nasdsl.expressions.scope import Closure
from nasdsl.ir.expressions import Expression
from nasdsl.ir.statements import Use
from nasdsl.limits import MAX_STATEMENTS
from nasdsl.vocabulary.options import Word

Callee = Word | Closure


def keys_of(callee: Callee) -> list[str]:
    options = callee.block.parameters if isinstance(callee, Closure) else callee.options
    return [option.name for option in options]


def arguments_of(use: Use, callee: Callee) -> dict[str, Expression]:
    """In the order written. Where a word is a choice, each callee takes the options it has."""
    keys = keys_of(callee)
    main = {keys[0]: use.main} if use.main and keys else {}
    return main | {key: value for key, value in use.given.items() if key in keys}


def too_many_statements(span: Span) -> Mistake:
    hint = f"the limit is {MAX_STATEMENTS:,} statements, with repetitions and blocks written out"
    return Mistake(span, "this makes the model too large", hint)


def second_head(span: Span) -> Mistake:
    hint = "remove it: the output layer is added for you. To change that layer, write `output ...`"
    return Mistake(span, "this looks like the output layer", hint)
