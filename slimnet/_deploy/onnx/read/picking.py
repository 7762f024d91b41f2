"""Translations of the ops that pick elements: by their indices, or by their place in a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._deploy.onnx.read.elementwise import combined
from slimnet._deploy.onnx.read.translation import Translation, computed, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value
from slimnet._deploy.open_sizes import as_operand
from slimnet._graph.operation import Tensor
from slimnet._ops import logic, picking, shaping, slicing, sources
from slimnet._ops.shaping import sizes_of


def _examples_first(t: Translation, x: Operand) -> Value:
    value = t.as_value(x)
    if value.batch:
        raise MixesExamplesError
    return value.arranged()


def from_the_front(indices: Tensor, size: Any) -> Tensor:
    """ONNX counts a negative index from the end."""
    return logic.where_v2(
        indices < 0, indices + logic.cast(as_operand(size), indices.dtype), indices
    )


def _for_all_examples(t: Translation, table: Operand, like: Value) -> Value:
    if isinstance(table, Value) or like.batch:
        return _examples_first(t, table if isinstance(table, Value) else like)
    row = table.holding(table.for_one_example(0, like.n_rows))
    tensor = t.for_each_example(row, 0, like.rows)
    return like.holding(tensor, axes=tuple(range(len(table.shape))))


@translates("Trilu")
def _triangle(t: Translation, x: Operand, k: Any = None, *, upper: int = 1) -> Value:
    value, (diagonal,) = computed(x), [0] if k is None else t.amounts(k)
    if value.batch >= value.rank - 2:
        raise MixesExamplesError
    rows, columns = (sources.arange(as_operand(size)) for size in x.shape[-2:])
    edge = logic.cast(rows[:, None], "int64") + logic.cast(as_operand(diagonal), "int64")
    places = logic.cast(columns, "int64")
    kept = t.for_all(places >= edge if upper else places <= edge)
    zero = Constant(np.zeros((), value.tensor.dtype.numpy))
    return combined(t, [kept, value, zero], logic.where_v2)


@translates("GatherElements")
def _gather_elements(t: Translation, x: Operand, indices: Operand, *, axis: int = 0) -> Value:
    rank = len(x.shape)
    axis = shapes.positive_axis(axis, rank)
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    shorter = {at: n for at, (n, size) in pairs if at != axis and n != size}
    if len(indices.shape) != rank or any(n > x.shape[at] for at, n in shorter.items()):
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    varied = [part for part in (x, indices) if isinstance(part, Value) and part.has_examples]
    if varied and not (axis and x.shape[0] == indices.shape[0] == varied[0].n_rows):
        raise MixesExamplesError
    data, ids = (
        _for_all_examples(t, part, varied[0]) if varied else t.in_graph(part).arranged()
        for part in (x, indices)
    )
    reach = tuple(slice(shorter.get(at)) for at in range(rank))
    data, ids = data.holding(data.tensor[reach]).with_last(axis), ids.with_last(axis)
    chosen = from_the_front(ids.tensor, x.shape[axis])
    return ids.holding(picking.gather_by_example(data.tensor, chosen, -1, rank - 1, None))


def _same_for_each_example(t: Translation, x: Value, indices: Constant, batch_dims: int) -> Value:
    """Pick by constant points, as masks are made. A point's first coordinate may be its example."""
    points = indices.array
    if not batch_dims:
        numbers = np.arange(x.n_rows).reshape(-1, *[1] * (points.ndim - 2))
        if points.ndim < 2 or len(points) != x.n_rows or np.any(points[..., 0] != numbers):
            raise MixesExamplesError
        points = points[..., 1:]
    points, depth = Constant(points).for_one_example(0, x.n_rows)[0], points.shape[-1]
    sizes = x.shape[1 : 1 + depth]
    if np.any(points >= sizes) or np.any(points < -np.array(sizes)):
        raise ValueError(f"its indices must be within the sizes {list(sizes)}")
    places = (points % sizes * np.cumprod([1, *sizes[:0:-1]])[::-1]).sum(-1).astype(np.int32)
    table = shaping.reshape(x.tensor, [x.rows, math.prod(sizes), *sizes_of(x.tensor)[1 + depth :]])
    y = slicing.gather(table, t.constant(places), axis=1)
    return x.holding(y, axes=tuple(range(len(y.shape))))


def rows_of_each_example(t: Translation, x: Value, indices: Constant) -> Value:
    """Gather from rows that are listed example by example, with a row of indices for each."""
    n_rows = x.n_rows // t.n_examples
    apart = x.reshaped([t.n_examples, n_rows, *x.shape[1:]], t.n_examples).arranged()
    points = np.stack(np.divmod(indices.array, n_rows), -1)
    return _same_for_each_example(t, apart, Constant(points), 0)


@translates("GatherND")
def _gather_points(t: Translation, x: Operand, indices: Operand, *, batch_dims: int = 0) -> Value:
    depth = indices.shape[-1]
    if not (0 <= batch_dims < len(indices.shape) and 1 <= depth <= len(x.shape) - batch_dims):
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    if isinstance(indices, Constant) and batch_dims < 2:
        return _same_for_each_example(t, _examples_first(t, x), indices, batch_dims)
    if isinstance(x, Value) and not batch_dims:
        raise MixesExamplesError
    ids = _examples_first(t, indices)
    if batch_dims:
        table = _examples_first(t, x).tensor
    else:
        assert isinstance(x, Constant)
        table = t.weights_if_stored(x, x.data, f"{t.scope(x)}/weights")
    chosen = from_the_front(ids.tensor, np.array(x.shape[batch_dims : batch_dims + depth], int))
    y = picking.gather_nd(table, chosen, batch_dims=batch_dims)
    return ids.holding(y, axes=tuple(range(len(y.shape))))
