"""Writes the ops that move elements, or work along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._deploy.onnx.write.writer import FileTensor, Writer, fixed, writes
from slimnet._graph.op_def import constant_value, ranked
from slimnet._graph.operation import Operation
from slimnet._ops import reductions, slicing
from slimnet._ops.families import known_sizes

_END = 2**63 - 1
_REDUCTIONS = {name: f"Reduce{name}" for name in ("Sum", "Mean", "Prod", "Max", "Min")}


def _without(order: Sequence[int], dropped: Sequence[int]) -> list[int]:
    left = [axis for axis in order if axis not in dropped]
    return [sorted(left).index(axis) for axis in left]


@writes("Transpose")
def _transpose(w: Writer, op: Operation) -> None:
    x, order = op.inputs[0], w.order(op.inputs[0])
    permutation = (fixed(op.inputs[1]) % max(len(order), 1)).tolist()
    name, layout = w.held.get(x) or (w.get(x), order)
    w.put(op.outputs[0], name, [None if a is None else permutation.index(a) for a in layout])


@writes("Reshape", "ExpandDims", "Squeeze")
def _reshape(w: Writer, op: Operation) -> None:
    x, y = op.inputs[0], op.outputs[0]
    old, new = ({axis: n for axis, n in enumerate(ranked(t)) if n != 1} for t in (x, y))
    is_wide_open = ranked(y).count(None) > 1
    is_alike = list(old.values()) == list(new.values())
    if is_wide_open and op.type == "Reshape":
        w.put(y, w.node("Reshape", w.get(x), w.sizes(op.inputs[1])))
    elif is_wide_open and not is_alike:
        w.put(y, w.node("Squeeze", w.get(x), list(op.attrs["squeeze_dims"])))
    elif x in w.held and is_alike:
        # Only axes of size 1 come or go.
        (name, layout), moved = w.held[x], dict(zip(old, new, strict=True))
        w.held[y] = FileTensor(
            name, tuple(None if axis is None else moved[axis] for axis in layout)
        )
    elif 0 in ranked(y) and None in ranked(y):
        raise ValueError("with no elements, its sizes must be known")
    else:
        sizes = [-1 if size is None else size for size in ranked(y)]
        w.put(y, w.node("Reshape", w.get(x), sizes, **{"allowzero": 1} if 0 in sizes else {}))


@writes("Shape")
def _shape(w: Writer, op: Operation) -> None:
    x, y = op.inputs[0], op.outputs[0]
    order = w.order(x)
    sizes = w.node("Shape", w.get(x, order))
    if order != sorted(order):
        sizes = w.node("Gather", sizes, np.argsort(order).tolist())
    w.put(y, w.cast(sizes, y.dtype.numpy))


@writes("Fill", "BroadcastTo")
def _broadcast(w: Writer, op: Operation) -> None:
    x, sizes = op.inputs[:: -1 if op.type == "Fill" else 1]
    w.put(op.outputs[0], w.node("Expand", w.get(x), w.sizes(sizes)))


@writes("Range")
def _range(w: Writer, op: Operation) -> None:
    w.put(op.outputs[0], w.node("Range", *map(w.get, op.inputs)))


@writes("Tile")
def _tile(w: Writer, op: Operation) -> None:
    w.put(op.outputs[0], w.node("Tile", w.get(op.inputs[0]), w.sizes(op.inputs[1])))


@writes("ConcatV2")
def _concat(w: Writer, op: Operation) -> None:
    *parts, axis = op.inputs
    order = w.order(next((x for x in parts if x in w.held), parts[0]))
    place = order.index(int(fixed(axis)) % len(order))
    w.put(op.outputs[0], w.node("Concat", *(w.get(x, order) for x in parts), axis=place), order)


@writes("Pack")
def _stack(w: Writer, op: Operation) -> None:
    axis = op.attrs["axis"] % len(ranked(op.outputs[0]))
    layout: list[int | None] = list(range(len(ranked(op.inputs[0]))))
    layout.insert(axis, None)
    w.put(op.outputs[0], w.node("Concat", *(w.get(x, layout) for x in op.inputs), axis=axis))


@writes("Split", "SplitV", "Unpack")
def _split(w: Writer, op: Operation) -> None:
    x = op.inputs[op.type == "Split"]
    order, is_unpack = w.order(x), op.type == "Unpack"
    axis = op.attrs["axis"] if is_unpack else int(fixed(op.inputs[0 if op.type == "Split" else 2]))
    axis %= len(order)
    lengths = [1 if is_unpack else ranked(y)[axis] for y in op.outputs]
    if None in lengths:
        raise ValueError("the sizes of its parts must be known")
    names = w.several("Split", [w.get(x, order), lengths], len(lengths), axis=order.index(axis))
    layout = [None if a == axis else a - (a > axis) for a in order] if is_unpack else order
    for y, name in zip(op.outputs, names, strict=True):
        w.put(y, name, layout)


def _bound(w: Writer, op: Operation, slot: int, place: int, value: Any) -> Any:
    """Return an entry of a slice's bounds: a number, or the name of one that a run decides."""
    if value is not slicing.OPEN_BOUND:
        return value
    (length,), mask = known_sizes(op.inputs[slot]), op.attrs["ellipsis_mask"]
    if mask and place >= mask.bit_length() - 1:
        place -= len(op.definition.index(op)) - length  # type: ignore[attr-defined]
    return w.node("Gather", w.sizes(op.inputs[slot]), [place])


