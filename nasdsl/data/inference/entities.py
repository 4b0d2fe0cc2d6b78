"""The column of a table that names an entity with several related rows, such as a patient.

Rows are sorted by a candidate key, and consecutive rows with the same key are compared with
consecutive rows with different keys. A quantity is therefore no key: its neighbouring values have
similar rows too.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from nasdsl.data.portable.groups import get_classes
from nasdsl.data.split import Array, Rows

MAX_COMPARED_COLUMNS = 64
MIN_ENTITY_COUNT = 10
MIN_EXPECTED_MISMATCHES = 10
CONSTANT_SIMILARITY = 0.95
NEARLY_CONSTANT_CLASS_SIMILARITY = 0.8
MIN_TARGET_SIMILARITY = 0.5
REPEATED_SIMILARITY = 0.75
MIN_IDENTIFYING_SIMILARITY = 0.25

Evidence = Literal["constant target", "repeated rows", "weak"]
"""Each key has one target and inputs that identify it, or most of its measurements nearly repeat.

With weak evidence, one of these almost holds.
"""


class Variable(NamedTuple):
    """Category codes, or ranks from 0 to 1."""

    values: Array
    is_ordinal: bool

    def get_distance(self, left: Rows, right: Rows) -> float:
        differences = self.values[left] - self.values[right]
        return float(np.mean(differences**2 if self.is_ordinal else differences != 0))

    def to_categorical(self) -> Variable:
        return Variable(np.unique(self.values, return_inverse=True)[1], is_ordinal=False)

    def get_random_distance(self) -> float:
        """The expected distance between two random rows."""
        if self.is_ordinal:
            return 2 * float(self.values.var())
        return 1 - float(np.square(np.bincount(self.values) / len(self.values)).sum())


def encode_variable(values: Array) -> Variable:
    if values.dtype.kind != "f":
        return Variable(pd.factorize(values)[0], is_ordinal=False)
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return Variable((counts.cumsum() - counts / 2)[indices] / len(values), is_ordinal=True)


def encode_target(y: Array) -> Variable:
    """The classes, or else the first target column."""
    classes = get_classes(y)
    return encode_variable(classes if classes.any() else y[:, 0].astype(float))


def find_entity_keys(
    candidates: Mapping[str, Array], inputs: Mapping[str, Array], y: Array
) -> dict[str, Evidence]:
    """The candidates that name entities. The arrays hold the same rows, in random order."""
    target = encode_target(y)
    target_codes = target.to_categorical()
    names = list(inputs)[:: len(inputs) // MAX_COMPARED_COLUMNS + 1]
    variables = {name: encode_variable(inputs[name]) for name in names}
    variables = {name: x for name, x in variables.items() if x.get_random_distance() > 1e-9}
    keys = {}
    for name, values in candidates.items():
        rows = np.flatnonzero(~np.isnan(values) if values.dtype.kind == "f" else values != "")
        key = values if values.dtype.kind == "f" else pd.factorize(values)[0]
        others = [variable for other, variable in variables.items() if other != name]
        if others and (evidence := _find_evidence(key, rows, others, target, target_codes)):
            keys[name] = evidence
    return keys


def _find_evidence(
    key: Array, rows: Rows, inputs: Sequence[Variable], target: Variable, target_codes: Variable
) -> Evidence | None:
    same_key, other_key = _pair_rows(key, rows[key[rows].argsort(kind="stable")])
    expected_mismatches = same_key.shape[1] * target_codes.get_random_distance()
    if expected_mismatches < MIN_EXPECTED_MISMATCHES:
        return None
    if (entity_count := len(np.unique(key[same_key[0]]))) < MIN_ENTITY_COUNT:
        return None
    is_constant = _get_similarity(target_codes, same_key) >= CONSTANT_SIMILARITY
    nearly = CONSTANT_SIMILARITY if target.is_ordinal else NEARLY_CONSTANT_CLASS_SIMILARITY
    is_identified = False
    if is_constant or _get_similarity(target, same_key) >= nearly:
        # Compare keys with a similar target, so that signal in the inputs does not count.
        medians = pd.Series(target.values[rows]).groupby(key[rows]).transform("median").to_numpy()
        _, similar_key = _pair_rows(key, rows[np.lexsort((key[rows], medians))])
        excess = np.array([_get_excess_similarity(x, same_key, similar_key) for x in inputs])
        identifying = excess[excess >= 2 * MIN_IDENTIFYING_SIMILARITY]
        is_identified = excess.mean() >= MIN_IDENTIFYING_SIMILARITY or len(identifying) >= 3
    if is_constant:
        return "constant target" if is_identified else None
    if entity_count < 2 * MIN_ENTITY_COUNT:
        return None
    excess_similarity = _get_excess_similarity(target, same_key, other_key)
    if excess_similarity < MIN_TARGET_SIMILARITY and not is_identified:
        return None
    # Constant columns are attributes of the key, as a town's region is, and show no repetition.
    is_repeated = [
        _get_excess_similarity(variable, same_key, other_key) >= REPEATED_SIMILARITY
        for variable in inputs
        if _get_similarity(variable.to_categorical(), same_key) < CONSTANT_SIMILARITY
    ]
    if sum(is_repeated) > max(1, len(is_repeated) / 2):
        return "repeated rows"
    return "weak" if is_identified or sum(is_repeated) >= max(2, len(is_repeated) / 2) else None


def _pair_rows(key: Array, order: Rows) -> tuple[Rows, Rows]:
    """The pairs of consecutive rows in `order` that have the same key, and the other pairs."""
    pairs = np.stack([order[:-1], order[1:]])
    is_same = key[pairs[0]] == key[pairs[1]]
    return pairs[:, is_same], pairs[:, ~is_same]


def _get_similarity(variable: Variable, pairs: Rows) -> float:
    """1 if the pairs are equal, and 0 if they differ as much as random pairs do."""
    return 1 - variable.get_distance(*pairs) / variable.get_random_distance()


def _get_excess_similarity(variable: Variable, pairs: Rows, baseline_pairs: Rows) -> float:
    return _get_similarity(variable, pairs) - max(_get_similarity(variable, baseline_pairs), 0)
