"""A window's walk as the kernels take it, and how far its output may lie over its input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.windows import Slide, Window
from slimnet._deploy.c.program import Overlap, Program, Value
from slimnet._graph.operation import Tensor
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.layers import Sliding


class Walk(NamedTuple):
    """A window on some images."""

    n_images: int
    window: Window
    channels: int
    out_channels: int
    groups: int = 1

    @classmethod
    def of(cls, sliding: Sliding, x: Tensor, y: Tensor, groups: int = 1) -> Walk:
        sizes = known_sizes(x)
        return cls(sizes[0], sliding.over(sizes), sizes[3], known_sizes(y)[3], groups)

    @classmethod
    def along(cls, n_rows: int, channels: int, out_channels: int) -> Walk:
        """Return the walk of a dense layer."""
        window = Slide(1, 1, 1, 1, 0, 1), Slide(n_rows, 1, 1, 1, 0, n_rows)
        return cls(1, window, channels, out_channels)

    @property
    def n_taps(self) -> int:
        return self.window[0].taps * self.window[1].taps

    def stored(self, program: Program, name: str) -> Value:
        """Store it as a ``struct window``."""
        rows, columns = self.window
        return program.struct(
            name, "window", images=self.n_images, rows=rows.size, columns=columns.size,
            channels=self.channels, out_rows=rows.steps, out_columns=columns.steps,
            out_channels=self.out_channels, groups=self.groups, row_taps=rows.taps,
            row_stride=rows.stride, row_dilation=rows.dilation, top_pad=rows.pad,
            column_taps=columns.taps, column_stride=columns.stride,
            column_dilation=columns.dilation, left_pad=columns.pad,
        )  # fmt: skip

    def _corners(self, is_last: bool) -> Array:
        """Return for each output a pixel before which it reads nothing, or after which."""
        rows, columns = (
            np.clip(
                np.arange(x.steps) * x.stride + x.pixel(0, is_last * (x.taps - 1)), 0, x.size - 1
            )
            for x in self.window
        )
        rows = np.arange(self.n_images)[:, None] * self.window[0].size + rows
        return np.ravel(rows[..., None] * self.window[1].size + columns)

    def overlap(self, itemsize: int, at_once: int = 1, copies: bool = False) -> Overlap:
        """Return the overlap of a kernel that computes so many pixels at once.

        If it `copies` what they read before it writes, it can write over that too.
        """
        n_pixels = self.n_images * self.window[0].size * self.window[1].size

        def lead(firsts: Array) -> int:
            needed = np.append(np.minimum.accumulate(firsts[::-1])[::-1], n_pixels)
            starts = np.arange(0, len(firsts), at_once)
            ends = np.minimum(starts + at_once, len(firsts))
            kept = needed[ends if copies else starts]
            return int((ends * self.out_channels - kept * self.channels).max(initial=0))

        firsts, lasts = map(self._corners, (False, True))
        growth = len(firsts) * self.out_channels - n_pixels * self.channels
        # The kernels take an output that starts after the input as the sign to run backwards.
        lag = max(lead(n_pixels - 1 - lasts[::-1]) - growth, 1)
        return Overlap(lead(firsts) * itemsize, lag * itemsize)
