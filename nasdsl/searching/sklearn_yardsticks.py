"""The yardsticks of tables and text. Each learns from the given rows, and predicts the validation.

Importing scikit-learn takes longer than a search's export, so other data does without it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from nasdsl.data.split import Array, Rows, Split
from nasdsl.ir.data import TableRow

TREE_CATEGORIES = 250


def tf_idf(split: Split, rows: Rows) -> Array:
    def counts(x: Array) -> Any:
        if not (vocab := split.signature.vocab):
            return sparse.csr_matrix(x > 0, dtype=float)
        texts, places = np.nonzero(x)
        return sparse.csr_matrix((np.ones(len(texts)), (texts, x[texts, places])), (len(x), vocab))

    def read(rows: Rows) -> Any:
        return sparse.vstack([counts(split.inputs(block)) for block in split.in_blocks(rows)])

    model = linear_model.LogisticRegression(C=10, max_iter=40)
    return _fitted(TfidfTransformer(), model, linear_model.Ridge(), split, rows, read)


def linear(split: Split, rows: Rows) -> Array:
    prepare = _by_kind(split, OneHotEncoder(handle_unknown="ignore"), StandardScaler())
    model = linear_model.LogisticRegression(C=0.1, max_iter=60)
    return _fitted(prepare, model, linear_model.Ridge(10), split, rows)


def trees(is_absolute: bool, split: Split, rows: Rows) -> Array:
    numbered = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=TREE_CATEGORIES
    )
    options: dict[str, Any] = {
        "categorical_features": list(range(len(_ids(split)))) or None,
        "random_state": 0,
    }
    options["early_stopping"] = False  # It would need several examples of every class.
    loss = "absolute_error" if is_absolute else "squared_error"
    return _fitted(
        _by_kind(split, numbered, "passthrough"),
        ensemble.HistGradientBoostingClassifier(**options),
        ensemble.HistGradientBoostingRegressor(loss, **options),
        split,
        rows,
    )


def _ids(split: Split) -> list[int]:
    """Their places in a flattened example."""
    shape, row = split.signature.shape, split.signature.row or TableRow()
    starts = range(row.ranks, math.prod(shape), shape[-1])
    return [start + place for start in starts for place in range(row.ids)]


def _by_kind(split: Split, for_ids: Any, for_others: Any) -> Any:
    return ColumnTransformer([("ids", for_ids, _ids(split))], remainder=for_others)


def _fitted(
    prepare: Any,
    classifier: Any,
    regressor: Any,
    split: Split,
    rows: Rows,
    read: Callable[[Rows], Any] | None = None,
) -> Array:
    """By default, examples are read as flat rows."""
    signature, y, weights = split.signature, split.y[rows], split.weights_of(rows)
    weights = None if weights is None else weights / weights.mean()
    read = read or (lambda rows: split.inputs(rows).reshape(len(rows), -1))
    x = prepare.fit_transform(read(rows))

    def predicted(predict: Callable[[Any], Array]) -> Array:
        inputs = map(read, split.in_blocks(split.validation))
        return np.concatenate([predict(prepare.transform(each)) for each in inputs])

    def chances(labels: Array, classes: int) -> Array:
        found, seen = np.zeros((len(split.validation), classes)), np.unique(labels)
        found[:, seen] = (
            predicted(classifier.fit(x, labels, weights).predict_proba) if seen[1:].size else 1
        )
        return found

    if signature.task == "multiclass":
        return chances(y, signature.outputs)
    if signature.kind.has_labels:
        return np.column_stack([chances(each.astype(int), 2)[:, 1] for each in y.T])
    if isinstance(regressor, linear_model.Ridge):
        return predicted(regressor.fit(x, y, weights).predict).reshape(-1, signature.outputs)
    return np.column_stack([predicted(regressor.fit(x, each, weights).predict) for each in y.T])
