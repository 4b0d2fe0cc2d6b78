"""The layer that is a pretrained model."""

import re

from nasdsl.diagnostics import closest
from nasdsl.ir.expressions import Value
from nasdsl.ir.graph import STANDALONE, Call, call
from nasdsl.ir.pretrained import Backbone, Block
from nasdsl.layers.definition import layer
from nasdsl.layers.tensor import Misfit, Tensor, unless
from nasdsl.vocabulary.kinds import Text, Whole, WrongValue
from nasdsl.vocabulary.options import REQUIRED, Option

FAMILIES = {
    "ConvNeXt": "Tiny Small Base Large XLarge",
    "DenseNet": "121 169 201",
    "EfficientNet": "B0 B1 B2 B3 B4 B5 B6 B7 V2B0 V2B1 V2B2 V2B3 V2S V2M V2L",
    "Inception": "V3 ResNetV2",
    "MobileNet": " V2 V3Small V3Large",
    "NASNet": "Mobile Large",
    "ResNet": "50 101 152 50V2 101V2 152V2",
    "VGG": "16 19",
    "Xception": "",
}
APPLICATIONS = tuple(name + kind for name, kinds in FAMILIES.items() for kind in kinds.split(" "))
HUB_URI = r"hf://[\w.-]+/[\w.-]+(@[\w.-]+(/[\w.-]+)*)?|kaggle://[\w.-]+(/[\w.-]+){3}(/\d+)?"
MODEL_FILE = r"(?i).*\.(keras|h5|hdf5|safetensors|onnx|tflite|pt|pth|bin|ckpt|gguf|json|zip)"
ANY_IDS = 1
"""A `vocab` that only makes an input one of whole numbers."""


class ModelName(Text):
    @property
    def words(self) -> tuple[str, ...]:
        return APPLICATIONS

    def convert(self, value: Value) -> str:
        name = super().convert(value)
        if "://" in name and not re.fullmatch(HUB_URI, name):
            raise WrongValue(
                'a model on a hub is "hf://OWNER/NAME", "hf://OWNER/NAME@REVISION" or '
                '"kaggle://OWNER/MODEL/FRAMEWORK/VARIATION"'
            )
        if "://" not in name and re.fullmatch(MODEL_FILE, name):
            raise WrongValue(
                "expected a directory with config.json and weights, not a single model file"
            )
        if name.isidentifier() and name not in APPLICATIONS:
            near = closest(name, APPLICATIONS)
            raise WrongValue(f"did you mean `{near}`?" if near else f'a folder is "./{name}"')
        return name


MODEL = Option(
    "model",
    ModelName('"hf://...", "kaggle://...", a name in `keras.applications`, or a folder'),
    REQUIRED,
    "Which one.",
)
FINETUNE = Option("finetune", Whole(0), 0, "How many of its last blocks are trained.")
SIZE = Option(
    "size", Whole(32, 2048), None, "The side at which it sees pictures: else their own, from 96 up."
)


@layer("pretrained", MODEL, FINETUNE, SIZE, reads_tokens=True)
def pretrained(x: Tensor, model: str, finetune: int, size: int | None) -> Tensor:
    """A pretrained model of pictures or text, with its scaling or tokenizer, as one vector."""
    backbone = next((b for b in x.backbones if (b.model, b.size) == (model, size)), None)
    if backbone is None:
        reason = "pretrained reads pictures or text as they come, and this has been changed"
        raise Misfit(reason, "put it first, or after `augment`")
    blocks = backbone.blocks
    if finetune > len(blocks):
        raise Misfit(f"{model} has only {len(blocks)} blocks", "lower `finetune`")

    def made_by(part: tuple[Block, ...], source: Call | None, name: str | None = None) -> Tensor:
        params, flops = sum(each.params for each in part), sum(each.flops for each in part)
        return Tensor(part[-1].shape, source, params, flops, name=name)

    # Its first blocks never change, so their output is an input that the search has stored.
    stored = [stop for stop in backbone.stops if stop <= len(blocks) - finetune and x.name]
    start = max(stored, default=0)
    inputs = [made_by(blocks[:start], None, backbone.features(start))] if start else []
    if start == len(blocks):
        return inputs[0]
    if backbone.is_text:
        inputs.append(Tensor(backbone.shape, name=backbone.feed, vocab=ANY_IDS))
    rest = blocks_call(backbone, start=start or None, finetune=finetune or None)
    return made_by(blocks[start:], rest(tuple(inputs) if inputs[1:] else (inputs or [x])[0]))


def blocks_call(backbone: Backbone, **options: object) -> Call:
    options |= backbone.feature_options
    return call(
        f"{STANDALONE}.pretrained", backbone.place, backbone.shape, size=backbone.size, **options
    )


def frozen_calls(backbones: tuple[Backbone, ...]) -> dict[str, tuple[str, Call]]:
    """For each array of features: the array that it is made from, and the model that makes it."""
    return {
        each.features(stop): (
            each.feed,
            blocks_call(each, stop=unless(len(each.blocks), stop), white=each.white),
        )
        for each in backbones
        for stop in each.stops
    }
