"""The ops that autodiff adds, in ordinary ones, for networks that hold their own derivatives."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.lowering import Built, formula
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import REGISTRY
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import joining, logic, reductions, shaping, slicing, sliding
from slimnet._ops.composite import CompositeGrad
from slimnet._ops.logic import where_v2


def _summed(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    x, wanted = inputs[0], op.outputs[0].sizes
    if x.sizes is None or wanted is None:
        return None
    n_leading = len(x.sizes) - len(wanted)
    pairs = list(enumerate(zip(x.sizes[n_leading:], wanted, strict=True), n_leading))
    if any(theirs is None and ours not in (None, 1) for _, (ours, theirs) in pairs):
        return None
    if ones := [axis for axis, (ours, theirs) in pairs if theirs == 1 != ours]:
        x = reductions.reduce_sum(x, ones, True, op.name)
    return [reductions.reduce_sum(x, list(range(n_leading)), name=op.name) if n_leading else x]


def _placed(part: Tensor, index: Sequence[Any], sizes: Sequence[Any]) -> Tensor:
    """Build zeros of these sizes, with `part` at an index of slices."""
    for axis, (item, size) in enumerate(zip(index, sizes, strict=False)):
        if item == slice(None) or len(places := range(size)[item]) == size * places.step:
            continue
        paddings = np.zeros((len(sizes), 2), np.int32)
        if places.step == 1:
            paddings[axis] = places.start, size - places.start - len(places)
            part = joining.pad(part, paddings)
        else:
            paddings[axis, 1], sources = 1, np.full(size, len(places), np.int32)
            sources[places] = range(len(places))
            part = slicing.gather(joining.pad(part, paddings), sources, axis=axis)
    return part


def _unsliced(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    definition: Any = op.definition
    if (index := definition.static_index(op)) is None:
        return None
    sizes, part, slices = op.outputs[0].sizes or (), inputs[4], list[slice]()
    with name_scope(op.name + "/"):
        for item in index:
            if item is None:
                part = shaping.squeeze(part, [len(slices)])
            elif isinstance(item, slice):
                slices.append(item)
            else:
                part = shaping.expand_dims(part, len(slices))
                slices.append(slice(item, item + 1 or None))
        return [_placed(part, slices, sizes)]


def _unpooled(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    sizes, left = op.outputs[0].sizes or (None,) * 4, inputs[-1]
    if None in sizes[1:3]:
        return None
    window = sliding.window(op.attrs, sizes, sliding.spatial(op.attrs, "ksize"))
    counts, terms = np.zeros((1, window[0].steps, window[1].steps, 1), left.dtype.numpy), []
    for _, outputs, _ in sliding.taps(window):
        counts[outputs] += 1
    with name_scope(op.name + "/"):
        left = left / counts if op.type == "AvgPoolGrad" else left
        for _, outputs, pixels in sliding.taps(window):
            share = left[outputs]
            if op.type == "MaxPoolGrad":
                # The first pixel that equals the maximum takes all.
                share = where_v2(logic.equal(inputs[0][pixels], inputs[1][outputs]), share, 0)
                left -= _placed(share, outputs, counts.shape)
            terms.append(_placed(share, pixels, sizes))
        return [reduce(operator.add, terms)]


def _leaky(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    rule = formula(lambda grad, x: where_v2(x > 0, grad, op.attrs["alpha"] * grad))
    return rule(op, inputs, frozen)


RULES: dict[str, lowering.Rule] = {
    **{x: lowering.spelled_out for x, each in REGISTRY.items() if isinstance(each, CompositeGrad)},
    "AvgPoolGrad": _unpooled,
    "EluGrad": formula(lambda grad, y: where_v2(y > 0, grad, grad * (y + 1))),
    "LeakyReluGrad": _leaky,
    "MaxPoolGrad": _unpooled,
    "Relu6Grad": formula(lambda grad, x: where_v2((x > 0) & (x < 6), grad, 0)),
    "ReluGrad": formula(lambda grad, x: where_v2(x > 0, grad, 0)),
    "SigmoidGrad": formula(lambda y, grad: grad * y * (1 - y)),
    "StridedSliceGrad": _unsliced,
    "SumToShape": _summed,
    "TanhGrad": formula(lambda y, grad: grad * (1 - y * y)),
}
