"""Candidates as rows of numbers: their decisions, and what the compiler knows of them."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from nasdsl.ir.spec import unnumbered
from nasdsl.space import Candidate
from nasdsl.strategies.costs import Array

Feature = tuple[str, str]
"""A group, whose columns matter equally, and a column of it."""

_DERIVED = "#"
_SPREAD = 0.3
"""The standard deviation of a position drawn uniformly, to which derived features are scaled."""
_CACHED_ROWS = 5_000


class Encoder:
    """Takes its columns and their scales from a sample of the space."""

    def __init__(self, sample: Sequence[Candidate]) -> None:
        described = [_describe(candidate) for candidate in sample]
        features = sorted({feature for description in described for feature in description})
        table = np.array([[d.get(feature, 0.0) for feature in features] for d in described])
        spread = table.std(axis=0)
        varies = spread > 1e-9
        self._features = [feature for feature, kept in zip(features, varies, strict=True) if kept]
        derived = np.array([group.startswith(_DERIVED) for group, _ in self._features], dtype=bool)
        self._centre = table.mean(axis=0)[varies]
        self._scale = np.where(derived, _SPREAD / spread[varies], 1.0)
        self._rows: dict[Hashable, Array] = {}
        self.groups = np.unique([group for group, _ in self._features], return_inverse=True)[1]
        """For each column, the number of its group."""

    def encode(self, candidates: Sequence[Candidate]) -> Array:
        if len(self._rows) > _CACHED_ROWS:
            self._rows.clear()
        rows = [self._row(candidate) for candidate in candidates]
        return np.array(rows).reshape(len(rows), len(self._features))

    def _row(self, candidate: Candidate) -> Array:
        row = self._rows.get(candidate.key)
        if row is None:
            description = _describe(candidate)
            raw = np.array([description.get(feature, 0.0) for feature in self._features])
            row = self._rows[candidate.key] = (raw - self._centre) * self._scale
        return row


def _describe(candidate: Candidate) -> dict[Feature, float]:
    """A feature that is left out counts as 0, which is the middle of an ordered domain."""
    features = {
        (f"{_DERIVED}params", ""): math.log1p(candidate.params),
        (f"{_DERIVED}flops", ""): math.log1p(candidate.flops),
        (f"{_DERIVED}depth", ""): float(len(candidate.layers)),
    }
    for word, count in Counter(candidate.layers).items():
        features[f"{_DERIVED}layer {word}", ""] = count
    repeated: dict[Feature, list[float]] = {}
    for name, value in candidate.values.items():
        domain = candidate.decisions[name].domain
        if domain.ordered:
            column, amount = "", domain.position(value) - 0.5
        else:
            column, amount = repr(value), math.sqrt(0.5)  # Two choices lie 1 apart.
        features[name, column] = amount
        # `body.0.units` and `body.3.units` also count together, whatever the depth.
        family = unnumbered(name)
        if family != name:
            repeated.setdefault((f"{_DERIVED}mean {family}", column), []).append(amount)
    members = Counter[str]()
    for (group, _), amounts in repeated.items():
        members[group] += len(amounts)
    return features | {key: sum(amounts) / members[key[0]] for key, amounts in repeated.items()}
