"""Resolves `data ignore_label`: the mask value that is neither learned nor scored."""

from collections.abc import Mapping

from nasdsl.data.portable.masks import COLOUR, mask_labels
from nasdsl.errors import DataError
from nasdsl.ir.data import NO_IGNORE_LABEL, DataSettings, Signature

DEFAULT_IGNORE_LABEL = 255
MAX_SPARSE_CLASS_INDEX = 20
"""Higher values count as class indices only if most of the lower values occur too."""


def get_declared_ignore_label(settings: DataSettings) -> int | None:
    """The spec's `ignore_label`, in the encoding of `read_mask`."""
    label = settings.ignore_label
    if label == NO_IGNORE_LABEL:
        return None
    if not isinstance(label, str):
        return label
    channels = bytes.fromhex(label.removeprefix("#"))
    return channels[0] if len(set(channels)) == 1 else COLOUR + int.from_bytes(channels)


def resolve_ignore_label(pixel_counts: Mapping[int, int], settings: DataSettings) -> int | None:
    """The declared value, or else 255 if all the other mask values are small class indices."""
    if settings.ignore_label is not None or DEFAULT_IGNORE_LABEL not in pixel_counts:
        return get_declared_ignore_label(settings)
    # A spec whose class count includes 255 declares that value to be a class.
    declared_counts = (settings.classes, *settings.implied_class_counts)
    if len(pixel_counts) in declared_counts or (settings.classes or 0) > DEFAULT_IGNORE_LABEL:
        return None
    indices = pixel_counts.keys() - {DEFAULT_IGNORE_LABEL}
    max_index = min(max(MAX_SPARSE_CLASS_INDEX, 2 * len(indices)), DEFAULT_IGNORE_LABEL - 2)
    are_class_indices = len(indices) > 1 and all(0 <= index <= max_index for index in indices)
    return DEFAULT_IGNORE_LABEL if are_class_indices else None


def describe_ignore_label(
    ignore_label: int, pixel_counts: Mapping[int, int], settings: DataSettings
) -> str:
    fraction = pixel_counts.get(ignore_label, 0) / sum(pixel_counts.values())
    note = (
        f"Ignored: the mask value {mask_labels([ignore_label])[0]} ({fraction:.1%} of the pixels) "
        "is neither learned nor scored."
    )
    if settings.ignore_label is not None:
        return note
    return (
        f"{note} It was inferred to mean unlabelled, because the other values are small class "
        "indices. To learn it as a class, write `ignore_label=none`."
    )


def validate_ignore_label(settings: DataSettings, signature: Signature) -> None:
    """Raise a `DataError` if the spec has an `ignore_label` that the targets cannot use."""
    is_unused = get_declared_ignore_label(settings) != signature.ignore_label
    if settings.ignore_label is not None and (is_unused or not signature.has_masks):
        raise DataError(
            f"`ignore_label={settings.ignore_label}` requires masks: a `masks` directory, or a `y` "
            "with one class index for each pixel. This data has neither, so remove the option."
        )
