"""NumPy's functions that rearrange elements."""

from __future__ import annotations

import functools
import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from slimnet._base import dtypes, shapes
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, logic, shaping, slicing, sources
from slimnet._ops.dispatch.promotion import as_tensor, implements, promoted, rank_of
from slimnet._ops.shaping import sizes_of


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """Index one axis."""
    return x[(*[slice(None)] * normalize_axis_index(axis, rank_of(x)), index)]


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(sizes_of(as_tensor(a)))


@implements(np.ndim)
def ndim(a: Any) -> int:
    return rank_of(as_tensor(a))


@implements(np.size)
def size(a: Any, axis: int | None = None) -> Any:
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C") -> Tensor:
    if order == "F":
        sizes = list(sources.as_size_vector(shape))[::-1]
        return shaping.transpose(shaping.reshape(shaping.transpose(a), sizes))
    if order != "C":
        raise ValueError(f"reshape: the order is 'C' or 'F', not {order!r}")
    return shaping.reshape(as_tensor(a), shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Tensor:
    return reshape(a, [-1], order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tensor:
    return shaping.transpose(a, axes)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    order = list(range(ndim(a)))
    first, second = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return shaping.transpose(a, order)


@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    moved, places = (normalize_axis_tuple(axes, ndim(a)) for axes in (source, destination))
    order = [axis for axis in range(ndim(a)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return shaping.transpose(a, order)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tensor:
    axes = sorted(normalize_axis_tuple(axis, ndim(a) + np.size(axis)))
    return functools.reduce(shaping.expand_dims, axes, as_tensor(a))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    return as_tensor(a) if np.size(axis) == 0 else shaping.squeeze(a, axis)


def _at_least(x: Tensor, rank: int) -> Tensor:
    return expand_dims(x, tuple(range(rank - rank_of(x))))


@implements(np.atleast_1d)
def atleast_1d(a: Any, /) -> Tensor:
    return _at_least(as_tensor(a), 1)


@implements(np.atleast_2d)
def atleast_2d(a: Any, /) -> Tensor:
    return _at_least(as_tensor(a), 2)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tensor:
    return shaping.broadcast_to(array, sources.as_size_vector(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    tensors = [as_tensor(x) for x in args]
    common: Any = functools.reduce(shapes.broadcast, (x.sizes for x in tensors))
    if shapes.count(common) is None:
        flags = (sources.zeros(shaping.shape(x), dtypes.bool_) for x in tensors)
        common = shaping.shape(functools.reduce(logic.logical_or, flags))
    return tuple(shaping.broadcast_to(x, common) for x in tensors)


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: int | None = 0) -> Tensor:
    parts = promoted(*arrays)
    if axis is None:
        parts, axis = [ravel(x) for x in parts], 0
    return joining.concat(parts, axis)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Tensor:
    return joining.stack(promoted(*arrays), axis)


@implements(np.hstack)
def hstack(tup: Any) -> Tensor:
    parts = [_at_least(x, 1) for x in promoted(*tup)]
    return joining.concat(parts, min(rank_of(parts[0]) - 1, 1))


@implements(np.vstack)
def vstack(tup: Any) -> Tensor:
    return joining.concat([_at_least(x, 2) for x in promoted(*tup)], 0)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    columns = [reshape(x, [-1, 1]) if rank_of(x) < 2 else x for x in promoted(*tup)]
    return joining.concat(columns, 1)


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if np.ndim(indices_or_sections) == 0:
        return list(joining.split(ary, int(indices_or_sections), axis))
    edges = [None, *indices_or_sections, None]
    return [along(as_tensor(ary), axis, slice(*bounds)) for bounds in pairwise(edges)]


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    counts = np.ravel(reps).tolist()
    x = _at_least(as_tensor(A), len(counts))
    return joining.tile(x, [1] * (rank_of(x) - len(counts)) + counts)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = (ravel(a), 0) if axis is None else (as_tensor(a), axis)
    return slicing.take(x, np.repeat(_positions(x, axis), repeats), axis)


def _positions(x: Tensor, axis: int) -> Any:
    length = shape(x)[axis]
    if not isinstance(length, int):
        raise ValueError(f"the size of {x.name} along axis {axis} must be known")
    return np.arange(length)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tensor:
    axes = range(ndim(m)) if axis is None else normalize_axis_tuple(axis, ndim(m))
    return as_tensor(m)[tuple(slice(None, None, -1 if i in axes else 1) for i in range(ndim(m)))]


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), shaping.shape(x))
    for distance, at in np.broadcast(shift, axis):
        length = shape(x)[at]
        cut = -int(distance) % (max(length, 1) if isinstance(length, int) else length)
        x = joining.concat([along(x, at, slice(cut, None)), along(x, at, slice(cut))], int(at))
    return x


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    x = as_tensor(array)
    widths = np.broadcast_to(pad_width, (rank_of(x), 2)).tolist()
    if mode == "constant":
        return joining.pad(x, widths, constant_values=as_tensor(constant_values, x.dtype))
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise TypeError(f"slimnet has no op for pad with the mode {mode!r}")
    for axis, width in enumerate(widths):
        if any(width):
            x = slicing.take(x, np.pad(_positions(x, axis), width, mode), axis)  # type: ignore[call-overload]
    return x


def _is_above(rows: Any, columns: Any, k: int) -> Tensor:
    """Tell which elements of a matrix are above its diagonal `k`."""
    return sources.arange(columns) > sources.arange(rows)[:, None] + k


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Tensor:
    x = atleast_2d(m)
    return logic.where_v2(_is_above(shape(x)[-2], shape(x)[-1], k), 0, x)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Tensor:
    x = atleast_2d(m)
    return logic.where_v2(_is_above(shape(x)[-2], shape(x)[-1], k - 1), x, 0)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(len(_positions(x, -2)) - row, len(_positions(x, -1)) - column))
    return x[..., steps + row, steps + column]


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Tensor:
    x = as_tensor(v)
    if rank_of(x) not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not the shape {x.shape}")
    if rank_of(x) == 2:
        return diagonal(x, k)
    square = logic.where_v2(sources.eye(shape(x)[0], dtype=dtypes.bool_), x, 0)
    return joining.pad(square, [[max(-k, 0), max(k, 0)], [max(k, 0), max(-k, 0)]])
