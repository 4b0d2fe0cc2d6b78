"""Compares the pretrained models of a stored run with those of a new search."""

from collections.abc import Iterator

from nasdsl.ir.pretrained import Backbone
from nasdsl.store.records import Setup


def has_changed_backbone(stored: Setup, current: Setup) -> bool:
    """Whether a model's files or input differ in a way that replaying `stored` cannot undo."""
    return any(
        old.digest != new.digest
        or (old.feature_options == new.feature_options and old.shape != new.shape)
        for old, new in _pair_backbones(stored, current)
        if not _has_moved_revision(old, new)
    )


def needs_stored_backbones(stored: Setup, current: Setup) -> bool:
    """Whether `stored` computes a model's features at another revision or with other options."""
    return any(
        _has_moved_revision(old, new) or old.feature_options != new.feature_options
        for old, new in _pair_backbones(stored, current)
    )


def has_new_backbone(stored: Setup, current: Setup) -> bool:
    stored_keys = {request.key for request in stored.data.backbones}
    return any(request.key not in stored_keys for request in current.data.backbones)


def _has_moved_revision(old: Backbone, new: Backbone) -> bool:
    is_pinned = old.is_on_hub and old.place != old.model
    return is_pinned and old.place != new.place


def _pair_backbones(stored: Setup, current: Setup) -> Iterator[tuple[Backbone, Backbone]]:
    by_key = {backbone.key: backbone for backbone in stored.preprocessors[0].signature.backbones}
    for backbone in current.preprocessors[0].signature.backbones:
        if backbone.key in by_key:
            yield by_key[backbone.key], backbone
