"""How channels pass through an op that keeps the elements in their order."""

from __future__ import annotations

import math

import numpy as np

from slimnet._graph.channel_flow import Flow, Part
from slimnet._graph.op_def import static_vector
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import Elementwise


def _spans(flow: Flow, tensor: Tensor) -> dict[int, tuple[int, int]]:
    """Return (stride, size) for each axis longer than 1 that has only known sizes after it."""
    spans, stride = {}, 1
    for axis, size in reversed(list(enumerate(tensor.sizes or ()))):
        if (length := len(flow.elements(tensor, axis))) > 1:
            spans[axis] = (stride, length)
        if not size:
            break
        stride *= size
    return spans


def _is_rows(x: Tensor) -> bool:
    return x.shape.rank == 2 and x.shape[0] is None and bool(x.shape[1])


def _keeps_rows(op: Operation) -> bool:
    if op.type == "MatMul":
        return not op.attrs["transpose_a"] and op.inputs[1].shape.is_fully_defined()
    return op.type == "BiasAdd" or isinstance(op.definition, Elementwise)


def _made_of_rows(rows: Tensor) -> list[Tensor]:
    """Return what is computed from rows until they are reshaped, if it treats them all alike."""
    found = [rows]
    for x in found:
        for op in (each for each in x.consumers() if each.type != "Reshape"):
            if not _keeps_rows(op) or not _is_rows(op.outputs[0]):
                return []
            found += [y for y in op.outputs if y not in found]
    others = {x for y in found[1:] for x in y.op.inputs}.difference(found)
    return found if all(x.shape.is_fully_defined() for x in others) else []


def _fold(op: Operation, flow: Flow) -> None:
    """Follow the axes that a dense layer takes as rows. In an MLP-Mixer, they hold the channels."""
    x, y = op.inputs[0], op.outputs[0]
    if op.type != "Reshape" or not _is_rows(y) or static_vector(op.inputs[1])[0] != -1:
        return
    period, rest = divmod(math.prod(n for _, n in _spans(flow, x).values()), y.shape[1] or 1)
    for rows in _made_of_rows(y) if period > 1 and not rest else ():
        flow.repeat(rows, 0, period)


def tie_reshaped(op: Operation, flow: Flow) -> None:
    """Tie each axis that lies within one on the other side, along which it repeats in a pattern."""
    _fold(op, flow)
    x, y = op.inputs[0], op.outputs[0]
    spans = {x: _spans(flow, x), y: _spans(flow, y)}
    tied: set[tuple[Tensor, int]] = set()
    for inner, outer in ((y, x), (x, y)):
        for outer_axis, (outer_stride, outer_size) in spans[outer].items():
            parts = [
                Part(inner, axis, np.arange(outer_size) * outer_stride // stride % length)
                for axis, (stride, length) in spans[inner].items()
                if (inner, axis) not in tied
                and stride % outer_stride == 0
                and (outer_stride * outer_size) % (stride * length) == 0
            ]
            if parts:
                flow.tie_one(outer, outer_axis, parts, is_split=outer is x)
                tied |= {(outer, outer_axis), *(part[:2] for part in parts)}
    for tensor in (x, y):
        for axis in range(len(tensor.sizes or ())):
            if (tensor, axis) not in tied:
                flow.pin(tensor, axis)
