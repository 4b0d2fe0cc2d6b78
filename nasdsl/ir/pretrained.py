"""A pretrained model: what a spec asks of it, and what it turns out to be."""

import re
from typing import NamedTuple

from nasdsl.ir.base import Frozen


class BackboneRequest(Frozen):
    reads: str
    """The name of the input."""
    model: str
    """As the spec writes it."""
    place: str
    """The same, with an absolute path or, once the model is downloaded, its pinned revision."""
    size: int | None = None
    finetune: tuple[int, ...] = (0,)
    """0 if a candidate leaves it frozen, and the most blocks that any frees."""
    is_cached: bool = True
    """Whether it may read the input as it is stored, and so need run only once."""

    @property
    def key(self) -> tuple[str, str, int | None]:
        """Identifies the request among those of one spec, and between specs."""
        return self.reads, self.model, self.size

    @property
    def is_on_hub(self) -> bool:
        return "://" in self.model

    @property
    def own_feed(self) -> str:
        """The name for its tokenizer's ids, where the input's own name is taken."""
        return f"{self.reads}_for_{self.short_name}"

    @property
    def short_name(self) -> str:
        """As a part of the name of a Keras layer."""
        return re.sub(r"\W+", "_", self.model.rpartition("://")[2]).strip("_")


class Block(NamedTuple):
    shape: tuple[int, ...]
    """Of its output. The last block's is the one vector."""
    params: int
    flops: int


class Backbone(BackboneRequest):
    feed: str
    """The name of the array that it takes: the pictures, or the ids of its own tokenizer."""
    shape: tuple[int, ...]
    """Of an example in that array."""
    white: float | None = None
    """The brightest shade of the pictures; None for text."""
    digest: str
    """Of its files."""
    blocks: tuple[Block, ...]
    antialias: bool = False
    pooling: tuple[str, ...] = ()
    """The pooling modes of a text model. Runs of format 2 have none."""
    unpooled_tokens: int = 0
    """The number of leading prompt tokens that pooling excludes."""

    @property
    def feature_options(self) -> dict[str, object]:
        """The arguments of `pretrained` that a run keeps from its first search, where set."""
        return self.model_dump(
            include={"antialias", "pooling", "unpooled_tokens"}, exclude_defaults=True
        )

    @property
    def is_text(self) -> bool:
        return self.white is None

    @property
    def stops(self) -> list[int]:
        """After so many blocks, features are computed once for all the candidates."""
        counts = (len(self.blocks) - freed for freed in self.finetune)
        return [count for count in counts if count > 0 and self.is_cached]

    def features(self, stop: int) -> str:
        """The name of the array that holds them."""
        size, part = f"_at_{self.size}" * bool(self.size), f"_to_block_{stop}"
        return f"{self.reads}_by_{self.short_name}{size}{part * (stop < len(self.blocks))}"
