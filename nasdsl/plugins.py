"""Installed packages that add layers or strategies."""

from functools import cache

from nasdsl.errors import UsageError

GROUP = "nasdsl.plugins"


@cache
def load_plugins() -> bool:
    """Import them. False if there are none."""
    from importlib.metadata import entry_points

    entries = entry_points(group=GROUP)
    for entry in entries:
        try:
            entry.load()
        except Exception as error:
            raise UsageError(f"The plugin `{entry.name}` failed to load: {error!r}") from error
    return bool(entries)
