"""Translations of the ops that pick elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import (
    NO_AXIS,
    Constant,
    MixesExamplesError,
    Operand,
    Value,
    check_sizes,
)
from slimnet._deploy.open_sizes import OpenSize, as_operand, is_open
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, logic, picking, shaping, slicing
from slimnet._ops.shaping import sizes_of


def _from_the_front(indices: Tensor, size: Any) -> Tensor:
    """ONNX counts a negative index from the end."""
    if indices.op.type == "Range" and [*map(constant_value, indices.op.inputs[::2])] == [0, 1]:
        return indices
    return logic.where_v2(
        indices < 0, indices + logic.cast(as_operand(size), indices.dtype), indices
    )


def _gathered(x: Value, indices: Value, axis: int, name: str | None = None) -> Value:
    """Gather where at most one of the two differs from one example to the next."""
    ids = _from_the_front(indices.arranged().tensor, x.shape[axis])
    y = slicing.gather(x.arranged().tensor, ids, axis=x.arranged().place(axis), name=name)
    axes = tuple(range(x.rank - 1 + indices.rank))
    if x.has_examples:
        return x.holding(y, axes=axes, batch=x.batch + (indices.rank - 1) * (x.batch > axis))
    return indices.holding(
        y, axes=axes, batch=axis + indices.batch if indices.has_examples else NO_AXIS
    )


def looked_up(t: Translation, table: Constant, indices: Value, axis: int) -> Value:
    """Return the entries of an embedding, or of another table."""
    scope, axis = t.scope(table, shares=False), shapes.positive_axis(axis, len(table.shape))
    rows = t.weights_if_stored(table, table.data, f"{scope}/weights")
    y = _gathered(t.for_all(rows), indices, axis, f"{scope}/Gather")
    return y.holding(y.tensor, layer=scope)


def _alone(x: Value) -> Tensor:
    """Return a tensor of a file for one example, with the examples on a new first axis."""
    return x.reshaped([1, *x.shape], 1).with_example_on(0).arranged().tensor


def _by_example(t: Translation, x: Value, indices: Value, axis: int | None) -> Value:
    """Gather along an axis, or else points, as a detector picks each example's best boxes."""
    if t.n_examples != 1 or not indices.has_examples:
        raise MixesExamplesError
    if axis is None:
        *sizes, depth = indices.shape
        ids = _from_the_front(_alone(indices), joining.stack([*map(as_operand, x.shape[:depth])]))
        y, sizes = picking.gather_nd(_alone(x), ids, batch_dims=1), [*sizes, *x.shape[depth:]]
    else:
        ids = _from_the_front(_alone(indices), x.shape[axis])
        y = slicing.gather(_alone(x), ids, axis=axis + 1, batch_dims=1)
        sizes = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    y.set_shape([None, *(None if isinstance(size, OpenSize) else size for size in sizes)])
    return t.value(y, 0).reshaped(sizes, 1)


