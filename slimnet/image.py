"""Resizing images, under the names of ``tf.image``."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._ops.images import (
    ResizeMethod,
    resize_bilinear,
    resize_images,
    resize_nearest_neighbor,
)
from slimnet._ops.images import resize_images as resize

__all__ = [
    "ResizeMethod",
    "resize",
    "resize_bilinear",
    "resize_images",
    "resize_nearest_neighbor",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
