"""Indexing by arrays of integers and by masks, as NumPy does it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slimnet._base import dtypes, shapes
from slimnet._graph.op_def import constant_value, contains_operand, convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import joining, logic, shaping, slicing, sources
from slimnet._ops.dispatch.layout import along, moveaxis, ravel
from slimnet._ops.dispatch.promotion import as_tensor, implements, rank_of
from slimnet._ops.families import operator
from slimnet._ops.shaping import sizes_of


def _is_array(item: Any) -> bool:
    if isinstance(item, Operand):
        return bool(item.shape.rank)
    return isinstance(item, list | tuple | range) or (
        hasattr(item, "__array__") and not isinstance(item, np.generic)
    )


def _is_marker(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _as_index(item: Any) -> Tensor:
    is_empty = not contains_operand(item) and np.size(item) == 0
    index = as_tensor(item, dtypes.int64 if is_empty and isinstance(item, list) else None)
    if index.dtype.is_floating or (index.sizes == () and index.dtype.is_bool):
        raise IndexError(f"an index is integers or an array of booleans, not {index!r}")
    return index


def _n_axes(item: Any) -> int:
    if isinstance(item, Tensor):
        return rank_of(item) if item.dtype.is_bool else 1
    return int(isinstance(item, slice))


def _spelled_out(x: Tensor, key: tuple[Any, ...]) -> list[Any]:
    """Return None, a slice or an integer tensor for each axis: no ellipsis and no mask."""
    items = [item if _is_marker(item) else _as_index(item) for item in key]
    n_left = rank_of(x) - sum(map(_n_axes, items))
    if n_left < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"there are too many indices, or ellipses, for the shape {x.shape}")
    result: list[Any] = []
    for item in items:
        if item is ...:
            result += [slice(None)] * n_left
        elif isinstance(item, Tensor) and item.dtype.is_bool:
            axis = sum(earlier is not None for earlier in result)
            covered = sizes_of(x)[axis : axis + rank_of(item)]
            if not shapes.compatible(item.sizes, x.shape[axis : axis + len(covered)].sizes):
                raise IndexError(f"a mask of shape {item.shape} does not fit the shape {x.shape}")
            mask = shaping.reshape(item, covered)
            result += joining.unstack(logic.where_v2(mask), len(covered), axis=1)
        else:
            result.append(item)
    return result


def _from_start(index: Tensor, size: Any) -> Tensor:
    """Count negative indices from the end. One that is out of range stays so."""
    known = constant_value(index)
    if known is not None and isinstance(size, int):
        if (bad := known[(known < -size) | (known >= size)]).size:
            raise IndexError(f"index {bad[0]} is out of range for a size of {size}")
        return convert_to_tensor(known.astype(np.int64) % max(size, 1), dtypes.int64)
    index = logic.cast(index, dtypes.int64)
    return logic.where_v2(index < 0, index + logic.cast(size, dtypes.int64), index)


def _gather_points(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """Index several axes at once. The axes of the indices come first in the result."""
    sizes = sizes_of(x)
    flat: Any = 0
    is_inside: Any = True
    for axis, given in indices.items():
        index, size = _from_start(given, sizes[axis]), logic.cast(sizes[axis], dtypes.int64)
        flat, is_inside = flat * size + index, (index >= 0) & (index < size) & is_inside
    others = [size for axis, size in enumerate(sizes) if axis not in indices]
    table = shaping.reshape(
        moveaxis(x, list(indices), range(len(indices))),
        [math.prod(sizes[axis] for axis in indices), *others],
    )
    # An index past the end of its own axis may well be inside the table.
    return slicing.gather(table, logic.where_v2(is_inside, flat, -1))


@operator("getitem")
def getitem(value: Any, key: Any) -> Tensor:
    """Index a tensor as NumPy does."""
    key = key if isinstance(key, tuple) else (key,)
    if not any(map(_is_array, key)):
        return slicing.getitem(value, key)
    with name_scope("index", values=[value]) as scope:
        items = _spelled_out(convert_to_tensor(value), key)
        indices = {axis: item for axis, item in enumerate(items) if isinstance(item, Tensor)}
        ranges = tuple(slice(None) if axis in indices else item for axis, item in enumerate(items))
        x, first = slicing.getitem(value, ranges), min(indices)
        if len(indices) == 1:
            index = _from_start(indices[first], sizes_of(x)[first])
            return slicing.gather(x, index, axis=first, name=scope)
        points = _gather_points(x, indices)
        # Indices that stand side by side leave their axes in that place, and others at the front.
        places = [place for place, item in enumerate(key) if not _is_marker(item)]
        if places[-1] - places[0] == len(places) - 1:
            n_new = max(map(rank_of, indices.values()))
            points = moveaxis(points, range(n_new), range(first, first + n_new))
        return sources.identity(points, scope)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    return ravel(a)[(indices,)] if axis is None else along(as_tensor(a), axis, indices)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Tensor:
    x, index = as_tensor(arr), _as_index(indices)
    rank = rank_of(x)
    if rank_of(index) != rank:
        raise ValueError(f"take_along_axis: the ranks of {x.shape} and {index.shape} differ")
    key = [
        sources.arange(size)[(..., *[None] * (rank - 1 - at))]
        for at, size in enumerate(sizes_of(x))
    ]
    key[normalize_axis_index(axis, rank)] = index
    return x[tuple(key)]
