"""Statements as they are written."""

from collections.abc import Iterator
from functools import cached_property

from nasdsl.diagnostics import Span
from nasdsl.ir.expressions import Constant, Expression, Located, Name, Range


class Statement(Located):
    pass


class Assignment(Located):
    """`key=value`. The span is the key's."""

    key: str
    value: Expression


class Use(Statement):
    """`word[count] main key=value ... { body }`: a layer, block call, structure or setting."""

    word: str
    count: Expression | None = None
    main: Expression | None = None
    options: tuple[Assignment, ...] = ()
    body: tuple[Statement, ...] | None = None
    label: str = ""
    """Its part in the names of decisions."""

    @property
    def word_span(self) -> Span:
        return self.span._replace(end=self.span.start + len(self.word))

    @cached_property
    def given(self) -> dict[str, Expression]:
        return {option.key: option.value for option in self.options}

    @cached_property
    def is_indexed(self) -> bool:
        """Whether its repetitions are numbered in names. One that is merely optional is not."""
        match self.count:
            case None | Range(style="run", low=Constant(value=0), high=Constant(value=1)):
                return False
        return True

    def plain(self, key: str) -> str | None:
        """The text of an option, such as `name`, that is never evaluated."""
        match self.given.get(key):
            case Name(name=text) | Constant(value=str(text)):
                return text
        return None


class Let(Statement):
    """The span is the name's, as for blocks and their parameters."""

    name: str
    value: Expression

    @cached_property
    def reads_input(self) -> bool:
        names = (part.name for part in self.value.walk() if isinstance(part, Name))
        return any(name.startswith("input.") for name in names)


class Parameter(Located):
    name: str
    default: Expression | None = None


class Block(Statement):
    name: str
    parameters: tuple[Parameter, ...]
    body: tuple[Statement, ...]


class If(Statement):
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


class Require(Statement):
    condition: Expression


class Import(Statement):
    source: str
    shipped: bool
    """Written as a bare word, not as a path in quotes."""


def uses(statements: tuple[Statement, ...]) -> Iterator[Use]:
    """The `Use`s of one body, with those under its `if`s."""
    for statement in statements:
        if isinstance(statement, Use):
            yield statement
        elif isinstance(statement, If):
            yield from uses(statement.then + statement.otherwise)
