"""Finds the layers that a format could only spell in other ops, at a higher cost."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import constant_value, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping
from slimnet._ops.families import Unary, known_sizes, layout_is_known

_ONES = 1, 1, 1, 1
_CONVOLUTIONS = "Conv2D", "DepthwiseConv2dNative", "GroupedConv2D"


def _is_plain(conv: Operation) -> bool:
    is_convolution = conv.type in _CONVOLUTIONS and conv.attrs["padding"] != "SAME"
    return is_convolution and conv.attrs["strides"] == _ONES


def _dilated(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make one op of a convolution between moves to the batch and back, as TensorFlow dilates."""
    y, after = inputs[0], []
    while y.op.type in ("Reshape", "BiasAdd") or isinstance(y.op.definition, Unary):
        after += [y.op] * (y.op.type != "Reshape")
        y = y.op.inputs[0]
    conv = y.op
    if not _is_plain(conv) or (conv.attrs["padding"], conv.attrs["dilations"]) != ("VALID", _ONES):
        return None
    image = conv.inputs[0]
    moved = image.op.inputs[0] if image.op.type == "Reshape" else image
    if moved.op.type != "SpaceToBatchND" or not all(map(layout_is_known, (op, moved.op))):
        return None
    x, rates = moved.op.inputs[0], static(inputs[1])
    if rates != static(moved.op.inputs[1]) or len(rates) != len(known_sizes(x)) - 2:
        return None
    paddings = np.subtract(static(moved.op.inputs[2]), static(inputs[2])).tolist()
    sizes, before, behind = (list(known_sizes(t)[1:]) for t in (x, moved, inputs[0]))
    if len(rates) == 1:
        # A sequence is convolved as an image of one row, or of one column.
        axis = int(image.shape[1] != 1 or (image.shape[2] == 1 and y.shape[1] != 1))
        paddings.insert(axis, [0, 0])
        for items in (rates, sizes, before, behind):
            items.insert(axis, 1)
    if [before, behind] != [image.shape[1:], y.shape[1:]] or np.min(paddings) < 0 or None in sizes:
        return None
    attrs = conv.attrs | {"dilations": (1, *rates, 1)}
    if np.any(paddings):
        attrs |= {
            "padding": "EXPLICIT",
            "explicit_paddings": (0, 0, *paddings[0], *paddings[1], 0, 0),
        }
    x = shaping.reshape(x, [-1, *sizes])
    y = conv.definition.apply(x, conv.inputs[1], name=conv.name, **attrs)
    for step in reversed(after):
        y = step.definition.apply(y, *step.inputs[1:], name=step.name, **step.attrs)
    return [shaping.reshape(y, [-1, *known_sizes(op.outputs[0])[1:]], op.name)]


def _without_gaps(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make a dilation of the zeros between a filter's taps."""
    taps = constant_value(inputs[1])
    if taps is None or op.attrs["dilations"] != _ONES or not taps.any():
        return None
    rows, columns = (
        int(np.gcd.reduce([*np.flatnonzero(taps.any((1 - axis, 2, 3))), taps.shape[axis] - 1])) or 1
        for axis in (0, 1)
    )
    if rows == columns == 1:
        return None
    old = inputs[1]
    inputs[1] = constant(
        taps[::rows, ::columns], old.dtype, old.op.name + "/scaled", variable_of(old)
    )
    attrs = op.attrs | {"dilations": (1, rows, columns, 1)}
    return [op.definition.apply(*inputs, name=op.name, **attrs)]


def _strided(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make the two strides of a depthwise convolution of the slice that follows it."""
    conv, definition = inputs[0].op, op.definition
    is_alone = frozen.only_reader(op.inputs[0]) and layout_is_known(op)
    if conv.type != "DepthwiseConv2dNative" or not _is_plain(conv) or not is_alone:
        return None
    index: list[Any] = definition.index(op)  # type: ignore[attr-defined]
    if not all(isinstance(item, slice) and item.start is item.stop is None for item in index):
        return None
    steps = tuple(item.step or 1 for item in index)
    if steps[0] != 1 or steps[3] != 1 or steps[1] == steps[2] or min(steps) < 1:
        return None
    return [conv.definition.apply(*conv.inputs, name=conv.name, **conv.attrs | {"strides": steps})]


_RULES: dict[str, lowering.Rule] = {
    "BatchToSpaceND": _dilated,
    "Conv2DBackpropInput": _without_gaps,
    "DepthwiseConv2dNative": _without_gaps,
    "StridedSlice": _strided,
}


def raised(frozen: Frozen) -> Frozen:
    """Return the graph with one op for each convolution, at the cost that it was made with."""
    frozen = lowering.lowered(frozen, _RULES)
    if not any(op.type in lowering.BLOCK_MOVES for op in frozen.operations):
        return frozen
    return lowering.lowered(frozen, lowering.BLOCK_MOVES)
