"""Pretrained models, run over the data by this machine's workers before anything is trained."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nasdsl.data.split import Array
from nasdsl.executors.base import Executor
from nasdsl.executors.hardware import ENDLESS, plan
from nasdsl.executors.local import LocalExecutor
from nasdsl.ir.graph import Call
from nasdsl.ir.pretrained import BackboneRequest, Block
from nasdsl.progress import OnProgress, ignore_progress
from nasdsl.training.job import Errand


@dataclass
class WorkerEncoder:
    executor: Executor
    scratch: Path
    stack: ExitStack
    """For workers of its own, where the executor's are elsewhere."""
    progress: OnProgress = ignore_progress
    backend: str = "auto"

    @cached_property
    def _workers(self) -> LocalExecutor:
        if isinstance(self.executor, LocalExecutor):
            return self.executor
        size = plan(ENDLESS, backend=self.backend)
        return self.stack.enter_context(LocalExecutor(*size, self.scratch, backend=self.backend))

    def describe(self, request: BackboneRequest, shape: tuple[int, ...]) -> Sequence[Block]:
        [blocks] = self._workers.map([Errand("describe", (request, shape))])
        return list(blocks)

    def encode(
        self, model: Call, chunks: Iterator[Array], title: str, count: int
    ) -> Iterator[Array]:
        if not count:
            return
        done = 0
        self.progress(title, done, count)
        for outputs in self._workers.map(Errand("encode", (model, x)) for x in chunks):
            self.progress(title, done := done + len(outputs), count)
            yield outputs
