"""The fields of the structs that say how threads share out an array."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Window
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Grid, power_of_two
from slimnet._cuda.sources import THREADS

_MAX_RANK = 8
WARP = 32
# A fold is split among blocks only while each thread is left with this many terms.
_TERMS_PER_THREAD = 4
# Large blocks leave few parts for the last of them to add up.
FOLD_THREADS = 512
# Meeting through memory takes as long as a thread needs for so many times its terms.
_LEAST_SPLIT = 4
COLUMN_ROWS = 4
"""How many elements a thread of ``Columns`` takes."""
RUN = 4
"""How many float32 numbers one instruction moves, if they are aligned."""


def element_strides(array: Any, shape: Sequence[int] | None = None) -> list[int]:
    """Return an array's strides in elements, as it is broadcast to `shape`. Unit axes have 0."""
    pairs = zip(array.shape, array.strides, strict=True)
    own = [stride // array.itemsize if size > 1 else 0 for size, stride in pairs]
    return [0] * (len(shape or own) - len(own)) + own


def walk(*arrays: Any) -> dict[str, Any] | None:
    """Return a ``Walk`` over arrays that broadcast to the first, or None for too many axes."""
    shape = arrays[0].shape
    if np.broadcast_shapes(*(array.shape for array in arrays)) != shape:
        raise ValueError(f"{[array.shape for array in arrays[1:]]} do not broadcast to {shape}")
    by_axis = zip(shape, *(element_strides(array, shape) for array in arrays), strict=True)
    sizes: list[int] = []
    strides: list[list[int]] = []
    for size, *steps in reversed([axis for axis in by_axis if axis[0] > 1]):
        if sizes and steps == [step * sizes[-1] for step in strides[-1]]:
            sizes[-1] *= size
        else:
            sizes.append(size)
            strides.append(steps)
    if len(sizes) > _MAX_RANK:
        return None
    flat = [step for steps in strides for step in (*steps, 0, 0, 0)[:4]]
    return {"size": arrays[0].size, "rank": len(sizes), "sizes": sizes, "strides": flat}


def fold(
    gpu: Gpu, n_outputs: int, n_terms: int, *, along_terms: bool, n_totals: int = 1, cost: int = 1
) -> tuple[Grid, dict[str, Any]]:
    """Return the blocks and a ``Fold``. A term takes as long as `cost` additions."""
    depth = min(power_of_two(ceil_div(n_terms * cost, _TERMS_PER_THREAD)), FOLD_THREADS)
    if along_terms:
        width = FOLD_THREADS // depth
    else:
        # Tiles of equal width, so that 37 channels are not 32 and 5.
        width = ceil_div(n_outputs, ceil_div(n_outputs, max(FOLD_THREADS // depth, WARP)))
        depth = min(FOLD_THREADS // width, depth)
    n_tiles = ceil_div(n_outputs, width)
    n_parts = ceil_div(n_terms, depth * ceil_div(_TERMS_PER_THREAD, cost))
    room = gpu.n_multiprocessors // n_tiles
    n_parts = max(min(n_parts, room), 1) if n_parts > _LEAST_SPLIT else 1
    is_split = n_parts > 1
    return Grid(n_tiles * n_parts, FOLD_THREADS), {
        "n_outputs": n_outputs,
        "n_terms": n_terms,
        "width": width,
        "depth": depth,
        "along_terms": along_terms,
        "n_neighbours": depth if along_terms else width,
        "n_blocks": n_parts,
        "parts": gpu.empty((n_parts, n_outputs, n_totals), np.float64) if is_split else None,
        "tickets": gpu.upload(np.zeros(n_tiles, np.uint32)) if is_split else None,
    }


def columns(x: Any) -> tuple[Grid, dict[str, Any]]:
    """Return the blocks and the ``Columns`` of an array whose last axis has the channels."""
    channels = x.shape[-1]
    step = ceil_div(x.size // channels, COLUMN_ROWS) * channels
    grid = Grid(ceil_div(step, THREADS), tile=(COLUMN_ROWS,))
    return grid, {"size": x.size, "step": step, "channels": channels}


def longest_run(arrays: Sequence[Any], counts: Iterable[int]) -> int:
    """Return how many elements can move at once, if runs start at multiples of these `counts`."""
    are_aligned = all(
        x.dtype == np.float32 and x.data.ptr % (RUN * x.itemsize) == 0 for x in arrays
    )
    return RUN if are_aligned and not any(count % RUN for count in counts) else 1


def windows(window: Window, shape: Sequence[int]) -> dict[str, Any]:
    """Return ``Windows`` whose threads share out an array that ends in these three sizes."""
    down, along = window
    return {
        "down": down._asdict(),
        "along": along._asdict(),
        "size": int(np.prod(shape)),
        "height": shape[-3],
        "width": shape[-2],
        "channels": shape[-1],
        "down_stride": down.stride,
        "along_stride": along.stride,
    }
