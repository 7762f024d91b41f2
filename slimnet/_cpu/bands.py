"""The geometry of a convolution, as the tables of offsets that the register tile walks.

A convolution works on one band at a time: some whole images, or some rows of one. The source
pixels that a band needs are staged, with their padding, in a thread's scratch, so that every band
has the same offsets. The transposed convolution is split by phase: the output pixels at one
position within a stride all read the same taps, so no time goes to the zeros between them.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Slide, Window

# A band's source and results fit in the second-level cache, with room for the weights.
BAND_BYTES = 192 * 1024


class Axis(NamedTuple):
    """Output ``step * up + phase`` reads source ``step * down + offset - pad``.

    `phases` has, for each phase, its (offset, tap) pairs in order.
    """

    source: int
    output: int
    up: int
    down: int
    pad: int
    phases: list[list[tuple[int, int]]]

    def steps(self, phase: int = 0) -> int:
        """Return how many outputs a phase has."""
        return ceil_div(self.output - phase, self.up)

    def extent(self, n_steps: int) -> int:
        """Return how many source pixels, padding included, so many steps reach."""
        reach = max((offset for taps in self.phases for offset, _ in taps), default=0)
        return (n_steps - 1) * self.down + reach + 1

    @property
    def is_padded(self) -> bool:
        return self.pad > 0 or self.extent(self.steps()) > self.source


def axis(walk: Slide, transposed: bool) -> Axis:
    """Describe a window's walk, or its transpose, from the side of what is computed."""
    if not transposed:
        taps = [(tap * walk.dilation, tap) for tap in range(walk.taps)]
        return Axis(walk.size, walk.steps, 1, walk.stride, walk.pad, [taps])
    phases: list[list[tuple[int, int]]] = [[] for _ in range(min(walk.stride, walk.size))]
    for tap in reversed(range(walk.taps)):
        steps_back, phase = divmod(walk.pixel(0, tap), walk.stride)
        if phase < len(phases):
            phases[phase].append((-steps_back, tap))
    pad = -min([0, *(offset for taps in phases for offset, _ in taps)])
    shifted = [[(offset + pad, tap) for offset, tap in taps] for taps in phases]
    return Axis(walk.steps, walk.size, walk.stride, 1, pad, shifted)


class Tile(NamedTuple):
    """Winograd's tile: `rows` by `side` results, which are `dilation` apart in a row.

    It takes a product at each of `n_positions`, by one of `n_filters` matrices. The default is a
    single pixel, with no transform.
    """

    kind: int = -1
    rows: int = 1
    side: int = 1
    n_positions: int = 0
    n_filters: int = 0
    # What the transforms cost, in multiply-adds of one vector: for each vector of the source, of
    # the result, and of a filter.
    costs: tuple[int, int, int] = (0, 0, 0)
    dilation: int = 1

    @property
    def span(self) -> int:
        """The columns that a group of interleaved tiles covers."""
        return self.side * self.dilation

    def across(self, columns: int) -> int:
        """Return how many tiles cover a row."""
        n_groups, rest = divmod(columns, self.span)
        return n_groups * self.dilation + min(rest, self.dilation)

    def covering(self, n_images: int, rows: int, columns: int) -> int:
        return n_images * ceil_div(rows, self.rows) * self.across(columns)


