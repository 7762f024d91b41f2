"""Chooses how a convolution runs, by rules of shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Window
from slimnet._cpu import isa
from slimnet._cpu.bands import Bands, Tile
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.convolution import Convolution, Depthwise, Winograd
from slimnet._cpu.filter_gradient import (
    DepthwiseFilterGradient,
    FilterGradient,
    WinogradFilterGradient,
)
from slimnet._cpu.loop import Step
from slimnet._cpu.threads import threads_for

# By the taps down and across, and the stride. A sequence with three taps has no tile, since its
# errors would be half as large again as the direct ones.
_TILES = {
    (3, 3, 1): Tile(isa.WINOGRAD_KINDS["3x3"], 4, 4, 36, 36, (260, 240, 200)),
    (5, 5, 1): Tile(isa.WINOGRAD_KINDS["5x5"], 2, 2, 36, 36, (260, 150, 300)),
    (1, 5, 1): Tile(isa.WINOGRAD_KINDS["1x5"], 1, 2, 6, 6, (34, 28, 30)),
    (3, 3, 2): Tile(isa.WINOGRAD_KINDS["3x3/2"], 2, 2, 25, 16, (160, 130, 60)),
}
# Below so many tiles, the time goes to loading the transformed filter, not to multiplying by it.
_LEAST_TILES = 3
# A transformed filter larger than this comes from main memory, several times more slowly.
_CACHED_FILTER_BYTES, _UNCACHED_SLOWDOWN = 16 << 20, 5
_CHUNK_TILES = 24


class _Method(NamedTuple):
    """The classes of the steps that compute in one way."""

    convolution: Callable[..., Step]
    filter_gradient: Callable[..., Step]


_DIRECT = _Method(Convolution, FilterGradient)
_WINOGRAD = _Method(Winograd, WinogradFilterGradient)
_SMALL_DEPTHWISE = _Method(Depthwise, DepthwiseFilterGradient)


def _tile(window: Window) -> Tile | None:
    """Return the tile with which Winograd's transform would serve a window, if it can."""
    down, across = window
    tile = _TILES.get((down.taps, across.taps, across.stride))
    if tile is None or down.stride != across.stride:
        return None
    if any(walk.pad > (walk.taps - 1) * walk.dilation for walk in window):
        return None
    if down.taps == 1:
        return tile._replace(dilation=across.dilation)
    return tile if down.dilation == across.dilation == 1 else None


def _winograd_cost(
    table: isa.Table, tile: Tile, source: Array, result: Array, steady: bool
) -> float:
    *pixels, width = map(int, result.shape)
    channels, across, n_tiles = int(source.shape[3]), table.cost(width), tile.covering(*pixels)
    is_cached = tile.n_filters * channels * width * source.itemsize <= _CACHED_FILTER_BYTES
    slowdown = 1 if is_cached else _UNCACHED_SLOWDOWN
    of_source, of_result, of_filter = tile.costs
    return (
        tile.n_positions * channels * across * max(n_tiles, _LEAST_TILES * slowdown)
        + n_tiles * (of_source * table.cost(channels) + of_result * across)
        + (0 if steady else of_filter * channels * across * slowdown)
    )


def _winograd_table(tile: Tile, source: Array, result: Array) -> isa.Table:
    tables = isa.tables_for(source.itemsize)
    return min(tables, key=lambda table: _winograd_cost(table, tile, source, result, steady=True))


def winograd_pays(window: Window, source: Array, result: Array, steady: bool) -> bool:
    """Tell whether Winograd's transform applies and is estimated to take less time."""
    if (tile := _tile(window)) is None:
        return False
    *pixels, width = result.shape
    depth = window[0].taps * window[1].taps * source.shape[3]
    direct: float = math.prod(pixels) * depth * isa.table(source.itemsize, width).cost(width)
    table = _winograd_table(tile, source, result)
    return _winograd_cost(table, tile, source, result, steady) < direct


def _is_small_depthwise(window: Window, itemsize: int, holds_all_taps: bool) -> bool:
    """Tell whether a depthwise convolution has a window that has a kernel of its own."""
    taps, stride = window[0].taps, window[0].stride
    return (
        taps in (3, isa.table(itemsize).depthwise_taps if holds_all_taps else 5)
        and stride <= 2
        and all((w.taps, w.stride, w.dilation) == (taps, stride, 1) for w in window)
        and all(w.size >= stride and max(w.pad, w.pad_after) < taps for w in window)
    )


