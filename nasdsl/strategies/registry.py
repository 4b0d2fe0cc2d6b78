"""The strategies that a spec can name. Importing this loads no numerical library."""

from nasdsl.errors import UsageError
from nasdsl.ir.search import SearchSettings
from nasdsl.plugins import load_plugins
from nasdsl.strategies.base import Strategy
from nasdsl.strategies.bayesian import Auto, Bayesian
from nasdsl.strategies.evolution import Evolution
from nasdsl.strategies.hyperband import Hyperband
from nasdsl.strategies.random_and_grid import Grid, RandomSearch

STRATEGIES: dict[str, type[Strategy]] = {
    "auto": Auto,
    "random": RandomSearch,
    "grid": Grid,
    "evolution": Evolution,
    "bayesian": Bayesian,
    "hyperband": Hyperband,
}


def register_strategy(name: str, cls: type[Strategy]) -> None:
    """Let specs say `search strategy=NAME`, with the options that the class declares."""
    if not (isinstance(cls, type) and issubclass(cls, Strategy)):
        raise UsageError(f"a strategy must be a subclass of nasdsl.Strategy, not {cls!r}")
    if not name.isidentifier():
        raise UsageError(f"a strategy's name must be one word, not {name!r}")
    # A notebook cell that is run twice defines its class twice.
    if name in STRATEGIES and _origin(STRATEGIES[name]) != _origin(cls):
        raise UsageError(f"there is already a strategy named `{name}`")
    for option in cls.options:
        if option.name in SearchSettings.model_fields:
            raise UsageError(f"`{option.name}` is already an option of every search")
    STRATEGIES[name] = cls


def find_strategy(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        load_plugins()
    if name not in STRATEGIES:
        raise UsageError(f"there is no strategy `{name}`: choose from {', '.join(STRATEGIES)}")
    return STRATEGIES[name]


def _origin(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__
