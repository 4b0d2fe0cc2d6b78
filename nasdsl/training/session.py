"""The progress of one training: its epochs, validation scores, early stopping and checkpoint."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, final

import keras
import numpy as np

from nasdsl.data.evaluation import Evaluation, Thresholds
from nasdsl.data.preprocessor import unscaling
from nasdsl.data.split import Array, Rows
from nasdsl.emit.builder import instantiate
from nasdsl.emit.recipe import PLATEAU_DECAY
from nasdsl.ir.metrics import metrics_for
from nasdsl.training.callbacks import CallbackRunner
from nasdsl.training.checkpoint import Checkpoint, Position
from nasdsl.training.job import Epoch
from nasdsl.training.program import PreparedJob
from nasdsl.training.trainer import Trainer


class DivergedError(ArithmeticError):
    pass


@final
class Session:
    """A training whose variables are in `slot` of `trainer`."""

    def __init__(
        self, prepared: PreparedJob, checkpoint: Checkpoint | None, trainer: Trainer, slot: int
    ) -> None:
        self.job, self.batches, self.split = prepared.job, prepared.batches, prepared.batches.split
        self._trainer, self._slot = trainer, slot
        job, checkpoint = self.job, checkpoint or Checkpoint(Position())
        self.position, self._predictions = checkpoint.position, checkpoint.predictions
        self._half_predictions = list(checkpoint.half_predictions)
        self._best_weights = [] if self.position.best_epoch is None else checkpoint.best_weights
        self._monitor = job.training.watched(job.objective)
        self._unscaling = list(map(instantiate, unscaling(self.split.target_scales, job.training)))
        self.epochs: list[Epoch] = []
        """Those that ended during the current job."""
        self.error: Exception | None = None

        self._callbacks: CallbackRunner | None = None
        if job.callbacks is not None:
            self._callbacks = CallbackRunner(
                job.callbacks,
                trainer.get_callback_model(),
                job.training.epochs,
                self.batches.steps_per_epoch,
                checkpoint.callbacks,
            )

    @property
    def progress(self) -> float:
        return self.position.epoch + self.position.step / self.batches.steps_per_epoch

    @property
    def is_active(self) -> bool:
        """Whether the current job requires more steps."""
        return not (self.error or self.position.finished) and self.position.epoch < self.job.until

    @property
    def remaining_steps(self) -> int:
        """In the current epoch."""
        return self.batches.count_steps(self.position.epoch) - self.position.step

    def begin_epoch(self) -> Rows:
        """Start or resume the current epoch. Returns the rows that it has yet to train on."""
        position, batches = self.position, self.batches
        if self._callbacks and position.step == 0:
            self._callbacks.hooks.on_epoch_begin(position.epoch)
        rows = batches.get_epoch_rows(self.job.seed, position.epoch)
        end = batches.count_examples(batches.count_steps(position.epoch))
        return rows[position.step * batches.batch_size : end]

    def record_steps(self, row_count: int, loss_sum: float) -> None:
        self._check_finite({"loss": loss_sum})
        self.position.step += math.ceil(row_count / self.batches.batch_size)
        self.position.loss_sum = loss_sum

    def get_validation_rows(self) -> Rows:
        rows, size = self.split.validation, self.job.validation_size
        if size is None or size >= len(rows):
            return rows
        return np.random.default_rng(0).permutation(rows)[:size]

    def end_epoch(self, outputs: Array | None) -> None:
        """`outputs` are the model's for `get_validation_rows()`, or None if there are no rows."""
        position = self.position
        metrics = {"loss": position.loss_sum / self.batches.count_examples(position.step)}
        predictions: list[Array] = []
        thresholds: Thresholds = ()
        if outputs is not None:
            rows, predicted = self.get_validation_rows(), self._restore_units(outputs)
            # Per-pixel predictions are too large to store.
            predictions = [] if self.split.signature.answer_axes else [predicted]
            evaluation = self._create_evaluation()
            thresholds = evaluation.thresholds(rows, predicted)
            metrics |= evaluation.scores(rows, predicted, thresholds)
        self._check_finite(metrics)

        epoch = Epoch(metrics, position.seconds)
        position.epoch += 1
        position.step, position.loss_sum, position.seconds = 0, 0.0, 0.0
        position.finished = self.remaining_steps <= 0
        if outputs is not None:
            self._record_validation(metrics, predictions, thresholds)
            self._record_halves(predicted)
        if self._callbacks:
            self._callbacks.hooks.on_epoch_end(position.epoch - 1, dict(metrics))
            position.finished |= bool(self._callbacks.hooks.model.stop_training)
            if position.finished:
                self._callbacks.hooks.on_train_end(dict(metrics))
        self.epochs.append(epoch)

    def create_checkpoint(self) -> Checkpoint:
        position = self.position
        if position.finished:
            weights = self._best_weights or self._trainer.get_scored_weights(self._slot)
            return Checkpoint(
                position,
                weights,
                predictions=self._predictions,
                half_predictions=self._half_predictions,
            )
        # A callback may have changed the weights since they were scored.
        is_latest_best = position.best_epoch == self.progress and not self._callbacks
        callback_state: list[dict[str, Any]] = self._callbacks.state() if self._callbacks else []
        return Checkpoint(
            position,
            **self._trainer.get_state(self._slot)._asdict(),
            best=[] if is_latest_best else self._best_weights,
            predictions=self._predictions,
            half_predictions=self._half_predictions,
            callbacks=callback_state,
        )

    def _restore_units(self, outputs: Any) -> Array:
        """This runs outside the compiled program, which is then the same for every fold."""
        for layer in self._unscaling:
            outputs = keras.ops.convert_to_numpy(layer.call(outputs))
        return np.asarray(outputs)

    def _create_evaluation(self) -> Evaluation:
        job, supported = self.job, metrics_for(self.split.signature.asked)
        names = [job.objective.metric, self._monitor.metric, *job.metrics]
        if self._callbacks:
            names += [name for name in self._callbacks.monitors if name in supported]
        evaluation = Evaluation.of(self.split, job.training, job.objective, names)
        return replace(evaluation, penalty=partial(self._trainer.get_penalty, self._slot))

    def _check_finite(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise DivergedError(f"{name} became {value} in epoch {self.position.epoch + 1}")

    def _record_halves(self, predictions: Array) -> None:
        """Keep the predictions of the best epoch by each half of the rows, for cross-fitting."""
        job, split, merits = self.job, self.split, self.position.half_merits
        if split.halves is None or len(predictions) < len(split.validation):
            return
        evaluation = Evaluation.of(split, job.training, job.objective, [job.objective.metric])
        halves = np.asarray(split.halves)[split.validation]
        for half in (0, 1):
            rows, own = split.validation[halves == half], predictions[halves == half]
            scores = evaluation.scores(rows, own, evaluation.thresholds(rows, own))
            merit = list(job.objective.merit(scores))
            if len(merits) == half or merit > merits[half]:
                sample = split.sample_pixels(split.sample_rows(predictions))
                merits[half : half + 1] = [merit]
                self._half_predictions[half : half + 1] = [np.array(sample)]

    def _record_validation(
        self, metrics: dict[str, float], predictions: list[Array], thresholds: Thresholds
    ) -> None:
        """Keep the best epoch, and apply early stopping and the plateau schedule."""
        position, training, objective = self.position, self.job.training, self.job.objective
        best_metrics = position.best_metrics
        is_best = best_metrics is None or objective.merit(metrics) > objective.merit(best_metrics)
        if is_best:
            position.best_metrics, position.best_epoch = metrics, position.epoch
            position.thresholds, self._predictions = list(thresholds), predictions
            self._best_weights = self._trainer.get_scored_weights(self._slot)
        gain = self._monitor.gain(metrics[self._monitor.metric])
        position.finished |= position.stops_after(position.epoch, training, gain, is_best=is_best)

        if training.schedule == "plateau":
            monitor, factor = training.watched_for_plateaus(objective), training.decay
            if position.lowers_after(training, monitor.gain(metrics[monitor.metric])):
                self._trainer.update_learning_rate(
                    self._slot,
                    lambda rate: min(rate, max(rate * (factor or PLATEAU_DECAY), training.min_lr)),
                )