def within_each_example(t: Translation, x: Value, indices: Value, are_points: bool) -> Value:
    """Gather from rows that are listed example by example, with indices for the first example."""
    rows = x.reshaped([t.n_examples, x.n_rows // t.n_examples, *x.shape[1:]], t.n_examples)
    table, ids = rows.arranged().tensor, _examples_first(t, indices).tensor
    if are_points:
        depth = indices.shape[-1]
        # From the end of the first axis would be in another example, which is an error in the run.
        ids = _from_the_front(ids, joining.stack([0, *map(as_operand, x.shape[1:depth])]))
        y = picking.gather_nd(table, ids, batch_dims=1)
        sizes = [*indices.shape[:-1], *x.shape[depth:]]
    else:
        y = slicing.gather(table, ids, axis=1, batch_dims=1)
        sizes = [*indices.shape, *x.shape[1:]]
    return t.value(y, 0).reshaped(sizes, t.n_examples)


def _unstacked(t: Translation, value: Value, place: int) -> list[Tensor]:
    # Each part becomes an object, which costs as much as many numbers.
    t.reserve(1000 * value.shape[value.axes[place]])
    return joining.unstack(value.tensor, axis=place)


@translates("Gather")
def _gather(t: Translation, x: Operand, indices: Operand, *, axis: int = 0) -> Value:
    if isinstance(x, Constant):
        return looked_up(t, x, computed(indices), axis)
    axis = shapes.positive_axis(axis, x.rank)
    size = x.shape[axis]
    if isinstance(indices, Value):
        if x.has_examples and indices.has_examples:
            return _by_example(t, x, indices, axis)
        return _gathered(x, indices, axis)
    every = indices.array.ravel()
    if x.rank == 1 and len(every) == size and np.array_equal(every, np.arange(size)):
        # PyTorch writes a change of strides as a gather of all the elements, in their order.
        return x.reshaped(indices.shape, t.n_examples)
    if axis == x.batch and size == 1 and indices.shape == () and indices.data in (0, -1):
        return x.squeezed([axis], t.n_examples)
    if axis == x.batch and size == x.outer != 1 and t.n_examples == 1:
        # Merged with the axes before it, a lone example can leave them for an axis of its own.
        listed = _gather(t, t.value(_alone(x), 0), indices, axis=axis + 1)
        return listed.reshaped(listed.shape[1:], 1)
    is_by_example = len(indices.shape) > 1 and indices.shape[0] == t.n_examples != size
    if is_by_example and (axis, x.batch, x.outer) == (0, 0, 1):
        return _rows_of_each_example(t, x, indices)
    place, chosen, is_open = x.place(axis), stored(indices).data, isinstance(size, OpenSize)
    if chosen.dtype.kind != "i" or (not is_open and np.any((chosen < -size) | (chosen >= size))):
        raise ValueError(f"its indices must be integers within a size of {size}")
    if chosen.ndim > 1:
        listed = _gather(t, x, Constant(chosen.ravel()), axis=axis)
        return listed.reshaped([*x.shape[:axis], *chosen.shape, *x.shape[axis + 1 :]], t.n_examples)
    if chosen.ndim == 0 and t.is_in_block and not is_open:
        # The gradient of one slice is as large as the whole, and a loop takes them all.
        steps = t.once((x, place), lambda: _unstacked(t, x, place))
        return x.without(steps[int(chosen)], [place])
    if chosen.ndim == 0:
        return x.without(x.tensor[(slice(None),) * place + (int(chosen),)], [place])
    ids = _from_the_front(t.constant(chosen), size) if is_open else (chosen % size).astype(np.int32)
    return x.holding(slicing.gather(x.tensor, ids, axis=place))


def _examples_first(t: Translation, x: Operand) -> Value:
    value = t.as_value(x)
    if value.batch:
        raise MixesExamplesError
    return value.arranged()


def _for_all_examples(t: Translation, table: Operand, like: Value) -> Value:
    if isinstance(table, Value) or like.batch:
        return _examples_first(t, table if isinstance(table, Value) else like)
    row = table.holding(table.for_one_example(0, like.n_rows))
    tensor = t.for_each_example(row, 0, like.rows)
    return like.holding(tensor, axes=tuple(range(len(table.shape))))


@translates("GatherElements")
def _gather_elements(t: Translation, x: Operand, indices: Operand, *, axis: int = 0) -> Value:
    rank = len(x.shape)
    axis = shapes.positive_axis(axis, rank)
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    shorter = {at: n for at, (n, size) in pairs if at != axis and n != size}
    closed = [(n, x.shape[at]) for at, n in shorter.items() if not is_open([n, x.shape[at]])]
    if len(indices.shape) != rank or any(n > size for n, size in closed):
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    varied = [part for part in (x, indices) if isinstance(part, Value) and part.has_examples]
    if varied and not (axis and x.shape[0] == indices.shape[0] == varied[0].n_rows):
        raise MixesExamplesError
    data, ids = (
        _for_all_examples(t, part, varied[0]) if varied else t.in_graph(part).arranged()
        for part in (x, indices)
    )
    reach = tuple(slice(as_operand(shorter.get(at))) for at in range(rank))
    data, ids = data.holding(data.tensor[reach]).with_last(axis), ids.with_last(axis)
    chosen = _from_the_front(ids.tensor, x.shape[axis])
    return ids.holding(picking.gather_by_example(data.tensor, chosen, -1, rank - 1, None))


def _places(points: Array, sizes: Sequence[int]) -> Array:
    """Return where points lie among the elements of some axes."""
    if np.any(points >= sizes) or np.any(points < -np.array(sizes)):
        raise ValueError(f"its indices must be within the sizes {list(sizes)}")
    return np.asarray((points % sizes * np.cumprod([1, *sizes[:0:-1]])[::-1]).sum(-1), np.int32)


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
    places = _places(points, sizes)
    table = shaping.reshape(x.tensor, [x.rows, math.prod(sizes), *sizes_of(x.tensor)[1 + depth :]])
    y = slicing.gather(table, t.constant(places), axis=1)
    return x.holding(y, axes=tuple(range(len(y.shape))))


def _rows_of_each_example(t: Translation, x: Value, indices: Constant) -> Value:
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
    if isinstance(indices, Constant) and not batch_dims and computed(x).batch >= depth:
        table = computed(x).reshaped([math.prod(x.shape[:depth]), *x.shape[depth:]], t.n_examples)
        return _gather(t, table, Constant(_places(indices.data, x.shape[:depth])))
    if isinstance(indices, Constant) and batch_dims < 2:
        return _same_for_each_example(t, _examples_first(t, x), indices, batch_dims)
    if isinstance(x, Value) and x.has_examples and not batch_dims:
        return _by_example(t, x, computed(indices), None)
    if isinstance(x, Value) and not batch_dims:
        raise MixesExamplesError
    ids = _examples_first(t, indices)
    if batch_dims:
        rows = _examples_first(t, x).tensor
    else:
        assert isinstance(x, Constant)
        rows = t.weights_if_stored(x, x.data, f"{t.scope(x)}/weights")
    chosen = _from_the_front(ids.tensor, np.array(x.shape[batch_dims : batch_dims + depth], int))
    y = picking.gather_nd(rows, chosen, batch_dims=batch_dims)
    return ids.holding(y, axes=tuple(range(len(y.shape))))


@translates("OneHot")
def _one_hot(
    t: Translation, indices: Operand, depth: Operand, values: Operand, *, axis: int = -1
) -> Value:
    x, n_classes, (off, on) = computed(indices), int(stored(depth).data.item()), stored(values).data
    check_sizes([n_classes])
    ids = _from_the_front(logic.cast(x.tensor, "int64"), n_classes)
    axis = shapes.positive_axis(axis, x.rank + 1)
    is_hot = logic.equal(ids[..., None], t.constant(np.arange(n_classes)))
    axes = *(old + (old >= axis) for old in x.axes), axis
    y = logic.where_v2(is_hot, t.constant(on), t.constant(off))
    return x.holding(y, axes=axes, batch=x.batch + (x.batch >= axis))
