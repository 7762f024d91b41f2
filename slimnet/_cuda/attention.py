"""The launches of ``attention.cu``."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.heads import Heads
from slimnet._base.shapes import ceil_div
from slimnet._cuda import geometry
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import MAX_SHARED_BYTES, Grid, Launch, launch

TILES = (32, 16, 4, 1)
"""How many queries and keys meet at a time: the most for which a block has room."""


def _shared_bytes(heads: Heads, tile: int) -> int:
    """Return the room that a ``Meeting`` takes."""
    lines = sum(4 * (ceil_div(x.shape[3], 4) | 1) for x in (heads.keys, heads.values)) + (tile | 1)
    return int(2 * tile * lines * heads.keys.itemsize)


def fits(heads: Heads) -> bool:
    """Tell whether a block has room for one query and one key."""
    return _shared_bytes(heads, TILES[-1]) <= MAX_SHARED_BYTES


def _fields(gpu: Gpu, heads: Heads) -> dict[str, Any]:
    fields, (_, n_queries, n_heads, size) = heads._asdict(), heads.queries.shape
    strides = [0] * 3 if heads.masks is None else geometry.element_strides(heads.masks)
    mask_of = fields.pop("mask_of")
    starts = None if mask_of is None else gpu.upload((mask_of * strides[0]).astype(np.int32))
    return fields | {
        "mask_starts": starts, "mask_query_stride": strides[1], "mask_key_stride": strides[2],
        "n_queries": n_queries, "n_keys": heads.keys.shape[1], "n_heads": n_heads, "size": size,
        "value_size": heads.values.shape[3],
    }  # fmt: skip


def _tiled(kernel: str, given: Heads, owned: Any, /, **fields: Any) -> Launch:
    """Give each block a tile of one head's vectors in `owned`."""
    tile = next(tile for tile in TILES if _shared_bytes(given, tile) <= MAX_SHARED_BYTES)
    n_examples, length, n_heads, _ = owned.shape
    n_tiles, room = ceil_div(length, tile), _shared_bytes(given, tile)
    grid = Grid(n_examples * n_heads * n_tiles, shared_bytes=room, tile=(tile,))
    return launch(kernel, owned.dtype, grid, n_tiles=n_tiles, **fields)


def forward(gpu: Gpu, out: Any, heads: Heads) -> Launch:
    """Each query's weighted mean of the values."""
    return _tiled("Attention", heads, out, out=out, heads=_fields(gpu, heads))


def backward(
    gpu: Gpu, by_queries: Any, by_keys: Any, by_values: Any, grad: Any, heads: Heads
) -> tuple[Launch, Launch]:
    """The gradients of that."""
    summaries = gpu.empty((*grad.shape[:3], 3), grad.dtype)
    both = {"summaries": summaries, "grad": grad, "heads": _fields(gpu, heads)}
    return (
        _tiled("AttentionByQueries", heads, by_queries, by_queries=by_queries, **both),
        _tiled("AttentionByKeys", heads, by_keys, by_keys=by_keys, by_values=by_values, **both),
    )
