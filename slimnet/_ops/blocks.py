"""Moves blocks of pixels into the batch or into the channels, and back.

TensorFlow spells a dilated convolution as a plain one between the first two of these moves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, OpDef, Shapes, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining, shaping, slicing
from slimnet._ops.families import known_sizes, layout_is_known


def _rearranged(x: Tensor, parts: Sequence[Any], order: Sequence[int], sizes: Any) -> Tensor:
    return shaping.reshape(shaping.transpose(shaping.reshape(x, list(parts)), list(order)), sizes)


def _interleaved(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


class SpaceToBatchND(OpDef):
    """Pads the axes after the first, and makes an example of each place within their blocks."""

    inputs = "input:T block_shape:Tblock_shape! paddings:Tpaddings!"
    accepts = dtypes.NUMBERS

    def settings(self, op: Operation) -> tuple[list[int], list[list[int]]]:
        """Return the size of a block along each axis, and the amounts before and after it."""
        blocks, amounts = static(op.inputs[1]), static(op.inputs[2])
        n_axes = len(ranked(op.inputs[0]))
        if op.inputs[2].sizes != (*ranked(op.inputs[1], 1), 2) or not 0 < len(blocks) < n_axes:
            raise ValueError("it needs a block size and two amounts for some axes after the first")
        if min(blocks) < 1 or min(map(min, amounts)) < 0:
            raise ValueError("the block sizes must be positive, and no amount negative")
        return blocks, amounts

    def infer(self, op: Operation) -> Shapes:
        (batch, *sizes), (blocks, paddings) = ranked(op.inputs[0]), self.settings(op)
        for axis, (block, padding) in enumerate(zip(blocks, paddings, strict=True)):
            if (size := sizes[axis]) is not None:
                sizes[axis], rest = divmod(size + sum(padding), block)
                if rest:
                    raise ValueError(f"blocks of {block} do not fill {size + sum(padding)}")
        return [(batch and batch * math.prod(blocks), *sizes)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [BatchToSpaceND.apply(grads[0], *op.inputs[1:])]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        x, y, n_moved = op.inputs[0], op.outputs[0], 1 + len(static(op.inputs[1]))
        for tensor in (x, y):
            flow.pin(tensor, *range(n_moved))
        for axis in range(n_moved, len(ranked(x))):
            flow.tie_axes(x, axis, y, axis)
        return None

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (blocks, paddings), (_, *sizes) = self.settings(op), known_sizes(op.outputs[0])
        n_axes, end = len(blocks), 2 * len(blocks) + 1
        x = joining.pad(op.inputs[0], [[0, 0], *paddings, *[[0, 0]] * (len(sizes) - n_axes)])
        parts = [-1, *_interleaved(sizes[:n_axes], blocks), *sizes[n_axes:]]
        order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(parts))]
        return [_rearranged(x, parts, order, [-1, *sizes])]


class BatchToSpaceND(SpaceToBatchND):
    """Undoes `SpaceToBatchND`."""

    inputs = "input:T block_shape:Tblock_shape! crops:Tcrops!"

    def infer(self, op: Operation) -> Shapes:
        (batch, *sizes), (blocks, crops) = ranked(op.inputs[0]), self.settings(op)
        if (batch or 0) % math.prod(blocks):
            raise ValueError(f"{batch} examples are no multiple of a block's {math.prod(blocks)}")
        for axis, (block, crop) in enumerate(zip(blocks, crops, strict=True)):
            if (size := sizes[axis]) is not None:
                if size * block < sum(crop):
                    raise ValueError(f"cannot crop {sum(crop)} from {size * block}")
                sizes[axis] = size * block - sum(crop)
        return [(batch and batch // math.prod(blocks), *sizes)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [SpaceToBatchND.apply(grads[0], *op.inputs[1:])]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (blocks, crops), (_, *sizes) = self.settings(op), known_sizes(op.inputs[0])
        n_axes, parts = len(blocks), [*blocks, -1, *sizes]
        order = [n_axes, *_interleaved(range(n_axes + 1, 2 * n_axes + 1), range(n_axes))]
        order += range(len(order), len(parts))
        whole = [size * block for size, block in zip(sizes, blocks, strict=False)]
        y = _rearranged(op.inputs[0], parts, order, [-1, *whole, *sizes[n_axes:]])
        kept = (slice(a, size - b) for (a, b), size in zip(crops, whole, strict=True))
        return [slicing.getitem(y, (slice(None), *kept), op.name)]


def depth_to_space(x: Tensor, block: int) -> Tensor:
    """Spread the channels of each pixel over a square. All sizes but the first must be known."""
    _, height, width, depth = known_sizes(x)
    if block < 1 or depth % block**2:
        raise ValueError(f"{depth} channels cannot be spread over blocks of {block}")
    parts = [-1, height, width, block, block, depth // block**2]
    return _rearranged(x, parts, [0, 1, 3, 2, 4, 5], [-1, height * block, width * block, parts[5]])


def space_to_depth(x: Tensor, block: int) -> Tensor:
    """Undo `depth_to_space`."""
    _, height, width, depth = known_sizes(x)
    if block < 1 or height % block or width % block:
        raise ValueError(f"blocks of {block} do not fill {height} by {width}")
    parts = [-1, height // block, block, width // block, block, depth]
    return _rearranged(x, parts, [0, 1, 3, 2, 4, 5], [-1, *parts[1:4:2], depth * block**2])
