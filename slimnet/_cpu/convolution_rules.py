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
from slimnet._cpu.bands import Bands
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.convolution import Convolution, Depthwise, Winograd
from slimnet._cpu.filter_gradient import (
    DepthwiseFilterGradient,
    FilterGradient,
    WinogradFilterGradient,
)
from slimnet._cpu.loop import Step
from slimnet._cpu.threads import threads_for

# For each number of taps that Winograd's transform serves, the side of a tile of results.
_TILE_SIDES = {3: 4, 5: 2}
# What the transforms cost, in multiply-adds of one vector: for each vector of a tile's source, and
# by the number of taps for each vector of its result, and of a filter.
_SOURCE_TRANSFORM = 260
_RESULT_TRANSFORM, _FILTER_TRANSFORM = {3: 240, 5: 150}, {3: 200, 5: 300}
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


def _winograd_cost(
    table: isa.Table, taps: int, source: Array, result: Array, steady: bool
) -> float:
    n_images, rows, columns, width = map(int, result.shape)
    channels, across, side = int(source.shape[3]), table.cost(width), _TILE_SIDES[taps]
    n_tiles = n_images * ceil_div(rows, side) * ceil_div(columns, side)
    is_cached = 36 * channels * width * source.itemsize <= _CACHED_FILTER_BYTES
    slowdown = 1 if is_cached else _UNCACHED_SLOWDOWN
    return (
        36 * channels * across * max(n_tiles, _LEAST_TILES * slowdown)
        + n_tiles * (_SOURCE_TRANSFORM * table.cost(channels) + _RESULT_TRANSFORM[taps] * across)
        + (0 if steady else _FILTER_TRANSFORM[taps] * channels * across * slowdown)
    )


def _winograd_table(taps: int, source: Array, result: Array) -> isa.Table:
    tables = isa.tables_for(source.itemsize)
    return min(tables, key=lambda table: _winograd_cost(table, taps, source, result, steady=True))


def winograd_pays(window: Window, source: Array, result: Array, steady: bool) -> bool:
    """Tell whether Winograd's transform applies and is estimated to take less time."""
    taps = window[0].taps
    if taps not in _TILE_SIDES or any(
        (walk.taps, walk.stride, walk.dilation) != (taps, 1, 1) or walk.pad >= taps
        for walk in window
    ):
        return False
    *pixels, width = result.shape
    table = isa.table(source.itemsize, width)
    direct: float = math.prod(pixels) * taps**2 * source.shape[3] * table.cost(width)
    table = _winograd_table(taps, source, result)
    return _winograd_cost(table, taps, source, result, steady) < direct


def _is_small_depthwise(window: Window, itemsize: int) -> bool:
    """Tell whether a depthwise convolution has a window that has a kernel of its own."""
    taps, stride = window[0].taps, window[0].stride
    return (
        taps in range(3, isa.table(itemsize).depthwise_taps + 1, 2)
        and stride <= 2
        and all((w.taps, w.stride, w.dilation) == (taps, stride, 1) for w in window)
        and all(w.size >= stride for w in window)
    )


def _method(window: Window, source: Array, result: Array, depthwise: bool, steady: bool) -> _Method:
    if depthwise:
        return _SMALL_DEPTHWISE if _is_small_depthwise(window, source.itemsize) else _DIRECT
    return _WINOGRAD if winograd_pays(window, source, result, steady) else _DIRECT


def _least_tiles(table: isa.Table, source: Array, width: int, n_tiles: int, threads: int) -> int:
    """The larger the transformed filter, the more tiles should share each load of it."""
    filter_bytes: int = 36 * source.shape[3] * width * source.itemsize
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
    if method is _WINOGRAD:
        table = _winograd_table(window[0].taps, source, result)
    elif depthwise:
        # These have few products for each load, so the fewest vectors are the quickest.
        table = min(isa.tables_for(size), key=lambda t: (ceil_div(width, t.lanes), t.lanes))
    else:
        table = isa.table(size, width)
    n_windows = math.prod((source if transposed else result).shape[:3])
    depth = window[0].taps * window[1].taps * (1 if depthwise else channels)
    threads = threads_for((n_windows * depth * table.cost(width) + result.size) // 2, most_threads)
    side, least_pixels = 1, 48
    if method is _WINOGRAD:
        side = _TILE_SIDES[window[0].taps]
        n_tiles = ceil_div(n_windows, side**2)
        least_pixels = side**2 * _least_tiles(table, source, width, n_tiles, threads)
    bands = Bands(
        window, transposed, source.shape, result.shape, size,
        n_wanted=1 if threads == 1 or chunking else 8 * threads,
        least_pixels=least_pixels,
        tile=side,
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
    method = _method(window, source, out, depthwise, steady)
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
    method = _method(window, source, grad, depthwise, steady=False)
    arguments, threads = _lay_out(
        method, window, source, grad, depthwise=depthwise, transposed=False,
        most_threads=most_threads, chunking=chunking,
    )  # fmt: skip
    return method.filter_gradient(
        *arguments, out, source, grad, depthwise=depthwise, threads=threads, chunking=chunking
    )
