"""The translation of Resize."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.translation import (
    Translation,
    computed,
    integers,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import Operand, Value, check_sizes
from slimnet._ops import resize
from slimnet._ops.resize import Taps

_FLAGS = [(False, False), (False, True), (True, False)]


def _positions(rule: str, old: int, new: int, scale: Any) -> Array:
    """Return where each output pixel lies in the input, in the precision of `scale`."""
    index = np.arange(new, dtype=scale.dtype)
    centred: Array = (index + 0.5) / scale - 0.5
    if rule == "half_pixel" or (rule == "pytorch_half_pixel" and new > 1):
        return centred
    if rule == "half_pixel_symmetric":
        return np.asarray(centred + old / 2 * (1 - new / (scale * old)))
    if rule == "align_corners" and new > 1:
        if not np.isclose(scale * old, new):
            raise ValueError("runtimes disagree on align_corners with a size that is not whole")
        return np.asarray(index * (old - 1) / (new - 1))
    if rule in ("align_corners", "pytorch_half_pixel"):
        return np.zeros_like(index)
    if rule in ("asymmetric", "tf_half_pixel_for_nn"):
        return np.asarray((index + 0.5 * (rule != "asymmetric")) / scale)
    raise ValueError(f"the coordinate_transformation_mode {rule!r} is not supported")


def _nearest_taps(positions: Array, old: int, rounding: str) -> Taps:
    choices = {
        "floor": np.floor(positions), "round_prefer_floor": np.ceil(positions - 0.5),
        "ceil": np.ceil(positions), "round_prefer_ceil": np.floor(positions + 0.5),
    }  # fmt: skip
    if rounding not in choices:
        raise ValueError(f"there is no nearest_mode {rounding!r}")
    return resize.nearest_taps(choices[rounding], old)


def _cubic_taps(positions: Array, old: int, a: float, exclude_outside: int) -> Taps:
    indices = np.floor(positions) + np.arange(-1, 3)[:, None]
    d = np.abs(indices - positions)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    if exclude_outside:
        weights *= (indices >= 0) & (indices < old)
        weights /= weights.sum(0)
    return Taps(np.clip(indices, 0, old - 1).astype(int), weights)


def _agree(one: Taps, other: Taps) -> bool:
    """Tell whether nearest or linear taps read at the same positions."""
    here, there = ((taps.indices * taps.weights).sum(0) for taps in (one, other))
    return bool(np.abs(here - there).max() < 1e-9)


@translates("Resize")
def _resize(
    t: Translation, x: Operand, roi: Any = None, scales: Any = None, sizes: Any = None, *,
    antialias: int = 0, axes: Any = None, coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch", mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:  # fmt: skip
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise ValueError("antialias and keep_aspect_ratio_policy are not supported")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        # It crops even where it keeps the sizes.
        raise ValueError("tf_crop_and_resize is not supported")
    value = computed(x)
    axes = [range(value.rank)[axis] for axis in (range(value.rank) if axes is None else axes)]
    old_sizes = np.array([x.shape[axis] for axis in axes])
    if sizes is not None and sizes.shape != (0,):
        new_sizes = np.array(integers(sizes))
        counted = np.broadcast_to(sizes.counted, sizes.shape)
        if np.any(counted & np.not_equal(axes, value.batch)):
            raise ValueError("it uses the batch size as a number")
        factors = new_sizes / old_sizes
    else:
        factors = stored(scales).data.astype(np.float64)
        new_sizes = np.floor(old_sizes.astype(np.float32) * factors.astype(np.float32))
    taps: dict[int, Taps] = {}
    for axis, old, new, scale in zip(axes, old_sizes.tolist(), new_sizes, factors, strict=True):
        if scale == 1:
            continue
        check_sizes([int(new)])
        t.reserve(4 * int(new))
        # Single precision decides which pixel a position on a border falls into.
        scale = np.float32(scale) if mode == "nearest" else scale
        positions = _positions(coordinate_transformation_mode, old, int(new), scale)
        if mode == "nearest":
            # Before opset 11 no attribute says how to round.
            rounding = nearest_mode if t.opset > 10 else "ceil" if scale < 1 else "floor"
            taps[axis] = _nearest_taps(positions, old, rounding)
        elif mode == "linear":
            taps[axis] = resize.linear_taps(positions, old)
        elif mode == "cubic":
            taps[axis] = _cubic_taps(positions, old, cubic_coeff_a, exclude_outside)
        else:
            raise ValueError(f"there is no mode {mode!r}")
    return _resampled(value, taps, mode)


def _resampled(value: Value, taps: dict[int, Taps], mode: str) -> Value:
    """Use the op for images where that reads the same pixels, since other formats have it too."""
    is_image = value.rank == 4 and value.batch == 0 and mode != "cubic"
    for pixels, flags in itertools.product([(2, 3), (1, 2)] * is_image, _FLAGS):
        shape = value.shape
        new = {axis: len(found.indices[0]) for axis, found in taps.items()}
        if set(taps) <= set(pixels) and all(
            _agree(taps[axis], resize.resize_taps(shape[axis], size, mode == "linear", *flags))
            for axis, size in new.items()
        ):
            image = value.arranged([0, *pixels, 6 - sum(pixels)])
            size = [new.get(axis, shape[axis]) for axis in pixels]
            method = "bilinear" if mode == "linear" else mode
            return image.holding(resize.resize(image.tensor, size, method, *flags))
    for axis, found in taps.items():
        value = value.holding(resize.resample(value.tensor, found, value.place(axis)))
    return value
