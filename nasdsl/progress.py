"""How a long step says how far it has got."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int], None]
"""Takes the step's title, how much of it is done, and how much there is in all."""


def ignore_progress(title: str, done: int, count: int) -> None:
    pass
