"""Image files of any size and colour mode, as arrays of bytes with one shape."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nasdsl.data.portable.arrays import PART_WORDS, ArrayData
from nasdsl.data.portable.copies import find_copies, row_hashes
from nasdsl.data.portable.examples import PARTS, Examples, NewRows, blocks, is_path, part_numbers
from nasdsl.data.portable.file_formats import describe_other_format, refuse_other_formats
from nasdsl.data.portable.groups import group_by_directory
from nasdsl.data.portable.targets import Maps, Reconstruction
from nasdsl.data.portable.wording import DataWarning, counted, listed
from nasdsl.errors import DataError

IMAGE_NAME = r"(?i).*\.(avif|bmp|dib|gif|jfif|jp2|jpe|jpe?g|p[bgnp]m|png|tga|tiff?|webp)"
SET_NAME = r"(?i)(?:\w+[_ -])?(?:{})(?:[_ -]?(?:set|data|dataset|images|imgs|split|dir))?\d*"
UNLABELLED_NAME = (
    rf"(?i)({PART_WORDS['val']}|{PART_WORDS['test']}|unlabell?ed|(\w+_)?pred|predict)"
    r"([_ -]?(set|data|images))?\d*"
)
Labelled = dict[str, dict[Path, str]]  # For each part, its images and their classes.


def visible_files(path: Path) -> Iterator[Path]:
    """This file, or those anywhere under this folder, by name."""
    if not path.is_dir():
        yield path
        return
    for inner in sorted(path.iterdir(), key=lambda inner: inner.name):
        if not inner.name.startswith((".", "__MACOSX")) and inner.name != "Thumbs.db":
            yield from visible_files(inner)


def is_image(file: Path) -> bool:
    return bool(re.fullmatch(IMAGE_NAME, file.name, re.DOTALL))


def part_named(name: str) -> str | None:
    """`test` for a folder called `Test`, `test_set` or `seg_test`."""
    return next((p for p in PARTS if re.fullmatch(SET_NAME.format(PART_WORDS[p]), name)), None)


def classes_of(routes: Mapping[Path, tuple[str, ...]]) -> dict[Path, str]:
    """`routes` are the folders on the way to each image. The first that differs is its class."""
    routes = {file: route for file, route in routes.items() if route}
    while len({route[0] for route in routes.values()}) == 1 and min(map(len, routes.values())) > 1:
        routes = {file: route[1:] for file, route in routes.items()}
    return {file: route[0] for file, route in routes.items()}


def sets_in(folder: Path, files: Iterable[Path]) -> Labelled:
    """A set's folder may be above the classes or below them, as in `test/cat` and `cat/test`."""
    routes: dict[str | None, dict[Path, tuple[str, ...]]] = defaultdict(dict)
    for file in filter(is_image, files):
        route = file.parts[len(folder.parts) : -1]
        # A folder of photographs of trains is a class: it has no classes inside it.
        sets = [at for at, name in enumerate(route) if len(route) > 1 and part_named(name)]
        part = part_named(route[sets[0]]) if sets else None
        routes[part][file] = route[: sets[0]] + route[sets[0] + 1 :] if sets else route
    train = classes_of(routes["train"] or routes[None])
    names = set(train.values())
    unlabelled = {name for name in names if re.fullmatch(UNLABELLED_NAME, name)}
    unlabelled -= {name for name in names if f"in{name.lower()}" in map(str.lower, names)}
    if not routes["train"] and (len(names - unlabelled) > 1 or all(map(part_named, names))):
        train = {file: name for file, name in train.items() if name not in unlabelled}
    found = {"train": train} | {part: classes_of(routes[part]) for part in ("val", "test")}
    return {part: images for part, images in found.items() if names & set(images.values())}


