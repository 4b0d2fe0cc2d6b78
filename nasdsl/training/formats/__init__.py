"""Model files. Each is run by its own runtime, and must answer as Keras does.

Keras is imported on use, so that a format's name can be checked without it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nasdsl.data.portable.inputs import by_name
from nasdsl.errors import MissingExtraError, SearchError
from nasdsl.ir.deploy import FORMAT_OF, Deploy, Runtime

if TYPE_CHECKING:
    import keras

TOLERANCE = 1e-3
"""Of the largest answer. Runtimes round differently; a wrong conversion is off by far more."""
EXTRAS: dict[Runtime, tuple[str, tuple[str, ...]]] = {
    "litert": ("tflite", ("ai_edge_litert",)),
    "tflite_micro": ("micro", ("ai_edge_litert", "tflite_micro")),
    "onnx": ("onnx", ("tf2onnx", "onnxruntime")),
}


def is_installed(runtime: Runtime) -> bool:
    return all(map(find_spec, ("tensorflow", *EXTRAS[runtime][1])))


def require_installed(runtime: Runtime) -> None:
    if not is_installed(runtime):
        raise MissingExtraError(f"The {FORMAT_OF[runtime]} format", EXTRAS[runtime][0])


def converter(deploy: Deploy) -> Callable[..., bytes]:
    require_installed(deploy.runtime)
    module = import_module(f"{__name__}.{'onnx' if deploy.runtime == 'onnx' else 'litert'}")
    convert: Callable[..., bytes] = module.convert
    return convert


@contextmanager
def carrying(name: str) -> Iterator[None]:
    """Whatever goes wrong inside is put down to the format."""
    try:
        yield
    except OSError, MissingExtraError, SearchError:
        raise
    except Exception as error:
        # LiteRT's converter buries each complaint in a stack trace, and Keras's cause comes last.
        complaints = dict.fromkeys(re.findall(r": error: (.+)", str(error)))
        why = "; ".join(complaints)[:600] or str(error).strip()[-600:]
        raise SearchError(f"The {name} format cannot carry this model: {why}") from error


def check_answers(answers: Any, model: keras.Model, examples: Any) -> None:
    expected = _predictions(model, examples)
    difference = np.abs(np.asarray(answers) - expected).max()
    if not difference <= TOLERANCE * np.abs(expected).max():
        raise ValueError(f"its answers differ from Keras's by up to {difference:.3g}.")


def _predictions(model: keras.Model, examples: Any) -> Any:
    from nasdsl.training.backends import get_backend_module

    return get_backend_module().predict_once(model, examples)


def _keras(model: keras.Model, folder: Path, examples: Any) -> Any:
    import keras

    model.save(path := folder / "model.keras")
    return _predictions(keras.saving.load_model(path), examples)


def _savedmodel(model: keras.Model, folder: Path, examples: Any) -> Any:
    import keras
    import tensorflow as tf

    from nasdsl.training.formats.convertible import traced

    # `model.export` would leave augmentation layers switched on.
    archive = keras.export.ExportArchive()
    archive.track(model)
    function = traced(model, examples, batch=None)
    archive.add_endpoint("serve", function, function.input_signature)
    archive.write_out(path := str(folder / "savedmodel"), verbose=False)
    loaded = tf.saved_model.load(path)  # Its functions work only while it is held.
    return loaded.serve(*by_name(examples).values())


SAVERS = {"keras": _keras, "savedmodel": _savedmodel}
"""The formats that need no conversion. Each gives the answers of what it has written."""
FORMATS = (*SAVERS, *FORMAT_OF.values())
