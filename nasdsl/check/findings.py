"""What the passes collect as they go."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nasdsl.check.hints import option_hint
from nasdsl.diagnostics import Diagnostic, Mistake, Span
from nasdsl.ir.expressions import Expression, Items, Name, Range
from nasdsl.ir.statements import Use
from nasdsl.syntax.printer import show
from nasdsl.vocabulary.settings import SETTINGS


@dataclass
class Findings:
    diagnostics: dict[Span, Diagnostic] = field(default_factory=dict)
    """One for each place, since a block is checked at every call."""

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.diagnostics.values() if found.severity == "error"]

    @property
    def has_errors(self) -> bool:
        return any(found.severity == "error" for found in self.diagnostics.values())

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        for found in diagnostics:
            self.diagnostics.setdefault(found.span, found)

    def error(self, span: Span, message: str, hint: str = "") -> None:
        self.add([Diagnostic(span, message, hint)])

    def warn(self, span: Span, message: str, hint: str = "") -> None:
        self.add([Diagnostic(span, message, hint, "warning")])

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            self.add([mistake.diagnostic])

    def check_keys(self, use: Use, known: Collection[str], mains: Collection[str]) -> bool:
        """Whether each option is known and given once. `mains` are the keys that may be dropped."""
        seen = set(mains) if use.main else set()
        is_sound = True
        if use.main and (hint := _stray_value_hint(use, use.main, known, mains)):
            self.error(use.main.span, f"{use.word} cannot take `{show(use.main)}` like this", hint)
            return False
        for option in use.options:
            if option.key in seen:
                self.error(option.span, f"`{option.key}` is given twice", "remove one of them")
            elif option.key not in known:
                message = f"{use.word} has no option `{option.key}`"
                self.error(option.span, message, _unknown_option_hint(use, option.key, known))
                is_sound = False
            seen.add(option.key)
        return is_sound


def _stray_value_hint(
    use: Use, value: Expression, known: Collection[str], mains: Collection[str]
) -> str | None:
    """For a value without a key that was meant as something else."""
    match value:
        case Items(items=[_]) if not mains or not use.given.keys().isdisjoint(mains):
            return f"a count touches its word: `{use.word}{show(value)}`"
        case Range(style="uniform", low=Name(name=key), high=high) if key in known:
            return f"an option is written `{key}={show(high)}`"
    return None if mains else "write `key=value`, or start a new line for the next statement"


def _unknown_option_hint(use: Use, key: str, known: Collection[str]) -> str:
    homes = [word.name for word in SETTINGS.values() if key in word.by_name]
    if key in ("count", "layers", "repeat", "num_layers") and use.word not in SETTINGS:
        return f"a count follows the word: `{use.word}[1..4]`"
    if key == "objective":
        return "write a line such as `maximize val_accuracy`"
    if homes and use.word in SETTINGS:
        return f"it belongs on the `{homes[0]}` line"
    listed = f"it takes {', '.join(known)}" if known else "it takes none"
    return option_hint(key, known) or f"{listed}; to name a value, write `let {key} = ...`"