def labelled_images(folder: Path, held_out: Mapping[str, str]) -> tuple[Labelled, list[str]]:
    """The images of each part, and what was left out."""
    folder, found = folder.resolve(), {}
    files = {"train": list(visible_files(folder))}
    for part, path in held_out.items():
        if (place := Path(path).resolve()) == folder:
            raise DataError(f"{path} is the training folder, so its score would mean nothing")
        files[part] = list(visible_files(place))
        files["train"] = [file for file in files["train"] if not file.is_relative_to(place)]
        own = sets_in(place, files[part])
        found[part] = own.get(part) or own.get("train", {})
    found = {"train": {}} | sets_in(folder, files["train"]) | found
    for part, images in found.items():
        if not images:
            where = held_out.get(part, folder)
            refuse_other_formats(files[part if part in held_out else "train"])
            raise DataError(f"{where} has no subfolders of images: make one for each class")
    used = {file for images in found.values() for file in images}
    others = [file for part in files.values() for file in part if file not in used]
    return found, files_left_out(others, folder, "not an image with a class in a set in use")


def unlabelled_images(
    folder: Path, held_out: Mapping[str, str], apart: Path | None = None
) -> tuple[Labelled, list[str]]:
    """The same where no class is needed. Those in the folder `apart` are something else."""
    places = {"train": folder.resolve()} | {
        part: Path(at).resolve() for part, at in held_out.items()
    }
    parts, others = {}, []
    for part, place in places.items():
        for file in visible_files(place):
            named = filter(None, map(part_named, file.parts[len(place.parts) : -1]))
            if not is_image(file):
                others.append(file)
            elif not (apart and file.is_relative_to(apart.resolve())):
                own = next(named, part) if part == "train" else part
                parts[file] = None if own in held_out and own != part else own
    found = {part: {file: "" for file in parts if parts[file] == part} for part in PARTS}
    for part in (part for part in places if not found[part]):
        refuse_other_formats(others)
        raise DataError(f"{places[part]} holds no images for the {part} set")
    found = {part: images for part, images in found.items() if images}
    return found, files_left_out(others, folder, "not an image")


def files_left_out(files: Sequence[Path], folder: Path, reason: str) -> list[str]:
    names = [str(f.relative_to(folder) if f.is_relative_to(folder) else f) for f in files]
    note = f"Left out: {counted(len(files), 'file')}, as {reason} ({listed(names, 3)})."
    return [f"{note} {describe_other_format(files)}".strip()] if files else []


