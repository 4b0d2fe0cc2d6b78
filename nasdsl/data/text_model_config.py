"""Reads the token limits, prompt and pooling modes that a pretrained text model declares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nasdsl.data.portable.hub import load_tokenizer, model_folder, read_config
from nasdsl.errors import DataError

MAX_DEFAULT_TOKENS = 2048
"""Attention needs memory quadratic in the token count, so only `length` selects more."""
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""Each value of `pooling_mode`, with the boolean key that older sentence-transformers saved."""
RESERVED_POSITIONS = {"roberta": 2, "xlm-roberta": 2, "mpnet": 2}
"""By `model_type`, the rows of the position embedding that no token uses."""


@dataclass(frozen=True)
class TextModelConfig:
    position_count: int | None
    """The longest sequence that the architecture accepts, if it declares one."""
    token_limit: int
    """The length at which texts are truncated unless the spec sets `length`."""
    prompt: str
    lowercase: bool
    pooling: tuple[str, ...]
    unpooled_tokens: int
    """The number of leading prompt tokens that pooling excludes."""


def read_text_model_config(model_uri: str) -> TextModelConfig:
    directory = model_folder(model_uri)
    encoder_config = read_config(directory / "sentence_bert_config.json")
    tokenizer_config = read_config(directory / "tokenizer_config.json")
    pooling_config = read_config(directory / "1_Pooling/config.json")
    prompt_config = read_config(directory / "config_sentence_transformers.json")

    position_count = _read_position_count(directory)
    declared_limit = encoder_config.get("max_seq_length") or tokenizer_config.get(
        "model_max_length"
    )
    prompt = prompt_config.get("prompts", {}).get(prompt_config.get("default_prompt_name")) or ""
    excludes_prompt = prompt and not pooling_config.get("include_prompt", True)
    return TextModelConfig(
        position_count=position_count,
        token_limit=int(min(filter(None, [position_count, declared_limit, MAX_DEFAULT_TOKENS]))),
        prompt=prompt,
        lowercase=bool(encoder_config.get("do_lower_case")),
        pooling=_parse_pooling_modes(pooling_config, model_uri),
        unpooled_tokens=_count_prompt_tokens(directory, prompt) if excludes_prompt else 0,
    )


def _read_position_count(directory: Path) -> int | None:
    config = read_config(directory / "config.json")
    config = config.get("config", config)  # A keras-hub preset nests its arguments.
    for key in ("max_position_embeddings", "n_positions", "max_sequence_length"):
        if config.get(key):
            return int(config[key]) - RESERVED_POSITIONS.get(config.get("model_type", ""), 0)
    return None


def _parse_pooling_modes(config: dict[str, Any], model_uri: str) -> tuple[str, ...]:
    flagged_modes = [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)]
    declared = config.get("pooling_mode") or flagged_modes or "mean"
    modes = (declared,) if isinstance(declared, str) else tuple(declared)
    if not POOLING_FLAGS.keys() >= set(modes):
        raise DataError(
            f"{model_uri} declares pooling_mode={declared!r}; the supported modes are "
            f"{', '.join(POOLING_FLAGS)}"
        )
    return modes


def _count_prompt_tokens(directory: Path, prompt: str) -> int:
    """The count includes a leading special token, but not a trailing one."""
    tokenizer = load_tokenizer(directory)
    ids = tokenizer.encode(prompt, padding=None, truncation=None).ids
    return len(ids) - (ids[-1] in tokenizer.added_tokens)
