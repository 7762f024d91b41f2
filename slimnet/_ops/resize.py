"""Resizing images. Along each axis, an output pixel is a weighted sum of a few input pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import REGISTRY, Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping, slicing, sources
from slimnet._ops.families import known_sizes, tie_image_channels


class Taps(NamedTuple):
    """Output `i` is the sum over `k` of ``weights[k, i]`` times input ``indices[k, i]``."""

    indices: Array
    weights: Array

    def transposed(self, n_inputs: int) -> Taps:
        """Return the taps that carry a gradient back to the inputs."""
        tap, output = np.nonzero(self.weights)
        order = np.argsort(self.indices[tap, output], kind="stable")
        tap, output = tap[order], output[order]
        source = self.indices[tap, output]
        place = np.arange(len(source)) - np.searchsorted(source, source)
        shape = place.max(initial=0) + 1, n_inputs
        result = Taps(np.zeros(shape, np.int32), np.zeros(shape))
        result.indices[place, source] = output
        result.weights[place, source] = self.weights[tap, output]
        return result


def nearest_taps(positions: Array, n_inputs: int) -> Taps:
    """Read the pixels at whole positions. The edges extend outwards."""
    return Taps(np.clip(positions, 0, n_inputs - 1)[None].astype(int), np.ones((1, len(positions))))


def linear_taps(positions: Array, n_inputs: int) -> Taps:
    """Interpolate between the two pixels around each position. The edges extend outwards."""
    positions = np.clip(positions, 0, n_inputs - 1)
    before = np.floor(positions)
    indices = np.minimum([before, before + 1], n_inputs - 1).astype(int)
    return Taps(indices, np.array([1 - (positions - before), positions - before]))


def resample(x: Tensor, taps: Taps, axis: int) -> Tensor:
    """Apply taps along an axis of a tensor of known rank."""
    total, spread = None, (-1,) + (1,) * (len(ranked(x)) - 1 - axis)
    for indices, weights in zip(*taps, strict=True):
        term = slicing.gather(x, indices.astype(np.int32), axis=axis)
        if np.any(weights != 1):
            term *= weights.reshape(spread).astype(x.dtype.numpy)
        total = term if total is None else total + term
    assert total is not None
    return total


def resize_taps(
    n_inputs: int, n_outputs: int, linear: bool, align_corners: bool, half_pixel_centers: bool
) -> Taps:
    """Return the taps along one axis, as TensorFlow lays them."""
    spans_corners = align_corners and n_outputs > 1
    scale = (n_inputs - spans_corners) / (n_outputs - spans_corners)
    centres = np.arange(n_outputs) + 0.5 * half_pixel_centers
    if linear:
        return linear_taps(centres * scale - 0.5 * half_pixel_centers, n_inputs)
    # Single precision decides which pixel a position on a border falls into.
    positions = centres.astype(np.float32) * np.float32(scale)
    return nearest_taps(np.floor(positions + 0.5 * align_corners), n_inputs)


class Resizing(OpDef, abstract=True):
    attrs = {"align_corners": False, "half_pixel_centers": False}
    linear: ClassVar[bool] = False

    def resized(self, op: Operation, pixels: Sequence[int | None]) -> Shapes:
        if op.attrs["align_corners"] and op.attrs["half_pixel_centers"]:
            raise ValueError("align_corners and half_pixel_centers exclude each other")
        image = ranked(op.inputs[0], 4)
        if len(pixels) != 2 or 0 in (*pixels, *image[1:3]):
            raise ValueError("both images must have a positive height and width")
        return [(image[0], *pixels, image[3])]

    def infer(self, op: Operation) -> Shapes:
        return self.resized(op, sources.sizes_from(op.inputs[1]) or ())


class ResizeNearestNeighbor(Resizing):
    inputs = "images:T size:int32!"
    accepts = dtypes.NUMBERS

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        x = op.inputs[0]
        original = x if self.linear else shaping.shape(x)[1:3]
        return [REGISTRY[self.type + "Grad"].apply(grads[0], original, **op.attrs)]

    def channels(self, op: Operation, flow: Flow) -> None:
        tie_image_channels(flow, op)

    def known_value(self, op: Operation) -> None:
        """There is no `compute` for even a small image of integers; a plan lowers it."""

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x = op.inputs[0]
        # Columns go first, so that the larger pass of an enlargement copies whole rows.
        for axis in (2, 1):
            sizes = known_sizes(x)[axis], known_sizes(op.outputs[0])[axis]
            x = resample(x, resize_taps(*sizes, self.linear, **op.attrs), axis)
        return [x]


class ResizeBilinear(ResizeNearestNeighbor):
    accepts = dtypes.FLOATS
    linear = True


class ResizeNearestNeighborGrad(Resizing):
    inputs = "grads:T size:int32!"

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        forward = REGISTRY[self.type.removesuffix("Grad")]
        return [forward.apply(grads[0], shaping.shape(op.inputs[0])[1:3], **op.attrs)]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        grad = op.inputs[0]
        for axis in (1, 2):
            sizes = known_sizes(op.outputs[0])[axis], known_sizes(grad)[axis]
            taps = resize_taps(*sizes, self.linear, **op.attrs)
            grad = resample(grad, taps.transposed(sizes[0]), axis)
        return [grad]


class ResizeBilinearGrad(ResizeNearestNeighborGrad):
    inputs = "grads:T original_image:T"
    linear = True

    def infer(self, op: Operation) -> Shapes:
        return self.resized(op, ranked(op.inputs[1], 4)[1:3])


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    name: str | None = None,
) -> Tensor:
    """Give a batch of images another height and width.

    Parameters
    ----------
    images : Tensor
        ``[batch, height, width, channels]``.
    size : two ints
        The new height and width.
    method : {"bilinear", "nearest"}
    align_corners : bool
        Map the centres of the corner pixels onto each other.
    half_pixel_centers : bool
        Map the outer edges onto each other, as PyTorch's bilinear mode does. With neither flag,
        output pixel `i` lies at ``i * old size / new size``.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> row = sn.reshape([0.0, 3.0], [1, 1, 2, 1])
    >>> sn.Session().run(sn.nn.resize(row, [1, 4], align_corners=True)).ravel()
    array([0., 1., 2., 3.], dtype=float32)
    """
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"resize: the method is 'bilinear' or 'nearest', not {method!r}")
    kind = ResizeBilinear if method == "bilinear" else ResizeNearestNeighbor
    flags = {"align_corners": bool(align_corners), "half_pixel_centers": bool(half_pixel_centers)}
    return kind.apply(images, size, name=name, **flags)