@contextmanager
def opened_image(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        refuse_other_formats([Path(path)])
        raise DataError(f"cannot read the image {path}: {error}. Replace or remove it.") from None


def is_deep(image: Any) -> bool:
    """Whether its shades are more than a byte each."""
    return bool(image.mode.startswith(("I", "F")))


def pixels(image: Any, shape: Sequence[int], shades: Sequence[float]) -> np.ndarray:
    """The image upright, on white where it is transparent, and stretched to the shape."""
    from PIL import Image, ImageOps

    height, width, channels = shape
    image = ImageOps.exif_transpose(image)
    if is_deep(image):
        values = np.nan_to_num(np.asarray(image, float))
        usual = 2**16 if image.mode != "F" else 1 if values.max() <= 1 else 256
        black, white = shades or (0, usual)
        values = np.clip((values - black) * 256 / (white - black), 0, 255)
        image = Image.fromarray(values.astype(np.uint8))
    if image.has_transparency_data:
        white_page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white_page, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(shape)


def read_images(
    files: Sequence[Any], shape: Sequence[int], shades: Sequence[float], reduces_jpeg: bool
) -> np.ndarray:
    """A file of "" gives a white image."""

    def read(file: Any) -> np.ndarray:
        if not file:
            return np.full(shape, 255, np.uint8)
        with opened_image(file) as image:
            if reduces_jpeg:  # Twice the size leaves the antialiasing to `resize`.
                image.draft(None, (2 * max(shape[:2]),) * 2)
            return pixels(image, shape, shades)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        return np.array(list(threads.map(read, files)))


@dataclass(frozen=True, kw_only=True)
class PixelData(ArrayData):
    """Arrays of pixels, for a model that answers image files too."""

    resize: bool = False  # Whether arrays are stretched to the shape, as files are.
    shades: Sequence[float] = ()  # Black and white, in images of more than a byte a shade.
    reduces_jpeg: bool = False

    def rows_to_answer(self, source: Any) -> NewRows:
        """Also an image, a folder of images, or a list of them."""
        files = []
        if is_path(source):
            found = list(visible_files(Path(source)))
            files = list(filter(is_image, found))
            others = [file for file in found if not is_image(file)] if files else []
            refuse_other_formats(() if files else found)
            for note in files_left_out(others, Path(source), "not an image"):
                warnings.warn(note, DataWarning, stacklevel=2)
        elif isinstance(source, Iterable) and all(map(is_path, source)):
            files = list(map(Path, source))
        if not files:
            return super().rows_to_answer(source)
        every = np.arange(len(files))
        return NewRows(files, every, every, len(files), {"file": list(map(str, files))})

    def inputs(self, raw: Any, examples: np.ndarray) -> Any:
        if isinstance(raw, np.ndarray):
            return super().inputs(raw, examples)
        return read_images(
            [raw[example] for example in examples], self.shape, self.shades, self.reduces_jpeg
        )

    def checked(self, x: Any) -> Any:
        from PIL import Image

        if not self.resize or isinstance(x, dict) or x.shape[1:3] == self.shape[:2]:
            return super().checked(x)
        if x.dtype != np.uint8 or x.ndim < 3 or x.shape[3:] not in ((), (1,), (3,)):
            raise DataError(f"only images of bytes can be resized; x is {x.dtype}, {x.shape}")
        images = x[..., 0] if x.shape[3:] == (1,) else x
        return np.stack(
            [pixels(Image.fromarray(image), self.shape, self.shades) for image in images]
        )


@dataclass(frozen=True, kw_only=True)
class ImageFolderData(PixelData):
    """A folder with a subfolder of images for each class."""

    def read(self, source: Any, held_out: Mapping[str, str]) -> Examples:
        found, left_out = self.images(Path(source), held_out)
        return self.image_examples(found, left_out, lambda pieces: np.concatenate(list(pieces)))

    def images(self, folder: Path, held_out: Mapping[str, str]) -> tuple[Labelled, list[str]]:
        needs_classes = not isinstance(self.target, Reconstruction)
        return (labelled_images if needs_classes else unlabelled_images)(folder, held_out)

    def get_groups(self, found: Labelled) -> np.ndarray:
        files = [file for images in found.values() for file in images]
        is_classified = not isinstance(self.target, Maps)
        classes = [(part, name * is_classified) for part in found for name in found[part].values()]
        return group_by_directory(files, classes)

    def targets(self, found: Labelled) -> np.ndarray:
        return self.target.encode(class_names(found))

    def image_examples(
        self,
        found: Labelled,
        left_out: Sequence[str],
        join: Callable[[Iterator[np.ndarray]], np.ndarray],
    ) -> Examples:
        files = [file for images in found.values() for file in images]
        hashes = []

        def pieces() -> Iterator[np.ndarray]:
            for block in blocks(len(files), int(np.prod(self.shape))):
                images = self.inputs(files, np.arange(len(files))[block])
                hashes.append(row_hashes(images))
                yield images

        x, y = join(pieces()), self.targets(found)
        parts = part_numbers({part: len(images) for part, images in found.items()})
        copies = find_copies(np.concatenate(hashes), y, parts)
        groups = self.get_groups(found) if self.has_groups else None
        return Examples(x, y, parts, copies, groups, left_out=left_out)


def class_names(found: Labelled) -> np.ndarray:
    return np.array([[name] for images in found.values() for name in images.values()])
