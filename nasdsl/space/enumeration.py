"""Listing every candidate, depth first through decisions that depend on one another."""

from collections.abc import Iterator

from nasdsl.diagnostics import Diagnostic
from nasdsl.expressions.evaluator import Decision
from nasdsl.ir.expressions import Value
from nasdsl.space.interpreter.context import Context
from nasdsl.space.interpreter.single import Attempt, attempt


class Odometer:
    """Each pass asks for the same positions as the last, until the one that has just advanced."""

    def __init__(self) -> None:
        self._wheels: list[list[int]] = []
        self._next = 0

    def position(self, size: int) -> int:
        if self._next == len(self._wheels):
            self._wheels.append([0, size])
        self._next += 1
        return self._wheels[self._next - 1][0]

    def advance(self) -> bool:
        """False once every way has been tried."""
        del self._wheels[self._next :]
        self._next = 0
        while self._wheels:
            wheel = self._wheels[-1]
            wheel[0] += 1
            if wheel[0] < wheel[1]:
                return True
            self._wheels.pop()
        return False


def in_order(context: Context, *, ends_only: bool = False) -> Iterator[Attempt]:
    """With `ends_only`, a continuous decision takes its two ends, and an inert one its first."""
    odometer = Odometer()

    def choose(decision: Decision) -> Value:
        domain = decision.domain
        if ends_only and decision.is_inert:
            return domain.nth(0)
        if domain.size is not None:
            return domain.nth(odometer.position(domain.size))
        if ends_only:
            return domain.at(odometer.position(2))
        message = "a grid cannot cover a range with no step"
        hint = "give it a step, list its values with `|`, or use another strategy"
        raise context.spec.error(Diagnostic(decision.span, message, hint))

    while True:
        yield attempt(context, choose, gives_up_early=True)
        if not odometer.advance():
            return
