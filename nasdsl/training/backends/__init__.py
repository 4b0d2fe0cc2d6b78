"""One module for each Keras backend, each with the members of `BackendModule`."""

from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Protocol, cast

import keras

from nasdsl.data.split import Array
from nasdsl.ir.device import COMPILED_BACKENDS
from nasdsl.ir.graph import Graph
from nasdsl.training.predictor import Predict
from nasdsl.training.program import PreparedJob, Program
from nasdsl.training.trainer import Trainer


class BackendModule(Protocol):
    def create_trainer(self, program: Program, sample_job: PreparedJob) -> Trainer:
        """`sample_job` provides the dtypes and sizes of the data; it is not loaded."""

    def build_inference_model(self, graph: Graph) -> keras.Model:
        """A model that consists of Keras's own layers."""

    def create_predict_function(self, model: keras.Model, sample: Any) -> Predict:
        """For inputs with the dtypes of `sample`. The weights must not change afterwards."""

    def predict_once(self, model: keras.Model, x: Any) -> Array:
        """The quickest way to run a model on one small batch."""

    def create_host_scope(self) -> AbstractContextManager[object]:
        """A scope for work outside the compiled functions, such as creating variables."""

    def disable_optimizations(self) -> AbstractContextManager[object]:
        """A scope for code that runs once, and so takes longer to compile than to run."""

    def has_accelerator(self) -> bool: ...


def get_backend_module(program: Program | None = None) -> BackendModule:
    """The module of the active backend, or the generic one if that cannot train `program`."""
    name = keras.backend.backend()
    # JAX's trainer has no stateful Keras model for callbacks to use.
    if name not in COMPILED_BACKENDS or (name == "jax" and program and program.exclusive_job_key):
        name = "generic"
    return cast(BackendModule, import_module(f"{__name__}.{name}"))
