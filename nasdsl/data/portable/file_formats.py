"""File formats that are mistaken for data, each with what to do about it."""

from collections.abc import Iterable
from pathlib import Path

from nasdsl.errors import DataError

OTHER_FORMATS = {
    (".heic", ".heif"): "is a HEIC photo, which cannot be decoded: convert such photos to JPEG",
    (".cr2", ".cr3", ".nef", ".arw", ".dng"): "is a raw photo: convert such photos to JPEG",
    (".dcm", ".nii"): "is a medical image: save the pixels as PNG files, or as `x` in a .npz file",
    (".wav", ".mp3", ".flac", ".ogg", ".m4a"): (
        "is audio: save clips of one length, or their spectrograms, as `x` in a .npz file, with "
        "their labels as `y`"
    ),
    (".mp4", ".mov", ".avi", ".mkv"): "is a video: save its frames as images, or in a .npz file",
    (".keras", ".onnx", ".tflite", ".safetensors"): (
        "is a trained model, not data: name the table, images or arrays that a model is to "
        "learn from"
    ),
}


def describe_other_format(files: Iterable[Path]) -> str:
    """A sentence on the first file that is in one of `OTHER_FORMATS`, or "" if there is none."""
    problems = {suffix: text for suffixes, text in OTHER_FORMATS.items() for suffix in suffixes}
    file = next((file for file in files if file.suffix.lower() in problems), None)
    return f"{file} {problems[file.suffix.lower()]}." if file else ""


def refuse_other_formats(files: Iterable[Path]) -> None:
    if description := describe_other_format(files):
        raise DataError(description)
