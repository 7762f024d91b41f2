"""The translation of Resize."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.translation import (
    Translation,
    computed,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import BatchSizeError, Operand, Value, check_sizes
from slimnet._deploy.open_sizes import OpenSizeError, Size, as_operand, is_open, quotient
from slimnet._ops import arithmetic, logic, resize, slicing, sources
from slimnet._ops.resize import Taps

_FLAGS = [(False, False), (False, True), (True, False)]
_LINEAR_FLAGS = {
    "asymmetric": (False, False), "half_pixel": (False, True), "pytorch_half_pixel": (False, True),
    "align_corners": (True, False),
}  # fmt: skip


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


def _times(size: Size, scale: float) -> Size:
    if not scale.is_integer() or scale < 1:
        raise OpenSizeError(f"a scale of {scale:g} rounds an open size")
    return size * int(scale)


def _as_image(value: Value, new: dict[int, Any], method: str, flags: tuple[bool, bool]) -> Value:
    """Resize along one or two axes of a value, whose sizes may be open."""
    if not new:
        return value
    image = value.unsqueezed(3) if value.rank == 3 else value
    pixels = next((axes for axes in [(2, 3), (1, 2)] if set(new) <= set(axes)), None)
    if image.rank != 4 or image.batch != 0 or pixels is None:
        raise OpenSizeError("it resizes open sizes of what is no image or sequence")
    image = image.arranged([0, *pixels, 6 - sum(pixels)])
    size = [as_operand(new.get(axis, image.shape[axis])) for axis in pixels]
    image = image.holding(resize.resize(image.tensor, size, method, *flags))
    return image.squeezed([3], 1) if value.rank == 3 else image


def _interpolated(value: Value, new: dict[int, Size], mode: str, rule: str) -> Value:
    if mode != "linear" or rule not in _LINEAR_FLAGS:
        raise OpenSizeError(f"{mode} {rule} needs fixed sizes")
    if rule == "pytorch_half_pixel" and 1 in new.values():
        raise OpenSizeError
    return _as_image(value, new, "bilinear", _LINEAR_FLAGS[rule])


def _picked(value: Value, new: dict[int, Size], rule: str, rounding: str) -> Value:
    """Take the nearest pixels: by the op for images if they are plain repeats, or else by index."""
    ratios: list[Any] = [quotient(size, value.shape[axis]) for axis, size in new.items()]
    if rule != "align_corners" and value.rank == 4 and set(ratios) <= set(range(1, 17)):
        sample = 3
        taps = [
            _nearest_taps(_positions(rule, sample, sample * n, np.float32(n)), sample, rounding)
            for n in ratios
        ]
        if all(
            np.all(x.indices == np.arange(sample).repeat(n))
            for x, n in zip(taps, ratios, strict=True)
        ):
            return _as_image(value, new, "nearest", (False, True))
    if (rule, rounding) != ("asymmetric", "floor"):
        raise OpenSizeError(f"nearest {rule} with {rounding} needs fixed sizes")
    for axis, size in new.items():
        old, count = (logic.cast(as_operand(n), "float32") for n in (value.shape[axis], size))
        # Single precision decides which pixel a position on a border falls into.
        positions = logic.cast(sources.arange(as_operand(size)), "float32") / (count / old)
        indices = logic.cast(arithmetic.minimum(positions, old - 1), "int32")
        value = value.holding(slicing.take(value.tensor, indices, value.place(axis)))
    return value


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
    has_sizes = sizes is not None and sizes.shape != (0,)
    if has_sizes and np.any(stored(sizes).counted & np.not_equal(axes, value.batch)):
        raise BatchSizeError
    asked = t.sizes(sizes) if has_sizes else []
    if is_open([*x.shape, *asked]):
        if not has_sizes:
            given = zip(axes, stored(scales).data.tolist(), strict=True)
            asked = [_times(x.shape[axis], scale) for axis, scale in given]
        new = {axis: size for axis, size in zip(axes, asked, strict=True) if size != x.shape[axis]}
        check_sizes(list(new.values()))
        if mode != "nearest":
            return _interpolated(value, new, mode, coordinate_transformation_mode)
        rounding = nearest_mode if t.opset > 10 else "floor"
        return _picked(value, new, coordinate_transformation_mode, rounding)
    old_sizes = np.array([x.shape[axis] for axis in axes])
    if has_sizes:
        new_sizes = np.array(asked)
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
    new = {axis: len(found.indices[0]) for axis, found in taps.items()}
    for flags in _FLAGS if is_image and (set(new) <= {2, 3} or set(new) <= {1, 2}) else ():
        if all(
            _agree(taps[axis], resize.resize_taps(value.shape[axis], n, mode == "linear", *flags))
            for axis, n in new.items()
        ):
            return _as_image(value, new, "bilinear" if mode == "linear" else mode, flags)
    for axis, found in taps.items():
        value = value.holding(resize.resample(value.tensor, found, value.place(axis)))
    return value
