"""From the user's labels and values to what a network learns, and from its outputs to answers."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nasdsl.data.portable.labels import GAP_WORDS, YES_OR_NO, loose_key, places_among
from nasdsl.errors import DataError

IGNORE_INDEX = -1  # The encoded target of a pixel that is neither learned nor scored.


class Target(ABC):
    """`values` have a row for each example, and a column for each target column."""

    def rows(self, y: np.ndarray) -> np.ndarray:
        """An array of targets as such values."""
        return y.reshape(len(y), -1)

    def with_thresholds(self: Any, thresholds: Sequence[float]) -> Any:
        return replace(self, thresholds=thresholds)

    @abstractmethod
    def known(self, values: np.ndarray) -> np.ndarray:
        """Which rows have a target."""

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        """Named columns. A row of NaN gets empty answers."""


def distinct_values(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """And the place of each value among them."""
    if values.dtype == np.uint8:  # Masks have too many values to sort.
        present = np.zeros(256, bool)
        present[values] = True
        return np.flatnonzero(present).tolist(), (present.cumsum() - 1)[values]
    if values.dtype.kind not in "OS":
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct.tolist(), positions.reshape(values.shape)
    cells = values.ravel().tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
    texts = [value.decode() if isinstance(value, bytes) else value for value in places]
    return texts, np.fromiter(map(places.get, cells), int, len(cells)).reshape(values.shape)


def label_places(values: np.ndarray, labels: Sequence[Any]) -> np.ndarray:
    """Each value's place in `labels`, or -1 for a gap."""
    distinct, positions = distinct_values(values)
    places = places_among(distinct, labels)
    for value, place in zip(distinct, places, strict=True):
        if place < 0 and loose_key(value) not in GAP_WORDS:
            raise DataError(f"the target holds {value!r}, which is not one of the model's labels")
    return np.asarray(np.array(places, np.int32)[positions])


def with_gaps(values: list[Any]) -> Any:
    """In a form that pandas does not turn into floats for the sake of a None."""
    return np.array(values, object) if None in values else values


def probabilities(outputs: np.ndarray, labels: Sequence[Any]) -> dict[str, Any]:
    return {f"probability_{label}": outputs[:, place] for place, label in enumerate(labels)}


def chosen_labels(task: str, outputs: np.ndarray, thresholds: Any) -> np.ndarray:
    """Flags: each label above its threshold, or the one class that is most times its own."""
    levels = np.array(thresholds if len(thresholds) else 0.5, np.float64)
    if task != "multiclass":
        return outputs > levels
    return np.asarray((outputs / levels).argmax(axis=1)[:, None] == np.arange(outputs.shape[1]))


@dataclass(frozen=True)
class Classes(Target):
    """One of `labels`, from a column of them or from one-hot columns."""

    name: str
    labels: Sequence[Any]
    thresholds: Sequence[float] = ()

    def known(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] > 1:
            return np.ones(len(values), bool)
        return label_places(values[:, 0], self.labels) >= 0

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] > 1:
            return np.asarray(values.astype(float).argmax(axis=1), np.int32)
        return label_places(values[:, 0], self.labels)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        places = chosen_labels("multiclass", outputs, self.thresholds).argmax(axis=1)
        return self.named(places, outputs)

    def named(self, places: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
        answered = np.where(np.isnan(chances[:, 0]), -1, places).tolist()
        labels = [None if place < 0 else self.labels[place] for place in answered]
        return {self.name: with_gaps(labels)} | probabilities(chances, self.labels)


class TwoClasses(Classes):
    """The network's one output is the probability of the second label."""

    def encode(self, values: np.ndarray) -> np.ndarray:
        return super().encode(values).astype(np.float32)[:, None]

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        places = chosen_labels("binary", outputs, self.thresholds)[:, 0]
        return self.named(places, np.hstack([1 - outputs, outputs]))


@dataclass(frozen=True)
class Flags(Target):
    """Any number of `labels`, from a yes-or-no column for each."""

    labels: Sequence[Any]
    thresholds: Sequence[float] = ()

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((label_places(values, list(YES_OR_NO)) >= 0).all(axis=1))

    def encode(self, values: np.ndarray) -> np.ndarray:
        meanings = np.array(list(YES_OR_NO.values()), np.float32)
        return np.asarray(meanings[label_places(values, list(YES_OR_NO))])

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        chosen = chosen_labels("multilabel", outputs, self.thresholds).astype(int)
        flags = np.where(np.isnan(outputs), -1, chosen).T.tolist()
        applies = {
            str(label): with_gaps([None if flag < 0 else flag for flag in column])
            for label, column in zip(self.labels, flags, strict=True)
        }
        return applies | probabilities(outputs, self.labels)


def tags_in(cell: object) -> list[str]:
    return [tag.strip() for tag in re.split("[,;|]", str(cell)) if tag.strip()]


class Tags(Flags):
    """Also from one column that lists them, where an empty cell has none."""

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def encode(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] > 1:
            return super().encode(values)
        cells, positions = distinct_values(values[:, 0])
        lists = [tags_in(cell) for cell in cells]
        rows = np.repeat(np.arange(len(lists)), [len(tags) for tags in lists])
        places = label_places(np.array([tag for tags in lists for tag in tags]), self.labels)
        flags = np.zeros((len(lists), len(self.labels)), np.float32)
        flags[rows[places >= 0], places[places >= 0]] = 1
        return np.asarray(flags[positions])


@dataclass(frozen=True)
class Quantities(Target):
    names: Sequence[str]
    # Where float32 could not tell the values apart, the network answers their distance from this.
    origin: Sequence[float] = ()

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(~np.isnan(values.astype(float)).any(axis=1))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values.astype(float) - (self.origin or 0), np.float32)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        if self.origin:  # A forecast has each target once for each step ahead.
            outputs = outputs + np.resize(self.origin, outputs.shape[1])
        return dict(zip(self.names, outputs.T, strict=True))


