"""scikit-learn estimators that search when they are fitted."""

import tempfile
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, final

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, column_or_1d, validate_data

from nasdsl.api import request_for, run_request
from nasdsl.compiler import load, parse
from nasdsl.data.portable.inputs import count_rows, rows_of
from nasdsl.data.portable.targets import chosen_labels
from nasdsl.data.prediction import prepare
from nasdsl.data.sources import combine_arguments
from nasdsl.data.split import Array
from nasdsl.emit.keras_defaults import keras_defaults
from nasdsl.ir.spec import Spec
from nasdsl.ir.tasks import Task

DEFAULT_SPEC = """
model { dense[1..3] units=32:256:x2 dropout=0|0.2 }
train lr=1e-3|3e-3|1e-2 epochs=100 patience=10 monitor=val_loss
"""
BATCH = 4096
TILE = 64
"""Matrix kernels round a batch's odd last rows another way, so batches are padded to this."""


class _NASEstimator(BaseEstimator, ABC):
    def __init__(
        self,
        spec: Spec | str | Path | None = None,
        *,
        strategy: str | None = None,
        trials: int | None = None,
        time: float | None = None,
        epochs: int | None = None,
        workers: int | None = None,
        random_state: Any = None,
        out: str | Path | None = None,
        verbose: bool = False,
    ) -> None:
        self.spec = spec
        self.strategy = strategy
        self.trials = trials
        self.time = time
        self.epochs = epochs
        self.workers = workers
        self.random_state = random_state
        self.out = out
        self.verbose = verbose

    @abstractmethod
    def _targets(self, y: Array) -> tuple[Array, Task]:
        """The targets as they are searched on, and their task."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search, and keep the best model. A DataFrame may hold categories, dates and gaps."""
        inputs = self._inputs(X, y, reset=True)
        checked = check_X_y(np.zeros((len(inputs), 1)), y, multi_output=True, ensure_min_samples=2)
        targets, task = self._targets(np.asarray(checked[1]))
        spec = self._parsed()
        # As in scikit-learn, the positive class is the second of `classes_`.
        fixed = {"task": task, "target": (), "shape": None, "positive": None}
        data = spec.data.model_copy(update=fixed)
        with tempfile.TemporaryDirectory(prefix="nasdsl-") as temporary:
            request = request_for(
                spec.model_copy(update={"data": data}),
                combine_arguments((inputs, targets), None, groups),
                strategy=self.strategy,
                trials=self.trials,
                time=self.time,
                epochs=self.epochs,
                seed=self._seed(),
                workers=self.workers,
            )
            # Clones are fitted on other data, and each needs a folder of its own.
            request = replace(request, stem=Path(self.out or temporary), passes_busy=True)
            run = run_request(request, verbose=self.verbose, reports=self.out is not None)
            self.run_path_ = run.path if self.out else None
            best = run.exports["best"]
            self.model_ = run.model() if best.members or best.shrinkage else run.best.model()
            self.preprocessor_, self.estimate_ = best.preprocessor, run.estimate
        self.best_params_, self.best_score_ = run.best.values, run.best.score
        self.results_ = run.to_dataframe()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.non_deterministic = self.time is not None
        return tags

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        x = prepare(self.preprocessor_, self._inputs(X, "no_validation", reset=False))
        count = count_rows(x)
        rows = np.arange(count + -count % TILE) % count
        size = TILE if self.preprocessor_.signature.backbones else BATCH
        with keras_defaults():
            outputs = [
                self.model_.predict_on_batch(rows_of(x, batch))
                for batch in np.split(rows, range(size, len(rows), size))
            ]
        return np.concatenate(outputs, dtype=np.float64)[:count]

    def _inputs(self, X: Any, y: Any, *, reset: bool) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, allow_nd=True)

    def _parsed(self) -> Spec:
        if isinstance(self.spec, Spec):
            return self.spec
        text = DEFAULT_SPEC if self.spec is None else self.spec
        return parse(text) if isinstance(text, str) and "{" in text else load(text)

    def _seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return self.random_state  # type: ignore[no-any-return]


@final
class NASClassifier(ClassifierMixin, _NASEstimator):
    """`spec` is a Spec, a path or the text of a spec; by default, a small dense network.

    `strategy`, `trials`, `time`, `epochs` and `random_state` override the spec. The run folder is
    thrown away unless `out` names one. Fitting sets `model_`, `best_params_`, `best_score_`,
    `estimate_` and `results_`.
    """

    def _targets(self, y: Array) -> tuple[Array, Task]:
        check_classification_targets(y)
        if y.ndim == 2 and y.shape[1] > 1:
            self.classes_ = np.arange(y.shape[1])
            return y, "multilabel"
        self.classes_, numbers = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is nothing to learn from one class.")
        return numbers, "binary" if len(self.classes_) == 2 else "multiclass"

    def predict_proba(self, X: Any) -> Array:
        outputs = self._outputs(X)
        if self.preprocessor_.signature.task == "multilabel":
            return outputs
        if self.preprocessor_.signature.task == "binary":
            return np.hstack([1 - outputs, outputs])
        return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        outputs, task = self._outputs(X), self.preprocessor_.signature.task
        chosen = chosen_labels(task, outputs, self.preprocessor_.thresholds).astype(int)
        if task == "multilabel":
            return chosen
        return np.asarray(
            self.classes_[chosen[:, 0] if task == "binary" else chosen.argmax(axis=1)]
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@final
class NASRegressor(RegressorMixin, _NASEstimator):
    """Takes the same arguments as `NASClassifier`, and predicts one number or several."""

    def _targets(self, y: Array) -> tuple[Array, Task]:
        self._is_flat = y.ndim == 1
        return y.astype(np.float64), "regression"

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X) + (self.preprocessor_.target_origin or 0)
        return outputs[:, 0] if self._is_flat else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
