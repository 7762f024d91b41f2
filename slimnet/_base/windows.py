"""How a convolution's or a pool's window moves over an image, one axis at a time."""

from __future__ import annotations

from typing import NamedTuple

from slimnet._base.limits import MAX_WINDOW_EXCESS
from slimnet._base.shapes import ceil_div


class Slide(NamedTuple):
    """A window's walk along one axis: tap `t` of step `i` reads pixel `pixel(i, t)`."""

    size: int
    taps: int
    stride: int
    dilation: int
    pad: int
    steps: int

    def pixel(self, step: int, tap: int) -> int:
        """Return the index that a tap reads. Outside ``range(size)`` it is padding."""
        return step * self.stride + tap * self.dilation - self.pad

    @property
    def reaching_taps(self) -> range:
        """The taps, less those at either end that read only padding."""
        first = ceil_div(-self.pixel(self.steps - 1, 0), self.dilation)
        return range(max(first, 0), min(ceil_div(self.size + self.pad, self.dilation), self.taps))

    @property
    def pad_after(self) -> int:
        """The padding that the last step reads past the end."""
        return max(self.pixel(self.steps - 1, self.taps - 1) + 1 - self.size, 0)


Window = tuple[Slide, Slide]
"""The walks down the rows and across the columns."""

Padding = str | tuple[int, int]
"""``"SAME"``, ``"VALID"``, or the pixels added before and after."""


def slide(size: int, taps: int, stride: int, dilation: int, padding: Padding) -> Slide:
    """Lay a window along an axis. SAME puts the odd pixel of padding on the far side."""
    span = (taps - 1) * dilation + 1
    before, after = (0, 0) if isinstance(padding, str) else padding
    longest, limit = max(span, stride, dilation, before, after), 2 * size + MAX_WINDOW_EXCESS
    if longest > limit:
        raise ValueError(
            f"its window, stride or padding of {longest} is absurd: on {size} pixels, the limit "
            f"is {limit}"
        )
    if padding == "SAME":
        steps = ceil_div(size, stride)
        pad = max((steps - 1) * stride + span - size, 0) // 2
        return Slide(size, taps, stride, dilation, pad, steps)
    if span > size + before + after:
        raise ValueError(
            f"a window that spans {span} pixels does not fit in {size + before + after}"
        )
    steps = (size + before + after - span) // stride + 1
    return Slide(size, taps, stride, dilation, before, steps)
