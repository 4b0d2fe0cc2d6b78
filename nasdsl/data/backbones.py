"""The pretrained models that a spec asks for: what each is, and its features of the data.

Both are worked out once, by workers, and kept in the user's cache folder.
"""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Protocol

import numpy as np

from nasdsl.cache import get_cache_directory
from nasdsl.data.portable.hub import (
    WEIGHT_FILES,
    find_local_directory,
    is_application,
    model_folder,
)
from nasdsl.data.portable.inputs import without_padding
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.data.reading import IN_MEMORY_BYTES, digest, require_room
from nasdsl.data.split import Array, Rows
from nasdsl.data.text_model_config import read_text_model_config
from nasdsl.errors import DataError, MissingExtraError
from nasdsl.ir.data import DataSettings
from nasdsl.ir.graph import Call
from nasdsl.ir.pretrained import Backbone, BackboneRequest, Block
from nasdsl.layers.pretrained import frozen_calls

EXTRA_MODULES = ("keras_hub", "huggingface_hub", "safetensors", "tokenizers")
MOST_CACHED_BYTES = 10 * 2**30
CHUNK_FLOPS, MOST_IN_A_CHUNK = 1e11, 1024
"""A chunk of examples takes a core a few seconds, and is what the cache holds in one file."""
FEATURE_SOURCES = (
    Path(__file__).parent / "portable/backbones.py",
    Path(__file__).parent / "text_model_config.py",
    Path(__file__).parent.parent / "training/features.py",
)
FEATURE_LIBRARIES = ("keras", "keras-hub")
"""With `FEATURE_SOURCES`, the code whose results the cache holds."""

logger = logging.getLogger(__name__)


class Encoder(Protocol):
    """Where Keras runs."""

    def describe(self, request: BackboneRequest, shape: tuple[int, ...]) -> Sequence[Block]: ...

    def encode(
        self, model: Call, chunks: Iterator[Array], title: str, count: int
    ) -> Iterator[Array]:
        """The model's outputs for each chunk in turn. They hold `count` examples in all."""


def has_the_extra() -> bool:
    return all(map(find_spec, EXTRA_MODULES))


def resolve_models(
    settings: DataSettings, stored: Sequence[Preprocessor], may_download: bool
) -> DataSettings:
    """Pin each hub model to the revision in `stored`, or else to its current revision.

    Without `may_download`, the result has no backbones unless all of them are available locally.
    """
    stored_uris = {
        backbone.key: backbone.place
        for preprocessor in stored
        for backbone in preprocessor.signature.backbones
        if backbone.is_on_hub
    }
    requests = []
    for request in settings.backbones:
        model_uri = stored_uris.get(request.key, request.place)
        if not is_application(model_uri):
            if not may_download and not (has_the_extra() and _is_local(model_uri)):
                return settings.model_copy(update={"backbones": ()})
            if not has_the_extra():
                raise MissingExtraError(f"`pretrained` with {request.model}", "pretrained")
            directory = model_folder(model_uri)
            if model_uri.startswith("hf://") and not find_local_directory(model_uri):
                logger.warning(
                    f"The hub is unreachable, so the cached files of {request.model} in "
                    f"{directory} are used without a check that they are complete."
                )
            if request.key not in stored_uris:
                model_uri = _pin_revision(model_uri, directory)
        requests.append(request.model_copy(update={"place": model_uri}))
    return settings.model_copy(update={"backbones": tuple(requests)})


def _is_local(model_uri: str) -> bool:
    """Any existing path counts, so that `check` rejects the paths that a search would."""
    return Path(model_uri).exists() or find_local_directory(model_uri) is not None


def _pin_revision(model_uri: str, directory: Path) -> str:
    """Both hubs name a download's directory after its commit or version number."""
    scheme, _, handle = model_uri.partition("://")
    if scheme == "hf":
        return f"hf://{handle.partition('@')[0]}@{directory.name}"
    if scheme == "kaggle" and directory.name.isdigit():
        return "/".join(["kaggle:/", *handle.split("/")[:4], directory.name])
    return model_uri


