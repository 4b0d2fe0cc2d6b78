"""The two jobs, as a spec for nasdsl and as the Keras code that the peers' users would write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SPECS = Path(__file__).parents[2] / "specs"
FASHION = Path("/usr/share/datasets/fashion-mnist")
PLAIN_RECIPE = "optimizer=adam schedule=constant average=false"
Choose = Callable[[str, Sequence[Any]], Any]


@dataclass(frozen=True)
class Task:
    spec: str
    batch: int
    build: Callable[[Choose], tuple[list[Any], float]]
    """Gives the hidden layers and the learning rate."""

    def model(self, choose: Choose, **options: Any) -> Any:
        import keras

        hidden, rate = self.build(choose)
        head = [keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")]
        model = keras.Sequential([keras.Input((28, 28, 1)), *hidden, *head])
        loss = "sparse_categorical_crossentropy"
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"], **options)
        return model

    def write_spec(self, folder: Path, options: str = "") -> Path:
        """The model and `train` line of the example, on the benchmark's data and budget.

        `options` are added to that line.
        """
        lines = (SPECS / self.spec).read_text().splitlines()
        kept = [line for line in lines if not line.startswith(("data", "search"))]
        kept = [f"{line} {options}" if line.startswith("train") else line for line in kept]
        path = folder / self.spec
        path.write_text("\n".join(['data "data.npz"', *kept]))
        return path


def _dense(choose: Choose) -> tuple[list[Any], float]:
    from keras import layers

    hidden = [layers.Flatten()]
    for name, widths in (("first", range(32, 513, 32)), ("second", range(16, 129, 16))):
        hidden.append(layers.Dense(choose(f"{name}.units", widths), activation="relu"))
        hidden.append(layers.Dropout(choose(f"{name}.dropout", (0.1, 0.2, 0.3, 0.4, 0.5))))
    return hidden, choose("train.lr", (1e-4, 1e-3, 1e-2))


def _conv(choose: Choose) -> tuple[list[Any], float]:
    from keras import layers

    widths = range(32, 257, 32)
    hidden = [layers.Conv2D(choose("stem.units", widths), 3, activation="relu"), layers.MaxPool2D()]
    for i in range(choose("body.count", range(1, 5))):
        hidden.append(layers.Conv2D(choose(f"body.{i}.units", widths), 3, activation="relu"))
    return hidden, 1e-3


TASKS = {"dense": Task("mlp_dropout.nas", 128, _dense), "conv": Task("fashion_cnn.nas", 64, _conv)}


def write_data(source: Path, folder: Path, train: int, validation: int) -> None:
    """Every tool reads this one file, so that all have the same split."""
    from nasdsl.data.portable.arrays import read_arrays, read_idx, read_numpy

    arrays = read_arrays(source, [read_numpy, read_idx])
    x, y = arrays["x_train"].reshape(-1, 28, 28, 1), arrays["y_train"]
    np.savez(
        folder / "data.npz",
        x_train=x[:train],
        y_train=y[:train],
        x_val=x[-validation:],
        y_val=y[-validation:],
        x_test=arrays["x_test"].reshape(-1, 28, 28, 1),
        y_test=arrays["y_test"],
    )


def read_part(folder: Path, part: str) -> tuple[Any, Any]:
    with np.load(folder / "data.npz") as arrays:
        return arrays[f"x_{part}"].astype("float32") / 255, arrays[f"y_{part}"]
