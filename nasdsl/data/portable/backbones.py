"""Pretrained models, from raw pictures or token ids to one vector, and their runs of blocks."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import layers, ops

from nasdsl.data.portable.hub import failed_download, is_application, model_folder, read_config
from nasdsl.data.portable.inputs import as_fed, input_like
from nasdsl.errors import DataError

SMALLEST_SIDE = 96
Blocks = list[list[Any]]  # The calls of layers, as Keras has recorded them.


def pretrained(
    place: str,
    shape: Sequence[int],
    *,
    size: int | None = None,
    start: int = 0,
    stop: int | None = None,
    finetune: int = 0,
    white: float = 1,
    antialias: bool = False,
    pooling: Sequence[str] = (),
    unpooled_tokens: int = 0,
) -> keras.Model:
    """Its blocks from `start` to `stop`. All but the last `finetune` are frozen.

    It takes pictures of this shape, from 0 to `white`, or so many token ids, padded with -1.
    From a later `start` it takes what the block before gives, and for text the ids too.
    `pooling` lists sentence-transformers' modes, which skip the first `unpooled_tokens` tokens.
    """
    is_text = len(shape) == 1
    core, prepare = (
        (text_core(place), None) if is_text else picture_core(place, shape, size, antialias)
    )
    blocks = blocks_of(core)
    core.trainable = False
    for call in (call for block in blocks[len(blocks) - finetune :] for call in block):
        if not isinstance(call.operation, layers.BatchNormalization):  # Its statistics must stay.
            call.operation.trainable = True

    inputs, known, mask = [], {}, None
    if start:
        before = blocks[start - 1][-1].outputs[0]
        inputs.append(keras.Input([each or shape[0] for each in before.shape[1:]]))
        known[id(before)] = inputs[0]
    if is_text:
        ids = keras.Input([shape[0] if start or stop or finetune else None], dtype="int32")
        inputs.append(ids)
        mask = ops.cast(ops.greater_equal(ids, 0), "int32")
        fed = {"token_ids": ops.maximum(ids, 0), "padding_mask": mask, "segment_ids": mask * 0}
        known |= {id(tensor): fed[name] for name, tensor in core.input.items()}
    elif prepare and not start:
        inputs.append(keras.Input(shape))
        known[id(core.inputs[0])] = prepare(layers.Rescaling(255 / white)(inputs[0]))
    for call in (call for block in blocks[start:stop] for call in block):
        arguments, options = call.arguments.fill_in(known)
        x = call.operation(*arguments, **options)
        known |= dict(zip(map(id, call.outputs), keras.tree.flatten(x), strict=True))
    if is_text and not pooling:  # Runs of format 2 store no modes, and read only this key.
        config = read_config(model_folder(place) / "1_Pooling/config.json")
        pooling = ["cls" if config.get("pooling_mode_cls_token") else "mean"]
    outputs = x if stop else pool_features(x, mask, pooling, unpooled_tokens)
    return keras.Model(inputs if inputs[1:] else inputs[0], outputs)


def pool_features(x: Any, mask: Any, modes: Sequence[str], unpooled_tokens: int = 0) -> Any:
    """Reduce a feature map, patches or tokens (with `mask`) to one standardised vector."""
    if len(x.shape) == 4:
        x = layers.GlobalAveragePooling2D()(x)
    elif mask is None:
        x = layers.Concatenate()([x[:, 0], layers.GlobalAveragePooling1D()(x)])
    else:
        vectors = [pool_tokens(x, mask, mode, unpooled_tokens) for mode in modes]
        x = layers.Concatenate()(vectors) if vectors[1:] else vectors[0]
    return layers.LayerNormalization(epsilon=1e-6, center=False, scale=False)(x)


def pool_tokens(x: Any, mask: Any, mode: str, unpooled_tokens: int) -> Any:
    positions = ops.cumsum(mask, axis=1)  # The first token has position 1.
    last_position = ops.sum(mask, axis=1, keepdims=True)
    first_position = 1
    if unpooled_tokens:  # The last token is pooled even if the text after the prompt is empty.
        first_position = ops.minimum(last_position, unpooled_tokens + 1)
        mask = mask * ops.cast(ops.greater_equal(positions, first_position), "int32")
    if mode in ("cls", "lasttoken"):
        position = first_position if mode == "cls" else last_position
        mask = mask * ops.cast(ops.equal(positions, position), "int32")
    if mode in ("cls", "lasttoken", "mean"):
        return layers.GlobalAveragePooling1D()(x, mask=mask)
    if mode == "max":
        is_pooled = ops.expand_dims(ops.greater(mask, 0), -1)
        return ops.max(ops.where(is_pooled, x, ops.min(x, axis=1, keepdims=True)), axis=1)
    weights = ops.cast(mask * positions if mode == "weightedmean" else mask, "float32")
    total = ops.sum(weights, axis=1, keepdims=True)
    weights = weights / (total if mode == "weightedmean" else ops.sqrt(total))
    return ops.sum(layers.Multiply()([x, ops.expand_dims(weights, -1)]), axis=1)


def loaded_backbone(place: str, **options: Any) -> Any:
    folder, keras_hub = model_folder(place), importlib.import_module("keras_hub")
    try:
        return keras_hub.models.Backbone.from_preset(str(folder), **options)
    except Exception as error:
        raise DataError(f"keras-hub cannot load {place}: {str(error).strip()[:400]}") from error


def text_core(place: str) -> keras.Model:
    backbone = loaded_backbone(place)
    names = set(backbone.input) if isinstance(backbone.input, dict) else set()
    if names - {"segment_ids"} != {"token_ids", "padding_mask"}:
        raise DataError(f"{place} is no encoder of text, such as BERT")
    output = backbone.output
    return keras.Model(
        backbone.input, output["sequence_output"] if isinstance(output, dict) else output
    )


def picture_core(
    place: str, shape: Sequence[int], size: int | None, antialias: bool = False
) -> tuple[keras.Model, Callable[[Any], Any]]:
    """And what prepares pictures from 0 to 255 for it."""
    growth = max(1, SMALLEST_SIDE / min(shape[:2]))
    sides = (size, size) if size else tuple(round(growth * side) for side in shape[:2])
    core, scale = (application if is_application(place) else hub_model)(place, sides)

    def prepare(x: Any) -> Any:
        height, width = core.inputs[0].shape[1:3]
        x = resize_images(x, height, width, antialias)
        return scale(layers.Concatenate()([x] * 3) if shape[2] == 1 else x)

    return core, prepare


def resize_images(x: Any, height: int, width: int, antialias: bool) -> Any:
    """With `antialias`, interpolate up to a multiple of the size and average each cell.

    `Resizing(antialias=True)` uses an operation that neither LiteRT nor ONNX can convert.
    """
    factors = (
        (math.ceil(x.shape[1] / height), math.ceil(x.shape[2] / width)) if antialias else (1, 1)
    )
    sides = (height * factors[0], width * factors[1])
    if sides != tuple(x.shape[1:3]):
        x = layers.Resizing(*sides)(x)
    return x if factors == (1, 1) else layers.AveragePooling2D(factors)(x)


def application(name: str, sides: Sequence[int]) -> tuple[keras.Model, Callable[[Any], Any]]:
    build = getattr(keras.applications, name)
    try:
        core = build(include_top=False, input_shape=(*sides, 3))
    except ValueError as error:
        raise DataError(f"{name} cannot take these pictures: {error}") from None
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        raise failed_download(name, error) from None
    return core, importlib.import_module(build.__module__).preprocess_input


def hub_model(place: str, sides: Sequence[int]) -> tuple[keras.Model, Callable[[Any], Any]]:
    config = read_config(model_folder(place) / "config.json")
    kind = str(config.get("model_type") or config.get("class_name")).lower()
    config = config.get("config", config)
    if "vocab_size" in config or "vocabulary_size" in config:
        raise DataError(f"{place} is a model of text, but it is given pictures")
    options = {"image_shape": (*sides, 3)}
    if patch := config.get("patch_size"):  # Of such models, DINO alone takes any size.
        side = patch * round(math.prod(sides) ** 0.5 / patch) if "dino" in kind else None
        options = {"image_shape": (side, side, 3)} if side else {}
    core = loaded_backbone(place, **options)
    if kind.startswith("dinov2"):  # It holds all its blocks in one layer, which is opened.
        core = in_a_row(core, core.embeddings, *core.encoder.layers, core.layernorm)
    elif hasattr(core.layers[-1], "encoder_layers"):  # A ViT's layers cannot be saved singly.
        core = in_a_row(core, core)
    if len(core.inputs) > 1 or len(core.outputs) > 1:
        raise DataError(f"{place} is no plain encoder of pictures, such as DINOv2 or ResNet")
    return core, pixel_scaling(place)


def in_a_row(backbone: keras.Model, *parts: layers.Layer) -> keras.Model:
    x = inputs = keras.Input(backbone.inputs[0].shape[1:])
    for part in parts:
        x = part(x)
    return keras.Model(inputs, x)


def pixel_scaling(place: str) -> layers.Layer:
    folder = model_folder(place)
    if "image_mean" in (own := read_config(folder / "preprocessor_config.json")):
        pairs = list(zip(own["image_mean"], own["image_std"], strict=True))
        return layers.Rescaling([1 / 255 / s for _, s in pairs], [-m / s for m, s in pairs])
    converter = importlib.import_module("keras_hub").layers.ImageConverter.from_preset(str(folder))
    if converter is None:
        raise DataError(f"{place} does not say how its pictures are scaled")
    return layers.Rescaling(converter.scale or 1.0, converter.offset or 0.0)


def blocks_of(core: keras.Model) -> Blocks:
    """A block has a kernel, and ends where one tensor is all that later layers read."""
    by_depth = core._nodes_by_depth
    calls = [c for depth in sorted(by_depth)[::-1] for c in by_depth[depth] if c.input_tensors]
    last_read = {id(x): place for place, call in enumerate(calls) for x in call.input_tensors}
    blocks: Blocks = [[]]
    run, needed_until = [], 0
    for place, call in enumerate(calls):
        run.append(call)
        if needed_until <= place and len(call.outputs) == 1:
            blocks += [[]] if kernels_in(run) and kernels_in(blocks[-1]) else []
            blocks[-1], run = blocks[-1] + run, []
        needed_until = max(needed_until, *(last_read.get(id(x), 0) for x in call.outputs))
    return blocks


def kernels_in(calls: Sequence[Any]) -> list[Any]:
    weights = (weight for call in calls for weight in getattr(call.operation, "weights", ()))
    return [weight for weight in weights if len(weight.shape) > 1]


def behind(head: keras.Model, frozen: Mapping[str, tuple[str, keras.Model]]) -> keras.Model:
    """The whole model. For each input of the head that is features: what from, and by what."""
    inputs, fed = dict[str, Any](), {}
    # An input that the head reads itself has the stricter shape, so those come first.
    for name in sorted(head.input, key=frozen.__contains__):
        source, model = frozen.get(name, (name, None))
        like = model.input if model else head.input[name]
        x = inputs.setdefault(source, input_like(like, source))
        fed[name] = model(x) if model else x
    whole = keras.Model(as_fed(inputs), head(fed))
    whole.thresholds = getattr(head, "thresholds", ())
    return whole
