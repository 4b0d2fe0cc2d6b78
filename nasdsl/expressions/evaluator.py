"""The evaluator. Its subclasses say how a decision is made and where other values come from."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from nasdsl.diagnostics import Mistake, Span, suggest
from nasdsl.expressions import operators
from nasdsl.expressions.domains import Domain, Listed
from nasdsl.expressions.ranges import range_domain
from nasdsl.expressions.scope import Deferred, Site
from nasdsl.ir.expressions import Choice, Constant, Expression, Items, Name, Operation, Range, Value
from nasdsl.limits import MAX_EXPRESSION_DEPTH, MAX_STATEMENTS
from nasdsl.syntax.printer import show_bare, show_value
from nasdsl.vocabulary.kinds import OutOfRange, WrongValue
from nasdsl.vocabulary.options import Option

SHAPE_NAMES = ("input.units", "input.size", "classes")


class Undecided(Exception):
    """The value rests on a decision that this reader will not make."""


class Decision(NamedTuple):
    name: str
    domain: Domain
    span: Span
    owner: str
    """The path of the statement outside which nothing can read it."""
    is_count: bool = False
    is_inert: bool = False
    """It is known to change no shape, cost or other decision."""


class Unevaluated(str):
    """An alternative that rests on other decisions. It goes by its text until it is chosen."""

    expression: Expression

    @classmethod
    def of(cls, expression: Expression) -> Self:
        alternative = cls(show_bare(expression))
        alternative.expression = expression
        return alternative


class Reader(ABC):
    def __init__(self, classes: int | None) -> None:
        self.classes = classes
        self._known: dict[Deferred, Value] = {}
        self._depth = 0

    @abstractmethod
    def decide(
        self, written: Choice | Range, site: Site, name: str, option: Option | None
    ) -> Value:
        """One of the values of `self.domain(...)`."""

    @abstractmethod
    def free_name(self, name: Name, site: Site, is_operand: bool) -> Value:
        """The value of a name that is not in scope: another statement's value, or a plain word."""

    def value(
        self, expression: Expression, site: Site, name: str = "", option: Option | None = None
    ) -> Value:
        """`name` is for any decision made here, and `option` is what the value is for."""
        if type(expression) is Constant:
            return expression.value
        if type(expression) is Name:
            return self.named(expression, site, option, is_operand=False)
        if type(expression) is Operation:
            self._descend(expression)
            try:
                return self._operate(expression, site)
            finally:
                self._depth -= 1
        if type(expression) is Items:
            return self._items(expression, site, name, option)
        assert type(expression) is Choice or type(expression) is Range
        chosen = self.decide(expression, site, name, option)
        if type(chosen) is Unevaluated:
            return self.value(chosen.expression, site, name, option)
        return chosen

    def operand(self, expression: Expression, site: Site) -> Value:
        if type(expression) is Name:
            return self.named(expression, site, None, is_operand=True)
        return self.value(expression, site)

    def truth(self, expression: Expression, site: Site) -> bool:
        value = self.operand(expression, site)
        if not isinstance(value, bool):
            hint = f"compare it: `{show_bare(expression)} == {show_value(value)}`"
            raise Mistake(expression.span, f"`{show_value(value)}` is not true or false", hint)
        return value

    def named(self, name: Name, site: Site, option: Option | None, *, is_operand: bool) -> Value:
        if name.name not in site.scope:
            if name.name in SHAPE_NAMES:
                return self.measure(name, site)
            return self.free_name(name, site, is_operand)
        bound = site.scope[name.name]
        if bound is None:
            raise Undecided
        return self.force(bound, option) if type(bound) is Deferred else bound

    def force(self, deferred: Deferred, option: Option | None) -> Value:
        if deferred not in self._known:
            self._descend(deferred.expression)
            try:
                value = self.value(deferred.expression, deferred.site, deferred.name, option)
            finally:
                self._depth -= 1
            self._known[deferred] = value
        return self._known[deferred]

    def domain(self, written: Choice | Range, site: Site, option: Option | None) -> Domain:
        if isinstance(written, Range):
            numbers = [self.operand(part, site) for part in written.parts]
            return range_domain(written, numbers, bool(option and option.kind.takes_fractions))
        constants = ConstantReader(self.classes)
        values = []
        for alternative in written.alternatives:
            try:
                values.append(constants.value(alternative, site))
            except Undecided:
                values.append(Unevaluated.of(alternative))
        return Listed(values)

    def measure(self, name: Name, site: Site) -> int:
        if name.name == "classes" and self.classes is not None:
            return self.classes
        if name.name == "classes" or site.shape is None:
            raise Undecided
        return site.shape[-1] if name.name == "input.units" else min(site.shape[:-1], default=1)

    def _operate(self, operation: Operation, site: Site) -> Value:
        operands = operation.operands
        match "" if operation.is_call else operation.operator:
            case "if":
                return self.operand(operands[1 if self.truth(operands[0], site) else 2], site)
            case "and":
                return self.truth(operands[0], site) and self.truth(operands[1], site)
            case "or":
                return self.truth(operands[0], site) or self.truth(operands[1], site)
            case "not":
                return not self.truth(operands[0], site)
            case "[]":
                return self._item(operation, site)
        return operators.apply(operation, [self.operand(part, site) for part in operands])

    def _item(self, operation: Operation, site: Site) -> Value:
        """Only the item that is asked for makes its decisions."""
        items, index = operation.operands[0], self.operand(operation.operands[1], site)
        bound = site.scope.get(items.name) if type(items) is Name else None
        while type(bound) is Deferred and type(bound.expression) is Name:
            bound = bound.site.scope.get(bound.expression.name)
        if type(bound) is Deferred and type(bound.expression) is Items and type(index) is int:
            written = bound.expression.items
            if -len(written) <= index < len(written):
                return self.force(bound.item(index % len(written)), None)
        return operators.apply(operation, [self.operand(items, site), index])

    def _items(self, items: Items, site: Site, name: str, option: Option | None) -> Value:
        numbered = enumerate(items.items)
        values = tuple(self.value(item, site, f"{name}.{i}", option) for i, item in numbered)
        flat = list(values)
        while len(flat) <= MAX_STATEMENTS and any(isinstance(value, tuple) for value in flat):
            flat = operators.spread(flat[: MAX_STATEMENTS + 1])
        if len(flat) > MAX_STATEMENTS:
            raise Mistake(items.span, "this list is too long", f"the limit is {MAX_STATEMENTS:,}")
        return values

    def _descend(self, expression: Expression) -> None:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            hint = f"the limit is {MAX_EXPRESSION_DEPTH} operators and names, one inside another"
            raise Mistake(expression.span, "this nests too deeply", hint)


class ConstantReader(Reader):
    """Works out what rests on no decision, and raises `Undecided` for the rest."""

    def decide(
        self, written: Choice | Range, site: Site, name: str, option: Option | None
    ) -> Value:
        raise Undecided

    def free_name(self, name: Name, site: Site, is_operand: bool) -> Value:
        if is_operand or "." in name.name:
            raise Undecided
        return name.name


def wrong_value(option: Option, value: Value, span: Span, problem: WrongValue) -> Mistake:
    shown, takes = show_value(value), option.kind.describe()
    if len(takes) > 60:
        hint = problem.hint or suggest(shown, option.kind.words) or f"it takes {takes}"
        return Mistake(span, f"`{option.name}` cannot be `{shown}`", hint)
    meaning = option.doc[:1].lower() + option.doc[1:].rstrip(".")
    hint = problem.hint or meaning * isinstance(problem, OutOfRange)
    return Mistake(span, f"`{option.name}` takes {takes}, not `{shown}`", hint)
