"""`nasdsl.Run`: a stored run, with all that a user can do with it.

What needs workers, Keras or templates is imported on first use, so that reading a run is quick.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nasdsl.results.jobs import Callbacks
from nasdsl.results.stored_run import StoredRun
from nasdsl.store.records import Export

if TYPE_CHECKING:
    import keras
    import pandas as pd


class Run(StoredRun):
    """A search as it stood when it was opened."""

    def export(
        self,
        *,
        top: int = 1,
        trial: int | None = None,
        formats: str | Sequence[str] = (),
        precision: str | None = None,
        refit: bool = False,
        data: object = None,
        validation_data: object = None,
        groups: object = None,
        callbacks: Sequence[object] = (),
        verbose: bool = False,
    ) -> dict[str, Export]:
        """Write model files from the run as it stands now, as `nasdsl export` does.

        `data` is needed if it came from Python, and the search's `callbacks` if it has to train.
        """
        from nasdsl.data.sources import combine_arguments
        from nasdsl.exporting.reexport import export_later
        from nasdsl.report.files import refresh_page
        from nasdsl.report.progress import watching

        data = combine_arguments(data, validation_data, groups)
        formats = [formats] if isinstance(formats, str) else formats
        hooks = Callbacks.of(callbacks)
        with watching(verbose) as watcher:
            exports = export_later(
                self.path, top, trial, formats, refit, data, hooks, precision, watcher.progress
            )
        refresh_page(self.path)
        return exports

    def predict(
        self, data: object, *, trial: int | None = None, refit: bool = False, verbose: bool = False
    ) -> pd.DataFrame:
        """The exported model's answers for raw data, in the labels and units of the targets."""
        from nasdsl.exporting.predicting import predict
        from nasdsl.report.progress import watching

        with watching(verbose) as watcher:
            return predict(self, data, trial, refit, watcher.progress)

    def model(self, *, trial: int | None = None, refit: bool = False) -> keras.Model:
        """The exported model, which `predict` runs: the winner, or the ensemble."""
        from nasdsl.exporting.predicting import exported_model

        return exported_model(self, trial, refit)

    def _repr_html_(self) -> str:
        from nasdsl.report.markup import run_html

        return run_html(self)


def open_run(path: str | os.PathLike[str]) -> Run:
    """A run folder, as it stands now. A search may still be writing to it."""
    return Run(path)
