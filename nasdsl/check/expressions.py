"""Checks on expressions that need no candidate: names, words and constant values."""

from contextlib import suppress
from dataclasses import dataclass, field

from nasdsl.check.facts import Facts
from nasdsl.check.findings import Findings
from nasdsl.check.values import leaves, names_followed, possible, samples
from nasdsl.diagnostics import Mistake, Span, closest, suggest
from nasdsl.expressions.evaluator import SHAPE_NAMES, ConstantReader, Undecided, wrong_value
from nasdsl.expressions.operators import ARITHMETIC, EQUALITIES, check_call
from nasdsl.expressions.scope import Closure, Deferred, Site
from nasdsl.ir.expressions import Choice, Constant, Expression, Name, Operation, Range, Value
from nasdsl.ir.spec import unnumbered
from nasdsl.layers.structures import model_word
from nasdsl.syntax.printer import show
from nasdsl.vocabulary.kinds import WrongValue
from nasdsl.vocabulary.options import Option


@dataclass
class Expressions:
    findings: Findings
    facts: Facts
    used: set[int] = field(default_factory=set)
    """The ids of the blocks, and of the values of `let`s, that something names."""
    compared: dict[Span, tuple[str, list[Value]]] = field(default_factory=dict)
    """Words compared with a decision, and all the values of that decision at any call."""

    def check(self, expression: Expression, site: Site, *, is_operand: bool = False) -> None:
        match expression:
            case Name():
                self._name(expression, site, is_operand)
            case Operation():
                self._operation(expression, site)
            case Choice() | Range() if is_operand:
                hint = f"name it first: `let x = {show(expression)}`"
                self.findings.error(
                    expression.span, "a decision cannot be inside an expression", hint
                )
            case Range():
                for part in expression.parts:
                    self._number(part, site)
                with self.findings.collecting(), suppress(Undecided):
                    ConstantReader(None).domain(expression, site, None)
            case _:
                for part in expression.parts:
                    if isinstance(part, Range) and isinstance(expression, Choice):
                        hint = "list the values, or name the range with `let` and choose that name"
                        self.findings.error(part.span, "`|` chooses between single values", hint)
                    self.check(part, site, is_operand=is_operand)

    def check_condition(self, condition: Expression, site: Site) -> None:
        self._number(condition, site)
        with self.findings.collecting(), suppress(Undecided):
            if not isinstance(condition, Operation):
                ConstantReader(None).truth(condition, site)

    def mark_used(self, expression: Expression, site: Site) -> None:
        for part in expression.walk():
            bound = site.scope.get(part.name) if isinstance(part, Name) else None
            if isinstance(bound, Deferred | Closure):
                self.used.add(id(bound.expression if isinstance(bound, Deferred) else bound.block))

    def check_option(self, option: Option, expression: Expression, site: Site) -> None:
        for name in names_followed(expression, site) if option.kind.words else ():
            if name.name in option.kind.words:
                message = f"`{name.name}` is both a name of yours and a word of `{option.name}`"
                self.findings.error(name.span, message, "rename the `let` or the parameter")
        # An `if` may keep a `let`'s unsuitable values from the statement.
        for leaf, leaf_site in leaves(expression, site, follow=self.facts.is_sure):
            try:
                for value in samples(leaf, leaf_site, option):
                    option.kind.convert(value)
            except WrongValue as problem:
                if isinstance(leaf, Name) and not option.kind.words:
                    problem.hint = _name_hint(leaf, leaf_site, problem.hint)
                self.findings.add([wrong_value(option, value, leaf.span, problem).diagnostic])
            except Mistake as mistake:
                self.findings.add([mistake.diagnostic])

    def finish(self, file: str) -> None:
        # An imported block may well test for words that this spec never passes.
        for span, (word, values) in self.compared.items():
            if word not in values and span.file == file:
                hint = suggest(word, dict.fromkeys(map(str, values)))
                self.findings.error(span, f"`{word}` is not one of this decision's values", hint)

    def _is_word(self, expression: Expression, site: Site) -> bool:
        if isinstance(expression, Constant):
            return isinstance(expression.value, str)
        if not isinstance(expression, Name) or expression.name in SHAPE_NAMES:
            return False
        if expression.name in site.scope:
            return isinstance(site.scope[expression.name], Closure)
        return self.facts.find(expression, site.path) is None

    def _name(self, name: Name, site: Site, is_operand: bool) -> None:
        self.mark_used(name, site)
        is_dotted = "." in name.name
        if (is_operand or is_dotted) and self._is_word(name, site) and is_dotted:
            self._unknown(name, site)

    def _number(self, expression: Expression, site: Site) -> None:
        """An operand that cannot be a word."""
        self.check(expression, site, is_operand=True)
        if isinstance(expression, Name) and self._is_word(expression, site):
            self._unknown(expression, site)

    def _unknown(self, name: Name, site: Site) -> None:
        values = [key for key, bound in site.scope.items() if not isinstance(bound, Closure)]
        near = closest(unnumbered(name.name), [*values, *self.facts.values, *SHAPE_NAMES])
        is_dotted = "." in name.name
        hint = (
            "`nasdsl check` lists the names" if is_dotted else f"define it: `let {name.name} = ...`"
        )
        message = f"nothing before this is named `{name.name}`"
        self.findings.error(name.span, message, f"did you mean `{near}`?" if near else hint)

    def _operation(self, operation: Operation, site: Site) -> None:
        name, operands = operation.operator, operation.operands
        if operation.is_call:
            with self.findings.collecting():
                check_call(operation)
        for index, operand in enumerate(operands):
            if name in EQUALITIES or (name == "if" and index):
                self.check(operand, site, is_operand=True)
            else:
                self._number(operand, site)
        if name in EQUALITIES:
            self._comparison(*operands, site=site)
        elif name in ARITHMETIC and not any(isinstance(x, Name) for x in operation.walk()):
            with self.findings.collecting(), suppress(Undecided):
                ConstantReader(None).value(operation, site)

    def _comparison(self, *sides: Expression, site: Site) -> None:
        words = [side for side in sides if self._is_word(side, site)]
        others = [side for side in sides if not any(side is word for word in words)]
        if not others and isinstance(words[0], Name):
            self._unknown(words[0], site)
        if len(words) != 1:
            return
        word, other = words[0], others[0]
        fact = None
        if isinstance(other, Name) and other.name not in site.scope:
            fact = self.facts.find(other, site.path)
        values = self.facts.values[fact] if fact else possible(other, site)
        text = word.value if isinstance(word, Constant) else show(word)
        if values is None or text in values:
            self.compared[word.span] = (text, [text])
        elif len(values) > 1 or not isinstance(values[0], str):
            self.compared.setdefault(word.span, (text, values))


def _name_hint(name: Name, site: Site, otherwise: str) -> str:
    """For a word that stands where a number is wanted."""
    if isinstance(site.scope.get(name.name), Closure) or (
        name.name not in site.scope and model_word(name.name)
    ):
        return f"`|` chooses between values; for layers, write `oneof {{ ...; {name.name} }}`"
    if name.name in site.scope:
        return otherwise
    if near := closest(name.name, site.scope):
        return f"did you mean `{near}`?"
    return otherwise or f"define it first: `let {name.name} = ...`"
