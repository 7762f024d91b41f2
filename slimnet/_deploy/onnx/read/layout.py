"""Translations of the ops that move elements, or pad or mask them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.limits import MAX_RANK
from slimnet._deploy.onnx.read import constants as folding
from slimnet._deploy.onnx.read.constants import either
from slimnet._deploy.onnx.read.elementwise import aligned, combined
from slimnet._deploy.onnx.read.gathering import looked_up
from slimnet._deploy.onnx.read.size_arithmetic import from_sizes
from slimnet._deploy.onnx.read.translation import (
    Translation,
    computed,
    integers,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import (
    OPEN_BATCH,
    BatchSizeError,
    Constant,
    MixesExamplesError,
    Operand,
    Value,
    check_sizes,
)
from slimnet._deploy.onnx.read.windows import channels_last
from slimnet._deploy.open_sizes import Size, as_operand, factor_of, is_open
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, blocks, joining, logic, shaping, slicing, sources
from slimnet._ops.shaping import sizes_of

# What tf2onnx writes for the end of an axis. Other exporters write more.
_ENDLESS = 10**9


@translates("Shape")
def _shape(t: Translation, x: Operand, *, start: int = 0, end: int | None = None) -> Constant:
    if isinstance(x, Value):
        counted = (np.arange(x.rank) == x.batch) & (t.n_examples == OPEN_BATCH)
    else:
        counted = x.repeats & ((np.array(x.shape, np.int64) % OPEN_BATCH == 0) | x.counts_examples)
    return from_sizes(x.shape[start:end], counted=counted[start:end])


@translates("Size")
def _size(t: Translation, x: Operand) -> Constant:
    return from_sizes(math.prod(x.shape), counted=_shape(t, x).counts_examples)


@translates("Reshape")
def _reshape(t: Translation, x: Operand, shape: Operand, *, allowzero: int = 0) -> Value:
    sizes = folding.new_shape(x.shape, t.sizes(shape), allowzero)
    return t.in_graph(x).reshaped(sizes, t.n_examples)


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
    lead, operands = aligned(t, parts)
    place, tensors = lead.place(axis), []
    for x in operands:
        if isinstance(x, Value) and lead.has_examples and not x.has_examples:
            sizes = sizes_of(x.tensor)
            sizes[lead.axes.index(lead.batch)] = lead.rows
            tensors.append(shaping.broadcast_to(x.tensor, sizes))
        elif isinstance(x, Value):
            tensors.append(x.tensor)
        elif not lead.has_examples:
            tensors.append(t.in_graph(x).arranged(lead.axes).tensor)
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
    lengths = folding.part_sizes(
        operator.index(x.shape[axis]), either(sizes, split), len(t.node.outputs)
    )
    parts = iter(joining.split(value.tensor, list(filter(None, lengths)), value.place(axis)))
    # Keras 2 splits an empty part off in its GRU, and never reads it.
    sizes = [0 if at == axis % value.rank else factor_of(n) for at, n in enumerate(x.shape)]
    empty = Constant(np.empty(sizes, value.tensor.dtype.numpy))
    return [value.holding(next(parts)) if length else empty for length in lengths]


def _in_run(part: slice) -> slice:
    """Return a slice as the graph takes it, where the size or a bound is open."""
    is_forward = part.step > 0
    start = None if part.start == (0 if is_forward else -1) else part.start
    is_endless = isinstance(part.stop, int) and (1 if is_forward else -1) * part.stop >= _ENDLESS
    return slice(as_operand(start), None if is_endless else as_operand(part.stop), part.step)


@translates("Slice")
def _slice(
    t: Translation, x: Operand, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Value:
    parts = folding.slices(len(x.shape), starts, ends, axes, steps, t.sizes)
    counted = np.broadcast_to(starts.counted | ends.counted, starts.shape).ravel()
    if isinstance(x, Constant) and x.array.dtype.kind == "f" and counted.tolist() == [False]:
        # The first rows of a table of positions are weights, and its channels can be cut.
        ((axis, part),) = parts.items()
        rows = sources.arange(x.shape[axis])[_in_run(part)]
        return looked_up(t, x, t.for_all(rows), axis)
    value, index = t.in_graph(x), [slice(None)] * len(x.shape)
    for at, (axis, part) in enumerate(parts.items()):
        size = x.shape[axis]
        if axis != value.batch and counted[at]:
            raise BatchSizeError
        if is_open([size, part.start, part.stop]):
            if _in_run(part) != slice(None, None, 1) and part != slice(0, size, 1):
                index[value.place(axis)] = _in_run(part)
            continue
        taken = range(size)[folding.clamped(part, size)]
        # With an open batch size, a bound that merely exceeds the stand-in is a real limit.
        is_counted = axis == value.batch and t.n_examples == OPEN_BATCH
        if taken != range(size) or (is_counted and size < part.stop < _ENDLESS):
            stop = None if taken.stop < 0 else taken.stop
            index[value.place(axis)] = slice(taken.start, stop, taken.step)
    y = value.tensor[tuple(index)]
    # No size is 0, so there is a first entry and a last.
    y.set_shape([1 if part in (slice(None, 1, 1), slice(-1, None, 1)) else None for part in index])
    return value.holding(y)


@translates("ReverseSequence")
def _reverse_sequence(
    t: Translation, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    value = computed(x)
    if set(t.amounts(lengths)) != {x.shape[time_axis]}:
        raise ValueError("only whole sequences can be reversed")
    index = (*[slice(None)] * value.place(time_axis), slice(None, None, -1))
    return value.holding(value.tensor[index])


def _padded_while_open(
    x: Tensor, axis: int, before: Size, after: Size, mode: str
) -> tuple[Tensor, list[Any]]:
    """Crop along an axis, and pad unless it is with a constant; return the amounts for that."""
    check_sizes([1 + sum(abs(n) for n in (before, after) if isinstance(n, int))])
    crops = [max(-n, 0) if isinstance(n, int) else 0 for n in (before, after)]
    if any(crops):
        x = x[(*[slice(None)] * axis, slice(crops[0], -crops[1] or None))]
    amounts = [as_operand(before + crops[0]), as_operand(after + crops[1])]
    if mode == "constant":
        return x, amounts
    size = shaping.shape(x)[axis]
    places = sources.arange(-amounts[0], size + amounts[1])
    if mode == "reflect":
        places = size - 1 - abs(places % arithmetic.maximum(2 * size - 2, 1) - (size - 1))
    else:
        places = places % size if mode == "wrap" else arithmetic.clip_by_value(places, 0, size - 1)
    return slicing.take(x, places, axis), amounts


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
    value, widths = t.as_value(x), t.amounts(pads)
    axes = range(value.rank) if axes is None else integers(axes)
    y, paddings = value.tensor, [[0, 0]] * value.rank
    number = 0 if filler is None else stored(filler).data.item()
    for axis, before, after in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        if not before and not after:
            continue
        place, size = value.place(axis), x.shape[axis]
        if is_open([size, before, after]):
            y, paddings[place] = _padded_while_open(y, place, before, after, mode)
            continue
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
    if mode == "constant" and any(pair != [0, 0] for pair in paddings):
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
