"""Whether integers that count from 0 or 1 are a quantity, and not the numbers of classes."""

import itertools
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from nasdsl.data.split import Array
from nasdsl.data.tasks import CLASS_NAME

QUANTITY_NAME = (
    r"(?i)(^|[\W_])(age|amount|cost|count|days?|duration|hours?|length|minutes?|months?|percent"
    r"|price|quantity|rank|sales|score|size|total|weeks?|years?)($|[\W_])"
)
MAX_COMPARED_COLUMNS = 50
MAX_VON_NEUMANN_RATIO = 0.4
"""It is about 1 for values in random order, and near 0 for a smooth curve."""


def is_ordinal(name: str, target: Array, inputs: Iterable[Array]) -> bool:
    """Whether its name says so, or the mean of an input changes smoothly with the target."""
    if re.search(CLASS_NAME, name):
        return False
    if re.search(QUANTITY_NAME, name):
        return True
    for values in itertools.islice(inputs, MAX_COMPARED_COLUMNS):
        if (np.diff(values) > 0).all():
            continue  # A row number follows the classes of a sorted file.
        means = pd.Series(values).groupby(target).mean().dropna().to_numpy()
        if (
            len(means) > 2
            and np.mean(np.diff(means) ** 2) < MAX_VON_NEUMANN_RATIO * 2 * means.var()
        ):
            return True
    return False
