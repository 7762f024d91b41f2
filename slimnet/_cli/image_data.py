"""Examples in a folder of images, which is never read into memory as a whole."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from argparse import Namespace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import listed
from slimnet._data import images
from slimnet._data.labels import codes_of
from slimnet._data.schema import Columns, Schema

_SAMPLED, _LONGEST_SIDE = 256, 64
# Decoding a photograph takes far longer than a step, so a run keeps this much in a temporary file.
_MOST_BYTES_TO_KEEP = 1 << 30
_CHANNELS, _ORIENTATION, _FIRST_TURNED = (1, 3, 4), 0x0112, 5
_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class _Decoder:
    """Reads images in the form that a model takes."""

    def __init__(
        self, paths: list[str], shape: tuple[int, ...], is_planar: bool, pixels: Any, dtype: Any,
        keeps: bool,
    ) -> None:  # fmt: skip
        self.paths, self._size, self._is_planar = paths, shape, is_planar
        self.shape = (shape[2], *shape[:2]) if is_planar else shape
        self._is_whole = np.dtype(dtype).kind != "f"
        self._black, self._white = pixels
        self._n_bytes = 4 * math.prod(shape)
        self._is_kept = np.zeros(
            min(_MOST_BYTES_TO_KEEP // self._n_bytes, len(paths)) * keeps, bool
        )
        if keeps:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def __call__(self, row: int) -> Array:
        offset = row * self._n_bytes
        if row < len(self._is_kept) and self._is_kept[row]:
            data = os.pread(self._file.fileno(), self._n_bytes, offset)
            return np.frombuffer(data, np.float32).reshape(self.shape)
        try:
            image = images.read_image(self.paths[row], self._size)
        except ValueError as error:
            # A model would take a ValueError for a fault of the array, and say so first.
            raise OSError(error) from None
        image = self._black + image * (self._white - self._black)
        image = image.round() if self._is_whole else image
        image = np.ascontiguousarray(image.transpose(2, 0, 1) if self._is_planar else image, "f4")
        if row < len(self._is_kept):
            self._is_kept[row] = os.pwrite(self._file.fileno(), image.data, offset) == image.nbytes
        return image


class Images:
    """A lazy array, and so is any choice of its rows."""

    dtype, ndim, nbytes = np.dtype(np.float32), 4, 0

    def __init__(self, decoder: _Decoder, rows: Array) -> None:
        self._decoder, self._rows = decoder, rows
        self.shape = len(rows), *decoder.shape

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Images:
        return Images(self._decoder, self._rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(map(self._decoder, self._rows.tolist())), dtype).reshape(self.shape)


class ImageData:
    """A folder for each class or, where no labels are needed, images at any depth."""

    def __init__(self, path: str, args: Namespace, test: ImageData | None = None) -> None:
        self.path, self.test, self._args = path, test, args
        self._classes, self._labels = list[str](), np.empty(0, int)
        if args.command == "predict" or getattr(args, "imitate", False):
            self.paths = list(images.images_within(path))
        else:
            self._classes, self.paths, self._labels = images.labelled_images(path)
        if not self.paths:
            raise ValueError(f"{path} holds no images")

    def task(self) -> str:
        """Return what the targets call for."""
        return "classify"

    def schema(self, task: str) -> Schema:
        """Return the classes, for a new model."""
        if task != "classify":
            raise ValueError(f"the folders of {self.path} are classes, so leave --task out")
        return Schema({}, {"class": list(self._classes)})

    def _sampled(self) -> tuple[Array, bool]:
        """Return the heights and widths of some images, and whether all of those are grey."""
        sizes, is_grey = [], True
        for path in self.paths[:: len(self.paths) // _SAMPLED + 1]:
            with images.opened(path) as image:
                is_turned = image.format == "JPEG" and (
                    image.getexif().get(_ORIENTATION, 1) >= _FIRST_TURNED
                )
                sizes.append(image.size if is_turned else image.size[::-1])
                is_grey &= image.mode[0] in "1LIF"
        return np.array(sizes), is_grey

    def usual_shape(self) -> tuple[int, ...]:
        """Return the shape for a new model: the median size, or less if that is large."""
        sizes, is_grey = self._sampled()
        usual = np.median(sizes, 0)
        size = np.ceil(usual * min(_LONGEST_SIDE / usual.max(), 1)).astype(int)
        return images.image_shape(self._args.image_size or size, 1 if is_grey else 3)

    def _size_for(self, wanted: tuple[Any, ...]) -> Any:
        given = self._args.image_size
        if given is None and None in wanted:
            sizes = np.unique(self._sampled()[0], axis=0)
            if len(sizes) > 1:
                raise ValueError(f"the images of {self.path} differ in size, so give --image-size")
            return [theirs or own for theirs, own in zip(wanted, sizes[0], strict=True)]
        size = np.broadcast_to(given or wanted, 2).tolist()
        if any(theirs not in (None, own) for theirs, own in zip(wanted, size, strict=True)):
            raise ValueError(f"the model takes images of {wanted}, so leave --image-size out")
        return size

    def _pixels(self, dtype: Any, channels: int, is_known: bool) -> tuple[Any, Any]:
        """Return the values of black and of white."""
        given = getattr(self._args, "pixels", None)
        if given == "imagenet":
            if channels != 3:
                raise ValueError(f"--pixels imagenet is for 3 channels, not for {channels}")
            return -_IMAGENET_MEAN / _IMAGENET_STD, (1 - _IMAGENET_MEAN) / _IMAGENET_STD
        if np.dtype(dtype).kind != "f":
            return given or ((-128, 127) if dtype == np.int8 else (0, 255))
        if given is None and not is_known:
            raise ValueError(
                "the model does not say how its pixels are scaled; give --pixels 0,1, "
                "--pixels 0,255, --pixels=-1,1 or --pixels imagenet, as it was trained"
            )
        return given or (0, 1)

    def images(self, shape: tuple[Any, ...], dtype: Any, is_known: bool) -> Images:
        """Return the examples for an input, whose range of pixels may be known to be ours."""
        is_planar = len(shape) == 3 and shape[2] not in _CHANNELS and shape[0] in _CHANNELS
        if len(shape) != 3 or not (is_planar or shape[2] in _CHANNELS):
            raise ValueError(f"{self.path} holds images, but the model takes examples of {shape}")
        size, channels = (shape[1:], shape[0]) if is_planar else (shape[:2], shape[2])
        decoder = _Decoder(
            self.paths, images.image_shape(self._size_for(size), channels), is_planar,
            self._pixels(dtype, channels, is_known), dtype, self._args.command != "predict",
        )  # fmt: skip
        return Images(decoder, np.arange(len(self.paths)))

    def numbered(self, n_classes: int) -> Array:
        """Return the labels for a model that has no names, and so counts the folders in order."""
        if len(self._classes) != n_classes:
            raise ValueError(
                f"the model has {n_classes} classes with no names, so {self.path} needs as many "
                f"folders, and has {listed(self._classes)}"
            )
        return self._labels

    def targets(self, named: Columns, dtype: Any) -> Array:
        """Return a column with the index of each image's folder among a model's labels."""
        labels, *others = named.values()
        if labels is None or others:
            raise ValueError(f"the folders of {self.path} are no targets for {listed(named)}")
        codes = codes_of(self._classes, labels)
        if codes.min() < 0:
            odd = self._classes[codes.argmin()]
            raise ValueError(
                f"{self.path} has the folder {odd!r}, which is none of {listed(labels)}"
            )
        column: Array = codes[self._labels, None]
        return column


def read_images(path: str, args: Namespace) -> ImageData:
    """Read a folder, which may be divided into ``train`` and ``test`` or the like."""
    if not (parts := images.parts_of(path)):
        return ImageData(path, args)
    tests = (ImageData(parts[name], args) for name in images.TEST_PARTS if name in parts)
    return ImageData(parts["train"], args, next(tests, None))