def _method(
    window: Window, source: Array, result: Array, depthwise: bool, steady: bool,
    is_gradient: bool,
) -> _Method:  # fmt: skip
    """`is_gradient` marks the filter's gradient, and a transpose that is strided."""
    if depthwise:
        is_small = _is_small_depthwise(window, source.itemsize, holds_all_taps=is_gradient)
        return _SMALL_DEPTHWISE if is_small else _DIRECT
    applies = not (is_gradient and window[0].stride > 1)
    return _WINOGRAD if applies and winograd_pays(window, source, result, steady) else _DIRECT


def _least_tiles(
    table: isa.Table, filter_bytes: int, width: int, n_tiles: int, threads: int
) -> int:
    """The larger the transformed filter, the more tiles should share each load of it."""
    n_panels = ceil_div(width, table.lanes * table.tile_vectors)
    return max(min(filter_bytes // 16384, 32, n_tiles * n_panels // threads), 8)


def _lay_out(
    method: _Method,
    window: Window,
    source: Array,
    result: Array,
    *,
    depthwise: bool,
    transposed: bool,
    most_threads: int,
    chunking: Chunking | None,
) -> tuple[tuple[Any, ...], int]:
    """Return the leading arguments of a step, and its number of threads."""
    channels, width, size = source.shape[3], result.shape[3], source.itemsize
    tile = (method is _WINOGRAD and _tile(window)) or Tile()
    if method is _WINOGRAD:
        table = _winograd_table(tile, source, result)
    elif depthwise:
        # These have few products for each load, so the fewest vectors are the quickest.
        table = min(isa.tables_for(size), key=lambda t: (ceil_div(width, t.lanes), t.lanes))
    else:
        table = isa.table(size, width)
    n_windows = math.prod((source if transposed else result).shape[:3])
    depth = window[0].taps * window[1].taps * (1 if depthwise else channels)
    threads = threads_for((n_windows * depth * table.cost(width) + result.size) // 2, most_threads)
    least_pixels, filter_bytes = 48, tile.n_filters * channels * width * size
    if method is _WINOGRAD:
        area = tile.side * tile.rows
        n_tiles = ceil_div(n_windows, area)
        least_pixels = area * _least_tiles(table, filter_bytes, width, n_tiles, threads)
    bands = Bands(
        window, transposed, source.shape, result.shape, size,
        n_wanted=1 if threads == 1 or chunking else 8 * threads,
        least_pixels=least_pixels,
        tile=tile,
        lanes=table.lanes if depthwise else 1,
        minds_padding=method is _SMALL_DEPTHWISE,
        chunk_images=chunking.images if chunking else 0,
    )  # fmt: skip
    arguments: tuple[Any, ...] = (table, isa.table(size), bands)
    threads = chunking.threads if chunking else threads
    return ((_CHUNK_TILES, *arguments) if method is _WINOGRAD else arguments), threads


def convolve(
    out: Array,
    source: Array,
    filters: Array,
    window: Window,
    epilogue: Epilogue,
    most_threads: int,
    chunking: Chunking | None,
    *,
    depthwise: bool,
    transposed: bool,
    steady: bool,
) -> Step:
    """Return the step for a convolution or its transpose."""
    method = _method(window, source, out, depthwise, steady, transposed and window[0].stride > 1)
    arguments, threads = _lay_out(
        method, window, source, out, depthwise=depthwise, transposed=transposed,
        most_threads=most_threads, chunking=chunking,
    )  # fmt: skip
    return method.convolution(
        *arguments, out, source, filters, epilogue, depthwise=depthwise, transposed=transposed,
        steady=steady, threads=threads, chunking=chunking,
    )  # fmt: skip


def filter_gradient(
    out: Array,
    source: Array,
    grad: Array,
    window: Window,
    most_threads: int,
    chunking: Chunking | None,
    *,
    depthwise: bool,
) -> Step:
    """Return the step for the gradient of a convolution by its filter."""
    method = _method(window, source, grad, depthwise, steady=False, is_gradient=True)
    arguments, threads = _lay_out(
        method, window, source, grad, depthwise=depthwise, transposed=False,
        most_threads=most_threads, chunking=chunking,
    )  # fmt: skip
    return method.filter_gradient(
        *arguments, out, source, grad, depthwise=depthwise, threads=threads, chunking=chunking
    )