def _listed(w: Writer, entries: Sequence[Any]) -> Any:
    if all(isinstance(entry, int) for entry in entries):
        return list(entries)
    return w.node("Concat", *(x if isinstance(x, str) else [x] for x in entries), axis=0)


@writes("StridedSlice", "Slice")
def _slice(w: Writer, op: Operation) -> None:
    assert isinstance(op.definition, slicing.Slicing)
    x, order = op.inputs[0], w.order(op.inputs[0])
    bounds: list[tuple[Any, Any, int, int]] = []
    new_axes: list[int | None] = []
    name, n_new = w.get(x, order), 0
    for place, item in enumerate(op.definition.index(op)):
        if item is slicing.OPEN_BOUND or (type(item) is int and ranked(x)[len(new_axes)] is None):
            # A slice of an open size would not be known to have one entry.
            index = _listed(w, [_bound(w, op, 1, place, item)])
            name = w.node("Gather", name, index, axis=order.index(len(new_axes)))
        elif item is not None:
            part = item if isinstance(item, slice) else slice(item, item + 1 or None)
            step = part.step or 1
            if step is slicing.OPEN_BOUND:
                raise ValueError("its steps must be constant")
            if (part.start or 0, part.stop, step) != (0, None, 1):
                start = part.start if part.start is not None else 0 if step > 0 else -1
                stop = part.stop if part.stop is not None else _END if step > 0 else -_END - 1
                start, stop = _bound(w, op, 1, place, start), _bound(w, op, 2, place, stop)
                bounds.append((start, stop, order.index(len(new_axes)), step))
        if item is not None:
            new_axes.append(n_new if isinstance(item, slice) else None)
        n_new += item is None or isinstance(item, slice)
    if bounds:
        name = w.node("Slice", name, *(_listed(w, each) for each in zip(*bounds, strict=True)))
    w.put(op.outputs[0], name, [new_axes[axis] for axis in order])


@writes("GatherV2")
def _gather(w: Writer, op: Operation) -> None:
    x, indices, given = op.inputs
    axis, is_list = int(fixed(given)) % len(ranked(x)), len(ranked(indices)) == 1
    order = w.order(x) if is_list else list(range(len(ranked(x))))
    name = w.node("Gather", w.get(x, order), w.get(indices), axis=order.index(axis))
    w.put(op.outputs[0], name, order if is_list else None)


@writes("Pad", "PadV2")
def _pad(w: Writer, op: Operation) -> None:
    order = w.order(op.inputs[0])
    if constant_value(op.inputs[1]) is None:
        places = [2 * axis + side for side in (0, 1) for axis in order]
        amounts: Any = w.node("Gather", w.node("Reshape", w.sizes(op.inputs[1]), [-1]), places)
    else:
        amounts = fixed(op.inputs[1])[order].T.ravel().tolist()
    name = w.node("Pad", w.get(op.inputs[0], order), amounts, *map(w.get, op.inputs[2:]))
    w.put(op.outputs[0], name, order)


@writes(*_REDUCTIONS, "ArgMax", "ArgMin")
def _reduce(w: Writer, op: Operation) -> None:
    x, y, keeps = op.inputs[0], op.outputs[0], bool(op.attrs.get("keep_dims"))
    if constant_value(op.inputs[1]) is None:
        raise ValueError("its axes must be constant")
    axes, order = reductions.reduced_axes(op), w.order(x)
    if not axes:
        w.put(y, w.get(x, order), order)
        return
    name, places = w.get(x, order), sorted(map(order.index, axes))
    layout: Any = order if keeps else _without(order, axes)
    if op.type in ("ArgMax", "ArgMin"):
        name = w.cast(w.node(op.type, name, axis=places[0], keepdims=0), y.dtype.numpy)
    elif op.type == "Mean" and len(order) == 4 and places == [2, 3] and x.dtype.name == "float32":
        name = w.node("GlobalAveragePool", name)
        layout = [*layout[:2], None, None]
    elif op.type == "Sum":
        name = w.node("ReduceSum", name, places, keepdims=keeps)
    else:
        name = w.node(_REDUCTIONS[op.type], name, axes=places, keepdims=keeps)
    w.put(y, name, layout)


@writes("TopKV2")
def _top_k(w: Writer, op: Operation) -> None:
    inputs = w.get(op.inputs[0]), [int(fixed(op.inputs[1]))]
    for y, name in zip(op.outputs, w.several("TopK", inputs, 2), strict=True):
        w.put(y, name)


@writes("Cumsum")
def _cumsum(w: Writer, op: Operation) -> None:
    w.put(op.outputs[0], w.node("CumSum", *map(w.get, op.inputs), **op.attrs))


@writes("Softmax", "LogSoftmax")
def _softmax(w: Writer, op: Operation) -> None:
    order = w.order(op.inputs[0])
    name = w.node(op.type, w.get(op.inputs[0], order), axis=order.index(len(order) - 1))
    w.put(op.outputs[0], name, order)
