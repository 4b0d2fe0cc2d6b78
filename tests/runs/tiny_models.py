"""Pretrained models with a few random weights, written in the formats of the hubs."""

import io
import json

import keras
import keras_hub
import numpy as np
import sentencepiece
import tokenizers
from safetensors.numpy import save_file

WORDS = ["a", "new", "ruined", "flat", "house", "loft", "barn", "query"]
VOCABULARY = {token: index for index, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *WORDS])}
WIDTH, POSITION_COUNT = 8, 48


def write_configs(directory, configs):
    for name, config in configs.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(json.dumps(config))


def write_bert(directory, configs=None, seed=0, special_tokens=True):
    """Write a Transformers checkpoint of two layers, plus `configs` by file name."""
    config = {
        "model_type": "bert",
        "vocab_size": len(VOCABULARY),
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "max_position_embeddings": POSITION_COUNT,
    }
    write_configs(directory, {"config.json": config} | (configs or {}))

    row_counts = {"word": len(VOCABULARY), "position": POSITION_COUNT, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in row_counts.items()}
    sublayers = [f"attention.self.{name}" for name in ("query", "key", "value")]
    sublayers += ["attention.output.dense", "intermediate.dense", "output.dense"]
    sublayers += ["attention.output.LayerNorm", "output.LayerNorm"]
    names = [f"encoder.layer.{index}.{name}" for index in range(2) for name in sublayers]
    for name in ["embeddings.LayerNorm", "pooler.dense", *names]:
        shapes[f"{name}.weight"] = (WIDTH,) if "LayerNorm" in name else (WIDTH, WIDTH)
        shapes[f"{name}.bias"] = (WIDTH,)
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    weights |= {name: np.ones(WIDTH, "float32") for name in shapes if "LayerNorm.weight" in name}
    save_file(weights, directory / "model.safetensors")

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(VOCABULARY))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if special_tokens:
        tokenizer.add_special_tokens(["[CLS]", "[SEP]"])
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            [{"ids": [1]}, {"seq": "A"}, {"ids": [2]}]
        )
    tokenizer.save(directory / "tokenizer.json")
    return directory


def write_sentencepiece_preset(directory):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS),
        model_writer=proto,
        model_type="word",
        vocab_size=len(WORDS) + 3,
        minloglevel=2,
    )
    tokenizer = keras_hub.tokenizers.LlamaTokenizer(proto.getvalue())
    keras_hub.models.BertBackbone(len(WORDS) + 3, 1, 2, WIDTH, WIDTH).save_to_preset(str(directory))
    tokenizer.save_to_preset(str(directory))
    return tokenizer


def write_resnet(directory):
    keras.utils.set_random_seed(0)
    keras_hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[3],
        stackwise_num_filters=[64, WIDTH],
        stackwise_num_blocks=[1, 1],
        stackwise_num_strides=[1, 2],
        block_type="basic_block",
    ).save_to_preset(str(directory))
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    write_configs(directory, {"preprocessor_config.json": scaling})
    return directory