def found_backbones(
    settings: DataSettings,
    preprocessor: Preprocessor,
    arrays: Mapping[str, Array],
    encoder: Encoder | None,
) -> Iterator[Backbone]:
    """Backbones stored in `preprocessor` keep their options. Others need `encoder` or the cache."""
    stored = {backbone.key: backbone for backbone in preprocessor.signature.backbones}
    for request in settings.backbones:
        files = files_digest(request.place)
        if backbone := stored.get(request.key):
            if backbone.digest != files:
                raise DataError(f"The files of {request.model} have changed since the search.")
            yield backbone.model_copy(update=dict(request))
            continue
        feed = request.own_feed if request.own_feed in arrays else request.reads
        shape = arrays[feed].shape[1:]
        note = _cache_folder() / f"{digest(_hash_feature_code(), files, shape, request.size)}.json"
        blocks = json.loads(note.read_text()) if note.exists() else None
        if encoder and not blocks:
            _keep(note, json.dumps(blocks := encoder.describe(request, shape)).encode())
        if not blocks:
            continue
        options: dict[str, Any]
        if shape[1:]:
            scale: Any = preprocessor.scales[feed][0]
            options = {"white": round(1 / scale), "antialias": True}
        else:
            config = read_text_model_config(request.place)
            options = {"pooling": config.pooling, "unpooled_tokens": config.unpooled_tokens}
        yield Backbone(
            **dict(request), **options, feed=feed, shape=shape, digest=files, blocks=tuple(blocks)
        )


def _hash_feature_code() -> str:
    versions = [
        package.version for name in FEATURE_LIBRARIES for package in distributions(name=name)
    ]
    return digest(versions, *(file.read_bytes() for file in FEATURE_SOURCES))


def files_digest(place: str) -> str:
    if is_application(place):
        return place
    hasher, folder = hashlib.sha256(), model_folder(place)
    patterns = ("*.json", "*/config.json", *WEIGHT_FILES)
    for file in sorted(file for pattern in patterns for file in folder.glob(pattern)):
        hasher.update(_file_digest(file, file.stat().st_mtime_ns))
    return hasher.hexdigest()


@cache
def _file_digest(file: Path, changed_at: int) -> bytes:
    """Weights are large, and a search asks several times."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def features_of(
    backbone: Backbone, x: Array, used: Rows, encoder: Encoder, scratch: Path
) -> Iterator[tuple[str, Array]]:
    """By name. Rows that are not `used` get zeros."""
    if backbone.is_text:  # Texts of like length share a chunk, which is then cut to theirs.
        used = used[(x[used] >= 0).sum(axis=1).argsort(kind="stable")]
    size = int(
        np.clip(CHUNK_FLOPS // sum(block.flops for block in backbone.blocks), 4, MOST_IN_A_CHUNK)
    )
    chunks = [used[start : start + size] for start in range(0, len(used), size)]
    for stop in backbone.stops:
        name, shape = backbone.features(stop), backbone.blocks[stop - 1].shape
        model, is_whole = frozen_calls((backbone,))[name][1], stop == len(backbone.blocks)

        def inputs(rows: Rows, is_cut: bool = is_whole and backbone.is_text) -> Array:
            return without_padding(x[rows]) if is_cut else np.asarray(x[rows])

        what = _hash_feature_code(), backbone.digest, model.kwargs
        files = [(_cache_folder() / f"{digest(what, inputs(rows))}.f32", rows) for rows in chunks]
        features = _zeros((len(x), *shape), scratch)
        missing = [(file, rows) for file, rows in files if not _filled(features, rows, file)]
        title = f"Running {backbone.model} over the {'texts' if backbone.is_text else 'pictures'}"
        count = sum(len(rows) for _, rows in missing)
        made = encoder.encode(model, (inputs(rows) for _, rows in missing), title, count)
        for outputs, (file, rows) in zip(made, missing, strict=True):
            features[rows] = outputs
            _keep(file, outputs.tobytes())
        yield name, features
    _prune()


def _zeros(shape: tuple[int, ...], scratch: Path) -> Array:
    if (size := 4 * math.prod(shape)) <= IN_MEMORY_BYTES:
        return np.zeros(shape, np.float32)
    require_room(size, scratch)
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        return np.memmap(file.name, np.float32, "w+", shape=shape)


def _filled(features: Array, rows: Rows, file: Path) -> bool:
    try:
        features[rows] = np.fromfile(file, np.float32).reshape(len(rows), *features.shape[1:])
    except OSError, ValueError:
        return False
    with suppress(OSError):
        file.touch()
    return True


def _cache_folder() -> Path:
    return get_cache_directory() / "features"


def _keep(file: Path, content: bytes) -> None:
    """Whole or not at all, since other searches may be reading. A search can do without it."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, suffix=".f32", delete=False) as partial:
            partial.write(content)
        Path(partial.name).replace(file)


def _prune() -> None:
    """The files that have gone unused for longest make room."""
    with suppress(OSError):  # Another search may be doing the same.
        files, total = {file: file.stat() for file in _cache_folder().glob("*.f32")}, 0
        for file in sorted(files, key=lambda file: -files[file].st_mtime):
            if (total := total + files[file].st_size) > MOST_CACHED_BYTES:
                file.unlink()
