"""Any Keras backend, one batch at a time through `train_on_batch`."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any, final

import keras
import numpy as np

from nasdsl.data.portable.inputs import count_rows, rows_of
from nasdsl.data.split import Array
from nasdsl.emit.builder import build_model
from nasdsl.ir.graph import Graph
from nasdsl.training.backends.stateful import StatefulTrainer
from nasdsl.training.batches import Chunk
from nasdsl.training.predictor import Predict
from nasdsl.training.program import PreparedJob, Program


@final
class GenericTrainer(StatefulTrainer):
    def __init__(self, program: Program, sample_job: PreparedJob) -> None:
        super().__init__(program, sample_job)
        self.model.compile(self.optimizer, self._loss)

    def get_callback_model(self) -> keras.Model:
        return self.model

    def _build_model(self, graph: Graph, *, is_trained: bool) -> keras.Model:
        return build_model(graph)

    def _create_predict_function(self, sample: Any) -> Predict:
        return create_predict_function(self._validation_model, sample)

    def _train_chunk(self, chunk: Chunk, loss_sum: float) -> float:
        batch_size, iterations = self.program.batch_size, self.optimizer.iterations
        for start in range(0, len(chunk.y), batch_size):
            rows = slice(start, start + batch_size)
            x, y, weights = (None if part is None else rows_of(part, rows) for part in chunk)
            if keras.backend.backend() == "torch":
                # Its dropout draws from a global generator, which is not in the checkpoint.
                import_module("torch").manual_seed((self._job.job.seed << 32) + int(iterations))
            self.model.reset_metrics()
            loss_sum += count_rows(x) * float(self.model.train_on_batch(x, y, weights))
            if self._average and self._average.is_due(step := int(iterations)):
                self._average.update(step)
        return loss_sum


create_trainer = GenericTrainer
build_inference_model = build_model
create_host_scope = disable_optimizations = nullcontext


def create_predict_function(model: keras.Model, sample: Any) -> Predict:
    predict: Predict = model.predict_on_batch
    return predict


def predict_once(model: keras.Model, x: Any) -> Array:
    return np.asarray(keras.ops.convert_to_numpy(model(x, training=False)))


def has_accelerator() -> bool:
    return keras.backend.backend() == "torch" and bool(import_module("torch").cuda.is_available())
