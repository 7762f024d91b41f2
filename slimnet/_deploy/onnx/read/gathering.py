"""Translations of the ops that pick elements by index."""

from __future__ import annotations

import numpy as np

from slimnet._base import shapes
from slimnet._deploy.onnx.read.picking import from_the_front, rows_of_each_example
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import NO_AXIS, Constant, MixesExamplesError, Operand, Value
from slimnet._deploy.open_sizes import OpenSize
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, slicing


def _gathered(x: Value, indices: Value, axis: int, name: str | None = None) -> Value:
    """Gather where at most one of the two differs from one example to the next."""
    ids = from_the_front(indices.arranged().tensor, x.shape[axis])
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


def _by_example(t: Translation, x: Value, indices: Value, axis: int) -> Value:
    """Gather with each example's own indices, as a detector picks its best boxes."""
    if t.n_examples != 1:
        raise MixesExamplesError
    ids = from_the_front(_alone(indices), x.shape[axis])
    y = slicing.gather(_alone(x), ids, axis=axis + 1, batch_dims=1)
    sizes = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    y.set_shape([None, *(None if isinstance(size, OpenSize) else size for size in sizes)])
    return t.value(y, 0).reshaped(sizes, 1)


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
    is_by_example = len(indices.shape) > 1 and indices.shape[0] == t.n_examples != size
    if is_by_example and (axis, x.batch, x.outer) == (0, 0, 1):
        return rows_of_each_example(t, x, indices)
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
    ids = from_the_front(t.constant(chosen), size) if is_open else (chosen % size).astype(np.int32)
    return x.holding(slicing.gather(x.tensor, ids, axis=place))
