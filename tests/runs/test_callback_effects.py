"""What a search makes of its callbacks: the training recipe, and whether a run goes on."""

import keras
import pytest
from keras import callbacks
from runs.simulated import Listener, run_search

pytestmark = pytest.mark.usefixtures("simulated")


class StopAt(keras.callbacks.Callback):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = logs["loss"] < self.loss


class HalveRate(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2


@pytest.mark.parametrize(
    ("callback", "is_plain"),
    [
        (callbacks.CSVLogger("log.csv"), False),
        (callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: print(logs)), False),
        (callbacks.EarlyStopping(), False),
        (StopAt(0.1), False),
        (callbacks.EarlyStopping(restore_best_weights=True), True),
        (callbacks.ReduceLROnPlateau(), True),
        (callbacks.ModelCheckpoint("model.keras"), True),
        (HalveRate(), True),
    ],
)
def test_only_a_callback_that_uses_the_model_changes_the_recipe(callback, is_plain):
    messages = Listener()
    run = run_search(trials=1, callbacks=[callback], listener=messages)
    assert (run.best.candidate.training.schedule == "constant") == is_plain
    assert any("`train` defaults to `optimizer=adam" in line for line in messages) == is_plain


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (StopAt(0.1), StopAt(0.1), True),
        (callbacks.CSVLogger("monday.csv"), callbacks.CSVLogger("tuesday.csv"), True),
        (StopAt(0.1), StopAt(0.2), False),
        (
            callbacks.LearningRateScheduler(lambda epoch, rate: 0.9 * rate),
            callbacks.LearningRateScheduler(lambda epoch, rate: 0.5 * rate),
            False,
        ),
    ],
)
def test_a_changed_callback_starts_another_run(first, second, is_same):
    paths = [run_search(trials=1, callbacks=[callback]).path for callback in (first, second)]
    assert (paths[0] == paths[1]) == is_same
