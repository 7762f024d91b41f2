"""Translations of the ops that move elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.limits import MAX_RANK
from slimnet._deploy.onnx.read import constants as folding
from slimnet._deploy.onnx.read.constants import either
from slimnet._deploy.onnx.read.elementwise import aligned
from slimnet._deploy.onnx.read.translation import (
    Translation,
    amounts,
    computed,
    integers,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import (
    OPEN_BATCH,
    Constant,
    MixesExamplesError,
    Operand,
    Value,
    check_sizes,
)
from slimnet._deploy.onnx.read.windows import channels_last
from slimnet._graph.operation import Tensor
from slimnet._ops import blocks, joining, logic, slicing


@translates("Shape")
def _shape(t: Translation, x: Operand, *, start: int = 0, end: int | None = None) -> Constant:
    sizes = np.array(x.shape, np.int64)
    if isinstance(x, Value):
        counted = (np.arange(x.rank) == x.batch) & (t.n_examples == OPEN_BATCH)
    else:
        counted = x.repeats & ((sizes % OPEN_BATCH == 0) | x.counts_examples)
    return Constant(sizes[start:end], counted=counted[start:end])


@translates("Size")
def _size(t: Translation, x: Operand) -> Constant:
    sizes = _shape(t, x)
    return Constant(np.array(sizes.array.prod()), counted=sizes.counts_examples)


@translates("Reshape")
def _reshape(t: Translation, x: Operand, shape: Operand, *, allowzero: int = 0) -> Value:
    return computed(x).reshaped(
        folding.new_shape(x.shape, integers(shape), allowzero), t.n_examples
    )


@translates("Flatten")
def _flatten(t: Translation, x: Operand, *, axis: int = 1) -> Value:
    if abs(axis) > len(x.shape):
        raise ValueError(f"there is no axis {axis} among {len(x.shape)}")
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return computed(x).reshaped(shape, t.n_examples)


@translates("Transpose")
def _transpose(t: Translation, x: Operand, *, perm: Any = None) -> Value:
    return computed(x).transposed(range(len(x.shape))[::-1] if perm is None else integers(perm))


@translates("Squeeze")
def _squeeze(t: Translation, x: Operand, given: Any = None, *, axes: Any = None) -> Value:
    value, axes = computed(x), either(given, axes)
    axes = [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes
    return value.squeezed(integers(axes), t.n_examples)


@translates("Unsqueeze")
def _unsqueeze(t: Translation, x: Operand, given: Any = None, *, axes: Any = None) -> Value:
    value, axes = computed(x), integers(either(given, axes))
    if value.rank + len(axes) > MAX_RANK:
        raise ValueError(f"the result has more than {MAX_RANK} axes")
    for axis in sorted(shapes.positive_axis(axis, len(x.shape) + len(axes)) for axis in axes):
        value = value.unsqueezed(axis)
    return value


@translates("Concat")
def concatenated(t: Translation, *parts: Operand, axis: int) -> Value:
    """Join values, and constants that are the same for each example."""
    if len({len(part.shape) for part in parts}) > 1:
        raise ValueError("its inputs differ in rank")
    lead, operands = aligned(parts)
    place, tensors = lead.place(axis), []
    for x in operands:
        if isinstance(x, Value):
            tensors.append(x.tensor)
        else:
            array = x.for_one_example(lead.batch, lead.n_rows).transpose(lead.axes)
            tensors.append(
                t.for_each_example(x.holding(array), lead.axes.index(lead.batch), lead.rows)
            )
    return lead.holding(joining.concat(tensors, place))


@translates("Split")
def _split(
    t: Translation,
    x: Operand,
    sizes: Any = None,
    *,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> list[Operand]:
    value = computed(x)
    lengths = folding.part_sizes(x.shape[axis], either(sizes, split), len(t.node.outputs))
    parts = iter(joining.split(value.tensor, list(filter(None, lengths)), value.place(axis)))
    # Keras 2 splits an empty part off in its GRU, and never reads it.
    sizes = [0 if at == axis % value.rank else size for at, size in enumerate(x.shape)]
    empty = Constant(np.empty(sizes, value.tensor.dtype.numpy))
    return [value.holding(next(parts)) if length else empty for length in lengths]


@translates("Slice")
def _slice(
    t: Translation, x: Operand, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    value, index = computed(x), [slice(None)] * len(x.shape)
    counted = np.broadcast_to(starts.counted | ends.counted, starts.shape).ravel()
    for at, (axis, part) in enumerate(
        folding.slices(value.rank, starts, ends, axes, steps).items()
    ):
        size = x.shape[axis]
        if axis != value.batch and counted[at]:
            raise ValueError("it uses the batch size as a number")
        taken = range(size)[folding.clamped(part, size)]
        # With an open batch size, a bound that merely exceeds the stand-in is a real limit.
        is_open = axis == value.batch and t.n_examples == OPEN_BATCH
        if taken != range(size) or (is_open and size < part.stop < 2**31 - 1):
            stop = None if taken.stop < 0 else taken.stop
            index[value.place(axis)] = slice(taken.start, stop, taken.step)
    return value.holding(value.tensor[tuple(index)])


@translates("ReverseSequence")
def _reverse_sequence(
    t: Translation, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    value = computed(x)
    if np.any(stored(lengths).data != x.shape[time_axis]):
        raise ValueError("only whole sequences can be reversed")
    index = (*[slice(None)] * value.place(time_axis), slice(None, None, -1))
    return value.holding(value.tensor[index])


def _unstacked(t: Translation, value: Value, place: int) -> list[Tensor]:
    # Each part becomes an object, which costs as much as many numbers.
    t.reserve(1000 * value.shape[value.axes[place]])
    return joining.unstack(value.tensor, axis=place)


def _looked_up(t: Translation, table: Constant, indices: Value, axis: int) -> Value:
    """Return the entries of an embedding, or of another table."""
    scope, axis = t.scope(table, shares=False), shapes.positive_axis(axis, len(table.shape))
    ids, size = indices.arranged().tensor, table.shape[axis]
    is_weights = table.source and np.isfinite(table.data).all()
    rows = (
        t.weights(f"{scope}/weights", table.data, table) if is_weights else t.constant(table.data)
    )
    y = slicing.gather(
        rows, logic.where_v2(ids < 0, ids + size, ids), axis=axis, name=f"{scope}/Gather"
    )
    axes = tuple(range(len(table.shape) - 1 + indices.rank))
    return indices.holding(y, axes=axes, batch=axis + indices.batch, layer=scope)


@translates("Gather")
def _gather(t: Translation, x: Operand, indices: Operand, *, axis: int = 0) -> Value:
    if isinstance(x, Constant):
        return _looked_up(t, x, computed(indices), axis)
    value, size = computed(x), x.shape[axis]
    every = stored(indices).array.ravel()
    if value.rank == 1 and len(every) == size and np.array_equal(every, np.arange(size)):
        # PyTorch writes a change of strides as a gather of all the elements, in their order.
        return value.reshaped(indices.shape, t.n_examples)
    place, chosen = value.place(axis), stored(indices).data
    if chosen.dtype.kind != "i" or np.any((chosen < -size) | (chosen >= size)):
        raise ValueError(f"its indices must be integers within a size of {size}")
    if chosen.ndim > 1:
        axis %= value.rank
        listed = _gather(t, x, Constant(chosen.ravel()), axis=axis)
        return listed.reshaped([*x.shape[:axis], *chosen.shape, *x.shape[axis + 1 :]], t.n_examples)
    if chosen.ndim == 0 and t.is_in_block:
        # The gradient of one slice is as large as the whole, and a loop takes them all.
        steps = t.once((value, place), lambda: _unstacked(t, value, place))
        return value.without(steps[int(chosen)], [place])
    if chosen.ndim == 0:
        return value.without(value.tensor[(slice(None),) * place + (int(chosen),)], [place])
    return value.holding(slicing.gather(value.tensor, (chosen % size).astype(np.int32), axis=place))


def _tiled(value: Value, repeats: list[int]) -> Value:
    if len(repeats) != value.rank or repeats[value.batch] != 1:
        raise MixesExamplesError
    check_sizes(repeats)
    if max(repeats) == 1:
        return value
    return value.holding(joining.tile(value.tensor, [repeats[axis] for axis in value.axes]))


@translates("Tile")
def _tile(t: Translation, x: Operand, repeats: Operand) -> Value:
    return _tiled(computed(x), amounts(repeats))


@translates("Expand")
def _expand(t: Translation, x: Operand, shape: Operand) -> Value:
    value, sizes = computed(x), np.broadcast_shapes(x.shape, tuple(integers(shape)))
    while value.rank < len(sizes):
        value = value.unsqueezed(0)
    return _tiled(value, [new // old for new, old in zip(sizes, value.shape, strict=True)])


@translates("Pad")
def _pad(
    t: Translation,
    x: Operand,
    pads: Operand,
    filler: Any = None,
    axes: Any = None,
    *,
    mode: Any = "constant",
) -> Value:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"there is no mode {mode!r}")
    value, widths = t.as_value(x), amounts(pads)
    axes = range(value.rank) if axes is None else integers(axes)
    y, paddings = value.tensor, [[0, 0]] * value.rank
    number = 0 if filler is None else stored(filler).data.item()
    for axis, before, after in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        if not before and not after:
            continue
        place, size = value.place(axis), x.shape[axis]
        check_sizes([size + before + after])
        if min(before, after) <= -size:
            # All of the input is cropped away, and some of the padding with it.
            if mode != "constant":
                raise ValueError(f"it leaves nothing of a size of {size} to pad with")
            y = slicing.gather(y, [0], axis=place)
            y = logic.where_v2(False, y, t.constant(number, y.dtype))
            paddings[place] = [0, size + before + after - 1]
            continue
        if min(before, after) < 0:
            kept = slice(max(-before, 0), size + min(after, 0))
            y, size = y[(slice(None),) * place + (kept,)], len(range(size)[kept])
        paddings[place] = [max(before, 0), max(after, 0)]
        if mode != "constant":
            indices = np.pad(np.arange(size, dtype=np.int32), paddings[place], mode)
            y = slicing.gather(y, indices, axis=place)
    if mode == "constant" and np.any(paddings):
        y = joining.pad(y, paddings, constant_values=number)
    return value.holding(y)


@translates("DepthToSpace")
def _depth_to_space(t: Translation, x: Operand, *, blocksize: int, mode: str = "DCR") -> Value:
    n, depth, height, width = x.shape
    n_channels, is_blocked = depth // blocksize**2, {"DCR": False, "CRD": True}[mode]
    split = [n_channels, blocksize, blocksize] if is_blocked else [blocksize, blocksize, n_channels]
    pixels = computed(x).transposed([0, 2, 3, 1])
    sizes = folding.new_shape(pixels.shape, [n, height, width, *split], 1)
    squares = pixels.reshaped(sizes, t.n_examples)
    squares = squares.transposed([0, 1, 4, 2, 5, 3] if is_blocked else [0, 1, 3, 2, 4, 5])
    image = squares.reshaped([n, height * blocksize, width * blocksize, n_channels], t.n_examples)
    return image.transposed([0, 3, 1, 2])


@translates("SpaceToDepth")
def _space_to_depth(t: Translation, x: Operand, *, blocksize: int) -> Value:
    image = channels_last(x)
    return image.holding(blocks.space_to_depth(image.tensor, blocksize))
