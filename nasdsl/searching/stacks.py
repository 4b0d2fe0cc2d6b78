"""Decides how many trainings run as one stack, and how many trials are proposed to fill them."""

from collections import Counter
from collections.abc import Hashable
from random import Random
from typing import NamedTuple, final
from weakref import WeakKeyDictionary

from nasdsl.ir.device import Device
from nasdsl.space import Candidate, Space
from nasdsl.store.records import Setup
from nasdsl.training.stacking import get_max_stack_size, get_structure_key, get_trained_graph

SAMPLE_COUNT = 48
"""Candidates from which the frequency of each structure in the space is estimated."""


class StackLayout(NamedTuple):
    structure: Hashable
    """Trainings with equal structures are likely to share a compiled program."""
    size: int


@final
class StackSizer:
    """A stack's size depends only on the candidate, the search's settings and the device.

    So a trial runs the same program, and gets the same score, in a full or a nearly empty stack.
    """

    def __init__(self, space: Space, setup: Setup, device: Device, max_batch_size: int) -> None:
        """`max_batch_size` is the most trials that the strategy may propose without a result."""
        self._setup, self._device, self._max_batch_size = setup, device, max_batch_size
        self._layouts = WeakKeyDictionary[Candidate, StackLayout]()
        can_stack = device.backend == "jax" and device.profile.is_accelerator
        self._can_stack = can_stack and not (setup.callbacks or setup.own)
        rng = Random(setup.search.seed)
        samples = (space.sample(rng) for _ in range(SAMPLE_COUNT if self._can_stack else 0))
        max_layouts = list(map(self._get_max_layout, filter(None, samples)))
        self._frequencies = Counter(layout.structure for layout in max_layouts)
        sizes = (self._limit_layout(layout).size for layout in max_layouts)
        self.batch_size = max_batch_size if max(sizes, default=0) > setup.search.trainings else 0
        """How many trials to propose at once; 0 if no stack holds more than one trial."""

    def get_layout(self, candidate: Candidate) -> StackLayout:
        if candidate not in self._layouts:
            self._layouts[candidate] = self._limit_layout(self._get_max_layout(candidate))
        return self._layouts[candidate]

    def _get_max_layout(self, candidate: Candidate) -> StackLayout:
        device, training = self._device, candidate.training
        graph = get_trained_graph(
            candidate.graph.trained, training, self._setup.training_size, device
        )
        size = get_max_stack_size(graph, training, device) if self._can_stack else 1
        return StackLayout(get_structure_key(graph, training), size)

    def _limit_layout(self, layout: StackLayout) -> StackLayout:
        """Empty slots cost time, so there are only as many as a batch is expected to fill."""
        # One occurrence in the sample is no evidence that a structure recurs.
        frequency = (self._frequencies[layout.structure] - 1) / (SAMPLE_COUNT - 1)
        training_count = self._setup.search.trainings
        trial_count = min(round(frequency * self._max_batch_size), layout.size // training_count)
        return layout._replace(size=min(layout.size, training_count * max(1, trial_count)))