@dataclass(frozen=True)
class Mixed(Target):
    """A column for each. What they learn stands side by side, with classes as one-hot flags."""

    parts: Sequence[Classes | Quantities]

    def known(self, values: np.ndarray) -> np.ndarray:
        each = [part.known(values[:, [at]]) for at, part in enumerate(self.parts)]
        return np.asarray(np.all(each, axis=0))

    def encode(self, values: np.ndarray) -> np.ndarray:
        columns = [part.encode(values[:, [at]]) for at, part in enumerate(self.parts)]
        flags = [
            y[:, None] == np.arange(self.width(part)) if y.ndim == 1 else y
            for part, y in zip(self.parts, columns, strict=True)
        ]
        return np.hstack(flags, dtype=np.float32)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for part in self.parts:
            own, outputs = np.hsplit(outputs, [self.width(part)])
            (name, answer), *chances = part.answers(own).items()
            found |= {name: answer} | {f"{name}_{key}": column for key, column in chances}
        return found

    @staticmethod
    def width(part: Target) -> int:
        return len(part.labels) if type(part) is Classes else 1


def as_cells(arrays: np.ndarray) -> np.ndarray:
    """A column with an array in each cell."""
    return np.fromiter(arrays, object, len(arrays))


@dataclass(frozen=True)
class Maps(Target):
    """An answer for each pixel. A label such as "#ff0000" is a colour."""

    pixel: Classes | Quantities
    axes: Sequence[int]
    ignore_label: int | None = None

    def rows(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1 : 1 + len(self.axes)] != tuple(self.axes):
            raise DataError(f"y has shape {y.shape}, but the answers are maps of {self.axes}")
        return y

    def with_thresholds(self, thresholds: Sequence[float]) -> Any:
        return replace(self, pixel=self.pixel.with_thresholds(thresholds))

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def encode(self, values: np.ndarray) -> np.ndarray:
        maps = [self.encode_pixels(mask.reshape(math.prod(self.axes), -1)) for mask in values]
        bound = Mixed.width(self.pixel) * (1 if self.ignore_label is None else -1)
        dtype = np.min_scalar_type(bound) if maps[0].ndim == 1 else np.float32
        return np.array(maps, dtype).reshape(len(maps), *self.axes, *maps[0].shape[1:])

    def encode_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if self.ignore_label is None:
            return self.pixel.encode(pixels)
        is_labelled = pixels[:, 0] != self.ignore_label
        labelled = self.pixel.encode(pixels[is_labelled])
        encoded = np.full((len(pixels), *labelled.shape[1:]), IGNORE_INDEX, labelled.dtype)
        encoded[is_labelled] = labelled
        return encoded

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        if isinstance(self.pixel, Quantities):
            return {"prediction": as_cells(outputs + (self.pixel.origin or 0))}
        labels, pixels = self.pixel.labels, outputs.reshape(-1, outputs.shape[-1])
        task = "binary" if outputs.shape[-1] == 1 else "multiclass"
        chosen = chosen_labels(task, pixels, self.pixel.thresholds)
        places = (chosen if task == "binary" else chosen.argmax(axis=1)).astype(int)
        places = places.reshape(outputs.shape[:-1])
        shown = [list(bytes.fromhex(x[1:])) if str(x).startswith("#") else x for x in labels]
        shares = {
            f"share_{label}": (places == place).reshape(len(places), -1).mean(axis=1)
            for place, label in enumerate(labels)
        }
        return {"mask": as_cells(np.array(shown)[places])} | shares


class Reconstruction(Target):
    """An autoencoder learns its own inputs, so the data needs no target."""

    def known(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.zeros((len(values), 1), np.float32)

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        return {"reconstruction": as_cells(outputs)}