class Bands:
    """The bands of one convolution, and the offsets within a band.

    Parameters
    ----------
    window, transposed
        The convolution.
    source, result : tuple of int
        The shapes of what the windows read, and of what has a pixel for each window.
    itemsize : int
    n_wanted : int
        How many bands would keep the threads busy.
    least_pixels : int
        Below so many output pixels, a band does too little with each weight that it loads.
    tile : Tile
        The steps of a band, and the staged pixels, are rounded up to whole tiles.
        The source is then staged even if it needs no padding.
    lanes : int
        Each staged pixel is padded to a multiple of this, so that vectors of it are aligned.
    minds_padding : bool
        The kernel skips the padding by itself, so the source is not staged.
    chunk_images : int
        If not 0, no band straddles two of a pipeline's chunks of so many images.
    """

    def __init__(
        self,
        window: Window,
        transposed: bool,
        source: tuple[int, ...],
        result: tuple[int, ...],
        itemsize: int,
        *,
        n_wanted: int,
        least_pixels: int,
        tile: Tile,
        lanes: int = 1,
        minds_padding: bool = False,
        chunk_images: int = 0,
    ) -> None:
        self.rows, self.columns = rows, columns = [axis(walk, transposed) for walk in window]
        self.n_images, self.channels, self.width = source[0], source[3], result[3]
        self.taps_across, self.padding = window[1].taps, [walk.pad for walk in window]
        self.tile = tile
        self.n_windows = window[0].steps * window[1].steps
        self.staged_channels = ceil_div(self.channels, lanes) * lanes
        is_rounded = tile.side > 1 or self.staged_channels > self.channels
        self.is_staged = not minds_padding and (is_rounded or rows.is_padded or columns.is_padded)

        n_steps = rows.steps()
        elements = rows.down * source[2] * source[3] + rows.up * result[2] * result[3]
        target = min(BAND_BYTES // (elements * itemsize), self.n_images * n_steps // n_wanted)
        target = max(target, ceil_div(least_pixels, columns.steps()), tile.rows)
        most = max(target // n_steps, 1)
        if chunk_images:
            self.band_images = next(n for n in range(most, 0, -1) if chunk_images % n == 0)
        else:
            self.band_images = ceil_div(self.n_images, ceil_div(self.n_images, most))
        n_tiles = ceil_div(n_steps, tile.rows)
        self.band_steps = ceil_div(n_tiles, ceil_div(n_steps, target)) * tile.rows
        self.per_image = ceil_div(n_steps, self.band_steps)
        self.count = ceil_div(self.n_images, self.band_images) * self.per_image

        self.staged_rows, self.staged_columns = source[1:3]
        if self.is_staged:
            self.staged_rows = rows.extent(self.band_steps)
            self.staged_columns = columns.extent(ceil_div(columns.steps(), tile.span) * tile.span)

    def fields(self) -> dict[str, int]:
        """Return what the kernels' `Banding` holds."""
        rows, tile = self.rows, self.tile
        return {
            "n_images": self.n_images, "rows": rows.source, "columns": self.columns.source,
            "channels": self.channels, "out_rows": rows.output, "out_columns": self.columns.output,
            "up": rows.up, "down": rows.down, "top": rows.pad, "left": self.columns.pad,
            "band_images": self.band_images, "band_steps": self.band_steps,
            "per_image": self.per_image, "count": self.count, "is_staged": self.is_staged,
            "staged_rows": self.staged_rows, "staged_columns": self.staged_columns,
            "staged_channels": self.staged_channels, "kind": tile.kind, "tile_rows": tile.rows,
            "tiles_across": tile.across(self.columns.output), "n_filters": tile.n_filters,
            "dilation": tile.dilation, "n_positions": tile.n_positions,
        }  # fmt: skip

    def phases(self) -> list[tuple[int, int]]:
        """Return each pair of a row's and a column's phase."""
        return list(product(range(len(self.rows.phases)), range(len(self.columns.phases))))

    def pixels(self, down: int, across: int) -> tuple[Array, Array]:
        """Return where each pixel of a phase has its window, and where it is in the output."""
        rows, columns = self.rows, self.columns
        image = np.arange(self.band_images)[:, None, None]
        y = np.arange(min(self.band_steps, rows.steps(down)))[:, None]
        x = np.arange(columns.steps(across))
        windows = (
            image * self.staged_rows + y * rows.down
        ) * self.staged_columns + x * columns.down
        outputs = (
            (image * rows.output + y * rows.up + down) * columns.output + x * columns.up + across
        )
        return windows.ravel() * self.staged_channels, outputs.ravel() * self.width

    def taps(self, down: int, across: int) -> tuple[Array, Array]:
        """Return where each tap of a phase is within a window, and which of the filter's it is."""
        pairs = list(product(self.rows.phases[down], self.columns.phases[across]))
        offsets = [(y * self.staged_columns + x) * self.staged_channels for (y, _), (x, _) in pairs]
        numbers = [row * self.taps_across + column for (_, row), (_, column) in pairs]
        return np.array(offsets, np.intp), np.array(numbers, np.intp)
