"""What a graph assumes of Keras, whatever the user's `keras.json` says."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from nasdsl.ir.device import BACKENDS

DEFAULTS = {"image_data_format": "channels_last", "floatx": "float32", "epsilon": 1e-7}
SHARING_A_GPU = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Otherwise the first model takes all of a card, and the workers of a search get none."""


def configure_environment() -> None:
    """Call this before Keras is imported: it has no effect on a backend that has started."""
    if not find_spec("tensorflow"):  # Keras would default to it.
        os.environ.setdefault("KERAS_BACKEND", next(filter(find_spec, BACKENDS), "tensorflow"))
    for name, value in SHARING_A_GPU.items():
        os.environ.setdefault(name, value)


def import_keras(preferred_backend: str) -> None:
    """Import Keras with an installed backend. `KERAS_BACKEND` or an earlier import overrides it."""
    configure_environment()
    if "KERAS_BACKEND" not in os.environ:
        os.environ["KERAS_BACKEND"] = next(filter(find_spec, (preferred_backend, *BACKENDS)))
        try:
            import_module("keras")
        finally:
            del os.environ["KERAS_BACKEND"]


@contextmanager
def keras_defaults() -> Iterator[None]:
    """For building or running a model. The user's own settings are back afterwards."""
    configure_environment()
    from keras import config

    own, policy = {name: getattr(config, name)() for name in DEFAULTS}, config.dtype_policy()

    def apply(settings: dict[str, object], policy: object) -> None:
        for name, value in settings.items():
            getattr(config, f"set_{name}")(value)
        config.set_dtype_policy(policy)

    apply(DEFAULTS, "float32")
    try:
        yield
    finally:
        apply(own, policy)
