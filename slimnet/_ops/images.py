"""Resizing images with the arguments and the types of ``tf.image``."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, reductions, shaping, sources, unary
from slimnet._ops.resize import resize


class ResizeMethod:
    """The methods of `resize_images`. ``BICUBIC`` and ``AREA`` raise ValueError.

    Examples
    --------
    >>> sn.image.ResizeMethod.NEAREST_NEIGHBOR
    1
    """

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def resize_bilinear(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Call `nn.resize` on a batch of images of any type. The result is float32.

    Examples
    --------
    >>> sn.Session().run(sn.image.resize_bilinear([[[[0], [3]]]], [1, 3], True)).ravel()
    array([0. , 1.5, 3. ], dtype=float32)
    """
    with name_scope(name, "ResizeBilinear", [images, size]) as scope:
        x = logic.cast(images, dtypes.float32)
        return resize(x, size, "bilinear", align_corners, half_pixel_centers, scope)


def resize_nearest_neighbor(
    images: Any,
    size: Any,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
) -> Tensor:
    """Call `nn.resize` with ``"nearest"`` on a batch of images, which keep their type.

    Examples
    --------
    >>> sn.Session().run(sn.image.resize_nearest_neighbor([[[[0], [3]]]], [1, 4])).ravel()
    array([0, 0, 3, 3], dtype=int32)
    """
    with name_scope(name, "ResizeNearestNeighbor", [images, size]) as scope:
        x = convert_to_tensor(images, name="images")
        return resize(x, size, "nearest", align_corners, half_pixel_centers, scope)


def resize_images(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Give an image, or a batch of them, another height and width.

    Parameters
    ----------
    images : Tensor
        ``[height, width, channels]``, or a batch of such. If it is known to have the new size
        already, it keeps its type.
    size : two ints
    method : ResizeMethod, "bilinear" or "nearest"
    align_corners : bool
        As for `nn.resize`.
    preserve_aspect_ratio : bool
        Take the greatest size of the old proportions that fits in `size`.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.image.resize_images(sn.zeros([10, 20, 3]), [8, 8], preserve_aspect_ratio=True).shape
    TensorShape([4, 8, 3])
    """
    is_linear = method in (ResizeMethod.BILINEAR, "bilinear")
    if not is_linear and method not in (ResizeMethod.NEAREST_NEIGHBOR, "nearest"):
        raise ValueError(
            f"resize_images: the method is BILINEAR or NEAREST_NEIGHBOR, not {method!r}"
        )
    with name_scope(name, "resize", [images, size]) as scope:
        x, size = convert_to_tensor(images, name="images"), convert_to_tensor(size, dtypes.int32)
        if x.shape.rank not in (3, 4):
            raise ValueError(f"resize_images takes images of 3 or 4 axes, not the shape {x.shape}")
        if preserve_aspect_ratio:
            size = _within(shaping.shape(x)[-3:-1], size)
        if (known := constant_value(size)) is not None and x.shape[-3:-1] == known.tolist():
            return sources.identity(x, scope)
        scale = resize_bilinear if is_linear else resize_nearest_neighbor
        if x.shape.rank == 4:
            return scale(x, size, align_corners, scope)
        return shaping.squeeze(scale(x[None], size, align_corners), [0], scope)


def _within(old: Tensor, most: Tensor) -> Tensor:
    """Scale a size to fit in another. Floats are not folded in a graph, so known sizes are here."""
    known = [constant_value(x) for x in (old, most)]
    if known[0] is not None and known[1] is not None:
        before, bound = (x.astype("float32") for x in (known[0], known[1]))
        return convert_to_tensor((before * (bound / before).min()).round().astype("int32"))
    old, most = (logic.cast(x, dtypes.float32) for x in (old, most))
    return logic.cast(unary.round_half_even(old * reductions.reduce_min(most / old)), dtypes.int32)
