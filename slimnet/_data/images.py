"""Images in folders, as people keep them. Each is read when it is needed."""

from __future__ import annotations

import operator
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike

# Pillow knows many more, some of which it reads by running another program.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF"
_ENDINGS = tuple(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif".split()  # noqa: SIM905
)
_PHONE_ENDINGS = ".heic", ".heif"
# Where archivers, file servers and notebooks keep copies and thumbnails.
_HIDDEN = ".", "__MACOSX", "@eaDir"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
TEST_PARTS = "test", "val", "valid", "validation"
"""The folders that stand beside ``train``, in the order in which one is chosen."""


def _pillow() -> ModuleType:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("images need Pillow, which the `images` extra installs") from error
    return Image


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((x for x in entries if not x.name.startswith(_HIDDEN)), key=lambda x: x.name)


def images_within(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the path of each image in a folder and in those within it, in the order of names."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in _entries(folder):
        ending = os.path.splitext(entry.name)[1].lower()
        if entry.is_dir():
            yield from images_within(entry.path, (*above, real))
        elif ending in _PHONE_ENDINGS and ending not in _pillow().registered_extensions():
            raise ValueError(f"Pillow cannot read {entry.path}; save such images as JPEG")
        elif ending in (*_ENDINGS, *_PHONE_ENDINGS):
            yield entry.path


def class_folders(folder: str) -> dict[str, str]:
    """Return the path of each folder within this one that has an image, by its name."""
    found = (x for x in _entries(folder) if x.is_dir() and any(images_within(x.path)))
    # macOS takes a name's accents apart.
    named = ((unicodedata.normalize("NFC", entry.name), entry.path) for entry in found)
    seen: dict[str, tuple[str, str]] = {}
    for name, path in sorted(named):
        if (first := seen.setdefault(name.casefold(), (name, path))[1]) != path:
            raise ValueError(f"{first} and {path} may be one class; join them, or rename one")
    return dict(seen.values())


def parts_of(folder: str) -> dict[str, str]:
    """Return the paths of ``train``, ``test`` and the like, if that is how a folder is divided."""
    found = {name.lower(): path for name, path in class_folders(folder).items()}
    is_divided = "train" in found and not found.keys().isdisjoint(TEST_PARTS)
    # There are trains among vehicles, but such a class has no classes of its own.
    is_alone = found.keys() == {"train"}
    return found if (is_divided or is_alone) and class_folders(found["train"]) else {}


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """Give Pillow's image, of which only the header has been read. A failure names the file."""
    pillow = _pillow()
    pillow.init()
    try:
        # Given a path, Pillow maps a plain TIFF into memory, and garbles it if it is turned.
        with open(path, "rb") as file:
            yield pillow.open(file, formats=[name for name in _FORMATS if name in pillow.OPEN])
    except pillow.UnidentifiedImageError:
        raise ValueError(f"cannot read the image {path}: it is in no known format") from None
    except Exception as error:
        # Each of Pillow's decoders has exceptions of its own.
        raise ValueError(f"cannot read the image {path}: {error}") from None


def _deep_grey(image: Any, size: tuple[int, int], channels: int) -> Array:
    """Read 16-bit or float pixels, which Pillow's conversion would clip at 255."""
    pixels, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(f"its pixels run from {pixels.min()} to {pixels.max()}, not 0 to {white}")
    pillow = _pillow()
    grey = np.asarray(pillow.fromarray(pixels / white).resize(size, pillow.Resampling.BILINEAR))
    planes = [grey.clip(0, 1)] * min(channels, 3) + [np.ones_like(grey)] * (channels == 4)
    return np.stack(planes, -1)


def _pixels(image: Any, size: tuple[int, int], channels: int) -> Array:
    from PIL import ImageOps

    pillow = _pillow()
    # A JPEG decodes far sooner at a fraction of its size. Twice what is wanted keeps it sharp.
    image.draft(None, (2 * max(size),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image, size, channels)
    if image.has_transparency_data and channels < 4:
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    image = image.convert(_MODES[channels]).resize(size, pillow.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image, np.float32) / np.float32(255))


def read_image(path: str, shape: tuple[int, ...]) -> Array:
    """Return an upright image of shape ``(height, width, channels)``, in float32 from 0 to 1."""
    with opened(path) as image:
        return _pixels(image, (shape[1], shape[0]), shape[2])


def image_shape(size: Any, channels: Any) -> tuple[int, ...]:
    """Check a user's size and channels, and return the shape of one image."""
    try:
        height, width = map(operator.index, np.broadcast_to(size, 2))
    except (TypeError, ValueError):
        height = width = 0
    if min(height, width) < 1:
        raise ValueError(f"`size` is a number of pixels or (height, width), not {size!r:.80}")
    if channels not in [*_MODES]:
        raise ValueError(f"an image has 1, 3 or 4 channels, not {channels!r:.80}")
    return height, width, int(channels)


def labelled_images(folder: str) -> tuple[list[str], list[str], Array]:
    """Return the classes of a folder, the path of each image, and the number of its class."""
    classes = class_folders(folder)
    if not classes:
        raise ValueError(f"{folder} must have a folder of images for each class, and has none")
    if parts := parts_of(folder):
        raise ValueError(f"{folder} is divided into {', '.join(parts)}; name one of those folders")
    paths = [list(images_within(path)) for path in classes.values()]
    labels = np.repeat(np.arange(len(paths)), [len(own) for own in paths])
    return list(classes), [path for own in paths for path in own], labels


class ImageFolder:
    """What `image_folder` returns."""

    def __init__(self, folder: str, shape: tuple[int, ...]) -> None:
        self.classes, self.paths, self.labels = labelled_images(os.path.abspath(folder))
        self._shape = shape

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Array, int]:
        return read_image(self.paths[operator.index(index)], self._shape), int(self.labels[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} images of shape {self._shape} in {len(self.classes):,} classes>"


def image_folder(path: PathLike, size: int | tuple[int, int], *, channels: int = 3) -> ImageFolder:
    """Return a data set of the images in a folder that has a folder for each class.

    An image is read when it is needed, turned upright by its EXIF data, and stretched to `size`.
    JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF and PNM files count, at any depth. Other files, hidden
    ones and folders with no image are passed over. It needs the ``images`` extra.

    Parameters
    ----------
    path : str or Path
    size : int or (height, width)
    channels : {1, 3, 4}
        Grey, RGB or RGBA. With 1 or 3, what is transparent is white.

    Returns
    -------
    data set
        For `Model.fit` and its like. Item ``i`` is an image, in float32 from 0 to 1, and its
        label. ``classes`` has the folders' names in sorted order, which the labels count;
        ``paths`` and ``labels`` have an entry for each image.

    Raises
    ------
    ValueError
        If there is no class. Reading a damaged image raises it too, with the file's name.

    Examples
    --------
    >>> data = sn.datasets.image_folder("flowers", 64)  # doctest: +SKIP
    >>> data.classes, data[0][0].shape  # doctest: +SKIP
    (['daisy', 'rose'], (64, 64, 3))
    """
    _pillow()
    return ImageFolder(os.fspath(path), image_shape(size, channels))
