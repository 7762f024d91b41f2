"""Finds the logits behind an output that is a probability, and the axis that holds its classes."""

from __future__ import annotations

import math

from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.layers import is_move, is_view
from slimnet._ops.fake_quant import FakeQuant


def _moved(op: Operation) -> list[Tensor]:
    """Return the floats that an op only rearranges or rounds; none if it computes."""
    if op.type == FakeQuant.type:
        return op.inputs[:1]
    return [x for x in op.inputs if x.dtype.is_floating] if is_move(op) else []


def squashing_of(y: Tensor) -> Operation | None:
    """Return the softmax or the sigmoid that `y` comes from, but for a change of layout.

    Where several are joined, they are all of one type, and one of them is returned.
    """
    if y.op.type in ("Softmax", "Sigmoid"):
        return y.op
    found = [squashing_of(x) for x in _moved(y.op)]
    return found[0] if len({op and op.type for op in found}) == 1 else None


def before_squashing(y: Tensor) -> Tensor:
    """Build what `y` would be without the ops that `squashing_of` finds."""
    op = y.op
    if op.type in ("Softmax", "Sigmoid"):
        return op.inputs[0]
    if op.type == FakeQuant.type:
        return before_squashing(op.inputs[0])
    inputs = [before_squashing(x) if x.dtype.is_floating else x for x in op.inputs]
    logits = op.definition.create(*inputs, name="logits", **op.attrs).outputs[y.value_index]
    logits.set_shape(y.sizes)
    return logits


def channel_axis(y: Tensor) -> int | None:
    """Return the axis of `y` that runs over the channels of the last op that computes.

    It counts from the end. None means that a reshape has divided or merged them.
    """
    op, sizes = y.op, y.sizes or ()
    order = constant_value(op.inputs[1]) if op.type == "Transpose" else None
    if order is None and not is_view(op) and op.type != FakeQuant.type:
        return -1
    axis, before = channel_axis(op.inputs[0]), op.inputs[0].sizes
    if axis is None or not before:
        return None
    if order is not None:
        return int(order.tolist().index(axis % len(order)) - len(order))

    def place(shape: tuple[int | None, ...], at: int) -> tuple[int | None, int]:
        return shape[at], math.prod(size or 0 for size in shape[len(shape) + at + 1 :])

    return next(
        (at for at in range(-1, -len(sizes), -1) if place(sizes, at) == place(before, axis)), None
    )
