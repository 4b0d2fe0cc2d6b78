"""A pretrained model's files: in a folder, or fetched from Hugging Face or Kaggle."""

import importlib
import json
import zlib
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from nasdsl.errors import DataError

WEIGHT_FILES = ("*.safetensors", "*.weights.h5")  # Neither format can hold code.
TOKENIZER_FILES = ("tokenizer.json", "config.json", "assets/tokenizer/*")
TOKENIZERS_DIRECTORY = "tokenizers"  # In an export.


def is_application(place: str) -> bool:
    """Whether it is a name in `keras.applications`."""
    return place.isidentifier()


def has_weights(folder: Path) -> bool:
    return any(file for pattern in WEIGHT_FILES for file in folder.glob(pattern))


def read_config(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def find_local_directory(model_uri: str) -> Path | None:
    """Return the model's directory if all of its files are present without a download."""
    if not model_uri.startswith("hf://"):
        return Path(model_uri) if has_weights(Path(model_uri)) else None
    repository, revision = parse_hugging_face_uri(model_uri)
    hub = importlib.import_module("huggingface_hub")
    errors = importlib.import_module("huggingface_hub.errors")
    with suppress(OSError, ValueError, errors.CachedRepoTreeNotFoundError):
        # Without a cached file listing, `snapshot_download` accepts an incomplete snapshot.
        hub.get_cached_repo_tree(repository, revision=revision)
        return download_snapshot(model_uri, local_files_only=True)
    return None


def parse_hugging_face_uri(model_uri: str) -> tuple[str, str | None]:
    repository, _, revision = model_uri.removeprefix("hf://").partition("@")
    return repository, revision or None


def download_snapshot(model_uri: str, *, local_files_only: bool = False) -> Path:
    repository, revision = parse_hugging_face_uri(model_uri)
    directory = importlib.import_module("huggingface_hub").snapshot_download(
        repository,
        revision=revision,
        allow_patterns=["*.json", "*.txt", *TOKENIZER_FILES, *WEIGHT_FILES],
        ignore_patterns=["onnx/*", "openvino/*"],
        max_workers=1,  # A large HF_HUB_ETAG_TIMEOUT overflows the lock timeout of threads.
        local_files_only=local_files_only,
    )
    return Path(directory)


@cache
def model_folder(place: str) -> Path:
    folder = find_local_directory(place) or downloaded(place)
    if not has_weights(folder) or not (folder / "config.json").exists():
        raise DataError(
            f"{place} has no config.json with .safetensors or .weights.h5 weights. Other files, "
            "such as pytorch_model.bin, can hold code and are never loaded."
        )
    refuse_code(folder)
    return folder


def downloaded(place: str) -> Path:
    if "://" not in place:
        if Path(place).is_dir():
            return Path(place)
        if Path(place).exists():
            raise DataError(f"{place} is a file, but `pretrained` expects a model's directory")
        raise DataError(f'there is no folder {place}. A model on a hub is "hf://OWNER/NAME".')
    try:
        if place.startswith("hf://"):
            return download_snapshot(place)
        kagglehub = importlib.import_module("kagglehub")
        return Path(kagglehub.model_download(place.removeprefix("kaggle://")))
    except Exception as error:  # Each hub has errors of its own.
        raise failed_download(place, error) from None


def failed_download(place: str, error: Exception) -> DataError:
    return DataError(
        f"cannot download {place}: {str(error).strip().splitlines()[0]}\n"
        "Check its name and the connection; a private model needs the hub's login. Or download "
        'it on another machine, and name its folder: `pretrained "./FOLDER"`.'
    )


def refuse_code(folder: Path) -> None:
    """Keras would look up, and call, whatever a configuration names."""

    def checked(file: Path, part: dict[str, Any]) -> dict[str, Any]:
        module, name = str(part.get("module") or "keras"), part.get("class_name")
        is_foreign = module.split(".")[0] not in ("keras", "keras_hub")
        if isinstance(name, str) and (is_foreign or "lambda" in name.lower()):
            raise DataError(
                f"{file} names code of its own ({module}.{name}), which is never loaded"
            )
        return part

    names = ["config.json", "image_converter.json", *["tokenizer.json"] * is_preset(folder)]
    for file in filter(Path.exists, (folder / name for name in names)):
        json.loads(file.read_bytes(), object_hook=partial(checked, file))


def is_preset(folder: Path) -> bool:
    """Whether its tokenizer is keras-hub's own."""
    return (folder / "assets" / "tokenizer").is_dir()


def tokenizer_folder(place: str) -> str:
    """Where an export keeps a copy, so that it answers without the hub."""
    return f"{TOKENIZERS_DIRECTORY}/{Path(place).name}-{zlib.crc32(place.encode()):08x}"


def tokenize_texts(directory: Path, texts: list[str], max_length: int) -> list[list[int]]:
    """Return from 1 to `max_length` token ids for each text, including the special tokens."""
    tokenizer = load_tokenizer(directory)
    if is_preset(directory):
        start, end = (
            [token_id] if (token_id := getattr(tokenizer, name, None)) is not None else []
            for name in ("start_token_id", "end_token_id")
        )
        text_length = max_length - len(start) - len(end)
        sequences = [[*start, *map(int, ids[:text_length]), *end] for ids in tokenizer(texts)]
    else:
        truncation = importlib.import_module("tokenizers").Truncation(max_length)
        encodings = tokenizer.encode_batch(texts, padding=None, truncation=truncation)
        sequences = [encoding.ids for encoding in encodings]
    # GPT-2 adds no special tokens, and pooling over an empty sequence gives NaN.
    start_id = read_config(directory / "config.json").get("bos_token_id") or 0
    return [ids or [start_id] for ids in sequences]


@cache
def load_tokenizer(directory: Path) -> Any:
    if is_preset(directory):
        refuse_code(directory)
        keras_hub = importlib.import_module("keras_hub")
        return keras_hub.tokenizers.Tokenizer.from_preset(str(directory), sequence_length=None)
    tokenizers = importlib.import_module("tokenizers")
    return tokenizers.Tokenizer.from_file(directory / "tokenizer.json").compile()
