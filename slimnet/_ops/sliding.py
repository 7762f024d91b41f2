"""What convolutions and pools share: their attributes, and the walk of their windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimnet._base.shapes import Sizes
from slimnet._base.windows import Padding, Slide, Window, slide
from slimnet._ops.arithmetic import check_channels_last

ONES = (1, 1, 1, 1)


def per_axis(value: Any, what: str) -> tuple[int, ...]:
    """Read one number, a (height, width) pair or four NHWC numbers as four."""
    numbers = np.ravel(1 if value is None else value).tolist()
    if len(numbers) not in (1, 2, 4) or not all(isinstance(n, int) for n in numbers):
        raise ValueError(f"{what} must be 1, 2 or 4 integers, not {value!r}")
    return tuple(numbers) if len(numbers) == 4 else (1, numbers[0], numbers[-1], 1)


def window_attrs(strides: Any, padding: Any, data_format: str | None) -> dict[str, Any]:
    """Turn a builder's arguments into attributes. `padding` may be a pair for each axis."""
    check_channels_last(data_format)
    attrs: dict[str, Any] = {"strides": per_axis(strides, "strides"), "padding": padding}
    if not isinstance(padding, str):
        if np.shape(padding) != (4, 2):
            raise ValueError(f"padding is 'SAME', 'VALID' or four pairs of sizes, not {padding!r}")
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": tuple(np.ravel(padding).tolist())}
    return attrs


def spatial(attrs: dict[str, Any], name: str) -> tuple[int, int]:
    """Check an attribute with a number for each NHWC axis, and return the middle two."""
    numbers = attrs.get(name, ONES)
    if len(numbers) != 4 or numbers[0] != 1 or numbers[3] != 1 or min(numbers) < 1:
        raise ValueError(f"{name} must be [1, height, width, 1], all positive, not {list(numbers)}")
    return numbers[1], numbers[2]


def _paddings(attrs: dict[str, Any]) -> tuple[Padding, Padding]:
    if attrs["padding"] in ("SAME", "VALID"):
        return attrs["padding"], attrs["padding"]
    if attrs["padding"] != "EXPLICIT" or "explicit_paddings" not in attrs:
        raise ValueError(f"padding must be 'SAME' or 'VALID', not {attrs['padding']!r}")
    sizes = attrs["explicit_paddings"]
    if len(sizes) != 8 or min(sizes) < 0 or any(sizes[:2] + sizes[6:]):
        raise ValueError(f"only height and width can be padded, by sizes from 0 up: {list(sizes)}")
    return sizes[2:4], sizes[4:6]


def slides(attrs: dict[str, Any], image: Sizes, taps: Sequence[int | None]) -> list[Slide | None]:
    """Check the attributes, and return the walk along each axis whose sizes are known."""
    check_channels_last(attrs["data_format"])
    if 0 in taps[:2]:
        raise ValueError("the window is empty")
    settings = zip(
        spatial(attrs, "strides"), spatial(attrs, "dilations"), _paddings(attrs), strict=True
    )
    return [
        None if size is None or n_taps is None else slide(size, n_taps, *setting)
        for size, n_taps, setting in zip(image[1:3], taps, settings, strict=False)
    ]


def output_pixels(attrs: dict[str, Any], image: Sizes, taps: Sequence[int | None]) -> Sizes:
    """Return the output's batch size, height and width."""
    return (image[0], *(walk and walk.steps for walk in slides(attrs, image, taps)))


def window(attrs: dict[str, Any], image: Any, taps: Any) -> Window:
    """Return the walks of an op in a plan."""
    return tuple(slides(attrs, image, taps))  # type: ignore[return-value]


def _reach(walk: Slide, tap: int) -> tuple[slice, slice]:
    first = max(-(walk.pixel(0, tap) // walk.stride), 0)
    stop = max(min(-((walk.pixel(0, tap) - walk.size) // walk.stride), walk.steps), first)
    start = walk.pixel(first, tap)
    return slice(first, stop), slice(start, start + (stop - first) * walk.stride, walk.stride)


def taps(walks: Window) -> Iterator[tuple[tuple[int, int], tuple[slice, ...], tuple[slice, ...]]]:
    """Yield each tap, the output pixels for which it is no padding, and the pixels it reads."""
    for row in walks[0].reaching_taps:
        for column in walks[1].reaching_taps:
            outputs, pixels = zip(_reach(walks[0], row), _reach(walks[1], column), strict=True)
            yield (row, column), (slice(None), *outputs), (slice(None), *pixels)
