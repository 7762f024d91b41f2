"""Follows the channels of the last op that mixes numbers to where an output has them."""

from __future__ import annotations

import math

from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import ancestors, descendants
from slimnet._network.layers import is_view
from slimnet._ops.fake_quant import FakeQuant
from slimnet._ops.families import Elementwise

_KEEPING_AXES = "ConcatV2", FakeQuant.type, "Pad", "Slice", "Split", "SplitV", "StridedSlice"


def _after_view(y: Tensor, axis: int) -> int | None:
    def place(shape: tuple[int | None, ...], at: int) -> tuple[int | None, int]:
        return shape[at], math.prod(size or 0 for size in shape[len(shape) + at + 1 :])

    sizes, before = y.sizes or (), y.op.inputs[0].sizes
    axes = range(-1, -len(sizes), -1) if before else ()
    return next((at for at in axes if before and place(sizes, at) == place(before, axis)), None)


def channel_axis(y: Tensor) -> int | None:
    """Return that axis, counted from the end, or None if a reshape has divided or merged them."""
    operations = ancestors([y.op], control=False)
    # What only moves or scales an input has no channels of its own, and so no entry.
    axes: dict[Tensor, int | None] = {}
    for op in descendants((x for x in operations if x.type == "Placeholder"), operations):
        known = [x for x in op.inputs if x in axes and x.dtype.is_floating]
        order = constant_value(op.inputs[1]) if op.type == "Transpose" else None
        keeps_axes = isinstance(op.definition, Elementwise) or op.type in _KEEPING_AXES
        for result in op.outputs if op.inputs else ():
            if order is None and not is_view(op) and not keeps_axes:
                axes[result] = -1
            elif keeps_axes and known:
                alike = [axes[x] for x in known if x.shape.rank == result.shape.rank] or [-1]
                axes[result] = next(filter(None, alike), None)
            elif known and (axis := axes[known[0]]) and order is not None:
                axes[result] = int(order.tolist().index(axis % len(order)) - len(order))
            elif known:
                axes[result] = axis and _after_view(result, axis)
    return axes.get(y, -1)
