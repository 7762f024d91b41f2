"""Chooses a convolution's method, and says which inputs make which outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Slide, Window
from slimnet._cpu.int8 import packing
from slimnet._cpu.int8.isa import MOST_PATCH_CHANNELS, PATCHES, Table
from slimnet._cpu.int8.packing import Panel, Weights

PRODUCTS_PER_CYCLE = 24
# A task's pixels are a multiple of every tile's rows, and their inputs stay in the nearer caches.
_BLOCK_UNIT, _BLOCK_BYTES = 48, 1 << 15
# Winograd's transforms cost as much as so many more channels would.
_TRANSFORM_CHANNELS = 10


class Part(NamedTuple):
    """Output pixels that all read their inputs alike. Offsets count bytes.

    Attributes
    ----------
    sources, targets : array
        Where each pixel's inputs start in the staged images, and its outputs in the result.
    columns : array
        From there, each word of inputs.
    blocks : list of (int, int)
        The stretches of pixels that make a task.
    depth : int
        For Winograd's patches, which have four targets each, the number of input channels.
    """

    sources: Array
    targets: Array
    columns: Array
    panels: Sequence[Panel]
    blocks: Sequence[tuple[int, int]]
    source_offset: int = 0
    target_offset: int = 0
    depth: int = 0


class Phase(NamedTuple):
    """Along one axis, some outputs, where their inputs start, their taps, and how far those are."""

    outputs: Array
    starts: Array
    taps: Array
    distances: Array


def _phases_of(walk: Slide, is_transposed: bool) -> list[Phase]:
    """Divide an axis so that no tap that a stride skips is multiplied."""
    taps = np.arange(walk.taps)
    if not is_transposed:
        steps = np.arange(walk.steps)
        return [Phase(steps, steps * walk.stride - walk.pad, taps, taps * walk.dilation)]
    phases = []
    for first in range(min(walk.stride, walk.size)):
        outputs = np.arange(first, walk.size, walk.stride)
        reached, rest = np.divmod(first + walk.pad - taps * walk.dilation, walk.stride)
        own = taps[rest == 0][::-1]
        least = reached[own[0]] if len(own) else 0
        phases.append(Phase(outputs, np.arange(len(outputs)) + least, own, reached[own] - least))
    return phases


def _margins_of(phases: Sequence[Phase], size: int) -> tuple[int, int]:
    """Return the padding that some phases read before an axis, and after it."""
    before = -min(int(phase.starts[0]) for phase in phases)
    after = max(int(phase.starts[-1] + phase.distances.max(initial=0)) for phase in phases) + 1
    return max(before, 0), max(after - size, 0)


def grid_offsets(*axes: Array) -> Array:
    """Return every sum of one offset from each axis."""
    return np.asarray(sum(np.ix_(*axes)), np.intp).ravel()


class Convolution:
    """The channels are in as many groups as the weights' inputs leave room for.

    Attributes
    ----------
    kind, margins
        As for `Product`.
    """

    def __init__(
        self, table: Table, out: Array, x: Array, weights: Weights, window: Window,
        is_transposed: bool,
    ) -> None:  # fmt: skip
        self._table, self._out, self._weights = table, out, weights
        n_images, n_rows, n_columns, self._n_channels = x.shape
        self._n_groups = self._n_channels // weights.values.shape[3]
        self.kind = self._best_kind(window, is_transposed)
        self._phases = [_phases_of(walk, is_transposed) for walk in window]
        (self._top, bottom), (self._left, right) = map(_margins_of, self._phases, x.shape[1:3])
        self.margins = self._top, bottom, self._left * self._n_channels, right * self._n_channels
        self._pixel = self._n_channels * (2 if self.kind == "depthwise" else 4 // table.group)
        self._row = (self._left + n_columns + right) * self._pixel
        self._images = np.arange(n_images) * (self._top + n_rows + bottom) * self._row
        speed = PRODUCTS_PER_CYCLE / (5 if self.kind == "depthwise" else 1)
        self.cycles = out.size * (weights.values[0].size / speed + 0.5)

    def _best_kind(self, window: Window, is_transposed: bool) -> str:
        n_images, *pixels, n_outputs = self._out.shape
        n_channels, lanes = self._n_channels, self._table.lanes
        if 1 < self._n_groups == n_channels == n_outputs:
            return "depthwise"
        is_dense = all(x.taps == 1 for x in window) and self._n_groups == 1 and not is_transposed
        if is_dense and n_images * math.prod(pixels) == 1 and n_outputs >= 4 * lanes:
            return "rows"
        is_plain = all(x.taps == 3 and x.stride == x.dilation == 1 < x.steps for x in window)
        if is_plain and not is_transposed and self._n_groups == 1 and self._table.group == 2:
            n_patches = n_images * math.prod(ceil_div(size, 2) for size in pixels)
            products = 16 * max(n_patches, 12) * (n_channels + _TRANSFORM_CHANNELS)
            direct = 9 * n_images * math.prod(pixels) * n_channels * ceil_div(n_outputs, lanes)
            is_quicker = products * 2 * ceil_div(n_outputs, 2 * lanes) < direct
            return "winograd" if is_quicker and n_channels <= MOST_PATCH_CHANNELS else "tiles"
        return "tiles"

    def _sources(self, rows: Array, columns: Array) -> Array:
        starts = (self._top + rows) * self._row, (self._left + columns) * self._pixel
        return grid_offsets(self._images, *starts)

    def _targets(self, rows: Array, columns: Array) -> Array:
        places = np.arange(len(self._images)), rows, columns
        return grid_offsets(*map(np.multiply, places, self._out.strides))

    def parts(self, threads: int) -> list[Part]:
        if self.kind == "winograd":
            return [self._patches(threads)]
        pairs = itertools.product(*self._phases)
        return [part for down, across in pairs for part in self._parts(down, across, threads)]

    def _patches(self, threads: int) -> Part:
        """The last patch along an axis of odd size overlaps the one before it."""
        (down,), (across,) = self._phases
        rows, columns = (np.minimum(x.outputs[::2], len(x.outputs) - 2) for x in (down, across))
        sources = self._sources(down.starts[rows], across.starts[columns])
        _, row, pixel, _ = self._out.strides
        targets = self._targets(rows, columns)[:, None] + np.array([0, pixel, row, row + pixel])
        places = grid_offsets(np.arange(4) * self._row, np.arange(4) * self._pixel)
        step = min(6 * ceil_div(len(sources), 6 * threads), PATCHES)
        blocks = [(at, at + step) for at in range(0, len(sources), step)]
        panels = packing.winograd_panels(self._table, self._weights)
        return Part(sources, targets, places, panels, blocks, depth=self._n_channels)

    def _parts(self, down: Phase, across: Phase, threads: int) -> Iterator[Part]:
        table, weights, n_groups = self._table, self._weights, self._n_groups
        sources = self._sources(down.starts, across.starts)
        targets = self._targets(down.outputs, across.outputs)
        columns = grid_offsets(down.distances * self._row, across.distances * self._pixel)
        step = _BLOCK_UNIT * max(_BLOCK_BYTES // (_BLOCK_UNIT * self._pixel), 1)
        if threads > 1:
            step = min(step, _BLOCK_UNIT * ceil_div(len(sources), 4 * threads * _BLOCK_UNIT))
        blocks = [(at, at + step) for at in range(0, len(sources), step)]
        if self.kind == "depthwise":
            columns = np.resize(columns, len(columns) + len(columns) % 2)
            yield Part(sources, targets, columns, packing.depthwise_panels(table, weights), blocks)
            return
        # Taps that lie side by side are one run, so that few channels waste no part of a word.
        is_joined = n_groups == 1 and bool(np.all(np.diff(across.distances) == 1))
        run, pixel = max(len(across.taps), 1) if is_joined else 1, self._pixel // n_groups
        words = grid_offsets(columns[::run], np.arange(0, run * pixel, 4))
        words = words if len(words) else np.zeros(1, np.intp)
        taps = tuple(down.taps), tuple(across.taps), run, self.kind == "rows"
        for group in range(n_groups):
            panels = packing.product_panels(table, weights, group, n_groups, *taps)
            offsets = group * pixel, group * self._out.shape[3] // n_groups
            yield Part(sources, targets, words, panels, blocks, *offsets)
