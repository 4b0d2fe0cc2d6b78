"""The changes that one statement makes to a state: reading its options, adding its layer."""

from collections.abc import Callable, Mapping

from nasdsl.diagnostics import Mistake, Span
from nasdsl.expressions.calls import Callee
from nasdsl.expressions.domains import Domain
from nasdsl.expressions.evaluator import SHAPE_NAMES, Decision, Reader, Undecided, wrong_value
from nasdsl.expressions.ranges import EmptyRange
from nasdsl.expressions.scope import Closure, Deferred, Site
from nasdsl.ir.expressions import Choice, Expression, Name, Range, Value
from nasdsl.ir.spec import unnumbered
from nasdsl.layers.definition import Layer
from nasdsl.layers.structures import COUNT, FROM, model_word
from nasdsl.layers.tensor import Misfit
from nasdsl.space.interpreter.context import Context
from nasdsl.space.interpreter.state import RuledOut, State, WrongGuess
from nasdsl.space.steps import Guess, Step, expand
from nasdsl.syntax.printer import show_value
from nasdsl.vocabulary.kinds import OutOfRange, WrongValue
from nasdsl.vocabulary.options import Option, Word

_STEP_COUNTER = Word("input.size", "")
"""Reading it settles `sequences=auto`, as a layer that needs the steps would."""


class NeedsData(Mistake):
    def __init__(self, span: Span) -> None:
        hint = "name the data, or its shape: `data shape=28x28x1 classes=10`"
        super().__init__(span, "this needs to know the shape of the data", hint)


