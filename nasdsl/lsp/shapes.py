"""The shapes that one statement puts out, in a few candidates."""

from math import prod
from random import Random
from typing import final

from nasdsl.diagnostics import Span
from nasdsl.ir.data import Shape
from nasdsl.ir.expressions import Value
from nasdsl.ir.spec import Spec
from nasdsl.ir.statements import Use
from nasdsl.space.candidate import Candidate
from nasdsl.space.interpreter.context import Context
from nasdsl.space.interpreter.single import Choose, SingleWalk
from nasdsl.space.interpreter.state import Place, State, States

DRAWS = 30
STATEMENTS = 1000
"""No further candidate is drawn once this many statements have been built."""


def output_shapes(spec: Spec, word: Span) -> tuple[list[Shape], bool]:
    """The shapes, smallest first, and whether they come from allowed candidates.

    Where none of those turns up, ruled-out ones show how far the network gets.
    """
    if spec.data.signature is None:
        return [], False
    context = Context(spec, spec.data.signature)
    shapes: dict[bool, set[Shape]] = {True: set(), False: set()}
    work = 0
    for seed in range(DRAWS):
        trace = _Trace(context, word, _chooser(seed))
        made = trace.attempt()
        shapes[isinstance(made, Candidate)] |= trace.shapes
        work += made.work
        if work > STATEMENTS:
            break
    is_allowed = bool(shapes[True])
    return sorted(shapes[is_allowed], key=lambda shape: (prod(shape), shape)), is_allowed


@final
class _Trace(SingleWalk):
    """Builds one candidate and watches one statement, which may be a block or lie inside one."""

    def __init__(self, context: Context, word: Span, choose: Choose) -> None:
        super().__init__(context, choose)
        self._word = word
        self.shapes: set[Shape] = set()

    def run(self) -> list[tuple[State, dict[str, Value]]]:
        self.shapes.clear()  # Those of a run that guessed wrong.
        return super().run()

    def once(self, use: Use, place: Place, index: int, states: States) -> States:
        states = super().once(use, place, index, states)
        if use.word_span == self._word:
            self.shapes |= {state.last.shape for state in states if state.last.shape}
        return states


def _chooser(seed: int) -> Choose:
    """The first two candidates take the low and the high end of every range."""
    rng = Random(seed)
    return lambda decision: decision.domain.at(seed) if seed < 2 else decision.domain.draw(rng)
