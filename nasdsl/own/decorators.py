"""`nasdsl.loss`, `nasdsl.metric` and `nasdsl.layer`."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from nasdsl.emit.keras_defaults import keras_defaults
from nasdsl.errors import UsageError
from nasdsl.ir.expressions import Value
from nasdsl.ir.graph import STANDALONE, Call, call
from nasdsl.ir.metrics import CLASSIFICATION, LOSSES, METRICS, REGRESSION, Loss, Metric
from nasdsl.ir.own import DEFINED, OBJECTS, PLUGIN, Own
from nasdsl.layers import definition
from nasdsl.layers.tensor import Misfit, Tensor
from nasdsl.own.sources import remember_file
from nasdsl.vocabulary.kinds import Kind
from nasdsl.vocabulary.options import REQUIRED, Option

EVERY_TASK = (*CLASSIFICATION, *REGRESSION)


def loss(code: Any = None, *, name: str | None = None) -> Any:
    """Make a function of `y_true` and `y_pred`, or a `keras.Loss` class, a value of `loss=`."""
    if code is None:
        return partial(loss, name=name)
    name = name or _word_for(code)
    own = _formula(_define("loss", name, code, is_taken=name in (*LOSSES, "auto")), code)
    LOSSES[name] = Loss(EVERY_TASK, f"{STANDALONE}.OwnLoss", True, True, True, own)
    return code


def metric(code: Any = None, *, name: str | None = None, maximize: bool | None = None) -> Any:
    """Make such a function, or a `keras.Metric` class, the objective `val_NAME`.

    Without `maximize`, the spec's `maximize` or `minimize` gives its direction.
    """
    if code is None:
        return partial(metric, name=name, maximize=maximize)
    name = f"val_{(name or _word_for(code)).removeprefix('val_')}"
    own = _formula(_define("metric", name, code, is_taken=name in METRICS), code)
    METRICS[name] = Metric(EVERY_TASK, maximize=maximize, own=own)
    return code


def layer(name: Any, *options: Option, **traits: Any) -> Any:
    """Add a layer to the language: a `keras.Layer` class, or a function of Keras's own layers.

    A class's word is its name in snake case unless one is given, and its options are its arguments.
    """

    def define(code: Any) -> Any:
        if not isinstance(code, type):
            return definition.layer(name, *options, **traits)(code)
        if options or traits:
            raise UsageError(f"The options of {code.__name__} are its arguments: give no others.")
        return _class_layer(name if isinstance(name, str) else _word_for(code), code)

    return define(name) if isinstance(name, type) else define


def forget_own_code() -> None:
    registries: dict[str, Any] = {"loss": LOSSES, "metric": METRICS, "layer": definition.LAYERS}
    for kind, name in DEFINED:
        del registries[kind][name]
    DEFINED.clear()


def _word_for(code: Any) -> str:
    name = getattr(code, "__name__", "")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() if isinstance(code, type) else name


def _define(kind: str, name: str, code: Any, *, is_taken: bool) -> Own:
    own = Own(getattr(code, "__name__", ""))
    if not (callable(code) and own.isidentifier()):
        raise UsageError(f"A {kind} of your own is a function made with `def`, or a class.")
    if not name.isidentifier() or (is_taken and (kind, name) not in DEFINED):
        raise UsageError(f'`{name}` cannot name your {kind}: give it another with `name="..."`.')
    if any(
        each == own and OBJECTS[own] is not code
        for key, each in DEFINED.items()
        if key != (kind, name)
    ):
        raise UsageError(f"Two different pieces of your code are called `{own}`: rename one.")
    remember_file(code)
    DEFINED[kind, name], OBJECTS[own] = own, code
    return own


def _formula(own: Own, code: Any) -> Own | Call:
    """A class gives a new object each time, since a metric keeps what it has seen."""
    return call(own) if isinstance(code, type) else own


@dataclass(frozen=True)
class Argument(Kind):
    takes_fractions: bool = False

    def describe(self) -> str:
        return "a number, a word or a list"

    def convert(self, value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(self.convert, value))
        return str(value) if isinstance(value, str) else value


def _class_layer(name: str, kind: type) -> type:
    import keras

    if not issubclass(kind, keras.Layer):
        raise UsageError(f"{kind.__name__} is no subclass of keras.Layer.")
    options, own = _options_of(kind), Own(kind.__name__)
    defaults = {option.name: option.default for option in options}

    def build(x: Tensor, /, **values: Value) -> Tensor:
        given = {key: value for key, value in values.items() if value != defaults[key]}
        given = {key: None if value == "none" else value for key, value in given.items()}
        return _applied(Call(own, (), tuple(given.items())), partial(kind, **given), x)

    build.__module__, build.__doc__ = PLUGIN, kind.__doc__ or f"Your {kind.__name__}."
    definition.layer(name, *options)(build)
    _define("layer", name, kind, is_taken=False)
    keras.saving.register_keras_serializable(PLUGIN)(kind)
    return kind


def _options_of(kind: type) -> list[Option]:
    options = []
    for each in inspect.signature(kind.__init__).parameters.values():  # type: ignore[misc]
        is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if is_named and each.name not in ("self", "name"):
            is_plain = isinstance(each.default, int | float | str | tuple)
            default = REQUIRED if each.default is each.empty else each.default if is_plain else None
            is_real = isinstance(default, float) or each.annotation in (float, "float")
            options.append(Option(each.name, Argument(is_real), default, f"Of {kind.__name__}."))
    return options


def _applied(layer: Call, make: Callable[[], Any], x: Tensor) -> Tensor:
    """Only Keras can tell its shape and its weights. Its FLOPs are taken to be its kernels'."""
    import keras

    try:
        with keras_defaults():
            output = (built := make())(keras.Input(x.shape))
    except Exception as error:
        said = re.sub(r"\x1b\[\d+m", "", str(error)).split("Arguments received")[0].split()
        raise Misfit(f"{layer.name} fails on {x.describe()}: {' '.join(said)[-400:]}") from None
    shape = tuple(getattr(output, "shape", ())[1:])
    if not shape or None in shape:
        hint = "give it a `compute_output_shape`"
        raise Misfit(f"{layer.name} must give one tensor, whose shape is known", hint)
    sizes = [math.prod(weight.shape) for weight in built.weights]
    kernels = sum(size for size, w in zip(sizes, built.weights, strict=True) if len(w.shape) > 1)
    flops = 2 * kernels * math.prod(shape[:-1])
    return x.without_padding().then(layer, shape, params=sum(sizes), flops=flops)
