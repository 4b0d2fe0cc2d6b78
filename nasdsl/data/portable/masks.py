"""Images that each have a mask: an image with the class of each pixel, as a number or a colour."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from nasdsl.data.portable.images import (
    ImageFolderData,
    Labelled,
    files_left_out,
    is_image,
    opened_image,
    unlabelled_images,
    visible_files,
)
from nasdsl.data.portable.paths import relocated
from nasdsl.data.portable.targets import Maps
from nasdsl.errors import DataError

MARKS = r"(?i)^(mask|image|img)[_ -]|[_ -](mask|seg|segmentation|label|gt|trimap|image|img)s?$"
COLOUR = 1 << 24  # Added to the three bytes of a colour, to tell it from a number.


def plain_stem(file: Path) -> str:
    return re.sub(MARKS, "", file.stem).casefold()


def masked_images(
    folder: Path, held_out: Mapping[str, str], masks: Path
) -> tuple[Labelled, list[str]]:
    """The images of each part with the paths of their masks, and what was left out."""
    if not masks.is_dir() or masks.resolve() == folder.resolve():
        raise DataError(f"`masks` must name a folder of its own, and {masks} is none")
    by_stem = defaultdict(list)
    for file in filter(is_image, visible_files(masks)):
        by_stem[plain_stem(file)].append(file)
    found, left_out = unlabelled_images(folder, held_out, apart=masks)
    without = []
    for images in found.values():
        for file in list(images):
            # Of masks with its name, its own shares the most folders with it.
            shared = {m: len({*m.parts} & {*file.parts[:-1]}) for m in by_stem[plain_stem(file)]}
            nearest = [mask for mask in shared if shared[mask] == max(shared.values())]
            if len(nearest) > 1:
                raise DataError(f"{nearest[0]} and {nearest[1]} could both be the mask of {file}")
            if nearest:
                images[file] = str(nearest[0])
            else:
                del images[file]
                without.append(file)
    if not found["train"]:
        raise DataError(f"no image in {folder} has a mask of its name in {masks}")
    found = {part: images for part, images in found.items() if images}
    return found, [*left_out, *files_left_out(without, folder, "an image without a mask")]


def read_mask(file: str, height: int, width: int) -> np.ndarray:
    from PIL import Image, ImageOps

    with opened_image(Path(file)) as image:
        is_blurred = image.format == "JPEG"
        image = ImageOps.exif_transpose(image).resize((width, height), Image.Resampling.NEAREST)
        if image.mode not in ("P", "L") and not image.mode.startswith("I"):
            image = image.convert("RGB")
        values = np.asarray(image, np.int32)
    if values.ndim == 3:
        is_grey = (values == values[..., :1]).all(axis=2)
        colours = COLOUR + values @ np.array([1 << 16, 1 << 8, 1], np.int32)
        values = np.where(is_grey, values[..., 0], colours)
    if is_blurred and values.max() >= COLOUR:
        raise DataError(f"{file} is a JPEG, which blurs a mask's colours: save the masks as PNG")
    return (values > 127) * np.int32(255) if is_blurred else values


def mask_labels(values: Sequence[int]) -> list[Any]:
    """Beside colours, a grey is a colour too."""
    if max(values, default=0) < COLOUR:
        return list(values)
    return [f"#{value - COLOUR if value >= COLOUR else value * 0x010101:06x}" for value in values]


@dataclass(frozen=True, kw_only=True)
class MaskedImageData(ImageFolderData):
    masks: str
    values: Sequence[int]  # What a mask holds for each label.

    def images(self, folder: Path, held_out: Mapping[str, str]) -> tuple[Labelled, list[str]]:
        return masked_images(folder, held_out, Path(relocated(self.masks, Path(__file__))))

    def targets(self, found: Labelled) -> np.ndarray:
        target = cast(Maps, self.target)
        by_value = replace(target, pixel=replace(cast(Any, target.pixel), labels=self.values))
        files = (mask for images in found.values() for mask in images.values())
        return np.concatenate([by_value.encode(read_mask(f, *self.shape[:2])[None]) for f in files])