class Builder(Reader):
    """Works on one state, for one statement."""

    def __init__(
        self,
        context: Context,
        state: State,
        choose: Callable[[Decision], Value],
        guess: Callable[[str], bool],
    ) -> None:
        """`guess` says whether the `auto` option of the layer at a path takes its rare value."""
        super().__init__(context.classes)
        self.context, self.spec, self.state = context, context.spec, state
        self._choose, self._guess = choose, guess
        self.path = ""
        self._direct: Expression | None = None
        self._is_source = False

    def decide(
        self, written: Choice | Range, site: Site, name: str, option: Option | None
    ) -> Value:
        if name in self.state.values and not self.spec.rewires:
            return self.state.values[name]
        domain, is_fixed = self._domain(written, site, option)
        if option is None or written is not self._direct:
            return self.make(Decision(name, domain, written.span, site.path))
        is_inert = option.inert and is_fixed and not self._is_watched(name)
        return self.make(Decision(name, domain, written.span, site.path, option is COUNT, is_inert))

    def make(self, decision: Decision) -> Value:
        state, name = self.state, decision.name
        if name not in state.values:
            state.values[name] = self._choose(decision)
            state.decisions[name] = decision
        if self.spec.rewires:
            state.readers.add((name, self.path))
        return state.values[name]

    def free_name(self, name: Name, site: Site, is_operand: bool) -> Value:
        is_value = is_operand or ("." in name.name and not self._is_source)
        if name.name not in self.spec.mentioned or not is_value:
            return name.name
        fact = self.state.find_fact(name.name, site.path)
        if fact is None:
            hint = "share the value through a `let`"
            raise RuledOut(name.span, f"`{name.name}` is read where it has no value", hint)
        full, value = fact
        if self.spec.rewires:
            # The decisions behind it have an effect here, even if its own layer goes unread.
            owner, readers = f"{full.rpartition('.')[0] or full}.", self.state.readers
            behind = [made for made, reader in readers if f"{reader}.".startswith(owner)]
            readers.update((made, self.path) for made in behind)
        return value

    def measure(self, name: Name, site: Site) -> int:
        if name.name == _STEP_COUNTER.name and self.state.open_guesses:
            self.settle(_STEP_COUNTER, self.state.last)
        if self.spec.rewires and isinstance(site.origin, Step) and name.name != "classes":
            self.state.measured.add((site.origin, self.path))
        try:
            return super().measure(name, site)
        except Undecided:
            if self.context.signature is None:
                raise NeedsData(name.span) from None
            misfits = (step.misfit for step in self.state.last.history() if step.misfit)
            raise next(misfits, RuledOut(name.span, "the layer before this does not fit")) from None

    def callee(self, word: Expression, site: Site, name: str = "") -> Callee:
        self.path = site.path
        value = self.value(word, site, name)
        callee = value if isinstance(value, Closure) else model_word(str(value))
        if callee is None:
            hint = "choose between layers and blocks: `let op = identity|cell`"
            raise Mistake(word.span, f"`{show_value(value)}` is not a layer or a block", hint)
        return callee

    def force(self, deferred: Deferred, option: Option | None) -> Value:
        value = super().force(deferred, option)
        self.note(deferred.name, value)
        return value

    def note(self, name: str, value: Value) -> None:
        if self._is_watched(name) and value is not None:
            self.state.facts[name] = value

    def option(self, option: Option, expression: Expression, site: Site) -> Value:
        name = f"{site.path}.{option.name}"
        self.path, self._direct, self._is_source = site.path, expression, option is FROM
        value = self.value(expression, site, name, option)
        try:
            value = option.kind.convert(value)
        except WrongValue as problem:
            mistake = wrong_value(option, value, expression.span, problem)
            if isinstance(problem, OutOfRange):
                raise RuledOut(
                    expression.span, mistake.diagnostic.message, "change what it is made of"
                ) from None
            raise mistake from None
        self.note(name, value)
        return value

    def options(self, word: Word, given: Mapping[str, Expression], site: Site) -> dict[str, Value]:
        """The given options that have an effect."""
        known = word.by_name
        values = {
            key: self.option(known[key], expression, site)
            for key, expression in given.items()
            if known[key].when is None
        }
        for key, expression in given.items():
            if (when := known[key].when) and when(word.defaults | values):
                values[key] = self.option(known[key], expression, site)
        for option in word.options if self.spec.watched else ():
            if option.name not in given:
                self.note(f"{site.path}.{option.name}", option.default)
        return values

    def add(
        self, layer: Layer, options: dict[str, Value], path: str, span: Span, *inputs: Step
    ) -> None:
        """Apply a layer to the inputs, by default the last step."""
        state = self.state
        inputs = inputs or (state.last,)
        guesses = self.settle(layer, *inputs) if state.open_guesses else ()
        if (lookahead := layer.lookahead) and options.get(lookahead.option, "auto") == "auto":
            value = lookahead.other if self._guess(path) else lookahead.usual
            options = options | {lookahead.option: value}
            guesses += (Guess(path, lookahead, value),)
            state.open_guesses |= {guesses[-1]}
        step = Step(None, path, inputs, guesses, layer, tuple(options.items()))
        forms = tuple([source.form for source in inputs])
        if None not in forms:
            try:
                fragment = step.fragment = expand(layer, step.options, forms)
            except Misfit as misfit:
                step.misfit = RuledOut(span, str(misfit), misfit.hint)
                if not self.spec.rewires:
                    raise step.misfit from None
            else:
                step.form = fragment.form
                state.params += fragment.params
                state.flops += fragment.flops
        state.last = step

    def settle(self, word: Word, *inputs: Step) -> tuple[Guess, ...]:
        """Test the guesses that reach this word, and return those that it leaves open."""
        state, still_open = self.state, []
        reaching = dict.fromkeys(guess for step in inputs for guess in step.guesses)
        for guess in filter(state.open_guesses.__contains__, reaching):
            called_for = guess.lookahead.settle(word)
            if called_for is None:
                still_open.append(guess)
            elif called_for != guess.value:
                raise WrongGuess(guess.path)
            else:
                state.open_guesses -= {guess}
        return tuple(still_open)

    def _is_watched(self, name: str) -> bool:
        return bool(self.spec.watched) and unnumbered(name) in self.spec.watched

    def _domain(
        self, written: Choice | Range, site: Site, option: Option | None
    ) -> tuple[Domain, bool]:
        """The domain, and whether it is the same for every candidate."""
        key = (id(written), option is not None and option.kind.takes_fractions)
        if key in self.context.domains:
            return self.context.domains[key], True
        names = {part.name for part in written.walk() if isinstance(part, Name)}
        is_fixed = not any(
            name in site.scope or name in self.spec.mentioned or name in SHAPE_NAMES
            for name in names
        )
        try:
            domain = self.domain(written, site, option)
        except EmptyRange as empty:
            if is_fixed:
                raise
            raise RuledOut(written.span, empty.diagnostic.message, empty.diagnostic.hint) from None
        if is_fixed:
            self.context.domains[key] = domain
        return domain, is_fixed
