"""Examples from a folder with a subfolder of images for each class."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from nasdsl.data.assembly import data_of
from nasdsl.data.ignore_label import resolve_ignore_label
from nasdsl.data.portable.examples import TRAIN
from nasdsl.data.portable.groups import is_splittable
from nasdsl.data.portable.images import (
    ImageFolderData,
    Labelled,
    class_names,
    is_deep,
    labelled_images,
    opened_image,
    unlabelled_images,
)
from nasdsl.data.portable.masks import mask_labels, masked_images, read_mask
from nasdsl.data.portable.wording import listed
from nasdsl.data.preprocessor import Masks, Preprocessor
from nasdsl.data.reading import Reading, digest, gather
from nasdsl.data.scaling import scale_inputs
from nasdsl.data.split import Array
from nasdsl.data.tasks import (
    FEW_PIXEL_CLASSES,
    OWN_INPUTS,
    Targets,
    array_targets,
    class_targets,
    value_counts,
)
from nasdsl.errors import DataError
from nasdsl.ir.data import MAIN, NO_GROUP, DataSettings, Shape

LONGEST_SIDE = 128
"""Of images whose spec gives no `size`."""
DIRECTORY_NOTE = (
    "Groups: the images in one subdirectory stay on one side of each split. To split them apart, "
    "write `group=none`."
)
GREY_MODES = ("1", "L", "LA")
ORIENTATION, SIDEWAYS = 0x0112, (5, 6, 7, 8)


def read_image_examples(
    folder: Path,
    settings: DataSettings,
    held: dict[str, str],
    scratch: Path,
    stored: Preprocessor | None,
) -> Reading:
    if settings.vocab:
        raise DataError("`vocab` is for text, but the data is images")
    if settings.named_inputs:
        raise DataError(
            f"`from=` reads {listed(settings.named_inputs)}, which is no earlier statement, and a "
            "folder of images has one input"
        )
    found, left_out = images_in(folder, held, settings)
    preprocessor, notes = (stored, []) if stored else _decide(found, settings, str(folder))
    digests = []

    def digested(pieces: Iterator[Array]) -> Iterator[Array]:
        for images in pieces:
            digests.append(digest(images))  # Now, so that the file need not be read back.
            yield images

    count = sum(map(len, found.values()))
    data = cast(ImageFolderData, data_of(preprocessor))
    examples = data.image_examples(
        found, left_out, lambda pieces: gather(digested(pieces), count, scratch)
    )
    height, width, channels = preprocessor.signature.shape
    notes.append(f"Images: stretched to {height}x{width}, in {'grey' if channels == 1 else 'RGB'}.")
    if preprocessor.shades:
        notes.append("Shades: from {:g} for black to {:g} for white.".format(*preprocessor.shades))
    if not stored and settings.group != NO_GROUP:
        groups, is_training = data.get_groups(found), examples.parts == TRAIN
        has_subdirectories = len(np.unique(groups)) < len(groups)
        if settings.group and not has_subdirectories:
            raise DataError(f"`group=directory`: no class in {folder} has subdirectories of images")
        if settings.group or (
            has_subdirectories and is_splittable(groups[is_training], examples.y[is_training])
        ):
            examples = replace(examples, groups=groups)
            preprocessor = preprocessor.model_copy(update={"relations": ("groups",)})
            notes += [] if settings.group else [DIRECTORY_NOTE]
    fingerprint = digest(digests, examples.y, preprocessor.labels, examples.parts)
    learn = partial(scale_inputs, examples.raw, preprocessor, settings)
    return Reading(
        examples,
        preprocessor,
        learn,
        lambda _: {MAIN: examples.raw},
        fingerprint,
        notes,
        get_comparable=lambda: examples.raw,
    )


def images_in(
    folder: Path, held: Mapping[str, str], settings: DataSettings
) -> tuple[Labelled, list[str]]:
    if settings.masks:
        return masked_images(folder, held, Path(settings.masks))
    return (unlabelled_images if settings.reconstructs else labelled_images)(folder, held)


def _decide(found: Labelled, settings: DataSettings, source: str) -> tuple[Preprocessor, list[str]]:
    (shape, shades), masks = image_format(found["train"], settings), None
    if settings.masks:
        targets, masks = _mask_targets(found, shape, settings)
    else:
        targets = (
            OWN_INPUTS if settings.reconstructs else array_targets(class_names(found), settings)
        )
    preprocessor = targets.preprocessor(
        shape, form="images", source=source, shades=shades, reduces_jpeg=True, masks=masks
    )
    return preprocessor, targets.notes


def _mask_targets(found: Labelled, shape: Shape, settings: DataSettings) -> tuple[Targets, Masks]:
    if settings.reconstructs or settings.task not in (None, "binary", "multiclass"):
        raise DataError("`masks` hold one class for each pixel: remove `target` and `task`")
    counts = Counter[int]()
    for file in (mask for images in found.values() for mask in images.values()):
        counts.update(value_counts(read_mask(file, *shape[:2])))
        if len(counts) > FEW_PIXEL_CLASSES and not settings.classes:
            raise DataError(
                f"the masks up to {file} hold {len(counts)} different values. If they were "
                "smoothed, save them again with one value a class; if not, give `classes`."
            )
    ignore_label = resolve_ignore_label(counts, settings)
    class_values = [value for value in counts if value != ignore_label]
    values = dict(zip(mask_labels(class_values), class_values, strict=True))
    targets = class_targets({label: counts[value] for label, value in values.items()}, settings)
    if targets.task == "binary" and settings.positive is None:  # The background is the darker.
        targets = replace(targets, labels=tuple(sorted(values, key=values.__getitem__)))
    targets = targets.with_ignore_label(ignore_label, counts, settings)
    in_order = tuple(values.get(label, label) for label in targets.labels)
    return replace(targets, axes=shape[:2]), Masks(folder=settings.masks, values=in_order)


def image_format(
    files: Iterable[Path], settings: DataSettings, longest: int = LONGEST_SIDE
) -> tuple[Shape, tuple[float, ...]]:
    """The shape, and the darkest and lightest shade of images with more than a byte for each.

    The shape is the spec's, or else the images' median size, and grey only if every image is.
    """
    if settings.shape and (len(settings.shape) != 3 or settings.shape[2] not in (1, 3)):
        raise DataError("the `shape` of images is HEIGHTxWIDTHx1 for grey, or x3 for colour")
    sizes, grey, quantiles = [], True, []
    for file in files:
        with opened_image(file) as image:
            # Pillow would decode a PNG to look for EXIF data after its pixels.
            turn = image.getexif().get(ORIENTATION) if "exif" in image.info else None
            sizes.append(image.size if turn in SIDEWAYS else image.size[::-1])
            grey &= image.mode in GREY_MODES or is_deep(image)
            if is_deep(image):
                values = np.asarray(image)
                quantiles.append(np.quantile(values[np.isfinite(values)], [0, 0.005, 0.995, 1]))
    shades = _get_shades(np.array(quantiles)) if quantiles else ()
    if declared := settings.shape or (settings.signature and settings.signature.shape):
        return declared, shades
    median = np.median(sizes, axis=0)
    asked = max((request.size or 0 for request in settings.backbones), default=0)
    size = settings.size or (asked and (asked,)) or np.ceil(median * min(1, longest / median.max()))
    return (int(size[0]), int(size[-1]), 1 if grey else 3), shades


def _get_shades(quantiles: Array) -> tuple[float, ...]:
    """The extreme values, but no further beyond the usual range than that range is wide.

    Each row of `quantiles` has one image's minimum, two percentiles and maximum.
    """
    low = np.quantile(quantiles[:, 1], 0.02, method="higher")
    high = np.quantile(quantiles[:, 2], 0.98, method="lower")
    margin = high - low if high > low else np.inf
    black, white = (
        max(quantiles[:, 0].min(), low - margin),
        min(quantiles[:, 3].max(), high + margin),
    )
    return (float(black), float(white)) if white > black else ()
